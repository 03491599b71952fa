"""The product of a matrix with what a node sends, and the gradient of the matrix.

`packing` prepares the matrices. In both tilings, each channel adds up its sources in ascending
order, so the tiling does not change the result.
"""

from collections.abc import Callable
from itertools import product
from typing import cast

from kiii_torch.backends.cpu.layout import GRADIENT_PANEL, PackedMatrix
from kiii_torch.backends.cpu.simd import (
    INT,
    Array,
    Operand,
    Value,
    fma,
    loop,
    minimum,
    where,
)
from kiii_torch.backends.cpu.tile import Tile

_DEPTH = 256  # The operands of this many sources stay in the first-level cache during a product.

Cells = dict[tuple[int, int], Value]
Factor = Callable[..., Value]


def operand(tile: Tile, buffer: str, term: int, row: Operand) -> Array:
    """Where one stage of a term's operand is kept, as a vector for each group."""
    first = tile.layout.products.index(term) * tile.layout.operand_rows
    return tile.memory[f"{buffer} operands"] + ((row + first) * (tile.job.padded + 1) + 1)


def result(tile: Tile, term: int, stage: int) -> Array:
    """Where a term's product in one stage of a pass is left, as a vector for each group."""
    row = tile.layout.products.index(term) * len(tile.layout.together) + stage
    return tile.memory["products"] + row * tile.job.padded


def multiply(tile: Tile, buffer: str, term: int, row: Operand) -> None:
    """Multiply a term's operands in a pass by its matrix or, for "adjoint", by the transpose."""
    sparse, matrix = _matrix(tile, term, transposed=buffer == "adjoint")
    operands = [operand(tile, buffer, term, row + stage) for stage in tile.layout.together]
    results = [result(tile, term, stage) for stage in tile.layout.together]
    for across in tile.tilings():
        (_sparse_product if sparse else _dense_product)(tile, across, matrix, operands, results)


def add_gradient(tile: Tile, term: int, stages: Value) -> None:
    """Add to a matrix's gradient the outer products of a term's two operands, over some stages."""
    sparse, matrix = _matrix(tile, term, transposed=False)
    gradient = tile.tensor(tile.job.matrix_gradient) + matrix.gradient
    for across in tile.tilings():
        (_sparse_gradient if sparse else _dense_gradient)(
            tile, across, matrix, term, stages, gradient
        )


def _matrix(tile: Tile, term: int, transposed: bool) -> tuple[bool, PackedMatrix]:
    """Whether a term's matrix is sparse, and its addresses."""
    index, size = cast(int, tile.layout.terms[term].matrix), len(PackedMatrix._fields)
    fields = Array(tile.job.transposed if transposed else tile.job.matrices, INT) + index * size
    return tile.layout.sparse[index], PackedMatrix(*(fields[i] for i in range(size)))


def _weights(tile: Tile, across: bool, matrix: PackedMatrix, index: Value) -> Value:
    """The weights from one source to the channels of a group."""
    if across:
        return tile.tensor(matrix.weights).vectors(tile.vector)[index]
    return tile.splat(tile.tensor(matrix.weights)[index])


def _channel(tile: Tile, across: bool, groups: Array, channel: Value) -> Value:
    """One channel of an operand, in every lane of its sample."""
    return tile.splat(groups.scalars[channel]) if across else groups[channel]


def _accumulate(initial: Cells, start: Operand, stop: Value, left: Factor, right: Factor) -> Cells:
    """Add ``left(i, j) * right(k, j)`` to each cell (i, k), in registers, for j in a range."""
    totals = Array.local(next(iter(initial.values())).kind, len(initial))
    for c, value in enumerate(initial.values()):
        totals[c] = value
    for j in loop(stop, start):
        for c, (i, k) in enumerate(initial):
            totals[c] = fma(left(i, j), right(k, j), totals[c])
    return {cell: totals[c] for c, cell in enumerate(initial)}


def _dense_product(
    tile: Tile, across: bool, matrix: PackedMatrix, operands: list[Array], results: list[Array]
) -> None:
    n, size = tile.job.channels, tile.layout.panel(across)
    cells = list(product(range(size), range(len(operands))))
    start, stop = tile.group_range()
    for first in loop(n, 0, _DEPTH):
        for panel in loop(stop, start, size):
            totals = _accumulate(
                {(i, k): where(first > 0, results[k][panel + i], 0) for i, k in cells},
                first,
                minimum(first + _DEPTH, n),
                lambda i, j, at=panel * n: _weights(tile, across, matrix, at + j * size + i),
                lambda k, j: _channel(tile, across, operands[k], j),
            )
            for (i, k), total in totals.items():
                results[k][panel + i] = total


def _sources(tile: Tile, across: bool, matrix: PackedMatrix, own: Array, diagonal: Value) -> Value:
    """The part of an operand that a diagonal multiplies, counted from the group's own part."""
    start = Array(matrix.starts, INT)[diagonal]
    return (own.scalars + start).vectors(tile.vector)[0] if across else own[start]


def _sparse_product(
    tile: Tile, across: bool, matrix: PackedMatrix, operands: list[Array], results: list[Array]
) -> None:
    for _, group in tile.groups():
        span = Array(matrix.groups, INT) + 3 * group
        totals = _accumulate(
            {(0, k): tile.zero for k in range(len(operands))},
            span[0],
            span[1],
            lambda _, j: _weights(tile, across, matrix, j),
            lambda k, j, group=group: _sources(tile, across, matrix, operands[k] + group, j),
        )
        for k, row in enumerate(results):
            row[group] = totals[0, k]


def _add(tile: Tile, across: bool, gradient: Array, index: Value, total: Value) -> None:
    """Add to the sums of a group's channels. If the lanes are samples, they are added up first."""
    if across:
        gradient.vectors(tile.vector)[index] += total
    else:
        gradient[index] += tile.lane_sum(total).lane(0)


def _dense_gradient(
    tile: Tile, across: bool, matrix: PackedMatrix, term: int, stages: Value, gradient: Array
) -> None:
    rows = tile.layout.lanes * tile.layout.itemsize // 16  # As many as the registers hold
    for target in loop(tile.job.channels, 0, rows):
        for panel in loop(tile.job.groups, 0, GRADIENT_PANEL):
            totals = _accumulate(
                dict.fromkeys(product(range(rows), range(GRADIENT_PANEL)), tile.zero),
                0,
                stages,
                lambda i, j, at=target: _channel(
                    tile, across, operand(tile, "adjoint", term, j), at + i
                ),
                lambda k, j, at=panel: operand(tile, "primal", term, j)[at + k],
            )
            for (i, k), total in totals.items():
                _add(tile, across, gradient, (target + i) * tile.job.padded + panel + k, total)


def _sparse_gradient(
    tile: Tile, across: bool, matrix: PackedMatrix, term: int, stages: Value, gradient: Array
) -> None:
    for group in loop(tile.job.groups):
        span = Array(matrix.groups, INT) + 3 * group
        for diagonal in loop(span[1], span[0]):
            totals = _accumulate(
                {(0, 0): tile.zero},
                0,
                stages,
                lambda _, j, group=group: operand(tile, "adjoint", term, j)[group],
                lambda _, j, group=group, diagonal=diagonal: _sources(
                    tile, across, matrix, operand(tile, "primal", term, j) + group, diagonal
                ),
            )
            _add(tile, across, gradient, span[2] + diagonal - span[0], totals[0, 0])
