"""The forward kernel. Each program integrates one tile of samples."""

import inspect

import triton
import triton.language as tl

from kiii_torch.backends import system
from kiii_torch.backends.cuda.step import advance
from kiii_torch.backends.cuda.tile import (
    Inputs,
    load_frame,
    load_parameters,
    load_state,
    make_tile,
    store_state,
    tape_rows,
    trace_cells,
)

CHECKPOINT_STEPS = tl.constexpr(system.CHECKPOINT_STEPS)


def kernel(function):
    """Compile a kernel once for all sizes and all addresses.

    Triton would otherwise compile a variant for a size of 1, for a multiple of 16 and for an
    aligned tensor, and the first-use check would see only one of them.
    """
    names = [name for name in inspect.signature(function).parameters if name != "SPEC"]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@kernel
def integrate(
    inputs,
    values,
    lengths,
    phases,
    transposed,
    tape,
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
    SPEC: tl.constexpr,
):
    tile = make_tile(tl.program_id(0), batch, n, SPEC)
    parameters = load_parameters(values + tile.rows * values_stride, tile, SPEC)
    h = tl.full((), step, initial.dtype.element_ty)
    length = tl.load(lengths + tile.rows, tile.exists, 0).to(tl.int32)
    start = inputs + tile.rows * sample_stride
    source = Inputs(start, frame_stride, column_stride, input_frames, input_width, length)
    row = tape_rows(tape, SPEC.method.stages, SPEC)
    state = load_state(initial + tile.rows * 2 * nodes, tile, SPEC)

    for done in range(frames * substeps):
        frame, segment = done // substeps, done // CHECKPOINT_STEPS
        if (segment < checkpoint_count) & (segment * CHECKPOINT_STEPS == done):
            saved = checkpoints + (tile.rows * checkpoint_count + segment) * 2 * nodes
            store_state(saved, state, tile, SPEC)
        held, live = load_frame(source, frame, tile)
        state = advance(state, held, live, h, parameters, transposed, row, tile, SPEC)
        if ((done + 1) % substeps == 0) & (phases is not None or (frame + 1) % stride == 0):
            cells = trace_cells(trace, frame, phases, stride, frames, traced, tile, SPEC)
            for i in tl.static_range(len(cells)):
                x = tl.where(live, state[0][SPEC.record[i].population], 0)
                mask = cells[i][1]
                if SPEC.record[i].population >= SPEC.local:
                    mask &= tile.columns < SPEC.period  # Only the first copy is written.
                tl.store(cells[i][0], x, mask)

    store_state(final + tile.rows * 2 * nodes, state, tile, SPEC)
