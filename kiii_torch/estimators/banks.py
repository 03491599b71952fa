"""The first step of a series estimator: scaling, averaging and differences, and no other filter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.pooling import UNITS
from kiii_torch.estimators.recordings import by_similar_length
from kiii_torch.estimators.scalers import Logarithm, Scaler, Step, apply_steps
from kiii_torch.estimators.tensors import array, tensor

Kind = Literal["shape", "level", "onset"]

_VALUES, _DIFFERENCES, _RELATIVE = range(3)  # The kinds of input to a unit
_BATCH_VALUES, _SCALING_VALUES, _SCALING_SERIES = 2**19, 2**15, 48
_FASTEST = 2.75  # Table I's rates allow no higher speed at one step a frame.
_OCTAVES = 4  # The speeds in each bank of slower units span this many octaves.
_FEWEST_FRAMES = 24  # The slowest shape unit needs a series this many time scales long.
_ONSET_FRAMES = 32  # The onset units get at least this many frames of a typical series.
_LARGEST_SIGNAL, _ONSET = 3.0, 2.0
_QUIET = 0.01  # Differences with a smaller share of the usual size are not magnified further.
# A spike beyond the first multiple of the usual largest is clipped, and beyond the second replaced.
_SPIKE, _GLITCH = 1.5, 3.0


@stored("bank", "kind stride speeds gain mix offset")
@dataclass(frozen=True)
class Bank:
    """The inputs and speeds of a bank of resonant filters, or units: the channels of one K-set.

    Attributes:
        kind: "shape" units get differences, so they ignore a series' offset. "level" units get its
            values. "onset" units are slow and get a constant too, so their ringing marks the time.
        stride: A frame is the mean of this many frames of the series.
        speeds: (units,): the factor on each unit's rates.
        gain: (channels,): it brings the differences between frames to unit size.
        mix: (3 * channels, units): the weights of the values, of the differences, and of the
            differences divided by their size in the same series.
        offset: (units,): the constant.
    """

    kind: Kind
    stride: int
    speeds: np.ndarray
    gain: np.ndarray
    mix: np.ndarray
    offset: np.ndarray

    def __post_init__(self) -> None:
        arguments.whole("stride", self.stride, 1, 2**30)
        if self.speeds.shape != self.mix.shape[1:]:
            raise ValueError("A bank needs one speed for each unit.")

    @property
    def compares_channels(self) -> bool:
        """Whether its statistics compare neighbouring units, and so the levels of channels."""
        return self.kind == "level" and len(self.gain) > 1


class Signal:
    """The input to one bank for some series. It is computed in chunks, to save memory."""

    def __init__(self, bank: Bank, batch: "Batch") -> None:
        self.bank, (self._values, self.lengths) = bank, batch
        self._differences = batch.differences().mul_(batch.x.new_tensor(bank.gain))
        power = self._differences.square().sum(1, keepdim=True) / self.lengths[:, None, None]
        self._sizes = power.sqrt_().add_(_QUIET)
        self._mix = batch.x.new_tensor(bank.mix)
        self._offset = batch.x.new_tensor(bank.offset) if bank.offset.any() else None

    def read(self, rows: slice, frames: slice) -> Tensor:
        """(samples, frames, units). Large values are compressed, to stay within a fixed range."""
        differences = self._differences[rows, frames]
        x = torch.cat([self._values[rows, frames], differences, differences / self._sizes[rows]], 2)
        x = x.div_(x.abs().div_(_LARGEST_SIGNAL).add_(1)) @ self._mix
        return x if self._offset is None else x.add_(self._offset)


class Batch(NamedTuple):
    """(samples, frames, channels) series, each padded with its last frame, and their lengths."""

    x: Tensor
    lengths: Tensor

    def averaged(self, stride: int) -> "Batch":
        """The means of each `stride` frames. A series' last frame fills up its last mean."""
        if stride == 1:
            return self
        spare, x = -self.x.shape[1] % stride, self.x.mT
        means = avg_pool1d(x, stride, ceil_mode=True) if x.shape[2] >= stride else x.mean(2, True)
        means[:, :, -1].lerp_(x[:, :, -1], spare / stride)
        return Batch(means.mT.contiguous(), (self.lengths + stride - 1) // stride)

    def differences(self) -> Tensor:
        """Each frame less the one before. The first frame and the padding give 0."""
        valid = torch.arange(self.x.shape[1], device=self.x.device) < self.lengths[:, None]
        return self.x.diff(dim=1, prepend=self.x[:, :1]).mul_(valid[:, :, None])


@stored("series encoder", "steps spikes banks")
@dataclass(frozen=True)
class SeriesEncoder:
    """From (time, channels) series to one `Signal` for each bank.

    Attributes:
        steps: They standardise the channels. If there are several and none is ever negative, as
            with gas sensors, a logarithm comes first, so that their ratios become differences.
        spikes: (channels,): how far the frames of the training series lie, at most, from the
            median of themselves and their neighbours.
        banks: The input and the speed of each unit.
    """

    steps: Sequence[Step]
    spikes: np.ndarray
    banks: Sequence[Bank]

    @classmethod
    def fit(
        cls,
        series: np.ndarray,
        groups: np.ndarray,
        device: torch.device,
        random: np.random.RandomState,
    ) -> Self:
        """The encoder for some shuffled series. Spikes that are usual in any of `groups` stay."""
        x = tensor(_sample_frames(series[:256], random), device)
        steps: list[Step] = [Logarithm.fit(x)] if x.shape[1] > 1 and x.min() >= 0 else []
        steps.append(Scaler.per_column(apply_steps(steps, x), limit=1e6))
        encoder = cls(steps, _usual_spikes(series, groups, steps, device), ())
        batches = [batch for _, batch in encoder._batches(series[:_SCALING_SERIES], device)]
        length, channels = float(np.median([len(one) for one in series])), x.shape[1]
        plans = _plan_banks(length, UNITS * (1 + (channels > 1) + 2 * (channels > 16)))
        return replace(encoder, banks=[_random_bank(batches, *plan, random) for plan in plans])

    def __call__(
        self, series: np.ndarray, device: torch.device | str = "cpu"
    ) -> Iterator[tuple[np.ndarray, Iterator[Signal]]]:
        """The row numbers and the signals of each group of series of similar length."""
        for rows, batch in self._batches(series, torch.device(device)):
            yield rows, self._signals(batch)

    def _signals(self, batch: Batch) -> Iterator[Signal]:
        return (Signal(bank, batch.averaged(bank.stride)) for bank in self.banks)

    def _batches(
        self, series: np.ndarray, device: torch.device
    ) -> Iterator[tuple[np.ndarray, Batch]]:
        for rows in by_similar_length(series, _BATCH_VALUES):
            x, lengths = _joined(series[rows], self.steps, device)
            x = _without_glitches(x, lengths, x.new_tensor(self.spikes))
            frames = torch.arange(int(lengths.max()), device=device).minimum(lengths[:, None] - 1)
            frames += (lengths.cumsum(0) - lengths)[:, None]
            yield rows, Batch(x.float()[frames], lengths)


def _sample_frames(series: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """(frames, channels) at random from each series, and the extremes of very long ones."""
    count = max(16, _SCALING_VALUES // (len(series) * series[0].shape[1]))
    sample = [x if len(x) <= count else x[random.randint(len(x), size=count)] for x in series]
    extremes = [np.stack([x.min(0), x.max(0)]) for x in series if len(x) > 16 * count]
    return np.concatenate(sample + extremes)


def _usual_spikes(
    series: np.ndarray, groups: np.ndarray, steps: Sequence[Step], device: torch.device
) -> np.ndarray:
    """For each channel, the largest spike that several series have, or half of one group."""
    largest = np.empty((len(series), series[0].shape[1]))
    for rows in by_similar_length(series, _BATCH_VALUES):
        x, lengths = _joined(series[rows], steps, device)
        starts = array(lengths.cumsum(0) - lengths)
        largest[rows] = np.maximum.reduceat(array(_spikes(x, lengths).abs()), starts)
    medians = [np.quantile(largest[groups == g], 0.5, 0, method="lower") for g in set(groups)]
    rank = min(3, 1 + len(series) // 16)  # One or two training series may have glitches too.
    return np.max([np.sort(largest, 0)[-rank], *medians], 0)


def _joined(
    series: np.ndarray, steps: Sequence[Step], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Standardised series end to end, and their lengths."""
    x = torch.from_numpy(np.concatenate(list(series), dtype=np.float64)).to(device)
    return apply_steps(steps, x), torch.tensor([len(one) for one in series], device=device)


def _neighbours(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The two nearest other frames of the same series."""
    before, after, last = x.roll(1, 0), x.roll(-1, 0), lengths.cumsum(0) - 1
    first = last + 1 - lengths
    before[first], after[last] = x[(first + 2).minimum(last)], x[(last - 2).maximum(first)]
    return before, after


def _spikes(x: Tensor, lengths: Tensor) -> Tensor:
    """Each frame less the median of itself and its neighbours."""
    before, after = _neighbours(x, lengths)
    return x - x.clamp(before.minimum(after), before.maximum(after))


def _without_glitches(x: Tensor, lengths: Tensor, usual: Tensor) -> Tensor:
    """Interpolate over spikes far larger than usual, and clip those that are somewhat larger."""
    heights, limit = _spikes(x, lengths).abs_(), _SPIKE * usual
    if (heights <= limit).all():
        return x
    highest = heights >= torch.maximum(*_neighbours(heights, lengths))  # Not just next to a spike
    x = torch.where(highest & (heights > _GLITCH * usual), sum(_neighbours(x, lengths)) / 2, x)
    spikes = _spikes(x, lengths)
    return x - (spikes - spikes.clamp(-limit, limit))


def _plan_banks(length: float, units: int) -> list[tuple[Kind, int, np.ndarray, list[int]]]:
    """Each bank's kind, stride and speeds, and the kinds of input that its units cycle through."""

    def speeds(fastest: float, octaves: float, count: int) -> np.ndarray:
        return fastest * 2 ** -(octaves * (np.arange(count) + 0.5) / count)

    shapes, octaves = [_DIFFERENCES, _RELATIVE], 1 + int(math.log2(max(1, length / _FEWEST_FRAMES)))
    plans: list[tuple[Kind, int, np.ndarray, list[int]]] = []
    plans.append(("shape", 1, speeds(_FASTEST, math.log2(2 * _FASTEST), 2 * units), shapes))
    for first in range(2, octaves, _OCTAVES):
        count = min(_OCTAVES, octaves - first)
        plans.append(("shape", 2**first, speeds(2, count, (count + 1) // 2 * units), shapes))
    levels = speeds(2, 2, units if units == UNITS else 2 * units)  # One channel needs fewer.
    plans.append(("level", 1 + (octaves > 3), levels, [_VALUES]))
    stride = 2 ** int(math.log2(max(1, length / _ONSET_FRAMES)))
    onsets = speeds(min(2, 48 * stride / length), 2, 2 * units)
    return [*plans, ("onset", stride, onsets, [_VALUES, _DIFFERENCES])]


def _random_bank(
    batches: Sequence[Batch],
    kind: Kind,
    stride: int,
    speeds: np.ndarray,
    sources: list[int],
    random: np.random.RandomState,
) -> Bank:
    """A bank in which each unit gets one channel or a random mix of a few."""
    averaged, units = [batch.averaged(stride) for batch in batches], len(speeds)
    power = sum(array(batch.differences().square().sum((0, 1))) for batch in averaged)
    sizes = np.sqrt(power / sum(int(batch.lengths.sum()) for batch in averaged))
    channels, mix = len(sizes), np.zeros((3, len(sizes), units), np.float32)
    for unit in range(units):
        count = min(channels, random.choice([1, 1, 2]) * (1 + channels // 32))
        weights, chosen = random.randn(count), random.permutation(channels)[:count]
        mix[sources[unit % len(sources)], chosen, unit] = weights / np.linalg.norm(weights)
    offset = random.choice([-_ONSET, _ONSET], units) * (kind == "onset")
    gain = 1 / np.maximum(sizes, 1e-5)  # Anything smaller is rounding.
    return Bank(kind, stride, speeds, gain, mix.reshape(-1, units), offset)
