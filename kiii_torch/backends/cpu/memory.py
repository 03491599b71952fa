"""Memory for the kernels, aligned for vectors."""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64
_HUGE = 2**22  # From this many bytes on, NumPy asks for huge pages, and torch does not.


def address(array: np.ndarray) -> int:
    """Where a contiguous array begins. This is several times as fast as ``array.ctypes.data``."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.size else 0


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A new array of zeros."""
    raw = np.zeros(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % _ALIGNMENT)


def allocate(shape: tuple[int, ...], like: Tensor, zero: bool = False) -> Tensor:
    """A new tensor with the dtype of another. It holds zeros if `zero` is set."""
    if math.prod(shape) * like.element_size() < _HUGE:
        return like.new_zeros(*shape) if zero else like.new_empty(*shape)
    return torch.from_numpy(zeros(shape, np.dtype(f"f{like.element_size()}")))
