"""One step of ``x'' = a b (drive - x) - (a + b) x'``, and its gradient.

The stages of a pair lie along the first axis of one tensor while their drives are computed. They
therefore share each barrier, and each pass over a matrix.
"""

import triton
import triton.language as tl

from kiii_torch.backends.cuda.drives import carry, couple, couple_backward, output, sources
from kiii_torch.backends.cuda.tile import load_vectors, store_vectors
from kiii_torch.backends.cuda.tuples import add_at, replace, zeros


@triton.jit
def _stack(fields):
    """One field for a pair of stages, from a tuple with a field for each of them."""
    result = fields[0]
    if len(fields) == 2:
        is_first = tl.arange(0, 2)[:, None, None] == 0
        for i in tl.static_range(len(result)):
            result = replace(result, i, tl.where(is_first, fields[0][i], fields[1][i]))
    return result


@triton.jit
def _stage(field, INDEX: tl.constexpr):
    """One stage of a stacked field. Triton cannot slice, but a thread holds both stages."""
    if field[0].shape[0] == 2:
        chosen = tl.arange(0, 2)[:, None, None] == INDEX
        for i in tl.static_range(len(field)):
            field = replace(field, i, tl.sum(tl.where(chosen, field[i], 0), 0, keep_dims=True))
    return field


@triton.jit
def _add(field, factor, other):
    """``field + factor * other``."""
    for i in tl.static_range(len(field)):
        field = replace(field, i, field[i] + factor * other[i])
    return field


@triton.jit
def _combine(start, step, slopes, TABLE: tl.constexpr, ROW: tl.constexpr):
    """`start` plus `step` times the sum of the stages' `slopes`, weighted by a row of a table."""
    if len(TABLE[ROW]) > 0:
        for i in tl.static_range(len(start)):
            total = slopes[0][i] * TABLE[ROW][0]
            for j in tl.static_range(1, len(TABLE[ROW])):
                total += slopes[j][i] * TABLE[ROW][j]
            start = replace(start, i, start[i] + step * total)
    return start


@triton.jit
def _combine_backward(by_slopes, step, gradient, TABLE: tl.constexpr, ROW: tl.constexpr):
    """Add to the gradients of the slopes of a `_combine`, given that of its result."""
    result = ()
    for j in tl.static_range(len(TABLE[ROW])):
        result += (_add(by_slopes[j], step * TABLE[ROW][j], gradient),)
    return result + by_slopes[len(result) :]


@triton.jit
def _rates(parameters, step, SPEC: tl.constexpr, POPULATION: tl.constexpr):
    """A population's a and b, and the factor on x'' that makes its damping partly implicit."""
    a = parameters.coefficients[SPEC.populations[POPULATION].a]
    b = parameters.coefficients[SPEC.populations[POPULATION].b]
    factor = tl.full((), 1, a.dtype)
    if SPEC.method.implicit > 0:
        factor = 1 / (1 + step * SPEC.method.implicit * (a + b))
    return a, b, factor


@triton.jit
def advance(state, inputs, live, step, parameters, matrices, row, tile, SPEC: tl.constexpr):
    """Take a step for the samples that are `live`. `row` is where the step starts on the tape."""
    METHOD: tl.constexpr = SPEC.method
    POSITIONS: tl.constexpr = METHOD.positions
    SPEEDS: tl.constexpr = METHOD.speeds
    x, v = state
    span, speeds, accelerations = tl.where(live, step, 0), (v,), ()
    for first in tl.static_range(0, tl.constexpr(METHOD.stages), tl.constexpr(METHOD.paired)):
        stages = ()
        for k in tl.static_range(tl.constexpr(METHOD.paired)):
            stages += (_combine(x, span, speeds, POSITIONS, first + k),)
        positions = _stack(stages)
        sent = sources(positions, inputs, parameters, SPEC)
        drives, products = couple(sent, parameters, matrices, row, tile, SPEC)
        residuals = _add(drives, -1, positions)

        damped = ()  # These are the speeds that the damping acts on in each stage.
        for k in tl.static_range(tl.constexpr(METHOD.paired)):
            residual, speed, acceleration = _stage(residuals, k), speeds[first + k], ()
            for i in tl.static_range(len(x)):
                a, b, factor = _rates(parameters, step, SPEC, i)
                acceleration += (factor * a * b * residual[i] - factor * (a + b) * speed[i],)
            accelerations += (acceleration,)
            speeds += (_combine(v, span, accelerations, SPEEDS, first + k + 1),)
            if METHOD.implicit > 0:
                speed = _add(speed, span * METHOD.implicit, acceleration)
            damped += (speed,)

        if SPEC.backward:
            store_vectors(row, SPEC.tape.positions, positions, tile, SPEC)
        if SPEC.by_values:
            store_vectors(row, SPEC.tape.speeds, _stack(damped), tile, SPEC)
            store_vectors(row, SPEC.tape.residuals, residuals, tile, SPEC)
            store_vectors(row, SPEC.tape.products, products, tile, SPEC)
        row += METHOD.paired * SPEC.samples * SPEC.tape.length
    return _combine(x, span, speeds, POSITIONS, METHOD.stages), speeds[METHOD.stages]


@triton.jit
def _accumulate(totals, INDEX: tl.constexpr, amount):
    """Add the amounts of a pair of stages to one of some totals."""
    return add_at(totals, INDEX, tl.sum(amount, 0, keep_dims=True))


