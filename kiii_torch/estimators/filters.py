"""The first step of a series estimator: banks of random filters, one bank for each time scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.recordings import Batch, of_like_length
from kiii_torch.estimators.steps import Scale
from kiii_torch.estimators.tensors import tensor

WINDOWS = 256
"""How many moments of the training series the filters and the statistics are fitted to."""

_BATCH_VALUES = 2**22
_TAPS, _RECEPTORS, _MOST_RECEPTORS = 9, 6, 32
_SHAPE_BANKS, _SHAPE_SD, _LEVEL_BANKS, _LEVEL_SD = 10, 0.7, 4, 0.35
_FEWEST_FRAMES, _LEVEL_FRAMES = 24, 96  # What averaging leaves of a series
_AMPLE_FRAMES = 100  # With fewer, a bank takes two frames from one tap to the next, not one.
_QUIET = 0.01  # A series with a smaller share of the usual SD is not magnified further.


@stored("filter bank", "level stride dilation quiet mix taps offset")
@dataclass(frozen=True)
class Bank:
    """One filter for each receptor of a network.

    Attributes:
        level: If false, the filters have zero mean, so they ignore a series' offset.
        stride: A frame is the mean of this many values of the series.
        dilation: The frames from one tap of a filter to the next.
        quiet: Unless None, a series' channel is divided by the hypotenuse of its SD and this.
        mix: (receptors, channels): each channel's weight in each filter's input.
        taps: (receptors, taps): the filters.
        offset: (receptors,): added to their outputs.
    """

    level: bool
    stride: int
    dilation: int
    quiet: float | None
    mix: np.ndarray
    taps: np.ndarray
    offset: np.ndarray

    def __post_init__(self) -> None:
        arguments.whole("stride", self.stride)
        arguments.whole("dilation", self.dilation, 1, 1000)

    def __call__(self, batch: Batch, first: Tensor | int, count: int) -> Tensor:
        """The filters' outputs for `count` frames from `first`, as (samples, count, receptors)."""
        span = (self.taps.shape[1] - 1) * self.dilation
        frames = first + torch.arange(count + span, device=batch.sums.device) - span // 2
        means = batch.means(frames, self.stride)
        if self.quiet is not None:
            means /= (batch.variances[:, None] + self.quiet**2).sqrt()
        mixed = (means.new_tensor(self.mix) @ means.flatten(0, 1).T).unflatten(1, means.shape[:2])
        total = mixed.new_tensor(self.offset)[:, None, None].repeat(1, len(means), count)
        for index, tap in enumerate(mixed.new_tensor(self.taps.T)[:, :, None, None]):
            total.addcmul_(mixed.narrow(2, index * self.dilation, count), tap)
        return total.permute(1, 2, 0)


class Signal(NamedTuple):
    """What one bank makes of some series. It is computed a stretch at a time, to save memory."""

    bank: Bank
    batch: Batch

    @property
    def lengths(self) -> Tensor:
        """(samples, 1): the number of frames."""
        return (self.batch.lengths[:, None] + self.bank.stride - 1) // self.bank.stride

    def read(self, first: Tensor | int, count: int) -> Tensor:
        """(samples, count, receptors): the filters' outputs, squashed into (-1, 1)."""
        x = self.bank(self.batch, first, count)
        return x.div_(x.abs().add_(1))

    def random_frames(self, random: np.random.RandomState) -> Tensor:
        """(samples, 1): the number of one frame of each series."""
        return (
            tensor(random.rand(len(self.lengths), 1), self.lengths.device) * self.lengths
        ).long()


