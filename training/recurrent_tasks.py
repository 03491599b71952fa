"""The data sets of recurrent.py, as (samples, frames, channels) with standardised channels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


class Split(NamedTuple):
    """Series and labels to train on, and others to score on."""

    X: torch.Tensor
    y: torch.Tensor
    X_test: torch.Tensor
    y_test: torch.Tensor

    def for_validation(self):
        """A split of the training data alone, with a quarter of each class held out."""
        rows = train_test_split(np.arange(len(self.y)), random_state=0, stratify=self.y)
        return Split(*(tensor[part] for part in rows for tensor in (self.X, self.y)))


def resampled(series, frames):
    """A (time, channels) series without its NaN padding, stretched or averaged to `frames`."""
    series = series[~series.isnan().any(1)].T[None]
    mode = "linear" if series.shape[2] < frames else "area"
    return torch.nn.functional.interpolate(series, frames, mode=mode)[0].T


def load(
    folder: Path,
    name: str,
    resample: int | None = None,
    first: int | None = None,
    pixels: bool = False,
    permute: bool = False,
) -> Split:
    """Read ``folder/name.npz``, or scikit-learn's digits if the name is "digits".

    Args:
        folder: The folder of the data sets.
        name: The name of the data set.
        resample: Bring every series to this number of frames.
        first: Keep only this many frames.
        pixels: The samples are images. Halve their size, and read them one pixel a frame.
        permute: Put the frames in a random order, the same for every sample.
    """
    if name == "digits":
        digits = load_digits()
        X, y = digits.images, digits.target
        test = np.zeros(len(y), bool)
        test[train_test_split(np.arange(len(y)), random_state=0, stratify=y)[1]] = True
    else:
        file = np.load(folder / f"{name}.npz")
        X, y, test = file["X"], file["y"], file["split"] == 1
    X, y = torch.tensor(X).float()[:, :first], torch.tensor(np.unique(y, return_inverse=True)[1])
    if pixels:
        X = torch.nn.functional.avg_pool2d(X, 2).flatten(1)[:, :, None]
    if resample:
        X = torch.stack([resampled(series, resample) for series in X])
    if X.isnan().any():
        raise ValueError(f"The series of {name} have unequal lengths. Give it `resample`.")
    if permute:
        X = X[:, np.random.default_rng(0).permutation(X.shape[1])]
    X = (X - X[~test].mean((0, 1))) / X[~test].std((0, 1))
    return Split(X[~test], y[~test], X[test], y[test])


def adding_problem(samples, frames):
    """Random numbers, a channel that marks one in each half, and the sum of the marked two."""
    numbers, marks = torch.rand(samples, frames), torch.zeros(samples, frames)
    for low, high in ((0, frames // 2), (frames // 2, frames)):
        marks.scatter_(1, torch.randint(low, high, (samples, 1)), 1)
    return torch.stack([numbers, marks], 2), (numbers * marks).sum(1)
