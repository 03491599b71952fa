"""Score and time MiniROCKET on the series sets: python benchmarks/minirocket.py DATA_FOLDER SEEDS

aeon needs an older Numba than kiii_torch, so run this in an environment of its own, made with
`pip install aeon==1.6.0`. training/series.py puts its figures in the accuracy table.
"""

import sys
import time

import numba
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
from series_sets import NOSES, SIX, read, ucr
from timing import header, row


def resampled(X):
    """Series that are padded with NaN, stretched to one length."""
    if not np.isnan(X).any():
        return X
    grid = np.linspace(0, 1, X.shape[1])
    series = (x[~np.isnan(x[:, 0])] for x in X)
    return np.array(
        [[np.interp(grid, np.linspace(0, 1, len(x)), c) for c in x.T] for x in series]
    ).swapaxes(1, 2)


def forms(X, X_test):
    """Standardised channels and, for sensors that are never negative, their logarithms too."""
    plain = resampled(X), resampled(X_test)
    knee = plain[0].mean((0, 1)) / 10
    logarithms = [[np.arcsinh(x / knee) for x in plain]] if plain[0].min() >= 0 else []
    for pair in (plain, *logarithms):
        mean, sd = pair[0].mean((0, 1)), pair[0].std((0, 1))
        yield [((x - mean) / sd).transpose(0, 2, 1).astype(np.float32) for x in pair]


def measure(X, y, X_test, y_test, seed, jobs):
    """The accuracy in percent, and the seconds to fit and to predict."""
    start = time.perf_counter()
    model = MiniRocketClassifier(random_state=seed, n_jobs=jobs).fit(X, y)
    fitted = time.perf_counter()
    accuracy = 100 * np.mean(model.predict(X_test) == y_test)
    return accuracy, fitted - start, time.perf_counter() - fitted


def main(folder, seeds):
    """The mean accuracy of the better form, and the least times, on one core or on all."""
    header("data", "accuracy, %", "fit, s", "predict, s")
    settings = [(s, jobs) for s in range(seeds) for jobs in {1, numba.config.NUMBA_NUM_THREADS}]
    for name in (*SIX, *NOSES, *ucr(folder)):
        X, y, X_test, y_test = read(folder, name)
        pairs = list(forms(X, X_test))[: 1 if name.startswith("ucr/") else 2]
        runs = np.array([[measure(a, y, b, y_test, *each) for each in settings] for a, b in pairs])
        row(name, f"{runs[:, :, 0].mean(1).max():.2f}", *runs[:, :, 1:].min((0, 1)).tolist())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
