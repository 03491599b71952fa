"""A bank: one network that hears a series through random filters, at one time scale."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.circuit import Circuit
from kiii_torch.estimators.modelfile import storable
from kiii_torch.estimators.recordings import Batch
from kiii_torch.estimators.steps import Scale, array

_RUN_VALUES = 2**20  # Samples x frames x channels in one call of the network
_TILE_VALUES = 2**18  # Samples x frames x planes in one product: few enough for the cache
_WINDOWS, _WINDOW_FRAMES = 256, 6  # What a bank is fitted to


class Summary(NamedTuple):
    """What the M1 activities of a bank did during each series, as (samples, features) tensors.

    Attributes:
        swings: Along each axis, the log of their variance, and then that of their speed over it.
        shares: The share of the time that they spent above each plane.
        timings: The same, with early frames counted against late ones.
    """

    swings: Tensor
    shares: Tensor
    timings: Tensor


@storable
@dataclass(frozen=True)
class Bank:
    """Filters, a network, and planes through the space of its M1 activities.

    Attributes:
        circuit: The network.
        dt: How long a frame lasts for it, in ms.
        lead: How many frames it hears before the series starts.
        hop: M1 is read once in this many frames.
        stride: A frame is the mean of this many values of the series.
        dilation: The frames from one tap of a filter to the next.
        quiet: Unless None, a series' channel is divided by the hypotenuse of its SD and this.
        mix: (receptors, channels): what each receptor hears of each channel.
        taps: (receptors, taps): its filter.
        offset: (receptors,): added to the filter's output, which is then squashed into (-1, 1).
        centre: (receptors,): the usual M1, from which the planes are placed.
        planes: (receptors + 1, planes): normals, and in the last row the offsets.
        axes: Along this many of the normals, M1's swings are measured too.
    """

    circuit: Circuit
    dt: float
    lead: int
    hop: int
    stride: int
    dilation: int
    quiet: float | None
    mix: np.ndarray
    taps: np.ndarray
    offset: np.ndarray
    centre: np.ndarray
    planes: np.ndarray
    axes: int

    def fitted(self, batch: Batch, drive: float, whiten: bool, rng: np.random.RandomState) -> Self:
        """Scale the filters to an SD of `drive`, and pass each plane through a state that occurs.

        The normals are taken to be in standardised or, with `whiten`, decorrelated coordinates.
        """
        device = batch.sums.device
        rows = torch.arange(_WINDOWS, device=device) % len(batch.lengths)
        batch = Batch(batch.sums, *(part[rows] for part in batch[1:]))
        ends = torch.tensor(rng.rand(_WINDOWS), device=device) * batch.lengths / self.stride
        count = self.lead + _WINDOW_FRAMES
        filtered = self._filtered(batch, ends.long()[:, None] + 1 - count, count)
        scale = Scale.standard(filtered[:, -1])
        gain = drive * np.minimum(scale.gain, 1e5)  # Rounding errors are no signal.
        bank = replace(self, taps=self.taps * gain[:, None], offset=-scale.centre * gain)

        inputs = _squash(filtered * filtered.new_tensor(gain) + filtered.new_tensor(bank.offset))
        states = array(self.circuit.stream(inputs, self.dt, None)[0][:, -1].double())
        sd = states.std(0) + 1e-4
        normals = self.planes[:-1]
        if whiten:
            values, vectors = np.linalg.eigh(np.cov((states / sd).T))
            normals = vectors / np.sqrt(values + 0.01) @ vectors.T @ normals
        normals = normals / sd[:, None]
        heights = (states - states.mean(0)) @ normals
        picks = rng.permutation(max(_WINDOWS, normals.shape[1]))[: normals.shape[1]] % _WINDOWS
        # A flat stretch repeats one state, which must not lie so near a plane that rounding counts.
        margin = 2e-5 * np.abs(normals).sum(0)
        offsets = -heights[picks, np.arange(len(picks))] - margin
        planes = np.vstack([normals, offsets], dtype=np.float32)
        return replace(bank, centre=states.mean(0), planes=planes)

    def __call__(self, batch: Batch) -> Summary:
        """Stream the series through, a stretch at a time, and sum up what M1 does."""
        device, rows = batch.sums.device, len(batch.lengths)
        lengths = (batch.lengths[:, None] + self.stride - 1) // self.stride
        planes = torch.tensor(self.planes, dtype=torch.float32, device=device)
        size, state, last = len(self.centre), None, planes.new_zeros(rows, 1, len(self.centre))
        shares = planes.new_zeros(rows, 2, planes.shape[1])
        moments, speeds = (planes.new_zeros(rows, n, n) for n in (size + 1, size))
        longest, run = int(lengths.max()), max(16, _RUN_VALUES // (rows * max(self.mix.shape)))
        for first in range(-self.lead, longest, run):
            count = min(run, longest - first)
            inputs = _squash(self._filtered(batch, first, count))
            m1, state = self.circuit.stream(inputs, self.dt, state)
            read = slice(max(-first, -first % self.hop), None, self.hop)
            time = (torch.arange(count, device=device)[read] + first + 0.5) / lengths
            live = (time < 1).float()[:, :, None]
            points = torch.cat([(m1[:, read] - m1.new_tensor(self.centre)).mul_(live), live], 2)
            weights = torch.stack([live[:, :, 0], torch.cos(math.pi * time)], 1)
            _count(shares, weights, points, planes)
            if self.axes:
                steps = m1.diff(dim=1, prepend=last)[:, read] * live
                moments.baddbmm_(points.mT, points)
                speeds.baddbmm_(steps.mT, steps)
                last = m1[:, -1:]
        for total in (shares, moments, speeds):
            total /= (lengths[:, :, None] + self.hop - 1) // self.hop
        return Summary(_swings(moments, speeds, planes[:-1, : self.axes]), *shares.unbind(1))

    def _filtered(self, batch: Batch, first: Tensor | int, count: int) -> Tensor:
        """The filters' outputs for `count` frames, as (samples, count, receptors)."""
        span = (self.taps.shape[1] - 1) * self.dilation
        frames = first + torch.arange(count + span, device=batch.sums.device) - span // 2
        means = batch.means(frames, self.stride)
        if self.quiet is not None:
            means /= (batch.variances[:, None] + self.quiet**2).sqrt()
        heard = (means.new_tensor(self.mix) @ means.flatten(0, 1).T).unflatten(1, means.shape[:2])
        total = heard.new_tensor(self.offset)[:, None, None].repeat(1, len(means), count)
        for index, tap in enumerate(heard.new_tensor(self.taps.T)[:, :, None, None]):
            total.addcmul_(heard.narrow(2, index * self.dilation, count), tap)
        return total.permute(1, 2, 0)


