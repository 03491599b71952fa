"""The last step of an estimator: a blend of kernel ridge regressions that tunes itself."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from kiii_torch.estimators import ridge, tuning
from kiii_torch.estimators.kernels import Kernel, working_columns
from kiii_torch.estimators.modelfile import Saveable, stored
from kiii_torch.estimators.rows import SAMPLE_ROWS, TrainingRows, training_rows
from kiii_torch.estimators.scalers import Scaler, apply_steps
from kiii_torch.estimators.tensors import BLOCK, array, float64_device, in_blocks, tensor
from kiii_torch.precision import full_precision

_KERNELS = Kernel("gauss", 0.1), Kernel("gauss", 1.0), Kernel("laplace", 0.1)
_RESIDUAL_ROWS = 32  # These show how much of the kernel the centres leave unexplained.


@stored("regression", "kernel centres weights penalty share")
class Regression(NamedTuple):
    """One fitted term of the blend: ``kernel(features, centres) @ weights``, its share included."""

    kernel: Kernel
    centres: np.ndarray
    weights: np.ndarray
    penalty: float = 0.0
    share: float = 1.0


@dataclass(eq=False, repr=False)
class _Readout(Saveable):
    """A fit is `_tune` and then `_solve`. An estimator that owns a read-out calls those itself."""

    kernels: Sequence[Kernel] | None = None
    _: KW_ONLY
    device: str = "cpu"
    random_state: Any = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalties and the blend, and fit it.

        Args:
            X: (samples, features).
            y: The label, or the quantities, of each sample.
            sample_weight: (samples,). A weight of 2 counts a sample twice.
        """
        X, y = validate_data(self, X, y, multi_output=not is_classifier(self))
        rows = training_rows(self, X, y, sample_weight)
        with full_precision(float64_device(self.device)):
            sample = tensor(X[rows.numbers[:SAMPLE_ROWS]], self.device)
            self.scaler_ = scaler = Scaler.jointly(sample, widest=False, limit=1e6)
            sample = scaler(sample)
            choice = self._tune(rows, lambda count: sample[:count])
            self._solve(rows, choice, sample, lambda i: scaler(tensor(X[i], self.device)))
        return self

    def _tune(self, rows: TrainingRows, leading: Callable[[int], Tensor]) -> tuning.BlendChoice:
        """Scale the targets and choose the blend. `leading` gives up to so many rows' features."""
        y, priors = rows.y, None
        if is_classifier(self):
            self.classes_, self.scale_ = np.unique(y), np.ones(())
            self.intercept_ = priors = np.bincount(rows.groups, rows.weights) / len(y)
        else:
            size = np.abs(y).max(0) + 1e-290  # Dividing by it keeps the squares finite.
            self.intercept_ = np.asarray(np.average(y / size, 0, rows.weights) * size)
            self.scale_ = np.asarray((y / size).std(0) * size + 1e-290)
        tuner = tuning.Tuner(rows, leading, partial(self._targets, rows), priors)
        return tuner.choose(list(dict.fromkeys(self.kernels or _KERNELS)))

    def _solve(
        self,
        rows: TrainingRows,
        choice: tuning.BlendChoice,
        sample: Tensor,
        features: Callable[[np.ndarray], Tensor],
    ) -> None:
        """Fit the chosen terms to a `sample` of the leading rows, and to the others block by block.

        `features` gives the features of the rows with some numbers.
        """
        total, outputs = len(rows.y), self.intercept_.size
        solved, equations, random = {}, {}, check_random_state(self.random_state)
        for kernel, penalty, _ in choice.terms:
            x = working_columns(kernel, sample)
            if kernel.is_linear and len(x) == total:
                gram = choice.grams[kernel] if len(choice.grams[kernel]) == total else kernel(x, x)
                every = self._targets(rows, slice(None))
                solved[kernel] = x, ridge.dual_weights(gram, *every, penalty)
                continue
            if kernel.is_linear:  # Rows may be its centres, since only their sum is kept.
                centres = x[: ridge.centre_count(total, x.shape[1], outputs, support=1)]
            else:
                count = ridge.centre_count(total, x.shape[1], outputs, choice.support)
                centres = ridge.draw_centres(x, count, outputs, random)
            equations[kernel] = ridge.NormalEquations(kernel, penalty, centres, x[:_RESIDUAL_ROWS])
        for start in [*range(0, len(sample), BLOCK), *range(len(sample), total, BLOCK)]:
            part = slice(start, start + BLOCK)
            block = sample[part] if start < len(sample) else features(rows.numbers[part])
            for system in equations.values():
                system.add(block, *self._targets(rows, slice(start, start + len(block))))
        solved |= {kernel: (system.centres, system.solve()) for kernel, system in equations.items()}
        self.n_features_in_ = sample.shape[1]
        self.regressions_ = [
            _regression(kernel, solved[kernel][0], solved[kernel][1] * share, penalty, share)
            for kernel, penalty, share in choice.terms
        ]
        if is_classifier(self):
            # If no class could be held out, the training rows' own scores must serve.
            head = slice(min(tuning.MOST_ROWS, len(sample)))
            self.inverse_temperature_ = choice.inverse_temperature or tuning.calibrate(
                self._blend(sample[head]), rows.groups[head], rows.weights[head]
            )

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
        X = validate_data(self, X, reset=False)
        steps = [self.scaler_] if hasattr(self, "scaler_") else []
        with full_precision(device := float64_device(self.device)):
            blocks = in_blocks(
                lambda part: self._blend(apply_steps(steps, tensor(part, device))), X
            )
        return np.concatenate(blocks)


