"""Tune parameters until the resting spectrum matches a target."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import trials
from kiii_torch.analysis.search import MOST_RUNS, minimise
from kiii_torch.analysis.signals import Spectrum, spectrum
from kiii_torch.analysis.sweeps import sweep
from kiii_torch.networks import KSet, State

_SEGMENT_LIMITS = (100.0, 4000.0)
_BLOCK = 2**22  # Values of the traces that are in memory at once


class SpectrumFit(NamedTuple):
    """What `fit_spectrum` found.

    Attributes:
        net: A copy of the network with the fitted values.
        params: Those values.
        spectrum: Its resting spectrum at the target's frequencies, scaled to the target's level.
        error: The RMS difference from the target, in dB, on runs that the search did not see.
        initial_error: The same for the network as it was given.
    """

    net: KSet
    params: dict[str, float]
    spectrum: Spectrum
    error: float
    initial_error: float


@torch.no_grad()
def resting_spectrum(
    net: KSet, duration: float = 4000.0, segment: float = 500.0, runs: int = 4, seed: int = 0
) -> Spectrum:
    """The `spectrum` of the output without input, from random starts.

    Args:
        net: Any K-set, usually with noise. A sweep gives a spectrum for each of its rows.
        duration: How long to record each run, in ms, after a warm-up of a quarter of that.
        segment: As in `spectrum`.
        runs: How many to average. Different starts can reach different attractors.
        seed: Of the starts and the noise. All rows share both.
    """
    like, runs = trials.template(net), arguments.whole("runs", runs, 1, 10_000)
    recorded = trials.frames(net.dt, "duration", duration, least=4)
    trials.check_recording(runs * net.rows, recorded, net.channels)
    rows, inputs = net.rows, like.new_zeros(runs * net.rows, net.channels)
    net = trials.take_rows(net, torch.arange(rows, device=like.device).repeat(runs))
    starts = trials.random_start(net, inputs[:runs], seed)
    state = State(*(field.repeat_interleave(rows, 0) for field in starts))
    state = trials.advance(net, inputs, state, recorded // 4)
    frequencies, power = spectrum(net.present(inputs, duration, state=state), net.dt, segment)
    return Spectrum(frequencies, power.unflatten(0, (runs, rows)).mean(0))


def _checked_target(net: KSet, target: Spectrum) -> tuple[Tensor, Tensor]:
    """The frequencies above zero, and the target's mean power at each in dB."""
    if not isinstance(target, Spectrum):
        raise TypeError("target must be a Spectrum, as from spectrum() or gamma_spectrum().")
    if target.power.ndim != 3 or target.power.shape[1:2] != target.frequencies.shape:
        raise ValueError(
            f"The target's power must have shape (batch, {len(target.frequencies)} frequencies, "
            f"channels), not {tuple(target.power.shape)}."
        )
    frequencies, power = target.band(0, math.inf)
    levels = 10 * power.mean((0, 2)).log10()
    if not levels.isfinite().all() or not (frequencies.diff() > 0).all():
        raise ValueError("The target needs rising frequencies, and finite, positive power at each.")
    if frequencies[-1] > 500 / net.dt * (1 + 1e-6):
        raise ValueError(
            f"The target reaches {frequencies[-1]:g} Hz, but frames of {net.dt:g} ms resolve only "
            f"{500 / net.dt:g} Hz. Use target.band(low, high), or a shorter dt."
        )
    return frequencies.to(trials.template(net)), levels.to(trials.template(net))


def _levels(found: Spectrum, frequencies: Tensor) -> Tensor:
    """(batch, frequencies): the mean power of the channels in dB, interpolated."""
    grid, power = found.mean()
    levels = 10 * power[:, :, 0].clamp(min=torch.finfo(power.dtype).tiny).log10()
    place = frequencies / grid[1]
    below = place.long().clamp(max=len(grid) - 2)
    return levels[:, below].lerp(levels[:, below + 1], place - below)


@torch.no_grad()
def fit_spectrum(
    net: KSet,
    target: Spectrum,
    parameters: Sequence[str],
    *,
    factor: float = 2.0,
    generations: int = 40,
    duration: float = 4000.0,
    seed: int = 0,
    progress: bool = False,
) -> SpectrumFit:
    """Tune some parameters so that the resting spectrum has the shape of a target's.

    The loss is the RMS difference in dB over the target's frequencies, less the mean difference:
    a recording's units are not the model's. Different values can give much the same spectrum.

    Args:
        net: Any K-set, usually with noise. It is not changed.
        target: Its mean over rows and channels is the goal. Cut it to size with ``.band``.
        parameters: The names of those to tune.
        factor: Each keeps its sign, and stays within this factor of its value in `net`.
        generations: Of CMA-ES. The cost is in proportion.
        duration: How long each run is recorded, in ms.
        seed: Of the search, the starts and the noise.
        progress: Show a bar on a terminal.
    """
    names = list(dict.fromkeys([parameters] if isinstance(parameters, str) else parameters))
    start = _starting_values(net, names)
    frequencies, goal = _checked_target(net, target)
    span = math.log(arguments.real("factor", factor, 1.001, 1000))
    generations = arguments.whole("generations", generations, 1, 100_000)
    recorded = trials.frames(net.dt, "duration", duration, least=4)
    segment = float(np.clip(1000 / frequencies.diff().median().item(), *_SEGMENT_LIMITS))

    trials.check_recording(MOST_RUNS, recorded, net.channels)
    seed = arguments.whole("seed", seed, 0, 2**64 - 1)
    trial = itertools.count(seed)

    def network(points: np.ndarray) -> KSet:
        values = start * (span * start.new_tensor(points)).exp()
        return sweep(net, **dict(zip(names, values.T)))

    def compare(net: KSet, runs: int) -> tuple[Tensor, Tensor]:
        """On new runs: each row's error, and its difference from the goal at each frequency."""
        found = resting_spectrum(net, duration, segment, runs, next(trial) % 2**64)
        difference = _levels(found, frequencies) - goal
        difference = difference - difference.mean(1, keepdim=True)
        return difference.square().mean(1).sqrt(), difference

    def errors(points: np.ndarray, runs: int) -> np.ndarray:
        rows = max(1, _BLOCK // (runs * recorded * net.channels))
        blocks = (points[first : first + rows] for first in range(0, len(points), rows))
        return torch.cat([compare(network(block), runs)[0] for block in blocks]).numpy(force=True)

    # The corners of the search refuse now any rate that is too fast for the step.
    resting_spectrum(network(np.outer([-1, 1], np.ones(len(names)))), 4 * net.dt, runs=1)
    fitted = network(minimise(errors, len(names), generations, seed, progress)[None])
    initial_error = compare(net, MOST_RUNS)[0].item()
    error, difference = compare(fitted, MOST_RUNS)
    power = 10 ** ((goal + difference) / 10)
    params = {name: fitted.value(name).item() for name in names}
    found = Spectrum(frequencies, power[:, :, None])
    return SpectrumFit(fitted, params, found, error.item(), initial_error)


def _starting_values(net: KSet, names: list[str]) -> Tensor:
    trials.template(net)
    if not names or "lateral" in names or net.rows > 1:
        raise ValueError("Name one or more scalar parameters, of a network that is not a sweep.")
    for name in names:
        net.check_variable(name)
        if name in net.per_channel:
            raise ValueError(f"{name} has a value for each channel. Fit shared parameters only.")
        if net.value(name) == 0:
            raise ValueError(f"{name} is 0, which no factor can move. Start it from a guess.")
    return torch.stack([net.value(name) for name in names])
