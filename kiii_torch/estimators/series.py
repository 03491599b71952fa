"""A classifier for multichannel series of unequal length."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.base import FeatureClassifier
from kiii_torch.estimators.design import draw_banks
from kiii_torch.estimators.modelfile import storable
from kiii_torch.estimators.readout import TRIAL_ROWS, Sample
from kiii_torch.estimators.recordings import Batch, of_like_length, recordings
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.steps import Scale, array
from kiii_torch.features.statistics import mean_and_sd

_FIT_SERIES, _FIT_FRAMES = 256, 256  # What the scaling of the channels is learned from
_RATES = 0.4, 0.8, 0.6, 0.15
_FLAT = 0.002  # A feature that varies less is mostly counting noise, and is not magnified.
_BATCH_VALUES = 2**22


@storable
class KIIISeriesClassifier(FeatureClassifier):
    """A classifier for (samples, time, channels) series in any units.

    X may also be a list of (time, channels) arrays of unequal length, or be padded at the end with
    NaN. One channel needs no axis. Each series streams through networks that hear it at several
    time scales, and every feature is a statistic of their M1 activities.

    Args:
        readout: A scikit-learn classifier to fit to the features. None is the built-in blend of
            kernel ridge regressions, which tunes itself and is the only one that can be saved.
        bypass: Leave out the networks and keep all else: the control for what they add.
        device: Where the networks and the built-in read-out run.
        random_state: Draws the filters and the statistics.
    """

    def __init__(
        self,
        readout: Any = None,
        *,
        bypass: bool = False,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.readout = readout
        self.bypass = bypass
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the scalings and the read-out."""
        series, y = recordings(X), validate_data(self, y=y)
        check_consistent_length(series, y)
        longest, channels = max(map(len, series)), series[0].shape[1]
        if channels > 10 * longest or longest == 1:
            problem = (
                f"The series have {channels} channels and at most {longest} frames. X should be "
                "(samples, time, channels): if time is last, use X.swapaxes(1, 2)."
            )
            if longest == 1:
                raise ValueError(f"{problem} For a table, use KIIIClassifier.")
            warnings.warn(problem, stacklevel=2)
        self.n_features_in_ = channels
        self._fit_classes(series, y)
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

    def _fit_views(
        self, X: Any, order: np.ndarray, groups: np.ndarray, random: np.random.RandomState
    ) -> list[Sample]:
        fitting = _BATCH_VALUES // max(one.size for one in X)
        few = X[order[: min(_FIT_SERIES, max(8, fitting))]]
        frames = [
            one if len(one) <= _FIT_FRAMES else one[random.randint(len(one), size=_FIT_FRAMES)]
            for one in few
        ]
        self.channels_ = Scale.standard(self._tensor(np.concatenate(frames)), limit=100.0)
        length = float(np.median([len(one) for one in X]))
        shapes, levels = draw_banks(self._batch(few), length, bool(self.bypass), random)
        self.banks_ = shapes + levels

        summaries = torch.cat(self._blocks(X[order[:TRIAL_ROWS]], self._summaries))
        mean, sd = mean_and_sd(summaries)
        self.scale_ = Scale(array(mean), array(1 / (sd + _FLAT)), limit=6.0)
        # The kernels look at shapes, at levels, at both, and at both with their timing.
        middle = sum(2 * bank.axes + bank.planes.shape[1] for bank in shapes)
        end = middle + sum(bank.planes.shape[1] for bank in levels)
        spans = (0, middle), (middle, end), (0, end), (0, None)
        kernels = [Kernel("gauss", rate, span) for rate, span in zip(_RATES, spans)]
        return [Sample(self.scale_(summaries), kernels)]

    def _features(self, X: np.ndarray, view: int) -> Tensor:
        return self.scale_(self._summaries(X))

    def _summaries(self, series: np.ndarray) -> Tensor:
        """A row for each series: all banks' swings, then their shares, then their timings."""

        def summary(rows: np.ndarray) -> Tensor:
            batch = self._batch(series[rows])
            kinds = zip(*(bank(batch) for bank in self.banks_))
            return torch.cat([part for kind in kinds for part in kind], 1)

        lengths = np.array([len(one) for one in series])
        groups = list(of_like_length(lengths, _BATCH_VALUES // self.n_features_in_))
        return torch.cat([summary(rows) for rows in groups])[np.concatenate(groups).argsort()]

    def _batch(self, series: np.ndarray) -> Batch:
        return Batch.of(series, self.channels_, arguments.device(self.device))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
