"""The forward kernel. Each program integrates one tile of samples."""

import triton
import triton.language as tl

from kiii_torch.backends.cuda.network import (
    CHECKPOINT_STEPS,
    advance,
    load_field,
    load_inputs,
    load_values,
    make_tile,
    store_field,
    trace_rows,
)

# One compilation serves all values of these. Left alone, Triton would make a 1 a constant.
SIZES = (
    *("batch", "n", "nodes", "frames", "substeps", "stride", "values_stride", "checkpoint_count"),
    *("input_frames", "input_width", "sample_stride", "frame_stride", "column_stride", "traced"),
)


@triton.jit(do_not_specialize=SIZES)
def integrate(
    inputs,
    values,
    lengths,
    phases,
    matrix,
    spill,
    checkpoints,
    initial,
    trace,
    final,
    step: tl.float64,
    batch,
    n,
    nodes,
    frames,
    substeps,
    stride,
    values_stride,
    checkpoint_count,
    input_frames,
    input_width,
    sample_stride,
    frame_stride,
    column_stride,
    traced,
    NODES: tl.constexpr,
    TERMS: tl.constexpr,
    DENSE: tl.constexpr,
    STAGES: tl.constexpr,
    VALUES: tl.constexpr,
    RECORD: tl.constexpr,
    RECORD_NODES: tl.constexpr,
    SAMPLES: tl.constexpr,
    WIDTH: tl.constexpr,
):
    tile = make_tile(tl.program_id(0), batch, n, SAMPLES, WIDTH)
    rows, exists = tile[0], tile[2]
    parameters = load_values(values + rows * values_stride, tile, VALUES)
    h = tl.full((), step, initial.dtype.element_ty)
    length = tl.load(lengths + rows, exists, 0).to(tl.int32)
    source = inputs + rows * sample_stride, frame_stride, column_stride, input_frames, input_width
    x, rest = load_field(initial + rows * 2 * nodes, tile, exists, NODES)
    v = load_field(rest, tile, exists, NODES)[0]

    for done in range(frames * substeps):
        frame = done // substeps
        segment = done // CHECKPOINT_STEPS
        if (segment < checkpoint_count) & (segment * CHECKPOINT_STEPS == done):
            saved = checkpoints + (rows * checkpoint_count + segment) * 2 * nodes
            store_field(store_field(saved, x, tile, exists, NODES), v, tile, exists, NODES)
        held, live = load_inputs(source, frame, length, tile)
        dense = matrix, spill + rows * n
        x, v = advance(
            x, v, held, live, h, parameters, tile, dense, 0, NODES, TERMS, DENSE, STAGES, 0, 0
        )
        if ((done + 1) % substeps == 0) & (phases is not None or (frame + 1) % stride == 0):
            recorded = ()
            for i in tl.static_range(len(RECORD)):
                recorded += (tl.where(live, x[RECORD[i]], 0),)
            row, due = trace_rows(trace, frame, tile, phases, stride, frames, traced)
            store_field(row, recorded, tile, exists & due, RECORD_NODES)

    store_field(
        store_field(final + rows * 2 * nodes, x, tile, exists, NODES), v, tile, exists, NODES
    )
