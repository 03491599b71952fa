"""Several ways to put a table on the receptors. The read-out weighs them by how well they do."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch.estimators.circuit import Response
from kiii_torch.estimators.readout import Sample
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.steps import LIMIT, Logarithm, Places, Pool, Scale, Step, Whiten, through

_LAPLACE = [Kernel("laplace", 0.15)]
_GAUSS = [Kernel("gauss", rate) for rate in (0.1, 1.0)]
_PLACES, _PLACE_RECEPTORS = 4, 640  # A wide table gets fewer places a column.
_ORDER_STATISTICS = 64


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

    def view(steps: list[Step], kernels: list[Kernel], weights: Tensor | float = 1.0) -> View:
        coded = through(steps, x)
        scale = Scale.together(coded, weights, widest=True, limit=LIMIT)
        return _finished([*steps, scale, response], response(scale(coded)), kernels)

    def whitened(steps: list[Step], groups: Tensor) -> View:
        coded = through(steps, x)
        return view([*steps, Whiten.fit(coded - _group_means(coded, groups))], _LAPLACE)

    standard, logarithm = Scale.standard(x), Logarithm.fit(x)
    places = Places.fit(x, max(1, min(_PLACES, _PLACE_RECEPTORS // x.shape[1])))
    views = [view([standard], _GAUSS)]
    if image:
        sd = x.new_tensor(standard.gain).reciprocal().nan_to_num(posinf=0)
        views += [view([standard], _GAUSS, (sd / sd.max()).nan_to_num() ** p) for p in (0.5, 1)]
    if groups is None:
        return [*views, view([places], _GAUSS)]
    return [
        *views,
        view([places], _GAUSS[1:], _relevance(places(x), groups, x.shape[1])),
        whitened([standard], groups),
        whitened([logarithm, Scale.standard(logarithm(x))], groups),
    ]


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


def _relevance(code: Tensor, groups: Tensor, columns: int) -> Tensor:
    """A weight for each receptor, from the share of its column's variance between the groups."""
    code = code - code.mean(0)
    between, total = (
        part.square().mean(0).view(columns, -1).sum(1)
        for part in (_group_means(code, groups), code)
    )
    share = between / (total + 1e-9)
    weights = torch.sqrt(share + 0.1 * share.mean() + 1e-9)
    return weights.repeat_interleave(code.shape[1] // columns)
