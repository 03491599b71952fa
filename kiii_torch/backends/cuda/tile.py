"""The tensors of a tile of samples, and how they are loaded and stored.

Every tensor has the axes (stages, samples, columns), any of which may be 1. A *field* is a tuple
with one tensor for each population. In a local population, column i is channel i. A central
population holds up to `Spec.period` central nodes, and column i is its node ``i % period``. Each
warp therefore has whole copies of the central nodes, and exchanges their values without a barrier.
Channels, nodes and samples that do not exist stay at zero.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kiii_torch.backends.cuda.tuples import assign, replace, select, zeros


class Tile(NamedTuple):
    """A tile's rows in the batch and its columns, which of each exist, and the channel count."""

    rows: tl.tensor
    columns: tl.tensor
    exists: tl.tensor
    used: tl.tensor
    n: tl.tensor


class Parameters(NamedTuple):
    """The values of `Spec.coefficients` and of the scales, and each coefficient's `_indices`."""

    coefficients: tuple
    scales: tuple
    indices: tuple


class Inputs(NamedTuple):
    """Where each sample's inputs start, their strides and shape, and each sample's length."""

    start: tl.tensor
    frame_stride: tl.tensor
    column_stride: tl.tensor
    frames: tl.tensor
    width: tl.tensor
    lengths: tl.tensor


@triton.jit
def make_tile(index, batch, n, SPEC: tl.constexpr):
    """The tile that holds the samples from ``index * SPEC.samples`` on."""
    rows = tl.cast(index, tl.int64) * SPEC.samples + tl.arange(0, SPEC.samples)[None, :, None]
    columns = tl.arange(0, SPEC.width)[None, None, :]
    return Tile(rows, columns, rows < batch, columns < n, n)


@triton.jit
def _flat(x):
    """A tensor with one axis, for a load or a store.

    Triton divides a loaded tensor among the threads by what it can prove about the addresses. With
    several axes, version 3.6 can divide it unlike the kernel's other tensors, and must then move
    the data between the threads through shared memory.
    """
    return tl.reshape(x, (x.numel,))


@triton.jit
def load_flat(pointers, mask, other):
    """``tl.load`` by way of `_flat`."""
    return tl.reshape(tl.load(_flat(pointers), _flat(mask), other), pointers.shape)


@triton.jit
def _state_cells(at, index, tile, SPEC: tl.constexpr):
    """Where a population of x, or after those one of x', lies in a row of `Run.state`.

    The result is the addresses, which of them exist, and which of those hold the first copy.
    """
    half, population = index // len(SPEC.populations), index % len(SPEC.populations)
    is_local, before = population < SPEC.local, tl.maximum(population - SPEC.local, 0) * SPEC.period
    at += half * (SPEC.local * tile.n + SPEC.central)
    at += tl.minimum(population, SPEC.local) * tile.n + before
    offsets = tl.where(is_local, tile.columns, tile.columns % SPEC.period)
    exists = tile.exists & (offsets < tl.where(is_local, tile.n, SPEC.central - before))
    return at + offsets, exists, exists & (offsets == tile.columns)


@triton.jit
def load_state(at, tile, SPEC: tl.constexpr):
    """The fields x and x' from rows that are laid out as those of `Run.state` are."""
    COUNT: tl.constexpr = len(SPEC.populations)
    both = zeros(tl.full((1, SPEC.samples, SPEC.width), 0, at.dtype.element_ty), 2 * COUNT)
    for i in range(2 * COUNT):
        cells, exists, _ = _state_cells(at, i, tile, SPEC)
        both = assign(both, i, load_flat(cells, exists, 0))
    return both[:COUNT], both[COUNT:]


@triton.jit
def store_state(at, state, tile, SPEC: tl.constexpr):
    """The inverse of `load_state`."""
    for i in range(2 * len(SPEC.populations)):
        cells, _, first_copy = _state_cells(at, i, tile, SPEC)
        tl.store(_flat(cells), _flat(select(state[0] + state[1], i)), _flat(first_copy))


@triton.jit
def _indices(tile, SPEC: tl.constexpr, INDEX: tl.constexpr):
    """Where a coefficient lies in a row of `Run.values`. The index of a constant is -1."""
    COEFFICIENT: tl.constexpr = SPEC.coefficients[INDEX]
    if COEFFICIENT.kind == "shared":
        result = tl.full((1, 1, 1), COEFFICIENT.indices[0], tl.int32)
    elif COEFFICIENT.kind == "channel":
        start = SPEC.shared_values + COEFFICIENT.indices[0] * tile.n
        result = tl.where(tile.used, start + tile.columns, -1)
    else:
        result, node = tl.full(tile.columns.shape, -1, tl.int32), tile.columns % SPEC.period
        for i in tl.static_range(len(COEFFICIENT.indices)):
            if COEFFICIENT.indices[i] >= 0:
                result = tl.where(node == i, COEFFICIENT.indices[i], result)
    return result


