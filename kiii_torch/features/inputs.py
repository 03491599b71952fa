"""How the feature layers take their input."""

from collections.abc import Callable

import torch
from torch import Tensor

from kiii_torch import arguments


def floating(x: Tensor) -> Tensor:
    """`x` in float32 or, if it is so already, float64. FFTs refuse half precision."""
    arguments.real_tensor(x)
    return x if x.dtype == torch.float64 else x.float()


def traces(x: Tensor, frames: int, reason: str) -> Tensor:
    """`x` as floats, or an error unless it is a batch of traces of at least `frames` frames."""
    x = floating(x)
    if x.ndim != 3:
        raise ValueError(f"Traces must have shape (batch, time, channels), not {tuple(x.shape)}.")
    if x.shape[1] < frames:
        raise ValueError(
            f"{reason} needs traces of at least {frames} frames, but (batch, time, channels) is "
            f"{tuple(x.shape)}. Use a longer run, or check the order of the axes."
        )
    return x


def in_blocks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``function(x)``, a few rows of the batch at a time, so that temporaries stay in the cache."""
    if torch.compiler.is_compiling() or not x.is_cpu:
        return function(x)
    rows = max(1, 2**19 * torch.get_num_threads() * x.shape[0] // max(1, x.numel()))
    return function(x) if rows >= x.shape[0] else torch.cat(list(map(function, x.split(rows))))
