"""Estimators for multichannel series of unequal length."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn import base
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
)
from torch import Tensor

from kiii_torch.estimators.banks import SeriesEncoder
from kiii_torch.estimators.kernels import Kernel
from kiii_torch.estimators.model import FITTED, Classifier, Model, Predictor, Transformer
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.novelty import ClassGaussians
from kiii_torch.estimators.pooling import PLANES
from kiii_torch.estimators.recordings import recordings
from kiii_torch.estimators.rows import SAMPLE_ROWS, row_weights, training_rows
from kiii_torch.estimators.streaming import SeriesNetwork
from kiii_torch.estimators.tensors import BLOCK, float64_device, tensor
from kiii_torch.precision import full_precision
from kiii_torch.wiring import Wiring
from kiii_torch.wiring.lower import KII_WIRING

UNIT_WIRING = replace(KII_WIRING, links=[x for x in KII_WIRING.links if x.kind == "direct"])
"""A KII in each channel, with no links between the channels."""

UNIT_PARAMS = {"q": 1.0, "k": 1.0, "w_mm": 0.1, "w_mg": -1.0, "w_gm": 1.0, "w_gg": -0.5}
"""The changes to Table I that make each KII a damped resonator, stable under every input."""


@dataclass(eq=False, repr=False, kw_only=True)
class _SeriesModel(Model):
    rest: float = 0.0
    gain: float = 1.0
    dt: float = 1.0

    _default_network: ClassVar[tuple[Wiring, dict[str, float]]] = UNIT_WIRING, UNIT_PARAMS

    def _training_series(self, X: Any) -> np.ndarray:
        self._reset()
        series, names = recordings(X)
        longest, self.n_features_in_ = max(map(len, series)), series[0].shape[1]
        if names:
            self.feature_names_in_ = np.array(names, object)
        if self.n_features_in_ > 10 * longest or longest == 1:
            problem = (
                f"The series have {self.n_features_in_} channels and at most {longest} frames. X "
                "should be (samples, time, channels): if time is last, use X.swapaxes(1, 2)."
            )
            if longest == 1:
                raise ValueError(f"{problem} For a table, use KIIIClassifier.")
            warnings.warn(problem, stacklevel=3)
        return series

    def _fit_steps(self, series: np.ndarray, numbers: np.ndarray, groups: np.ndarray) -> Tensor:
        """Fit the first two steps to some series, whatever their order, and give their features."""
        network, random = self._network(), check_random_state(self.random_state)
        order = np.lexsort([numbers, np.array([one[0, 0] for one in series[numbers]])])
        order = order[random.permutation(len(order))]
        series, device = series[numbers[order]], float64_device(self.device)
        self.encoder_ = SeriesEncoder.fit(series, groups[order], device, random)
        self.network_, x = SeriesNetwork.fit(
            self.encoder_, series, network, self.dt, device, random
        )
        return x[order.argsort()]

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        series = recordings(X, getattr(self, "feature_names_in_", None))[0]
        if series[0].shape[1] != self.n_features_in_:
            raise ValueError(
                f"The model was fitted to {self.n_features_in_} channels, but series 0 has "
                f"(time, channels) = {series[0].shape}. A single series goes in a list."
            )
        return series

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


@dataclass(eq=False, repr=False)
class _SeriesPredictor(_SeriesModel, Predictor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the scalings and the read-out.

        Args:
            X: The series, in any form that `KIIISeriesTransformer` takes.
            y: The label, or the quantities, of each series.
            sample_weight: (samples,). A weight of 2 counts a series twice.
        """
        series = self._training_series(X)
        y = self._targets(series, y)
        rows = training_rows(self, series, y, sample_weight)
        with full_precision(float64_device(self.device)):
            sample = self._fit_steps(series, rows.numbers[:SAMPLE_ROWS], rows.groups)
            if self.readout is None:
                readout = self._new_readout(self._kernels())
                choice = readout._tune(rows, lambda count: sample[:count])
                readout._solve(rows, choice, sample, partial(self._features_of, series))
            else:
                readout = self._fit_given_readout(series, y, sample_weight)
            self._set_readout(readout, y)
            if isinstance(self, Classifier):
                terms = self.readout_.regressions_ if self.readout is None else []
                main = max(terms, key=lambda term: term.share).kernel if terms else Kernel("cosine")
                self._fit_novelty(main, sample, rows.groups, rows.weights)
        return self

    def _targets(self, series: np.ndarray, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but y is None.")
        y = check_array(y, dtype=None, ensure_2d=False, input_name="y", estimator=self)
        check_consistent_length(series, y)
        return column_or_1d(y, warn=True) if base.is_classifier(self) else y

    def _kernels(self) -> list[Kernel]:
        """Linear kernels on up to four ranges of the features, whose order `SeriesNetwork` gives.

        The ranges are all features, those without the onset units, the shape units' proportions of
        time, and the level units' proportions of time.
        """
        shape: Literal["cosine", "linear"] = "cosine" if base.is_classifier(self) else "linear"
        *_, level, onset = (PLANES * len(bank.speeds) for bank in self.encoder_.banks)
        width = self.network_.width
        spans = [(0, width), (onset, width - onset), (onset + level, width // 2)]
        spans += [(onset, onset + level)] * self.encoder_.banks[-2].compares_channels
        return [Kernel(shape, start=start, stop=stop) for start, stop in spans]


@stored("series classifier", fitted=FITTED)
@dataclass(eq=False, repr=False)
class KIIISeriesClassifier(_SeriesPredictor, Classifier):
    """A classifier for (samples, time, channels) series in any units.

    It is a `KIIISeriesTransformer` followed by a read-out. It takes the transformer's forms of X,
    all of its arguments, and those below.

    Args:
        readout: A scikit-learn estimator to fit to the features. None uses a `ReadoutClassifier`
            with linear kernels, which tunes itself and can be saved.
        class_weight: A dict from class to weight, or "balanced".
        false_alarms: The share of familiar series that may lie above ``novelty_threshold_``.

    Attributes:
        encoder_: Maps series to the signals of each bank of units.
        network_: Maps those signals to a tensor of features.
        readout_: The fitted read-out.
        classes_: The labels.
        novelty_threshold_: A series whose `novelty` is higher is unlike the training data.
        n_features_in_: The number of channels.
        feature_names_in_: The names of the channels, if the series were DataFrames.

    Example:
        >>> tones = [np.sin(pitch * np.arange(60)) for pitch in (0.3, 0.32, 0.9, 0.95, 0.92)]
        >>> model = KIIISeriesClassifier().fit(tones[:4], ["low", "low", "high", "high"])
        >>> model.predict(tones[4:]).tolist()
        ['high']
    """

    @available_if(lambda self: self.readout is None)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more series, of new classes or of old ones, without the earlier series.

        The first call is `fit`. Later ones keep the features and ``novelty_threshold_`` as they
        are, and update the read-out.

        Args:
            X: The series, in any form that `fit` takes.
            y: The label of each.
            classes: Ignored. scikit-learn passes it, but classes need not be announced here.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        series = self._validated(X)
        y = self._targets(series, y)
        with full_precision(float64_device(self.device)):
            for rows in np.array_split(range(len(y)), -(-len(y) // BLOCK)):
                self._add(self._class_gaussians(), self._features(series[rows]), y[rows])
        return self

    def _add(self, old: ClassGaussians, new: Tensor, y: np.ndarray) -> None:
        """Add the features of new series to the read-out and to the class Gaussians.

        Pseudo-samples with the old classes' means and covariance take the old series' place.
        """
        labels = unique_labels(self.classes_, y).astype(np.result_type(self.classes_, y))
        random = check_random_state(self.random_state)
        pseudo_samples, codes, counts = old.pseudo_samples(random)
        every = np.concatenate([self.classes_[codes], y])
        added = row_weights(self, every, None)
        weights = tensor(np.r_[counts, added[len(codes) :] / added.mean()], new.device)
        x = torch.cat([new.new_tensor(pseudo_samples), old.kernel.normalised(new, new)])
        self.readout_._update(x, y, labels, weights)
        order = random.permutation(len(x))
        groups = tensor(labels.searchsorted(every), x.device).long()
        largest = max(old.largest, float(new.norm(dim=1).max()))
        self.gaussians_ = ClassGaussians.fit(
            old.kernel, x[order], groups[order], weights[order], largest
        )
        self.classes_ = labels


@stored("series regressor", fitted=FITTED)
class KIIISeriesRegressor(base.MultiOutputMixin, base.RegressorMixin, _SeriesPredictor):
    """A regressor from series to one or more quantities, such as concentrations.

    It takes the forms of X and the arguments of `KIIISeriesClassifier`, except for `class_weight`
    and `false_alarms`.

    Attributes:
        encoder_: Maps series to the signals of each bank of units.
        network_: Maps those signals to a tensor of features.
        readout_: The fitted read-out, by default a `ReadoutRegressor` with linear kernels.
        n_features_in_: The number of channels.
        feature_names_in_: The names of the channels, if the series were DataFrames.

    Example:
        >>> pitches = np.linspace(0.2, 1.0, 20)
        >>> model = KIIISeriesRegressor().fit(np.sin(pitches[:, None] * np.arange(60)), pitches)
        >>> model.predict([np.sin(0.5 * np.arange(60))]).round(1)
        array([0.5])
    """


@stored("series transformer", fitted=FITTED)
class KIIISeriesTransformer(Transformer, _SeriesModel):
    """Standardised features of (samples, time, channels) series in any units.

    X may also be a list of (time, channels) arrays or DataFrames of unequal length, or be padded at
    the end with NaN. One channel needs no axis. Short gaps of NaN are interpolated.

    Each series drives banks of resonant filters at many time scales. Each filter, called a unit, is
    a damped KII set. The features are statistics over time of the units' states.

    Args:
        params: Changes to the units' parameters, such as ``{"w_mg": -1.2}``. Each unit's rates are
            multiplied by its own speed.
        wiring: The `Wiring` of another K-set, which gets a channel for each unit.
        rest: The receptor input for a signal of 0.
        gain: The change of that input for a signal of one standard deviation.
        max_step: The longest step of the integration, in ms.
        bypass: Leave out the network and keep all else, to measure what the network adds.
        device: The torch device that computes the features, such as "cpu" or "cuda".
        random_state: Seeds the choice of each unit's input channels, and of the statistics.
        dt: How long a frame lasts for the network, in ms.

    Attributes:
        encoder_: Maps series to the signals of each bank of units.
        network_: Maps those signals to a tensor of features.
        n_features_in_: The number of channels.
        feature_names_in_: The names of the channels, if the series were DataFrames.

    Example:
        >>> series = [np.sin(0.3 * np.arange(length)) for length in (40, 55, 70)]
        >>> KIIISeriesTransformer().fit_transform(series).shape
        (3, 2560)
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the scalings from the series in X. y is ignored."""
        series = self._training_series(X)
        numbers = check_random_state(self.random_state).permutation(len(series))
        with full_precision(float64_device(self.device)):
            self._fit_steps(series, numbers[:SAMPLE_ROWS], np.zeros_like(numbers))
        return self
