"""BulbRNN against nn.LSTM: python benchmarks/bulb_rnn.py [--data DATA] [--device cuda]"""

import sys
import time
from pathlib import Path

import torch
from jsonargparse import auto_cli
from survey import measure
from timing import best, header, row
from torch import nn

from kiii_torch import BulbRNN

sys.path.append(str(Path(__file__).parents[1] / "training"))
from recurrent import Protocol
from recurrent_tasks import load

CASES = [  # width, inputs, layers, batch, frames
    (32, 32, 1, 32, 500),
    (32, 3, 2, 32, 200),
    (50, 7, 2, 19, 333),
    (64, 64, 1, 64, 200),
    (128, 128, 2, 32, 200),
    (128, 12, 1, 4, 3000),
    (256, 256, 1, 32, 200),
    (256, 12, 1, 32, 200),
    (512, 40, 2, 16, 200),
    (32, 12, 2, 32, 25),
    (128, 28, 2, 64, 28),
]


def training_step(rnn, x):
    """A function that runs forward, backward and Adam once."""
    optimiser = torch.optim.Adam(rnn.parameters(), 1e-4, fused=True)

    def step():
        optimiser.zero_grad()
        loss = rnn(x)[0].mean(0).square().mean()
        loss.backward()
        optimiser.step()
        return loss.item()  # This waits for a GPU.

    return step


def steps(device):
    """The time and the memory of a training step, with the two layers taking turns."""
    header("width", "inputs", "layers", "batch x frames", "ours (ms)", "LSTM / ours", "MB", "LSTM")
    for width, inputs, layers, batch, frames in CASES:
        x = torch.randn(frames, batch, inputs, device=device)
        both = [
            training_step(kind(inputs, width, layers).to(device), x) for kind in (BulbRNN, nn.LSTM)
        ]
        ours, theirs = map(min, zip(*([best(step, 0.3) for step in both] for _ in range(3))))
        memory = (measure(step)[1] for step in both)
        row(width, inputs, layers, f"{batch} x {frames}", 1e3 * ours, theirs / ours, *memory)


def time_to_accuracy(data, device, lstm_rate, rate):
    """The shortest training after which every BulbRNN is as good as the best of three LSTMs."""
    protocol, split = Protocol(device=device), load(data, "mnist5k", pixels=True)

    def train(model, epochs, rate):
        start = time.perf_counter()
        runs = [protocol.classify(model, split, epochs, rate, False, seed) for seed in range(3)]
        scores = [run["accuracy"] for run in runs]
        row(model, epochs, min(scores), max(scores), (time.perf_counter() - start) / 3)
        return scores

    header("model", "epochs", "worst seed, %", "best seed, %", "seconds a run")
    goal = max(train("LSTM", 12, lstm_rate))
    for epochs in range(1, 13):
        if min(train("BulbRNN", epochs, rate)) >= goal:
            break


def main(
    data: Path | None = None, device: str = "cpu", lstm_rate: float = 0.01, rate: float = 0.03
) -> None:
    """Time a training step and, given the folder with mnist5k.npz, the way to the LSTM's accuracy.

    The learning rates, and the LSTM's plain initialisation, are what
    training/recurrent.py chooses for that task.
    """
    torch.set_flush_denormal(True)  # Subnormal gradients would slow the LSTM.
    steps(device)
    if data:
        time_to_accuracy(data, device, lstm_rate, rate)


if __name__ == "__main__":
    auto_cli(main)
