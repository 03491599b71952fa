"""The backward kernel: it replays the steps after each checkpoint onto a tape, and undoes them.

A program has one tape and one matrix gradient, and takes one tile after another. So memory does not
grow with the batch, and the sums need no atomics and always come out the same.
"""

import triton
import triton.language as tl

from kiii_torch.backends.cuda.forward import SIZES
from kiii_torch.backends.cuda.network import (
    CHECKPOINT_STEPS,
    CHUNK,
    add,
    add_at,
    advance,
    couple,
    dense_product,
    kick,
    load_field,
    load_inputs,
    load_values,
    make_tile,
    outputs,
    scale,
    sigmoid,
    signal,
    stage_weights,
    store_field,
    trace_rows,
    zeros,
)

TAPE_STAGES = tl.constexpr(4 * CHECKPOINT_STEPS.value)


@triton.jit
def _gather(totals, INDEX: tl.constexpr, amount, tile):
    """Add to a value's gradient, which is kept by channel. A central amount goes to channel 0."""
    share = amount
    if amount.shape[1] == 1:
        share = tl.where(tile[1] == 0, amount, 0)
    return add_at(totals, INDEX, share)


@triton.jit
def _gather_values(
    totals, stage, gradients, inputs, parameters, tile, NODES: tl.constexpr, TERMS: tl.constexpr
):
    """Add one stage's share to the gradients of the weights, q and rates."""
    xs, vs, gaps = stage
    by_pull, by_drive, by_sent = gradients
    values, scales = parameters
    sent = outputs(xs, values, NODES) + inputs
    for t in tl.static_range(len(TERMS)):
        if TERMS[t][2] >= 0:
            target = by_drive[TERMS[t][0]]
            carried = signal(sent[TERMS[t][1]], target, tile[3], TERMS[t][5])
            totals = _gather(totals, TERMS[t][2], target * carried * scales[TERMS[t][4]], tile)
    for i in tl.static_range(len(NODES)):
        if NODES[i][1] >= 0:
            by_q = sigmoid(xs[i], values[NODES[i][1]])[2]
            totals = _gather(totals, NODES[i][1], by_sent[i] * by_q, tile)
        for rate in tl.static_range(2):
            by_rate = values[NODES[i][3 - rate]] * gaps[i] - vs[i]
            totals = _gather(totals, NODES[i][2 + rate], by_pull[i] * by_rate, tile)
    return totals


@triton.jit
def _backward_step(
    gradients,
    inputs,
    live,
    step,
    parameters,
    tile,
    dense,
    tape,
    nodes,
    NODES: tl.constexpr,
    TERMS: tl.constexpr,
    DENSE: tl.constexpr,
    STAGES: tl.constexpr,
    TAPED: tl.constexpr,
    KEEP: tl.constexpr,
):
    """Undo `advance`, for the gradients of x, v, the inputs and the values."""
    x, v, by_inputs, totals = gradients
    matrix, spill = dense
    values, exists, n = parameters[0], tile[2], tile[4]
    dx, dv, dx_before, dv_before = x, v, zeros(x), zeros(v)
    for undone in range(STAGES):
        stage = STAGES - 1 - undone
        if STAGES == 1:
            slope = tl.where(live, step, 0)
            by_pull = kick(add(dv, slope / 2, dx), slope, values, NODES)
        else:
            previous, present, slope = stage_weights(stage, step)
            slope = tl.where(live, slope, 0)
            by_pull = scale(slope, dv)
        xs, rest = load_field(tape + stage * TAPED * nodes, tile, exists, NODES)

        by_drive = ()
        for i in tl.static_range(len(NODES)):
            by_drive += (values[NODES[i][2]] * values[NODES[i][3]] * by_pull[i],)
        by_sent = couple(by_drive + zeros(inputs), parameters, tile, TERMS, 1)
        if DENSE[0] >= 0:
            row = spill + (stage * KEEP * 2 + 1) * n
            product = dense_product(by_drive[DENSE[0]], matrix, row, tile, KEEP)
            by_sent = add_at(by_sent, DENSE[1], product)
        by_inputs = add(by_inputs, 1, by_sent[len(NODES) :])
        if TAPED > 1:
            vs, rest = load_field(rest, tile, exists, NODES)
            taped = xs, vs, load_field(rest, tile, exists, NODES)[0]
            found = by_pull, by_drive, by_sent
            totals = _gather_values(totals, taped, found, inputs, parameters, tile, NODES, TERMS)

        by_xs, by_vs = (), ()
        for i in tl.static_range(len(NODES)):
            by_x = by_sent[i]
            if NODES[i][1] >= 0:
                by_x *= sigmoid(xs[i], values[NODES[i][1]])[1]
            by_xs += (by_x - by_drive[i],)
            by_vs += (slope * dx[i] - (values[NODES[i][2]] + values[NODES[i][3]]) * by_pull[i],)
        x, v = add(x, 1, by_xs), add(v, 1, by_vs)
        if STAGES == 1:
            v = add(v, slope / 2, by_xs)
        else:
            dx, dx_before = add(add(by_xs, 1, dx_before), present, dx), scale(previous, dx)
            dv, dv_before = add(add(by_vs, 1, dv_before), present, dv), scale(previous, dv)
    return x, v, by_inputs, totals


