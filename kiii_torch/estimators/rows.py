"""Which training rows count, how much, and in which order they are used."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array

SAMPLE_ROWS = 4096
"""The most rows whose features are held at once. The scalings and the centres come from these."""

MAX_CLASSES = 10_000
_BANDS = 8  # A quantity is cut into this many bands, which take the place of classes.
_LEVELS = 32  # A column with more distinct values counts as continuous.


class TrainingRows(NamedTuple):
    """The rows to learn from, shuffled so that any leading part is a stratified sample.

    Attributes:
        numbers: Their row numbers in X.
        y: Their labels or quantities.
        weights: Their weights, with a mean of 1.
        groups: The number of each one's class, or of its band of the quantity.
    """

    numbers: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray


def row_weights(model: Any, y: np.ndarray, sample_weight: Any) -> np.ndarray:
    """Each row's sample weight, times the weight that a classifier gives its class."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    weights = check_array(weights, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != y.shape[:1]:
        raise ValueError(f"sample_weight must have shape {y.shape[:1]}, not {weights.shape}.")
    if (given := getattr(model, "class_weight", None)) is None:
        return weights
    labels, codes = np.unique(y, return_inverse=True)
    if isinstance(given, dict):  # scikit-learn would read the label "007" as 7, so pass codes.
        if set(given) - set(labels.tolist()) and set(labels.tolist()) - set(given):
            raise ValueError(f"class_weight names {list(given)}, but y has {labels.tolist()}.")
        given = {code: given.get(label, 1.0) for code, label in enumerate(labels.tolist())}
    return weights * compute_sample_weight(given, codes)


def training_rows(model: Any, X: np.ndarray, y: np.ndarray, sample_weight: Any) -> TrainingRows:
    """The rows for a classifier or regressor, with copies of a row merged into its weight.

    A copy would predict its original perfectly, and so spoil every leave-one-out error.
    """
    if classify := is_classifier(model):
        check_classification_targets(y)
    weights = row_weights(model, y, sample_weight)
    if not weights.any() or weights.min() < 0:
        raise ValueError("The weights must not be negative, or all zero.")
    y = y if classify else y.astype(np.float64)
    values = np.unique(y, return_inverse=True)[1] if classify else y
    numbers, weights = _merge_copies(X, values.reshape(len(y), -1), weights)
    groups = _classes(y[numbers]) if classify else _bands(y[numbers])
    if classify and groups.max() + 1 == len(groups):  # With one row a class, all count alike.
        weights = np.ones(len(groups))
    order = _stratified_order(groups, check_random_state(model.random_state))
    numbers = numbers[order]
    return TrainingRows(numbers, y[numbers], weights[order] / weights.mean(), groups[order])


def _merge_copies(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Row numbers and their weights, sorted by value so that the order of X does not matter.

    In a table of a few discrete columns, rows also coincide by chance, and new rows will do so
    too. Such a row stays as often as independent columns could have produced it.
    """
    kept = np.flatnonzero(weights)
    digests = [hashlib.sha1(X[i].tobytes() + y[i].tobytes()).digest() for i in kept.tolist()]
    _, first, which, counts = np.unique(digests, True, True, True)
    numbers, totals = kept[first], np.bincount(which, weights[kept] / weights.max())
    expected = np.full(len(numbers), len(kept) * (X.ndim == 2), float)
    for column in range(X.shape[-1]):
        if expected[counts > 1].max(initial=0) < 0.25:
            break
        _, level, sizes = np.unique(X[numbers, column], return_inverse=True, return_counts=True)
        expected *= (sizes[level] - (len(sizes) > _LEVELS)) / len(numbers)
    copies = np.minimum(counts, 1 + 4 * expected).astype(int)
    order = np.lexsort([numbers, np.array([X[i].flat[0] for i in numbers.tolist()])])
    return tuple(np.repeat(part[order], copies[order]) for part in (numbers, totals / copies))


def _classes(y: np.ndarray) -> np.ndarray:
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes[0]}. Give at least two.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. If it holds "
            "quantities, use KIIIRegressor."
        )
    return codes


def _bands(y: np.ndarray) -> np.ndarray:
    """Bands of equal size along the first principal axis of the standardised targets."""
    targets = y.reshape(len(y), -1) / (np.abs(y).max(0) + 1e-290)
    targets = (targets - targets.mean(0)) / (targets.std(0) + 1e-290)
    axis = np.linalg.svd(targets, full_matrices=False)[2][0]
    values = targets @ (axis * np.sign(axis[0] or 1))
    edges = np.quantile(values, np.linspace(0, 1, min(_BANDS, len(y) // 5 + 1) + 1)[1:-1])
    return np.digitize(values, edges)


def _stratified_order(groups: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A shuffled order in which every leading part has the groups in proportion.

    Ten rows of each of up to 100 groups come first, so that rare groups have leave-one-out errors.
    """
    order = random.permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    counts = np.bincount(groups)
    ranks = np.arange(len(groups)) - np.repeat(counts.cumsum() - counts, counts)
    early = (ranks < 10) & np.repeat(random.permutation(len(counts)) < 100, counts)
    return order[np.argsort(ranks / np.repeat(counts, counts) - early, kind="stable")]
