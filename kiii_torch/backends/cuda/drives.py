"""What the nodes send, and the drives that it adds up to, for a pair of stages at once."""

import triton
import triton.language as tl

from kiii_torch.backends import system
from kiii_torch.backends.cuda.tile import store_vectors
from kiii_torch.backends.cuda.tuples import add_at, zeros

X_MAX = tl.constexpr(system.X_MAX)


@triton.jit
def sigmoid(x, q):
    """Q, and its derivatives by x and by q. The compiler drops those that are not used."""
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
def output(x, parameters, SPEC: tl.constexpr, POPULATION: tl.constexpr):
    """What a population sends, and the derivatives of that by x and by q."""
    Q: tl.constexpr = SPEC.populations[POPULATION].q
    out, by_x, by_q = x, tl.full(x.shape, 1, x.dtype), tl.full(x.shape, 0, x.dtype)
    if Q >= 0:
        out, by_x, by_q = sigmoid(x, parameters.coefficients[Q])
        if SPEC.local <= POPULATION:  # A central node that has no q sends its bare state.
            bare = parameters.indices[Q] < 0
            out, by_x = tl.where(bare, x, out), tl.where(bare, 1, by_x)
    return out, by_x, by_q


@triton.jit
def sources(positions, inputs, parameters, SPEC: tl.constexpr):
    """What each population sends, followed by the receptors and the noise."""
    sent = ()
    for i in tl.static_range(len(positions)):
        sent += (output(positions[i], parameters, SPEC, i)[0],)
    return sent + (tl.broadcast_to(inputs[0], positions[0].shape), inputs[1])


