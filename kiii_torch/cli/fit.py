"""``kiii fit``"""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kiii_torch import files
from kiii_torch.cli import output
from kiii_torch.readers.cells import listed
from kiii_torch.readers.formats import Format

if TYPE_CHECKING:
    from kiii_torch.readers.samples import Samples


def fit(
    data: Path,
    out: Path = Path("model.kiii"),
    target: str | int = "",
    ignore: str | int = "",
    include: str | int = "",
    task: Literal["auto", "classify", "regress"] = "auto",
    groups: str | int = "",
    shuffle: bool = False,
    folds: int = 5,
    images: bool = False,
    false_alarms: float = 0.05,
    seed: int = 0,
    device: str = "cpu",
    overwrite: bool = False,
    **table: Any,
) -> None:
    """Train a model, save it, and print what it was given and its cross-validated score.

    Args:
        data: A table, or - for the standard input; a folder with a subfolder of recordings or of
            images for each class; or an .npz with X and y.
        out: The model file to write.
        target: The column to predict, by name or by position from 1. The default is the last.
        ignore: Columns to leave out, separated by commas.
        include: Columns to use as features even if they look like counters, clocks or names.
        task: Whether the target is classes or a quantity. "auto" decides from its values.
        groups: Columns, or an array of the .npz, whose equal values stay in one fold, such as the
            subject or the day.
        shuffle: Treat the samples as independent, and shuffle them into folds whatever their order.
        folds: The folds of the cross-validation. 0 skips it.
        images: The .npz holds (samples, height, width) images, and not series.
        false_alarms: The share of familiar samples that kiii predict --reject may call unknown.
        seed: The seed of the folds and of the model.
        device: The torch device, such as cpu or cuda.
        overwrite: Replace a file that is not a model.
    """
    from kiii_torch import arguments
    from kiii_torch.cli.models import is_model_file, new_model
    from kiii_torch.cli.scoring import compare
    from kiii_torch.readers.columns import feature_names
    from kiii_torch.readers.training import Choices, read_training

    output.check_not_input(out, data)
    files.replaceable(out, is_model_file, overwrite)
    if folds:
        arguments.whole("folds", folds, least=2)
    if shuffle and groups != "":
        raise ValueError("--shuffle and --groups contradict each other. Give one of them.")
    arguments.device(device)
    choices = Choices(task, target, ignore, include, groups, images)
    with output.printed_notes(sys.stdout) as notes:
        samples = read_training(data, Format(**table), choices, notes)
    if samples.y.dtype == object:
        samples.y = samples.y.astype(str)

    model = new_model(samples, task).set_params(device=device, random_state=seed)
    if hasattr(model, "novelty"):
        model.set_params(false_alarms=false_alarms)
    print(_describe_task(samples.y), flush=True)
    model.fit(samples.X, samples.y)
    if (names := samples.schema.get("names")) and not isinstance(samples.X, list):
        model.feature_names_in_ = np.array(
            feature_names(names, samples.schema["encodings"]), object
        )
    model.save(out, metadata={"layout": samples.schema})

    print(f"Fitted to {_describe_samples(samples)}, and saved to {out}.", flush=True)
    if folds:
        print(compare(model, samples, folds, seed, shuffle))


def _describe_task(y: np.ndarray) -> str:
    if y.dtype.kind == "f":
        return f"Task: regression. The target is a quantity, from {y.min():g} to {y.max():g}."
    counts = sorted(Counter(y.tolist()).items())
    classes = listed(f"{label!r} ({count:,})" for label, count in counts)
    return f"Task: classification. {len(counts):,} classes: {classes}."


def _describe_samples(samples: "Samples") -> str:
    X = samples.X
    if isinstance(X, list):
        lengths = " to ".join(dict.fromkeys(f"{end(map(len, X)):,}" for end in (min, max)))
        channels = f"{X[0].shape[1]:,} channel" + "s" * (X[0].shape[1] > 1)
        return f"{len(X):,} series of {channels} and {lengths} frames"
    if shape := samples.schema.get("image_shape"):
        return f"{len(X):,} images of {shape[0]} x {shape[1]} pixels"
    return f"{len(X):,} samples of {X.shape[1]:,} features"
