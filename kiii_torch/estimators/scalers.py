"""The steps that encoders are made of. Each is plain data that maps a (rows, columns) tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.tensors import array, principal_axes
from kiii_torch.features.statistics import mean_and_sd

Step = Callable[[Tensor], Tensor]

_LIMIT = 8.0  # Standardised values are clipped to this many SDs.
_TAIL = 0.02  # The share of a column, at each end, that may be outliers
_QUANTILES = 16
_AXES = 256


def apply_steps(steps: Sequence[Step], x: Tensor) -> Tensor:
    """`x` after each of the steps in turn."""
    for step in steps:
        x = step(x)
    return x


def _sorted_columns(x: Tensor) -> np.ndarray:
    """(columns, rows). NumPy sorts several times as fast as torch selects one rank."""
    columns = array(x.T)
    columns.sort()
    return columns


def _clip_outliers(x: Tensor) -> Tensor:
    """Clip each column to its range without the tails, widened on each side by that range again."""
    tail = min(int(_TAIL * len(x)) + 1, (len(x) - 1) // 4)
    low, high = x.new_tensor(_sorted_columns(x)[:, [tail, len(x) - 1 - tail]].T)
    span = torch.where(high > low, high - low, torch.inf)
    return x.clamp(low - span, high + span)


@stored("scale", "centre gain limit")
@dataclass(frozen=True)
class Scaler:
    """``(x - centre) * gain``, clipped to ``limit`` on each side."""

    centre: np.ndarray
    gain: np.ndarray
    limit: float

    @classmethod
    def per_column(cls, x: Tensor, limit: float = _LIMIT) -> Self:
        """Standardise each column by statistics that ignore outliers. A constant one becomes 0."""
        x = _clip_outliers(x.double())
        size = x.abs().amax(0).clamp(min=1e-290)  # Dividing by it keeps the squares finite.
        mean, sd = mean_and_sd(x / size)
        return cls(array(mean * size), array(torch.where(sd > 1e-13, 1 / (sd * size), 0)), limit)

    @classmethod
    def jointly(cls, x: Tensor, widest: bool = True, limit: float = _LIMIT) -> Self:
        """Centre the columns, and scale them all by one factor.

        The factor brings the largest SD to 1 if `widest` is true, and otherwise the mean variance.
        """
        mean, sd = mean_and_sd(x - x[0])  # A constant column then has an SD of exactly 0.
        size = sd.max() if widest else sd.square().mean().sqrt()
        return cls(array(mean + x[0]), array(torch.where(sd > 1e-6 * sd.max(), 1 / size, 0)), limit)

    def __call__(self, x: Tensor) -> Tensor:
        scaled = (x - x.new_tensor(self.centre)).mul_(x.new_tensor(self.gain))
        return scaled.nan_to_num_(0).clamp_(-self.limit, self.limit)  # NaN is an overflow times 0.


@stored("logarithm", "knee")
@dataclass(frozen=True)
class Logarithm:
    """``asinh(x / knee)``: a logarithm that accepts zero and either sign.

    It turns a factor on a sample into an offset. The knee is a tenth of a column's mean magnitude.
    """

    knee: np.ndarray

    @classmethod
    def fit(cls, x: Tensor) -> Self:
        return cls(array((_clip_outliers(x).abs() / (10 * len(x))).sum(0).clamp(min=1e-290)))

    def __call__(self, x: Tensor) -> Tensor:
        return (x / x.new_tensor(self.knee)).clamp_(-1e100, 1e100).asinh_()


@stored("whiten", "axes cut")
@dataclass(frozen=True)
class Whiten:
    """ZCA whitening: it removes a share of the data's component along each of some principal axes.

    Attributes:
        axes: (axes, columns), orthonormal.
        reductions: (axes,): the share that is removed along each.
    """

    axes: np.ndarray
    reductions: np.ndarray

    @classmethod
    def fit(cls, noise: Tensor, regularisation: float) -> Self:
        """Whiten `noise`, after adding `regularisation` times its mean variance on every axis.

        The covariance is shrunk as in Ledoit and Wolf (2004). The amount comes from the
        eigenvalues, since scikit-learn's function takes time quadratic in the columns.
        """
        (rows, columns), (variances, axes) = noise.shape, principal_axes(noise, _AXES)
        mean, power = variances.sum() / columns + 1e-12, variances.square().sum()
        error = (noise.square().sum(1).square().mean() - power) / rows
        shrinkage = (error / (power - columns * mean**2).clamp(min=1e-12)).clamp(0, 1)
        floor = (shrinkage + regularisation) * mean
        variances = floor + (1 - shrinkage) * variances
        rest = variances[_AXES] if len(variances) > _AXES else floor
        return cls(array(axes), array(1 - (rest / variances[:_AXES]).sqrt()))

    def __call__(self, x: Tensor) -> Tensor:
        axes = x.new_tensor(self.axes)
        return x - (x @ axes.T * x.new_tensor(self.reductions)) @ axes


@stored("place code", "quantiles levels thresholds steepness")
@dataclass(frozen=True)
class ThermometerCode:
    """Each column gets several outputs, which switch on one by one as its rank rises.

    Attributes:
        quantiles: (columns, levels): the values between which a rank is interpolated. A value that
            equals several of them gets their middle rank.
        levels: (levels,): the rank at each quantile, from 0 to 1.
        thresholds: The rank at which each of a column's outputs switches on.
        steepness: An output is ``tanh(steepness * (rank - threshold))``.
    """

    quantiles: np.ndarray
    levels: np.ndarray
    thresholds: np.ndarray
    steepness: float

    def __post_init__(self) -> None:
        if self.quantiles.shape[1:] != self.levels.shape:
            raise ValueError("A thermometer code needs one level for each quantile of a column.")

    @classmethod
    def fit(cls, x: Tensor, count: int) -> Self:
        """`count` outputs a column. Quantiles lie midway between values, so none is kept."""
        size = max(2, min(_QUANTILES, len(x) // 2))
        above = ((np.arange(size) + 0.5) * len(x) / size + 0.5).astype(int).clip(max=len(x) - 1)
        halves = _sorted_columns(x) / 2
        quantiles = halves[:, above - 1] + halves[:, above]
        return cls(quantiles, above / len(x), (np.arange(count) + 0.5) / count, 1.5 * count)

    @classmethod
    def uniform(cls, columns: int, count: int) -> Self:
        """Sharp thresholds at equal distances from -2 to 2, for standardised columns."""
        thresholds = (np.arange(count) + 0.5) / count
        return cls(np.tile([-2.0, 2.0], (columns, 1)), np.arange(2.0), thresholds, 4.0 * count)

    def __call__(self, x: Tensor) -> Tensor:
        knots, columns = x.new_tensor(np.ascontiguousarray(self.quantiles)), x.T.contiguous()
        reached = torch.searchsorted(knots, columns, right=True)
        left, levels = (reached - 1).clamp_(min=0), x.new_tensor(self.levels)
        low = knots.gather(1, left)
        # A value on a run of equal knots lies between the last of them and the first.
        first_equal = torch.searchsorted(knots, knots).gather(1, left)
        right = torch.where(columns == low, first_equal, reached.clamp_(max=knots.shape[1] - 1))
        share = ((columns - low) / (knots.gather(1, right) - low)).nan_to_num_(0.5).clamp_(0, 1)
        ranks = levels.take(left).lerp_(levels.take(right), share).T.contiguous()
        offsets = ranks[:, :, None] - x.new_tensor(self.thresholds)
        return offsets.mul_(self.steepness).tanh_().flatten(1)
