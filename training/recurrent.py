"""BulbRNN against LSTM, GRU and S4D.

    python training/recurrent.py DATA --config configs/recurrent.yaml

Every finished run is added to a log, and is not repeated. So the script can be stopped and started
again, and several copies with different --models or --only can share one log.
"""

import json
import math
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from jsonargparse import auto_cli
from recurrent_models import build
from recurrent_tasks import adding_problem, load
from torch import nn

RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
LONG = 196  # A task with at least this many frames counts as long.


class Predictor(nn.Module):
    """A recurrent layer, its mean over time or its last frame, and a linear read-out."""

    def __init__(self, rnn, width, outputs, last_frame):
        super().__init__()
        self.rnn, self.last_frame = rnn, last_frame
        self.read_out = nn.Linear(width, outputs)

    def forward(self, x):
        output, _ = self.rnn(x)
        return self.read_out(output[:, -1] if self.last_frame else output.mean(1))


@dataclass
class Protocol:
    """What all models have in common.

    Args:
        parameters: Each model gets the width that brings it closest to this many parameters.
        layers: The number of recurrent layers.
        batch_size: The number of samples in a step.
        seeds: The number of runs over which each test score is averaged.
        device: The device to train on.
    """

    parameters: int = 10_000
    layers: int = 2
    batch_size: int = 32
    seeds: int = 3
    device: str = "cpu"

    def key(self):
        """The settings on which the result of a single run depends."""
        return [self.parameters, self.layers, self.batch_size]

    def predictor(self, model, x, outputs, seed, chrono, last_frame=False):
        """A new model for series like `x`, with about the agreed number of parameters."""

        def of_width(width):
            rnn = build(model, x.shape[2], width, self.layers, x.shape[1], chrono)
            return Predictor(rnn, width, outputs, last_frame)

        def mismatch(width):
            return abs(sum(p.numel() for p in of_width(width).parameters()) - self.parameters)

        width = 2
        while mismatch(width + 2) < mismatch(width):
            width += 2
        torch.manual_seed(seed)
        return of_width(width).to(self.device)

    def classify(self, model, split, epochs, rate, chrono, seed):
        """Train a classifier with AdamW on one cycle. Return its accuracy and its CPU seconds."""
        X, y, X_test, y_test = (tensor.to(self.device) for tensor in split)
        net = self.predictor(model, X, int(y.max()) + 1, seed, chrono)
        optimiser = torch.optim.AdamW(net.parameters(), rate, fused=True)
        steps = epochs * math.ceil(len(X) / self.batch_size)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
        start = time.process_time()
        for _ in range(epochs):
            for rows in torch.randperm(len(X)).split(self.batch_size):
                update(optimiser, net, nn.functional.cross_entropy(net(X[rows]), y[rows]))
                schedule.step()
        seconds = time.process_time() - start
        with torch.no_grad():
            scores = torch.cat([net(part) for part in X_test.split(self.batch_size)])
        return {
            "accuracy": 100 * (scores.argmax(1) == y_test).float().mean().item(),
            "loss": nn.functional.cross_entropy(scores, y_test).item(),
            "seconds": seconds,
        }

    def solve_adding(self, model, frames, limit, rate, chrono, seed):
        """Train on the adding problem until ten batches have a mean squared error under 0.01.

        Every batch is new, so its error is a test error. Guessing gives 0.167.
        """
        net = self.predictor(model, adding_problem(1, frames)[0], 1, seed, chrono, last_frame=True)
        optimiser = torch.optim.AdamW(net.parameters(), rate, fused=True)
        errors = []
        while len(errors) < limit and (len(errors) < 10 or statistics.mean(errors[-10:]) >= 0.01):
            x, total = (part.to(self.device) for part in adding_problem(self.batch_size, frames))
            error = nn.functional.mse_loss(net(x)[:, 0], total)
            update(optimiser, net, error)
            errors.append(error.item())
        return {"steps": len(errors), "loss": statistics.mean(errors[-10:])}


def update(optimiser, net, loss):
    """One step down the gradient of a loss, with the gradient's norm clipped to 1."""
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
    optimiser.step()


