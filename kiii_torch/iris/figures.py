"""Draw the counterparts of the paper's Figures 2 and 5 to 7."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_iris

from kiii_torch import files
from kiii_torch.estimators.paper import PaperClassifier
from kiii_torch.features import CepstralPeaks, Cepstrum

_CHANNEL, _ONSET, _OFFSET, _END = 1, 50, 350, 400  # The paper's channel 2, and its times in ms


def draw_figures(folder: Path) -> None:
    """Write figure2.png and figure5.png to figure7.png: a setosa, in the network for its class.

    Args:
        folder: An existing folder for the four files.
    """
    from matplotlib.figure import Figure

    X, y = load_iris(return_X_y=True)
    inputs = torch.zeros(1, _END, 4)
    inputs[:, _ONSET:_OFFSET] = torch.tensor(X[0])
    m1, _ = PaperClassifier("cepstrum").fit(X, y).network(0)(inputs)
    stimulus, time = m1[:, _ONSET:_OFFSET], np.arange(1, _END + 1)
    cepstrum = Cepstrum(keep=None)(stimulus)[0, _CHANNEL]

    def axes(title: str, xlabel: str, ylabel: str) -> Any:
        figure = Figure((7, 3.2), layout="constrained")
        return figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel)

    plots = {
        2: axes("M1 of channel 2, and its five segments", "time (ms)", "M1"),
        5: axes("Channel 2 during the stimulus", "time (ms)", "M1"),
        6: axes("Its modified cepstrum, from coefficient 1", "coefficient", "value"),
        7: axes("Position and height of its two highest peaks", "coefficient", "value"),
    }
    plots[2].plot(time, m1[0, :, _CHANNEL])
    for edge in np.linspace(_ONSET, _OFFSET, 6):
        plots[2].axvline(edge, color="grey", linestyle=":")
    plots[5].plot(time[_ONSET:_OFFSET], stimulus[0, :, _CHANNEL])
    plots[6].plot(range(1, len(cepstrum)), cepstrum[1:])
    plots[7].plot(range(12, 52), cepstrum[12:52], marker=".")
    plots[7].margins(y=0.2)
    for place, height in CepstralPeaks()(stimulus)[0, _CHANNEL].view(-1, 2).tolist():
        plots[7].plot(place, height, "o", color="C3")
        plots[7].annotate(
            f"({place:.0f}, {height:.1f})", (place, height), (-18, 7), textcoords="offset points"
        )
    for number, plot in plots.items():
        with files.atomic(folder / f"figure{number}.png") as file:
            plot.figure.savefig(file, format="png", dpi=110)
