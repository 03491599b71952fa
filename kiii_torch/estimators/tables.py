"""Estimators for tables, and for images as rows of pixels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn import base
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data
from torch import Tensor

from kiii_torch.estimators.encoder import TableEncoder
from kiii_torch.estimators.images import KEEP, Coefficients
from kiii_torch.estimators.model import STEPS, Classifier, Model, Predictor, Transformer
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import HeldResponse
from kiii_torch.estimators.paper import Method, PaperClassifier
from kiii_torch.estimators.readout import SAMPLE_ROWS
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.rows import training_rows
from kiii_torch.estimators.steps import through
from kiii_torch.estimators.tensors import float64_device, tensor
from kiii_torch.precision import full_precision

_SAMPLE_VALUES = 2**22  # The most that the scalings are learned from


@dataclass(eq=False, repr=False, kw_only=True)
class _TableModel(Model):
    image_shape: tuple[int, ...] | None = None
    keep: int = KEEP
    invariant: bool = False
    duration: float = 16.0

    def _fit_steps(
        self, X: np.ndarray, numbers: np.ndarray, groups: np.ndarray | None
    ) -> tuple[list[Kernel], Tensor]:
        """Fit the first two steps to the leading rows. Returns kernels and those rows' features."""
        network, invariant, front = self._network(), bool(self.invariant), []
        if self.image_shape is not None:
            if invariant:
                raise ValueError("invariant=True pools over the pixels. Leave out image_shape.")
            front = [Coefficients.fit(self.image_shape, X.shape[1], self.keep)]
        count = SAMPLE_ROWS if front else min(SAMPLE_ROWS, max(256, _SAMPLE_VALUES // X.shape[1]))
        x = self._in_blocks(lambda i: through(front, tensor(X[i], self.device)), numbers[:count])
        known = None if groups is None else tensor(groups[:count], self.device).long()
        self.encoder_, signals, kernels = TableEncoder.fit(x, known, front, invariant)
        self.network_, sample = HeldResponse.fit(signals, network, self.duration, invariant)
        return kernels, sample


@dataclass(eq=False, repr=False)
class _TablePredictor(_TableModel, Predictor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the scalings and the read-out. A weight of 2 counts a row twice."""
        self._forget()
        X, y = validate_data(self, X, y, multi_output=base.is_regressor(self))
        rows = training_rows(self, X, y, sample_weight)
        with full_precision(float64_device(self.device)):
            kernels, sample = self._fit_steps(X, rows.numbers, rows.groups)
            self._fit_readout(X, y, sample_weight, rows, kernels, sample)
            if self.readout is None:
                sample = self._drop_unused_views(sample)
            if isinstance(self, Classifier):
                groups = _pooled(rows.groups[: len(sample)])
                self._fit_novelty(Kernel("linear"), sample, groups, rows.weights)
        return self

    def _drop_unused_views(self, sample: Tensor) -> Tensor:
        """Keep the views that the read-out chose, and the first for `novelty`. Cut `sample` too."""
        terms, scales = self.readout_.regressions_, self.network_.scales
        starts = np.cumsum([0, *(len(scale.centre) for scale in scales)]).tolist()
        used = sorted(
            {starts.index(term.kernel.start) for term in terms}
            | ({0} if base.is_classifier(self) else set())
        )
        ends = np.cumsum([0, *(len(scales[view].centre) for view in used)]).tolist()
        for index, term in enumerate(terms):
            at = used.index(starts.index(term.kernel.start))
            kernel = replace(term.kernel, start=ends[at], stop=ends[at + 1])
            terms[index] = term._replace(kernel=kernel)
        self.encoder_ = replace(self.encoder_, views=[self.encoder_.views[view] for view in used])
        self.network_ = replace(self.network_, scales=[scales[view] for view in used])
        self.readout_.kernels, self.readout_.n_features_in_ = [t.kernel for t in terms], ends[-1]
        return torch.cat([sample[:, starts[view] : starts[view + 1]] for view in used], 1)


def _pooled(groups: np.ndarray) -> np.ndarray:
    """Merge the smallest classes, so that no mean is taken over fewer than four rows."""
    counts = np.bincount(groups)
    order = np.argsort(counts, kind="stable")
    needed = 1 + counts[order].cumsum().searchsorted(4)
    merged = np.isin(groups, order[: max(needed, np.sum(counts < 4))])
    return np.unique(np.where(merged, -1, groups), return_inverse=True)[1]


@stored("table classifier", fitted=STEPS)
@dataclass(eq=False, repr=False)
class KIIIClassifier(Classifier, _TablePredictor):
    """A classifier for (samples, features) tables in any units, and for images.

    The encoder scales the columns in several ways. Each way has its own network, whose mean M1
    activities go to the read-out: ``KIIIClassifier().fit(X, y).predict_proba(X_new)``.

    Args:
        readout: A scikit-learn estimator to fit to the features. None is `ReadoutClassifier`,
            which tunes itself and can be saved.
        params: A `KIIIParams`, or a dict of changes to Table I, such as ``{"w_mg": -1.5}``.
        wiring: Another K-set's `Wiring`. `params` must then give the values that Table I lacks.
        rest: The receptor input for an average value. From -1 to 0, the KIII is damped.
        gain: The change of that input for one SD.
        max_step: The longest step of the integration, in ms.
        bypass: Leave out the network and keep all else: the control for what it adds.
        device: Where the network and the built-in read-out run.
        random_state: Draws the read-out's centres, and picks the rows that stand for a large table.
        image_shape: (height, width) or (colours, height, width), if each row is a flattened image.
        keep: How many of an image's lowest DCT coefficients, along each axis, replace its pixels.
        invariant: Scale all columns alike and pool over the channels, in float64, so that no
            permutation of the columns changes the result.
        duration: How long each row is held on the receptors, in ms.
        class_weight: A dict from class to weight, or "balanced".
        false_alarms: The share of familiar samples that may lie above ``novelty_threshold_``.

    Attributes:
        encoder_: Maps rows to a tensor of signals for each view.
        network_: Maps those to a tensor of features.
        readout_: The fitted read-out.
        classes_: The labels.
        novelty_threshold_: A sample whose `novelty` is higher is unlike the training data.
    """

    @staticmethod
    def paper(method: Method = "cepstrum_svm", **options: Any) -> PaperClassifier:
        """The paper's classifier: "sd", "cepstrum" or "cepstrum_svm". See `PaperClassifier`."""
        return PaperClassifier(method, **options)


@stored("table regressor", fitted=STEPS)
class KIIIRegressor(base.MultiOutputMixin, base.RegressorMixin, _TablePredictor):
    """A regressor for one or more quantities, such as concentrations.

    It has the arguments and steps of `KIIIClassifier`, but no classes.
    """


@stored("table transformer", fitted=STEPS)
class KIIITransformer(Transformer, _TableModel):
    """The network's features of a table, of about unit variance, for any estimator to follow.

    It is `KIIIClassifier` without the read-out, and with the views that need no labels.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the scalings."""
        self._forget()
        X = validate_data(self, X)
        with full_precision(float64_device(self.device)):
            self._fit_steps(X, check_random_state(self.random_state).permutation(len(X)), None)
        return self
