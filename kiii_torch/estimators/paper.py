"""The classifiers of Section V of Obayashi et al. (2016): one network for each class."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import Saveable, storable
from kiii_torch.estimators.readout import BLOCK
from kiii_torch.estimators.svm import SVM
from kiii_torch.features import Cepstrum, SegmentSD, summarise
from kiii_torch.learning import Hebbian, Report
from kiii_torch.networks import KIII
from kiii_torch.wiring import KIIIParams

Method = Literal["sd", "cepstrum", "cepstrum_svm"]

_PAPER_RULE = Hebbian(growth=1.035, habituation=0.8607, bias=0.2, mode="single")
RULES: dict[Method, Hebbian] = {
    "sd": replace(_PAPER_RULE, floor=0.92),
    "cepstrum": replace(_PAPER_RULE, floor=0.8607),
    "cepstrum_svm": replace(_PAPER_RULE, growth=1.2, bias=0.1, mode="batch"),
}
"""Each method's learning rule. Where these differ from the paper's, they were chosen on Iris."""

MAX_COLUMNS = 2048  # Each class has a weight for every pair of them.
_REMEMBERED = 50


@storable
@dataclass(frozen=True)
class Protocol:
    """How a sample is presented and read. A saved model keeps this, whatever later defaults are.

    `sureness` turns the SVM's margins into logits: with 1.5, a margin of 1 reads as 95%.
    """

    method: Method
    params: KIIIParams = field(default_factory=KIIIParams)
    dt: float = 1.0
    max_step: float = 0.5
    duration: float = 300.0
    segments: int = 5
    keep: int = 4
    sureness: float = 1.5

    def network(self, channels: int) -> KIII:
        return KIII(channels, self.params, dt=self.dt, max_step=self.max_step, plastic=True)

    def features(self, net: KIII, X: np.ndarray) -> np.ndarray:
        layer = SegmentSD(self.segments) if self.method == "sd" else Cepstrum("dct", self.keep)
        features = summarise(net, net.lateral.new_tensor(X), layer, self.duration)
        return features.flatten(1).numpy(force=True)


@storable
@dataclass(frozen=True)
class Odour:
    """What is known of one class: its network's weights, and sums over its samples' features."""

    lateral: np.ndarray
    report: Report
    count: int
    total: np.ndarray
    squares: float


@storable
class PaperClassifier(ClassifierMixin, Saveable):
    """One KIII for each class, taught that class's samples by Hebbian learning.

    The columns go to the receptors as they are, so they should lie between about 0 and 10.

    Args:
        method: "sd" and "cepstrum" choose the class whose network responds most nearly as it did
            to its training samples, by segment SD or by the first four coefficients of the
            modified cepstrum. "cepstrum_svm" gives all networks' cepstra to an RBF SVM.
        hebbian: The learning rule. None is the method's own.
        epochs: The most passes of it. 0 leaves the networks untrained.
        device: Where the networks run.
        random_state: Has no effect, as nothing here is random. All the estimators take it.
    """

    classes_: np.ndarray
    odours_: list[Odour]
    protocol_: Protocol

    def __init__(
        self,
        method: Method = "cepstrum_svm",
        *,
        hebbian: Hebbian | None = None,
        epochs: int = 1,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.hebbian = hebbian
        self.epochs = epochs
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Teach each class's network, and learn the read-out."""
        self.__dict__.pop("classes_", None)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more samples, of new classes or of old ones. Other classes' networks stay as is.

        "cepstrum_svm" refits its SVM to these and to the rows that it remembers: the support
        vectors, and up to 50 more of each class. `classes` is not needed, and is ignored.
        """
        if self.method not in RULES:
            raise ValueError(f"method must be one of {', '.join(RULES)}, not {self.method!r}.")
        first = not self.__sklearn_is_fitted__()
        if not first and self.method != self.protocol_.method:
            raise ValueError(f"This model learned by {self.protocol_.method!r}. Call fit().")
        X, y = validate_data(self, X, y, dtype=np.float32, reset=first)
        arguments.whole("The number of columns", X.shape[1], 1, MAX_COLUMNS)
        check_classification_targets(y)
        if first:
            self.protocol_ = Protocol(self.method)
        known = {} if first else dict(zip(self.classes_.tolist(), self.odours_))
        labels = np.unique(y) if first else _union(self.classes_, y)
        odours = [self._learned(known.get(label), X[y == label]) for label in labels.tolist()]
        if self.method == "cepstrum_svm":
            if not first:
                X, y = np.vstack([self.memory_[0], X]), np.concatenate([self.memory_[1], y])
            self._fit_svm(odours, X, y)
        self.classes_, self.odours_ = labels, odours
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each sample."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """A softmax of the margins, or of the distances against their spread. Not calibrated."""
        return softmax(self._scores(X), 1)

    @property
    def reports_(self) -> list[Report]:
        """What each class's latest learning did."""
        return [odour.report for odour in self.odours_]

    def network(self, label: Any) -> KIII:
        """A copy of the network that learned a class."""
        check_is_fitted(self)
        if label not in (labels := self.classes_.tolist()):
            raise ValueError(f"There is no class {label!r}. Choose from {labels}.")
        return self._network(self.odours_[labels.index(label)].lateral)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.method == "sd"  # On standardised columns
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _learned(self, old: Odour | None, X: np.ndarray) -> Odour:
        if old is not None and not len(X):
            return old
        net = self._network(old.lateral if old else None)
        rule = replace(self.hebbian or RULES[self.method], sync=False)
        report = rule.fit(net, net.lateral.new_tensor(X), self.epochs)
        lateral = net.lateral.numpy(force=True)
        features = self._features(lateral, X).astype(np.float64)
        count, total, squares = (old.count, old.total, old.squares) if old else (0, 0, 0.0)
        total, squares = total + features.sum(0), squares + float(np.square(features).sum())
        return Odour(lateral, report, count + len(X), total, squares)

    def _fit_svm(self, odours: list[Odour], X: np.ndarray, y: np.ndarray) -> None:
        codes = np.unique(y, return_inverse=True)[1]
        owns = [np.flatnonzero(codes == code) for code in range(len(odours))]
        kept = [own[:: math.ceil(len(own) / _REMEMBERED)] for own in owns]
        svm = None
        if len(odours) > 1:
            svm, support = SVM.fit(self._joined(odours, X), codes)
            kept.append(support)
        rows = np.unique(np.concatenate(kept))
        self.svm_: SVM | None = svm
        self.memory_: tuple[np.ndarray, np.ndarray] = X[rows], y[rows]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)
        if self.protocol_.method == "cepstrum_svm" and self.svm_:
            blocks = np.split(X, range(BLOCK, len(X), BLOCK))
            margins = [self.svm_(self._joined(self.odours_, block)) for block in blocks]
            return self.protocol_.sureness * np.vstack(margins)
        distances = [
            np.square(self._features(odour.lateral, X) - odour.total / odour.count).sum(1)
            for odour in self.odours_
        ]
        scatter = sum(o.squares - o.total @ o.total / o.count for o in self.odours_)
        variance = scatter / sum(odour.count for odour in self.odours_)
        return -np.transpose(distances) / max(variance, 1e-6)

    def _network(self, lateral: np.ndarray | None) -> KIII:
        net = self.protocol_.network(self.n_features_in_)
        if lateral is not None:
            net.lateral.copy_(torch.tensor(lateral))
        return net.to(arguments.device(self.device))

    def _features(self, lateral: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.protocol_.features(self._network(lateral), X)

    def _joined(self, odours: list[Odour], X: np.ndarray) -> np.ndarray:
        """Every sample goes through every network. Using its own alone would leak its label."""
        return np.hstack([self._features(odour.lateral, X) for odour in odours])


def _union(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    unique_labels(classes, y)  # It refuses a mix of text and numbers.
    return np.union1d(classes, y)
