"""Samples for a fitted model: finding the features that it was trained on in another file."""

from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.readers.arrays import cut_series, grey_images
from kiii_torch.readers.cells import listed
from kiii_torch.readers.columns import encode, is_numeric
from kiii_torch.readers.formats import Format
from kiii_torch.readers.identifiers import identifier_kind
from kiii_torch.readers.images import flatten_images
from kiii_torch.readers.recordings import split_recordings
from kiii_torch.readers.samples import (
    Arrays,
    Images,
    Samples,
    label_rows,
    open_data,
    refuse_column_flags,
    table_samples,
    with_labels,
)
from kiii_torch.readers.tables import Table
from kiii_torch.readers.targets import target_values

Layout = dict[str, Any]


def read_like(
    path: Path,
    form: Format,
    layout: Layout,
    notes: list[str],
    *,
    target: str | int | None = None,
    keep: str | int = "",
) -> Samples:
    """Samples with the features of a layout. Columns go by name where both tables have names.

    Args:
        path: The file or folder.
        form: The table flags.
        layout: That of the training samples, with the model's number of "features", and whether it
            takes "series" and predicts a "quantity".
        notes: A list that gets a sentence for each thing that the user should know.
        target: The column of labels, "" for wherever they were in training, or None for no labels.
        keep: Columns of a table to add to the samples' origins.
    """
    kind = "image" if layout.get("image_shape") else "table"
    if path.is_dir() and kind == "table" and not layout.get("series"):
        raise ValueError(f"{path} is a folder, but the model was fitted to the rows of a table.")
    split, names = "test" if target == "" else "", tuple(layout.get("names") or ())
    source = open_data(path, form, notes, split=split, kind=kind, names=names)
    if isinstance(source, Table):
        return _from_table(source, form, layout, notes, target, keep)

    refuse_column_flags(
        path, recording=form.recording, time=form.time, target=target or "", keep=keep
    )
    if isinstance(source, Images):
        samples = source.samples(layout)
    else:
        samples = Samples(_from_arrays(path, source, layout), layout=layout)
    return samples if target is None else with_labels(samples, path, source, notes)


def _from_arrays(path: Path, arrays: Arrays, layout: Layout) -> Any:
    X = arrays["x"]
    if layout.get("image_shape") and X.ndim > 2:
        pixels = flatten_images(grey_images(path, X), layout["image_shape"])
        return pixels * (layout["white"] / (255 if X.max() > 1 else 1) if "white" in layout else 1)
    if layout.get("series") and X.ndim < 4:
        return cut_series(path, np.atleast_3d(X), arrays.get("lengths"))
    if X.ndim > 2:
        wanted = "series" if layout.get("series") else "(samples, features)"
        raise ValueError(f"{path} holds series or images, but the model was fitted to {wanted}.")
    return X


def _from_table(
    table: Table,
    form: Format,
    layout: Layout,
    notes: list[str],
    target: str | int | None,
    keep: str | int,
) -> Samples:
    series = layout.get("series", False)
    if form.recording != "" and not series:
        raise ValueError("--recording makes series, but the model was fitted to single rows.")
    by = table.indices(form.recording) or _as_in_training(
        table, layout, layout.get("recording", [])
    )
    timed = table.indices(form.time) or _as_in_training(table, layout, [layout.get("time")])
    time, label = timed[0] if timed else None, None
    in_cells = not table.path.is_dir() or _as_in_training(
        table, layout, [layout.get("target_name")]
    )
    if target is not None and (target != "" or in_cells):
        label = _label_column(table, layout, target)
    taken = [*by, *timed] if label is None else [*by, *timed, label]
    columns = _feature_columns(table, layout, taken, notes)

    labels = None
    if target is not None:
        table, labels = label_rows(table, label, by if series else None, notes)
        if layout.get("quantity") and label is not None and not series:
            labels = target_values(table, label)
    encodings = dict(zip(columns, layout.get("encodings") or ["number"] * len(columns)))
    X = encode(table, encodings, notes, series)
    recordings = split_recordings(table, by, time, notes) if series else None
    samples = table_samples(table, X, labels, recordings, [*by, *table.indices(keep)])
    samples.layout = layout
    if recordings is not None:
        samples.frames["row"] = [table.places["row"][frames] for frames in recordings]
        if time is not None:
            times = np.array(table.columns[time].cells(), object)
            samples.frames["time"] = [times[frames] for frames in recordings]
    return samples


