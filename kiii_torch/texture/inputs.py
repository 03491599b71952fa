"""What the generator asks of sizes, windows and seed images."""

from collections.abc import Sequence

from torch import Tensor

from kiii_torch import arguments

Window = tuple[float, float, float, float]

MAX_SIDE = 2**15
MAX_PIXELS = 2**30  # In one call. That is 12 GB of float32.
_MIN_UNIT = 128  # Pixels. A smaller image shows part of a unit, as all of it would look like noise.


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


def checked_window(window: Sequence[float]) -> Window:
    """`window` as four floats, or an error."""
    if not isinstance(window, tuple | list) or len(window) != 4:
        raise ValueError(f"window must be (top, left, height, width), not {window!r}.")
    top, left = (arguments.real("A window's corner", v, -1e6, 1e6) for v in window[:2])
    height, width = (arguments.real("A window's side", v, 1e-6, 1e4) for v in window[2:])
    return top, left, height, width


def check(image: Tensor, frames: int) -> None:
    """An error unless `frames` images can be made from this seed image."""
    if not isinstance(image, Tensor) or not image.is_floating_point():
        kind = image.dtype if isinstance(image, Tensor) else type(image).__name__
        raise TypeError(
            f"The seed image must be a float tensor in [0, 1], not {kind}. "
            "For 8-bit pixels, use torch.as_tensor(image) / 255."
        )
    if image.ndim not in (3, 4) or image.shape[-3] not in (1, 3) or not image.numel():
        raise ValueError(
            "The seed image must be (channels, H, W) or (batch, channels, H, W), with 1 or 3 "
            f"channels and no empty axis, not {tuple(image.shape)}."
        )
    image_size(image.shape[-2:])
    if (pixels := frames * image.numel() // image.shape[-3]) > MAX_PIXELS:
        raise ValueError(
            f"One call makes at most {MAX_PIXELS:,} pixels, not {pixels:,}. "
            "Ask for fewer frames at a time, and move on with start=."
        )
    if not image.is_meta:
        least, most = float(image.detach().amin()), float(image.detach().amax())
        if not -0.5 <= least <= most <= 1.5:  # Resampling and gradient steps overshoot a little.
            raise ValueError(
                f"The seed image must be finite and in [0, 1], but runs from {least:g} to "
                f"{most:g}. Scale it, and replace any NaN."
            )
