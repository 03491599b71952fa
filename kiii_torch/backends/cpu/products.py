"""The product of a matrix with what a node sends, and the gradient of the matrix.

`packing` prepares the matrices. In both tilings, each channel adds up its sources in ascending
order, so the tiling does not change the result.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import cast

from kiii_torch.backends.cpu.layout import GRADIENT_PANEL, MARGIN, PackedMatrix, band_groups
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
    return tile.memory[f"{buffer} operands"] + ((row + first) * (tile.job.padded + MARGIN) + MARGIN)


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
    gradient = tile.tensor(Array(tile.job.matrix_gradients, INT)[tile.job.thread]) + matrix.gradient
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
    """Add ``left(i, k, j) * right(i, k, j)`` to each cell (i, k) for each j in a range."""
    totals = Array.local(next(iter(initial.values())).kind, len(initial))
    for c, value in enumerate(initial.values()):
        totals[c] = value
    for j in loop(stop, start):
        for c, (i, k) in enumerate(initial):
            totals[c] = fma(left(i, k, j), right(i, k, j), totals[c])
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
                lambda i, _, j, at=panel * n: _weights(tile, across, matrix, at + j * size + i),
                lambda _, k, j: _channel(tile, across, operands[k], j),
            )
            for (i, k), total in totals.items():
                results[k][panel + i] = total


def _bands(tile: Tile, across: bool, matrix: PackedMatrix) -> Iterator[tuple[Value, Array]]:
    """Loop over the bands of a sparse matrix: each one's first group, and its row of `bands`."""
    start, stop = tile.group_range()
    for group in loop(stop, start, band_groups(across)):
        yield group, Array(matrix.bands, INT) + 3 * (group // band_groups(across))


def _sources(tile: Tile, across: bool, matrix: PackedMatrix, own: Array, diagonal: Value) -> Array:
    """The part of an operand that a diagonal multiplies, counted from the band's own part."""
    start = Array(matrix.starts, INT)[diagonal]
    return (own.scalars + start).vectors(tile.vector) if across else own + start


def _sparse_product(
    tile: Tile, across: bool, matrix: PackedMatrix, operands: list[Array], results: list[Array]
) -> None:
    size = band_groups(across)
    for group, band in _bands(tile, across, matrix):
        totals = _accumulate(
            dict.fromkeys(product(range(size), range(len(operands))), tile.zero),
            band[0],
            band[1],
            lambda i, _, j: _weights(tile, across, matrix, j * size + i),
            lambda i, k, j, at=group: _sources(tile, across, matrix, operands[k] + at, j)[i],
        )
        for (i, k), total in totals.items():
            results[k][group + i] = total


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
                lambda i, _, j, at=target: _channel(
                    tile, across, operand(tile, "adjoint", term, j), at + i
                ),
                lambda _, k, j, at=panel: operand(tile, "primal", term, j)[at + k],
            )
            for (i, k), total in totals.items():
                _add(tile, across, gradient, (target + i) * tile.job.padded + panel + k, total)


def _sparse_gradient(
    tile: Tile, across: bool, matrix: PackedMatrix, term: int, stages: Value, gradient: Array
) -> None:
    size = band_groups(across)
    for group, band in _bands(tile, across, matrix):
        for diagonal in loop(band[1], band[0]):
            totals = _accumulate(
                dict.fromkeys(product(range(size), [0]), tile.zero),
                0,
                stages,
                lambda i, _, j, at=group: operand(tile, "adjoint", term, j)[at + i],
                lambda i, _, j, at=group, diagonal=diagonal: _sources(
                    tile, across, matrix, operand(tile, "primal", term, j) + at, diagonal
                )[i],
            )
            for (i, _), total in totals.items():
                _add(tile, across, gradient, (band[2] + diagonal - band[0]) * size + i, total)
