"""The last step of an estimator: a blend of kernel ridge regressions that tunes itself."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, compress
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import fminbound, nnls
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from kiii_torch.estimators.modelfile import Saveable, stored
from kiii_torch.estimators.ridge import Equations, Kernel, draw_centres, leave_one_out
from kiii_torch.estimators.rows import TrainingRows, training_rows
from kiii_torch.estimators.tensors import BLOCK, array, float64_device, in_blocks, tensor
from kiii_torch.precision import full_precision

TRIAL_ROWS, SAMPLE_ROWS = 1200, 4096
"""How many rows choose the penalties and the shares, and how many place the centres."""

_ONE_SHOT_PENALTY = 1e4  # With one row a class, this gives the nearest row's class.
_WIDE = 640  # Features
_LEAST_SHARE = 0.2  # Of the largest. A kernel with less is not worth its time.


@stored("regression", "kernel centres weights")
class Regression(NamedTuple):
    """One term of the blend: ``kernel(features, centres) @ weights``."""

    kernel: Kernel
    centres: np.ndarray
    weights: np.ndarray


@dataclass(eq=False, repr=False)
class _Readout(Saveable):
    kernels: Sequence[Kernel] | None = None
    _: KW_ONLY
    device: str = "cpu"
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalties and the blend, and fit it. A weight of 2 counts a row twice."""
        X, y = validate_data(self, X, y, multi_output=not is_classifier(self))
        rows = training_rows(self, X, y, sample_weight)
        with full_precision(float64_device(self.device)):
            sample = tensor(X[rows.numbers[:SAMPLE_ROWS]], self.device)
            return self._fit(rows, lambda numbers: tensor(X[numbers], self.device), sample)

    def _fit(
        self, rows: TrainingRows, features: Callable[[np.ndarray], Tensor], sample: Tensor
    ) -> Self:
        """Fit to a `sample` of the leading rows' features, and to the others' block by block."""
        y, classify = rows.y, is_classifier(self)
        if classify:
            self.classes_, self.scale_ = np.unique(y), np.ones(())
            self.intercept_ = np.bincount(rows.groups, rows.weights) / len(y)
        else:
            size = np.abs(y).max(0) + 1e-290  # Dividing by it keeps the squares finite.
            self.intercept_ = np.asarray(np.average(y / size, 0, rows.weights) * size)
            self.scale_ = np.asarray((y / size).std(0) * size + 1e-290)

        def targets(part: slice) -> tuple[Tensor, Tensor]:
            values = y[part, None] == self.classes_ if classify else y[part]
            values = ((values - self.intercept_) / self.scale_).reshape(len(values), -1)
            return tensor(values, self.device), tensor(rows.weights[part], self.device)

        # A row that is alone in its class cannot be predicted from the others, so it is not judged.
        head = slice(min(TRIAL_ROWS, len(sample)))
        (wanted, weights), groups = targets(head), rows.groups[head]
        several = np.bincount(groups) > 1
        judged = several[groups] & (several.sum() > 1) | (not classify)
        kernels, trials = self.kernels or _default_kernels(sample), []
        for kernel in kernels:
            x = _compact(kernel.columns(sample[head]))
            trials.append(leave_one_out(kernel(x, x), wanted, weights, judged))
        errors = torch.stack([error for _, error in trials], -1)
        shares = _shares(array(errors * weights.sqrt()[:, None, None])[judged])

        fits, random = [], check_random_state(self.random_state)
        for kernel, (penalty, _) in compress(zip(kernels, trials), shares):
            x = _compact(kernel.columns(sample))
            centres = draw_centres(x, _centre_count(len(y), x.shape[1]), wanted.shape[1], random)
            penalty = _ONE_SHOT_PENALTY if classify and not several.any() else penalty
            fits.append(Equations(kernel, penalty, centres, x[:32]))
        rest = (features(rows.numbers[i : i + BLOCK]) for i in range(len(sample), len(y), BLOCK))
        start = 0
        for block in chain(sample.split(BLOCK), rest):
            for fit in fits:
                fit.add(block, *targets(slice(start, start + len(block))))
            start += len(block)
        self.n_features_in_ = sample.shape[1]
        self.regressions_ = [
            Regression(fit.kernel, array(fit.centres), array(fit.solve() * share))
            for fit, share in zip(fits, shares[shares > 0])
        ]

        if classify:
            scores = array(wanted) - array(errors) @ shares + self.intercept_
            if not judged.any():  # Nothing can be held out, so the training rows must serve.
                scores, judged = self._blend(sample[head]), ~judged
            cases = scores[judged], groups[judged], rows.weights[head][judged]
            self.inverse_temperature_ = _calibrate(*cases)
        return self

    def _blend(self, x: Tensor) -> np.ndarray:
        terms = [
            kernel(kernel.columns(x), torch.tensor(centres, device=x.device)) @ tensor(w, x.device)
            for kernel, centres, w in self.regressions_
        ]
        total = array(torch.stack(terms).sum(0)).reshape(len(x), *self.intercept_.shape)
        return total * self.scale_ + self.intercept_

    def _estimates(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "regressions_")
        X = validate_data(self, X, reset=False)
        with full_precision(device := float64_device(self.device)):
            return np.concatenate(in_blocks(lambda block: self._blend(tensor(block, device)), X))


