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

_LAPLACE = [Kernel("laplace", 0.15)]
_GAUSS = [Kernel("gauss", rate) for rate in (0.1, 1.0)]
_PLACES, _PLACE_RECEPTORS = 4, 640  # A wide table gets fewer places a column.
_ORDER_STATISTICS = 64
_FOLDS, _AMPLE_ROWS = 5, 20

Weights = Tensor | float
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

    def view(steps: list[Step], coded: Tensor, kernels: list[Kernel], weights: Weights) -> View:
        scale = Scale.together(coded, weights, widest=True, limit=LIMIT)
        return _finished([*steps, scale, response], response(scale(coded)), kernels)

    standard, logarithm = Scale.standard(x), Logarithm.fit(x)
    count = max(1, min(_PLACES, _PLACE_RECEPTORS // x.shape[1]))
    places, standardised = Places.fit(x, count), standard(x)
    weights: list[Weights] = [1.0]
    if image:
        sd = x.new_tensor(standard.gain).reciprocal().nan_to_num(posinf=0)
        weights += [(sd / sd.max()).nan_to_num() ** power for power in (0.5, 1)]
    views = [view([standard], standardised, _GAUSS, each) for each in weights]
    if groups is None:
        return [*views, view([places], places(x), _GAUSS, 1.0)]

    taught: list[tuple[list[Step], Learner, list[Kernel]]] = [
        ([places], partial(_relevance, columns=x.shape[1]), _GAUSS[1:]),
        ([standard], _whitening, _LAPLACE),
        ([logarithm, Scale.standard(logarithm(x))], _whitening, _LAPLACE),
    ]
    for steps, learn, kernels in taught:
        coded = through(steps, x)
        step = learn(coded, groups)
        steps, sample = view([*steps, step], step(coded), kernels, 1.0)
        if _FOLDS <= len(x) < _AMPLE_ROWS * coded.shape[1]:
            rest = steps[-3:]
            sample = sample._replace(unseen=through(rest, _cross_fitted(learn, coded, groups)))
        views.append(View(steps, sample))
    return views


def fit_invariant_view(x: Tensor, response: Response) -> View:
    """One scaling for all columns, and features pooled over the channels."""
    steps: list[Step] = [Scale.standard(x.reshape(-1, 1)), response, Pool(_ORDER_STATISTICS)]
    return _finished(steps, through(steps, x), _GAUSS + _LAPLACE)


def _finished(steps: list[Step], features: Tensor, kernels: list[Kernel]) -> View:
    """Add the last step, which gives the features the variance that the kernels expect."""
    scale = Scale.together(features, 1.0, widest=False, limit=100.0)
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


def _whitening(x: Tensor, groups: Tensor) -> Step:
    """Even out the spread within the groups, so that what differs between them stands out."""
    return Whiten.fit(x - _group_means(x, groups))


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
