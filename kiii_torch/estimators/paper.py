"""The classifiers of Section V of Obayashi et al. (2016): one network for each class."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kiii_torch import arguments
from kiii_torch.features import Cepstrum, SegmentSD, summarise
from kiii_torch.learning import Hebbian
from kiii_torch.networks import KIII

Method = Literal["sd", "cepstrum", "cepstrum_svm"]

_PAPER_RULE = Hebbian(growth=1.035, habituation=0.8607, bias=0.2, mode="single")
RULES: dict[Method, Hebbian] = {
    "sd": replace(_PAPER_RULE, floor=0.92),
    "cepstrum": replace(_PAPER_RULE, floor=0.8607),
    "cepstrum_svm": replace(_PAPER_RULE, growth=1.2, bias=0.1, mode="batch"),
}
"""Each method's learning rule. Where these differ from the paper's, they were chosen on Iris."""


class PaperClassifier(ClassifierMixin, BaseEstimator):
    """One KIII for each class, taught that class's samples by Hebbian learning.

    The columns go to the receptors as they are, so they should lie between about 0 and 10.

    Args:
        method: "sd" and "cepstrum" choose the class whose network responds most nearly as it did
            to its training samples, by segment SD or by the first four coefficients of the
            modified cepstrum. "cepstrum_svm" gives all networks' cepstra to an RBF SVM.
        hebbian: The learning rule. None is the method's own.
        epochs: The most passes of it. 0 leaves the networks untrained.
        device: Where the networks run.
    """

    def __init__(
        self,
        method: Method = "cepstrum_svm",
        *,
        hebbian: Hebbian | None = None,
        epochs: int = 1,
        device: str = "cpu",
    ) -> None:
        self.method = method
        self.hebbian = hebbian
        self.epochs = epochs
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Teach each class's network, and learn the read-out."""
        if self.method not in RULES:
            raise ValueError(f"method must be one of {', '.join(RULES)}, not {self.method!r}.")
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        rule = replace(self.hebbian or RULES[self.method], sync=False)
        samples = [X[codes == code] for code in range(len(self.classes_))]
        laterals, self.reports_ = [], []
        for own in samples:
            net = KIII(X.shape[1], plastic=True).to(arguments.device(self.device))
            self.reports_.append(rule.fit(net, net.lateral.new_tensor(own), self.epochs))
            laterals.append(net.lateral.numpy(force=True))
        self.laterals_ = np.stack(laterals)
        if self.method == "cepstrum_svm":
            self.readout_ = make_pipeline(StandardScaler(), SVC()).fit(self._joined(X), codes)
        else:
            pairs = zip(self.laterals_, samples)
            self.centres_ = np.stack([self._features(w, own).mean(0) for w, own in pairs])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each sample."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float32, reset=False)
        if self.method == "cepstrum_svm":
            return self.classes_[self.readout_.predict(self._joined(X))]
        pairs = zip(self.laterals_, self.centres_)
        distances = [np.linalg.norm(self._features(w, X) - centre, axis=1) for w, centre in pairs]
        return self.classes_[np.argmin(distances, axis=0)]

    def network(self, label: Any) -> KIII:
        """A copy of the network that learned a class."""
        check_is_fitted(self)
        return self._network(self.laterals_[list(self.classes_).index(label)])

    def _network(self, lateral: np.ndarray) -> KIII:
        net = KIII(len(lateral), plastic=True)
        net.lateral.copy_(torch.tensor(lateral))
        return net.to(arguments.device(self.device))

    def _features(self, lateral: np.ndarray, X: np.ndarray) -> np.ndarray:
        net, layer = self._network(lateral), SegmentSD() if self.method == "sd" else Cepstrum()
        return summarise(net, net.lateral.new_tensor(X), layer).flatten(1).numpy(force=True)

    def _joined(self, X: np.ndarray) -> np.ndarray:
        """Every sample goes through every network. Using its own alone would leak its label."""
        return np.hstack([self._features(lateral, X) for lateral in self.laterals_])
