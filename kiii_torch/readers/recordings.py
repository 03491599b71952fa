"""Splitting the rows of a table into recordings."""

import warnings

import numpy as np

from kiii_torch.readers.cells import is_missing, label_key
from kiii_torch.readers.columns import encode
from kiii_torch.readers.tables import Table


def group_codes(table: Table, indices: list[int], as_typed: bool = False) -> np.ndarray:
    """For each row, a number for its values in those columns, in order of first appearance.

    Spellings of one value, such as 1 and 1.0, get one number, unless they are taken `as_typed`.
    """
    keys = []
    for index in indices:
        cells = table.columns[index].cells()
        key_of = {cell: cell if as_typed else label_key(cell) for cell in set(cells)}
        keys.append([key_of[cell] for cell in cells])
    codes: dict[tuple[object, ...], int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in zip(*keys)])


def check_filled(table: Table, indices: list[int]) -> None:
    """Raise an error if a cell is missing in a column that orders or groups the rows."""
    for index in indices:
        for row, cell in enumerate(table.columns[index].cells()):
            if is_missing(cell):
                raise ValueError(
                    f"{table.locate(row)} has no {table.display_name(index)}. Fill it in."
                )


def read_times(table: Table, index: int) -> np.ndarray | None:
    """A column of numbers or of ISO 8601 times as numbers, or None for times in another form."""
    column = table.columns[index]
    if column.is_numeric:
        return column.values
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns when it converts to UTC.
            return np.array(column.cells(), "datetime64[us]").astype(float)
    except ValueError:
        return None


def split_recordings(
    table: Table, id_columns: list[int], time: int | None, notes: list[str]
) -> list[np.ndarray]:
    """The rows of each recording in order of `time`. The `id_columns` split each file further."""
    check_filled(table, id_columns)
    codes = table.locations["file"]
    if id_columns:  # Recordings that are numbered 1.1 and 1.10 are different ones.
        codes = codes * len(table) + group_codes(table, id_columns, as_typed=True)
    order = np.argsort(codes, kind="stable")
    recordings = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    recordings.sort(key=lambda rows: rows[0])
    if time is None:
        return recordings

    check_filled(table, [time])
    if table.columns[time].is_numeric:
        encode(table, {time: "number"}, notes)  # This raises if a cell is not a number.
    if (times := read_times(table, time)) is None:
        notes.append(
            f"{table.display_name(time)} is not numbers or ISO 8601, so the rows keep their order."
        )
        return recordings
    for rows in recordings:
        steps = np.diff(times[rows])
        restarts = np.flatnonzero((steps < 0) & (times[rows[1:]] == times[rows[0]]))
        # In shuffled rows a time goes back at every other step, and only by chance to the first.
        if len(restarts) and np.mean(steps < 0) < 0.25:
            raise ValueError(
                f"{table.locate(rows[restarts[0] + 1])}: {table.display_name(time)} starts again "
                "within a recording. Name all the columns that tell recordings apart, as in "
                "--recording a,b."
            )
    return [rows[np.argsort(times[rows], kind="stable")] for rows in recordings]


def resampled(series: list[np.ndarray], frames: int) -> np.ndarray:
    """Each series averaged over `frames` equal parts, as (series, channels * frames)."""
    rows = []
    for one in series:
        means = []
        for channel in one.T:
            sums = np.r_[0.0, channel[~np.isnan(channel)]].cumsum()
            edges = np.linspace(0, len(sums) - 1, frames + 1)
            means.append(np.diff(np.interp(edges, np.arange(len(sums)), sums)) / (edges[1] or 1))
        rows.append(np.concatenate(means))
    return np.array(rows)
