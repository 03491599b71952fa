"""Rearrange the matrices of a run for the kernels, and read their gradients back.

- A dense matrix is cut into panels, each of a few groups of targets. Its weights are stored as
  [panel, source, target], and the sums of its gradient as [target, source], both padded with zeros.
- A sparse matrix is stored as `diagonals.split` returns it. Its gradient has a sum for each entry
  of each band's diagonals.
"""

import math
from array import array
from collections import deque
from typing import Any, cast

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
    """All matrices of a run, or their transposes. Its `table` has a `PackedMatrix` for each."""

    def __init__(self, run: Run, tiling: Tiling, transpose: bool) -> None:
        n, entries = run.system.channels, cast(Tensor, run.entries).numpy(force=True)
        self._channels, self._pitch = n, tiling.fields["padded"] * tiling.width
        self._dtype, self._bounds = entries.dtype, [0]
        self._arrays: list[np.ndarray] = []  # The tables hold only their addresses.
        self._positions: list[np.ndarray | None] = []
        self.table = array("q")
        for matrix in run.system.matrices:
            if matrix.indices is None:
                dense = entries[matrix.entries].reshape(n, n)
                arrays = [_panels(dense.T if transpose else dense, tiling.panel * tiling.width)]
                positions, size = None, self._pitch**2
            else:
                ends = cast(Tensor, run.indices).contiguous().numpy()[:, matrix.indices]
                rows, columns = ends[::-1] if transpose else ends
                height = tiling.width * band_groups(across=tiling.width > 1)
                given = rows, columns, entries[matrix.entries], math.ceil(n / height), height
                *arrays, positions = _diagonals(*given)
                first, last, earlier = arrays[-1][-1]
                size = int(earlier + last - first) * height
            self.table.extend(PackedMatrix(self._bounds[-1], *map(address, arrays)))
            self._arrays += arrays
            self._positions.append(positions)
            self._bounds.append(self._bounds[-1] + size)

    def gradient_sums(self, threads: int) -> "array[int]":
        """Allocate each thread's sums for the gradients, and return their addresses."""
        self._sums = zeros((threads, self._bounds[-1]), self._dtype)
        return array("q", map(address, self._sums))

    def gradient(self) -> np.ndarray:
        """The gradient of `Run.entries`, from those sums."""
        n, parts = self._channels, np.split(self._sums.sum(0), self._bounds[1:-1])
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
        _recent.append(([argument.copy() for argument in given], result))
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
