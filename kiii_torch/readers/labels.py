"""The labels of samples: merging their spellings, and leaving out those that are missing."""

from collections.abc import Sequence

import numpy as np

from kiii_torch.readers.cells import commonest_spellings, is_missing, listed
from kiii_torch.readers.tables import Table


def clean_labels(cells: Sequence[str], notes: list[str]) -> np.ndarray:
    """The labels as objects, each in its commonest spelling, and "" where one is missing."""
    cells = [cell.strip() for cell in cells]
    usual = commonest_spellings(cell for cell in cells if not is_missing(cell))
    if merged := [f"{cell!r} as {label!r}" for cell, label in usual.items() if cell != label]:
        notes.append(f"Read the label {listed(merged, 5)}.")
    return np.array([usual.get(cell, "") for cell in cells], object)


def fill_recording_labels(table: Table, labels: np.ndarray, recordings: list[np.ndarray]) -> None:
    """Give every row the label of its recording, or raise an error if a recording has two."""
    for rows in recordings:
        given = rows[labels[rows] != ""]
        if len(changes := given[labels[given] != labels[given[:1]]]):
            raise ValueError(
                f"{table.locate(changes[0])}: the label changes from {labels[given[0]]!r} to "
                f"{labels[changes[0]]!r} within a recording. Check --target, or name all the "
                "columns that tell recordings apart, as in --recording a,b."
            )
        labels[rows] = labels[given[0]] if len(given) else ""


def labelled_rows(labels: np.ndarray, unit: str, notes: list[str]) -> np.ndarray:
    """The indices of the labels that are not missing."""
    rows = np.flatnonzero(labels != "")
    if not len(rows):
        raise ValueError("Every label is missing. Check --target.")
    if missing := len(labels) - len(rows):
        notes.append(f"Left out {missing:,} of {len(labels):,} {unit} for a missing label.")
    return rows