_FITTED = "scaler regressions intercept scale"


@stored("read-out for classes", fitted=f"{_FITTED} classes inverse_temperature")
@dataclass(eq=False, repr=False)
class ReadoutClassifier(ClassifierMixin, _Readout):
    """The estimators' read-out on its own: a blend of kernel ridge regressions that tunes itself.

    Leave-one-out errors choose each penalty, the shares of the blend, and the temperature of the
    probabilities. The features are centred and given a mean variance of 1 by one factor, so they
    should have similar scales.

    Args:
        kernels: The `Kernel`s to try. None tries two Gaussian ones and a Laplace one.
        class_weight: A dict from class to weight, or "balanced".
        device: The torch device that computes the regressions, such as "cpu" or "cuda".
        random_state: Seeds the kernels' centres, and the sample of rows that tunes the blend.

    Attributes:
        classes_: The labels.
        regressions_: The kernel, centres and weights of each term of the blend.
        inverse_temperature_: The factor on the class scores in the softmax of `predict_proba`.

    Example:
        >>> ReadoutClassifier().fit([[0], [1], [4], [5]], ["a", "a", "b", "b"]).predict([[4.5]])
        array(['b'], dtype='<U1')
    """

    class_weight: Any = field(default=None, kw_only=True)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of the (samples, features) X."""
        best = self._estimates(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, for each row of the (samples, features) X."""
        return softmax(self._estimates(X) * self.inverse_temperature_, 1)

    def _update(self, x: Tensor, y: np.ndarray, classes: np.ndarray, weights: Tensor) -> None:
        """Add rows by recursive least squares.

        `x` holds pseudo-samples of the old rows, and then the new rows, whose labels are `y`.
        """
        widen, updated = np.equal(self.classes_[:, None], classes).astype(float), []
        intercept = self.intercept_ @ widen
        for kernel, centres, old, penalty, share in self.regressions_:
            rows, before = working_columns(kernel, x), tensor(old @ widen, x.device)
            known, new = rows.new_tensor(centres), slice(len(x) - len(y), None)
            errors = before.new_zeros(len(x), len(classes))
            errors[new] = tensor(share * ((y[:, None] == classes) - intercept), x.device)
            errors[new] -= kernel(rows[new], known) @ before
            added = ridge.dual_weights(kernel(rows, rows), errors, weights, penalty)
            parts = torch.cat([known, rows]), torch.cat([before, added])
            updated.append(_regression(kernel, *parts, penalty, share))
        self.classes_, self.intercept_, self.regressions_ = classes, intercept, updated


@stored("read-out for quantities", fitted=_FITTED)
class ReadoutRegressor(MultiOutputMixin, RegressorMixin, _Readout):
    """The counterpart of `ReadoutClassifier` for one or more quantities.

    Args:
        kernels: The `Kernel`s to try. None tries two Gaussian ones and a Laplace one.
        device: The torch device that computes the regressions, such as "cpu" or "cuda".
        random_state: Seeds the kernels' centres, and the sample of rows that tunes the blend.

    Attributes:
        regressions_: The kernel, centres and weights of each term of the blend.

    Example:
        >>> x = np.linspace(0, 3, 40)[:, None]
        >>> ReadoutRegressor().fit(x, x[:, 0] ** 2).predict([[2.0]]).round(1)
        array([4.])
    """

    def predict(self, X: Any) -> np.ndarray:
        """The estimate for each row of the (samples, features) X."""
        return self._estimates(X)


def _regression(
    kernel: Kernel, centres: Tensor, weights: Tensor, penalty: float, share: float
) -> Regression:
    if kernel.is_linear:
        centres, weights = ridge.primal_form(centres, weights)
    return Regression(kernel, array(centres), array(weights), float(penalty), float(share))
