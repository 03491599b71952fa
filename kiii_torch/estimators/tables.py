"""Estimators for tables, and for images as rows of pixels."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.base import FeatureClassifier, FeatureModel
from kiii_torch.estimators.circuit import Circuit, Response
from kiii_torch.estimators.images import Coefficients
from kiii_torch.estimators.modelfile import storable
from kiii_torch.estimators.paper import Method, PaperClassifier
from kiii_torch.estimators.readout import Sample
from kiii_torch.estimators.steps import Step, through
from kiii_torch.estimators.views import fit_invariant_view, fit_views
from kiii_torch.wiring import KIIIParams

_REST, _GAIN, _MAX_STEP, _READINGS = -0.7, 0.15, 1.0, 4  # In the damped regime
_SAMPLE_ROWS, _SAMPLE_VALUES = 4096, 2**22  # The most that the scalings are learned from
_BANDS = 8  # Of a target, to stand for classes
_KEEP = 10  # DCT coefficients along each axis


class _TableModel(FeatureModel):
    """Holds each row on the receptors of several networks, one for each view of the columns."""

    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        invariant: bool = False,
        duration: float = 16.0,
        bypass: bool = False,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.image_shape = image_shape
        self.invariant = invariant
        self.duration = duration
        self.bypass = bypass
        self.device = device
        self.random_state = random_state

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)

    def _fit_views(
        self, X: Any, order: np.ndarray, groups: np.ndarray | None, random: np.random.RandomState
    ) -> list[Sample]:
        duration = arguments.real("duration", self.duration, 1, 10_000)
        options = bool(self.bypass), bool(self.invariant)
        circuit = Circuit(KIIIParams(), _REST, _GAIN, _MAX_STEP, *options)
        response = Response(circuit, duration, _READINGS)
        front: list[Step] = []
        if self.image_shape is not None:
            if self.invariant:
                raise ValueError("invariant=True pools over the pixels. Leave out image_shape.")
            front = [Coefficients.fit(self.image_shape, X.shape[1], _KEEP)]

        fitting = _SAMPLE_ROWS if front else _SAMPLE_VALUES // X.shape[1]
        rows = order[: min(_SAMPLE_ROWS, max(256, fitting))]
        x = torch.cat(self._blocks(rows, lambda part: through(front, self._tensor(X[part]))))
        if self.invariant:
            views = [fit_invariant_view(x, response)]
        else:
            known = None if groups is None else self._tensor(groups[rows]).long()
            views = fit_views(x, known, response, image=bool(front))
        self.views_ = [front + view.steps for view in views]
        return [view.sample for view in views]

    def _features(self, X: np.ndarray, view: int) -> Tensor:
        return through(self.views_[view], self._tensor(X))


class _TablePredictor(_TableModel):
    """A `_TableModel` with a read-out."""

    def __init__(
        self,
        readout: Any = None,
        *,
        image_shape: tuple[int, ...] | None = None,
        invariant: bool = False,
        duration: float = 16.0,
        bypass: bool = False,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            image_shape=image_shape,
            invariant=invariant,
            duration=duration,
            bypass=bypass,
            device=device,
            random_state=random_state,
        )
        self.readout = readout


@storable
class KIIIClassifier(FeatureClassifier, _TablePredictor):
    """A classifier for (samples, features) tables in any units, and for images.

    The columns are scaled in several ways into the range where the network is damped. Each way
    has its own network, whose mean M1 activities are the features.

    Args:
        readout: A scikit-learn estimator to fit to the features. None is the built-in blend of
            kernel ridge regressions, which tunes itself and is the only one that can be saved.
        image_shape: (height, width) or (colours, height, width), if each row is a flattened image.
            Its lowest 10 x 10 DCT coefficients then take the place of the pixels.
        invariant: Scale all columns alike and pool over the channels, in float64, so that no
            permutation of the columns changes the result.
        duration: How long each row is held on the receptors, in ms.
        bypass: Leave out the network and keep all else: the control for what it adds.
        device: Where the network and the built-in read-out run.
        random_state: Picks the rows that stand for a table of more than 1,200.
    """

    @staticmethod
    def paper(method: Method = "cepstrum_svm", **options: Any) -> PaperClassifier:
        """The paper's classifier: "sd", "cepstrum" or "cepstrum_svm". See `PaperClassifier`."""
        return PaperClassifier(method, **options)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the scalings and the read-out."""
        self._fit_classes(*validate_data(self, X, y))
        return self


@storable
class KIIIRegressor(RegressorMixin, _TablePredictor):
    """A regressor for one or more quantities, such as concentrations.

    It works as `KIIIClassifier` does, and takes the same arguments.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the scalings and the read-out."""
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True)
        y = y.astype(np.float64)
        size = np.abs(y).max(0) + 1e-290  # Dividing by it keeps the squares finite.
        self.centre_ = np.asarray((y / size).mean(0) * size)
        self.spread_ = np.asarray((y / size).std(0) * size + 1e-290)
        targets = ((y - self.centre_) / self.spread_).reshape(len(y), -1)
        leading = np.linalg.svd(targets, full_matrices=False)[2][0]
        values = targets @ (leading * np.sign(leading[0] or 1))
        edges = np.quantile(values, np.linspace(0, 1, min(_BANDS, len(y) // 5 + 1) + 1)[1:-1])
        self._fit(X, y, np.digitize(values, edges), lambda rows: self._tensor(targets[rows]))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The estimate for each sample."""
        return self._read(
            X, "predict", lambda y: y.reshape(-1, *self.centre_.shape) * self.spread_ + self.centre_
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@storable
class KIIITransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _TableModel):
    """The network's features of a table, of about unit variance, for any estimator to follow.

    It gives those views of `KIIIClassifier` that need no labels, and takes the same arguments
    but for the read-out.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the scalings."""
        X, random = validate_data(self, X), check_random_state(self.random_state)
        self.__dict__.pop("n_features_out_", None)
        self.n_views_ = len(self._fit_views(X, random.permutation(len(X)), None, random))
        self.n_features_out_ = self._joined(X[:1]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(samples, ``n_features_out_``) features."""
        return np.vstack(self._blocks(self._validated(X), self._joined))

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_out_")
