"""Photographs as people have them."""

import os

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor


def read_image(path: str | os.PathLike[str], grey: bool = False) -> Tensor:
    """An image as float32 in [0, 1]: (1, H, W) if it is grey or `grey` is set, else (3, H, W).

    It is turned upright by its EXIF tag, and whatever is transparent shows white.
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
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(
        np.atleast_3d(np.asarray(image.convert(mode), np.float32)) / 255
    ).permute(2, 0, 1)
