"""The pictures and figures of docs/dynamics.md: python training/dynamics.py docs/images"""

from pathlib import Path

import torch
from jsonargparse import auto_cli
from matplotlib.figure import Figure

from kiii_torch import K0, KI, KII, KIII, KIIIParams, Noise, analysis, files


def panels(count, height=3.0):
    figure = Figure((9.5, height), layout="constrained")
    return figure, figure.subplots(1, count)


def durations(scale, duration, warmup):
    return {"duration": duration * scale, "warmup": warmup * scale}


def hierarchy(scale):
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
    kii.set(title="KII: it oscillates", ylabel="M1")
    kii.legend(frameon=False, fontsize=8, ncols=2)
    kii.margins(y=0.25)
    return figure


def wiring(scale):
    figure = Figure((10, 5), layout="constrained")
    analysis.plot_wiring(KIII(4), figure.add_subplot())
    return figure


def rest(scale):
    figure, (traces, spectrum) = panels(2, 3.4)
    duration = round(10_000 * scale)
    for channels, runs in ((4, 256), (16, 128), (64, 32)):
        net, runs = KIII(channels, noise=Noise(seed=0)), max(1, round(runs * scale))
        m1, state = net(torch.zeros(runs, duration, channels))
        found = analysis.spectrum(m1).mean()
        peaks, last = found.peak(), m1[:, -1000:].std(1).mean(1)
        state = net(torch.full((runs, 300, channels), 3.0), state)[1]
        after = net.present(torch.zeros(runs, channels), duration / 4, state=state)
        after = after[:, after.shape[1] // 2 :]
        frozen = after.std(1).mean(1) < 0.1
        print(
            f"Rest, {channels} channels, {runs} runs: median peak {peaks.median():.0f} "
            f"Hz, SD in the last second at least {last.min():.2f}, median slope from 4 to 100 Hz "
            f"{found.slope(4, 100).median():.2f}. After an input of 3, {frozen.float().mean():.0%} "
            f"are frozen, at M1 = {sorted({round(run.mean().item(), 2) for run in after[frozen]})}."
        )
        analysis.plot_spectrum(found.band(2, 300), spectrum, label=f"{channels} channels")
        if channels == 4:
            analysis.plot_traces(m1[0, -600:], ax=traces).set_title("M1 at rest")
    spectrum.set_title("Its spectrum")
    spectrum.legend(frameon=False)
    return figure


def portraits(scale):
    figure, plots = panels(3, 3.2)
    net = KIII(4, dt=0.25)
    for level in (-0.5, 0.1, 0.3, 3.0):
        sizes = {"starts": max(1, round(256 * scale)), **durations(scale, 4000, 1000)}
        exponents = analysis.lyapunov(KIII(4), torch.full((1, 4), level), per_start=True, **sizes)
        quartiles = exponents.quantile(torch.tensor([0.25, 0.5, 0.75]))
        print(f"Input {level}: quartiles of the exponent", *(f"{q:.1f}" for q in quartiles))
    for level, ax, start in zip((-0.5, 3.0, 0.1), plots, (0, 4000, 4000)):
        state = net.initial_state(1)
        state.x.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        run = net.present(torch.full((1, 4), level), 2000, state=state, record=["M1", "G1"])
        m1, g1 = run["M1"][0, start:], run["G1"][0, start:]
        largest = m1.std(0).argmax()
        analysis.plot_phase(m1[:, largest], g1[:, largest], ax)
        ax.set(title=f"input {level}", xlabel="M1", ylabel="G1")
    return figure


def regimes(scale):
    figure, (diagram, grid) = panels(2, 4.0)
    levels = torch.linspace(-0.2, 0.6, 600)
    net = KIII(4, dt=0.25).double()
    peaks = analysis.bifurcation(net, input=levels, **durations(scale, 500, 1500))
    analysis.plot_bifurcation(peaks, diagram)
    diagram.set_ylabel("peaks of M1")
    axes = {"input": torch.linspace(-0.2, 0.6, 64), "w_mg": torch.linspace(-3.5, -0.5, 64)}
    analysis.plot_regimes(analysis.regime_map(KIII(4), **axes, **durations(scale, 1200, 800)), grid)
    grid.axhline(KIIIParams().w_mg, color="k", linestyle=":", linewidth=1)
    return figure


def fits(scale):
    figure, (known, gamma) = panels(2, 3.4)
    net, moved = KIII(4, noise=Noise()), {"a": 0.17, "w_mg": -2.5, "w_gm": 2.0}
    truth = KIII(4, KIIIParams(**moved), noise=Noise())
    duration = max(100, 4000 * scale)
    target = analysis.resting_spectrum(truth, duration, runs=64, seed=1000).band(2, 200).mean()
    again = analysis.resting_spectrum(truth, duration, runs=32, seed=2000).band(2, 200).mean()
    floor = 10 * (again.power / target.power).log10().std(correction=0)
    print(f"Moved to {moved}: other runs of that network differ by {floor:.1f} dB")
    tuned = ["a", "b", "w_mm", "w_mg", "w_gm", "w_gg", "w_mml", "w_ggl", "w_ppl", "w_mp"]
    jobs = [
        (known, "Three moved parameters", target, list(moved), 2.0),
        (gamma, "40 Hz on 1/f", analysis.gamma_spectrum(40).band(2, 100), tuned, 3.0),
    ]
    for ax, title, goal, names, factor in jobs:
        options = {"factor": factor, "generations": max(1, round(40 * scale)), "duration": duration}
        found = [analysis.fit_spectrum(net, goal, names, seed=seed, **options) for seed in range(3)]
        for fit in found:
            values = {name: round(value, 3) for name, value in fit.params.items()}
            print(f"{title}: {fit.initial_error:.1f} -> {fit.error:.1f} dB, {values}")
        analysis.plot_spectrum(goal, ax, color="k", label="target")
        analysis.plot_spectrum(found[0].spectrum, ax, color="C3", label="fit")
        ax.set_title(title)
        ax.legend(frameon=False)
    return figure


def main(folder: Path, only: str | None = None, scale: float = 1.0) -> None:
    """Print the figures, and write each picture to dynamics-NAME.png.

    Args:
        folder: Where the pictures go.
        only: The name of one picture to make. None makes them all.
        scale: A factor on the length and the number of the runs. 0.01 gives a quick trial.
    """
    for picture in (hierarchy, wiring, rest, portraits, regimes, fits):
        if only in (None, picture.__name__):
            with files.atomic(folder / f"dynamics-{picture.__name__}.png") as file:
                picture(scale).savefig(file, format="png", dpi=110)


if __name__ == "__main__":
    auto_cli(main)
