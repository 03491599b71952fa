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
from kiii_torch.estimators.steps import Logarithm, PlaceCode, Scale, Step, Whiten, through
from kiii_torch.estimators.tensors import array, group_means, tensor

_WIDE, _MIDDLE, _NARROW = (Kernel("gauss", rate) for rate in (0.1, 0.4, 1.0))
_LAPLACE = Kernel("laplace", 0.05)
_PLACES, _PLACE_RECEPTORS = 4, 640  # A wide table gets fewer places a column.
_FINE_PLACES, _FINE_RECEPTORS = 32, 8192
_FOLDS, _AMPLE_ROWS = 4, 3

Learner = Callable[[Tensor, Tensor], Step]


class View(NamedTuple):
    """A plan for a view: fitted steps, kernels that suit it, and a step to learn from groups."""

    steps: list[Step]
    kernels: list[Kernel]
    learner: Learner | None = None


@stored("table encoder", "front views")
@dataclass(frozen=True)
class TableEncoder:
    """From (rows, columns) to one (rows, channels) tensor of signals for each view.

    The steps in `front` come first, and are common to all `views`.
    """

    front: Sequence[Step]
    views: Sequence[Sequence[Step]]

    @classmethod
    def fit(
        cls, x: Tensor, groups: Tensor | None, front: Sequence[Step] = (), invariant: bool = False
    ) -> tuple[Self, list[Tensor], list[list[Kernel]]]:
        """The encoder, the signals to train on, and the kernels that suit their features.

        With few rows a column, a supervised step overfits its own training rows. Each row's
        signals then come from a step learned without it, as in scikit-learn's TargetEncoder.

        Args:
            x: Training rows that have passed `front`.
            groups: Each row's class, or its band of the target. None gives unsupervised views.
            front: The DCT of an image, or nothing.
            invariant: Whether all columns must be treated alike.
        """
        chains, signals, kernels = [], [], []
        for steps, shapes, learner in _plan(x, groups, bool(front), invariant):
            coded = held_out = given = through(steps, x)
            if learner is not None and groups is not None:
                steps = [*steps, learner(given, groups)]
                coded = held_out = steps[-1](given)
                if _FOLDS < len(x) < _AMPLE_ROWS * given.shape[1]:
                    folds, held_out = groups.argsort(stable=True).argsort() % _FOLDS, coded.clone()
                    single = given.float()  # The network computes in float32 anyway.
                    for held in (folds == fold for fold in range(_FOLDS)):
                        held_out[held] = learner(single[~held], groups[~held])(
                            single[held]
                        ).double()
            steps = steps if invariant else [*steps, Scale.together(coded)]
            chains.append(steps)
            signals.append(coded if invariant else steps[-1](held_out))
            kernels.append(shapes)
        return cls(front, chains), signals, kernels

    def __call__(self, X: np.ndarray, device: torch.device | str = "cpu") -> list[Tensor]:
        x = through(self.front, tensor(X, device))
        return [through(steps, x) for steps in self.views]


def _plan(x: Tensor, groups: Tensor | None, image: bool, invariant: bool) -> list[View]:
    columns = x.shape[1]
    if invariant:
        return [View([Scale.standard(x.reshape(-1, 1))], [_WIDE, _NARROW, _LAPLACE])]
    standard = Scale.together(x) if image else Scale.standard(x)  # A DCT's sizes mean something.
    scaled = View([standard], [_MIDDLE if image else _WIDE, _NARROW])
    places = PlaceCode.fit(x, max(1, min(_PLACES, _PLACE_RECEPTORS // columns)))
    if groups is None:
        return [scaled] if image else [scaled, View([places], [])]
    if len(groups.unique()) == len(x) > 1:
        # With one row a class, no view can be judged. Distances in a fine, even place code are
        # sums of absolute differences, which a few wrong columns do not dominate.
        fine = PlaceCode.even(columns, max(1, min(_FINE_PLACES, _FINE_RECEPTORS // columns)))
        return [View([standard] if image else [standard, fine], [_WIDE])]
    views = [scaled, View([places], [_NARROW], partial(_relevance, columns=columns))]
    if image:
        return [*views, View([standard], [_MIDDLE], partial(_whitening, slack=2.0))]
    logarithm = Logarithm.fit(x)
    logarithmic = View([logarithm, Scale.standard(logarithm(x))], [_LAPLACE], _whitening)
    return [*views, View([standard], [_LAPLACE], _whitening), logarithmic]


def _whitening(x: Tensor, groups: Tensor, slack: float = 0.01) -> Step:
    """Even out the spread within the groups, so that what differs between them stands out."""
    return Whiten.fit(x - group_means(x, groups)[groups], slack)


def _relevance(code: Tensor, groups: Tensor, columns: int) -> Step:
    """Weight each receptor by the share of its column's variance that lies between the groups."""
    centred = code - code.mean(0)
    between, total = (
        part.square().mean(0).view(columns, -1).sum(1)
        for part in (group_means(centred, groups)[groups], centred)
    )
    share = between / (total + 1e-9) + 1e-9
    weights = torch.sqrt(share / share.mean() + 0.1).repeat_interleave(code.shape[1] // columns)
    return Scale(array(code.mean(0)), array(weights * (centred.abs().amax(0) > 1e-9)), 1e6)
