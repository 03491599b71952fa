"""What traces hold, simulated or recorded: their spectrum, and their amplitude over time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import trials
from kiii_torch.features import inputs
from kiii_torch.features.statistics import mean_and_sd


class Spectrum(NamedTuple):
    """Power spectral densities.

    Attributes:
        frequencies: (frequencies,), rising, in Hz.
        power: (batch, frequencies, channels), in squared units per Hz.
    """

    frequencies: Tensor
    power: Tensor

    def band(self, low: float, high: float) -> "Spectrum":
        """The part from `low` to `high` Hz, without 0 Hz."""
        f = self.frequencies
        inside = (f >= low) & (f <= high) & (f > 0)
        if inside.sum() < 2:
            raise ValueError(
                f"The band from {low:g} to {high:g} Hz holds fewer than two of this spectrum's "
                f"{len(f)} frequencies. Widen it, check dt, or use longer segments."
            )
        return Spectrum(f[inside], self.power[:, inside])

    def mean(self) -> "Spectrum":
        """The mean over the channels, as one channel."""
        return Spectrum(self.frequencies, self.power.mean(2, keepdim=True))

    def peak(self, low: float = 0.0, high: float = math.inf) -> Tensor:
        """(batch, channels): the frequency of most power, or NaN where there is no power.

        It searches from `low` to `high` Hz, and by default every frequency above zero.
        """
        frequencies, power = self.band(low, high)
        height, place = power.max(1)
        return frequencies[place].where(height > 0, math.nan)

    def slope(self, low: float = 2.0, high: float = 30.0) -> Tensor:
        """(batch, channels): the least-squares slope of log power on log frequency. 1/f has -1."""
        frequencies, power = self.band(low, high)
        x = frequencies.log() - frequencies.log().mean()
        return (power.log() * x[:, None]).sum(1) / x.square().sum()


def _windows(traces: Tensor, dt: float, name: str, length: float, shorten: bool) -> Tensor:
    """(batch, windows, frames, channels): a view of windows that overlap by half."""
    frames = trials.frames(arguments.positive("dt", dt), name, length, least=4)
    x = inputs.traces(traces, 4 if shorten else frames, f"A {name} of {length:g} ms")
    if not x.numel():
        raise ValueError(f"The traces are empty: (batch, time, channels) is {tuple(x.shape)}.")
    if not x.square().sum(1).isfinite().all():
        raise ValueError(f"The traces hold NaN, or values whose squares overflow {x.dtype}.")
    frames = min(frames, x.shape[1])
    return x.unfold(1, frames, frames // 2).transpose(2, 3)


def spectrum(traces: Tensor, dt: float = 1.0, segment: float = 500.0) -> Spectrum:
    """Welch's estimate: the mean periodogram of Hann-windowed segments that overlap by half.

    Args:
        traces: (batch, time, channels).
        dt: The time between two frames, in ms: ``net.dt``, or 1000 over a sampling rate in Hz.
        segment: In ms, or the whole trace if that is shorter. Frequencies are 1000 / segment Hz
            apart. Each segment's mean is removed.
    """
    x = _windows(traces, dt, "segment", segment, shorten=True).transpose(2, 3)
    frames = x.shape[3]
    window = torch.hann_window(frames, dtype=x.dtype, device=x.device)
    window = window * (2 * dt / 1000 / window.square().sum()).sqrt()

    def periodogram(part: Tensor) -> Tensor:
        part = part - part[..., :1]  # So that a flat line has no power at all
        transform = torch.fft.rfft((part - part.mean(3, keepdim=True)) * window)
        return (transform.real.square() + transform.imag.square()).mean(1)

    power = inputs.in_blocks(periodogram, x).transpose(1, 2)
    bins = torch.arange(power.shape[1], dtype=x.dtype, device=x.device)
    unpaired = (bins == 0) | (2 * bins == frames)  # These have no negative frequency to add.
    return Spectrum(bins * (1000 / (frames * dt)), power / (1 + unpaired[:, None]))


def amplitude(traces: Tensor, dt: float = 1.0, window: float = 100.0) -> Tensor:
    """The pattern of amplitudes across the channels, over time: Freeman's AM pattern.

    Args:
        traces: (batch, time, channels).
        dt: The time between two frames, in ms.
        window: In ms. Windows overlap by half, so window k is centred on (k + 1) * window / 2.

    Returns:
        (batch, windows, channels): the standard deviation within each window.
    """
    return mean_and_sd(_windows(traces, dt, "window", window, shorten=False))[1]


def gamma_spectrum(
    peak: float = 60.0, slope: float = -1.0, height: float = 20.0, width: float = 5.0
) -> Spectrum:
    """A target for `fit_spectrum`: a Gaussian peak on a power law, from 2 to 200 Hz.

    Args:
        peak: Its frequency, in Hz.
        slope: That of the power law, in log-log.
        height: How far the peak rises above it, in dB.
        width: The peak's standard deviation, in Hz.
    """
    f = torch.arange(2.0, 201.0, 2.0)
    distance = (f - arguments.real("peak", peak, 2, 200)) / arguments.positive("width", width)
    bump = arguments.real("height", height, 0, 100) * torch.exp(-distance.square() / 2)
    power = f ** arguments.real("slope", slope, -10, 10) * 10 ** (bump / 10)
    return Spectrum(f, power[None, :, None])