@triton.jit
def _add_weight_gradients(totals, by_drives, sent, parameters, row, tile, SPEC: tl.constexpr):
    """Add the share of a pair of stages to the gradients of the weights."""
    products = load_vectors(row, SPEC.tape.products, len(SPEC.matrices), tile, SPEC)
    for c in tl.static_range(len(SPEC.connections)):
        amount = by_drives[SPEC.connections[c].target] * carry(sent, products, tile, SPEC, c)
        amount *= parameters.scales[SPEC.connections[c].scale]
        totals = _accumulate(totals, SPEC.connections[c].weight, amount)
    return totals


@triton.jit
def _add_rate_gradients(totals, by_accelerations, step, parameters, row, tile, SPEC: tl.constexpr):
    """Add the share of a pair of stages to the gradients of the rates."""
    speeds = load_vectors(row, SPEC.tape.speeds, len(SPEC.populations), tile, SPEC)
    residuals = load_vectors(row, SPEC.tape.residuals, len(SPEC.populations), tile, SPEC)
    for i in tl.static_range(len(SPEC.populations)):
        a, b, factor = _rates(parameters, step, SPEC, i)
        scaled = factor * by_accelerations[i]
        totals = _accumulate(totals, SPEC.populations[i].a, scaled * (b * residuals[i] - speeds[i]))
        totals = _accumulate(totals, SPEC.populations[i].b, scaled * (a * residuals[i] - speeds[i]))
    return totals


@triton.jit
def _accelerations_backward(
    by_accelerations,
    by_inputs,
    totals,
    inputs,
    step,
    parameters,
    matrices,
    row,
    tile,
    SPEC: tl.constexpr,
):
    """The gradients of a pair of stages' positions, and the updated `by_inputs` and `totals`."""
    by_drives = ()
    for i in tl.static_range(len(SPEC.populations)):
        a, b, factor = _rates(parameters, step, SPEC, i)
        by_drives += (factor * a * b * by_accelerations[i],)
    if SPEC.by_values:
        totals = _add_rate_gradients(totals, by_accelerations, step, parameters, row, tile, SPEC)
    by_sent = couple_backward(by_drives, parameters, matrices, row, tile, SPEC)
    for i in tl.static_range(2):
        by_inputs = _accumulate(by_inputs, i, by_sent[len(by_drives) + i])

    positions = load_vectors(row, SPEC.tape.positions, len(by_drives), tile, SPEC)
    by_positions = ()
    for i in tl.static_range(len(positions)):
        derivatives = output(positions[i], parameters, SPEC, i)
        by_positions += (by_sent[i] * derivatives[1] - by_drives[i],)
        if SPEC.by_values and SPEC.populations[i].q >= 0:
            totals = _accumulate(totals, SPEC.populations[i].q, by_sent[i] * derivatives[2])
    if SPEC.by_values:
        sent = sources(positions, inputs, parameters, SPEC)
        totals = _add_weight_gradients(totals, by_drives, sent, parameters, row, tile, SPEC)
    return by_positions, by_inputs, totals


@triton.jit
def advance_backward(
    gradients, inputs, live, step, parameters, matrices, row, tile, SPEC: tl.constexpr
):
    """Turn the gradients at the end of a taped step into those at its start.

    `gradients` are those of the state, of the inputs, and of each coefficient in each column.
    """
    METHOD: tl.constexpr = SPEC.method
    POSITIONS: tl.constexpr = METHOD.positions
    SPEEDS: tl.constexpr = METHOD.speeds
    by_state, by_inputs, totals = gradients
    by_x, by_v = by_state
    span, by_accelerations = tl.where(live, step, 0), ()
    for _ in tl.static_range(tl.constexpr(METHOD.stages)):
        by_accelerations += (zeros(by_x[0], len(by_x)),)
    by_speeds = _combine_backward(by_accelerations + (by_v,), span, by_x, POSITIONS, METHOD.stages)

    for pair in tl.static_range(tl.constexpr(METHOD.stages // METHOD.paired - 1), -1, -1):
        at = row + pair * METHOD.paired * SPEC.samples * SPEC.tape.length
        # The gradients of a pair's accelerations depend only on those of later pairs' positions.
        for k in tl.static_range((pair + 1) * METHOD.paired - 1, pair * METHOD.paired - 1, -1):
            by_speed = by_speeds[k]
            by_accelerations = _combine_backward(
                by_accelerations, span, by_speeds[k + 1], SPEEDS, k + 1
            )
            for i in tl.static_range(len(by_x)):
                a, b, factor = _rates(parameters, step, SPEC, i)
                damping = factor * (a + b) * by_accelerations[k][i]
                by_speed = add_at(by_speed, i, -damping)
            by_speeds = by_speeds[:k] + (by_speed,) + by_speeds[k + 1 :]

        stacked = _stack(by_accelerations[pair * METHOD.paired : (pair + 1) * METHOD.paired])
        by_positions, by_inputs, totals = _accelerations_backward(
            stacked, by_inputs, totals, inputs, step, parameters, matrices, at, tile, SPEC
        )
        for k in tl.static_range(tl.constexpr(METHOD.paired)):
            by_position = _stage(by_positions, k)
            by_x = _add(by_x, 1, by_position)
            by_speeds = _combine_backward(
                by_speeds, span, by_position, POSITIONS, pair * METHOD.paired + k
            )

    by_v = by_speeds[0]
    for k in tl.static_range(1, len(by_speeds)):
        by_v = _add(by_v, 1, by_speeds[k])
    return (by_x, by_v), by_inputs, totals
