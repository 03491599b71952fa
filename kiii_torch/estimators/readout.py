"""The last step of an estimator: a blend of kernel ridge regressions that tunes itself."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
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
from kiii_torch.estimators.ridge import (
    Equations,
    Kernel,
    collapsed,
    draw_centres,
    dual_weights,
    gram_matrices,
    leave_one_out,
)
from kiii_torch.estimators.rows import TrainingRows, training_rows
from kiii_torch.estimators.steps import Scale, through
from kiii_torch.estimators.tensors import BLOCK, array, float64_device, in_blocks, tensor
from kiii_torch.precision import full_precision

TRIAL_ROWS, SAMPLE_ROWS = 1200, 4096
"""How many rows choose the penalties and the shares, and how many place the centres."""

_KERNELS = Kernel("gauss", 0.1), Kernel("gauss", 1.0), Kernel("laplace", 0.1)
_ONE_SHOT_PENALTY = 1e4  # With one row a class, this gives the nearest row's class.
_WIDE = 640  # A kernel on more features is computed more cheaply.
_LEAST_SHARE = 0.2  # Of the largest. A kernel with less is not worth its time.


@stored("regression", "kernel centres weights penalty share")
class Regression(NamedTuple):
    """One term of the blend: ``kernel(features, centres) @ weights``, its share included."""

    kernel: Kernel
    centres: np.ndarray
    weights: np.ndarray
    penalty: float = 0.0
    share: float = 1.0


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
            self.scaler_ = scaler = Scale.together(sample, widest=False, limit=1e6)
            return self._fit(rows, lambda i: scaler(tensor(X[i], self.device)), scaler(sample))

    def _fit(
        self, rows: TrainingRows, features: Callable[[np.ndarray], Tensor], sample: Tensor
    ) -> Self:
        """Fit to a `sample` of the leading rows' features, and to the others' block by block."""
        y, classify = rows.y, is_classifier(self)
        kernels = list(dict.fromkeys(self.kernels or _KERNELS))
        linear = all(kernel.is_linear for kernel in kernels)  # These are easier to tune.
        head = slice(min(TRIAL_ROWS // (1 + linear), len(sample)))
        if classify:
            self.classes_, self.scale_ = np.unique(y), np.ones(())
            self.intercept_ = np.bincount(rows.groups, rows.weights) / len(y)
        else:
            size = np.abs(y).max(0) + 1e-290  # Dividing by it keeps the squares finite.
            self.intercept_ = np.asarray(np.average(y / size, 0, rows.weights) * size)
            self.scale_ = np.asarray((y / size).std(0) * size + 1e-290)

        # A row that is alone in its class cannot be predicted from the others, so it is not judged.
        several = np.bincount(rows.groups[head]) > 1
        judged = several[rows.groups[head]] & (several.sum() > 1) | (not classify)
        wanted, weights = self._targets(rows, head)
        grams = gram_matrices(kernels, sample if len(sample) == len(y) else sample[head])
        terms, errors = _choose(kernels, sample[head], wanted, weights, judged, grams)

        fits, solved, random = {}, {}, check_random_state(self.random_state)
        for kernel, penalty, _ in terms:
            x = _columns(kernel, sample)
            count = _centre_count(len(y), x.shape[1])
            if kernel.is_linear and len(x) == len(y):
                every = self._targets(rows, slice(None))
                solved[kernel] = x, dual_weights(grams[kernel], *every, penalty)
            elif kernel.is_linear:  # Rows may be its centres, since it is collapsed.
                fits[kernel] = Equations(kernel, penalty, x[:count], x[:32])
            else:
                penalty = _ONE_SHOT_PENALTY if classify and not several.any() else penalty
                centres = draw_centres(x, count, wanted.shape[1], random)
                fits[kernel] = Equations(kernel, penalty, centres, x[:32])
        for start in [*range(0, len(sample), BLOCK), *range(len(sample), len(y), BLOCK)]:
            part = slice(start, start + BLOCK)
            block = sample[part] if start < len(sample) else features(rows.numbers[part])
            for fit in fits.values():
                fit.add(block, *self._targets(rows, slice(start, start + len(block))))
        solved |= {kernel: (fit.centres, fit.solve()) for kernel, fit in fits.items()}
        self.n_features_in_ = sample.shape[1]
        self.regressions_ = [
            _regression(kernel, solved[kernel][0], solved[kernel][1] * share, penalty, share)
            for kernel, penalty, share in terms
        ]

        if classify:
            scores = array(wanted) - errors + self.intercept_
            if not judged.any():  # Nothing can be held out, so the training rows must serve.
                scores, judged = self._blend(sample[head]), ~judged
            cases = scores[judged], rows.groups[head][judged], rows.weights[head][judged]
            self.inverse_temperature_ = _calibrate(*cases)
        return self

    def _targets(self, rows: TrainingRows, part: slice) -> tuple[Tensor, Tensor]:
        """Some rows' standardised quantities or centred one-hot classes, and their weights."""
        y = rows.y[part, None] == self.classes_ if is_classifier(self) else rows.y[part]
        y = ((y - self.intercept_) / self.scale_).reshape(len(y), -1)
        return tensor(y, self.device), tensor(rows.weights[part], self.device)

    def _blend(self, x: Tensor) -> np.ndarray:
        terms = [
            kernel(kernel.columns(x), torch.tensor(centres, device=x.device)) @ tensor(w, x.device)
            for kernel, centres, w, *_ in self.regressions_
        ]
        total = array(torch.stack(terms).sum(0)).reshape(len(x), *self.intercept_.shape)
        return total * self.scale_ + self.intercept_

    def _estimates(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "regressions_")
        X, steps = (
            validate_data(self, X, reset=False),
            [self.scaler_] if hasattr(self, "scaler_") else [],
        )
        with full_precision(device := float64_device(self.device)):
            blocks = in_blocks(lambda part: self._blend(through(steps, tensor(part, device))), X)
        return np.concatenate(blocks)


