"""What the analyses cost: python benchmarks/analysis.py"""

import torch
from timing import best, header, row

from kiii_torch import KIII, Noise, analysis

SIDE, FRAMES = 64, 2000
LEVELS, WEIGHTS = torch.linspace(-0.2, 0.6, SIDE), torch.linspace(-3.5, -0.5, SIDE)


def regime_map():
    """A map against plain runs of its batch and length, with and without their traces."""
    net, patterns = KIII(4), LEVELS.repeat_interleave(SIDE)[:, None].expand(-1, 4)
    cost = best(lambda: analysis.regime_map(net, input=LEVELS, w_mg=WEIGHTS, starts=1))
    header(f"{SIDE} x {SIDE} points, 4 channels, {FRAMES} ms each", "seconds", "map / this")
    row("regime map with `starts=1`", cost, 1.0)
    for name, stride in (("plain run", 1), ("plain run that keeps no trace", FRAMES)):
        plain = best(lambda stride=stride: net.present(patterns, FRAMES, stride=stride))
        row(name, plain, cost / plain)


def others():
    net, noisy, inputs = KIII(4), KIII(4, noise=Noise()), torch.full((256, 4), 0.1)
    traces, target = net.present(inputs, 10_000), analysis.gamma_spectrum(40)
    calls = {
        "lyapunov, 1 row": lambda: analysis.lyapunov(net, inputs[:1]),
        "lyapunov, 256 rows": lambda: analysis.lyapunov(net, inputs),
        "regime_map, 64 x 64": lambda: analysis.regime_map(net, input=LEVELS, w_mg=WEIGHTS),
        "fixed_points, 1 row": lambda: analysis.fixed_points(net, inputs[:1]),
        "bifurcation, 500 values": lambda: analysis.bifurcation(
            net, input=torch.linspace(0, 1, 500)
        ),
        "spectrum, 256 rows of 10 s": lambda: analysis.spectrum(traces),
        "fit_spectrum, 3 parameters": lambda: analysis.fit_spectrum(
            noisy, target, ["a", "b", "w_mg"]
        ),
    }
    header("4 channels, default settings", "seconds")
    for name, call in calls.items():
        row(name, best(call, runs=1))


if __name__ == "__main__":
    regime_map()
    others()
