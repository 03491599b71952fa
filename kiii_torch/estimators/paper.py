"""The classifiers of Section V of Obayashi et al. (2016): one network for each class."""

import copy
import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from kiii_torch import arguments
from kiii_torch.estimators.model import Model
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import MAX_DURATION, NetworkSpec
from kiii_torch.estimators.svm import SVM
from kiii_torch.estimators.tensors import in_blocks
from kiii_torch.features import CepstralPeaks, Cepstrum, SegmentSD, summarise
from kiii_torch.learning import Hebbian, Report
from kiii_torch.networks import KSet

Method = Literal["sd", "cepstrum", "cepstrum_svm"]

RULES: dict[Method, Hebbian] = {
    "sd": Hebbian.paper(floor=0.92),
    "cepstrum": Hebbian.paper(floor=0.8607),
    "cepstrum_svm": Hebbian.paper(growth=1.2, bias=0.1, mode="batch"),
}
"""Each method's learning rule. Where these differ from the paper's, they were chosen on Iris."""

MAX_COLUMNS = 2048  # Each class has a weight for every pair of them.
_MARGIN_SCALE = 1.5  # From the SVM's margins to logits: a margin of 1 then reads as 95%.


@stored("paper protocol", "method network duration cepstrum peaks")
@dataclass(frozen=True)
class Presentation:
    """How a row is presented to a network, and which features are read from its trace."""

    method: Method
    network: NetworkSpec
    duration: float
    cepstrum: Literal["dct", "idft"]
    peaks: bool

    def __post_init__(self) -> None:
        if self.method not in RULES:
            raise ValueError(f"method must be one of {', '.join(RULES)}, not {self.method!r}.")
        if self.cepstrum not in ("dct", "idft"):
            raise ValueError(f"cepstrum must be 'dct' or 'idft', not {self.cepstrum!r}.")
        if self.method == "sd" and (self.peaks or self.cepstrum != "dct"):
            raise ValueError("The method 'sd' reads no cepstrum. Leave out cepstrum and peaks.")
        arguments.real("duration", self.duration, 50 if self.peaks else 10, MAX_DURATION)

    def build(self, channels: int, lateral: np.ndarray | None, device: str) -> KSet:
        """A network with learned lateral weights, or with the untrained ones."""
        net = self.network.build(channels, 1.0, plastic=True).float()
        if lateral is not None:
            net.lateral.copy_(torch.tensor(lateral))
        return net.to(arguments.device(device))

    def features(self, X: np.ndarray, lateral: np.ndarray | None, device: str) -> np.ndarray:
        """(rows, features) from the network with these weights."""
        values = self.network.receptors(torch.tensor(X, device=arguments.device(device)))
        if self.network.wiring is None:  # Each of a channel's features is then its input.
            return values.repeat_interleave(1 if self.method == "sd" else 4, 1).numpy(force=True)
        cepstrum = CepstralPeaks(self.cepstrum) if self.peaks else Cepstrum(self.cepstrum, keep=4)
        layer = SegmentSD(5) if self.method == "sd" else cepstrum
        net = self.build(X.shape[1], lateral, device)
        return summarise(net, values, layer, self.duration).flatten(1).numpy(force=True)


@stored("odour", "lateral report count total squares rows")
@dataclass(frozen=True)
class ClassModel:
    """One class: its network's weights, sums over its samples' features, and its training rows."""

    lateral: np.ndarray | None
    report: Report
    count: int
    total: np.ndarray
    squares: float
    rows: np.ndarray

    def __post_init__(self) -> None:
        if self.lateral is not None and self.lateral.shape != 2 * self.rows.shape[1:]:
            raise ValueError("A class needs a lateral weight for each pair of columns.")


