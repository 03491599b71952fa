"""Deciding between classification and regression. The labels of a regression become floats."""

from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.readers import targets
from kiii_torch.readers.cells import to_numbers
from kiii_torch.readers.recordings import resampled
from kiii_torch.readers.samples import Samples
from kiii_torch.readers.tables import Table


def set_array_task(samples: Samples, path: Path, task: str) -> None:
    """Decide the task for labels from an .npz or from the names of folders."""
    cells = samples.y.astype(str)
    values = to_numbers(cells.tolist())
    numeric = not np.isnan(values).any()
    images = "image_shape" in samples.schema  # Their numbered labels are always classes.
    if task == "regress" and not numeric:
        raise ValueError(f"{path}: the label {str(cells[np.isnan(values)][0])!r} is not a number.")
    if task == "regress" or (
        task == "auto" and numeric and not images and is_quantity(values, samples.X)
    ):
        samples.y = values
    elif task == "auto" and path.is_file() and _nearly_all_distinct(cells):
        raise ValueError(
            f"{path}: y has {len(set(cells)):,} classes for {len(cells):,} samples. If that is "
            "right, pass --task classify. If y is a quantity, --task regress."
        )


def set_table_task(
    samples: Samples, table: Table, target: int, features: list[int], task: str, chosen: bool
) -> None:
    """Decide the task for a target column, and refuse an unlikely one that was not `chosen`."""
    column, count, quantity = table.columns[target], len(set(samples.y)), task == "regress"
    values = targets.label_values(table, target, samples.y, isinstance(samples.X, list))
    has_words = np.isnan(values).any()
    if task == "auto" and column.is_numeric:
        if has_words and count > 20:  # A few words among so many numbers are mistakes.
            targets.check_numbers(table, target)
        class_codes = targets.has_label_name(column.name) and not np.any(values % 1 > 0)
        quantity = not (class_codes or has_words) and is_quantity(values, samples.X)
    others = [index for index in range(len(table.columns)) if index != target]
    guessed = task == "auto" and not chosen
    if guessed and (reason := targets.why_not_target(table, target, features, quantity)):
        raise targets.wrong_default(table, target, others, reason)

    subject = f"{table.path}: the target, {table.display_name(target)},"
    if quantity:
        if has_words:
            targets.check_numbers(table, target)
        samples.y = values
    elif count == 1:
        raise ValueError(f"{subject} has only one class. {targets.suggestion(table, others)}")
    elif task == "auto" and _nearly_all_distinct(samples.y):
        raise ValueError(
            f"{subject} has {count:,} classes for {len(samples.y):,} samples. "
            f"{targets.suggestion(table, others)} If it is right, pass --task classify."
        )


def _nearly_all_distinct(labels: np.ndarray) -> bool:
    return len(set(labels)) > max(4, 0.6 * len(labels))


def is_quantity(y: np.ndarray, X: Any) -> bool:
    """Whether a numeric target is a quantity, and not a set of classes with numbers for names."""
    values, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(values) > max(4, len(y) / 2):
        return True
    fractions, from_start = np.any(values % 1), values[0] in (0, 1)
    if len(values) <= 10 or (len(values) <= 20 and (fractions or from_start)):
        return False
    if fractions:
        return True
    if from_start and np.all(np.diff(values) == 1) and counts.min() >= 0.9 * counts.max():
        return False

    # What is left is many whole numbers. The mean sample changes smoothly with a quantity, but it
    # differs as much between classes with adjacent numbers as between any others.
    X = resampled(X, 16) if isinstance(X, list) else X
    X = X[:, :: X.shape[1] // 256 + 1]
    X = (X - X.mean(0)) / (X.std(0) + 1e-300)
    means = np.stack([np.bincount(codes, column) / counts for column in X.T], 1)
    within = np.square(X - means[codes]).sum() / (len(y) - len(values))
    weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
    # These are F ratios, for adjacent values and for all values. Both are about 1 if the samples do
    # not depend on the target.
    adjacent = np.mean(weights * np.square(np.diff(means, axis=0)).sum(1)) / (within + 1e-300)
    overall = np.mean(counts * np.square(means).sum(1)) / (within + 1e-300)
    if overall < 2:
        return len(values) > 20
    return bool(adjacent - 1 < (overall - 1) / 2)
