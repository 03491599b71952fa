"""The data, network, training loop and 1/f noise that the two training experiments share."""

from itertools import pairwise

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

SIDE = 32
WIDTHS = (1, 16, 32, 64, 128)
BATCH = 64


def load_tasks(paths):
    """Grey (n, 1, 32, 32) images in [0, 1] with labels, as {name: (training set, test set)}.

    Each path is an .npz file with images `X`, labels `y`, and `split`, which is 1 for test images.
    Without paths, the task is scikit-learn's digits.
    """
    tasks = {path.stem: np.load(path) for path in paths}
    if not tasks:
        digits = load_digits()
        split = np.arange(len(digits.target)) % 2
        tasks = {"digits": {"X": digits.images, "y": digits.target, "split": split}}
    for name, task in tasks.items():
        images = torch.tensor(task["X"] / task["X"].max(), dtype=torch.float32)[:, None]
        images = F.interpolate(images, (SIDE, SIDE), mode="bilinear", antialias=True)
        labels, test = torch.tensor(task["y"]).long(), torch.tensor(task["split"] == 1)
        tasks[name] = (images[~test], labels[~test]), (images[test], labels[test])
    return tasks


def convolutional_network():
    """Four 3 x 3 convolutions with batch normalisation. The last three have a stride of 2."""
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, 1 if a == 1 else 2, 1), nn.BatchNorm2d(b), nn.ReLU())
        for a, b in pairwise(WIDTHS)
    ]
    return nn.Sequential(*blocks).to(memory_format=torch.channels_last)


def train(model, images, labels, steps, learning_rate, augment=lambda batch: batch):
    """Minimise cross-entropy with AdamW on a one-cycle schedule, and return the model."""
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=steps)
    for rows in torch.randint(len(images), (steps, BATCH)):
        optimiser.zero_grad()
        F.cross_entropy(model(augment(images[rows])), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def pink_noise(count, side=SIDE, exponent=1.0, stretch=1.0, angle=0.0):
    """(count, 1, side, side) images in [0, 1] with an amplitude spectrum of 1 / f**exponent.

    The spectrum is `stretch` times narrower in the direction `angle`, in radians.
    """
    fy, fx = torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side)
    along, across = fx * np.cos(angle) + fy * np.sin(angle), fy * np.cos(angle) - fx * np.sin(angle)
    amplitude = torch.hypot(stretch * along, across) ** -exponent
    amplitude[0, 0] = 0
    noise = torch.fft.irfft2(amplitude * torch.fft.rfft2(torch.randn(count, 1, side, side)))
    return (0.5 + 0.25 * noise / noise.std((2, 3), keepdim=True)).clamp(0, 1)


def print_table(title, columns, rows):
    """Print {name: (seeds, columns) of accuracies} in Markdown, as mean and SD over the seeds."""
    print(f"\n| {title} | {' | '.join(columns)} |\n" + "| --- " * (len(columns) + 1) + "|")
    for name, scores in rows.items():
        cells = (
            f"{s.mean():.1f}" + (f" ± {s.std(ddof=1):.1f}" if len(s) > 1 else "")
            for s in 100 * np.array(scores).T
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
