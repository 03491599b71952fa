"""The backward kernel. It replays the steps after each checkpoint onto a tape, and undoes them.

A program has one tape and one gradient of each matrix, and takes one tile after another. Memory
therefore does not grow with the batch, and the sums need no atomics and always come out the same.
"""

import triton
import triton.language as tl

from kiii_torch.backends.cuda.forward import CHECKPOINT_STEPS, kernel
from kiii_torch.backends.cuda.step import advance, advance_backward
from kiii_torch.backends.cuda.tile import (
    Inputs,
    load_flat,
    load_frame,
    load_parameters,
    load_state,
    make_tile,
    store_state,
    tape_rows,
    trace_cells,
)
from kiii_torch.backends.cuda.tuples import add_at, zeros

_DEPTH = tl.constexpr(16)  # This is the least size that tl.dot takes.


@triton.jit
def _add_trace_gradients(by_x, cells, wanted, SPEC: tl.constexpr):
    """Add the gradient of a frame of the trace to that of x, for the samples that are `wanted`."""
    for i in tl.static_range(len(cells)):
        gradient = load_flat(cells[i][0], cells[i][1] & wanted, 0)
        by_x = add_at(by_x, SPEC.record[i].population, gradient)
    return by_x


@triton.jit
def _store_input_gradients(at, by_inputs, input_width, tile):
    tl.store(at + tile.columns, by_inputs[0], tile.exists & tile.used)
    if input_width > tile.n:
        tl.store(at + tile.n, tl.sum(by_inputs[1], 2, keep_dims=True), tile.exists)


@triton.jit
def _store_value_gradients(at, totals, parameters, tile, SPEC: tl.constexpr):
    """Write the gradients of a row of `Run.values`, from those of the coefficients."""
    for index in range(SPEC.shared_values):
        total = tl.zeros_like(totals[0])
        for i in tl.static_range(len(totals)):
            if SPEC.coefficients[i].kind != "channel":
                chosen = parameters.indices[i] == index
                if SPEC.coefficients[i].kind == "central":
                    chosen &= tile.columns < SPEC.period  # Each copy has the whole gradient.
                total += tl.where(chosen, totals[i], 0)
        tl.store(at + index, tl.sum(total, 2, keep_dims=True), tile.exists)
    for i in tl.static_range(len(totals)):
        if SPEC.coefficients[i].kind == "channel":
            tl.store(at + parameters.indices[i], totals[i], tile.exists & tile.used)


@triton.jit
def _add_outer_products(gradient, by_products, operands, rows, n, SPEC: tl.constexpr):
    """Add ``by_products.T @ operands``, over some rows of the tape, to a matrix's gradient."""
    BLOCK: tl.constexpr = 32 if SPEC.width >= 32 else _DEPTH
    for i in range(0, n, BLOCK):
        for j in range(0, n, BLOCK):
            targets, sources = i + tl.arange(0, BLOCK)[:, None], j + tl.arange(0, BLOCK)[None, :]
            cells, inside = gradient + targets * n + sources, (targets < n) & (sources < n)
            total = tl.load(cells, inside, 0)
            for first in range(0, rows, _DEPTH):
                row = first + tl.arange(0, _DEPTH)
                at, taped = row * SPEC.tape.length, row < rows
                left = tl.load(
                    by_products + at[None, :] + targets, taped[None, :] & (targets < n), 0
                )
                right = tl.load(operands + at[:, None] + sources, taped[:, None] & (sources < n), 0)
                total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
            tl.store(cells, total, inside)


@triton.jit
def _add_matrix_gradients(by_matrices, tape, steps, n, SPEC: tl.constexpr):
    """Add the share of the steps that are on this program's tape to its matrices' gradients."""
    program, rows = tl.program_id(0).to(tl.int64), SPEC.method.stages * SPEC.samples
    tape += program * CHECKPOINT_STEPS * rows * SPEC.tape.length
    for i in tl.static_range(len(SPEC.matrices)):
        tl.debug_barrier()  # Other threads wrote the tape, and connections can share a matrix.
        gradient = by_matrices + (SPEC.matrices[i] * tl.num_programs(0) + program) * n * n
        by_products = tape + (SPEC.tape.by_products + i * SPEC.width)
        operands = tape + (SPEC.tape.operands + i * SPEC.width)
        _add_outer_products(gradient, by_products, operands, steps * rows, n, SPEC)


@kernel
def differentiate(
    inputs,
    values,
    lengths,
    phases,
    matrices,
    transposed,
    tape,
    checkpoints,
    by_trace,
    by_final,
    by_inputs,
    by_initial,
    by_values,
    by_matrices,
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
    STEP_LENGTH: tl.constexpr = SPEC.method.stages * SPEC.samples * SPEC.tape.length
    h = tl.full((), step, by_final.dtype.element_ty)
    rows = tape_rows(tape, CHECKPOINT_STEPS * SPEC.method.stages, SPEC)
    for index in range(tl.program_id(0), tl.cdiv(batch, SPEC.samples), tl.num_programs(0)):
        tile = make_tile(index, batch, n, SPEC)
        parameters = load_parameters(values + tile.rows * values_stride, tile, SPEC)
        length = tl.load(lengths + tile.rows, tile.exists, 0).to(tl.int32)
        start = inputs + tile.rows * sample_stride
        source = Inputs(start, frame_stride, column_stride, input_frames, input_width, length)
        by_state = load_state(by_final + tile.rows * 2 * nodes, tile, SPEC)
        by_held, totals = zeros(by_state[0][0], 2), zeros(by_state[0][0], len(SPEC.coefficients))

        for undone in range(checkpoint_count):
            segment = checkpoint_count - 1 - undone
            first = segment * CHECKPOINT_STEPS
            count = tl.minimum(frames * substeps - first, CHECKPOINT_STEPS)
            saved = checkpoints + (tile.rows * checkpoint_count + segment) * 2 * nodes
            state = load_state(saved, tile, SPEC)

            tl.debug_barrier()  # Other threads may still be reading the previous tape.
            for taped in range(count):
                held, live = load_frame(source, (first + taped) // substeps, tile)
                row = rows + taped * STEP_LENGTH
                state = advance(state, held, live, h, parameters, transposed, row, tile, SPEC)
            tl.debug_barrier()

            for back in range(count):
                done = first + count - 1 - back
                frame = done // substeps
                held, live = load_frame(source, frame, tile)
                cells = trace_cells(by_trace, frame, phases, stride, frames, traced, tile, SPEC)
                ends_frame = (done + 1) % substeps == 0
                by_x = _add_trace_gradients(by_state[0], cells, live & ends_frame, SPEC)
                gradients = (by_x, by_state[1]), by_held, totals
                row = rows + (done - first) * STEP_LENGTH
                by_state, by_held, totals = advance_backward(
                    gradients, held, live, h, parameters, matrices, row, tile, SPEC
                )
                # A frame that is held throughout gathers its gradient until the first step.
                if (done % substeps == 0) & (frame < input_frames):
                    at = by_inputs + (tile.rows * input_frames + frame) * input_width
                    _store_input_gradients(at, by_held, input_width, tile)
                    by_held = zeros(by_held[0], 2)
            if by_matrices is not None:
                _add_matrix_gradients(by_matrices, tape, count, n, SPEC)

        store_state(by_initial + tile.rows * 2 * nodes, by_state, tile, SPEC)
        if SPEC.by_values:
            at_values = by_values + tile.rows * (SPEC.shared_values + SPEC.per_channel * n)
            _store_value_gradients(at_values, totals, parameters, tile, SPEC)
