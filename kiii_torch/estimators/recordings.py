"""Series as users give them, checked and put in one form."""

from typing import Any

import numpy as np
from scipy import sparse

_LAYOUT = "X must be (samples, time, channels), or a list of (time, channels) arrays"


def recordings(X: Any) -> np.ndarray:
    """A 1-D object array of (time, channels) arrays, without the frames of NaN that padded them."""
    if sparse.issparse(X) or isinstance(X, (str, dict)) or not hasattr(X, "__len__"):
        raise TypeError(f"{_LAYOUT}, not a {type(X).__name__}.")
    items = X if isinstance(X, (list, tuple)) else np.asarray(X)
    if not len(items):
        raise ValueError("X has no series. Give at least one.")
    series = np.empty(len(items), object)
    for index, item in enumerate(items):
        series[index] = one = _recording(np.asarray(item), index)
        if one.shape[1] != series[0].shape[1]:
            raise ValueError(
                f"Series {index} has {one.shape[1]} channels, but series 0 has "
                f"{series[0].shape[1]}. {_LAYOUT}: transpose them if time is their last axis."
            )
    return series


def _recording(x: np.ndarray, index: int) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise TypeError(f"Series {index} must hold real numbers, not {x.dtype}. Convert it.")
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"{_LAYOUT}, but series {index} has shape {x.shape}.")
    x = x.reshape(len(x), -1)
    if np.isfinite(x).all():
        return x
    x = x[: len(x) - np.isnan(x[::-1]).all(1).argmin()]
    if len(bad := np.argwhere(~np.isfinite(x))):
        raise ValueError(
            f"Series {index} is NaN or infinite at frame {bad[0, 0]}, channel {bad[0, 1]}. Fill in "
            "missing values. Only whole frames of NaN after the last value count as padding."
        )
    return x
