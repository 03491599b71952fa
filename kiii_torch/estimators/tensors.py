"""Moves between NumPy and torch, and the statistics that several steps need."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments

BLOCK = 1024
"""The most rows whose features or kernel values are made at once."""

_BLOCK_VALUES = 2**22


def float64_device(name: torch.device | str) -> torch.device:
    """The device of that name, or an error if it is missing or cannot compute in float64."""
    if str(name).startswith("mps"):
        raise ValueError("Device 'mps' has no float64, which this estimator needs. Use 'cpu'.")
    return arguments.device(name)


def tensor(values: Any, device: torch.device | str) -> Tensor:
    """A float64 copy on a device."""
    return torch.from_numpy(np.array(values, np.float64, order="C")).to(float64_device(device))


def in_blocks(function: Callable[[np.ndarray], Any], X: np.ndarray, width: int = 1) -> list[Any]:
    """The results of a function on consecutive blocks of X, whose rows have `width` values."""
    rows = min(BLOCK, max(1, _BLOCK_VALUES // width))
    return [function(X[start : start + rows]) for start in range(0, len(X), rows)]


def group_means(x: Tensor, groups: Tensor, weights: Tensor | None = None) -> Tensor:
    """(groups, columns): the mean of each group's rows."""
    counts, x = groups.bincount(weights), x if weights is None else x * weights[:, None]
    return x.new_zeros(len(counts), x.shape[1]).index_add_(0, groups, x).div_(counts[:, None])


def array(x: Tensor) -> np.ndarray:
    """A NumPy copy of a tensor. Fitted steps hold these, so that they are tied to no device."""
    return x.numpy(force=True).copy()


def principal_axes(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """All variances of centred rows along their principal axes, and the leading `count` axes."""
    wide = len(x) < x.shape[1]
    values, vectors = (part.flip(-1) for part in torch.linalg.eigh(x @ x.T if wide else x.T @ x))
    axes = vectors[:, :count].T
    axes = torch.nn.functional.normalize(axes @ x, dim=1) if wide else axes
    return values.clamp(min=0) / len(x), axes
