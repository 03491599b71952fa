"""The seed image of `kiii texture`: plain grey, or a file cropped and scaled to the output."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from kiii_torch.readers.images import read_image
from kiii_torch.texture.inputs import SeedRows, check_image, image_size

_PLAIN_SIDE = 512
_MOST_HELD = 2**25  # An enlarged image with more pixels than this is never held whole.


def seed_image(path: Path | None, size: int | Sequence[int] | None) -> SeedRows:
    """A (1, H, W) seed image on the CPU. Without a size, a file keeps its own."""
    if path is None:
        return torch.tensor(0.5).expand(1, *image_size(_PLAIN_SIDE if size is None else size))
    # Stored settings were made on white, so the background must not depend on the picture.
    image = read_image(path, grey=True, background="white")
    if size is None:
        check_image(image)
        return image
    (height, width), grey = image_size(size), image[0].numpy()
    if height * width > _MOST_HELD and height >= len(grey):
        return EnlargedImage(grey, height, width)
    fitted = ImageOps.fit(Image.fromarray(grey), (width, height))
    return torch.from_numpy(np.array(fitted)).clamp_(0, 1)[None]


class EnlargedImage:
    """A grey image, cropped to the middle and enlarged, whose rows are computed on demand.

    The values are those of Pillow's `ImageOps.fit`. Pillow scales the rows, but it would round
    differently if it scaled the columns a strip at a time, so its bicubic filter is repeated here.
    """

    def __init__(self, grey: np.ndarray, height: int, width: int) -> None:
        rows, columns = grey.shape
        ratio = width / height
        crop_height = columns / ratio if columns / rows < ratio else rows
        crop_width = ratio * rows if columns / rows > ratio else columns
        top, left = (rows - crop_height) / 2, (columns - crop_width) / 2
        self.shape, self._top = torch.Size((1, height, width)), float(np.float32(top))
        self._scale = float(np.float32(top + crop_height) - np.float32(top)) / height
        self._source, self._left, self._right = grey, left, left + crop_width

    def __getitem__(self, index: tuple[slice, slice]) -> Tensor:
        """`image[:, first:last]`, as a tensor."""
        rows = np.arange(self.shape[1])[index[1]]
        centres = self._top + (rows + 0.5) * self._scale
        first = max(0, int(centres[0] - 2))
        source = Image.fromarray(self._source[first : int(centres[-1] + 2) + 1])
        box = self._left, 0, self._right, source.height
        scaled = np.asarray(source.resize((self.shape[2], source.height), box=box), np.float64)

        x = np.abs(first + np.arange(source.height) + 0.5 - centres[:, None])
        near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
        weights = np.select([x < 1, x < 2], [near, far])
        pixels = torch.from_numpy(weights / weights.sum(1, keepdims=True) @ scaled)
        return pixels.float().clamp_(0, 1)[None]