def _as_in_training(table: Table, layout: Layout, names: list[str | None]) -> list[int]:
    """Those of some columns of the training table that this table has too."""
    if (
        not (table.named and layout.get("names"))
        and len(table.columns) < layout.get("width", 0) - 1
    ):
        return []
    return [i for name in names if name and (i := table.find(name)) is not None]


def _label_column(table: Table, layout: Layout, target: str | int) -> int:
    if target != "":
        return table.index(target)
    names = layout.get("names") or ()
    if table.named and layout.get("target_name"):
        if (index := table.find(layout["target_name"])) is not None:
            return index
    elif layout.get("target") is not None and len(table.columns) == layout["width"]:
        return layout["target"]
    elif len(table.columns) > _feature_count(layout) and table.columns[-1].name not in names:
        return len(table.columns) - 1
    name = f" {layout['target_name']!r}" if layout.get("target_name") else ""
    raise ValueError(f"{table.path} lacks the column of labels{name}. Name it with --target.")


def _feature_count(layout: Layout) -> int:
    """The number of columns that the features came from."""
    return len(layout["positions"]) if "positions" in layout else layout["features"]


def _feature_columns(table: Table, layout: Layout, taken: list[int], notes: list[str]) -> list[int]:
    names = layout.get("names")
    if not (names and table.named):
        columns = _by_position(table, layout, taken)
        if table.named or columns != layout.get("positions", columns):
            notes.append(f"Took the features by position: {listed(map(table.title, columns), 30)}.")
        return columns
    if missing := [repr(name) for name in names if table.find(name) is None]:
        raise ValueError(
            f"{table.path} lacks columns that the model needs: {listed(missing, 20)}. "
            f"It has {listed((repr(column.name) for column in table.columns), 20)}."
        )
    return [table.index(name) for name in names]


def _by_position(table: Table, layout: Layout, taken: list[int]) -> list[int]:
    """The features of a table laid out as in training, or without its target, or with only them.

    An added index or counter shifts the columns, and may stand in for the target in their count.
    """
    count, width, target = _feature_count(layout), layout.get("width"), layout.get("target")
    positions = layout.get("positions", range(count))
    every = list(range(len(table.columns)))
    identifiers = {
        index
        for index, column in enumerate(table.columns)
        if column.is_blank()
        or identifier_kind(
            column, is_numeric(column), table.named, None, layout.get("series", False)
        )
    }
    tables = [every]
    if 0 in identifiers and 0 in (target, *positions):  # The training table had no such column.
        tables.append(every[1:])
    readings = []
    for columns in tables:
        if len(columns) == width:
            readings.append([columns[position] for position in positions])
        if target is not None and len(columns) + 1 == width:
            readings.append([columns[position - (position > target)] for position in positions])
    for left_out in (set(taken), identifiers.union(taken)):
        readings.append([index for index in every if index not in left_out])

    # An older model, or one fitted with --include, may have a counter among its features.
    indexes = {i for i in identifiers if table.columns[i].name in ("", "Unnamed: 0")}
    unwanted, barred = (identifiers, indexes) if layout.get("no_identifiers") else (indexes, set())
    readings = [r for r in readings if len(r) == count and barred.union(taken).isdisjoint(r)]
    if not readings:
        raise ValueError(
            f"{table.path} has {len(every)} columns that cannot be matched by name, and the model "
            f"needs {count} features. Check its --delimiter, or give only the features."
        )
    return min(readings, key=lambda columns: len(unwanted.intersection(columns)))
