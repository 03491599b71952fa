"""Choosing the read-out's penalties, blend and temperature from leave-one-out errors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import fminbound, nnls
from scipy.special import log_softmax
from torch import Tensor

from kiii_torch.estimators.kernels import Kernel, linear_gram_matrices, working_columns
from kiii_torch.estimators.rows import SAMPLE_ROWS, TrainingRows
from kiii_torch.estimators.tensors import array

_PENALTIES = 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0
_ONE_SHOT_PENALTY = 1e4  # With one row a class, this gives the nearest row's class.
_LEAST_SHARE = 0.2  # Of the largest share. A kernel with less is not worth its time.
_PILOT_ROWS, _PILOT_ROWS_A_CLASS, _SHORTLIST = 192, 8, 3
_FEWEST_ROWS, MOST_ROWS, _LINEAR_ROWS = 512, 1200, 600


class BlendTerm(NamedTuple):
    """A regression that is to be fitted, with its ridge penalty and its share of the blend."""

    kernel: Kernel
    penalty: float
    share: float


class BlendChoice(NamedTuple):
    """What the leave-one-out errors of some rows chose.

    Attributes:
        terms: The regressions to fit.
        ranking: All kernels that were tried, the most useful first.
        grams: The Gram matrices of the linear ones, among the rows that were at hand.
        inverse_temperature: That of the probabilities, or None if no class could be held out.
        support: The share of rows near a boundary between classes, or 1 if that is not known.
    """

    terms: list[BlendTerm]
    ranking: list[Kernel]
    grams: dict[Kernel, Tensor]
    inverse_temperature: float | None = None
    support: float = 1.0


class Tuner(NamedTuple):
    """Chooses a blend from the leading training rows.

    Attributes:
        rows: All training rows.
        features: Gives the features of up to so many leading rows.
        targets: Gives the centred targets and the weights of a slice of the rows.
        priors: What centred each class's one-hot target, or None if the targets are quantities.
    """

    rows: TrainingRows
    features: Callable[[int], Tensor]
    targets: Callable[[slice], tuple[Tensor, Tensor]]
    priors: np.ndarray | None

    def choose(self, kernels: Sequence[Kernel]) -> BlendChoice:
        """The best blend of these kernels, from no more rows than the problem needs.

        The time is cubic in those rows. So for classes, a small pilot sample chooses first. Its
        choice stands if its classes lie well apart. Otherwise more rows choose again, and the more
        the classes overlap, the more rows do so.
        """
        if all(kernel.is_linear for kernel in kernels):
            return self._trial(kernels, self.features(SAMPLE_ROWS), _LINEAR_ROWS)
        total, first = len(self.rows.y), None
        pilot = max(_PILOT_ROWS, _PILOT_ROWS_A_CLASS * (self.rows.groups.max() + 1))
        if self.priors is not None and 1.5 * pilot < min(total, MOST_ROWS):
            first = self._trial(kernels, self.features(pilot), pilot)
            if not first.support:
                return first
        # This keeps the time in proportion to that of an SVM, which is rows x support vectors.
        count = int(8 * ((first.support if first else 1) * total**2) ** (1 / 3))
        count = min(max(count, pilot, _FEWEST_ROWS), MOST_ROWS)
        if first and count <= 4 * pilot:  # Many more rows could overturn the pilot's ranking.
            shortlist = first.ranking[: max(_SHORTLIST, len(first.terms))]
            kernels = [kernel for kernel in kernels if kernel in shortlist]
        return self._trial(kernels, self.features(count), count)

    def _trial(self, kernels: Sequence[Kernel], features: Tensor, count: int) -> BlendChoice:
        """The choice of the first `count` rows of some features."""
        head = slice(min(count, len(features)))
        (y, weights), codes = self.targets(head), self.rows.groups[head]
        several = np.bincount(codes) > 1  # The only row of a class cannot be left out.
        scored = (several[codes] & (several.sum() > 1)) | (self.priors is None)
        complete = len(features) == len(self.rows.y)  # The fit can then use the matrices again.
        grams, trials = linear_gram_matrices(kernels, features if complete else features[head]), []
        for kernel in kernels:
            x = None if kernel in grams else working_columns(kernel, features[head])
            gram = grams[kernel][head, head] if x is None else kernel(x, x)
            trials.append(leave_one_out(gram, y, weights, scored))
        errors = array(torch.stack([error for _, error in trials], -1))
        weighted = (errors * array(weights.sqrt())[:, None, None])[scored]
        shares = _shares(weighted)
        ranking = [kernels[i] for i in np.lexsort([np.square(weighted).sum((0, 1)), -shares])]
        one_shot = self.priors is not None and not several.any()
        terms = [
            BlendTerm(
                kernel, _ONE_SHOT_PENALTY if one_shot and not kernel.is_linear else penalty, share
            )
            for kernel, (penalty, _), share in zip(kernels, trials, shares)
            if share
        ]
        if self.priors is None or not scored.any():
            return BlendChoice(terms, ranking, grams)
        scores, codes = (array(y) - errors @ shares + self.priors)[scored], codes[scored]
        inverse_temperature = calibrate(scores, codes, array(weights)[scored])
        return BlendChoice(terms, ranking, grams, inverse_temperature, _support(scores, codes))


def leave_one_out(
    gram: Tensor, y: Tensor, weights: Tensor, scored: np.ndarray
) -> tuple[float, Tensor]:
    """The penalty that is best for the `scored` rows, and each row's error had it been left out.

    One eigendecomposition serves all penalties (Rifkin and Lippert 2007). It can be in float32,
    since the matrix is centred first. A constant of moderate size is added for the intercept.
    """
    if not scored.any():
        return 0.01, torch.zeros_like(y)
    shares, roots = weights / weights.sum(), weights.sqrt()[:, None]
    means = gram @ shares
    centred = (gram - means).sub_((means - means @ shares - 30 / len(y))[:, None])
    values, vectors = torch.linalg.eigh(centred.mul_(roots).mul_(roots.T).float())
    inverses = 1 / (values.clamp(min=0)[:, None] + values.new_tensor(_PENALTIES))
    rotated = (vectors.T @ (y * roots).float())[:, None] * inverses[:, :, None]
    errors = (vectors @ rotated.flatten(1)).view_as(rotated)
    errors /= (vectors.square() @ inverses)[:, :, None]
    best = int(errors[scored].square().sum((0, 2)).argmin())
    return _PENALTIES[best], errors[:, best] / roots


def _shares(errors: np.ndarray) -> np.ndarray:
    """The mix of the last axis, in positive shares that sum to 1, with the least squared error."""
    count, products = errors.shape[-1], np.tensordot(errors, errors, ((0, 1), (0, 1)))
    products = products / (products.diagonal().min() + 1e-12 * products.trace() + 1e-300)
    root = np.linalg.cholesky(products + 0.01 * np.eye(count)).T
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return shares / shares.sum()


def calibrate(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> float:
    """The inverse temperature under which a softmax of held-out scores best predicts the classes.

    As in Platt (1999), the labels are smoothed, so that a sample without errors does not give
    probabilities of 1.
    """
    smoothing, rows = 1 / (len(codes) + 2), np.arange(len(codes))

    def loss(factor: float) -> float:
        logs = log_softmax(factor * scores, 1)
        return -weights @ ((1 - smoothing) * logs[rows, codes] + smoothing * logs.mean(1))

    unit = 1 / max(np.ptp(scores, axis=1).mean(), 1e-7)
    return float(unit * 10 ** fminbound(lambda power: loss(unit * 10**power), -0.5, 2.5, xtol=0.02))


def _support(scores: np.ndarray, codes: np.ndarray) -> float:
    """The share of rows whose class leads the held-out scores by less than half the ideal margin.

    These are the rows near a boundary, which an SVM would keep as support vectors.
    """
    own = np.arange(scores.shape[1]) == codes[:, None]
    return float(np.mean(scores[own] - np.where(own, -np.inf, scores).max(1) < 0.5))
