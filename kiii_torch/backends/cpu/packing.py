"""Rearrange the matrices of a run for the kernels, and read their gradients back.

- A dense matrix is cut into panels, each of a few groups of targets. Its weights are stored as
  [panel, source, target], and the sums of its gradient as [target, source], both padded with zeros.
- A sparse matrix is stored as `diagonals.split` returns it. Its gradient has a sum for each entry
  of each band's diagonals.
"""

from collections import deque
from typing import Any

import numpy as np
from torch import Tensor

from kiii_torch.backends.cpu.layout import PackedMatrix, band_groups
from kiii_torch.backends.cpu.memory import address, zeros
from kiii_torch.backends.cpu.plan import Tiling
from kiii_torch.backends.system import Run

# Splitting a sparse matrix takes as long as ten steps, and comparing it with a copy less than one.
_recent: deque[tuple[list[np.ndarray], tuple[np.ndarray, ...]]] = deque(maxlen=4)
_MOST_REMEMBERED_ENTRIES = 2**22


class PackedMatrices:
    """All matrices of a run, or their transposes.

    Attributes:
        table: A `PackedMatrix` for each.
        gradient_size: The number of sums that one thread needs for their gradients.
    """

    def __init__(self, run: Run, entries: Tensor, tiling: Tiling, transpose: bool) -> None:
        n, values = run.system.channels, entries.numpy(force=True)
        width = tiling.width
        height = width * band_groups(across=width > 1)
        self._arrays: list[list[np.ndarray]] = []  # The table holds only their addresses.
        self._positions: list[np.ndarray | None] = []
        self._channels, self._pitch = n, tiling.fields["padded"] * width
        self._bounds = [0]
        for matrix in run.system.matrices:
            if matrix.indices is None or run.indices is None:
                dense = values[matrix.entries].reshape(n, n)
                arrays = [_panels(dense.T if transpose else dense, tiling.panel * width)]
                positions, size = None, self._pitch * self._pitch
            else:
                ends = np.ascontiguousarray(run.indices.numpy(force=True))[:, matrix.indices]
                rows, columns = ends[::-1] if transpose else ends
                *arrays, positions = _diagonals(
                    rows, columns, values[matrix.entries], -(-n // height), height
                )
                first, last, earlier = arrays[-1][-1]
                size = int(earlier + last - first) * height
            self._arrays.append(arrays)
            self._positions.append(positions)
            self._bounds.append(self._bounds[-1] + size)
        self.gradient_size = self._bounds[-1]
        self.table = np.array(
            [
                PackedMatrix(start, *map(address, arrays))
                for arrays, start in zip(self._arrays, self._bounds)
            ]
        )

    def gradient(self, sums: np.ndarray) -> np.ndarray:
        """The gradient of `Run.entries`, from the (threads, gradient_size) sums."""
        n, parts = self._channels, np.split(sums.sum(0), self._bounds[1:-1])
        return np.concatenate(
            [
                part.reshape(-1, self._pitch)[:n, :n].ravel() if where is None else part[where]
                for part, where in zip(parts, self._positions)
            ]
        )


def _diagonals(*arguments: Any) -> tuple[np.ndarray, ...]:
    """`diagonals.split`, unless it was called with equal arguments just before."""
    from kiii_torch.backends.cpu.diagonals import split  # Numba compiles it on first use.

    given = [np.asarray(argument) for argument in reversed(arguments)]
    for known, result in _recent.copy():
        if all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(known, given)):
            return result
    result = split(*arguments)
    if len(arguments[0]) <= _MOST_REMEMBERED_ENTRIES:
        _recent.append(([array.copy() for array in given], result))
    return result


def _panels(matrix: np.ndarray, span: int) -> np.ndarray:
    n = len(matrix)
    whole, rest = divmod(n, span)
    panels = zeros((whole + bool(rest), n, span), matrix.dtype)
    if whole:
        panels[:whole] = matrix[: n - rest].reshape(whole, span, n).transpose(0, 2, 1)
    if rest:
        panels[whole, :, :rest] = matrix[n - rest :].T
    return panels
