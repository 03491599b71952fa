"""Series as users give them, checked and put in the form that the filters read."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from kiii_torch.estimators.steps import Scale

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


class Batch(NamedTuple):
    """Some series end to end, as running sums: any stretch's mean is then one difference.

    `variances` holds that of each sample's channels.
    """

    sums: Tensor
    variances: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, series: np.ndarray, scale: Scale, device: torch.device) -> Self:
        joined = np.concatenate([series[0][:1], *series], dtype=np.float64)
        lengths = torch.tensor([len(one) for one in series], device=device)
        x, ends = scale(torch.from_numpy(joined).to(device)), lengths.cumsum(0)
        starts, totals = ends - lengths, (x.square().cumsum_(0), x.cumsum_(0))
        square, mean = ((total[ends] - total[starts]) / lengths[:, None] for total in totals)
        return cls(totals[1], (square - mean.square()).clamp(min=0).float(), starts, lengths)

    def means(self, frames: Tensor, stride: int) -> Tensor:
        """(samples, frames, channels) means of `stride` values. The ends repeat for ever."""
        width = self.lengths.clamp(max=stride)[:, None]
        first = (frames * stride).clamp(min=0).minimum(self.lengths[:, None] - width)
        first += self.starts[:, None]
        low, high = (self.sums.index_select(0, i.flatten()) for i in (first, first + width))
        return (high - low).float().unflatten(0, first.shape) / width[:, :, None]


def of_like_length(lengths: np.ndarray, frames: int) -> Iterator[np.ndarray]:
    """Groups of row numbers that fit in `frames`, unless alone, and waste little on padding."""
    rest = np.argsort(-lengths, kind="stable")
    while len(rest):
        padded = lengths[rest[0]] * np.arange(1, len(rest) + 1)
        fits = (padded <= frames) & (padded <= 1.3 * lengths[rest].cumsum() + 10_000)
        group, rest = np.split(rest, [max(1, fits.sum())])
        yield group
