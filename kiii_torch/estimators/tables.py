"""Estimators for tables, and for images as rows of pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn import base
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data
from torch import Tensor

from kiii_torch.estimators.encoder import TableEncoder
from kiii_torch.estimators.images import KEEP, ImageCoefficients
from kiii_torch.estimators.kernels import Kernel, working_columns
from kiii_torch.estimators.model import FITTED, Classifier, Model, Predictor, Transformer
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import TableNetwork
from kiii_torch.estimators.paper import Method, PaperClassifier
from kiii_torch.estimators.rows import SAMPLE_ROWS, TrainingRows, training_rows
from kiii_torch.estimators.scalers import apply_steps
from kiii_torch.estimators.tensors import float64_device, tensor
from kiii_torch.precision import full_precision

_SAMPLE_VALUES = 2**22  # The scalings are learned from at most this many values.
_ORDER_STATISTICS = 64  # The most features of an invariant model


@dataclass(eq=False, repr=False, kw_only=True)
class _TableModel(Model):
    image_shape: tuple[int, ...] | None = None
    keep: int = KEEP
    invariant: bool = False
    duration: float = 16.0

    def _unscaled_network(self) -> TableNetwork:
        pooled = min(self.n_features_in_, _ORDER_STATISTICS) if self.invariant else 0
        return TableNetwork(self._network(), self.duration, pooled=pooled)

    def _fit_encoder(
        self, X: np.ndarray, numbers: np.ndarray, groups: np.ndarray | None
    ) -> tuple[list[Tensor], list[list[Kernel]]]:
        """Fit the encoder to the leading rows. Returns each view's signals and suitable kernels."""
        invariant, steps = bool(self.invariant), []
        count = min(SAMPLE_ROWS, max(256, _SAMPLE_VALUES // X.shape[1]))
        if self.image_shape is not None:
            if invariant:
                raise ValueError("invariant=True pools over the pixels. Leave out image_shape.")
            steps = [ImageCoefficients.fit(self.image_shape, X.shape[1], self.keep)]
            count = SAMPLE_ROWS  # Only the few coefficients of each image are held.
        sample = numbers[:count]
        x = self._in_blocks(lambda i: apply_steps(steps, tensor(X[i], self.device)), sample)
        known = None if groups is None else tensor(groups[:count], self.device).long()
        self.encoder_, signals, kernels = TableEncoder.fit(x, known, steps, invariant)
        return signals, kernels

    def _fit_network(self, signals: list[Tensor]) -> Tensor:
        """Fit the network's scales to the signals of all views, and return their features."""
        network = self._unscaled_network()
        self.network_, features = network.fit_scales([network.response(x) for x in signals])
        return features


@dataclass(eq=False, repr=False)
class _TablePredictor(_TableModel, Predictor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the scalings and the read-out.

        Args:
            X: (samples, features), as an array or a DataFrame.
            y: The label, or the quantities, of each sample.
            sample_weight: (samples,). A weight of 2 counts a sample twice.
        """
        self._reset()
        X, y = validate_data(self, X, y, multi_output=base.is_regressor(self))
        rows = training_rows(self, X, y, sample_weight)
        with full_precision(float64_device(self.device)):
            signals, kernels = self._fit_encoder(X, rows.numbers, rows.groups)
            if self.readout is None:
                readout, sample = self._fit_blend(X, rows, signals, kernels)
            else:
                sample = self._fit_network(signals)
                readout = self._fit_given_readout(X, y, sample_weight)
            self._set_readout(readout, y)
            if isinstance(self, Classifier):
                groups = _merge_small_classes(rows.groups[: len(sample)])
                kernel = Kernel("linear")
                self._fit_novelty(kernel, working_columns(kernel, sample), groups, rows.weights)
        return self

    def _fit_blend(
        self, X: np.ndarray, rows: TrainingRows, signals: list[Tensor], kernels: list[list[Kernel]]
    ) -> tuple[Any, Tensor]:
        """The built-in read-out, and the features of the leading rows.

        Only the rows that tune the read-out run through the network in every view. The views that
        it does not choose are then dropped, but for the first, which `novelty` needs.
        """
        network, views = self._unscaled_network(), range(len(signals))
        responses = [x.new_empty(0, network.pooled or x.shape[1]) for x in signals]

        def leading(count: int, views: Sequence[int] = views) -> Tensor:
            """The features of so many rows in those views. No row runs through a network twice."""
            for view in views:
                if len(more := signals[view][len(responses[view]) : count]):
                    responses[view] = torch.cat([responses[view], network.response(more)])
            self.network_, features = network.fit_scales([responses[view] for view in views])
            return features

        def placed(kernel: Kernel, view: int, views: Sequence[int]) -> Kernel:
            """The kernel on one view's features, when those of `views` lie side by side."""
            start = sum(responses[other].shape[1] for other in views if other < view)
            return replace(kernel, start=start, stop=start + responses[view].shape[1])

        view_of = {placed(kernel, view, views): view for view in views for kernel in kernels[view]}
        readout = self._new_readout(list(view_of))
        choice = readout._tune(rows, leading)

        used = {view_of[term.kernel] for term in choice.terms}
        kept = sorted(used | {0} if base.is_classifier(self) else used)
        readout.kernels = [placed(t.kernel, view_of[t.kernel], kept) for t in choice.terms]
        terms = [t._replace(kernel=kernel) for t, kernel in zip(choice.terms, readout.kernels)]
        self.encoder_ = replace(self.encoder_, views=[self.encoder_.views[view] for view in kept])
        sample = leading(SAMPLE_ROWS, kept)
        readout._solve(rows, choice._replace(terms=terms), sample, partial(self._features_of, X))
        return readout, sample


def _merge_small_classes(groups: np.ndarray) -> np.ndarray:
    """Merge the smallest classes, so that no mean is taken over fewer than four rows."""
    counts = np.bincount(groups)
    order = np.argsort(counts, kind="stable")
    needed = 1 + counts[order].cumsum().searchsorted(4)
    merged = np.isin(groups, order[: max(needed, np.sum(counts < 4))])
    return np.unique(np.where(merged, -1, groups), return_inverse=True)[1]


@stored("table classifier", fitted=FITTED)
@dataclass(eq=False, repr=False)
class KIIIClassifier(Classifier, _TablePredictor):
    """A classifier for (samples, features) tables in any units, and for images.

    The encoder scales the columns in several ways, called views. Each view has its own network,
    with a channel for each column. A row is held on the receptors, and each channel's mean M1
    activity goes to the read-out.

    Args:
        readout: A scikit-learn estimator to fit to the features. None uses `ReadoutClassifier`,
            which tunes itself and can be saved.
        params: A `KIIIParams`, or a dict of changes to the default parameters, which are those of
            Table I in Obayashi et al. (2016). An example is ``{"w_mg": -1.5}``.
        wiring: The `Wiring` of another K-set. `params` must then give any values that the KIII
            lacks.
        rest: The receptor input for an average value. From -1 to 0, the KIII is damped.
        gain: The change of that input for one standard deviation.
        max_step: The longest step of the integration, in ms.
        bypass: Leave out the network and keep all else, to measure what the network adds.
        device: The torch device for the network and the built-in read-out, such as "cuda".
        random_state: Seeds the read-out's centres, and the sample of rows that tunes it.
        image_shape: (height, width) or (colours, height, width), if each row is a flattened image.
        keep: How many of an image's lowest DCT coefficients, along each axis, replace its pixels.
        invariant: Scale all columns alike and pool over the channels, in float64, so that no
            permutation of the columns changes the result.
        duration: How long each row is held on the receptors, in ms.
        class_weight: A dict from class to weight, or "balanced".
        false_alarms: The share of familiar samples that may lie above ``novelty_threshold_``.

    Attributes:
        encoder_: Maps rows to a tensor of signals for each view.
        network_: Maps those signals to a tensor of features.
        readout_: The fitted read-out.
        classes_: The labels.
        novelty_threshold_: A sample whose `novelty` is higher is unlike the training data.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X was a DataFrame.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> KIIIClassifier().fit(X[::2], y[::2]).predict(X[[1, 51, 101]])
        array([0, 1, 2])
    """

    @staticmethod
    def paper(method: Method = "cepstrum_svm", **options: Any) -> PaperClassifier:
        """The classifier of Obayashi et al. (2016).

        Args:
            method: "sd", "cepstrum" or "cepstrum_svm".
            **options: The other arguments of `PaperClassifier`.
        """
        return PaperClassifier(method, **options)


@stored("table regressor", fitted=FITTED)
class KIIIRegressor(base.MultiOutputMixin, base.RegressorMixin, _TablePredictor):
    """A regressor for one or more quantities, such as concentrations.

    It works as `KIIIClassifier` does, with bands of the target in place of classes. It takes the
    same arguments, except for `class_weight` and `false_alarms`.

    Attributes:
        encoder_: Maps rows to a tensor of signals for each view.
        network_: Maps those signals to a tensor of features.
        readout_: The fitted read-out, by default a `ReadoutRegressor`.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X was a DataFrame.

    Example:
        >>> X = np.random.default_rng(0).uniform(0, 2, (100, 2))
        >>> KIIIRegressor().fit(X, X[:, 0] * X[:, 1]).predict([[1.5, 1.0]]).round(1)
        array([1.5])
    """


@stored("table transformer", fitted=FITTED)
class KIIITransformer(Transformer, _TableModel):
    """The network's features of a table, of about unit variance, for any estimator to follow.

    It is `KIIIClassifier` without the read-out, and with only the views that need no labels. It
    takes the same arguments, except for `readout`, `class_weight` and `false_alarms`.

    Attributes:
        encoder_: Maps rows to a tensor of signals for each view.
        network_: Maps those signals to a tensor of features.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X was a DataFrame.

    Example:
        >>> KIIITransformer().fit_transform(np.random.default_rng(0).normal(size=(50, 4))).shape
        (50, 20)
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the scalings from the (samples, features) X. y is ignored."""
        self._reset()
        X = validate_data(self, X)
        numbers = check_random_state(self.random_state).permutation(len(X))
        with full_precision(float64_device(self.device)):
            self._fit_network(self._fit_encoder(X, numbers, None)[0])
        return self
