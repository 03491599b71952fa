"""What the estimators share: fitting a read-out to features, and predicting in blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import Saveable
from kiii_torch.estimators.readout import BLOCK, Readout, Sample, fit_readout
from kiii_torch.estimators.steps import array

MAX_CLASSES = 10_000
_BLOCK_VALUES = 2**22


def fair_order(groups: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """The row numbers, shuffled so that a leading part has the groups in proportion.

    Ten rows of each of up to 100 groups come first, so that a row which is left out has its like.
    """
    order = random.permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    counts = np.bincount(groups)
    ranks = np.arange(len(groups)) - np.repeat(counts.cumsum() - counts, counts)
    early = (ranks < 10) & np.repeat(random.permutation(len(counts)) < 100, counts)
    return order[np.argsort(ranks / np.repeat(counts, counts) - early, kind="stable")]


def sharpness(scores: np.ndarray, codes: np.ndarray) -> float:
    """The factor under which a softmax of held-out scores best predicts the classes.

    As in Platt (1999), the labels are softened, so that a flawless sample does not mean certainty.
    """
    doubt, rows = 1 / (len(codes) + 2), np.arange(len(codes))

    def loss(factor: float) -> float:
        logs = log_softmax(factor * scores, 1)
        return -(1 - doubt) * logs[rows, codes].mean() - doubt * logs.mean()

    return float(min(np.geomspace(0.3, 300, 40) / (np.ptp(scores, axis=1).mean() or 1), key=loss))


class FeatureModel(Saveable):
    """An estimator that reads out one or more views, each a set of features from a network."""

    readout: Any
    device: str
    random_state: Any
    n_features_in_: int

    def _validated(self, X: Any) -> Any:
        """Samples to predict, as something that can be indexed by an array of row numbers."""
        raise NotImplementedError

    def _fit_views(
        self, X: Any, order: np.ndarray, groups: np.ndarray, random: np.random.RandomState
    ) -> list[Sample]:
        """Learn the way to the features, from the leading rows of `order`."""
        raise NotImplementedError

    def _features(self, X: Any, view: int) -> Tensor:
        """One view's features for a block of samples."""
        raise NotImplementedError

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(np.array(values, np.float64)).to(arguments.device(self.device))

    def _blocks(self, X: Any, function: Callable[[Any], Any]) -> list[Any]:
        rows = min(BLOCK, max(1, _BLOCK_VALUES // self.n_features_in_))
        return [function(X[start : start + rows]) for start in range(0, len(X), rows)]

    def _joined(self, X: Any) -> np.ndarray:
        """The features of all views, side by side."""
        views = range(self.n_views_)
        return np.hstack([array(self._features(X, view)) for view in views])

    def _fit(
        self, X: Any, y: np.ndarray, groups: np.ndarray, targets: Callable[[np.ndarray], Tensor]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Fit it all. For the built-in read-out, returns some rows and their held-out estimates."""
        self.__dict__.pop("readout_", None)  # A fit that fails must not leave half of an old model.
        random = check_random_state(self.random_state)
        order = fair_order(groups, random)
        samples = self._fit_views(X, order, groups, random)
        self.n_views_: int = len(samples)
        if self.readout is not None:
            self.readout_ = clone(self.readout).fit(np.vstack(self._blocks(X, self._joined)), y)
            return None

        def features(rows: np.ndarray, view: int) -> Tensor:
            return torch.cat(self._blocks(rows, lambda part: self._features(X[part], view)))

        self.readout_, held_out = fit_readout(samples, features, targets, order)
        return order[: len(held_out)], array(held_out)

    def _read(self, X: Any, method: str, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish` of the built-in read-out's estimates, or else `method` of the user's."""

        def read(block: Any) -> np.ndarray:
            if isinstance(self.readout_, Readout):
                return finish(array(self.readout_(partial(self._features, block))))
            return getattr(self.readout_, method)(self._joined(block))

        return np.concatenate(self._blocks(self._validated(X), read))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "readout_")


class FeatureClassifier(ClassifierMixin, FeatureModel):
    """A `FeatureModel` whose targets are classes."""

    def _fit_classes(self, X: Any, y: np.ndarray) -> None:
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}. Give at least two.")
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. If it holds "
                "quantities, use KIIIRegressor."
            )
        self.classes_, self.priors_ = classes, np.bincount(codes) / len(codes)

        def targets(rows: np.ndarray) -> Tensor:
            return self._tensor((codes[rows, None] == np.arange(len(classes))) - self.priors_)

        if held_out := self._fit(X, y, codes, targets):
            rows, estimates = held_out
            self.sharpness_ = sharpness(estimates + self.priors_, codes[rows])

    def predict(self, X: Any) -> np.ndarray:
        """The class of each sample."""
        return self._read(X, "predict", lambda y: self.classes_[(y + self.priors_).argmax(1)])

    @available_if(lambda self: self.readout is None or hasattr(self.readout, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, for each sample."""
        return self._read(
            X, "predict_proba", lambda y: softmax((y + self.priors_) * self.sharpness_, 1)
        )

    @available_if(lambda self: hasattr(self.readout, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """That of `readout`, if one was given and has it."""
        return self._read(X, "decision_function", np.asarray)
