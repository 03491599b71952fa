"""Uniform noise at each pixel, as a hash of a key, the row and the column.

Any block of rows can be made by itself. Stored PNG settings depend on every bit of this noise, so
it shares no code with the noise of the K-sets, which is free to change.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _split_mix(bits: np.ndarray) -> np.ndarray:
    """The finaliser of the SplitMix64 generator."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits


@cache
def _levels() -> np.ndarray:
    """65,536 even steps over (-1, 1), rounded as they are by a float32 normal distribution."""
    quantiles = (torch.arange(2**16, dtype=torch.float64, device="cpu") + 0.5) / 2**16
    return (torch.special.ndtri(quantiles).float() * 0.5**0.5).erf().numpy()


def grain_rows(keys: np.ndarray, first: int, last: int, width: int) -> Tensor:
    """(last - first, keys, width) in (-1, 1). The width must be a multiple of 4."""
    rows = np.arange(first, last, dtype=np.uint64)[:, None] * _GOLDEN
    seeds = _split_mix(rows + _split_mix(keys.astype(np.uint64) + _GOLDEN))
    words = np.arange(1, width // 4 + 1, dtype=np.uint64) * _GOLDEN
    return torch.from_numpy(_levels()[_split_mix(seeds[:, :, None] + words).view(np.uint16)])
