"""The figures for an electronic nose in docs/accuracy.md: python training/nose.py DATA"""

import copy
import sys
from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from kiii_torch import KIIISeriesClassifier

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from series_sets import SIX, read, ucr
from timing import header, row


def unseen_classes(X, y, X_test, y_test, seed, bypass):
    """Fit without a fifth of the classes, and measure how well they are detected and then added."""
    classes = np.unique(y)
    left_out = np.random.RandomState(seed).choice(classes, len(classes) // 5, replace=False)
    known, new = np.flatnonzero(~np.isin(y, left_out)), np.isin(y_test, left_out)
    model = KIIISeriesClassifier(random_state=seed, bypass=bypass).fit(X[known], y[known])
    novelty, threshold = model.novelty(X_test), model.novelty_threshold_
    figures = {
        "AUROC of novelty": roc_auc_score(new, novelty),
        "AUROC of the top probability": roc_auc_score(~new, model.predict_proba(X_test).max(1)),
        "known foods called novel": np.mean(novelty[~new] > threshold),
        "new foods called novel": np.mean(novelty[new] > threshold),
        "recordings x 100 called novel": np.mean(model.novelty(100 * X_test) > threshold),
    }
    for count in (1, 3):
        updated = copy.deepcopy(model)
        added = [np.flatnonzero(y == label)[:count] for label in left_out]
        for rows in added:
            updated.partial_fit(X[rows], y[rows])
        every = np.concatenate([known, *added])
        refitted = clone(model).fit(X[every], y[every])
        figures[f"partial_fit, {count} a food"] = updated.score(X_test, y_test)
        figures[f"fit, {count} a food"] = refitted.score(X_test, y_test)
    return figures


def robustness(X, y, X_test, y_test):
    """The accuracy without and with one saturated frame in each series, and the false alarms."""
    model, saturated = KIIISeriesClassifier().fit(X, y), X_test.astype(float)
    frames = np.random.RandomState(0).randint((~np.isnan(X_test[:, :, 0])).sum(1))
    saturated[range(len(frames)), frames] = 1e8
    alarms = np.mean(model.novelty(X_test) > model.novelty_threshold_)
    return model.score(X_test, y_test), model.score(saturated, y_test), alarms


def main(data: Path, draws: int = 5) -> None:
    """Measure novelty, partial_fit, and the cost of a saturated frame.

    Args:
        data: The folder of .npz files that docs/accuracy.md describes.
        draws: The number of random choices of the ten foods of smellnet that are left out.
    """
    smellnet = read(data, "smellnet")
    runs = [[unseen_classes(*smellnet, seed, b) for seed in range(draws)] for b in (False, True)]
    header("smellnet", "KIII", "bypassed")
    for name in runs[0][0]:
        row(name, *(f"{np.mean([run[name] for run in each]):.3f}" for each in runs))
    header("data", "accuracy, %", "saturated, %", "largest loss", "false alarms, %", "most")
    for title, names in ("six series sets", SIX), ("UCR", ucr(data)), ("tea", ["tea:2", "tea:1"]):
        clean, saturated, alarms = 100 * np.transpose(
            [robustness(*read(data, name)) for name in names]
        )
        figures = clean.mean(), saturated.mean(), max(clean - saturated), alarms.mean(), max(alarms)
        row(title, *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    auto_cli(main)
