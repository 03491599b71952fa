"""The figures for an electronic nose in docs/accuracy.md: python training/nose.py DATA"""

import copy
import sys
from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from sklearn.metrics import roc_auc_score

from kiii_torch import KIIISeriesClassifier

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from series_sets import SIX, read, ucr
from timing import header, row


def new_foods(X, y, X_test, y_test, seed, bypass):
    """The figures of a model that was fitted without ten of the foods."""
    foods = np.random.RandomState(seed).choice(np.unique(y), 10, replace=False)
    known, new = np.flatnonzero(~np.isin(y, foods)), np.isin(y_test, foods)
    blank = KIIISeriesClassifier(random_state=seed, bypass=bypass)
    model = copy.deepcopy(blank).fit(X[known], y[known])
    novelty, threshold = model.novelty(X_test), model.novelty_threshold_
    figures = {
        "AUROC of novelty": roc_auc_score(new, novelty),
        "AUROC of the top probability": roc_auc_score(~new, model.predict_proba(X_test).max(1)),
        "known foods called novel": np.mean(novelty[~new] > threshold),
        "new foods called novel": np.mean(novelty[new] > threshold),
        "recordings x 100 called novel": np.mean(model.novelty(100 * X_test) > threshold),
    }
    for count in (1, 3):
        grown, added = copy.deepcopy(model), [np.flatnonzero(y == food)[:count] for food in foods]
        for rows in added:
            grown.partial_fit(X[rows], y[rows])
        every = np.concatenate([known, *added])
        figures[f"partial_fit, {count} a food"] = grown.score(X_test, y_test)
        figures[f"fit, {count} a food"] = blank.fit(X[every], y[every]).score(X_test, y_test)
    return figures


def faults(X, y, X_test, y_test):
    """The accuracy as it is and with a saturated frame in each series, and the false alarms."""
    model, spoiled = KIIISeriesClassifier().fit(X, y), X_test.astype(float)
    frames = np.random.RandomState(0).randint((~np.isnan(X_test[:, :, 0])).sum(1))
    spoiled[range(len(frames)), frames] = 1e8
    alarms = np.mean(model.novelty(X_test) > model.novelty_threshold_)
    return model.score(X_test, y_test), model.score(spoiled, y_test), alarms


def main(data: Path, draws: int = 5) -> None:
    """Measure novelty, partial_fit, and the cost of a saturated frame.

    Args:
        data: The folder of .npz files that docs/accuracy.md describes.
        draws: How often ten of smellnet's foods are drawn and left out.
    """
    smellnet = read(data, "smellnet")
    runs = [[new_foods(*smellnet, seed, b) for seed in range(draws)] for b in (False, True)]
    header("smellnet", "KIII", "bypassed")
    for name in runs[0][0]:
        row(name, *(f"{np.mean([run[name] for run in each]):.3f}" for each in runs))
    header("data", "accuracy, %", "saturated, %", "largest loss", "false alarms, %", "most")
    for title, names in ("six series sets", SIX), ("UCR", ucr(data)), ("tea", ["tea:2", "tea:1"]):
        clean, spoiled, alarms = 100 * np.transpose([faults(*read(data, name)) for name in names])
        figures = clean.mean(), spoiled.mean(), max(clean - spoiled), alarms.mean(), max(alarms)
        row(title, *(f"{figure:.1f}" for figure in figures))


if __name__ == "__main__":
    auto_cli(main)
