"""Series as users give them, checked and put in one form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

_EXPECTED = "X must be (samples, time, channels), or a list of (time, channels) arrays"
_LONGEST_GAP = 0.2  # As a share of a series. A gap of two frames is always short enough.


def recordings(X: Any, names: Sequence[str] | None = None) -> tuple[np.ndarray, list[str] | None]:
    """A 1-D object array of (time, channels) arrays without padding or gaps, and their `names`.

    DataFrames give their columns of those names, which by default are the first one's.
    """
    if sparse.issparse(X) or isinstance(X, (str, dict)) or not hasattr(X, "__len__"):
        raise TypeError(f"{_EXPECTED}, not a {type(X).__name__}.")
    items = X if isinstance(X, (list, tuple)) else np.asarray(X)
    if not len(items):
        raise ValueError("X has no series. Give at least one.")
    series, known = np.empty(len(items), object), None if names is None else list(names)
    for index, item in enumerate(items):
        if columns := list(map(str, getattr(item, "columns", ()))):
            known = known or columns
            item = _by_name(item, columns, known, index, exact=names is None)
        series[index] = one = _recording(np.asarray(item), index, known)
        if one.shape[1] != series[0].shape[1]:
            raise ValueError(
                f"Series {index} has {one.shape[1]} channels, but series 0 has "
                f"{series[0].shape[1]}. {_EXPECTED}: transpose them if time is their last axis."
            )
    return series, known


def _by_name(frame: Any, columns: list[str], names: list[str], index: int, exact: bool) -> Any:
    if columns != names:
        checked = [*names, *columns] if exact else names
        if odd := [name for name in checked if (columns.count(name), names.count(name)) != (1, 1)]:
            raise ValueError(
                f"Series {index} must have each of the columns {names} once, but it has "
                f"{columns}. Mend {odd[0]!r}."
            )
        frame = frame[[frame.columns[columns.index(name)] for name in names]]
    values = np.asarray(frame)
    if values.dtype == object and all(kind.kind in "biuf" for kind in frame.dtypes):
        return frame.to_numpy(float, na_value=np.nan)  # pandas' own types, or a mix with bool
    return values


def _recording(x: np.ndarray, index: int, names: list[str] | None) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise TypeError(f"Series {index} must hold real numbers, not {x.dtype}. Convert it.")
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(f"{_EXPECTED}, but series {index} has shape {x.shape}.")
    x = x.reshape(len(x), -1)
    if np.isfinite(x).all():
        return x
    x = x[: len(x) - np.isnan(x[::-1]).all(1).argmin()].copy()
    for channel in np.flatnonzero(~np.isfinite(x).all(0)).tolist():
        name = names[channel] if names and len(names) == x.shape[1] else channel
        x[:, channel] = _interpolated(x[:, channel], f"Channel {name!r} of series {index}")
    return x


def _interpolated(values: np.ndarray, subject: str) -> np.ndarray:
    """One channel with straight lines across its gaps. At either end, the nearest value is held."""
    if np.isinf(values).any():
        raise ValueError(f"{subject} is infinite at frame {np.isinf(values).argmax()}. Mend it.")
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        raise ValueError(f"{subject} is wholly missing: it holds only NaN. Check that sensor.")
    edges = np.r_[-1, known, len(values)]
    gaps, limit = np.diff(edges) - 1, max(2, int(_LONGEST_GAP * len(values)))
    if gaps.max() > limit:
        raise ValueError(
            f"{subject} is NaN for {gaps.max():,} frames from frame {edges[gaps.argmax()] + 1}. "
            f"Only gaps of up to {limit:,} frames are bridged here, so cut the series or fill it."
        )
    return np.interp(np.arange(len(values)), known, values[known])


def by_similar_length(series: np.ndarray, values: int) -> Iterator[np.ndarray]:
    """Groups of row numbers that fit in `values`, unless alone, and waste little on padding."""
    sizes = np.array([one.size for one in series])
    rest = np.argsort(-sizes, kind="stable")
    while len(rest):
        padded = sizes[rest[0]] * np.arange(1, len(rest) + 1)
        fits = (padded <= values) & (padded <= 1.3 * sizes[rest].cumsum() + 10_000)
        group, rest = np.split(rest, [max(1, fits.sum())])
        yield group
