"""NumPy's files. Nothing in them is unpickled."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.readers.formats import check_size, size_limit, unzipped_size

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    """X, under "x", and those of `names` that the file has, each with a value for every sample.

    Names match in any letter case. An .npy file is mapped and not read.
    """
    try:
        if path.suffix.lower() == ".npy":
            found, arrays = ["X"], {"x": np.lib.format.open_memmap(path, "r")}
        else:
            found, arrays = _read_npz(path, ["x", *names])
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path} as plain arrays: {error}") from error
    if "x" not in arrays:
        raise ValueError(f"{path} needs an array called X. It has {', '.join(found) or 'none'}.")
    X = arrays.pop("x")
    if X.ndim not in (2, 3, 4) or X.dtype.kind not in "fiub" or not X.size:
        raise ValueError(
            f"{path} must hold numbers as (samples, features), (samples, time, channels) or "
            f"(samples, height, width), not {X.dtype} {X.shape}."
        )
    for name, array in arrays.items():
        if array.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"{path}: X has {len(X)} samples, but {name} has shape {array.shape}.")
    return {"x": X} | {name: array.ravel() for name, array in arrays.items()}


def _read_npz(path: Path, names: list[str]) -> tuple[list[str], dict[str, Any]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        check_size(unzipped_size(zipfile.ZipFile(file)), size_limit(path.stat().st_size))
        stored = {name.lower(): name for name in archive.files}
        return archive.files, {n: archive[stored[n.lower()]] for n in names if n.lower() in stored}


def cut_series(path: Path, X: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
    """A (samples, time, channels) array as a list of series, each cut to its length."""
    if lengths is None:
        return list(X)
    if np.any((lengths < 1) | (lengths > X.shape[1]) | (lengths % 1 != 0)):
        raise ValueError(f"{path}: lengths must be whole numbers from 1 to {X.shape[1]}.")
    return [series[: int(length)] for series, length in zip(X, lengths)]


def grey_images(path: Path, X: np.ndarray) -> np.ndarray:
    """(images, height, width) from that, or from images with their colours first or last."""
    if X.ndim == 4 and X.shape[3] > 4:
        X = np.moveaxis(X, 1, 3)
    if X.ndim == 2 or (X.ndim == 4 and X.shape[3] not in (1, 3, 4)):
        raise ValueError(
            f"{path} does not hold images. X must be (samples, height, width), perhaps with 1, 3 "
            "or 4 colours before the height or after the width."
        )
    if X.ndim == 3 or X.shape[3] == 1:
        return X.reshape(X.shape[:3])
    return X[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)  # As Pillow makes grey
