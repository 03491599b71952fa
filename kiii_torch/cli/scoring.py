"""The cross-validated comparison that ``kiii fit`` prints."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from tqdm import tqdm

_SAMPLES = 3000  # The SVM's time grows with the square of this.
_SVM_FRAMES = 500


def _flattened(series: list[np.ndarray]) -> np.ndarray:
    """Series resampled to one length, as the rows of a table."""
    series = [one[~np.isnan(one).all(1)] for one in series]
    grid = np.linspace(0, 1, min(_SVM_FRAMES, int(np.median([len(one) for one in series]))))
    rows = ([np.interp(grid, np.linspace(0, 1, len(one)), c) for c in one.T] for one in series)
    return np.array([np.concatenate(row) for row in rows])


def compare(model: Any, X: Any, y: np.ndarray, folds: int, seed: int) -> str:
    """The scores of a model, of the same with its network bypassed, and of an RBF SVM."""
    classify, total = is_classifier(model), len(y)
    rows = np.sort(np.random.default_rng(seed).permutation(total)[:_SAMPLES])
    y, series = y[rows], isinstance(X, list)
    X = np.fromiter((X[row] for row in rows), object) if series else X[rows]
    sizes = np.unique(y, return_counts=True)[1] if classify else np.array([len(y) // 2])
    if np.median(sizes) < 2 or (classify and (sizes > 1).sum() < 2):
        return "Too few samples to cross-validate."
    folds = min(folds, sizes.max())

    svm = SVC() if classify else TransformedTargetRegressor(SVR(), transformer=StandardScaler())
    rivals = {
        "KIII": (model, X),
        "KIII bypassed": (clone(model).set_params(bypass=True), X),
        "RBF SVM": (make_pipeline(StandardScaler(), svm), _flattened(list(X)) if series else X),
    }
    splitter = (StratifiedKFold if classify else KFold)(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # About classes with fewer samples than folds
        splits = list(splitter.split(rows, y))
    predictions = {name: np.empty_like(y) for name in rivals}
    for train, test in tqdm(splits, "Folds", disable=None, leave=False):
        for name, (rival, data) in rivals.items():
            predictions[name][test] = clone(rival).fit(data[train], y[train]).predict(data[test])

    part = f" on {len(y):,} of the {total:,} samples" * (len(y) < total)
    lines = [f"{folds}-fold cross-validated {'accuracy' if classify else 'R^2'}{part}:"]
    for name, guesses in predictions.items():
        score = f"{accuracy_score(y, guesses):.1%}" if classify else f"{r2_score(y, guesses):.3f}"
        lines.append(f"  {name:<14}{score:>7}")
    return "\n".join(lines)
