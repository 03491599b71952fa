"""The cross-validated comparison that ``kiii fit`` prints."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from tqdm import tqdm

from kiii_torch.cli.folds import RUN, Grouping, choose_grouping, single_group_classes, split
from kiii_torch.readers.recordings import resampled
from kiii_torch.readers.samples import Samples

_SAMPLES = 3000  # The SVM's time grows with the square of this.
_SVM_FRAMES = 500


def compare(model: Any, samples: Samples, folds: int, seed: int, shuffle: bool) -> str:
    """The scores of a model, of the same with its network bypassed, and of an RBF SVM."""
    groups, unit, reason = Grouping() if shuffle else choose_grouping(samples)
    lines = [reason] if reason else []
    if groups is not None and (single := single_group_classes(samples.y, groups)):
        lines.append(
            f"No honest score exists: there is only one {unit} for {single}, so a model could "
            "learn that in place of the class. Record each class at least twice. If the samples "
            "are independent, pass --shuffle."
        )
        return "\n".join(lines)

    total = len(samples.y)
    rows = np.sort(np.random.default_rng(seed).permutation(total)[:_SAMPLES])
    part = samples.take(rows)
    splits = split(part.y, None if groups is None else groups[rows], folds, seed)
    classify = is_classifier(model)
    if not splits or (classify and any(len(set(part.y[train])) < 2 for train, _ in splits)):
        return "\n".join([*lines, f"Too few {'groups' if unit else 'samples'} to cross-validate."])

    measure = accuracy_score if classify else r2_score
    predictions = _held_out_predictions(model, part, splits)
    scores = {name: measure(part.y, predicted) for name, predicted in predictions.items()}
    counts = np.unique(part.y, return_counts=True)[1]
    if classify and unit == RUN and max(scores.values()) < 0.8 / len(counts):
        lines.append(
            "No honest score exists: with each run held out whole, every model does worse than "
            "chance. The features follow the drift from run to run, and not the class. On new "
            f"data, expect no more than guessing gives, which is {counts.max() / len(rows):.1%}."
        )
        return "\n".join(lines)

    lines.append(
        f"{len(splits)}-fold cross-validated {'accuracy' if classify else 'R^2'}"
        + f" on {len(rows):,} of the {total:,} samples" * (len(rows) < total)
        + f", holding out each {unit} whole" * bool(unit)
        + ":"
    )
    lines += [f"  {name:<14}{one:>7{'.1%' if classify else '.3f'}}" for name, one in scores.items()]
    if classify and scores["KIII"] <= counts.max() / len(rows):
        lines.append("The model is no better than always answering the commonest class.")
    if groups is not None and (count := len(np.unique(groups))) < 20:
        lines.append(f"There are only {count} such groups, so these scores are rough.")
    return "\n".join(lines)


def _held_out_predictions(
    model: Any, samples: Samples, splits: list[tuple[np.ndarray, np.ndarray]]
) -> dict[str, np.ndarray]:
    X, table, y = samples.X, samples.X, samples.y
    if isinstance(X, list):
        table = resampled(X, min(_SVM_FRAMES, int(np.median([len(one) for one in X]))))
        X = np.fromiter(X, object)
    svr = TransformedTargetRegressor(SVR(), transformer=StandardScaler())
    models = {
        "KIII": (model, X),
        "KIII bypassed": (clone(model).set_params(bypass=True), X),
        "RBF SVM": (make_pipeline(StandardScaler(), SVC() if is_classifier(model) else svr), table),
    }
    predictions = {name: np.empty_like(y) for name in models}
    for train, test in tqdm(splits, "Folds", disable=None, leave=False):
        for name, (candidate, data) in models.items():
            predictions[name][test] = (
                clone(candidate).fit(data[train], y[train]).predict(data[test])
            )
    return predictions
