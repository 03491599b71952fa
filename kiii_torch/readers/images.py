"""Reading image files, and resizing images to rows of grey pixels."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torch.nn.functional import interpolate

LONGEST_SIDE = 64


def read_image(
    path: str | os.PathLike[str], grey: bool = False, background: str | None = None
) -> Tensor:
    """An image as float32 in [0, 1]: (1, H, W) if it is grey or `grey` is set, else (3, H, W).

    It is turned upright by its EXIF tag. Transparent parts get the colour `background`. The default
    is white, or black if the rest of the image is so light that it would vanish on white.
    """
    try:
        # Given a name, Pillow maps the file into memory, and then scrambles a rotated TIFF.
        with open(path, "rb") as file, Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError as error:
        raise ValueError(f"Cannot read {path} as an image. Use PNG, JPEG, TIFF or WebP.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"Cannot read {path} as an image: {reason}.") from error

    if image.mode.startswith(("I", "F")):  # Pillow's convert() would clip these to 8 bits.
        pixels = np.asarray(image, np.float32)[None] / (1 if image.mode == "F" else 65535)
        if not (pixels.min() >= 0 and pixels.max() <= 1):
            raise ValueError(f"{path} has values outside its range. Save it with 8 or 16 bits.")
        return torch.from_numpy(pixels)
    mode = "L" if grey or image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = _opaque(image.convert("RGBA"), background)
    return torch.from_numpy(
        np.atleast_3d(np.asarray(image.convert(mode), np.float32)) / 255
    ).permute(2, 0, 1)


def _opaque(image: Image.Image, background: str | None) -> Image.Image:
    grey, alpha = np.asarray(image.convert("LA")).transpose(2, 0, 1)
    light = alpha.any() and grey[alpha > alpha.max() // 2].min() > 200
    colour = background or ("black" if light else "white")
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def working_shape(shapes: Iterable[tuple[int, ...]]) -> tuple[int, int]:
    """The median height and width of some images, reduced until neither is over LONGEST_SIDE."""
    height, width = np.median(list(shapes), axis=0)
    factor = min(1, LONGEST_SIDE / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def flatten_images(images: Iterable[Tensor | np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Grey (height, width) images of any size, resized to `shape`, as (images, pixels)."""
    tensors = (torch.from_numpy(np.asarray(image).astype(np.float32)) for image in images)
    resized = (
        interpolate(t[None, None], tuple(shape), mode="bilinear", antialias=True) for t in tensors
    )
    return np.fromiter(
        (one.numpy().ravel() for one in resized), (np.float32, (shape[0] * shape[1],))
    )
