"""Plots. Each draws on the Axes that it is given, or on a new pyplot figure, and returns it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis.bifurcations import Bifurcation
from kiii_torch.analysis.regimes import REGIMES, RegimeMap
from kiii_torch.analysis.signals import Spectrum, amplitude
from kiii_torch.features.inputs import floating
from kiii_torch.networks import KSet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REGIME_COLOURS = ("#4477aa", "#e8e4d8", "#cc3311")


def get_axes(ax: "Axes | None", size: tuple[float, float] | None = None, **labels: str) -> "Axes":
    """`ax`, or the Axes of a new figure of that size, after ``Axes.set(**labels)``."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.set(**labels)
    return ax


def _one_sample(traces: Tensor) -> Tensor:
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


def _integer_ticks(*each: Any) -> None:
    for axis in each:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def plot_traces(traces: Tensor, dt: float = 1.0, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Plot traces against time, one above the other, with channel 0 lowest.

    All channels have the same scale. A single channel keeps its own values on the y axis.

    Args:
        traces: One sample, as (time, channels), (1, time, channels) or (time,).
        dt: The time between two frames, in ms.
        ax: The matplotlib Axes to draw on. None makes a new figure.
        **style: Keywords for ``Axes.plot``, such as `color` and `label`.

    Example:
        >>> m1 = KIII(4).present(torch.rand(1, 4), duration=300)
        >>> ax = analysis.plot_traces(m1, color="black")
    """
    x = _one_sample(traces).numpy(force=True)
    time = arguments.positive("dt", dt) * np.arange(1, len(x) + 1)
    ax = get_axes(ax, xlabel="time (ms)")
    if x.shape[1] > 1:
        x = (x - x.mean(0)) / (np.ptp(x, axis=0).max() or 1) + np.arange(x.shape[1])
        ax.set_ylabel("channel")
        _integer_ticks(ax.yaxis)
    _line(ax, time, x, style, linewidth=0.8, color="C0" if x.shape[1] > 1 else None)
    ax.margins(x=0)
    return ax


def plot_spectrum(spectrum: Spectrum, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Plot a spectrum on logarithmic axes.

    Args:
        spectrum: The spectrum, which is averaged over its rows and channels.
        ax: The matplotlib Axes to draw on. None makes a new figure.
        **style: Keywords for ``Axes.plot``, such as `color` and `label`.

    Example:
        >>> ax = analysis.plot_spectrum(analysis.gamma_spectrum(40), label="40 Hz")
        >>> ax = analysis.plot_spectrum(analysis.gamma_spectrum(70), ax, label="70 Hz")
    """
    from matplotlib.ticker import LogLocator

    frequencies, power = spectrum.band(0, np.inf)
    ax = get_axes(ax, xlabel="frequency (Hz)", ylabel="power per Hz", xscale="log")
    mean = power.mean((0, 2)).numpy(force=True)
    ax.plot(frequencies.numpy(force=True), mean, **style)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")
    if mean.any():
        ax.set_yscale("log")
    return ax


def plot_phase(x: Tensor, y: Tensor, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Plot a phase portrait: one trace against another.

    Args:
        x: The trace on the horizontal axis, as (time,).
        y: The trace on the vertical axis, of the same length.
        ax: The matplotlib Axes to draw on. None makes a new figure.
        **style: Keywords for ``Axes.plot``, such as `color` and `label`.

    Example:
        >>> traces = KIII(4).present(torch.rand(1, 4), record=["M1", "G1"])
        >>> ax = analysis.plot_phase(traces["M1"][0, :, 0], traces["G1"][0, :, 0])
    """
    first, second = (_one_sample(trace).numpy(force=True) for trace in (x, y))
    ax = get_axes(ax)
    _line(ax, first, second, style, linewidth=0.5)
    return ax


def plot_amplitude(
    traces: Tensor, dt: float = 1.0, window: float = 100.0, ax: "Axes | None" = None
) -> "Axes":
    """Plot the `amplitude` of each channel over time, as an image.

    Args:
        traces: One sample, as (time, channels), (1, time, channels) or (time,).
        dt: The time between two frames, in ms.
        window: The length of the windows in which the amplitude is measured, in ms.
        ax: The matplotlib Axes to draw on. None makes a new figure.

    Example:
        >>> m1 = KIII(4).present(torch.rand(1, 4), duration=500)
        >>> ax = analysis.plot_amplitude(m1, window=50)
    """
    pattern = amplitude(_one_sample(traces)[None], dt, window)[0].numpy(force=True)
    frames = round(window / dt)
    start, hop = (frames - frames // 2) * dt / 2, frames // 2 * dt
    extent = (start, start + hop * len(pattern), -0.5, pattern.shape[1] - 0.5)
    ax = get_axes(ax, xlabel="time (ms)", ylabel="channel")
    image = ax.imshow(pattern.T, extent=extent, origin="lower", aspect="auto", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="amplitude (SD)")
    _integer_ticks(ax.yaxis)
    return ax


def plot_bifurcation(diagram: Bifurcation, ax: "Axes | None" = None, **style: Any) -> "Axes":
    """Plot a bifurcation diagram.

    Args:
        diagram: The result of `bifurcation`.
        ax: The matplotlib Axes to draw on. None makes a new figure.
        **style: Keywords for ``Axes.plot``, such as `color` and `label`.

    Example:
        >>> diagram = analysis.bifurcation(KIII(4), input=torch.linspace(-0.2, 0.6, 30))
        >>> ax = analysis.plot_bifurcation(diagram)
    """
    ax = get_axes(ax, ylabel="peaks")
    ax.set_xlabel(diagram.name, parse_math=False)
    dots = {"marker": ".", "markersize": 2, "markeredgewidth": 0, "linestyle": "", "color": "k"}
    values, peaks = diagram.values.numpy(force=True), diagram.peaks.numpy(force=True)
    _line(ax, values, peaks, style, rasterized=True, **dots)
    return ax


def plot_regimes(regimes: RegimeMap, ax: "Axes | None" = None) -> "Axes":
    """Plot a regime map, with its first axis horizontal.

    Args:
        regimes: The result of `regime_map`.
        ax: The matplotlib Axes to draw on. None makes a new figure.

    Example:
        >>> regimes = analysis.regime_map(KIII(4), input=[-0.5, 0.1], w_mg=[-2.5, -2.0])
        >>> ax = analysis.plot_regimes(regimes)
    """
    from matplotlib.colors import ListedColormap

    (across, x), (up, y) = regimes.axes.items()
    (x, columns), (y, rows) = x.sort(), y.sort()
    cells = (t.numpy(force=True) for t in (x, y, regimes.regimes[columns][:, rows].T))
    ax = get_axes(ax)
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    colours = ListedColormap(_REGIME_COLOURS)
    mesh = ax.pcolormesh(*cells, cmap=colours, vmin=-0.5, vmax=2.5, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax).set_ticks(range(len(REGIMES)), labels=REGIMES)
    return ax


def plot_laterals(net: KSet, ax: "Axes | None" = None) -> "Axes":
    """Plot the matrix of lateral weights as an image, with a row for each receiving channel.

    Args:
        net: A K-set that was built with ``plastic=True``.
        ax: The matplotlib Axes to draw on. None makes a new figure.

    Example:
        >>> ax = analysis.plot_laterals(KIII(8, plastic=True))
    """
    net.check_variable("lateral")
    ax = get_axes(ax, xlabel="from channel", ylabel="to channel")
    image = ax.imshow(net.dense_lateral().numpy(force=True), cmap="magma")
    ax.figure.colorbar(image, ax=ax, label="weight")
    _integer_ticks(ax.xaxis, ax.yaxis)
    return ax