def _squash(x: Tensor) -> Tensor:
    """``x / (1 + |x|)``, in place."""
    return x.div_(x.abs().add_(1))


def _count(totals: Tensor, weights: Tensor, points: Tensor, planes: Tensor) -> None:
    """Add to `totals` the `weights` of the points that lie above each plane."""
    budget = (_TILE_VALUES if points.device.type == "cpu" else 2**26) // planes.shape[1]
    frames = max(1, min(points.shape[1], budget))
    rows = budget // frames
    for total, own, part in zip(totals.split(rows), weights.split(rows), points.split(rows)):
        for weight, tile in zip(own.split(frames, 2), part.split(frames, 1)):
            total.baddbmm_(weight, (tile @ planes).gt_(0))


def _swings(moments: Tensor, speeds: Tensor, axes: Tensor) -> Tensor:
    """Hjorth's (1970) activity and mobility, as logarithms, from the points' mean products."""
    mean = moments[:, :-1, -1:]
    products = (axes[:, None] * axes).flatten(0, 1)
    activity, speed = (
        (matrix.flatten(1) @ products).clamp_(min=0).add_(1e-3).log_()
        for matrix in (moments[:, :-1, :-1] - mean * mean.mT, speeds)
    )
    return torch.cat([activity, speed - activity], 1)
