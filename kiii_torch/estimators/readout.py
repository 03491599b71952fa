"""The built-in read-out: a blend of kernel ridge regressions, on one or more views of the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from kiii_torch.estimators.modelfile import storable
from kiii_torch.estimators.ridge import Equations, Kernel, leave_one_out
from kiii_torch.estimators.steps import array

BLOCK = 1024
"""The most rows whose features or kernel values are made at once."""

TRIAL_ROWS = 1200
"""Penalties and shares are chosen on this many rows."""

_FEWEST_CENTRES, _MOST_CENTRES = 2000, 4096
_PRODUCTS = 4e11  # Rows times centres squared, which sets the centres between those bounds
_LEAST_SHARE = 0.2  # Of the largest. A kernel with less is not worth its time.


class Sample(NamedTuple):
    """One view's features for the leading rows of the training order, and the kernels to try.

    If the view was learned from the targets, the trials use `unseen`: the features that each row
    would have had if it had not been among the teachers.
    """

    features: Tensor
    kernels: Sequence[Kernel]
    unseen: Tensor | None = None


@storable
@dataclass(frozen=True)
class Expert:
    """One regression: ``kernel(features[view], centres) @ weights``."""

    view: int
    kernel: Kernel
    centres: np.ndarray
    weights: np.ndarray

    def __call__(self, x: Tensor) -> Tensor:
        centres, weights = (torch.tensor(a, device=x.device) for a in (self.centres, self.weights))
        return self.kernel(self.kernel.columns(x), centres) @ weights


@storable
@dataclass(frozen=True)
class Readout:
    """The sum of some experts, which estimates targets whose mean has been taken off."""

    experts: list[Expert]

    def __call__(self, features: Callable[[int], Tensor]) -> Tensor:
        """The estimates for a block of rows, given its features by view."""
        views = {view: features(view) for view in {expert.view for expert in self.experts}}
        return torch.stack([expert(views[expert.view]) for expert in self.experts]).sum(0)


def fit_readout(
    samples: Sequence[Sample],
    features: Callable[[np.ndarray, int], Tensor],
    targets: Callable[[np.ndarray], Tensor],
    order: np.ndarray,
) -> tuple[Readout, Tensor]:
    """Fit the read-out, in memory that does not grow with the number of rows.

    Args:
        samples: One for each view.
        features: A view's features by row number.
        targets: The centred (rows, outputs) targets by row number.
        order: The row numbers, shuffled so that any leading part is a fair sample.

    Returns:
        The read-out, and its leave-one-out estimates for the leading rows of `order`.
    """
    tried = min(TRIAL_ROWS, len(samples[0].features))
    wanted, trials = targets(order[:tried]), {}
    for view, sample in enumerate(samples):
        fair = (sample.features if sample.unseen is None else sample.unseen)[:tried]
        for kernel in sample.kernels:
            x = kernel.columns(fair).double()
            trials[view, kernel] = leave_one_out(kernel(x, x), wanted)
    errors = torch.stack([trial.errors for trial in trials.values()], -1)
    shares = _shares(errors.flatten(0, 1))
    chosen = {key: share for key, share in zip(trials, shares.tolist()) if share}

    experts = []
    count = min(max(int(math.sqrt(_PRODUCTS / len(order))), _FEWEST_CENTRES), _MOST_CENTRES)
    for view in sorted({view for view, _ in chosen}):
        centres = samples[view].features[:count].float()
        if len(missing := order[len(centres) : count]):
            centres = torch.cat([centres, features(missing, view).float()])
        kernels, known = [kernel for at, kernel in chosen if at == view], targets(order[:count])
        fits = [Equations(k, trials[view, k].penalty, centres, known) for k in kernels]
        for start in range(count, len(order), BLOCK):
            rows = order[start : start + BLOCK]
            block = features(rows, view), targets(rows)
            for fit in fits:
                fit.add(*block)
        experts += [
            Expert(view, k, array(k.columns(centres)), array(fit.solve() * chosen[view, k]))
            for k, fit in zip(kernels, fits)
        ]
    return Readout(experts), wanted - errors @ errors.new_tensor(shares)


def _shares(errors: Tensor) -> np.ndarray:
    """The mix of the columns, in positive shares that sum to 1, with the least squared error."""
    products = array(errors.T @ errors)
    count = len(products)
    products = products / (products.diagonal().min() + 1e-12 * products.trace() + 1e-300)
    root = np.linalg.cholesky(products + 0.01 * np.eye(count)).T
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return shares / shares.sum()
