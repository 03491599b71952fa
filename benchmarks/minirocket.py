"""Score and time MiniROCKET on the series sets: python benchmarks/minirocket.py DATA_FOLDER

aeon needs an older Numba than kiii_torch, so run this in an environment of its own, made with
`pip install aeon==1.6.0`. training/accuracy.py puts its figures in the accuracy table.
"""

import sys
import time
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from timing import header, row

SETS = "GunPoint", "ItalyPowerDemand", "OSULeaf", "JapaneseVowels", "smellnet", "bonn_eeg"


def read(path):
    """The training and the test split, with standardised channels, resampled to one length."""
    data = np.load(path)
    X, y, train = data["X"], data["y"], data["split"] == 0
    if "lengths" in data:
        grid = np.linspace(0, 1, X.shape[1])
        X = np.array(
            [
                np.stack([np.interp(grid, np.linspace(0, 1, n), c) for c in x[:n].T], 1)
                for x, n in zip(X, data["lengths"])
            ]
        )
    X = ((X - X[train].mean((0, 1))) / X[train].std((0, 1))).transpose(0, 2, 1).astype(np.float32)
    return X[train], y[train], X[~train], y[~train]


def measure(X, y, X_test, y_test, seed, jobs):
    """The accuracy in percent, and the seconds to fit and to predict."""
    start = time.perf_counter()
    model = MiniRocketClassifier(random_state=seed, n_jobs=jobs).fit(X, y)
    fitted = time.perf_counter()
    accuracy = 100 * np.mean(model.predict(X_test) == y_test)
    return accuracy, fitted - start, time.perf_counter() - fitted


def main(folder):
    """The mean accuracy of three seeds, and the least times, on one core or on all."""
    header("data", "accuracy, %", "fit, s", "predict, s")
    for name in SETS:
        split = read(Path(folder) / f"{name}.npz")
        runs = np.array([measure(*split, seed, jobs) for seed in range(3) for jobs in (1, -1)])
        row(name, f"{runs[:, 0].mean():.2f}", *runs[:, 1:].min(0).tolist())


if __name__ == "__main__":
    main(sys.argv[1])
