"""Sizes, windows and seed images: their checks, defaults and limits."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from kiii_torch import arguments

Window = tuple[float, float, float, float]

LUMA = (0.299, 0.587, 0.114)
MAX_SIDE = 2**15
MAX_PIXELS = 2**30  # In one call. That is 12 GB of float32.
_MIN_UNIT = 128  # Pixels. A smaller image shows part of a unit, as all of it would look like noise.


class SeedRows(Protocol):
    """A (1 or 3, H, W) seed image as rendering needs it: a tensor, or anything that gives rows."""

    @property
    def shape(self) -> torch.Size: ...

    def __getitem__(self, index: tuple[slice, slice], /) -> Tensor: ...


def image_size(size: int | Sequence[int]) -> tuple[int, int]:
    """A side or a (height, width) as a checked pair."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size must be one number or (height, width), not {size!r}.")
    height, width = (arguments.whole("Each side of the size", side, 1, MAX_SIDE) for side in sides)
    return height, width


def default_window(height: int, width: int) -> Window:
    """One unit along the shorter side, from the origin."""
    unit = max(min(height, width), _MIN_UNIT)
    return 0, 0, height / unit, width / unit


def checked_window(window: Sequence[float] | None, image: SeedRows) -> Window:
    """`window` as four floats, or the image's default window for None."""
    if window is None:
        return default_window(*image.shape[-2:])
    if not isinstance(window, tuple | list) or len(window) != 4:
        raise ValueError(f"window must be (top, left, height, width), not {window!r}.")
    top, left = (arguments.real("A window's corner", v, -1e6, 1e6) for v in window[:2])
    height, width = (arguments.real("A window's side", v, 1e-6, 1e4) for v in window[2:])
    return top, left, height, width


def working_type(image: Tensor) -> Tensor:
    """An empty tensor on the image's device, in float32, or in float64 for a float64 image."""
    return image.new_empty(0, dtype=torch.promote_types(image.dtype, torch.float32))


def luma(planes: Tensor) -> Tensor:
    """(1 or 3, H, W) as an (H, W) grey image."""
    if len(planes) == 1:
        return planes[0]
    return LUMA[0] * planes[0] + LUMA[1] * planes[1] + LUMA[2] * planes[2]


def check_image(image: Tensor, frames: int = 1) -> None:
    """Raise an error unless one call can make `frames` pictures from this image."""
    if not isinstance(image, Tensor) or not image.is_floating_point():
        kind = image.dtype if isinstance(image, Tensor) else type(image).__name__
        raise TypeError(
            f"The image must be a float tensor in [0, 1], not {kind}. "
            "For 8-bit pixels, use torch.as_tensor(image) / 255."
        )
    if image.ndim not in (3, 4) or image.shape[-3] not in (1, 3) or not image.numel():
        raise ValueError(
            "The image must be (channels, H, W) or (batch, channels, H, W), with 1 or 3 "
            f"channels and no empty axis, not {tuple(image.shape)}."
        )
    image_size(image.shape[-2:])
    if (pixels := frames * image.numel() // image.shape[-3]) > MAX_PIXELS:
        raise ValueError(
            f"One call makes at most {MAX_PIXELS:,} pixels, not {pixels:,}. "
            "Ask for fewer frames at a time with start=, or use iter_frames for an animation."
        )
    if not image.is_meta:
        least, most = float(image.detach().amin()), float(image.detach().amax())
        if not -0.5 <= least <= most <= 1.5:  # Resampling and gradient steps overshoot a little.
            raise ValueError(
                f"The image must be finite and in [0, 1], but runs from {least:g} to "
                f"{most:g}. Scale it, and replace any NaN."
            )
