"""The middle step of a series estimator: K-sets filter the signals, and statistics pool them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.banks import SeriesEncoder, Signal
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import MAX_DURATION, NetworkSpec
from kiii_torch.estimators.pooling import PLANES, pool
from kiii_torch.estimators.scalers import Scaler
from kiii_torch.estimators.tensors import array
from kiii_torch.features.statistics import mean_and_sd

_RUN_VALUES, _RUN_FRAMES = 3 * 2**18, 1024  # Samples x frames x units in one call of the network
_STATES = 256  # The planes are placed among this many states of each unit.
# The states come from this many series. Level units need more, as a level varies little within one.
_SERIES, _LEVEL_SERIES = 32, 256
_RAMP = 0.03  # In SDs: across this distance, a frame goes from below a plane to above it.
_FLAT = 0.002  # A feature that varies less is mostly noise, and is not magnified.

Groups = Iterable[tuple[np.ndarray, Iterable[Signal]]]


@stored("streamed response", "network dt normals scale")
@dataclass(frozen=True)
class SeriesNetwork:
    """From signals to features: two statistics of each of 16 random planes through each unit.

    A unit's state is a point whose coordinates are its nodes and its input. In a bank that compares
    channels, they are its own output and those of two neighbours. The point's height is its signed
    distance from a plane.

    The features are the proportions of time spent above the planes, from the last bank to the
    first, and then the roots of the greatest heights, from the first bank to the last.

    Attributes:
        network: Each bank runs through its own copy of it, with a channel for each unit.
        dt: How long a frame lasts at a speed of 1, in ms.
        normals: For each bank, (planes, coordinates + 1, units), with the planes' offsets last.
        scale: Unless None, it standardises the features.
    """

    network: NetworkSpec
    dt: float
    normals: Sequence[np.ndarray] = ()
    scale: Scaler | None = None

    def __post_init__(self) -> None:
        arguments.real("dt", self.dt, 0.01, MAX_DURATION)

    @classmethod
    def fit(
        cls,
        encoder: SeriesEncoder,
        series: np.ndarray,
        network: NetworkSpec,
        dt: float,
        device: torch.device,
        random: np.random.RandomState,
    ) -> tuple[Self, Tensor]:
        """The step for some shuffled series, and their features."""
        step, normals = cls(network, dt), dict[int, np.ndarray]()
        for compares, few in (False, series[:_SERIES]), (True, series[:_LEVEL_SERIES]):
            banks = {i: b for i, b in enumerate(encoder.banks) if b.compares_channels == compares}
            if not banks:
                continue
            frames, states = sum(map(len, few)), []
            for _, signals in replace(encoder, banks=list(banks.values()))(few, device):
                states.append(
                    [step._sample(s, _STATES * s.bank.stride / frames, random) for s in signals]
                )
            for index, parts in zip(banks, zip(*states)):
                normals[index] = _planes(np.concatenate(parts), random)
        step = replace(step, normals=[normals[index] for index in sorted(normals)])
        mean, sd = mean_and_sd(features := step(encoder(series, device)))
        scale = Scaler(array(mean), array(1 / (sd + _FLAT)), limit=6.0)
        return replace(step, scale=scale), scale(features)

    def __call__(self, groups: Groups) -> Tensor:
        """(samples, features), for what a `SeriesEncoder` gives."""
        numbers, parts = [], []
        for rows, signals in groups:
            numbers.append(rows)
            pairs = zip(signals, self.normals, strict=True)
            heights, proportions = zip(*(self._statistics(*pair) for pair in pairs))
            parts.append(torch.cat([*proportions[::-1], *heights], 1))
        features = torch.cat(parts)[np.concatenate(numbers).argsort()]
        return self.scale(features) if self.scale else features

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(2 * planes[:, 0].size for planes in self.normals)

    def _points(self, signal: Signal) -> Iterator[tuple[slice, list[Tensor], Tensor]]:
        """Chunk by chunk: some samples, their coordinates, and the frames that remain."""
        bank, lengths = signal.bank, signal.lengths
        budget = (_RUN_VALUES if lengths.is_cpu else 2**22) // len(bank.speeds)
        size = max(1, budget // min(_RUN_FRAMES, int(lengths.max())))
        speeds = tuple(bank.speeds.tolist())
        for rows in (slice(at, at + size) for at in range(0, len(lengths), size)):
            state, run = None, max(1, budget // len(lengths[rows]))
            for first in range(0, int(lengths[rows].max()), run):
                x = signal.read(rows, slice(first, first + run))
                points, state = self.network.stream(x, self.dt, speeds, state)
                if bank.compares_channels:
                    points = [points[0].roll(shift, 2) for shift in range(3)]
                yield rows, points, lengths[rows] - first

    def _sample(self, signal: Signal, share: float, random: np.random.RandomState) -> np.ndarray:
        """(states, coordinates, units) at random frames, which make about `share` of all."""
        states = []
        for _, points, left in self._points(signal):
            counts = array(left.clamp(0, points[0].shape[1]))
            ends = counts.cumsum()
            frames = random.randint(ends[-1], size=math.ceil(share * ends[-1]))
            rows = ends.searchsorted(frames, "right")
            states.append(
                array(torch.stack([x[rows, frames - (ends - counts)[rows]] for x in points], 1))
            )
        return np.concatenate(states)

    def _statistics(self, signal: Signal, normals: np.ndarray) -> tuple[Tensor, Tensor]:
        planes = torch.tensor(normals, dtype=torch.float32, device=signal.lengths.device)
        totals = planes.new_zeros(len(signal.lengths), 2, PLANES, planes.shape[2])
        for rows, points, left in self._points(signal):
            bypassed = self.network.wiring is None  # Its only coordinates are the last ones.
            pool(totals[rows], points, planes[:, -len(points) - 1 :] if bypassed else planes, left)
        heights, sums = totals.flatten(2).unbind(1)
        return heights.mul_(_RAMP).add_(1e-3).sqrt_().mul_(0.3), sums.div_(signal.lengths[:, None])


def _planes(states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Random directions in each unit's decorrelated coordinates, cut at evenly spread quantiles."""
    states = states.T.astype(np.float64)
    units, size, count = states.shape
    centred = states - states.mean(2, keepdims=True)
    sd = centred.std(2, keepdims=True) + 1e-4
    values, vectors = np.linalg.eigh((centred / sd) @ (centred / sd).swapaxes(1, 2) / count)
    whitening = vectors / np.sqrt(values[:, None] + 0.01) @ vectors.swapaxes(1, 2)
    normals = random.randn(units, PLANES, size) @ whitening / sd.swapaxes(1, 2)
    heights = np.sort((normals @ states).astype(np.float32))
    # Steps of the golden ratio spread the quantiles evenly.
    levels = (np.arange(units * PLANES) * 0.381966 + random.rand()).reshape(units, PLANES, 1) % 1
    offsets = np.take_along_axis(heights, (levels * count).astype(int), 2)
    spread = (heights[:, :, [count * 9 // 10]] - heights[:, :, [count // 10]]) / 2.56
    ramp = _RAMP * (
        spread + 0.05 * np.linalg.norm(normals * sd.swapaxes(1, 2), axis=2, keepdims=True)
    )
    planes = np.concatenate([normals / ramp, 0.5 - offsets / ramp], 2)
    return np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32)
