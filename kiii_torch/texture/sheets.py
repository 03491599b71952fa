"""Contact sheets: many textures side by side in one picture."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.texture.image_files import to_bytes

_GAP = 4
_MAX_PIXELS = 2**28


def blank_sheet(
    count: int, size: tuple[int, int], columns: int | None
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """A white (H, W, 3) sheet of 8 bits, and a view of each of its `count` cells, row by row."""
    columns = math.ceil(count**0.5) if columns is None else arguments.whole("columns", columns)
    columns, down, across = min(columns, count), size[0] + _GAP, size[1] + _GAP
    width, height = columns * across - _GAP, math.ceil(count / columns) * down - _GAP
    if width * height > _MAX_PIXELS:
        raise ValueError(
            f"A sheet holds at most {_MAX_PIXELS:,} pixels, not {width:,} x {height:,}. "
            "Use fewer or smaller images."
        )
    sheet = np.full((height, width, 3), 255, np.uint8)
    corners = ((index // columns * down, index % columns * across) for index in range(count))
    return sheet, (sheet[top : top + size[0], left : left + size[1]] for top, left in corners)


def contact_sheet(images: Tensor, columns: int | None = None) -> Image.Image:
    """Put images side by side in one Pillow image.

    Args:
        images: (count, 1 or 3, H, W) in [0, 1].
        columns: The number of images in a row. By default the sheet is about square.

    Example:
        >>> contact_sheet(torch.rand(6, 3, 10, 10), columns=3).size
        (38, 24)
    """
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.numel():
        raise ValueError(f"images must be (count, 1 or 3, H, W), not {tuple(images.shape)}.")
    if not images.is_floating_point():
        raise TypeError(f"images must be floats in [0, 1], not {images.dtype}. Divide by 255.")
    sheet, cells = blank_sheet(len(images), (images.shape[2], images.shape[3]), columns)
    for cell, image in zip(cells, images):
        cell[:] = to_bytes(image)
    return Image.fromarray(sheet)