@stored("paper classifier", fitted="protocol odours svm classes")
@dataclass(eq=False, repr=False)
class PaperClassifier(ClassifierMixin, Model):
    """One KIII for each class, trained on that class's samples by Hebbian learning.

    This is the classifier of Obayashi et al. (2016). By default the columns go to the receptors as
    they are, so they should lie between about 0 and 10. The arguments `params`, `wiring`,
    `max_step`, `bypass` and `device` are those of `KIIIClassifier`.

    Args:
        method: "sd" and "cepstrum" choose the class whose network responds most nearly as it did
            to its training samples, by segment SD or by cepstrum. "cepstrum_svm" gives all
            networks' cepstra to an RBF SVM.
        cepstrum: "dct" for the paper's modified cepstrum, or "idft" for the conventional one.
        peaks: Read the positions and heights of its two highest peaks, not its first four values.
        hebbian: The settings of the learning rule. None is the method's own. The rule is always
            the paper's, so ``retain`` is ignored.
        epochs: The most passes over the samples. 0 leaves the networks untrained.
        keep_rows: Write the training rows into the model file too, for a later `partial_fit`.
        duration: How long each row is held on the receptors, in ms.
        rest: The receptor input for a value of 0.
        gain: The change of that input for a value of 1.
        random_state: Shuffles each class's samples, for a rule that learns one at a time.

    Attributes:
        classes_: The labels.
        n_features_in_: The number of columns.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> PaperClassifier("cepstrum").fit(X[::5], y[::5]).predict(X[[1, 51]])
        array([0, 1])
    """

    method: Method = "cepstrum_svm"
    _: KW_ONLY
    cepstrum: Literal["dct", "idft"] = "dct"
    peaks: bool = False
    hebbian: Hebbian | None = None
    epochs: int = 1
    keep_rows: bool = False
    duration: float = 300.0
    rest: float = 0.0
    gain: float = 1.0
    max_step: float = 0.5

    def fit(self, X: Any, y: Any) -> Self:
        """Train each class's network and the read-out, on (samples, features) X and labels y."""
        self._reset()
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more samples, of new classes or of old ones, as `fit` would with all so far.

        A model that was saved without `keep_rows` has lost its old rows. Their networks then stay
        as they are, and "cepstrum_svm" cannot go on.

        Args:
            X: (samples, features).
            y: The label of each sample.
            classes: Ignored. scikit-learn passes it, but classes need not be announced here.
        """
        first = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, dtype=np.float32, reset=first)
        arguments.whole("The number of columns", X.shape[1], 1, MAX_COLUMNS)
        check_classification_targets(y)
        if first:
            options = self.duration, self.cepstrum, bool(self.peaks)
            self.protocol_ = Presentation(self.method, self._network(), *options)
        elif self.method != self.protocol_.method:
            raise ValueError(f"This model learned by {self.protocol_.method!r}. Call fit().")
        else:
            unique_labels(self.classes_, y)  # It refuses a mix of text and numbers.
        known: dict[Any, ClassModel] = (
            {} if first else dict(zip(self.classes_.tolist(), self.odours_))
        )
        if self.method == "cepstrum_svm" and not all(len(odour.rows) for odour in known.values()):
            raise ValueError(
                "The SVM must be refitted to the old rows, and this model was saved without them. "
                "Fit it to all the data, or set keep_rows=True before saving."
            )
        labels = np.unique(y) if first else np.union1d(self.classes_, y)
        odours = [self._learn(known.get(label), X[y == label]) for label in labels.tolist()]
        self.svm_: Any = None
        if self.method == "cepstrum_svm" and len(odours) > 1:
            codes = np.repeat(range(len(odours)), [len(odour.rows) for odour in odours])
            rows = np.vstack([odour.rows for odour in odours])
            self.svm_ = SVM.fit(np.hstack(self._responses(odours, rows)), codes)
        self.classes_: np.ndarray = labels
        self.odours_: list[ClassModel] = odours
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of the (samples, features) X."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Uncalibrated probabilities of ``classes_``, for each row of the (samples, features) X.

        They are a softmax of the SVM's margins, or of the distances relative to their spread.
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)
        return softmax(np.vstack(in_blocks(self._scores, X)), 1)

    @property
    def reports_(self) -> list[Report]:
        """The report of the latest Hebbian learning of each of ``classes_``."""
        return [odour.report for odour in self.odours_]

    def network(self, label: Any) -> KSet:
        """A copy of the network that was trained on the class `label`."""
        check_is_fitted(self)
        if label not in (labels := self.classes_.tolist()):
            raise ValueError(f"There is no class {label!r}. Choose from {labels}.")
        lateral = self.odours_[labels.index(label)].lateral
        return self.protocol_.build(self.n_features_in_, lateral, self.device)

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the model as the other estimators do. Only `keep_rows` adds the training rows."""
        check_is_fitted(model := copy.copy(self))
        if not self.keep_rows:
            model.odours_ = [replace(odour, rows=odour.rows[:0]) for odour in self.odours_]
        Model.save(model, path, metadata)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.method == "sd"  # On standardised columns
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _learn(self, old: ClassModel | None, X: np.ndarray) -> ClassModel:
        """A class after more rows. All its sums come from the weights that it ends with."""
        if old is not None and not len(X):
            return old
        rows = X if old is None else np.vstack([old.rows, X])
        if old is None or len(old.rows) == old.count:
            X, old = rows, ClassModel(None, Report(0, False, 0, 0), 0, np.zeros(1), 0.0, rows)
            if self.protocol_.network.wiring is not None:
                net = self.protocol_.build(X.shape[1], None, self.device)
                order = check_random_state(self.random_state).permutation(len(X))
                patterns = self.protocol_.network.receptors(net.lateral.new_tensor(X[order]))
                rule = replace(self.hebbian or RULES[self.method], sync=False, retain=False)
                report = rule.fit(net, patterns, self.epochs, strict=False)
                old = replace(old, lateral=net.lateral.numpy(force=True), report=report)
        if self.protocol_.method == "cepstrum_svm":  # It needs no centres.
            return replace(old, count=old.count + len(X), rows=rows)
        features = self.protocol_.features(X, old.lateral, self.device).astype(np.float64)
        sums = old.total + features.sum(0), old.squares + float(np.square(features).sum())
        return ClassModel(old.lateral, old.report, old.count + len(X), *sums, rows)

    def _responses(self, odours: list[ClassModel], X: np.ndarray) -> list[np.ndarray]:
        """Every sample goes through every network. Using its own alone would leak its label."""
        return [self.protocol_.features(X, odour.lateral, self.device) for odour in odours]

    def _scores(self, X: np.ndarray) -> np.ndarray:
        odours, responses = self.odours_, self._responses(self.odours_, X)
        if self.protocol_.method == "cepstrum_svm" and len(odours) > 1:
            return _MARGIN_SCALE * self.svm_(np.hstack(responses))
        distances = [np.square(r - o.total / o.count).sum(1) for r, o in zip(responses, odours)]
        scatter = sum(o.squares - o.total @ o.total / o.count for o in odours)
        return -np.transpose(distances) / max(scatter / sum(o.count for o in odours), 1e-6)
