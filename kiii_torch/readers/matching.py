"""Samples for a fitted model: finding the features that it was trained on in another file."""

from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.readers.arrays import cut_series, grey_images
from kiii_torch.readers.cells import listed
from kiii_torch.readers.columns import encode
from kiii_torch.readers.formats import Format
from kiii_torch.readers.identifiers import identifier_kind
from kiii_torch.readers.images import flatten_images
from kiii_torch.readers.recordings import split_recordings
from kiii_torch.readers.samples import (
    Arrays,
    Images,
    Samples,
    Schema,
    label_rows,
    open_data,
    refuse_column_flags,
    table_samples,
    with_labels,
)
from kiii_torch.readers.tables import Table
from kiii_torch.readers.targets import check_numbers, label_values


def read_like(
    path: Path,
    form: Format,
    schema: Schema,
    notes: list[str],
    *,
    target: str | int | None = None,
    keep: str | int = "",
) -> Samples:
    """Samples with the features of a schema. Columns go by name where both tables have names.

    Args:
        path: The file or folder.
        form: The table flags.
        schema: The schema of the model.
        notes: A list that gets a sentence for each thing that the user should know.
        target: The column of labels, "" for wherever they were in training, or None for no labels.
        keep: Columns of a table to add to the samples' origins.
    """
    kind = "image" if schema.get("image_shape") else "table"
    if path.is_dir() and kind == "table" and not schema.get("series"):
        raise ValueError(f"{path} is a folder, but the model was fitted to the rows of a table.")
    split, names = "test" if target == "" else "", tuple(schema.get("names") or ())
    source = open_data(path, form, notes, split=split, kind=kind, names=names)
    if isinstance(source, Table):
        return _from_table(source, form, schema, notes, target, keep)

    refuse_column_flags(
        path, recording=form.recording, time=form.time, target=target or "", keep=keep
    )
    if isinstance(source, Images):
        samples = source.samples(schema)
    else:
        samples = Samples(_from_arrays(path, source, schema), schema=schema)
    return samples if target is None else with_labels(samples, path, source, notes)


def _from_arrays(path: Path, arrays: Arrays, schema: Schema) -> Any:
    X = arrays["X"]
    if schema.get("image_shape") and X.ndim > 2:
        pixels = flatten_images(grey_images(path, X), schema["image_shape"])
        return pixels * (schema["white"] / (255 if X.max() > 1 else 1) if "white" in schema else 1)
    if schema.get("series") and X.ndim < 4:
        return cut_series(path, np.atleast_3d(X), arrays.get("lengths"))
    if X.ndim > 2:
        wanted = "series" if schema.get("series") else "(samples, features)"
        raise ValueError(f"{path} holds series or images, but the model was fitted to {wanted}.")
    return X


def _from_table(
    table: Table,
    form: Format,
    schema: Schema,
    notes: list[str],
    target: str | int | None,
    keep: str | int,
) -> Samples:
    series = schema.get("series", False)
    if form.recording != "" and not series:
        raise ValueError("--recording makes series, but the model was fitted to single rows.")
    id_columns = table.indices(form.recording) or _as_in_training(
        table, schema, schema.get("recording", [])
    )
    timed = table.indices(form.time) or _as_in_training(table, schema, [schema.get("time")])
    time, label_column = timed[0] if timed else None, None
    as_trained = _as_in_training(table, schema, [schema.get("target_name")])
    labelled_by_folder = table.path.is_dir() and target == "" and not as_trained
    if target is not None and not labelled_by_folder:
        label_column = _label_column(table, schema, target)
    taken = [*id_columns, *timed] if label_column is None else [*id_columns, *timed, label_column]
    columns = _feature_columns(table, schema, taken, notes)

    labels = None
    if target is not None:
        table, labels = label_rows(table, label_column, id_columns if series else None, notes)
    encodings = dict(zip(columns, schema.get("encodings") or ["number"] * len(columns)))
    X = encode(table, encodings, notes, series)
    recordings = split_recordings(table, id_columns, time, notes) if series else None
    samples = table_samples(table, X, labels, recordings, [*id_columns, *table.indices(keep)])
    samples.schema = schema
    if schema.get("quantity") and label_column is not None:
        check_numbers(table, label_column)
        samples.y = label_values(table, label_column, samples.y, series)
    if recordings is not None:
        samples.frames["row"] = [table.locations["row"][frames] for frames in recordings]
        if time is not None:
            times = np.array(table.columns[time].cells(), object)
            samples.frames["time"] = [times[frames] for frames in recordings]
    return samples


