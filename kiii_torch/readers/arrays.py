"""NumPy's .npy and .npz files. Nothing in them is unpickled."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.readers.formats import check_size, size_limit, unzipped_size

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    """The array X, and those of `names` that the file has, each with a value for every sample.

    A name may be in another letter case. An .npy file is X alone, and is memory-mapped.
    """
    try:
        if path.suffix.lower() == ".npy":
            found, arrays = ["X"], {"X": np.lib.format.open_memmap(path, "r")}
        else:
            found, arrays = _read_npz(path, ["X", *names])
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path} as plain arrays: {error}") from error
    if "X" not in arrays:
        raise ValueError(f"{path} needs an array called X. It has {', '.join(found) or 'none'}.")
    X = arrays.pop("X")
    if X.ndim not in (2, 3, 4) or X.dtype.kind not in "fiub" or not X.size:
        raise ValueError(
            f"{path} must hold numbers as (samples, features), (samples, time, channels) or "
            f"(samples, height, width), not {X.dtype} {X.shape}."
        )
    for name, array in arrays.items():
        if array.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"{path}: X has {len(X)} samples, but {name} has shape {array.shape}.")
    return {"X": X} | {name: array.ravel() for name, array in arrays.items()}


def _read_npz(path: Path, names: list[str]) -> tuple[list[str], dict[str, Any]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        check_size(unzipped_size(zipfile.ZipFile(file)), size_limit(path.stat().st_size))
        in_any_case = {name.lower(): name for name in archive.files}
        stored = {n: n if n in archive.files else in_any_case.get(n.lower()) for n in names}
        return archive.files, {name: archive[key] for name, key in stored.items() if key}


def cut_series(path: Path, X: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
    """A (samples, time, channels) array as a list of series, each cut to its length."""
    if lengths is None:
        return list(X)
    if lengths.dtype.kind not in "fiu" or not np.isin(lengths, range(1, X.shape[1] + 1)).all():
        raise ValueError(f"{path}: lengths must be whole numbers from 1 to {X.shape[1]}.")
    return [series[: int(length)] for series, length in zip(X, lengths)]


def grey_images(path: Path, X: np.ndarray) -> np.ndarray:
    """Images as (images, height, width). An axis of colours may come first or last."""
    if X.ndim == 4 and X.shape[3] > 4:
        X = np.moveaxis(X, 1, 3)
    if X.ndim == 2 or (X.ndim == 4 and X.shape[3] not in (1, 3, 4)):
        raise ValueError(
            f"{path} does not hold images. X must be (samples, height, width), perhaps with 1, 3 "
            "or 4 colours before the height or after the width."
        )
    if X.ndim == 3 or X.shape[3] == 1:
        return X.reshape(X.shape[:3])
    return X[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's weights
