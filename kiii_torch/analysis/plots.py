"""Plots. Each draws on the Axes that it is given, or on a new pyplot figure, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis.maps import REGIMES, Bifurcation, RegimeMap
from kiii_torch.analysis.signals import Spectrum, amplitude
from kiii_torch.features.inputs import floating
from kiii_torch.networks import KSet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REGIME_COLOURS = ("#4477aa", "#e8e4d8", "#cc3311")


def axes(ax: "Axes | None", size: tuple[float, float] | None = None, **labels: str) -> "Axes":
    """`ax` or a new one, with its labels."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.set(**labels)
    return ax


def _sample(traces: Tensor) -> Tensor:
    """One sample as (time, channels)."""
    x = floating(traces).detach()
    x = x[0] if x.ndim == 3 and len(x) == 1 else x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or not x.numel():
        raise ValueError(
            f"A plot takes one sample, (time, channels), not {tuple(traces.shape)}. Use traces[0]."
        )
    return x


def _line(ax: "Axes", x: Any, y: Any, style: dict[str, Any], **defaults: Any) -> None:
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    ax.plot(x, y, **(defaults | normalize_kwargs(style, Line2D)))


def _whole_ticks(*each: Any) -> None:
    for axis in each:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def plot_traces(traces: Tensor, dt: float = 1.0, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """One sample's (time, channels) traces against time, with channel 0 lowest.

    A single channel keeps its own values on the y axis. `style` goes to ``Axes.plot``.
    """
    x = _sample(traces).numpy(force=True)
    time = arguments.positive("dt", dt) * np.arange(1, len(x) + 1)
    ax = axes(ax, xlabel="time (ms)")
    if x.shape[1] > 1:
        x = (x - x.mean(0)) / (np.ptp(x, axis=0).max() or 1) + np.arange(x.shape[1])
        ax.set_ylabel("channel")
        _whole_ticks(ax.yaxis)
    _line(ax, time, x, style, linewidth=0.8, color="C0" if x.shape[1] > 1 else None)
    ax.margins(x=0)
    return ax


def plot_spectrum(spectrum: Spectrum, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """The mean over rows and channels, in log-log. `style` goes to ``Axes.plot``."""
    from matplotlib.ticker import LogLocator

    frequencies, power = spectrum.band(0, np.inf)
    ax = axes(ax, xlabel="frequency (Hz)", ylabel="power per Hz", xscale="log")
    mean = power.mean((0, 2)).numpy(force=True)
    ax.plot(frequencies.numpy(force=True), mean, **style)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    if mean.any():
        ax.set_yscale("log")
    return ax


def plot_phase(x: Tensor, y: Tensor, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """A phase portrait: one (time,) trace against another. `style` goes to ``Axes.plot``."""
    first, second = (_sample(trace).numpy(force=True) for trace in (x, y))
    ax = axes(ax)
    _line(ax, first, second, style, linewidth=0.5)
    return ax


def plot_amplitude(
    traces: Tensor, dt: float = 1.0, window: float = 100.0, ax: "Axes | None" = None
) -> "Axes":
    """The `amplitude` of one sample's (time, channels) traces, as an image."""
    pattern = amplitude(_sample(traces)[None], dt, window)[0].numpy(force=True)
    frames = round(window / dt)
    start, hop = (frames - frames // 2) * dt / 2, frames // 2 * dt
    extent = (start, start + hop * len(pattern), -0.5, pattern.shape[1] - 0.5)
    ax = axes(ax, xlabel="time (ms)", ylabel="channel")
    image = ax.imshow(pattern.T, extent=extent, origin="lower", aspect="auto", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="amplitude (SD)")
    _whole_ticks(ax.yaxis)
    return ax


def plot_bifurcation(diagram: Bifurcation, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """What `bifurcation` returned. `style` goes to ``Axes.plot``."""
    ax = axes(ax, ylabel="peaks")
    ax.set_xlabel(diagram.name, parse_math=False)
    dots = {"marker": ".", "markersize": 2, "markeredgewidth": 0, "linestyle": "", "color": "k"}
    values, peaks = diagram.values.numpy(force=True), diagram.peaks.numpy(force=True)
    _line(ax, values, peaks, style, rasterized=True, **dots)
    return ax


def plot_regimes(regimes: RegimeMap, ax: "Axes | None" = None) -> "Axes":
    """What `regime_map` returned, with its first axis across."""
    from matplotlib.colors import ListedColormap

    (across, x), (up, y) = regimes.axes.items()
    (x, columns), (y, rows) = x.sort(), y.sort()
    cells = (t.numpy(force=True) for t in (x, y, regimes.regimes[columns][:, rows].T))
    ax = axes(ax)
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    colours = ListedColormap(_REGIME_COLOURS)
    mesh = ax.pcolormesh(*cells, cmap=colours, vmin=-0.5, vmax=2.5, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax).set_ticks(range(len(REGIMES)), labels=REGIMES)
    return ax


def plot_laterals(net: KSet, ax: "Axes | None" = None) -> "Axes":
    """The lateral weights of a plastic network, as an image."""
    net.check_variable("lateral")
    ax = axes(ax, xlabel="from channel", ylabel="to channel")
    image = ax.imshow(net.dense_lateral().numpy(force=True), cmap="magma")
    ax.figure.colorbar(image, ax=ax, label="weight")
    _whole_ticks(ax.xaxis, ax.yaxis)
    return ax
