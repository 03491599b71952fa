"""Folders of images."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch.nn.functional import interpolate
from tqdm import tqdm

from kiii_torch.readers.images import read_image

LONGEST_SIDE = 64


def is_image(path: Path) -> bool:
    """Whether a path is a file with the ending of an image that Pillow reads."""
    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN and path.is_file()


def image_files(folder: Path) -> list[Path]:
    """The images at any depth under a folder, in order, without hidden ones."""
    found = sorted(
        path
        for child in folder.iterdir()
        for path in (child, *child.rglob("*"))
        if is_image(path)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise ValueError(f"There are no images in {folder}.")
    return found


def class_names(folder: Path, paths: list[Path]) -> np.ndarray:
    """The name of the subfolder that each image is in."""
    for path in paths:
        if path.parent == folder:
            raise ValueError(
                f"{path} has no class. Put each class's images in a folder of its own."
            )
    return np.array([path.relative_to(folder).parts[0] for path in paths])


def working_shape(path: Path) -> tuple[int, int]:
    """An image's height and width, reduced until neither is over LONGEST_SIDE."""
    _, height, width = read_image(path, grey=True).shape
    factor = min(1, LONGEST_SIDE / max(height, width))
    return max(1, round(height * factor)), max(1, round(width * factor))


def read_pixels(paths: list[Path], shape: tuple[int, int]) -> np.ndarray:
    """(images, height * width): each image in grey, resized to `shape`."""
    pixels = np.empty((len(paths), shape[0] * shape[1]), np.float32)
    for row, path in zip(pixels, tqdm(paths, "Images", disable=None, leave=False)):
        image = read_image(path, grey=True)[None]
        row[:] = interpolate(image, shape, mode="bilinear", antialias=True).flatten().numpy()
    return pixels
