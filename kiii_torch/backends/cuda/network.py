"""The network's equations on a tile of samples, for both kernels.

A *field* is a tuple with one tensor a node: (samples, channels) for a population and (samples, 1)
for a central node. The receptors and the central noise follow the nodes as two more sources.

The wiring is compile-time data, so the loops over it unroll:

- NODES has (central, q, a, b) for each node, the last three as indices of values; q is -1 for none.
- TERMS has (target, source, weight's index or -1, fixed weight, scale's index, summed, and whether
  the weight is per channel).
- DENSE is the (target, source) of the dense link, or (-1, -1).
- VALUES counts the shared values, each (samples, 1), and the per-channel ones that follow them.
"""

import triton
import triton.language as tl

from kiii_torch.backends import system

X_MAX = tl.constexpr(system.X_MAX)
CHECKPOINT_STEPS = tl.constexpr(system.CHECKPOINT_STEPS)
CHUNK = tl.constexpr(16)  # The least depth that tl.dot takes


@triton.jit
def make_tile(index, batch, n, SAMPLES: tl.constexpr, WIDTH: tl.constexpr):
    """A tile's rows in the batch and its channels, which of each exist, and the channel count."""
    rows = index.to(tl.int64) * SAMPLES + tl.arange(0, SAMPLES)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    return rows, columns, rows < batch, columns < n, n


@triton.jit
def load_field(at, tile, mask, NODES: tl.constexpr):
    """A field from rows that are laid out as a state is, and the place after it."""
    _, columns, _, used, n = tile
    field = ()
    for i in tl.static_range(len(NODES)):
        if NODES[i][0]:
            field += (tl.load(at, mask, 0),)
            at += 1
        else:
            field += (tl.load(at + columns, mask & used, 0),)
            at += n
    return field, at


@triton.jit
def store_field(at, field, tile, mask, NODES: tl.constexpr):
    """The inverse of `load_field`. It returns the place after the field."""
    _, columns, _, used, n = tile
    for i in tl.static_range(len(NODES)):
        if NODES[i][0]:
            tl.store(at, field[i], mask)
            at += 1
        else:
            tl.store(at + columns, field[i], mask & used)
            at += n
    return at


@triton.jit
def load_values(at, tile, VALUES: tl.constexpr):
    """Each sample's parameter values, and the four scales that a term can have."""
    _, columns, exists, used, n = tile
    values = ()
    for i in tl.static_range(tl.constexpr(VALUES[0])):
        values += (tl.load(at + i, exists, 1),)
    for i in tl.static_range(tl.constexpr(VALUES[1])):
        values += (tl.load(at + VALUES[0] + i * n + columns, exists & used, 1),)
    one = tl.full((), 1, values[0].dtype)
    others = tl.where(n > 1, one / tl.maximum(n - 1, 1), 0)
    return values, (one, one / n, others, -others)


@triton.jit
def load_inputs(source, frame, length, tile):
    """A frame of the receptors and the central noise, and which samples have not yet ended."""
    rows, frame_stride, column_stride, frames, width = source
    _, columns, _, used, n = tile
    at, live = rows + tl.minimum(frame, frames - 1).to(tl.int64) * frame_stride, frame < length
    receptors = tl.load(at + columns.to(tl.int64) * column_stride, live & used, 0)
    noise = tl.load(at + n.to(tl.int64) * column_stride, live & (width > n), 0)
    return (receptors, noise), live


