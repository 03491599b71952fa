"""The experiments of olfaction.py that need no learning. Each returns its picture."""

from dataclasses import replace

import torch
from matplotlib.figure import Figure
from olfaction_protocols import (
    WARMUP,
    bulb,
    line_height,
    panels,
    periodicity,
    power_law_fit,
    print_row,
    random_odours,
    rest,
    sniff,
    span,
)

from kiii_torch import KII, KIII, KIIIParams, Noise, analysis, lattice


def resting(net, size, rows):
    """M1 at rest and the final state, after a warm-up from a random state near zero."""
    start = net.initial_state(rows)
    start.x.normal_(0, 0.1)
    return rest(net, size.duration, rest(net, WARMUP, start)[1])


def exponent(net, size):
    """The median of the largest Lyapunov exponent at rest, per second, over five starts."""
    zeros = torch.zeros(1, net.channels)
    return analysis.lyapunov(net, zeros, duration=size.duration / 2, starts=5).item()


def settling_time(after, at_rest):
    """For each row, the last ms at which M1 is 1.5 times as far from its mean as ever at rest."""
    centre = at_rest.mean()
    distance, usual = ((m1 - centre).square().mean(2).sqrt() for m1 in (after, at_rest))
    return ((distance > 1.5 * usual.max()) * torch.arange(1, after.shape[1] + 1)).amax(1)


def eeg(size):
    print("| channels | slope | line | periodicity | burst Hz | burst SD | return | SD after |")
    for channels in size.channels:
        net = bulb(channels)
        m1, state = resting(net, size, size.runs)
        slope, residuals = power_law_fit(m1)
        sd = m1.std(1).mean(1)
        burst = sniff(net, random_odours(size.runs, channels // 4, channels), state, 300)[0]
        times, ratios = [], []
        for level in (1, 3, 5):
            for shape in (torch.ones, torch.rand):
                state = sniff(net, level * shape(size.runs, channels), state, 500)[1]
                after, state = rest(net, 1500, state)
                times.append(settling_time(after, m1))
                ratios.append(after[:, 500:].std(1).mean(1) / sd)
        print_row(
            channels,
            span(slope),
            f"{line_height(residuals).max():.1f}",
            f"{periodicity(m1).max():.2f}",
            span(analysis.spectrum(burst).mean().peak(), 0),
            span(burst.std(1).mean(1) / sd),
            torch.cat(times).max().item(),
            span(torch.cat(ratios)),
        )
        print(f"  SD {sd.mean():.3f}, slope of the channels' mean", end=" ")
        print(span(power_law_fit(m1.mean(2, keepdim=True))[0]), end=", exponent ")
        print(
            f"{exponent(net, size):.0f}, or {exponent(bulb(channels, noise=None), size):.0f} silent"
        )

    net = bulb(16)
    m1, state = resting(net, size, size.runs)
    odour, inputs = torch.arange(16) < 4, torch.zeros(size.runs, 1800, 16)
    inputs[:, 400:700, odour] = inputs[:, 1100:1400, odour] = 1
    sniffs = net(inputs, state)[0]
    figure = Figure((9.5, 5.4), layout="constrained")
    ax = figure.subplot_mosaic([["rest", "spectrum"], ["sniffs", "spectrum"]], width_ratios=[5, 3])
    analysis.plot_traces(m1[0, :1800, 0], ax=ax["rest"]).set(title="Rest", ylabel="M1")
    analysis.plot_traces(sniffs[0, :, :6], ax=ax["sniffs"]).set_title(
        "Two sniffs on channels 0 to 3"
    )
    table = resting(KIII(16, noise=Noise()), size, size.runs)[0]
    spectra = [
        ("rest", m1, "C0"),
        ("sniff", sniffs[:, 400:700], "C3"),
        ("Table I, rest", table, "0.6"),
    ]
    for label, traces, colour in spectra:
        spectrum = analysis.spectrum(traces).band(2, 150)
        analysis.plot_spectrum(spectrum, ax["spectrum"], label=label, color=colour)
    ax["spectrum"].legend(frameon=False)
    return figure


def lesion(size):
    """Rest without noise, intact and with the links to or from the cortex cut."""
    cuts = {"intact": {}, "cortex to bulb cut": {"w_gd4": 0}, "bulb to cortex cut": {"w_am": 0}}
    figure, plots = panels(len(cuts), 3.6, rows=2, sharex=True, sharey="row")
    print("| lesion | SD of M1 with noise | without | periodicity of A1 | exponent |")
    for (name, cut), column in zip(cuts.items(), plots.T):
        params = replace(KIIIParams.eeg(), **cut)
        noisy, net = resting(KIII(16, params, noise=Noise()), size, size.runs)[0], KIII(16, params)
        zeros = torch.zeros(size.runs, 16)
        state = resting(net, size, size.runs)[1]
        run = net.present(zeros, size.duration, state=state, record=["M1", "A1"])
        sds = (f"{m1.std(1).mean():.3f}" for m1 in (noisy, run["M1"]))
        print_row(
            name, *sds, f"{periodicity(run['A1']).median():.2f}", f"{exponent(net, size):.0f}"
        )
        for ax, trace in zip(column, run.values()):
            analysis.plot_traces(trace[0, :600, 0] - trace[0, :600, 0].mean(), ax=ax)
        column[0].set(title=name, xlabel="")
    plots[0, 0].set_ylabel("bulb: M1 - mean")
    plots[1, 0].set_ylabel("cortex: A1 - mean")
    return figure


def wave(size, side=64):
    """A pulse of 5 ms at the centre of a sheet of KII sets."""
    coupling = {"w_mml": lattice(side, side, radius=1), "w_ggl": lattice(side, side, radius=3)}
    inputs, centre = torch.zeros(1, 200, side, side), slice(side // 2 - 2, side // 2 + 2)
    inputs[:, :5, centre, centre] = 3
    m1 = KII(side * side, coupling=coupling)(inputs.flatten(2))[0].view(-1, side, side)
    ray = m1[:, side // 2, side // 2 :].abs()
    arrival = (ray > 0.05).float().argmax(0)
    print(f"M1 passes 0.05 at 10 cells after {arrival[10]} ms, and at 20 after {arrival[20]} ms.")
    print(f"Its largest value is {ray[:, 10].max():.2f} and {ray[:, 20].max():.2f} there.")
    figure, plots = panels(4, 2.4, sharey=True)
    for ax, time in zip(plots, (20, 60, 120, 180)):
        image = ax.imshow(m1[time - 1], cmap="RdBu_r", vmin=-0.6, vmax=0.6)
        ax.set(title=f"{time} ms", xticks=[], yticks=[])
    figure.colorbar(image, ax=plots, label="M1", shrink=0.85, extend="both")
    return figure
