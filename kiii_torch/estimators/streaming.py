"""The middle step of a series estimator: signals stream through networks, and are summed up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.filters import WINDOWS, Signal
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.network import MAX_DURATION, Network
from kiii_torch.estimators.steps import Scale
from kiii_torch.estimators.tensors import array

_RUN_VALUES = 2**20  # Samples x frames x channels in one call of the network
_TILE_VALUES = 2**18  # Samples x frames x planes in one product: few enough for the cache
_SHAPE_PLANES, _LEVEL_PLANES, _PLANES_A_RECEPTOR = 1536, 1024, 20
_READINGS, _HOP = 150, 3  # A longer trace is not read at every frame.
_WINDOW_FRAMES = 9  # A network runs this long before a state is sampled from it.


@stored("planes", "hop centre normals axes")
class Planes(NamedTuple):
    """Random planes through the space of one network's outputs.

    Attributes:
        hop: The output is read once in this many frames.
        centre: (receptors,): the usual output, from which the planes are placed.
        normals: (receptors + 1, planes), with the planes' offsets in the last row.
        axes: Along this many of the normals, the output's variance and mobility are measured too.
    """

    hop: int
    centre: np.ndarray
    normals: np.ndarray
    axes: int


@stored("streamed response", "network dt lead settle planes scale")
@dataclass(frozen=True)
class StreamedResponse:
    """From signals to features, which are statistics of the networks' outputs over time.

    The features are the log variance and mobility along each axis, then the share of the time
    spent above each plane, and then that share with early frames counted against late ones.

    Attributes:
        network: Each signal runs through its own copy of it.
        dt: How long a frame lasts, in ms.
        lead: How many frames it gets before the series starts.
        settle: How long it rests before those, in ms.
        planes: Those for each signal.
        scale: Unless None, it standardises the features.
    """

    network: Network
    dt: float
    lead: int = 3
    settle: float = 300.0
    planes: Sequence[Planes] = ()
    scale: Scale | None = None

    def __post_init__(self) -> None:
        arguments.real("dt", self.dt, 0.01, MAX_DURATION)
        arguments.real("settle", self.settle, 0, MAX_DURATION)
        arguments.whole("lead", self.lead, 0, 1000)

    @classmethod
    def fit(
        cls, signals: Sequence[Signal], network: Network, dt: float, random: np.random.RandomState
    ) -> Self:
        """Draw the planes, from the signals that `SeriesEncoder.fit` returns."""
        step, levels = cls(network, dt), sum(signal.bank.level for signal in signals)
        counts = {True: _LEVEL_PLANES // levels, False: _SHAPE_PLANES // (len(signals) - levels)}
        return replace(step, planes=[step._draw(s, counts[s.bank.level], random) for s in signals])

    def _draw(self, signal: Signal, most: int, random: np.random.RandomState) -> Planes:
        """Pass each plane through a state that occurs."""
        inputs = signal.read(signal.random_frames(random) + 1 - _WINDOW_FRAMES, _WINDOW_FRAMES)
        states = array(self.network.stream(inputs, self.dt, None, self.settle)[0][:, -1].double())
        sd, count = states.std(0) + 1e-4, min(most, _PLANES_A_RECEPTOR * states.shape[1])
        normals = random.randn(len(sd), count)
        if signal.bank.level:  # A plane for levels involves up to three receptors.
            normals *= random.rand(len(sd), count).argsort(0) <= random.randint(3, size=count)
        else:  # One for shapes is drawn in decorrelated coordinates.
            values, vectors = np.linalg.eigh(np.cov((states / sd).T))
            normals = vectors / np.sqrt(values + 0.01) @ vectors.T @ normals
        normals = normals / sd[:, None]
        points = (states - states.mean(0))[
            random.permutation(max(WINDOWS, count))[:count] % WINDOWS
        ]
        # A flat stretch repeats one state, which must not lie so near a plane that rounding counts.
        offsets = -(points.T * normals).sum(0) - 2e-5 * np.abs(normals).sum(0)
        hop = int(np.clip(int(signal.lengths.median()) // _READINGS, 1, _HOP))
        normals = np.vstack([normals, offsets], dtype=np.float32)
        return Planes(hop, states.mean(0), normals, 0 if signal.bank.level else count // 2)

    def __call__(self, groups: Iterable[tuple[np.ndarray, Sequence[Signal]]]) -> Tensor:
        """(samples, features), for what a `SeriesEncoder` gives."""
        numbers, parts = [], []
        for rows, signals in groups:
            kinds = zip(*(self._run(*pair) for pair in zip(signals, self.planes, strict=True)))
            numbers.append(rows)
            parts.append(torch.cat([part for kind in kinds for part in kind], 1))
        features = torch.cat(parts)[np.concatenate(numbers).argsort()]
        return self.scale(features) if self.scale else features

    def _run(self, signal: Signal, planes: Planes) -> tuple[Tensor, ...]:
        lengths, hop, size = signal.lengths, planes.hop, len(planes.centre)
        normals = torch.tensor(planes.normals, dtype=torch.float32, device=lengths.device)
        rows, longest = len(lengths), int(lengths.max())
        state, last = None, normals.new_zeros(rows, 1, size)
        shares = normals.new_zeros(rows, 2, normals.shape[1])
        moments, speeds = (normals.new_zeros(rows, n, n) for n in (size + 1, size))
        run = max(16, _RUN_VALUES // (rows * max(signal.bank.mix.shape)))
        for first in range(-self.lead, longest, run):
            count = min(run, longest - first)
            m1, state = self.network.stream(signal.read(first, count), self.dt, state, self.settle)
            read = slice(max(-first, -first % hop), None, hop)
            time = ((torch.arange(count, device=m1.device)[read] + first).float() + 0.5) / lengths
            live = (time < 1).float()[:, :, None]
            points = torch.cat([(m1[:, read] - m1.new_tensor(planes.centre)).mul_(live), live], 2)
            weights = torch.stack([live[:, :, 0], torch.cos(math.pi * time)], 1)
            _count_above(shares, weights, points, normals)
            if planes.axes:
                steps = m1.diff(dim=1, prepend=last)[:, read] * live
                moments.baddbmm_(points.mT, points)
                speeds.baddbmm_(steps.mT, steps)
                last = m1[:, -1:]
        for total in (shares, moments, speeds):
            total /= (lengths[:, :, None] + hop - 1) // hop
        return _hjorth(moments, speeds, normals[:-1, : planes.axes]), *shares.unbind(1)


def _count_above(totals: Tensor, weights: Tensor, points: Tensor, normals: Tensor) -> None:
    """Add to `totals` the `weights` of the points that lie above each plane."""
    budget = (_TILE_VALUES if points.device.type == "cpu" else 2**26) // normals.shape[1]
    frames = max(1, min(points.shape[1], budget))
    rows = budget // frames
    for total, own, part in zip(totals.split(rows), weights.split(rows), points.split(rows)):
        for weight, tile in zip(own.split(frames, 2), part.split(frames, 1)):
            total.baddbmm_(weight, (tile @ normals).gt_(0))


def _hjorth(moments: Tensor, speeds: Tensor, axes: Tensor) -> Tensor:
    """Hjorth's (1970) activity and mobility, as logarithms, from the points' mean products."""
    mean = moments[:, :-1, -1:]
    products = (axes[:, None] * axes).flatten(0, 1)
    activity, speed = (
        (matrix.flatten(1) @ products).clamp_(min=0).add_(1e-3).log_()
        for matrix in (moments[:, :-1, :-1] - mean * mean.mT, speeds)
    )
    return torch.cat([activity, speed - activity], 1)
