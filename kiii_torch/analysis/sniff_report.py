"""The table and the figure of ``kiii simulate``, which compare rest with sniffs."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kiii_torch.analysis import plots
from kiii_torch.analysis.signals import Spectrum, spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Phases = dict[str, list[slice]]
"""The frames of each phase of a run. A phase that recurs has several spans of equal length."""

_COLOURS = {"before": "C0", "stimulus": "C3", "gap": "C1", "after": "C2"}
_LEAST_FRAMES, _PLOTTED_CHANNELS, _PORTRAIT_FRAMES = 4, 8, 2000


def _split(trace: Tensor, phases: Phases) -> dict[str, Tensor]:
    """Each phase that is long enough to have a spectrum, as (repeats, time, channels)."""
    return {
        name: torch.stack([trace[span] for span in spans])
        for name, spans in phases.items()
        if spans and spans[0].stop - spans[0].start >= _LEAST_FRAMES
    }


def _mean_spectrum(repeats: Tensor, dt: float) -> Spectrum:
    frequencies, power = spectrum(repeats, dt, max(500.0, _LEAST_FRAMES * dt))
    return Spectrum(frequencies, power.mean((0, 2), keepdim=True))


def phase_table(trace: Tensor, phases: Phases, dt: float) -> str:
    """A row for each phase of a (time, channels) trace, averaged over its repeats and channels."""
    lines = [f"{'phase':<10}{'ms':>8}{'mean':>10}{'SD':>10}{'peak (Hz)':>11}"]
    for name, repeats in _split(trace, phases).items():
        duration, peak = repeats.shape[1] * dt, _mean_spectrum(repeats, dt).peak().item()
        mean, sd = repeats.mean(), repeats.std(1).mean()
        lines.append(f"{name:<10}{duration:>8g}{mean:>10.3f}{sd:>10.3f}{peak:>11.0f}")
    return "\n".join(lines)


def draw_phases(traces: dict[str, Tensor], phases: Phases, dt: float, title: str) -> "Figure":
    """Draw the first of `traces`, its amplitudes, its spectra and a phase portrait.

    Each trace is (time, channels). The portrait is against the second trace or, if there is only
    one, against its own rate of change.
    """
    from matplotlib.figure import Figure

    (name, trace), *others = traces.items()
    figure = Figure((8.3, 9.5), layout="constrained")
    figure.suptitle(f"{title} with {trace.shape[1]} channel{'s' * (trace.shape[1] > 1)}")
    mosaic = [["traces"] * 2, ["amplitude"] * 2, ["spectrum", "portrait"]]
    ax = figure.subplot_mosaic(mosaic, height_ratios=[3, 2, 3])  # type: ignore[arg-type]

    plots.plot_traces(trace[:, :_PLOTTED_CHANNELS], dt, ax["traces"], linewidth=0.5)
    sniffs = [(span.start * dt, (span.stop - span.start) * dt) for span in phases["stimulus"]]
    shade: dict[str, Any] = {"color": _COLOURS["stimulus"], "alpha": 0.1, "linewidth": 0}
    ax["traces"].broken_barh(sniffs, (0, 1), transform=ax["traces"].get_xaxis_transform(), **shade)
    end = len(trace) * dt
    ax["traces"].set(title=f"{name}, with the stimulus shaded", xlim=(0, end))
    window = min(max(100.0, _LEAST_FRAMES * dt), len(trace) // 2 * dt)
    plots.plot_amplitude(trace, dt, window, ax["amplitude"])
    ax["amplitude"].set(title="Amplitude pattern", xlim=(0, end))

    rate = trace[:, :1].diff(dim=0, prepend=0 * trace[:1, :1]) / dt
    partner, against = others[0] if others else (f"d{name}/dt", rate)
    partners = _split(against[:, :1], phases)
    for phase, repeats in _split(trace, phases).items():
        style: dict[str, Any] = {"color": _COLOURS[phase], "label": phase}
        plots.plot_spectrum(_mean_spectrum(repeats, dt), ax["spectrum"], linewidth=1, **style)
        x, y = (part[-1, -_PORTRAIT_FRAMES:, 0] for part in (repeats, partners[phase]))
        plots.plot_phase(x, y, ax["portrait"], alpha=0.6, **style)
        ax["spectrum"].legend(frameon=False)
    ax["spectrum"].set_title("Spectrum, mean over channels")
    ax["portrait"].set(title="Phase portrait of channel 0", xlabel=name, ylabel=partner)
    return figure
