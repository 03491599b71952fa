"""Choosing a table's feature columns, and turning them into numbers."""

import re
from typing import Any

import numpy as np

from kiii_torch.readers.cells import commonest_spellings, is_missing, is_number, label_key, listed
from kiii_torch.readers.identifiers import identifier_kind
from kiii_torch.readers.tables import Column, Table

# How a column becomes features: "number", "boolean", or a list of categories with a feature each.
Encoding = Any

MAX_CATEGORIES = 100
_BOOLEANS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


def choose_features(
    table: Table,
    candidates: list[int],
    include: list[int],
    labels: np.ndarray | None,
    recordings: list[np.ndarray] | None,
) -> tuple[dict[int, Encoding], dict[int, str]]:
    """The encoding of each column that is a feature, and the reason for each that is left out.

    Args:
        table: The table.
        candidates: The columns that are not the target, and that no flag gives another role.
        include: The columns to use even if they look like identifiers.
        labels: A code for each row's label, if the rows have labels.
        recordings: The rows of each recording, if the samples are series.
    """
    encodings, reasons = {}, {}
    for index in candidates:
        column, series = table.columns[index], recordings is not None
        numeric, included = column.is_numeric, index in include
        encoding = "number" if numeric else _encoding_of_words(column, included)
        if column.is_blank():
            reasons[index] = "empty"
        elif included:
            encodings[index] = encoding
        elif table.has_header and not column.name and index and numeric and not series:
            raise ValueError(
                f"{table.path}: column {index + 1} has numbers but no name in the header. Name it, "
                f"or pass --ignore {index + 1}. If the first column holds row names, name that one."
            )
        elif kind := identifier_kind(table, index, labels, series):
            reasons[index] = kind
        elif not encoding or (series and not numeric):
            reasons[index] = "text"
        elif recordings and _constant_within(column.values, recordings):
            reasons[index] = "constant within each recording"
        else:
            encodings[index] = encoding
    return encodings, reasons


def _constant_within(values: np.ndarray, recordings: list[np.ndarray]) -> bool:
    """Whether no recording has two different values. A setting is often only in the first row."""
    return not any(np.fmin.reduce(values[r]) < np.fmax.reduce(values[r]) for r in recordings)


def _encoding_of_words(column: Column, included: bool) -> Encoding:
    """The encoding of a text column, or None if its values seldom repeat or never change."""
    cells = [cell for cell in column.cells() if not is_missing(cell)]
    distinct = set(cells)
    if cells and all(cell.lower() in _BOOLEANS for cell in distinct):
        return "boolean" if len(cells) == len(column.values) else _categories(cells)
    if included and not 0 < len(distinct) <= 10 * MAX_CATEGORIES:
        raise ValueError(
            f"Column {column.name!r} has {len(distinct):,} different texts, and a feature may have "
            f"1 to {10 * MAX_CATEGORIES:,}. Leave it out of --include."
        )
    varies = len(distinct) > 1 or 0 < len(cells) < len(column.values)
    usable = varies and len(distinct) <= min(MAX_CATEGORIES, len(cells) / 2)
    return _categories(cells) if included or usable else None


def _categories(cells: list[str]) -> list[str]:
    return sorted(set(commonest_spellings(cells).values()))


def feature_names(names: list[str], encodings: list[Encoding]) -> list[str]:
    """The name of each feature that `encode` makes from columns with those names."""
    return [
        name + suffix
        for name, encoding in zip(names, encodings)
        for suffix in ([f"={one}" for one in encoding] if isinstance(encoding, list) else [""])
    ]


def encode(
    table: Table, encodings: dict[int, Encoding], notes: list[str], allow_gaps: bool = False
) -> np.ndarray:
    """The features as (rows, features) in float64, or an error that names the bad cells.

    With `allow_gaps`, a missing number becomes NaN, unless its whole column is empty in its file.
    """
    parts, bad_rows = [], {}
    for index, encoding in encodings.items():
        column = table.columns[index]
        if encoding == "number":
            values = column.values
        elif encoding == "boolean":
            values = np.array([_BOOLEANS.get(cell.lower(), np.nan) for cell in column.cells()])
        else:
            values, unseen = _one_hot(column.cells(), encoding)
            if unseen or column.is_blank():
                notes.append(
                    f"{table.display_name(index)} has values that the training data did not have, "
                    f"which are in none of its categories: {listed(map(repr, unseen or ['']))}."
                )
        parts.append(values)
        if not np.isnan(values).any():
            continue
        bad, files = np.isnan(values), table.locations["file"]
        if allow_gaps and encoding == "number":
            missing = np.array([is_missing(cell) for cell in column.cells()])
            bad &= ~(missing & np.isin(files, files[~bad]))
            if not bad.any():
                notes.append(
                    f"{table.display_name(index)} lacks {missing.sum():,} values, now filled in."
                )
        if bad.any():
            bad_rows[index] = np.flatnonzero(bad)
    if bad_rows:
        raise _bad_cells(table, bad_rows, encodings)
    return np.column_stack(parts).astype(float, copy=False)


def _one_hot(cells: list[str], categories: list[str]) -> tuple[np.ndarray, list[str]]:
    """A one-hot array of shape (cells, categories), and the values that are in no category."""
    known = {label_key(category): code for code, category in enumerate(categories)}
    codes = {cell: known.get(label_key(cell), -1) for cell in dict.fromkeys(cells)}
    unseen = [cell for cell, code in codes.items() if code < 0 and not is_missing(cell)]
    return np.array([codes[cell] for cell in cells])[:, None] == np.arange(len(categories)), unseen


def _bad_cells(
    table: Table, bad_rows: dict[int, np.ndarray], encodings: dict[int, Encoding]
) -> ValueError:
    """The error that describes the first bad cell, and counts those of every column."""
    index = min(bad_rows, key=lambda index: bad_rows[index][0])
    row = bad_rows[index][0]
    file, cell = table.locations["file"][row], table.columns[index].cells()[row]
    expected = "true or false" if encodings[index] == "boolean" else "a finite number"
    problem = f"{cell[:60]!r} is not {expected}" if cell else "the cell is empty"
    if not cell and np.isin(np.flatnonzero(table.locations["file"] == file), bad_rows[index]).all():
        problem = "the file has no values in that column"
    if is_number(cell) and re.search("[.,]", cell) and cell.isascii() and "e" not in cell.lower():
        remedy = "Say which is the decimal mark, with --decimal ',' or --decimal '.'."
    else:
        remedy = "Correct such cells, remove their rows, or fit without the column (--ignore)."
    counts = listed(
        (f"{len(rows):,} in {table.display_name(i)}" for i, rows in bad_rows.items()), 50
    )
    column = f"column {table.display_name(index)}".replace("column column", "column")
    return ValueError(f"{table.locate(row)}, {column}: {problem}. {remedy} Bad cells: {counts}.")
