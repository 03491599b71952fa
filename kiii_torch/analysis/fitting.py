"""Tune parameters until the resting spectrum matches a target."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.analysis.search import FINAL_RUNS, minimise
from kiii_torch.analysis.signals import Spectrum, spectrum
from kiii_torch.analysis.sweeps import sweep
from kiii_torch.networks import KSet, State

_SEGMENT_LIMITS = (100.0, 4000.0)
_TRACE_VALUES = 2**22  # This many are in memory at once.


class SpectrumFit(NamedTuple):
    """The result of `fit_spectrum`.

    Attributes:
        net: A copy of the network with the fitted values.
        params: The fitted values, by name.
        spectrum: The copy's resting spectrum at the target's frequencies, at the target's level.
        error: The RMS difference from the target, in dB, on runs that the search did not see.
        initial_error: The same difference for the network before the fit.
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
    """The `spectrum` of a network's output without input, averaged over random starts.

    Args:
        net: Any K-set, usually with noise. A sweep gives a spectrum for each of its rows.
        duration: The recorded time of each run, in ms. A warm-up of a quarter of it comes first.
        segment: The length of the segments of Welch's method, in ms.
        runs: The number of runs to average. Different starts can reach different attractors.
        seed: The seed of the starting states and of the noise. All rows of a sweep share both.

    Example:
        >>> rest = analysis.resting_spectrum(KIII(16, noise=Noise()), duration=2000)
        >>> 70 < rest.mean().peak(30, 100).item() < 90  # The gamma rhythm
        True
    """
    like, runs = simulation.template(net), arguments.whole("runs", runs, 1, 10_000)
    recorded = simulation.frames(net.dt, "duration", duration, least=4)
    simulation.check_recording(runs * net.rows, recorded, net.channels)
    rows, inputs = net.rows, like.new_zeros(runs * net.rows, net.channels)
    net = simulation.take_rows(net, torch.arange(rows, device=like.device).repeat(runs))
    starts = simulation.random_start(net, inputs[:runs], seed)
    state = State(*(field.repeat_interleave(rows, 0) for field in starts))
    state = simulation.advance(net, inputs, state, recorded // 4)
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
    return frequencies.to(simulation.template(net)), levels.to(simulation.template(net))


def _levels(found: Spectrum, frequencies: Tensor) -> Tensor:
    """The mean power of the channels in dB, interpolated to (batch, frequencies)."""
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

    The loss is the RMS difference in dB over the target's frequencies. The mean difference is
    subtracted first, because a recording's units are not the model's. The search uses CMA-ES.
    Different values can give much the same spectrum, so the fitted ones need not be unique.

    Args:
        net: Any K-set, usually with noise. It is not changed.
        target: The spectrum to match, which is averaged over its rows and channels. Use its
            ``.band`` method to choose the frequencies.
        parameters: The names of the parameters to tune.
        factor: Each parameter keeps its sign, and stays within this factor of its value in `net`.
        generations: The number of generations of CMA-ES. The cost is proportional to it.
        duration: The recorded time of each run, in ms.
        seed: The seed of the search, the starting states and the noise.
        progress: Whether to show a progress bar on a terminal.

    Example:
        >>> net, target = KII(noise=Noise()), analysis.gamma_spectrum(peak=40)
        >>> fit = analysis.fit_spectrum(net, target, ["a", "b"], generations=3, duration=500)
        >>> fit.error < fit.initial_error
        True
    """
    names = list(dict.fromkeys([parameters] if isinstance(parameters, str) else parameters))
    start = _starting_values(net, names)
    frequencies, target_levels = _checked_target(net, target)
    span = math.log(arguments.real("factor", factor, 1.001, 1000))
    generations = arguments.whole("generations", generations, 1, 100_000)
    recorded = simulation.frames(net.dt, "duration", duration, least=4)
    segment = float(np.clip(1000 / frequencies.diff().median().item(), *_SEGMENT_LIMITS))

    simulation.check_recording(FINAL_RUNS, recorded, net.channels)
    seed = arguments.whole("seed", seed, 0, 2**64 - 1)
    seeds = itertools.count(seed)

    def network(points: np.ndarray) -> KSet:
        values = start * (span * start.new_tensor(points)).exp()
        return sweep(net, **dict(zip(names, values.T)))

    def compare(net: KSet, runs: int) -> tuple[Tensor, Tensor]:
        """Each row's error on new runs, and its difference from the target at each frequency."""
        found = resting_spectrum(net, duration, segment, runs, next(seeds) % 2**64)
        difference = _levels(found, frequencies) - target_levels
        difference = difference - difference.mean(1, keepdim=True)
        return difference.square().mean(1).sqrt(), difference

    def errors(points: np.ndarray, runs: int) -> np.ndarray:
        rows = max(1, _TRACE_VALUES // (runs * recorded * net.channels))
        blocks = (points[first : first + rows] for first in range(0, len(points), rows))
        return torch.cat([compare(network(block), runs)[0] for block in blocks]).numpy(force=True)

    # Running the extreme values first raises an early error if a rate is too fast for the step.
    resting_spectrum(network(np.outer([-1, 1], np.ones(len(names)))), 4 * net.dt, runs=1)
    fitted = network(minimise(errors, len(names), generations, seed, progress)[None])
    initial_error = compare(net, FINAL_RUNS)[0].item()
    error, difference = compare(fitted, FINAL_RUNS)
    power = 10 ** ((target_levels + difference) / 10)
    params = {name: fitted.value(name).item() for name in names}
    found = Spectrum(frequencies, power[:, :, None])
    return SpectrumFit(fitted, params, found, error.item(), initial_error)


def _starting_values(net: KSet, names: list[str]) -> Tensor:
    simulation.template(net)
    if not names or "lateral" in names or net.rows > 1:
        raise ValueError("Name one or more scalar parameters, of a network that is not a sweep.")
    for name in names:
        net.check_variable(name)
        if name in net.per_channel:
            raise ValueError(f"{name} has a value for each channel. Fit shared parameters only.")
        if net.value(name) == 0:
            raise ValueError(f"{name} is 0, which no factor can change. Give it a first guess.")
    return torch.stack([net.value(name) for name in names])
