"""``kiii fit``"""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from kiii_torch import arguments, files
from kiii_torch.cli.scoring import compare
from kiii_torch.estimators import KIIIClassifier, KIIIRegressor, KIIISeriesClassifier
from kiii_torch.readers.samples import Samples, read_labelled
from kiii_torch.readers.tables import Format, is_number


def fit(
    data: Path,
    out: Path = Path("model.kiii"),
    target: str | int = "",
    ignore: str | int = "",
    task: Literal["auto", "classify", "regress"] = "auto",
    folds: int = 5,
    seed: int = 0,
    device: str = "cpu",
    delimiter: str = "",
    decimal: str = ".",
    header: bool | None = None,
    encoding: str = "utf-8",
) -> None:
    """Train a model, print its cross-validated score beside an SVM's, and save it.

    Args:
        data: A CSV or TSV table; an .npz with X (a table or series), y and perhaps lengths; or a
            folder with a subfolder of images for each class.
        out: The model file to write.
        target: The column to predict, by name or by position from 1. The default is the last.
        ignore: Columns to leave out, separated by commas.
        task: "auto" takes a target for a quantity if it is numeric with over 20 values, and either
            has fractions or has more values than half the rows.
        folds: The folds of the cross-validation. 0 skips it.
        seed: The seed of the folds and of the model.
        device: Where the network runs.
        delimiter: The separator, "tab" or "whitespace", if it is not found by itself.
        decimal: The decimal mark.
        header: Whether the first row names the columns, if that is not found by itself.
        encoding: The text encoding, such as cp1252 or utf-16.
    """
    if files.writable(out).resolve() == data.resolve():
        raise ValueError(f"--out would overwrite the data in {data}. Choose another file.")
    if folds:
        arguments.whole("folds", folds, least=2)
    arguments.device(device)
    samples = read_labelled(data, Format(delimiter, decimal, header, encoding), target, ignore)
    model, y = _model_and_targets(samples, task, decimal)
    model.set_params(device=device, random_state=seed).fit(samples.X, y)
    if names := samples.layout.get("names"):
        model.feature_names_in_ = np.array(names, object)
    model.save(out, metadata={"layout": samples.layout})

    unit = "channels" if isinstance(samples.X, list) else "features"
    print(f"Fitted to {len(y):,} samples of {model.n_features_in_:,} {unit}, and saved to {out}.")
    if hasattr(model, "classes_"):
        shown = ", ".join(map(repr, model.classes_[:10].tolist()))
        print(f"{len(model.classes_)} classes: {shown}{', ...' * (len(model.classes_) > 10)}")
    else:
        print(f"The target is a quantity, from {y.min():g} to {y.max():g}.")
    if folds:
        print(compare(model, samples.X, y, folds, seed))


def _model_and_targets(samples: Samples, task: str, decimal: str) -> tuple[Any, np.ndarray]:
    labels = samples.y.astype(str)
    values, codes = np.unique(labels, return_inverse=True)
    words = [value for value in values if not is_number(value)]
    series, shape = isinstance(samples.X, list), samples.layout.get("image_shape")
    if task == "auto":
        fractions = any(not v.lstrip("+-").removesuffix(".0").isdecimal() for v in values)
        many = len(values) > 20 and (fractions or len(values) > len(labels) / 2)
        numeric = len(words) < len(values) / 10  # A few words among many numbers are mistakes.
        task = "regress" if many and numeric and not (series or shape) else "classify"

    if task == "classify":
        model = KIIISeriesClassifier() if series else KIIIClassifier(image_shape=shape)
        return model, labels if samples.y.dtype.kind in "fS" else samples.y
    if series:
        raise ValueError("Series can only be classified. Leave out --task regress.")
    other_mark = "," if decimal == "." else "."
    wrong = [not is_number(v) or other_mark in v or v.count(decimal) > 1 for v in values]
    for row in np.flatnonzero(np.array(wrong)[codes])[:1]:
        raise ValueError(
            f"The target in row {row + 1} is {str(labels[row])!r}, which is not a number. Mend it, "
            "set --decimal, or pass --task classify."
        )
    return KIIIRegressor(image_shape=shape), np.char.replace(labels, ",", ".").astype(float)
