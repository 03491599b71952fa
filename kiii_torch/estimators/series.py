"""A classifier for multichannel series of unequal length."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.bank import Bank, Batch
from kiii_torch.estimators.base import FeatureClassifier
from kiii_torch.estimators.circuit import Circuit
from kiii_torch.estimators.modelfile import storable
from kiii_torch.estimators.readout import TRIAL_ROWS, Sample
from kiii_torch.estimators.recordings import recordings
from kiii_torch.estimators.ridge import Kernel
from kiii_torch.estimators.steps import Scale
from kiii_torch.wiring import KIIIParams

O = dict(
    rest=-0.35,
    gain=0.11,
    dt=2.0,
    lead=2,
    taps=11,
    n=8,
    H=1536,
    HL=1024,
    banks=10,
    lb=4,
    minf=32,
    lf=128,
    drive=3.0,
    ld=1.0,
    sparse=3,
    sq=0,
    wl=False,
    top=1.0,
    r1=0.3,
    r2=0.1,
    over=1,
    floor=0.01,
)
_BATCH_VALUES = 2**22


@storable
class KIIISeriesClassifier(FeatureClassifier):
    """A classifier for (samples, time, channels) series in any units.

    X may also be a list of (time, channels) arrays of unequal length, or be padded at the end with
    NaN. One channel needs no axis. Each series streams through networks that hear it at several
    time scales, and every feature is a share of the time that one spends in a region of its states.

    Args:
        readout: A scikit-learn classifier to fit to the features. None is the built-in blend of
            kernel ridge regressions, which tunes itself and is the only one that can be saved.
        bypass: Leave out the networks and keep all else: the control for what they add.
        device: Where the networks and the built-in read-out run.
        random_state: Draws the filters and the regions.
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
        self.n_features_in_ = series[0].shape[1]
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
        few = X[order[:256]]
        frames = np.concatenate([one[random.randint(len(one), size=16)] for one in few])
        self.channels_ = Scale.standard(self._tensor(frames), limit=100.0)
        length = float(np.median([len(one) for one in few]))
        most = max(16, _BATCH_VALUES // self.n_features_in_ // len(few))
        most = max(most, 4096)
        starts = [random.randint(max(1, len(one) - most + 1)) for one in few]
        batch = self._batch([one[start : start + most] for one, start in zip(few, starts)])
        circuit = Circuit(KIIIParams(), O["rest"], O["gain"], O["dt"], bool(self.bypass))
        C = self.n_features_in_
        n = min(32, O["n"] + 2 * (C - 1))
        taps = O["taps"]
        self.banks_ = []
        sizes = []
        for level in (0, 1):
            count = O["lb"] if level else O["banks"]
            ds = (
                np.geomspace(1, max(1, O["top"] * length / (taps - 1) / (1 + level)), count)
                .round()
                .astype(int)
            )
            ds = np.unique(ds)
            ds = np.resize(ds, max(len(ds), min(count, 3 if C == 1 else 4)))
            H = (O["HL"] if level else O["H"]) // len(ds)
            sizes.append(H * len(ds))
            for d in ds.tolist():
                s = max(1, min(d // O["over"], int(length // O["minf"])))
                if level:
                    s = max(s, int(length // O["lf"]))
                r = max(1, round(d / s))
                if d > s:
                    s = round(d / r)
                mix = random.randn(n, C) * (
                    random.rand(n, C).argsort(1)
                    < 1 + (random.rand(n, 1) ** 2 * min(C, 2)).astype(int)
                )
                w = random.randn(n, taps)
                if not level:
                    w -= w.mean(1, keepdims=True)
                planes = random.randn(n + 1, H)
                planes[:-1] *= random.rand(n, H).argsort(0) <= random.randint(O["sparse"], size=H)
                bank = Bank(circuit, O["dt"], O["lead"], s, r, mix, w, np.zeros(n), planes)
                self.banks_.append(
                    bank.fitted(
                        batch, O["ld"] if level else O["drive"], O["wl"] or not level, random
                    )
                )
        raw = torch.cat(self._blocks(X[order[:TRIAL_ROWS]], self._shares))
        sd, mean = torch.std_mean(raw, 0, correction=0)
        self.scale_ = Scale(mean.numpy(), (1 / (sd + O["floor"] * sd.mean() + 1e-9)).numpy(), 6.0)
        a, b = sizes[0], sum(sizes)
        kernels = [Kernel("gauss", O["r1"], span) for span in [(0, a), (a, b), (0, b)]] + [
            Kernel("gauss", O["r2"], (0, 2 * b))
        ]
        return [Sample(self.scale_(raw), kernels)]

    def _features(self, X: np.ndarray, view: int) -> Tensor:
        return self.scale_(self._shares(X))

    def _shares(self, series: np.ndarray) -> Tensor:
        lengths = np.array([len(one) for one in series])
        groups = list(_of_like_length(lengths, _BATCH_VALUES // self.n_features_in_))
        batches = (self._batch(series[rows]) for rows in groups)
        shares = torch.cat(
            [torch.cat([bank(batch) for bank in self.banks_], 2) for batch in batches]
        )
        if O["sq"]:
            shares[:, 0] = torch.asin((2 * shares[:, 0] - 1).clamp(-1, 1))
        return shares.flatten(1)[np.concatenate(groups).argsort()]

    def _batch(self, series: Any) -> Batch:
        return Batch.of(series, self.channels_, arguments.device(self.device))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _of_like_length(lengths: np.ndarray, frames: int) -> Iterator[np.ndarray]:
    """Groups of row numbers, each of about `frames` at most, that waste little on padding."""
    rest = np.argsort(-lengths, kind="stable")
    while len(rest):
        padded = lengths[rest[0]] * np.arange(1, len(rest) + 1)
        fits = (padded <= frames) & (padded <= 1.3 * lengths[rest].cumsum() + 10_000)
        group, rest = np.split(rest, [max(1, fits.sum())])
        yield group
