"""A classifier for multichannel series of unequal length."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from kiii_torch.estimators.filters import SeriesEncoder
from kiii_torch.estimators.model import STEPS, Classifier
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.readout import TRIAL_ROWS
from kiii_torch.estimators.recordings import recordings
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.rows import training_rows
from kiii_torch.estimators.steps import Scale
from kiii_torch.estimators.streaming import StreamedResponse
from kiii_torch.estimators.tensors import array, float64_device
from kiii_torch.features.statistics import mean_and_sd
from kiii_torch.precision import full_precision

_RATES = 0.4, 0.8, 0.6, 0.15
_FLAT = 0.002  # A feature that varies less is mostly counting noise, and is not magnified.


@stored("series classifier", fitted=STEPS)
@dataclass(eq=False, repr=False)
class KIIISeriesClassifier(Classifier):
    """A classifier for (samples, time, channels) series in any units.

    X may also be a list of (time, channels) arrays of unequal length, or be padded at the end with
    NaN. One channel needs no axis. The encoder filters each series at several time scales, and
    every feature is a statistic of M1 in the networks that those signals stream through. The other
    arguments and the fitted attributes are those of `KIIIClassifier`.

    Args:
        rest: The receptor input for a signal of 0.
        gain: The most that a signal can change that input, either way.
        dt: How long a frame lasts for the network, in ms.
        random_state: Draws the filters, the statistics and the read-out's centres.
    """

    _: KW_ONLY
    rest: float = -0.35
    gain: float = 0.4
    max_step: float = 2.0
    dt: float = 2.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the scalings and the read-out. A weight of 2 counts a series twice."""
        self._forget()
        series, y = recordings(X), validate_data(self, y=y)
        check_consistent_length(series, y)
        longest, self.n_features_in_ = max(map(len, series)), series[0].shape[1]
        if self.n_features_in_ > 10 * longest or longest == 1:
            problem = (
                f"The series have {self.n_features_in_} channels and at most {longest} frames. X "
                "should be (samples, time, channels): if time is last, use X.swapaxes(1, 2)."
            )
            if longest == 1:
                raise ValueError(f"{problem} For a table, use KIIIClassifier.")
            warnings.warn(problem, stacklevel=2)

        rows = training_rows(self, series, y, sample_weight)
        network, random = self._network(), check_random_state(self.random_state)
        with full_precision(device := float64_device(self.device)):
            self.encoder_, signals = SeriesEncoder.fit(series[rows.numbers], device, random)
            response = StreamedResponse.fit(signals, network, self.dt, random)
            sample = response(self.encoder_(series[rows.numbers[:TRIAL_ROWS]], device))
            mean, sd = mean_and_sd(sample)
            scale = Scale(array(mean), array(1 / (sd + _FLAT)), limit=6.0)
            self.network_, sample = replace(response, scale=scale), scale(sample)
            self._fit_readout(series, y, sample_weight, rows, _kernels(response), sample)
        return self

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        series = recordings(X)
        if series[0].shape[1] != self.n_features_in_:
            raise ValueError(
                f"The model was fitted to {self.n_features_in_} channels, but series 0 has "
                f"(time, channels) = {series[0].shape}. A single series goes in a list."
            )
        return series

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _kernels(response: StreamedResponse) -> list[Kernel]:
    """Kernels on the features for shapes, for levels, for both, and for both with their timing."""
    middle = sum(2 * one.axes + one.normals.shape[1] for one in response.planes if one.axes)
    end = sum(2 * one.axes + one.normals.shape[1] for one in response.planes)
    spans = (0, middle), (middle, end), (0, end), (0, None)
    return [Kernel("gauss", rate, *span) for rate, span in zip(_RATES, spans)]
