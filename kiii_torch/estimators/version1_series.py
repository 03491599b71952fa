"""The arithmetic of a series classifier from a version-1 file, in which FIR filters came first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import MAX_DURATION, NetworkSpec, cached_kset
from kiii_torch.estimators.recordings import by_similar_length
from kiii_torch.estimators.scalers import Scaler
from kiii_torch.networks import State

_BATCH_VALUES, _TILE_FRAMES = 2**16, 2048


@stored("version 1 bank", "stride dilation quiet mix taps offset hop centre planes axes")
class FIRBank(NamedTuple):
    """A filter for each receptor of a network, and random planes through its outputs."""

    stride: int
    dilation: int
    quiet: float | None
    mix: np.ndarray
    taps: np.ndarray
    offset: np.ndarray
    hop: int
    centre: np.ndarray
    planes: np.ndarray
    axes: int


@stored("version 1 filters", "scale banks lead")
@dataclass(frozen=True)
class FIREncoder:
    """From series to each bank's squashed filter outputs, which start `lead` frames early."""

    scale: Scaler
    banks: Sequence[FIRBank]
    lead: int

    def __post_init__(self) -> None:
        for value in (self.lead, *(bank.dilation for bank in self.banks)):
            arguments.whole("lead and dilation", value, 0, 1000)

    def __call__(self, series: np.ndarray, device: torch.device | str = "cpu") -> Iterator[tuple]:
        for rows in by_similar_length(series, _BATCH_VALUES):
            x = [self.scale(torch.tensor(one.astype(float), device=device)) for one in series[rows]]
            lengths = torch.tensor([[len(one)] for one in x], device=device)
            variances = torch.stack([one.var(0, correction=0) for one in x])[:, None].float()
            sums = torch.nn.utils.rnn.pad_sequence(x, batch_first=True).cumsum(1)
            sums = torch.nn.functional.pad(sums, (0, 0, 1, 0))
            yield rows, [self._filter(bank, sums, variances, lengths) for bank in self.banks]

    def _filter(self, bank: FIRBank, sums: Tensor, variances: Tensor, lengths: Tensor) -> tuple:
        span, count = (bank.taps.shape[1] - 1) * bank.dilation, -(-lengths // bank.stride)
        frames = torch.arange(-self.lead, int(count.max()) + span, device=sums.device) - span // 2
        width = lengths.clamp(max=bank.stride)
        first = (frames * bank.stride).clamp(min=0).minimum(lengths - width)
        low, high = (sums.take_along_dim(i[:, :, None], 1) for i in (first, first + width))
        x = (high - low).float() / width[:, :, None]
        x = x if bank.quiet is None else x / (variances + bank.quiet**2).sqrt()
        taps, offset = x.new_tensor(bank.taps)[:, None], x.new_tensor(bank.offset)
        x = (x @ x.new_tensor(bank.mix.T)).mT
        x = conv1d(
            x.double(), taps.double(), offset.double(), 1, 0, bank.dilation, len(taps)
        ).float()
        return bank, (x / (1 + x.abs())).mT, count, self.lead


@stored("version 1 response", "network dt settle scale")
@dataclass(frozen=True)
class Version1Network:
    """Hjorth's activity and mobility, the share of the time above each plane, and its timing."""

    network: NetworkSpec
    dt: float
    settle: float
    scale: Scaler

    def __post_init__(self) -> None:
        arguments.real("settle / dt", self.settle / self.dt, 1, MAX_DURATION)

    def __call__(self, groups: Iterator[tuple]) -> Tensor:
        numbers, parts = [], []
        for rows, signals in groups:
            kinds = zip(*(self._statistics(*signal) for signal in signals))
            numbers.append(rows)
            parts.append(torch.cat([part for kind in kinds for part in kind], 1))
        return self.scale(torch.cat(parts)[np.concatenate(numbers).argsort()])

    def _statistics(
        self, bank: FIRBank, x: Tensor, lengths: Tensor, lead: int
    ) -> tuple[Tensor, ...]:
        x = self.network.receptors(x)
        if self.network.wiring is not None:
            net = cached_kset(self.network, x.shape[2], self.dt, x.device, x.dtype)
            rest = x.new_full((1, round(self.settle / self.dt), x.shape[2]), self.network.rest)
            x = net(x, State(*(part.expand(len(x), *part.shape[1:]) for part in net(rest)[1])))[0]
        time = (
            torch.arange(0, x.shape[1] - lead, bank.hop, device=x.device).float() + 0.5
        ) / lengths
        valid, planes = (time < 1).float(), x.new_tensor(bank.planes)
        weights = (
            torch.stack([valid, valid * torch.cos(torch.pi * time)], 1)
            / valid.sum(1)[:, None, None]
        )
        points, steps = x[:, lead :: bank.hop] - x.new_tensor(bank.centre), x.diff(dim=1)
        shares = x.new_zeros(len(x), 2, planes.shape[1])
        size = max(1, _TILE_FRAMES // len(x))
        for weight, tile in zip(weights.split(size, 2), points.split(size, 1)):
            shares.baddbmm_(weight, (tile @ planes[:-1]).add_(planes[-1]).gt_(0))
        axes, weight = planes[:-1, : bank.axes], weights[:, :1]
        activity, speed = (
            (((y.mT * weight) @ y @ axes) * axes).sum(1).clamp_(min=0).add_(1e-3).log_()
            for y in (points - weight @ points, steps[:, lead - 1 :: bank.hop])
        )
        return torch.cat([activity, speed - activity], 1), *shares.unbind(1)
