"""Fit a resting KIII to scalp EEG.

    python training/dynamics_eeg.py DATA --config configs/dynamics_eeg.yaml

DATA/bonn_eeg.npz holds the recordings of Andrzejak et al. (2001): X as (recordings, time, 1) at
173.61 Hz, their classes y, class_names, and split, which is 0 to fit on and 1 to test on.
"""

from pathlib import Path

import numpy as np
import torch
from jsonargparse import auto_cli
from matplotlib.figure import Figure
from scipy import linalg, signal

from kiii_torch import KIII, KIIIParams, Noise, analysis, files

RATE, BAND = 173.61, (1, 40)


def slowed(factor):
    """The paper's network of four channels, slowed to move its rhythm from gamma towards alpha."""
    values = vars(KIIIParams())
    rates = {name: values[name] / factor for name in "ab"}
    delays = {name: value * factor for name, value in values.items() if name.startswith("t")}
    return KIII(4, KIIIParams(**rates, **delays), noise=Noise(), dt=factor, max_step=factor / 2)


def decibels(spectrum):
    return 10 * spectrum.power.mean((0, 2)).log10().numpy()


def autoregressive(recordings, order, frequencies):
    """The spectrum of a Yule-Walker model, in dB."""
    x = (recordings - recordings.mean(1, keepdim=True)).double().numpy()
    lags = [np.sum(x[:, k:] * x[:, : x.shape[1] - k]) for k in range(order + 1)]
    poles = np.append(1, -linalg.solve_toeplitz(lags[:-1], lags[1:]))
    return 20 * np.log10(abs(signal.freqz(1, poles, frequencies, fs=RATE)[1]))


def main(
    data: Path,
    classes: list[str],
    parameters: list[str],
    slowdown: float = 4.0,
    generations: int = 60,
    seed: int = 0,
    figure: Path | None = None,
) -> None:
    """Fit each class on half of its recordings, and print RMS errors in dB on the other half.

    Args:
        data: The folder that holds bonn_eeg.npz.
        classes: The names of the classes of recordings to fit.
        parameters: The names of the KIII's parameters to tune.
        slowdown: The factor by which the network's time constants are lengthened first.
        generations: The number of generations of the search.
        seed: The seed of the search and of the noise.
        figure: A PNG file for the spectra.
    """
    eeg = np.load(data / "bonn_eeg.npz")
    page = Figure((4.75 * len(classes), 3.4), layout="constrained")
    for name, ax in zip(classes, page.subplots(1, len(classes), squeeze=False)[0]):
        chosen = eeg["y"] == list(eeg["class_names"]).index(name)
        halves = [torch.from_numpy(eeg["X"][chosen & (eeg["split"] == k)]) for k in (0, 1)]
        train, test = (analysis.spectrum(x, 1000 / RATE, 1000).band(*BAND) for x in halves)
        settings = {"generations": generations, "duration": 4000 * slowdown, "seed": seed}
        fit = analysis.fit_spectrum(slowed(slowdown), train, parameters, progress=True, **settings)

        f = train.frequencies.numpy()
        models = {
            "white noise (no network)": np.zeros(len(f)),
            "power law": np.polyval(np.polyfit(np.log(f), decibels(train), 1), np.log(f)),
            "autoregressive": autoregressive(halves[0], len(parameters), f),
            "fitted KIII": decibels(fit.spectrum),
            "the training half": decibels(train),
        }
        print(f"{name}: on the training half, {fit.initial_error:.1f} -> {fit.error:.1f} dB")
        for model, levels in models.items():
            print(f"  {model}: {np.std(levels - decibels(test)):.1f}")
        analysis.plot_spectrum(test, ax, color="k", label="held-out EEG")
        analysis.plot_spectrum(fit.spectrum, ax, color="C3", label="fitted KIII")
        ax.set_title(name.split("_", 2)[-1].replace("_", " "))
        ax.legend(frameon=False)
    if figure:
        with files.atomic(figure) as file:
            page.savefig(file, format="png", dpi=110)


if __name__ == "__main__":
    auto_cli(main)
