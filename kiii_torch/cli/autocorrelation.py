"""Measuring how much the rows of a table resemble their neighbours, as those of a logger do."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

_MOST_FEATURES, _MOST_ROWS = 128, 100_000


class Autocorrelation(NamedTuple):
    """Rank correlations between the rows of a run, each 0 where chance could account for it.

    Attributes:
        mean: Between neighbours, averaged over the features.
        highest: Between neighbours, in the feature where it is highest.
        distant: Between rows that are 3 to 10 apart, averaged over the features.
    """

    mean: float = 0.0
    highest: float = 0.0
    distant: float = 0.0

    def exceeds(self, limits: "Autocorrelation") -> bool:
        """Whether any of the correlations is above its limit."""
        return any(value > limit for value, limit in zip(self, limits))


def measure_autocorrelation(X: np.ndarray, y: np.ndarray, order: np.ndarray) -> Autocorrelation:
    """How much the rows resemble those near them, when they are taken in that order.

    What the label accounts for is taken out first, and so is any column that the rows are sorted
    by. Otherwise sorting alone would make the neighbours alike.
    """
    order = order[:_MOST_ROWS]
    ranks, y = rankdata(X[:, :: X.shape[1] // _MOST_FEATURES + 1][order], axis=0), y[order]
    codes, pairs = np.unique(y, return_inverse=True)[1], y[1:] == y[:-1]
    if y.dtype.kind == "f" and pairs.mean() < 0.8:  # The target changes from row to row.
        target = rankdata(y)
        if _is_sorted(np.diff(target)) or np.corrcoef(target[1:], target[:-1])[0, 1] < 0.25:
            return Autocorrelation()
        codes, pairs = np.zeros_like(codes), np.ones_like(pairs)
    ordinal = np.array([len(np.unique(column)) > 4 for column in ranks.T])
    sort_keys = _is_sorted(np.diff(ranks, axis=0)[pairs])
    if pairs.sum() < 10 or (pairs.all() and np.any(sort_keys & ordinal)):
        return Autocorrelation()
    if np.sum(sort_keys & ordinal) > max(
        1, ordinal.sum() / 2
    ):  # Sorting does not order most columns.
        return Autocorrelation(1, 1, 1)
    if not np.any(ordinal & ~sort_keys):
        return Autocorrelation()

    ranks -= np.transpose([np.bincount(codes, r) / np.bincount(codes) for r in ranks.T])[codes]
    rest = ranks[:, ordinal & ~sort_keys]
    rest -= ranks[:, sort_keys] @ np.linalg.lstsq(ranks[:, sort_keys], rest, rcond=None)[0]
    runs = np.concatenate([[0], np.cumsum(~pairs)])
    near, near_error = _correlations(rest, runs, [1])
    far, far_error = _correlations(rest, runs, range(3, 11))
    mean_error = near_error / min(1.5, len(near) ** 0.5)
    tests = (near.mean(), 3 * mean_error), (near.max(), 5 * near_error), (far.mean(), 4 * far_error)
    return Autocorrelation(*(value * (value > chance) for value, chance in tests))


def _correlations(X: np.ndarray, runs: np.ndarray, lags: Iterable[int]) -> tuple[np.ndarray, float]:
    """Each centred column's correlation over those lags within runs, and its standard error."""
    products, squares, count = np.zeros(X.shape[1]), np.full(X.shape[1], 1e-9), 1
    for lag in lags:
        within = runs[lag:] == runs[:-lag]
        a, b = X[lag:][within], X[:-lag][within]
        products += (a * b).sum(0)
        squares += (a * a + b * b).sum(0) / 2
        count += len(a)
    return products / squares, count**-0.5


def _is_sorted(steps: np.ndarray) -> Any:
    return (steps >= 0).all(0) | (steps <= 0).all(0)
