"""The steps from a table to features. Each is fitted data that maps a (rows, n) tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import storable

Step = Callable[[Tensor], Tensor]

LIMIT = 8.0
"""How many SDs from the mean a receptor can tell apart."""

_TAIL = 0.02  # The share of a column, at each end, that may be outliers
_KNOTS = 256
_AXES = 256


def through(steps: Sequence[Step], x: Tensor) -> Tensor:
    """`x` after each of the steps in turn."""
    for step in steps:
        x = step(x)
    return x


def array(x: Tensor) -> np.ndarray:
    """A tensor as a step keeps it: on no device, so that any machine can load it."""
    return x.numpy(force=True).copy()


def _tamed(x: Tensor) -> Tensor:
    """The columns, with what lies far outside the span of their bulk moved to a fence."""
    tail = min(int(_TAIL * len(x)) + 1, (len(x) - 1) // 4)
    low, high = (x.kthvalue(k, 0).values for k in (tail + 1, len(x) - tail))
    span = torch.where(high > low, high - low, torch.inf)
    return x.clamp(low - span, high + span)


@storable
@dataclass(frozen=True)
class Scale:
    """``(x - centre) * gain``, cut off at ``limit`` on each side."""

    centre: np.ndarray
    gain: np.ndarray
    limit: float

    @classmethod
    def standard(cls, x: Tensor, limit: float = LIMIT) -> Self:
        """To a mean of 0 and an SD of 1, whatever the outliers. A constant column becomes 0."""
        x = _tamed(x.double())
        size = x.abs().amax(0).clamp(min=1e-290)  # Dividing by it keeps the squares finite.
        sd, mean = torch.std_mean(x / size, 0, correction=0)
        return cls(array(mean * size), array(torch.where(sd > 1e-13, 1 / (sd * size), 0)), limit)

    @classmethod
    def together(cls, x: Tensor, widest: bool, limit: float) -> Self:
        """Centre the columns, and bring the widest SD or the mean variance to 1 by one factor."""
        sd, mean = torch.std_mean(x, 0, correction=0)
        size = sd.max() if widest else sd.square().mean().sqrt()
        return cls(array(mean), array(torch.where(sd > 1e-6 * sd.max(), 1 / size, 0)), limit)

    def __call__(self, x: Tensor) -> Tensor:
        scaled = (x - x.new_tensor(self.centre)).mul_(x.new_tensor(self.gain))
        return scaled.nan_to_num_(0).clamp_(-self.limit, self.limit)  # NaN is an overflow times 0.


@storable
@dataclass(frozen=True)
class Logarithm:
    """``asinh(x / knee)``: a logarithm that takes zero and either sign. Gains become offsets."""

    knee: np.ndarray

    @classmethod
    def fit(cls, x: Tensor) -> Self:
        return cls(array((_tamed(x).abs() / (10 * len(x))).sum(0).clamp(min=1e-290)))

    def __call__(self, x: Tensor) -> Tensor:
        return (x / x.new_tensor(self.knee)).clamp_(-1e100, 1e100).asinh_()


@storable
@dataclass(frozen=True)
class Whiten:
    """Take a share, `cut`, off the data's extent along each of some orthonormal axes."""

    axes: np.ndarray
    cut: np.ndarray

    @classmethod
    def fit(cls, noise: Tensor, slack: float) -> Self:
        """Even out the variance of `noise`, shrinking its covariance as Ledoit and Wolf (2004).

        `slack` times the mean variance is added to each variance first.
        """
        rows, columns = noise.shape
        gram = noise @ noise.T if rows < columns else noise.T @ noise
        values, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram))
        variances, axes = values.clamp(min=0) / rows, vectors[:, :_AXES].T
        if rows < columns:
            axes = torch.nn.functional.normalize(axes @ noise, dim=1)
        mean, power = variances.sum() / columns + 1e-12, variances.square().sum()
        error = (noise.square().sum(1).square().mean() - power) / rows
        shrinkage = (error / (power - columns * mean**2).clamp(min=1e-12)).clamp(0, 1)
        floor = (shrinkage + slack) * mean
        variances = floor + (1 - shrinkage) * variances
        rest = variances[_AXES] if len(variances) > _AXES else floor
        return cls(array(axes), array(1 - (rest / variances[:_AXES]).sqrt()))

    def __call__(self, x: Tensor) -> Tensor:
        axes = x.new_tensor(self.axes)
        return x - (x @ axes.T * x.new_tensor(self.cut)) @ axes


@storable
@dataclass(frozen=True)
class Places:
    """A place code: each column gets receptors that switch on, one by one, as its rank rises."""

    knots: np.ndarray
    thresholds: np.ndarray
    sharpness: float

    @classmethod
    def fit(cls, x: Tensor, count: int) -> Self:
        picks = torch.linspace(0, len(x) - 1, min(len(x), _KNOTS), device=x.device).round().long()
        return cls(array(x.sort(0).values[picks].T), (np.arange(count) + 0.5) / count, 1.5 * count)

    def __call__(self, x: Tensor) -> Tensor:
        knots, columns = x.new_tensor(self.knots), x.T.contiguous()
        below, up_to = (torch.searchsorted(knots, columns, right=side) for side in (False, True))
        ranks = (below + up_to).T.to(x.dtype) / (2 * knots.shape[1])
        offsets = ranks[:, :, None] - x.new_tensor(self.thresholds)
        return offsets.mul_(self.sharpness).tanh_().flatten(1)


@storable
@dataclass(frozen=True)
class Pool:
    """Some order statistics of each row, which do not depend on the order of its channels."""

    count: int

    def __call__(self, x: Tensor) -> Tensor:
        last, count = x.shape[1] - 1, min(x.shape[1], self.count)
        return x.sort(1).values[:, torch.linspace(0, last, count, device=x.device).round().long()]
