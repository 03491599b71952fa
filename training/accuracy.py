"""Accuracy on tables and images: python training/accuracy.py DATA --config configs/accuracy.yaml"""

import sys
from pathlib import Path

import numpy as np
from jsonargparse import auto_cli
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from kiii_torch.estimators import ImageDCT, KIIIClassifier

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))
from timing import header, row  # noqa: E402

TABLES = "seeds", "glass", "ionosphere", "sonar"
IMAGES = "orl_faces", "mnist5k"
COLUMNS = "data", "baseline", "KIII, %", "bypassed, %", "baseline, %"
COLUMNS += "KIII fit + predict, s", "baseline fit + predict, s"


def svm(*front):
    """An RBF SVM behind some steps, with C chosen by inner cross-validation."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return make_pipeline(*front, GridSearchCV(SVC(), {"C": [0.1, 1, 10, 100, 1000]}, cv=folds))


def across_sensors(X):
    """Each of gas_drift's 8 features at unit length over the 16 sensors, which helps the SVM."""
    features = X.reshape(-1, 16, 8)
    return (features / np.linalg.norm(features, axis=1, keepdims=True)).reshape(X.shape)


def measure(models, X, y, splits):
    """The mean accuracy in percent, and the fastest model's seconds to fit and to predict."""
    runs = [cross_validate(model, X, y, cv=splits, error_score="raise") for model in models]
    scores, *seconds = ([run[k] for run in runs] for k in ("test_score", "fit_time", "score_time"))
    return [100 * np.mean(scores), *(np.min(each, 0).mean() for each in seconds)]


def show(name, baseline_name, kiii, bypassed, baseline):
    """Print a row, and return its figures."""
    scores = [f"{figures[0]:.1f}" for figures in (kiii, bypassed, baseline)]
    seconds = [f"{fit:.2f} + {predict:.2f}" for _, fit, predict in (kiii, baseline)]
    row(name, baseline_name, *("-" if "nan" in cell else cell for cell in scores + seconds))
    return kiii, bypassed, baseline


def summary(name, baseline_name, rows):
    """Print the mean scores and the total times."""
    show(f"**{name}**", baseline_name, *np.sum(rows, 0) / [len(rows), 1, 1])


def main(
    data: Path,
    folds: int = 5,
    repeats: int = 5,
    seeds: int = 3,
    device: str = "cpu",
) -> None:
    """Score the default classifier, the same with the network bypassed, and a baseline.

    Args:
        data: The folder of .npz files that docs/accuracy.md describes.
        folds: The number of folds in the cross-validation of the small tables.
        repeats: How often that is repeated.
        seeds: How many random states the sets with a fixed split are averaged over.
        device: The torch device, such as cpu or cuda.
    """

    def ours(seeds, X, y, splits, **options):
        """The figures of the classifier, and of the same with its network bypassed."""
        figures = []
        for bypass in (False, True):
            shared = {"bypass": bypass, "device": device} | options
            models = [KIIIClassifier(random_state=seed, **shared) for seed in range(seeds)]
            figures.append(measure(models, X, y, splits))
        return figures

    def read(name):
        arrays = np.load(data / f"{name}.npz")
        return arrays["X"], arrays["y"], arrays

    def fixed_split(arrays):
        return [[np.flatnonzero(arrays["split"] == part) for part in (0, 1)]]

    header(*COLUMNS)
    tables = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    tables |= {name: read(name)[:2] for name in TABLES}
    splits = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=0)
    tuned = [svm(StandardScaler())]
    rows = [
        show(name, "SVM", *ours(1, X, y, splits), measure(tuned, X, y, splits))
        for name, (X, y) in tables.items()
    ]
    summary("six tables", "SVM", rows)

    X, y, arrays = read("gas_drift")
    batches = [np.flatnonzero(arrays["batch"] == batch) for batch in range(1, 7)]
    splits = [(batches[0], later) for later in batches[1:]]
    normalised = [svm(FunctionTransformer(across_sensors), StandardScaler())]
    rows = [
        show(
            f"gas_drift, batch {number}",
            "SVM",
            *ours(seeds, X, y, [split]),
            measure(normalised, X, y, [split]),
        )
        for number, split in enumerate(splits, 2)
    ]
    summary("gas_drift", "SVM", rows)

    X, y, arrays = read("enose/impulse_noise")
    nearest = measure([KNeighborsClassifier(1, p=1)], X, y, fixed_split(arrays))
    show("impulse_noise", "L1 neighbour", *ours(seeds, X, y, fixed_split(arrays)), nearest)

    for name in IMAGES:
        images, y, arrays = read(name)
        X, shape = images.reshape(len(y), -1) / 255, images.shape[1:]
        unflatten = FunctionTransformer(lambda x, shape=shape: x.reshape(-1, *shape))
        figures = ours(seeds, X, y, fixed_split(arrays), image_shape=shape)
        baseline = measure([svm(unflatten, ImageDCT())], X, y, fixed_split(arrays))
        show(name, "DCT, SVM", *figures, baseline)


if __name__ == "__main__":
    auto_cli(main)