_FITTED = "scaler regressions intercept scale"


@stored("read-out for classes", fitted=f"{_FITTED} classes inverse_temperature")
@dataclass(eq=False, repr=False)
class ReadoutClassifier(ClassifierMixin, _Readout):
    """The estimators' read-out on its own: a blend of kernel ridge regressions that tunes itself.

    Leave-one-out errors choose each penalty, the shares of the blend, and the temperature of the
    probabilities. The features are centred and given a mean variance of 1 by one factor, so they
    should have like scales: ``make_pipeline(StandardScaler(), ReadoutClassifier()).fit(X, y)``.

    Args:
        kernels: The `Kernel`s to try. None is two Gaussian ones and a Laplace one.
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

    def _update(self, x: Tensor, y: np.ndarray, classes: np.ndarray, weights: Tensor) -> None:
        """Add rows by recursive least squares. They end `x`, after stand-ins for the old rows."""
        widen, updated = np.equal(self.classes_[:, None], classes).astype(float), []
        intercept = self.intercept_ @ widen
        for kernel, centres, old, penalty, share in self.regressions_:
            rows, before = _columns(kernel, x), tensor(old @ widen, x.device)
            known, new = rows.new_tensor(centres), slice(len(x) - len(y), None)
            errors = before.new_zeros(len(x), len(classes))
            errors[new] = tensor(share * ((y[:, None] == classes) - intercept), x.device)
            errors[new] -= kernel(rows[new], known) @ before
            added = dual_weights(kernel(rows, rows), errors, weights, penalty)
            parts = torch.cat([known, rows]), torch.cat([before, added])
            updated.append(_regression(kernel, *parts, penalty, share))
        self.classes_, self.intercept_, self.regressions_ = classes, intercept, updated


@stored("read-out for quantities", fitted=_FITTED)
class ReadoutRegressor(MultiOutputMixin, RegressorMixin, _Readout):
    """`ReadoutClassifier`'s counterpart for one or more quantities, without `class_weight`."""

    def predict(self, X: Any) -> np.ndarray:
        """The estimate for each sample."""
        return self._estimates(X)


def _regression(kernel: Kernel, centres: Tensor, weights: Tensor, *rest: float) -> Regression:
    centres, weights = collapsed(centres, weights) if kernel.is_linear else (centres, weights)
    return Regression(kernel, array(centres), array(weights), *map(float, rest))


def _columns(kernel: Kernel, features: Tensor) -> Tensor:
    """Many features are compared in float32, unless the kernel's root would magnify its errors."""
    x = kernel.columns(features)
    return x.float() if x.shape[1] > _WIDE and kernel.shape != "laplace" else x.double()


def _centre_count(rows: int, width: int) -> int:
    """Few rows get two centres each, or one if wide. More get fewer, to bound rows x centres^2."""
    few = (1 if width > _WIDE else 2) * rows + 16
    return int(min(few, 500 + 0.42 * rows, 3500, max(1900, (3e11 / rows) ** 0.5)))


def _choose(
    kernels: Sequence[Kernel],
    features: Tensor,
    y: Tensor,
    weights: Tensor,
    judged: np.ndarray,
    grams: dict[Kernel, Tensor],
) -> tuple[list[tuple[Kernel, float, float]], np.ndarray]:
    """Each term's kernel, penalty and share in the best blend, and its leave-one-out errors."""
    trials = []
    for kernel in kernels:
        gram = grams[kernel] if kernel in grams else kernel(x := _columns(kernel, features), x)
        trials.append(leave_one_out(gram[: len(y), : len(y)], y, weights, judged))
    errors = torch.stack([error for _, error in trials], -1)
    shares = _shares(array(errors * weights.sqrt()[:, None, None])[judged])
    terms = [
        (k, penalty, share) for k, (penalty, _), share in zip(kernels, trials, shares) if share
    ]
    return terms, array(errors) @ shares


def _shares(errors: np.ndarray) -> np.ndarray:
    """The mix of the last axis, in positive shares that sum to 1, with the least squared error."""
    count, products = errors.shape[-1], np.tensordot(errors, errors, ((0, 1), (0, 1)))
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