@stored("series encoder", "scale banks")
@dataclass(frozen=True)
class SeriesEncoder:
    """From (time, channels) series to one `Signal` for each bank. `scale` standardises channels."""

    scale: Scale
    banks: Sequence[Bank]

    @classmethod
    def fit(
        cls, series: np.ndarray, device: torch.device, random: np.random.RandomState
    ) -> tuple[Self, list[Signal]]:
        """The encoder for some shuffled series, and its signals for `WINDOWS` of the first ones."""
        few = series[: min(WINDOWS, max(8, _BATCH_VALUES // max(one.size for one in series)))]
        frames = [x if len(x) <= WINDOWS else x[random.randint(len(x), size=WINDOWS)] for x in few]
        scale = Scale.standard(tensor(np.concatenate(frames), device), limit=100.0)
        batch, rows = Batch.of(few, scale, device), torch.arange(WINDOWS) % len(few)
        batch = Batch(batch.sums, *(part[rows] for part in batch[1:]))

        length = float(np.median([len(one) for one in series]))
        # Every other bank for shapes ignores a series' amplitude. The finest scale has both kinds.
        shapes = [1, *_spacings(length, _SHAPE_BANKS)]
        plans = [(spacing, False, index % 2 == 1) for index, spacing in enumerate(shapes)]
        plans += [(spacing, True, False) for spacing in _spacings(length / 2, _LEVEL_BANKS)]
        banks = [_draw_bank(batch, length, *plan, random) for plan in plans]
        return cls(scale, banks), [Signal(bank, batch) for bank in banks]

    def __call__(
        self, series: np.ndarray, device: torch.device | str = "cpu"
    ) -> Iterator[tuple[np.ndarray, list[Signal]]]:
        """The row numbers and the signals of each group of series of like length."""
        lengths = np.array([len(one) for one in series])
        for rows in of_like_length(lengths, _BATCH_VALUES // len(self.scale.centre)):
            batch = Batch.of(series[rows], self.scale, torch.device(device))
            yield rows, [Signal(bank, batch) for bank in self.banks]


def _draw_bank(
    batch: Batch,
    length: float,
    spacing: int,
    level: bool,
    relative: bool,
    random: np.random.RandomState,
) -> Bank:
    """Filters whose taps are `spacing` values apart, with outputs scaled to a fixed SD."""
    channels = batch.sums.shape[1]
    receptors = min(_MOST_RECEPTORS, _RECEPTORS + 3 * (channels - 1) // 2)
    stride = spacing if length / spacing >= _AMPLE_FRAMES else (spacing + 1) // 2
    stride = max(
        1, min(stride, int(length // _FEWEST_FRAMES)), level * int(length // _LEVEL_FRAMES)
    )
    others = (random.rand(receptors, 1) < 0.3) * max(1, channels // 16)
    mix = random.randn(receptors, channels) * (
        random.rand(receptors, channels).argsort(1) <= others
    )
    taps = np.stack([_draw_taps(0 if level else 1 + i % 3, random) for i in range(receptors)])
    dilation, quiet = max(1, round(spacing / stride)), _QUIET if relative else None
    bank = Bank(level, stride, dilation, quiet, mix, taps, np.zeros(receptors))
    scale = Scale.standard(bank(batch, Signal(bank, batch).random_frames(random), 1)[:, 0])
    gain = (_LEVEL_SD if level else _SHAPE_SD) * np.minimum(scale.gain, 1e5)  # Beyond is rounding.
    return replace(bank, taps=taps * gain[:, None], offset=-scale.centre * gain)


def _draw_taps(order: int, random: np.random.RandomState) -> np.ndarray:
    """Random taps: free for order 0, summing to zero for 1, and ever more high-pass above that."""
    taps = random.randn(_TAPS - max(0, order - 1))
    if order > 1:
        return np.diff(np.pad(taps, order - 1), order - 1)
    return taps - order * taps.mean()


def _spacings(reach: float, most: int) -> list[int]:
    """The values between a filter's taps, rising geometrically until it spans `reach`."""
    spacings = np.unique(np.geomspace(1, max(1, reach / (_TAPS - 1)), most).round().astype(int))
    return np.resize(spacings, max(3, len(spacings))).tolist()
