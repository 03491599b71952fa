"""The first step of a table estimator: several ways, called views, to turn columns into signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.kernels import Kernel
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.scalers import (
    Logarithm,
    Scaler,
    Step,
    ThermometerCode,
    Whiten,
    apply_steps,
)
from kiii_torch.estimators.tensors import array, group_means, tensor

_WIDE, _MIDDLE, _NARROW = (Kernel("gauss", rate) for rate in (0.1, 0.4, 1.0))
_LAPLACE = Kernel("laplace", 0.05)
_THRESHOLDS, _CODE_WIDTH = 4, 640  # A wide table gets fewer thresholds a column.
_FINE_THRESHOLDS, _FINE_CODE_WIDTH = 32, 8192
_FOLDS = 4
_AMPLE_ROWS = 3  # With this many rows a column, a supervised step is not cross-fitted.

SupervisedFit = Callable[[Tensor, Tensor], Step]


class ViewPlan(NamedTuple):
    """A view's unsupervised steps, the kernels that suit it, and how to fit a supervised step."""

    steps: list[Step]
    kernels: list[Kernel]
    supervised: SupervisedFit | None = None


@stored("table encoder", "front views")
@dataclass(frozen=True)
class TableEncoder:
    """From (rows, columns) to one (rows, channels) tensor of signals for each view.

    Attributes:
        preprocessing: The steps that come first, and are common to all views.
        views: The further steps of each view.
    """

    preprocessing: Sequence[Step]
    views: Sequence[Sequence[Step]]

    @classmethod
    def fit(
        cls,
        x: Tensor,
        groups: Tensor | None,
        preprocessing: Sequence[Step] = (),
        invariant: bool = False,
    ) -> tuple[Self, list[Tensor], list[list[Kernel]]]:
        """The encoder, each view's signals to train on, and the kernels that suit each view.

        With few rows a column, a supervised step overfits its own training rows. Each row's
        signals then come from a step learned without it, as in scikit-learn's TargetEncoder.

        Args:
            x: Training rows that have passed `preprocessing`.
            groups: Each row's class, or its band of the target. None gives unsupervised views.
            preprocessing: The DCT of an image, or nothing.
            invariant: Whether all columns must be treated alike.
        """
        views, signals, kernels = [], [], []
        for steps, suited, supervised in _plan_views(x, groups, bool(preprocessing), invariant):
            encoded = training = apply_steps(steps, x)
            if supervised is not None and groups is not None:
                overfits = _FOLDS < len(x) < _AMPLE_ROWS * encoded.shape[1]
                held_out = _cross_fitted(supervised, encoded, groups) if overfits else None
                steps = [*steps, supervised(encoded, groups)]
                encoded = steps[-1](encoded)
                training = encoded if held_out is None else held_out
            if not invariant:
                steps = [*steps, Scaler.jointly(encoded)]
                training = steps[-1](training)
            views.append(steps)
            signals.append(training)
            kernels.append(suited)
        return cls(preprocessing, views), signals, kernels

    def __call__(self, X: np.ndarray, device: torch.device | str = "cpu") -> list[Tensor]:
        """The signals of each view for the rows of X, in float64 on a device."""
        x = apply_steps(self.preprocessing, tensor(X, device))
        return [apply_steps(steps, x) for steps in self.views]


def _cross_fitted(fit: SupervisedFit, x: Tensor, groups: Tensor) -> Tensor:
    """Each row after a step that was fitted to the other stratified folds."""
    folds = groups.argsort(stable=True).argsort() % _FOLDS
    x = x.float()  # The network computes in float32 anyway.
    result = torch.empty_like(x)
    for held in (folds == fold for fold in range(_FOLDS)):
        result[held] = fit(x[~held], groups[~held])(x[held])
    return result.double()


def _plan_views(x: Tensor, groups: Tensor | None, image: bool, invariant: bool) -> list[ViewPlan]:
    columns = x.shape[1]
    if invariant:
        return [ViewPlan([Scaler.per_column(x.reshape(-1, 1))], [_WIDE, _NARROW, _LAPLACE])]
    # An image's DCT coefficients keep their relative sizes.
    standard = Scaler.jointly(x) if image else Scaler.per_column(x)
    scaled = ViewPlan([standard], [_MIDDLE if image else _WIDE, _NARROW])
    code = ThermometerCode.fit(x, max(1, min(_THRESHOLDS, _CODE_WIDTH // columns)))
    if groups is None:
        return [scaled] if image else [scaled, ViewPlan([code], [])]
    if len(groups.unique()) == len(x) > 1:
        # With one row a class, no view can be validated. Distances in a fine thermometer code
        # are sums of absolute differences, which a few wrong columns do not dominate.
        fine = ThermometerCode.uniform(
            columns, max(1, min(_FINE_THRESHOLDS, _FINE_CODE_WIDTH // columns))
        )
        return [ViewPlan([standard] if image else [standard, fine], [_WIDE])]
    views = [scaled, ViewPlan([code], [_NARROW], partial(_relevance, columns=columns))]
    if image:
        return [*views, ViewPlan([standard], [_MIDDLE], partial(_whitening, regularisation=2.0))]
    logarithm = Logarithm.fit(x)
    logarithmic = ViewPlan([logarithm, Scaler.per_column(logarithm(x))], [_LAPLACE], _whitening)
    return [*views, ViewPlan([standard], [_LAPLACE], _whitening), logarithmic]


def _whitening(x: Tensor, groups: Tensor, regularisation: float = 0.01) -> Step:
    """Whiten the variation within the groups, which magnifies the differences between them."""
    return Whiten.fit(x - group_means(x, groups)[groups], regularisation)


def _relevance(code: Tensor, groups: Tensor, columns: int) -> Step:
    """Weight each column's code by the share of its variance that lies between the groups."""
    centred = code - code.mean(0)
    between, total = (
        part.square().mean(0).view(columns, -1).sum(1)
        for part in (group_means(centred, groups)[groups], centred)
    )
    share = between / (total + 1e-9) + 1e-9
    weights = torch.sqrt(share / share.mean() + 0.1).repeat_interleave(code.shape[1] // columns)
    return Scaler(array(code.mean(0)), array(weights * (centred.abs().amax(0) > 1e-9)), 1e6)
