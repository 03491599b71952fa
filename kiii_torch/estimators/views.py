"""Several ways to put a table on the receptors. The read-out weighs them by how well they do."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch.estimators.circuit import Response
from kiii_torch.estimators.readout import Sample
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.steps import (
    LIMIT,
    Logarithm,
    Places,
    Pool,
    Scale,
    Step,
    Whiten,
    array,
    through,
)

_WIDE, _MIDDLE, _NARROW = (Kernel("gauss", rate) for rate in (0.1, 0.4, 1.0))
_LAPLACE = Kernel("laplace", 0.15)
_PLACES, _PLACE_RECEPTORS = 4, 640  # A wide table gets fewer places a column.
_ORDER_STATISTICS = 64
_FOLDS, _AMPLE_ROWS = 5, 20

Learner = Callable[[Tensor, Tensor], Step]


class View(NamedTuple):
    """The steps from columns to features, and the features of the rows that they were fitted to."""

    steps: list[Step]
    sample: Sample


def fit_views(x: Tensor, groups: Tensor | None, response: Response, image: bool) -> list[View]:
    """Fit the views to a sample of rows.

    Args:
        x: The rows.
        groups: Each row's class, or its band of the target. None gives the views that need none.
        response: The network.
        image: Whether the columns are DCT coefficients, whose relative sizes mean something.
    """

    def plain(steps: list[Step], kernels: list[Kernel], coded: Tensor | None = None) -> View:
        coded = through(steps, x) if coded is None else coded
        scale = Scale.together(coded, widest=True, limit=LIMIT)
        return _finished([*steps, scale, response], response(scale(coded)), kernels)

    def taught(steps: list[Step], kernels: list[Kernel], learn: Learner) -> View:
        assert groups is not None
        coded = through(steps, x)
        step = learn(coded, groups)
        view = plain([*steps, step], kernels, step(coded))
        if not _FOLDS <= len(x) < _AMPLE_ROWS * coded.shape[1]:
            return view
        unseen = through(view.steps[len(steps) + 1 :], _cross_fitted(learn, coded, groups))
        return View(view.steps, view.sample._replace(unseen=unseen))

    places = Places.fit(x, max(1, min(_PLACES, _PLACE_RECEPTORS // x.shape[1])))
    standard = Scale.together(x, widest=True, limit=LIMIT) if image else Scale.standard(x)
    scaled = plain([standard], [_MIDDLE if image else _WIDE, _NARROW])
    if groups is None:
        return [scaled] if image else [scaled, plain([places], [])]
    views = [scaled, taught([places], [_NARROW], partial(_relevance, columns=x.shape[1]))]
    if image:
        return [*views, taught([standard], [_MIDDLE], partial(_whitening, slack=2.0))]
    logarithm = Logarithm.fit(x)
    return [
        *views,
        taught([standard], [_LAPLACE], _whitening),
        taught([logarithm, Scale.standard(logarithm(x))], [_LAPLACE], _whitening),
    ]


def fit_invariant_view(x: Tensor, response: Response) -> View:
    """One scaling for all columns, and features pooled over the channels."""
    steps: list[Step] = [Scale.standard(x.reshape(-1, 1)), response, Pool(_ORDER_STATISTICS)]
    return _finished(steps, through(steps, x), [_WIDE, _NARROW, _LAPLACE])


def _finished(steps: list[Step], features: Tensor, kernels: list[Kernel]) -> View:
    """Add the last step, which gives the features the variance that the kernels expect."""
    scale = Scale.together(features, widest=False, limit=100.0)
    return View([*steps, scale], Sample(scale(features), kernels))


def _group_means(x: Tensor, groups: Tensor) -> Tensor:
    """For each row, the mean of its group."""
    counts = groups.bincount()
    sums = x.new_zeros(len(counts), x.shape[1]).index_add_(0, groups, x)
    return sums[groups] / counts[groups, None]


def _cross_fitted(learn: Learner, x: Tensor, groups: Tensor) -> Tensor:
    """Each row after a step that was learned without it.

    With few rows a column, a step flatters those it has seen, and its view would win too often.
    """
    folds, coded = groups.argsort(stable=True).argsort() % _FOLDS, torch.empty_like(x)
    for held in (folds == fold for fold in range(_FOLDS)):
        coded[held] = learn(x[~held], groups[~held])(x[held])
    return coded


def _whitening(x: Tensor, groups: Tensor, slack: float = 0.01) -> Step:
    """Even out the spread within the groups, so that what differs between them stands out."""
    return Whiten.fit(x - _group_means(x, groups), slack)


def _relevance(code: Tensor, groups: Tensor, columns: int) -> Step:
    """Weight each receptor by the share of its column's variance that lies between the groups."""
    centred = code - code.mean(0)
    between, total = (
        part.square().mean(0).view(columns, -1).sum(1)
        for part in (_group_means(centred, groups), centred)
    )
    share = between / (total + 1e-9) + 1e-9
    weights = torch.sqrt(share / share.mean() + 0.1).repeat_interleave(code.shape[1] // columns)
    return Scale(array(code.mean(0)), array(weights * (centred.abs().amax(0) > 1e-9)), 1e6)
