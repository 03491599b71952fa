"""The pictures and figures of docs/dynamics.md: python training/dynamics.py docs/images"""

from pathlib import Path

import torch
from jsonargparse import auto_cli
from matplotlib.figure import Figure

from kiii_torch import K0, KI, KII, KIII, Hebbian, KIIIParams, Noise, analysis, files


def panels(count, height=3.0):
    figure = Figure((9.5, height), layout="constrained")
    return figure, figure.subplots(1, count)


def hierarchy():
    figure, (k0, ki, kii) = panels(3)
    pulse = torch.zeros(1, 4000, 1)
    pulse[:, :10] = 1
    analysis.plot_traces(K0(dt=0.1)(pulse[:, :250])[0], 0.1, k0, lw=1.5)
    k0.set(title="K0: a pulse decays", ylabel="X")

    weights = torch.tensor([0.9, 1.0, 1.1])
    traces, _ = analysis.sweep(KI(dt=0.1), w_12=weights, w_21=1.0)(0.1 * pulse.expand(3, -1, -1))
    for weight, trace in zip(weights, traces):
        analysis.plot_traces(trace, 0.1, ki, lw=1.5, label=f"loop gain {weight:.1f}")
    ki.set(title="KI: it can last", ylabel="X1", yscale="log", ylim=(1e-4, 10))
    ki.legend(frameon=False, fontsize=8)

    gains = torch.tensor([-2.1, -2.7])
    net = analysis.sweep(KII(dt=0.1), w_mg=gains)
    for weight, trace in zip(gains, net(5 * pulse[:, :1500].expand(2, -1, -1))[0]):
        analysis.plot_traces(trace, 0.1, kii, label=f"w_mg = {weight:.1f}")
    kii.set(title="KII: it rings", ylabel="M1")
    kii.legend(frameon=False, fontsize=8, ncols=2)
    kii.margins(y=0.25)
    return figure


def wiring():
    figure = Figure((10, 5), layout="constrained")
    analysis.plot_wiring(KIII(4), figure.add_subplot())
    return figure


def rest():
    figure, (traces, spectrum) = panels(2, 3.4)
    for channels, seeds in ((4, 256), (16, 128), (64, 32)):
        m1 = KIII(channels, noise=Noise(seed=0)).present(torch.zeros(seeds, channels), 10_000)
        found = analysis.spectrum(m1).mean()
        peaks, last = found.peak(), m1[:, -1000:].std(1).mean(1)
        print(
            f"Rest, {channels} channels, {seeds} runs: peak {peaks.min():.0f} to {peaks.max():.0f} "
            f"Hz, SD in the tenth second at least {last.min():.2f}, median slope from 2 to 30 Hz "
            f"{found.slope().median():.2f}"
        )
        analysis.plot_spectrum(found.band(2, 300), spectrum, label=f"{channels} channels")
        if channels == 4:
            analysis.plot_traces(m1[0, -600:], ax=traces).set_title("M1 at rest")
    spectrum.set_title("Its spectrum")
    spectrum.legend(frameon=False)
    return figure


def portraits():
    figure, plots = panels(3, 3.2)
    net = KIII(4, dt=0.25)
    for level in (-0.5, 0.1, 0.3, 3.0):
        exponents = analysis.lyapunov(
            KIII(4), torch.full((1, 4), level), starts=256, per_start=True
        )
        quartiles = exponents.quantile(torch.tensor([0.25, 0.5, 0.75]))
        print(f"Input {level}: quartiles of the exponent", *(f"{q:.1f}" for q in quartiles))
    for level, ax, start in zip((-0.5, 3.0, 0.1), plots, (0, 4000, 4000)):
        state = net.initial_state(1)
        state.x.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        run = net.present(torch.full((1, 4), level), 2000, state=state, record=["M1", "G1"])
        m1, g1 = run["M1"][0, start:], run["G1"][0, start:]
        liveliest = m1.std(0).argmax()
        analysis.plot_phase(m1[:, liveliest], g1[:, liveliest], ax)
        ax.set(title=f"input {level}", xlabel="M1", ylabel="G1")
    return figure


def regimes():
    figure, (diagram, grid) = panels(2, 4.0)
    levels = torch.linspace(-0.2, 0.6, 600)
    analysis.plot_bifurcation(
        analysis.bifurcation(KIII(4, dt=0.25).double(), input=levels), diagram
    )
    diagram.set_ylabel("peaks of M1")
    axes = {"input": torch.linspace(-0.2, 0.6, 64), "w_mg": torch.linspace(-3.5, -0.5, 64)}
    analysis.plot_regimes(analysis.regime_map(KIII(4), **axes), grid)
    grid.axhline(KIIIParams().w_mg, color="k", linestyle=":", linewidth=1)
    return figure


def assemblies():
    figure, (laterals, pattern) = panels(2, 3.6)
    net = KIII(32, plastic=True, noise=Noise(seed=0))
    odours = torch.full((2, 32), -0.3)
    odours[0, 4:10] = odours[1, 18:24] = 0.7
    Hebbian().fit(net, odours, epochs=5)
    analysis.plot_laterals(net, laterals).set_title("After learning two patterns")
    inputs = torch.full((1, 1500, 32), -0.3)
    inputs[:, 300:600], inputs[:, 900:1200] = odours[:, None, None]
    analysis.plot_amplitude(net(inputs)[0], window=50, ax=pattern).set_title("Each for 300 ms")
    return figure


def fits():
    figure, (known, gamma) = panels(2, 3.4)
    net, moved = KIII(4, noise=Noise()), {"a": 0.17, "w_mg": -2.5, "w_gm": 2.0}
    truth = KIII(4, KIIIParams(**moved), noise=Noise())
    target = analysis.resting_spectrum(truth, runs=64, seed=1000).band(2, 200).mean()
    again = analysis.resting_spectrum(truth, runs=32, seed=2000).band(2, 200).mean()
    floor = 10 * (again.power / target.power).log10().std(correction=0)
    print(f"Moved to {moved}: other runs of that network differ by {floor:.1f} dB")
    tuned = ["a", "b", "w_mm", "w_mg", "w_gm", "w_gg", "w_mml", "w_ggl", "w_ppl", "w_mp"]
    jobs = [
        (known, "Three moved parameters", target, list(moved), 2.0),
        (gamma, "40 Hz on 1/f", analysis.gamma_spectrum(40).band(2, 100), tuned, 3.0),
    ]
    for ax, title, goal, names, factor in jobs:
        found = [analysis.fit_spectrum(net, goal, names, factor=factor, seed=s) for s in range(3)]
        for fit in found:
            values = {name: round(value, 3) for name, value in fit.params.items()}
            print(f"{title}: {fit.initial_error:.1f} -> {fit.error:.1f} dB, {values}")
        analysis.plot_spectrum(goal, ax, color="k", label="target")
        analysis.plot_spectrum(found[0].spectrum, ax, color="C3", label="fit")
        ax.set_title(title)
        ax.legend(frameon=False)
    return figure


def main(folder: Path, only: str | None = None) -> None:
    """Write dynamics-NAME.png into `folder` for each picture, or for `only` that one."""
    for picture in (hierarchy, wiring, rest, portraits, regimes, assemblies, fits):
        if only in (None, picture.__name__):
            with files.atomic(folder / f"dynamics-{picture.__name__}.png") as file:
                picture().savefig(file, format="png", dpi=110)


if __name__ == "__main__":
    auto_cli(main)