@triton.jit
def _own_values(at, indices, tile, SPEC: tl.constexpr, INDEX: tl.constexpr):
    """A coefficient with its constants and per-channel values, but without the shared values."""
    COEFFICIENT: tl.constexpr = SPEC.coefficients[INDEX]
    result = tl.full((1, SPEC.samples, SPEC.width), COEFFICIENT.default, at.dtype.element_ty)
    if COEFFICIENT.kind == "channel":
        result = load_flat(at + indices, tile.exists & tile.used, COEFFICIENT.default)
    for i in tl.static_range(len(COEFFICIENT.constants)):
        if COEFFICIENT.constants[i] != COEFFICIENT.default:
            constant = tl.full((), COEFFICIENT.constants[i], result.dtype)
            result = tl.where(tile.columns % SPEC.period == i, constant, result)
    return result


@triton.jit
def load_parameters(at, tile, SPEC: tl.constexpr):
    """The parameters of a tile, given where each sample's row of `Run.values` starts."""
    coefficients, indices = (), ()
    for i in tl.static_range(len(SPEC.coefficients)):
        indices += (_indices(tile, SPEC, i),)
        coefficients += (_own_values(at, indices[i], tile, SPEC, i),)
    for index in range(SPEC.shared_values):
        value = tl.load(at + index, tile.exists, 1)
        for i in tl.static_range(len(coefficients)):
            coefficient = tl.where(indices[i] == index, value, coefficients[i])
            coefficients = replace(coefficients, i, coefficient)
    one = tl.full((), 1, at.dtype.element_ty)
    others = tl.where(tile.n > 1, one / tl.maximum(tile.n - 1, 1), 0)
    return Parameters(coefficients, (one, one / tile.n, others, -others), indices)


@triton.jit
def load_frame(inputs, frame, tile):
    """A frame of the receptors and of the central noise, and which samples have not yet ended."""
    at = inputs.start + tl.minimum(frame, inputs.frames - 1).to(tl.int64) * inputs.frame_stride
    live, stride = frame < inputs.lengths, inputs.column_stride.to(tl.int64)
    receptors = load_flat(at + tile.columns * stride, live & tile.used, 0)
    noise = tl.load(at + tile.n * stride, live & (inputs.width > tile.n), 0)
    return (receptors, noise), live


@triton.jit
def trace_cells(trace, frame, phases, stride, frames, traced, tile, SPEC: tl.constexpr):
    """For each traced node, its place in the trace after a frame, and the mask of what is due.

    Whether there are phases is known at compile time, so other runs spend no register on them.
    """
    count = frame + 1
    if phases is not None:
        count += tl.load(phases + tile.rows, tile.exists, 0).to(tl.int32)
        frames += stride - 1
    at = trace + (tile.rows * (frames // stride) + frame // stride) * traced
    due, cells = tile.exists & (count % stride == 0), ()
    for i in tl.static_range(len(SPEC.record)):
        if SPEC.record[i].population < SPEC.local:
            cells += ((at + tile.columns, due & tile.used),)
            at += tile.n
        else:
            offset = tile.columns % SPEC.period - SPEC.record[i].node
            cells += ((at + offset, due & (offset == 0)),)
            at += 1
    return cells


@triton.jit
def tape_rows(tape, STAGES: tl.constexpr, SPEC: tl.constexpr):
    """The first rows of this program's part of a tape that holds STAGES stages for each program."""
    first = tl.program_id(0).to(tl.int64) * (STAGES * SPEC.samples)
    stages = tl.arange(0, SPEC.method.paired)[:, None, None]
    rows = first + stages * SPEC.samples + tl.arange(0, SPEC.samples)[None, :, None]
    return tape + rows * SPEC.tape.length


@triton.jit
def store_vectors(at, START: tl.constexpr, vectors, tile, SPEC: tl.constexpr):
    """Write a tuple of tensors to rows of the tape, one after another."""
    if len(vectors) > 0:
        cells = _flat(at + tile.columns) + START
        for i in range(len(vectors)):
            tl.store(cells + i * SPEC.width, _flat(select(vectors, i)))


@triton.jit
def load_vectors(at, START: tl.constexpr, COUNT: tl.constexpr, tile, SPEC: tl.constexpr):
    """The inverse of `store_vectors`."""
    cells = at + tile.columns
    vectors = zeros(tl.zeros(cells.shape, at.dtype.element_ty), COUNT)
    for i in range(COUNT):
        vector = tl.load(_flat(cells) + START + i * SPEC.width)
        vectors = assign(vectors, i, tl.reshape(vector, cells.shape))
    return vectors
