"""NumPy's files. Nothing in them is unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def _numeric(X: np.ndarray, path: Path, dimensions: tuple[int, ...]) -> np.ndarray:
    if X.ndim not in dimensions or X.dtype.kind not in "fiub":
        shapes = " or (samples, time, channels)" * (3 in dimensions)
        raise ValueError(
            f"{path} must hold numbers as (samples, features){shapes}, not {X.dtype} {X.shape}."
        )
    return X


def open_npy(path: Path) -> np.ndarray:
    """A (samples, features) array, mapped and not read."""
    try:
        X = np.lib.format.open_memmap(path, "r")
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from error
    return _numeric(X, path, (2,))


def read_npz(path: Path) -> tuple[np.ndarray | list[np.ndarray], np.ndarray | None]:
    """X, as a table or as a list of series cut to their `lengths`; and y, if it is there."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            names = archive.files
            arrays = {n.lower(): archive[n] for n in names if n.lower() in ("x", "y", "lengths")}
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a whole .npz file of plain arrays: {error}") from error
    if "x" not in arrays:
        raise ValueError(f"{path} needs an array called X. It has {', '.join(names) or 'none'}.")
    X = _numeric(arrays.pop("x"), path, (2, 3))
    for name, array in arrays.items():
        if array.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"{path}: X has {len(X)} samples, but {name} has shape {array.shape}.")
    y = arrays["y"].ravel() if "y" in arrays else None
    if X.ndim == 2:
        return X, y
    lengths = arrays.get("lengths", np.full(len(X), X.shape[1])).ravel()
    if np.any((lengths < 1) | (lengths > X.shape[1]) | (lengths % 1 != 0)):
        raise ValueError(f"{path}: lengths must be whole numbers from 1 to {X.shape[1]}.")
    return [series[: int(length)] for series, length in zip(X, lengths)], y
