"""What the estimators share: the network's arguments, and running the three steps in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.kernels import Kernel
from kiii_torch.estimators.modelfile import Saveable
from kiii_torch.estimators.network import NetworkSpec
from kiii_torch.estimators.novelty import ClassGaussians
from kiii_torch.estimators.readout import ReadoutClassifier, ReadoutRegressor
from kiii_torch.estimators.rows import row_weights
from kiii_torch.estimators.tensors import array, float64_device, in_blocks, tensor
from kiii_torch.precision import full_precision
from kiii_torch.wiring import KIII_WIRING, KIIIParams, Wiring

FITTED = "encoder network readout classes gaussians novelty_threshold"
"""The fitted attributes of a `Model` that its file holds."""


@dataclass(eq=False, repr=False, kw_only=True)
class Model(Saveable):
    """An estimator made of ``encoder_``, ``network_`` and, if it predicts, ``readout_``."""

    params: KIIIParams | Mapping[str, float] | None = None
    wiring: Wiring | None = None
    rest: float = -0.7
    gain: float = 0.15
    max_step: float = 1.0
    bypass: bool = False
    device: str = "cpu"
    random_state: Any = 0

    _default_network: ClassVar[tuple[Wiring, dict[str, float]]] = KIII_WIRING, {}

    def _network(self) -> NetworkSpec:
        wiring, changes = self._default_network if self.wiring is None else (self.wiring, {})
        given = self.params or {}
        if not isinstance(wiring, Wiring) or not isinstance(given, (KIIIParams, Mapping)):
            raise TypeError("wiring must be a Wiring, and params a KIIIParams or a dict.")
        if isinstance(given, KIIIParams):  # Its values for other wirings' parameters are ignored.
            values, given = changes | vars(given), {}
        else:
            values = vars(KIIIParams()) | changes
        params = {name: values[name] for name in wiring.parameters if name in values} | dict(given)
        return NetworkSpec(
            None if self.bypass else wiring, params, self.rest, self.gain, self.max_step
        )

    def _reset(self) -> None:
        """Delete the results of an earlier fit, so that a failed fit cannot mix two models."""
        for name in (*FITTED.split(), "feature_names_in"):
            self.__dict__.pop(f"{name}_", None)

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)

    def _features(self, X: np.ndarray) -> Tensor:
        with full_precision(device := float64_device(self.device)):
            return self.network_(self.encoder_(X, device))

    def _in_blocks(self, function: Callable[[np.ndarray], Tensor], numbers: np.ndarray) -> Tensor:
        return torch.cat(in_blocks(function, numbers, self.n_features_in_))

    def _apply(self, X: Any, method: str | None = None) -> np.ndarray:
        """The features of X or, given its name, the result of a method of the read-out on them."""
        X = self._validated(X)
        if method and getattr(self, "readout", None) is None:
            self.readout_.device = self.device  # It follows a change of device after the fit.
        read = getattr(self.readout_, method) if method else np.asarray
        blocks = in_blocks(lambda part: read(array(self._features(part))), X, self.n_features_in_)
        return np.concatenate(blocks)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """A `Model` that ends with the features."""

    def transform(self, X: Any) -> np.ndarray:
        """The (samples, ``n_features_out_``) features of X, which has the form that `fit` takes."""
        return self._apply(X)

    @property
    def n_features_out_(self) -> int:
        """The number of features."""
        return self.network_.width

    _n_features_out = n_features_out_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")


@dataclass(eq=False, repr=False)
class Predictor(Model):
    """A `Model` with a read-out."""

    readout: Any = None

    def _new_readout(self, kernels: Sequence[Kernel]) -> ReadoutClassifier | ReadoutRegressor:
        kind = ReadoutClassifier if is_classifier(self) else ReadoutRegressor
        return kind(kernels, device=self.device, random_state=self.random_state)

    def _features_of(self, X: np.ndarray, numbers: np.ndarray) -> Tensor:
        """The features of the samples with those numbers."""
        return self._in_blocks(lambda part: self._features(X[part]), numbers)

    def _fit_given_readout(self, X: np.ndarray, y: np.ndarray, sample_weight: Any) -> Any:
        """A copy of the user's `readout`, fitted to the features of all samples at once."""
        weighted = sample_weight is not None or getattr(self, "class_weight", None) is not None
        options = {"sample_weight": row_weights(self, y, sample_weight)} if weighted else {}
        return clone(self.readout).fit(array(self._features_of(X, np.arange(len(X)))), y, **options)

    def _set_readout(self, readout: Any, y: np.ndarray) -> None:
        if is_classifier(self):
            self.classes_ = getattr(readout, "classes_", np.unique(y))
        self.readout_: Any = readout

    def predict(self, X: Any) -> np.ndarray:
        """The class or the estimate for each sample of X, which has the form that `fit` takes."""
        return self._apply(X, "predict")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "readout_")


@dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, Predictor):
    """A `Predictor` of classes."""

    class_weight: Any = field(default=None, kw_only=True)
    false_alarms: float = field(default=0.05, kw_only=True)

    def novelty(self, X: Any) -> np.ndarray:
        """For each sample of X, how far its features lie from those of the nearest class.

        About the share `false_alarms` of familiar samples lie above ``novelty_threshold_``.
        """
        X, distance = self._validated(X), self._class_gaussians()
        with full_precision(float64_device(self.device)):
            return array(self._in_blocks(lambda part: distance(self._features(part)), X))

    def _class_gaussians(self) -> ClassGaussians:
        if not hasattr(self, "gaussians_"):
            raise ValueError("A model from a version-1 file cannot do this. Fit it again.")
        return self.gaussians_

    def _fit_novelty(
        self, kernel: Kernel, sample: Tensor, groups: np.ndarray, weights: np.ndarray
    ) -> None:
        """Fit the class Gaussians, given the leading rows' features and all groups and weights."""
        rate, rows = arguments.real("false_alarms", self.false_alarms, 0, 0.5), slice(len(sample))
        codes = tensor(groups[rows], self.device).long()
        counts = tensor(weights[rows] * len(weights) / len(sample), self.device)
        x, largest = kernel.normalised(sample, sample), float(sample.norm(dim=1).max())
        self.gaussians_: ClassGaussians = ClassGaussians.fit(kernel, x, codes, counts, largest)
        self.novelty_threshold_ = self.gaussians_.threshold(sample, codes, counts, rate)

    @available_if(lambda self: self.readout is None or hasattr(self.readout, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, for each sample of X."""
        return self._apply(X, "predict_proba")

    @available_if(lambda self: hasattr(self.readout, "decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores that `readout` gives the samples of X, if it was given and has this method."""
        return self._apply(X, "decision_function")
