"""``kiii predict``"""

import csv
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kiii_torch.estimators import KIIISeriesClassifier, load
from kiii_torch.readers.samples import layout_of, read_like
from kiii_torch.readers.tables import Format, is_number

_BLOCK = 8192


def predict(
    model: Path,
    data: Path,
    probabilities: bool = False,
    device: str = "cpu",
    delimiter: str = "",
    decimal: str = ".",
    header: bool | None = None,
    encoding: str = "utf-8",
) -> None:
    """Apply a saved model, and print CSV: a header, and then a row a sample with its label first.

    Args:
        model: A file from kiii fit, or from an estimator's save().
        data: A table, whose columns are matched by name; an .npz or .npy; or an image or a folder
            of images.
        probabilities: Add a column with the probability of each class.
        device: Where the network runs.
        delimiter: The separator, "tab" or "whitespace", if it is not found by itself.
        decimal: The decimal mark.
        header: Whether the first row names the columns, if that is not found by itself.
        encoding: The text encoding, such as cp1252 or utf-16.
    """
    estimator = load(model, device)
    if not hasattr(estimator, "predict"):
        raise ValueError(f"{model} holds a transformer. Use it with kiii features --model.")
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"{model} holds a regressor, which has no probabilities.")
    layout = layout_of(estimator)
    wants_series = isinstance(estimator, KIIISeriesClassifier)
    if wants_series and data.suffix.lower() != ".npz":
        raise ValueError(f"{model} was fitted to series. Give it an .npz of them, not {data}.")
    samples = read_like(data, Format(delimiter, decimal, header, encoding), layout)
    if isinstance(samples.X, list) and not wants_series:
        raise ValueError(f"{data} holds series, but {model} was fitted to (samples, features).")

    # Nothing is printed until all is predicted, so an error leaves no half of a table.
    starts = tqdm(range(0, max(1, len(samples.X)), _BLOCK), "Blocks", disable=None, leave=False)
    labels, chances = [], []
    for start in starts:
        labels.append(estimator.predict(block := samples.X[start : start + _BLOCK]))
        if probabilities:
            chances.append(estimator.predict_proba(block).round(6))

    targets = np.concatenate(labels).reshape(len(samples.X), -1).T
    name = layout.get("target_name") or "prediction"
    names = [name] if len(targets) == 1 else [f"{name} {i + 1}" for i in range(len(targets))]
    columns = list(zip(names, targets))
    if probabilities:
        columns += zip((f"p({label})" for label in estimator.classes_), np.concatenate(chances).T)
    if samples.paths:
        columns.append(("file", np.array(samples.paths, str)))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_as_text(name) for name, _ in columns)
    writer.writerows(zip(*(map(_as_text, cells.tolist()) for _, cells in columns)))


def _as_text(cell: object) -> object:
    """A cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    formula = (
        isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r" and not is_number(cell)
    )
    return f"'{cell}" if formula else cell
