"""Run the experiment."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from tqdm import tqdm

from kiii_torch import arguments
from kiii_torch.estimators.paper import RULES, PaperClassifier
from kiii_torch.features import CepstralPeaks, SegmentSD

TEST_FLOWERS = 30

PUBLISHED = {
    "sd": [85, 77, 89],
    "cepstrum": [88, 93, 86],
    "cepstrum_svm": [100, 91, 94],
    "svm": [100, 89, 99],
}
"""Table VIII: the success rates for setosa, versicolor and virginica, in percent."""


def reproduce(
    repeats: int = 10, seed: int = 0, device: str = "cpu", progress: bool = False
) -> dict[str, Any]:
    """Train on 40 flowers a class and test on the other 10, `repeats` times.

    Args:
        repeats: The number of random splits.
        seed: The seed of the splits.
        device: Where the networks run.
        progress: Show a progress bar in a terminal.

    Returns:
        Plain lists and numbers. "activity" and "peaks" are Tables II and III. Each of "methods"
        has its confusion matrix and accuracy in percent and, if it uses the network, its accuracy
        untrained and with the network bypassed, and how often Eq. 6 and 7 fired in a split.
    """
    arguments.whole("repeats", repeats, 1, 100_000)
    arguments.whole("seed", seed, 0, 2**32 - 1)
    iris = load_iris()
    X, y = iris.data, iris.target
    splits = StratifiedShuffleSplit(repeats, test_size=TEST_FLOWERS, random_state=seed).split(X, y)
    results = [
        _score_split(X[train], y[train], X[test], y[test], device)
        for train, test in tqdm(splits, "Splits", repeats, disable=None if progress else True)
    ]
    means = {key: np.mean([result[key] for result in results], 0).tolist() for key in results[0]}
    methods = {
        name: {key[1]: mean for key, mean in means.items() if key[0] == name}
        | {
            "accuracy_sd": float(np.std([result[name, "accuracy"] for result in results])),
            "published": rates,
        }
        for name, rates in PUBLISHED.items()
    }
    return {
        "repeats": repeats,
        "seed": seed,
        "classes": iris.target_names.tolist(),
        "activity": means["table", "activity"],
        "peaks": means["table", "peaks"],
        "methods": methods,
    }


def _score_split(
    X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray, device: str
) -> dict[tuple[str, str], Any]:
    """The results of one split, keyed by the method or "table", and then by the quantity."""
    classifiers: dict[str, PaperClassifier] = {
        name: PaperClassifier(name, device=device).fit(X, y) for name in RULES
    }
    result: dict[tuple[str, str], Any] = {}
    for name, model in [*classifiers.items(), ("svm", SVC().fit(X, y))]:
        confusion = np.zeros((3, 3))
        np.add.at(confusion, (y_test, model.predict(X_test)), 100 / (TEST_FLOWERS / 3))
        result[name, "confusion"], result[name, "accuracy"] = confusion, confusion.diagonal().mean()

    for name, model in classifiers.items():
        bypass = make_pipeline(StandardScaler(), SVC()) if "svm" in name else NearestCentroid()
        untrained = clone(model).set_params(epochs=0)
        result[name, "bypassed"] = 100 * bypass.fit(X, y).score(X_test, y_test)
        result[name, "untrained"] = 100 * untrained.fit(X, y).score(X_test, y_test)
        result[name, "strengthened"] = sum(report.strengthened for report in model.reports_)
        result[name, "habituated"] = sum(report.habituated for report in model.reports_)

    for table, method, layer in (
        ("activity", "sd", SegmentSD()),
        ("peaks", "cepstrum", CepstralPeaks()),
    ):
        nets = [classifiers[method].network(label) for label in range(3)]
        traces = [
            net.present(net.lateral.new_tensor(X[y == label])) for label, net in enumerate(nets)
        ]
        result["table", table] = [layer(trace).mean(0).tolist() for trace in traces]
    return result
