"""Choosing cross-validation folds that do not overstate a model's accuracy.

A row from a logger resembles its neighbours. Shuffled folds train on those neighbours, so even a
random walk scores well. Such rows are held out a whole run at a time, where a run is a stretch of
consecutive rows with one label.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from kiii_torch.cli.autocorrelation import Autocorrelation, measure_autocorrelation
from kiii_torch.readers.cells import listed
from kiii_torch.readers.samples import Samples

RUN = "run of consecutive rows"

# Above these limits the rows certainly, or possibly, come from a logger. Of seven UCI tables that
# are sorted by class, sonar is the highest, at 0.46, 0.76 and 0.11.
_CERTAIN, _POSSIBLE = Autocorrelation(0.55, 0.8, 0.17), Autocorrelation(0.25, 0.5, 0.1)


class Grouping(NamedTuple):
    """Which samples stay in one fold.

    Attributes:
        groups: A number for each sample, or None if the samples are shuffled.
        unit: What one group is, for the report.
        reason: A sentence on why, or a caveat, or "".
    """

    groups: np.ndarray | None = None
    unit: str = ""
    reason: str = ""


def choose_grouping(samples: Samples) -> Grouping:
    """The groups that the data names, or else its runs if neighbouring rows are alike."""
    if samples.groups is not None:
        groups = np.unique(samples.groups, return_inverse=True)[1]
        return Grouping(groups, samples.grouped_by)
    X, y = samples.X, samples.y
    if isinstance(X, list) or "image_shape" in samples.schema:
        return Grouping()

    orders = [np.arange(len(y))]
    if samples.clock is not None and len(np.unique(samples.clock)) > 0.9 * len(y):
        orders.append(np.argsort(samples.clock, kind="stable"))  # The rows may have been reordered.
    measured = [measure_autocorrelation(X, y, order) for order in orders]
    order, found = max(zip(orders, measured), key=lambda pair: sum(pair[1]))
    if found.exceeds(_POSSIBLE):
        runs = np.empty(len(y), int)
        runs[order] = _runs(y[order])
        finding = f"Neighbouring rows are alike (correlation up to {max(found):.2f})"
        certain = found.exceeds(_CERTAIN) or samples.has_clock
        length = len(y) / (runs.max() + 1)  # In short runs, few neighbours share a label.
        if (certain and length >= 2) or (length >= 5 and not single_group_classes(y, runs)):
            return Grouping(runs, RUN, f"{finding}, as in a log.")
        if length >= 5:
            caveat = "If they were logged in sequence, the score is too high: pass --groups."
            return Grouping(reason=f"{finding}, though less than in most logs. {caveat}")
    return _repeated_rows(X)


def _repeated_rows(X: np.ndarray) -> Grouping:
    """Copies of rows as groups, if they are a fifth of the rows and far more than chance gives."""
    copies = _row_codes(X)
    repeats = len(X) - copies.max() - 1
    if repeats > len(X) / 5:
        by_chance = len(X) - _row_codes(np.random.default_rng(0).permuted(X, axis=0)).max() - 1
        if repeats > 10 * by_chance:
            return Grouping(copies, "set of equal rows", f"{repeats:,} rows repeat others.")
    return Grouping()


def _row_codes(X: np.ndarray) -> np.ndarray:
    codes: dict[int, int] = {}
    return np.array([codes.setdefault(hash(row.tobytes()), len(codes)) for row in X])


def _runs(y: np.ndarray) -> np.ndarray:
    """A number for each row's run. A quantity that changes often is cut into ten stretches."""
    runs = np.concatenate([[0], np.cumsum(y[1:] != y[:-1])])
    if y.dtype.kind == "f" and len(y) < 5 * (runs[-1] + 1):
        return np.arange(len(y)) * 10 // len(y)
    return runs


def _groups_per_class(y: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = np.unique(y, return_inverse=True)
    return classes, np.bincount(
        np.unique(codes * (groups.max() + 1) + groups) // (groups.max() + 1)
    )


def single_group_classes(y: np.ndarray, groups: np.ndarray) -> str:
    """The classes that lie in one group each, as text, unless they are too rare to matter."""
    if y.dtype.kind == "f":
        return ""
    classes, counts = _groups_per_class(y, groups)
    single = classes[counts == 1]
    matter = np.isin(y, single).mean() > 0.05 or len(classes) - len(single) < 2
    return listed(map(repr, single.tolist())) if matter else ""


def split(
    y: np.ndarray, groups: np.ndarray | None, folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of up to `folds` folds, or none if there are too few samples."""
    members = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    if y.dtype.kind == "f":
        most = min(len(y) // 2, members.max() + 1)
    else:
        sizes = _groups_per_class(y, members)[1]
        most = sizes.max() if np.median(sizes) >= 2 and (sizes > 1).sum() >= 2 else 0
    if most < 2:
        return []
    folds = min(folds, most)
    if groups is None:
        plain = KFold if y.dtype.kind == "f" else StratifiedKFold
        splitter = plain(folds, shuffle=True, random_state=seed)
    else:
        splitter = (GroupKFold if y.dtype.kind == "f" else StratifiedGroupKFold)(folds)
        groups = np.random.default_rng(seed).permutation(members.max() + 1)[members]
    with warnings.catch_warnings(action="ignore"):  # About classes with fewer samples than folds
        return [(train, test) for train, test in splitter.split(y, y, groups) if len(test)]