@triton.jit
def _gather_matrix(gradient, operands, stages, n, SAMPLES: tl.constexpr):
    """Add the outer products of the operands that were kept, (samples, stages, 2, n) of them."""
    span = tl.arange(0, CHUNK)
    for i in range(0, n, CHUNK):
        for j in range(0, n, CHUNK):
            targets, sources = i + span[:, None], j + span[None, :]
            cells, inside = gradient + targets * n + sources, (targets < n) & (sources < n)
            total = tl.load(cells, inside, 0)
            for first in range(0, SAMPLES * TAPE_STAGES, CHUNK):
                row = first + span
                kept, at = row % TAPE_STAGES < stages, operands + row * 2 * n
                by_drive = tl.load(at[None, :] + n + targets, kept[None, :] & (targets < n), 0)
                sent = tl.load(at[:, None] + sources, kept[:, None] & (sources < n), 0)
                total = tl.dot(by_drive, sent, total, input_precision="ieee", out_dtype=total.dtype)
            tl.store(cells, total, inside)


@triton.jit(do_not_specialize=SIZES)
def differentiate(
    inputs,
    values,
    lengths,
    phases,
    matrix,
    transposed,
    spill,
    tape,
    checkpoints,
    by_trace,
    by_final,
    by_inputs,
    by_initial,
    by_values,
    by_matrix,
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
    TAPED: tl.constexpr,
    KEEP: tl.constexpr,
):
    """TAPED is 3 if the values' gradients are wanted, else 1; KEEP is 1 if the matrix's is."""
    program = tl.program_id(0).to(tl.int64)
    own = program * SAMPLES + tl.arange(0, SAMPLES)[:, None]
    h = tl.full((), step, by_final.dtype.element_ty)
    for index in range(tl.program_id(0), tl.cdiv(batch, SAMPLES), tl.num_programs(0)):
        tile = make_tile(tl.cast(index, tl.int64), batch, n, SAMPLES, WIDTH)
        rows, columns, exists, used = tile[:4]
        parameters = load_values(values + rows * values_stride, tile, VALUES)
        length = tl.load(lengths + rows, exists, 0).to(tl.int32)
        source = (
            inputs + rows * sample_stride,
            frame_stride,
            column_stride,
            input_frames,
            input_width,
        )
        by_x, rest = load_field(by_final + rows * 2 * nodes, tile, exists, NODES)
        by_v = load_field(rest, tile, exists, NODES)[0]
        by_held = tl.zeros((SAMPLES, WIDTH), h.dtype), tl.zeros((SAMPLES, 1), h.dtype)
        totals = ()
        for _ in tl.static_range(VALUES[0] + VALUES[1]):
            totals += (tl.zeros((SAMPLES, WIDTH), h.dtype),)

        for undone in range(checkpoint_count):
            segment = checkpoint_count - 1 - undone
            start = segment * CHECKPOINT_STEPS
            count = tl.minimum(frames * substeps - start, CHECKPOINT_STEPS)
            saved = checkpoints + (rows * checkpoint_count + segment) * 2 * nodes
            x, speeds = load_field(saved, tile, exists, NODES)
            v = load_field(speeds, tile, exists, NODES)[0]

            tl.debug_barrier()
            for replayed in range(count):
                held, live = load_inputs(source, (start + replayed) // substeps, length, tile)
                slot = own * TAPE_STAGES + STAGES * replayed
                taped, dense = tape + slot * TAPED * nodes, (matrix, spill + slot * 2 * n)
                x, v = advance(
                    x,
                    v,
                    held,
                    live,
                    h,
                    parameters,
                    tile,
                    dense,
                    taped,
                    NODES,
                    TERMS,
                    DENSE,
                    STAGES,
                    TAPED,
                    KEEP,
                )
            tl.debug_barrier()
            for back in range(count):
                done = start + count - 1 - back
                frame = done // substeps
                held, live = load_inputs(source, frame, length, tile)
                row, due = trace_rows(by_trace, frame, tile, phases, stride, frames, traced)
                due = exists & due & live & ((done + 1) % substeps == 0)
                by_recorded = load_field(row, tile, due, RECORD_NODES)[0]
                for i in tl.static_range(len(RECORD)):
                    by_x = add_at(by_x, RECORD[i], by_recorded[i])

                slot = own * TAPE_STAGES + STAGES * (done - start)
                taped, dense = tape + slot * TAPED * nodes, (transposed, spill + slot * 2 * n)
                gradients = by_x, by_v, by_held, totals
                by_x, by_v, by_held, totals = _backward_step(
                    gradients,
                    held,
                    live,
                    h,
                    parameters,
                    tile,
                    dense,
                    taped,
                    nodes,
                    NODES,
                    TERMS,
                    DENSE,
                    STAGES,
                    TAPED,
                    KEEP,
                )
                begins = (done % substeps == 0) & (frame < input_frames)
                out = by_inputs + (rows * input_frames + frame) * input_width
                tl.store(out + columns, by_held[0], begins & exists & used)
                tl.store(out + n, by_held[1], begins & exists & (input_width > n))
                by_held = tl.where(begins, 0, by_held[0]), tl.where(begins, 0, by_held[1])
            if KEEP:
                tl.debug_barrier()
                operands = spill + program * SAMPLES * TAPE_STAGES * 2 * n
                _gather_matrix(by_matrix + program * n * n, operands, STAGES * count, n, SAMPLES)

        after = store_field(by_initial + rows * 2 * nodes, by_x, tile, exists, NODES)
        store_field(after, by_v, tile, exists, NODES)
        if TAPED > 1:
            at = by_values + rows * (VALUES[0] + VALUES[1] * n)
            for p in tl.static_range(tl.constexpr(VALUES[0])):
                tl.store(at + p, tl.sum(totals[p], 1, keep_dims=True), exists)
            for p in tl.static_range(tl.constexpr(VALUES[1])):
                tl.store(at + VALUES[0] + p * n + columns, totals[VALUES[0] + p], exists & used)