_FITTED = "regressions intercept scale"


@stored("read-out for classes", fitted=f"{_FITTED} classes inverse_temperature")
@dataclass(eq=False, repr=False)
class ReadoutClassifier(ClassifierMixin, _Readout):
    """The estimators' read-out on its own: a blend of kernel ridge regressions that tunes itself.

    Leave-one-out errors choose each penalty, the shares of the blend, and the temperature of the
    probabilities. The features should have like scales:
    ``make_pipeline(StandardScaler(), ReadoutClassifier()).fit(X, y)``.

    Args:
        kernels: The `Kernel`s to try. None is three that suit the variance of the features.
        class_weight: A dict from class to weight, or "balanced".
        device: Where it runs.
        random_state: Draws the kernels' centres, and picks the rows that stand for a large table.

    Attributes:
        classes_: The labels.
        regressions_: The kernel, centres and weights of each term of the blend.
        inverse_temperature_: The factor on the class scores in the softmax of `predict_proba`.
    """

    class_weight: Any = field(default=None, kw_only=True)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each sample."""
        best = self._estimates(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, for each sample."""
        return softmax(self._estimates(X) * self.inverse_temperature_, 1)


@stored("read-out for quantities", fitted=_FITTED)
class ReadoutRegressor(MultiOutputMixin, RegressorMixin, _Readout):
    """`ReadoutClassifier`'s counterpart for one or more quantities, without `class_weight`."""

    def predict(self, X: Any) -> np.ndarray:
        """The estimate for each sample."""
        return self._estimates(X)


def _compact(x: Tensor) -> Tensor:
    """Many features are compared in float32, whose rounding errors then average out."""
    return x.float() if x.shape[1] > _WIDE else x.double()


def _centre_count(rows: int, width: int) -> int:
    """Few rows get two centres each, or one if wide. More get fewer, to bound rows x centres^2."""
    few = (1 if width > _WIDE else 2) * rows + 16
    return int(min(few, 500 + 0.42 * rows, 3500, max(1900, (3e11 / rows) ** 0.5)))


def _default_kernels(x: Tensor) -> list[Kernel]:
    unit = float(x.var(0, correction=0).mean()) or 1.0
    return [Kernel("gauss", 0.1 / unit), Kernel("gauss", 1 / unit), Kernel("laplace", 0.1 / unit)]


def _shares(errors: np.ndarray) -> np.ndarray:
    """The mix of the last axis, in positive shares that sum to 1, with the least squared error."""
    count = errors.shape[-1]
    products = np.tensordot(errors, errors, ((0, 1), (0, 1)))
    products = products / (products.diagonal().min() + 1e-12 * products.trace() + 1e-300)
    root = np.linalg.cholesky(products + 0.01 * np.eye(count)).T
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    shares[shares < _LEAST_SHARE * shares.max()] = 0
    return shares / shares.sum()


def _calibrate(scores: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> float:
    """The inverse temperature under which a softmax of held-out scores best predicts the classes.

    As in Platt (1999), the labels are smoothed, so that a flawless sample does not mean certainty.
    """
    smoothing, rows = 1 / (len(codes) + 2), np.arange(len(codes))

    def loss(factor: float) -> float:
        logs = log_softmax(factor * scores, 1)
        return -weights @ ((1 - smoothing) * logs[rows, codes] + smoothing * logs.mean(1))

    unit = 1 / max(np.ptp(scores, axis=1).mean(), 1e-7)
    return float(unit * 10 ** fminbound(lambda power: loss(unit * 10**power), -0.5, 2.5, xtol=0.02))
