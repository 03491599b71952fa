"""A run of rest, stimulus and rest, on one page and in one table."""

from itertools import accumulate
from typing import TYPE_CHECKING, Any

from torch import Tensor

from kiii_torch.analysis import plots
from kiii_torch.analysis.signals import Spectrum, spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PHASES = ("before", "stimulus", "after")
_COLOURS = dict(zip(PHASES, ("C0", "C3", "C2")))
_LEAST_FRAMES, _TRACES, _PORTRAIT_FRAMES = 4, 8, 2000


def _phases(lengths: list[int]) -> dict[str, slice]:
    """The frames of each phase that is long enough to have a spectrum."""
    spans = zip(PHASES, lengths, accumulate(lengths))
    return {
        name: slice(end - length, end) for name, length, end in spans if length >= _LEAST_FRAMES
    }


def _spectrum(trace: Tensor, dt: float) -> Spectrum:
    return spectrum(trace[None], dt, max(500.0, _LEAST_FRAMES * dt)).mean()


def summarise(trace: Tensor, lengths: list[int], dt: float) -> str:
    """A table of each phase of a (time, channels) trace, averaged over the channels."""
    lines = [f"{'phase':<10}{'ms':>8}{'mean':>10}{'SD':>10}{'peak (Hz)':>11}"]
    for name, span in _phases(lengths).items():
        part = trace[span]
        peak = _spectrum(part, dt).peak().item()
        level, spread = part.mean(), part.std(0).mean()
        lines.append(f"{name:<10}{len(part) * dt:>8g}{level:>10.3f}{spread:>10.3f}{peak:>11.0f}")
    return "\n".join(lines)


def draw_page(traces: dict[str, Tensor], lengths: list[int], dt: float, title: str) -> "Figure":
    """Traces, amplitudes and spectra of the first of `traces`, and a portrait against the second.

    Each is (time, channels). With only one, the portrait is against its rate of change.
    """
    from matplotlib.figure import Figure

    (name, trace), *others = traces.items()
    figure = Figure((8.3, 9.5), layout="constrained")
    figure.suptitle(f"{title} with {trace.shape[1]} channel{'s' * (trace.shape[1] > 1)}")
    mosaic = [["traces"] * 2, ["amplitude"] * 2, ["spectrum", "portrait"]]
    ax = figure.subplot_mosaic(mosaic, height_ratios=[3, 2, 3])  # type: ignore[arg-type]

    plots.plot_traces(trace[:, :_TRACES], dt, ax["traces"], linewidth=0.5)
    onset, offset, end = (frames * dt for frames in accumulate(lengths))
    ax["traces"].axvspan(onset, offset, color=_COLOURS["stimulus"], alpha=0.1, linewidth=0)
    ax["traces"].set(title=f"{name}, with the stimulus shaded", xlim=(0, end))
    window = min(max(100.0, _LEAST_FRAMES * dt), len(trace) // 2 * dt)
    plots.plot_amplitude(trace, dt, window, ax["amplitude"])
    ax["amplitude"].set(title="Amplitude pattern", xlim=(0, end))

    rate = trace[:, :1].diff(dim=0, prepend=0 * trace[:1, :1]) / dt
    partner, against = others[0] if others else (f"d{name}/dt", rate)
    for phase, span in _phases(lengths).items():
        style: dict[str, Any] = {"color": _COLOURS[phase], "label": phase}
        plots.plot_spectrum(_spectrum(trace[span], dt), ax["spectrum"], linewidth=1, **style)
        x, y = (t[span, 0][-_PORTRAIT_FRAMES:] for t in (trace, against))
        plots.plot_phase(x, y, ax["portrait"], alpha=0.6, **style)
        ax["spectrum"].legend(frameon=False)
    ax["spectrum"].set_title("Spectrum, mean over channels")
    ax["portrait"].set(title="Phase portrait of channel 0", xlabel=name, ylabel=partner)
    return figure
