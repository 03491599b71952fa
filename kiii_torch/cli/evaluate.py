"""``kiii evaluate``"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.cli import output, reports
from kiii_torch.readers.cells import label_key, listed, to_numbers
from kiii_torch.readers.formats import Format


def evaluate(
    model: Path,
    data: Path,
    target: str | int = "",
    json: Path | None = None,
    figure: Path | None = None,
    device: str = "cpu",
    overwrite: bool = False,
    **table: Any,
) -> None:
    """Score a saved model on labelled data that it was not fitted to.

    It prints the confusion matrix and each class's scores, or the errors of a regression.

    Args:
        model: A file from kiii fit, or from an estimator's save().
        data: Labelled samples, in any form that kiii fit reads.
        target: The column of labels, if it is not called or placed as it was in training.
        json: Also write the scores to this file.
        figure: Also draw the confusion matrix or the errors, as .png, .pdf or .svg.
        device: The torch device, such as cpu or cuda.
        overwrite: Replace files that this command did not write.
    """
    from kiii_torch.cli.models import in_blocks, load_predictor
    from kiii_torch.readers.matching import read_like

    if json:
        output.check_not_input(json, model, data)
        output.check_json(json, "evaluate", overwrite)
    if figure:
        output.check_not_input(figure, model, data)
        output.check_figure(figure, "evaluate", overwrite)
    if json and figure and json.resolve() == figure.resolve():
        raise ValueError(f"The scores and the figure cannot both be {json}.")

    estimator, schema = load_predictor(model, device)
    with output.printed_notes(sys.stdout) as notes:
        samples = read_like(data, Format(**table), schema, notes, target=target)
    predicted = in_blocks(estimator.predict, samples.X)
    if predicted.size != len(predicted):
        raise ValueError(f"{model} predicts several quantities. Score it with scikit-learn.")
    if schema["quantity"]:
        true = to_numbers(samples.y.astype(str).tolist())
        if np.isnan(true).any():
            raise ValueError(
                f"{model} predicts a quantity, but the labels of {data} are not numbers."
            )
        scores = reports.regression_scores(true, predicted.ravel())
    else:
        classes = [str(label) for label in estimator.classes_]
        true = _as_classes(samples.y.astype(str), classes)
        scores = reports.class_scores(true, predicted.astype(str), classes)

    if json:
        output.save_json(scores, json, "evaluate")
    if figure:
        output.save_figure(reports.draw(scores, true, predicted), figure, "evaluate")
    print(reports.format_scores(scores))


def _as_classes(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    """The labels as the model spells them. One that it does not know stays as it is."""
    known = {label_key(name): name for name in classes}
    spelling = {
        label: label if label in classes else known.get(label_key(label), label)
        for label in set(labels.tolist())
    }
    unknown = sorted(set(spelling.values()).difference(classes))
    if len(unknown) == len(spelling):
        raise ValueError(
            f"None of the labels ({listed(unknown, 5)}) is a class of the model "
            f"({listed(classes, 5)}). Check --target."
        )
    if unknown:
        print(f"Counted as errors, as the model has no such class: {listed(unknown)}.")
    return np.array([spelling[label] for label in labels.tolist()])
