"""The spectrum of simulated or recorded traces, and their amplitude over time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.features import inputs
from kiii_torch.features.statistics import mean_and_sd


class Spectrum(NamedTuple):
    """Power spectral densities, as `spectrum` returns them.

    Attributes:
        frequencies: The frequencies in Hz, in rising order.
        power: The densities in squared units per Hz, as (batch, frequencies, channels).

    Example:
        >>> one_over_f = analysis.gamma_spectrum(peak=60, slope=-1)
        >>> one_over_f.peak(30, 100), one_over_f.slope(2, 30)
        (tensor([[60.]]), tensor([[-1.0000]]))
    """

    frequencies: Tensor
    power: Tensor

    def band(self, low: float, high: float) -> "Spectrum":
        """The part of the spectrum from `low` to `high` Hz, both included, but never 0 Hz."""
        f = self.frequencies
        inside = (f >= low) & (f <= high) & (f > 0)
        if inside.sum() < 2:
            raise ValueError(
                f"The band from {low:g} to {high:g} Hz holds fewer than two of this spectrum's "
                f"{len(f)} frequencies. Widen it, check dt, or use longer segments."
            )
        return Spectrum(f[inside], self.power[:, inside])

    def mean(self) -> "Spectrum":
        """The spectrum averaged over its channels, which leaves one channel."""
        return Spectrum(self.frequencies, self.power.mean(2, keepdim=True))

    def peak(self, low: float = 0.0, high: float = math.inf) -> Tensor:
        """The frequency with the most power from `low` to `high` Hz, as (batch, channels).

        The default is every frequency above zero. A channel without any power gives NaN.
        """
        frequencies, power = self.band(low, high)
        height, place = power.max(1)
        return frequencies[place].where(height > 0, math.nan)

    def slope(self, low: float = 2.0, high: float = 30.0) -> Tensor:
        """The slope of log power against log frequency from `low` to `high` Hz, by least squares.

        The result is (batch, channels). A 1/f spectrum has a slope of -1.
        """
        frequencies, power = self.band(low, high)
        x = frequencies.log() - frequencies.log().mean()
        return (power.log() * x[:, None]).sum(1) / x.square().sum()


def _windows(traces: Tensor, dt: float, name: str, length: float, shorten: bool) -> Tensor:
    """A view of windows that overlap by half, as (batch, windows, frames, channels)."""
    frames = simulation.frames(arguments.positive("dt", dt), name, length, least=4)
    x = inputs.traces(traces, 4 if shorten else frames, f"A {name} of {length:g} ms")
    if not x.numel():
        raise ValueError(f"The traces are empty: (batch, time, channels) is {tuple(x.shape)}.")
    if not x.square().sum(1).isfinite().all():
        raise ValueError(f"The traces hold NaN, or values whose squares overflow {x.dtype}.")
    frames = min(frames, x.shape[1])
    return x.unfold(1, frames, frames // 2).transpose(2, 3)


def spectrum(traces: Tensor, dt: float = 1.0, segment: float = 500.0) -> Spectrum:
    """The power spectral density of each channel, by Welch's method.

    It is the mean periodogram of Hann-windowed segments that overlap by half. Each segment's mean
    is removed first.

    Args:
        traces: The signals, as (batch, time, channels).
        dt: The time between two frames, in ms: ``net.dt``, or 1000 over a sampling rate in Hz.
        segment: The length of a segment, in ms. A shorter trace is one segment. The frequencies
            are 1000 / segment Hz apart.

    Example:
        >>> wave = torch.sin(2 * torch.pi * 40 * torch.arange(2000) / 1000)
        >>> analysis.spectrum(wave[None, :, None]).peak()
        tensor([[40.]])
    """
    x = _windows(traces, dt, "segment", segment, shorten=True).transpose(2, 3)
    frames = x.shape[3]
    window = torch.hann_window(frames, dtype=x.dtype, device=x.device)
    window = window * (2 * dt / 1000 / window.square().sum()).sqrt()

    def periodogram(part: Tensor) -> Tensor:
        part = part - part[..., :1]  # This gives a constant trace a power of exactly 0.
        transform = torch.fft.rfft((part - part.mean(3, keepdim=True)) * window)
        return (transform.real.square() + transform.imag.square()).mean(1)

    power = inputs.in_blocks(periodogram, x).transpose(1, 2)
    bins = torch.arange(power.shape[1], dtype=x.dtype, device=x.device)
    unpaired = (bins == 0) | (2 * bins == frames)  # These have no negative frequency to add.
    return Spectrum(bins * (1000 / (frames * dt)), power / (1 + unpaired[:, None]))


def amplitude(traces: Tensor, dt: float = 1.0, window: float = 100.0) -> Tensor:
    """Each channel's amplitude over time: Freeman's amplitude modulation (AM) pattern.

    Args:
        traces: The signals, as (batch, time, channels).
        dt: The time between two frames, in ms.
        window: The length of a window, in ms. Windows overlap by half, so window k is centred on
            (k + 1) * window / 2.

    Returns:
        The standard deviation within each window, as (batch, windows, channels).

    Example:
        >>> analysis.amplitude(torch.randn(2, 400, 16), window=100).shape
        torch.Size([2, 7, 16])
    """
    return mean_and_sd(_windows(traces, dt, "window", window, shorten=False))[1]


def gamma_spectrum(
    peak: float = 60.0, slope: float = -1.0, height: float = 20.0, width: float = 5.0
) -> Spectrum:
    """A target for `fit_spectrum`: a Gaussian peak on a power law, from 2 to 200 Hz.

    Args:
        peak: The frequency of the peak, in Hz.
        slope: The exponent of the power law.
        height: The height of the peak above the power law, in dB.
        width: The standard deviation of the peak, in Hz.

    Example:
        >>> analysis.gamma_spectrum(peak=40).peak(30, 100)
        tensor([[40.]])
    """
    f = torch.arange(2.0, 201.0, 2.0)
    distance = (f - arguments.real("peak", peak, 2, 200)) / arguments.positive("width", width)
    bump = arguments.real("height", height, 0, 100) * torch.exp(-distance.square() / 2)
    power = f ** arguments.real("slope", slope, -10, 10) * 10 ** (bump / 10)
    return Spectrum(f, power[None, :, None])