@triton.jit
def _by_copy(x, SPEC: tl.constexpr):
    """A tensor with a row for each copy of the central nodes."""
    return tl.reshape(x, (x.shape[0], SPEC.samples * SPEC.width // SPEC.period, SPEC.period))


@triton.jit
def _gather_central(x, nodes, SPEC: tl.constexpr):
    """For each column, the central node that `nodes` names, from that column's own copy."""
    nodes = _by_copy(tl.broadcast_to(nodes, x.shape), SPEC)
    return tl.reshape(tl.gather(_by_copy(x, SPEC), nodes, 2), x.shape)


@triton.jit
def _sum_central(x, SPEC: tl.constexpr):
    """For each column, the sum over its own copy of the central nodes."""
    copies = _by_copy(x, SPEC)
    return tl.reshape(tl.broadcast_to(tl.sum(copies, 2, keep_dims=True), copies.shape), x.shape)


@triton.jit
def _product(
    operand, matrices, row, ITEM: tl.constexpr, tile, SPEC: tl.constexpr, INDEX: tl.constexpr
):
    """`operand` times a connection's matrix, which is padded with zeros to the width of a tile.

    Every thread needs all of the operand, so it goes through an ITEM of the tape. A thread then
    reads its own column of the matrix. ``tl.dot`` would copy the matrix to shared memory first,
    which gains nothing when a tile has few samples, and needs more of it than small cards have.
    """
    PLACE: tl.constexpr = SPEC.connections[INDEX].argument
    START: tl.constexpr = ITEM + PLACE * SPEC.width
    matrix = matrices + SPEC.matrices[PLACE] * SPEC.width * SPEC.width
    tl.debug_barrier()  # Other threads may still be reading the previous step's operand.
    store_vectors(row, START, (operand,), tile, SPEC)
    tl.debug_barrier()
    UNROLL: tl.constexpr = min(SPEC.width, 8)  # The loads of this many rows overlap.
    result = tl.zeros_like(operand)
    # The minimum is always n, but it tells the compiler that a narrow tile takes only one round.
    for first in range(0, tl.minimum(tile.n, SPEC.width), UNROLL):
        entries, weights = row + START + first, matrix + tile.columns + first * SPEC.width
        for j in range(UNROLL):  # LLVM unrolls this, in far less time than Triton would.
            result += tl.load(entries + j) * tl.load(weights + j * SPEC.width)
    return result


@triton.jit
def _weight(parameters, SPEC: tl.constexpr, INDEX: tl.constexpr):
    CONNECTION: tl.constexpr = SPEC.connections[INDEX]
    return parameters.coefficients[CONNECTION.weight] * parameters.scales[CONNECTION.scale]


@triton.jit
def carry(sent, products, tile, SPEC: tl.constexpr, INDEX: tl.constexpr):
    """What a connection brings to its target, before the weight."""
    CONNECTION: tl.constexpr = SPEC.connections[INDEX]
    x, node = sent[CONNECTION.source], tile.columns % SPEC.period
    if CONNECTION.operation == "matrix":
        x = products[CONNECTION.argument]
    elif CONNECTION.operation == "swap":
        x = _gather_central(x, node ^ CONNECTION.argument, SPEC)
    elif CONNECTION.operation != "same":
        if CONNECTION.operation == "sum":
            x = tl.sum(x, 2, keep_dims=True)
        elif CONNECTION.operation == "pick":
            x = _gather_central(x, tl.full((1, 1, 1), CONNECTION.argument, tl.int32), SPEC)
        if CONNECTION.target < SPEC.local:
            x = tl.where(tile.used, x, 0)
    return x


@triton.jit
def couple(sent, parameters, matrices, row, tile, SPEC: tl.constexpr):
    """The drive of each population, and the products with the matrices.

    Entry [j, i] of each of `matrices` is the weight from channel j to channel i.
    """
    drives, products = zeros(sent[0], len(SPEC.populations)), ()
    for c in tl.static_range(len(SPEC.connections)):
        if SPEC.connections[c].operation == "matrix":
            operand = sent[SPEC.connections[c].source]
            products += (_product(operand, matrices, row, SPEC.tape.operands, tile, SPEC, c),)
        term = _weight(parameters, SPEC, c) * carry(sent, products, tile, SPEC, c)
        drives = add_at(drives, SPEC.connections[c].target, term)
    return drives, products


@triton.jit
def _carry_back(
    by_drives, parameters, matrices, row, tile, SPEC: tl.constexpr, INDEX: tl.constexpr
):
    """A connection's share of the gradient of its source."""
    CONNECTION: tl.constexpr = SPEC.connections[INDEX]
    x, weight = by_drives[CONNECTION.target], _weight(parameters, SPEC, INDEX)
    node = tile.columns % SPEC.period
    if CONNECTION.operation == "same":
        x = weight * x
    elif CONNECTION.operation == "matrix":
        x = _product(weight * x, matrices, row, SPEC.tape.by_products, tile, SPEC, INDEX)
    elif CONNECTION.operation == "swap":
        x = _gather_central(weight * x, node ^ CONNECTION.argument, SPEC)
    elif CONNECTION.operation == "noise":  # The caller sums this over the columns, once a frame.
        x = weight * x
        if CONNECTION.target >= SPEC.local:
            x = tl.where(tile.columns < SPEC.period, x, 0)
    else:
        if CONNECTION.target >= SPEC.local:
            x = _sum_central(weight * x, SPEC)
        elif SPEC.coefficients[CONNECTION.weight].kind == "channel":
            x = tl.sum(weight * x, 2, keep_dims=True)
        else:  # With the weight outside it, all connections into a target share one sum.
            x = weight * tl.sum(x, 2, keep_dims=True)
        is_source = tile.used if CONNECTION.operation == "sum" else node == CONNECTION.argument
        x = tl.where(is_source, x, 0)
    return x


@triton.jit
def couple_backward(by_drives, parameters, matrices, row, tile, SPEC: tl.constexpr):
    """The gradients of `sources`, from those of the drives.

    Entry [i, j] of each of `matrices` is the weight from channel j to channel i.
    """
    by_sent = zeros(by_drives[0], len(by_drives) + 2)
    for c in tl.static_range(len(SPEC.connections)):
        share = _carry_back(by_drives, parameters, matrices, row, tile, SPEC, c)
        by_sent = add_at(by_sent, SPEC.connections[c].source, share)
    return by_sent
