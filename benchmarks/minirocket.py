"""Score and time MiniROCKET on the series sets: python benchmarks/minirocket.py DATA_FOLDER

aeon needs an older Numba than kiii_torch, so run this in an environment of its own, made with
`pip install aeon==1.6.0`. The times compare with those that training/accuracy.py prints.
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


def measure(X, y, X_test, y_test, jobs):
    """The accuracy in percent, and the seconds to fit and to predict."""
    start = time.perf_counter()
    model = MiniRocketClassifier(random_state=0, n_jobs=jobs).fit(X, y)
    fitted = time.perf_counter()
    accuracy = 100 * np.mean(model.predict(X_test) == y_test)
    return float(accuracy), fitted - start, time.perf_counter() - fitted


def main(folder):
    splits = {name: read(Path(folder) / f"{name}.npz") for name in SETS}
    for name in ("GunPoint", "JapaneseVowels"):  # Compile for one channel and for several.
        measure(*splits[name], jobs=1)
    header("data", "jobs", "accuracy, %", "fit, s", "predict, s")
    for jobs in (1, 2):
        results = [measure(*split, jobs) for split in splits.values()]
        for name, result in zip(SETS, results):
            row(name, jobs, *result)
        accuracy, *seconds = np.sum(results, 0).tolist()
        row("mean, total", jobs, accuracy / len(SETS), *seconds)


if __name__ == "__main__":
    main(sys.argv[1])