def cached(log, key, run):
    """The result that the log has for a key, or else that of `run()`, which is added to the log."""
    log.touch()
    for line in log.read_text().splitlines():
        if (entry := json.loads(line))["key"] == key:
            return entry
    entry = {"key": key, **run()}
    with log.open("a") as file:
        print(json.dumps(entry), file=file)
    return entry


def best_settings(model, score):
    """The learning rate and the initialisation for which `score(rate, chrono)` is highest.

    The search starts with 0.01 and 0.03, and goes on until both neighbours of the best were tried.
    """
    low, high = RATES.index(0.01), RATES.index(0.03)
    while True:
        best = max(range(low, high + 1), key=lambda i: score(RATES[i], True))
        wider = min(low, max(best - 1, 0)), max(high, min(best + 1, len(RATES) - 1))
        if wider == (low, high):
            break
        low, high = wider
    choices = (True, False) if model.startswith(("LSTM", "GRU")) else (True,)
    return RATES[best], max(choices, key=lambda chrono: score(RATES[best], chrono))


def accuracies(protocol, log, task, model, split, epochs):
    """Choose a model's settings on a validation split, and return each seed's test accuracy."""

    def run(stage, data, *settings):
        key = [task, model, stage, epochs, *settings, *protocol.key()]
        return cached(log, key, lambda: protocol.classify(model, data, epochs, *settings))

    def score(rate, chrono):
        result = run("validation", split.for_validation(), rate, chrono, 0)
        return result["accuracy"], -result["loss"]

    best = best_settings(model, score)
    return [run("test", split, *best, seed)["accuracy"] for seed in range(protocol.seeds)]


def adding_steps(protocol, log, model, frames, limit):
    """Choose a model's settings with a separate seed, and return each other seed's steps."""

    def run(*settings):
        key = ["adding", model, frames, limit, *settings, *protocol.key()]
        return cached(log, key, lambda: protocol.solve_adding(model, frames, limit, *settings))

    def score(rate, chrono):
        result = run(rate, chrono, protocol.seeds)
        return -result["steps"], -result["loss"]

    best = best_settings(model, score)
    return [run(*best, seed)["steps"] for seed in range(protocol.seeds)]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(
    data: Path,
    tasks: dict[str, dict],
    models: tuple[str, ...] = ("BulbRNN",),
    only: list[str] | None = None,
    adding: list[str] | None = None,
    adding_frames: int = 500,
    adding_limit: int = 500,
    protocol: Protocol | None = None,
    log: Path = Path("runs/recurrent.jsonl"),
) -> None:
    """Print each model's test accuracy on each task, and its steps to solve the adding problem.

    Args:
        data: The folder of the data sets.
        tasks: For each task, its epochs and the arguments of recurrent_tasks.load.
        models: The models to compare, as recurrent_models.build names them.
        only: Run only these tasks.
        adding: The models to train on the adding problem.
        adding_frames: The length of the adding problem.
        adding_limit: The most steps to spend on it.
        protocol: What all models have in common.
        log: The file in which the result of each run is kept.
    """
    torch.set_flush_denormal(True)  # Subnormal gradients would slow the LSTM and the GRU.
    log.parent.mkdir(parents=True, exist_ok=True)
    protocol, long_scores = protocol or Protocol(), {model: [] for model in models}
    print_row("task", "frames", *models)
    for task in tasks if only is None else only:
        settings = dict(tasks[task])
        epochs = settings.pop("epochs")
        split, cells = load(data, **settings), []
        for model in models:
            scores = accuracies(protocol, log, settings, model, split, epochs)
            cells.append(f"{statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}")
            long_scores[model] += scores if split.X.shape[1] >= LONG else []
        print_row(task, str(split.X.shape[1]), *cells)
    if any(long_scores.values()):
        means = (f"{statistics.mean(scores):.1f}" for scores in long_scores.values())
        print_row("mean", f"{LONG} or more", *means)
    for model in adding or []:
        steps = adding_steps(protocol, log, model, adding_frames, adding_limit)
        print_row("adding", model, *(str(n) if n < adding_limit else "unsolved" for n in steps))


if __name__ == "__main__":
    auto_cli(main)
