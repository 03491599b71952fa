"""``kiii predict``"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.cli import output
from kiii_torch.readers.formats import Format

_UNKNOWN = "unknown"


def predict(
    model: Path,
    data: Path,
    probabilities: bool = False,
    reject: bool = False,
    keep: str | int = "",
    window: int | None = None,
    hop: int | None = None,
    device: str = "cpu",
    **table: Any,
) -> None:
    """Apply a saved model, and print CSV: a row for each sample or recording, with its label first.

    Args:
        model: A file from kiii fit, or from an estimator's save().
        data: A table whose columns are matched by name, or - for the standard input; a folder of
            recordings or images; one image; or an .npz or .npy.
        probabilities: Add a column with the probability of each class.
        reject: Answer "unknown" for a sample that is unlike the training data, and add a column
            with its novelty, which is above 1 for such a sample.
        keep: Columns of the table to copy into the output, separated by commas.
        window: Label each stretch of this many rows of a recording, and not the whole of it.
        hop: The rows from the start of one window to that of the next. The default is the window.
        device: The torch device, such as cpu or cuda.
    """
    from kiii_torch import arguments
    from kiii_torch.cli.models import in_blocks, load_predictor
    from kiii_torch.cli.windows import cut_windows
    from kiii_torch.readers.matching import read_like

    estimator, schema = load_predictor(model, device)
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"{model} holds a regressor, which has no probabilities.")
    if reject and not hasattr(estimator, "novelty_threshold_"):
        raise ValueError(f"{model} has no threshold for --reject. Fit a classifier with kiii fit.")
    if reject and _UNKNOWN in estimator.classes_.tolist():
        raise ValueError(f"{model} has a class {_UNKNOWN!r}, so --reject would be ambiguous.")
    if window is None and hop is not None:
        raise ValueError("--hop needs --window.")
    if window is not None:
        arguments.whole("window", window, least=2)
        if not schema["series"]:
            raise ValueError(f"--window needs a model of recordings, but {model} takes rows.")
    with output.printed_notes(sys.stderr) as notes:
        samples = read_like(data, Format(**table), schema, notes, keep=keep)
        if window is not None:
            hop = arguments.whole("hop", window if hop is None else hop)
            samples = cut_windows(samples, window, hop, notes)
        elif samples.frames and not samples.origins:
            notes.append(
                f"Read {data} as one recording of {len(samples.X[0]):,} rows. To label parts of "
                "it, pass --recording or --window."
            )

    # Nothing is printed until all is predicted, so an error leaves no partial table.
    targets = in_blocks(estimator.predict, samples.X).reshape(len(samples.X), -1).T
    name = schema.get("target_name") or "prediction"
    names = [name] if len(targets) == 1 else [f"{name} {i + 1}" for i in range(len(targets))]
    columns = list(zip(names, targets))
    if reject:
        novelty, limit = in_blocks(estimator.novelty, samples.X), estimator.novelty_threshold_
        labels = np.where(novelty > limit, _UNKNOWN, targets[0].astype(object))
        columns = [(name, labels), ("novelty", (novelty / (limit or 1)).round(3))]
    if probabilities:
        by_class = in_blocks(estimator.predict_proba, samples.X).round(6).T
        columns += zip((f"p({label})" for label in estimator.classes_), by_class)
    output.write_csv(sys.stdout, [*columns, *samples.origins.items()])