def _as_in_training(table: Table, schema: Schema, names: list[str | None]) -> list[int]:
    """The columns of this table that have some names from the training table."""
    by_position = not (table.has_header and schema.get("names"))
    if by_position and len(table.columns) < schema.get("width", 0) - 1:
        return []  # The table has only the features, so the positions have changed.
    return [i for name in names if name and (i := table.find(name)) is not None]


def _label_column(table: Table, schema: Schema, target: str | int) -> int:
    if target != "":
        return table.index(target)
    names = schema.get("names") or ()
    if table.has_header and schema.get("target_name"):
        if (index := table.find(schema["target_name"])) is not None:
            return index
    elif schema.get("target") is not None and len(table.columns) == schema["width"]:
        return schema["target"]
    elif len(table.columns) > _feature_count(schema) and table.columns[-1].name not in names:
        return len(table.columns) - 1
    name = f" {schema['target_name']!r}" if schema.get("target_name") else ""
    raise ValueError(f"{table.path} lacks the column of labels{name}. Name it with --target.")


def _feature_count(schema: Schema) -> int:
    """The number of columns that the features came from."""
    return len(schema["positions"]) if "positions" in schema else schema["features"]


def _feature_columns(table: Table, schema: Schema, taken: list[int], notes: list[str]) -> list[int]:
    names = schema.get("names")
    if not (names and table.has_header):
        columns = _by_position(table, schema, taken)
        if table.has_header or columns != schema.get("positions", columns):
            notes.append(
                f"Took the features by position: {listed(map(table.display_name, columns), 30)}."
            )
        return columns
    if missing := [repr(name) for name in names if table.find(name) is None]:
        raise ValueError(
            f"{table.path} lacks columns that the model needs: {listed(missing, 20)}. "
            f"It has {listed((repr(column.name) for column in table.columns), 20)}."
        )
    return [table.index(name) for name in names]


def _by_position(table: Table, schema: Schema, taken: list[int]) -> list[int]:
    """The feature columns of a table that cannot be matched by name.

    The table may have the columns of the training table, with or without the target, or only the
    features. It may also have gained an index in front. Each of these is one option, and the first
    option that fits and has the fewest identifiers among its features is taken.
    """
    count, width, target = _feature_count(schema), schema.get("width"), schema.get("target")
    positions = schema.get("positions", range(count))
    every = list(range(len(table.columns)))
    identifiers = {
        index
        for index, column in enumerate(table.columns)
        if column.is_blank() or identifier_kind(table, index, series=schema.get("series", False))
    }
    column_lists = [every]
    if 0 in identifiers and 0 in (target, *positions):  # The training table had no such column.
        column_lists.append(every[1:])
    options = []
    for columns in column_lists:
        if len(columns) == width:
            options.append([columns[position] for position in positions])
        if target is not None and len(columns) + 1 == width:
            options.append([columns[position - (position > target)] for position in positions])
    for left_out in (set(taken), identifiers.union(taken)):
        options.append([index for index in every if index not in left_out])

    # An older model, or one fitted with --include, may have a counter among its features.
    indexes = {i for i in identifiers if table.columns[i].name in ("", "Unnamed: 0")}
    unwanted, barred = (identifiers, indexes) if schema.get("no_identifiers") else (indexes, set())
    options = [o for o in options if len(o) == count and barred.union(taken).isdisjoint(o)]
    if not options:
        raise ValueError(
            f"{table.path} has {len(every)} columns that cannot be matched by name, and the model "
            f"needs {count} features. Check its --delimiter, or give only the features."
        )
    return min(options, key=lambda columns: len(unwanted.intersection(columns)))
