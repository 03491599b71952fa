"""Textures as 8-bit pictures."""

import math
from collections.abc import Iterable

import torch
from PIL import Image
from torch import Tensor

from kiii_torch import arguments

_GAP = 4
_MAX_PIXELS = 2**28


def to_picture(image: Tensor) -> Image.Image:
    """A (1 or 3, H, W) tensor in [0, 1] as a grey or RGB Pillow image."""
    planes = (
        plane.mul(255).round_().clamp_(0, 255).to("cpu", torch.uint8) for plane in image.detach()
    )
    bands = [Image.fromarray(plane.numpy()) for plane in planes]
    return Image.merge("L" if len(bands) == 1 else "RGB", bands)


def lay_out(
    images: Iterable[Tensor], count: int, size: tuple[int, int], columns: int | None
) -> Image.Image:
    """A sheet of `count` images of one size, which holds only one of them as floats at a time."""
    columns = math.ceil(count**0.5) if columns is None else arguments.whole("columns", columns)
    columns, down, across = min(columns, count), size[0] + _GAP, size[1] + _GAP
    width, height = columns * across - _GAP, math.ceil(count / columns) * down - _GAP
    if width * height > _MAX_PIXELS:
        raise ValueError(
            f"A sheet holds at most {_MAX_PIXELS:,} pixels, not {width:,} x {height:,}. "
            "Use fewer or smaller images."
        )
    sheet = Image.new("RGB", (width, height), "white")
    for index, image in enumerate(images):
        sheet.paste(to_picture(image), (index % columns * across, index // columns * down))
    return sheet


def contact_sheet(images: Tensor, columns: int | None = None) -> Image.Image:
    """(count, 1 or 3, H, W) in [0, 1] side by side in a Pillow image, square by default."""
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.numel():
        raise ValueError(f"images must be (count, 1 or 3, H, W), not {tuple(images.shape)}.")
    if not images.is_floating_point():
        raise TypeError(f"images must be floats in [0, 1], not {images.dtype}. Divide by 255.")
    return lay_out(images, len(images), (images.shape[2], images.shape[3]), columns)