@triton.jit
def trace_rows(trace, frame, tile, phases, stride, frames, traced):
    """Where the end of a frame goes in the trace, and for which samples it is due.

    Whether there are phases is decided at compile time, so other runs spend no register on them.
    """
    rows, _, exists, _, _ = tile
    count = frame + 1
    if phases is not None:
        count += tl.load(phases + rows, exists, 0).to(tl.int32)
        frames += stride - 1
    return trace + (rows * (frames // stride) + frame // stride) * traced, count % stride == 0


@triton.jit
def zeros(field):
    result = ()
    for i in tl.static_range(len(field)):
        result += (tl.zeros_like(field[i]),)
    return result


@triton.jit
def add(first, factor, second):
    """``first + factor * second``, for fields."""
    result = ()
    for i in tl.static_range(len(first)):
        result += (first[i] + factor * second[i],)
    return result


@triton.jit
def scale(factor, field):
    result = ()
    for i in tl.static_range(len(field)):
        result += (factor * field[i],)
    return result


@triton.jit
def add_at(field, INDEX: tl.constexpr, amount):
    """The field with `amount` added to one entry."""
    return field[:INDEX] + (field[INDEX] + amount,) + field[INDEX + 1 :]


@triton.jit
def sigmoid(x, q):
    """Q, and its derivatives by x and by q. Unused ones are compiled away."""
    grown = tl.exp(tl.where(x > X_MAX, X_MAX, x))  # Unlike tl.minimum, this keeps NaN.
    ratio = (grown - 1) * (1 / q)
    decayed = tl.exp(-ratio)
    out = q - q * decayed
    # Near zero the differences cancel, and Q's series is more exact.
    small: tl.constexpr = 2.0**-18 if x.dtype == tl.float64 else 2.0**-8
    out = tl.where((tl.abs(x) < small) & (tl.abs(ratio) < small), x + x * x * (0.5 - 0.5 / q), out)
    by_x = tl.where((out < -1) | (x > X_MAX), 0, grown * decayed)
    by_q = tl.where(out < -1, 0, out * (1 / q) - ratio * decayed)
    return tl.where(out < -1, -1, out), by_x, by_q


@triton.jit
def outputs(x, values, NODES: tl.constexpr):
    """What each node sends."""
    result = ()
    for i in tl.static_range(len(NODES)):
        if NODES[i][1] < 0:
            result += (x[i],)
        else:
            result += (sigmoid(x[i], values[NODES[i][1]])[0],)
    return result


@triton.jit
def signal(sent, like, used, SUMMED: tl.constexpr):
    """What a term carries to a target shaped `like`. Channels that do not exist get nothing."""
    result = sent
    if SUMMED:
        result = tl.sum(sent, 1, keep_dims=True)
        if like.shape[1] > 1:
            result = tl.where(used, result, 0)
    return result


@triton.jit
def couple(sent, parameters, tile, TERMS: tl.constexpr, REVERSE: tl.constexpr):
    """What all links but the dense one carry to their targets or, in REVERSE, to their sources."""
    values, scales = parameters
    result = zeros(sent)
    for t in tl.static_range(len(TERMS)):
        weight = tl.full((), TERMS[t][3], values[0].dtype) * scales[TERMS[t][4]]
        if TERMS[t][2] >= 0:
            weight = values[TERMS[t][2]] * scales[TERMS[t][4]]
        source, like = sent[TERMS[t][1 - REVERSE]], sent[TERMS[t][REVERSE]]
        if REVERSE and TERMS[t][6]:  # The weight belongs to the target, so it precedes the sum.
            carried = signal(weight * source, like, tile[3], TERMS[t][5])
        else:
            carried = weight * signal(source, like, tile[3], TERMS[t][5])
        result = add_at(result, TERMS[t][REVERSE], carried)
    return result


@triton.jit
def dense_product(sent, matrix, spill, tile, KEEP: tl.constexpr):
    """``sent @ matrix``. A wide one, or one to KEEP, goes through the rows at `spill`."""
    _, columns, _, used, n = tile
    width: tl.constexpr = sent.shape[1]
    if KEEP or width >= CHUNK:
        tl.debug_barrier()
        tl.store(spill + columns, sent, used)
    if width < CHUNK:
        sources = tl.arange(0, width)[:, None]
        weights = tl.load(matrix + sources * n + columns, (sources < n) & used, 0)
        result = tl.sum(sent[:, :, None] * weights[None, :, :], 1)
    else:  # Registers cannot be sliced, and cannot hold the matrix.
        tl.debug_barrier()
        result = tl.zeros_like(sent)
        for first in tl.range(0, n, CHUNK, num_stages=1):
            j = first + tl.arange(0, CHUNK)
            part = tl.load(spill + j[None, :], j[None, :] < n, 0)
            weights = tl.load(matrix + j[:, None] * n + columns, (j[:, None] < n) & used, 0)
            result = tl.dot(part, weights, result, input_precision="ieee", out_dtype=sent.dtype)
    return result


@triton.jit
def stage_weights(stage, step):
    """The 3/8 rule as a recurrence on the displacements of its stages from the start of the step.

    The next displacement is these three weights times the previous one, the present one and the
    slope. After the fourth stage it is that of the whole step.
    """
    previous = tl.where(stage < 2, 0.0, tl.where(stage == 2, 2.0, 0.75))
    present = tl.where(stage < 3, -1.0, 0.375)
    return previous, present, tl.where(stage == 0, step / 3, tl.where(stage < 3, step, step / 8))


@triton.jit
def kick(pulls, step, values, NODES: tl.constexpr):
    """The leapfrog method's change of speed, given x'' with the damping at the old speed."""
    result = ()
    for i in tl.static_range(len(NODES)):
        damping = values[NODES[i][2]] + values[NODES[i][3]]
        result += (step / (1 + step / 2 * damping) * pulls[i],)
    return result


@triton.jit
def advance(
    x,
    v,
    inputs,
    live,
    step,
    parameters,
    tile,
    dense,
    tape,
    NODES: tl.constexpr,
    TERMS: tl.constexpr,
    DENSE: tl.constexpr,
    STAGES: tl.constexpr,
    TAPED: tl.constexpr,
    KEEP: tl.constexpr,
):
    """Take a step, for the samples that are `live`. STAGES is 4 for rk4, and 1 for leapfrog.

    The first TAPED of each stage's x, x' and ``drive - x`` go onto the `tape`, one after another.
    With KEEP, each stage leaves the operand of its dense product in a row of its own.
    """
    matrix, spill = dense
    values, exists, n = parameters[0], tile[2], tile[4]
    dx, dv, dx_before, dv_before = zeros(x), zeros(v), zeros(x), zeros(v)
    if STAGES == 1:
        span = tl.where(live, step, 0)
        dx = scale(span / 2, v)
    for stage in range(STAGES):
        xs, vs = add(x, 1, dx), add(v, 1, dv)
        sent = outputs(xs, values, NODES) + inputs
        drives = couple(sent, parameters, tile, TERMS, 0)
        if DENSE[0] >= 0:
            row = spill + stage * KEEP * 2 * n
            drives = add_at(
                drives, DENSE[0], dense_product(sent[DENSE[1]], matrix, row, tile, KEEP)
            )
        gaps, pulls = (), ()
        for i in tl.static_range(len(NODES)):
            a, b = values[NODES[i][2]], values[NODES[i][3]]
            gaps += (drives[i] - xs[i],)
            pulls += (a * b * gaps[i] - (a + b) * vs[i],)

        if STAGES == 1:
            dv = kick(pulls, span, values, NODES)
            vs = add(v, 0.5, dv)
            dx = scale(span, vs)
        else:
            previous, present, slope = stage_weights(stage, step)
            slope = tl.where(live, slope, 0)
            dx, dx_before = add(add(scale(slope, vs), present, dx), previous, dx_before), dx
            dv, dv_before = add(add(scale(slope, pulls), present, dv), previous, dv_before), dv
        for item in tl.static_range(TAPED):
            tape = store_field(tape, (xs, vs, gaps)[item], tile, exists, NODES)
    return add(x, 1, dx), add(v, 1, dv)
