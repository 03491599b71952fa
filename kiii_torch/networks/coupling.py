"""Matrices that replace the uniform coupling of a lateral link, and the matrix of a sheet."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.wiring import Wiring

MAX_LATTICE_ENTRIES = 200_000_000


def lattice(height: int, width: int, radius: float = 1, *, periodic: bool = False) -> Tensor:
    """The sparse matrix that gives each cell of a sheet the mean of its neighbours.

    The cell in row r and column c is channel ``r * width + c``. Each row of the matrix sums to 1,
    at the edges too, and a cell is not its own neighbour. A sheet can have from 2 to 1,000,000
    cells, and up to 200,000,000 pairs of neighbours.

    Args:
        height: The number of rows of cells.
        width: The number of columns of cells.
        radius: The largest Euclidean distance to a neighbour. A radius of 1 gives 4 neighbours,
            1.5 gives 8, and 2 gives 12.
        periodic: Join opposite edges, so that the sheet is a torus, or a ring if `height` is 1.

    Returns:
        A (height * width, height * width) tensor in the sparse COO layout.

    Example:
        >>> lattice(1, 3).to_dense().tolist()
        [[0.0, 1.0, 0.0], [0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]
    """
    height, width = arguments.whole("height", height), arguments.whole("width", width)
    cells = arguments.whole("height * width", height * width, 2, 1_000_000)
    radius = arguments.real("radius", radius, least=1)

    def shifts(size: int) -> Tensor:
        """The displacements along one axis. On a torus, each reaches a different cell."""
        back, ahead = ((size - 1) // 2, size // 2) if periodic else (size - 1, size - 1)
        return torch.arange(-min(back, math.floor(radius)), min(ahead, math.floor(radius)) + 1)

    down, right = torch.cartesian_prod(shifts(height), shifts(width)).unbind(1)
    distance = down.double().hypot(right.double())
    near = (distance > 0) & (distance <= radius * (1 + 1e-12))
    entries = cells * int(near.sum())
    arguments.whole("The number of cells times neighbours", entries, 0, MAX_LATTICE_ENTRIES)

    cell = torch.arange(cells)[:, None]
    row, column = cell // width + down[near], cell % width + right[near]
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width) | periodic
    targets = cell.expand_as(inside)[inside]
    sources = (row % height * width + column % width)[inside]
    weights = (1 / inside.sum(1))[targets]
    indices = torch.stack([targets, sources])
    return torch.sparse_coo_tensor(
        indices, weights, (cells, cells), check_invariants=False
    ).coalesce()


class Coupling(nn.Module):
    """The matrix of one lateral weight, held in ordinary tensors, which every optimiser takes.

    Attributes:
        entries: The whole (channels, channels) matrix, or the stored entries of a sparse one.
        indices: The row and the column of each stored entry, as (2, entries). None if it is dense.
    """

    entries: Tensor
    indices: Tensor | None

    def __init__(self, matrix: Tensor, trainable: bool) -> None:
        super().__init__()
        self.channels, trainable = len(matrix), trainable or isinstance(matrix, nn.Parameter)
        entries, indices = matrix, None
        if matrix.layout != torch.strided:
            matrix = matrix.to_sparse_coo().coalesce()
            entries, indices = matrix.values(), matrix.indices().int()
        if not entries.is_floating_point():
            entries = entries.to(torch.get_default_dtype())
        # A tensor that autograd follows is kept, so that it receives its gradient.
        if trainable and not isinstance(entries, nn.Parameter):
            entries = nn.Parameter(entries.detach().clone())
        elif not entries.requires_grad:
            entries = entries.clone()
        if isinstance(entries, nn.Parameter):
            self.entries = entries
        else:
            self.register_buffer("entries", entries)
        self.register_buffer("indices", indices)

    @property
    def sparse_entries(self) -> int | None:
        """The number of stored entries of a sparse matrix, or None for a dense one."""
        return None if self.indices is None else self.indices.shape[1]

    def matrix(self) -> Tensor:
        """The matrix as it is now, dense or in the sparse COO layout."""
        if self.indices is None:
            return self.entries
        shape = self.channels, self.channels
        return torch.sparse_coo_tensor(self.indices, self.entries, shape, check_invariants=True)

    def extra_repr(self) -> str:
        return "dense" if self.indices is None else f"sparse, {self.sparse_entries} entries"


def couplings(
    given: Mapping[str, Any], wiring: Wiring, channels: int, trainable: Collection[str]
) -> dict[str, Coupling]:
    """Check the `coupling` argument of a K-set, and wrap each of its matrices."""
    weights = [link.weight for link in wiring.links if link.kind != "direct"]
    lateral = sorted({weight for weight in weights if isinstance(weight, str)})
    if not isinstance(given, Mapping):
        raise TypeError(
            f"coupling must be a dict from lateral weights, here {lateral}, to matrices, not a "
            f"{type(given).__name__}."
        )
    if unknown := [name for name in given if name not in lateral]:
        raise ValueError(f"{unknown[0]!r} is not a lateral weight. Choose from {lateral}.")
    for name in trainable:
        if name.startswith("coupling.") and name.removeprefix("coupling.") not in given:
            raise ValueError(f"{name!r} is trainable, but coupling has no such matrix.")
    return {
        name: Coupling(_checked(name, given[name], channels), f"coupling.{name}" in trainable)
        for name in lateral
        if name in given
    }


def _checked(name: str, matrix: Any, channels: int) -> Tensor:
    """A tensor, a NumPy array, a SciPy sparse array or nested lists as a tensor."""
    if hasattr(matrix, "tocoo"):
        matrix = matrix.tocoo()
        indices = torch.stack([torch.tensor(matrix.row), torch.tensor(matrix.col)])
        matrix = torch.sparse_coo_tensor(indices, matrix.data, matrix.shape, check_invariants=True)
    if not isinstance(matrix, Tensor):
        try:
            matrix = torch.tensor(matrix)
        except (RuntimeError, TypeError, ValueError) as error:
            raise TypeError(f"coupling[{name!r}] must be a matrix of numbers. {error}") from error
    if matrix.is_complex():
        raise TypeError(f"coupling[{name!r}] must be real, not {matrix.dtype}.")
    if matrix.shape != (channels, channels):
        raise ValueError(
            f"coupling[{name!r}] must have the shape ({channels}, {channels}), a row and a column "
            f"for each channel, not {tuple(matrix.shape)}."
        )
    return matrix.to(torch.get_default_device())
