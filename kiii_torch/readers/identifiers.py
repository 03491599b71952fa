"""Distinguishing counters, record numbers and clocks from measurements, by their names and values.

Such a column predicts the label in a file that is sorted or logged by class, and in no other file.
"""

import re

import numpy as np

from kiii_torch.readers.cells import normalised
from kiii_torch.readers.tables import Table

COUNTER, RECORD, CLOCK = "row counter or index", "record number", "clock"

_UNIT = r"( (in )?([mun]?s|secs?|seconds|min|minutes|h|hours|utc))?"
_SUBJECT = (
    "(recording|record|run|trial|session|subject|patient|participant|person|speaker|specimen|take)"
)
_NUMBERED = rf"({_SUBJECT}|sample|measurement|case|file|serial|row|line|observation|obs)"
_COUNTER_NAME = re.compile(r"|unnamed \d+|level \d|index( level \d)?|idx|row ?(names?)?")
_RECORD_NAME = re.compile(
    rf"(.* )?(id|uuid|guid)|id .*|{_SUBJECT}|{_NUMBERED} ?(id|no|nr|num|number|index|idx|name)"
)
_CLOCK_NAME = re.compile(
    rf"(time|(.* )?(date|time ?stamp|date ?time)|unix ?time|uptime|millis|micros|frame){_UNIT}"
)
_CLOCK_WORD = re.compile(r"\b(t|ts|time|elapsed|epoch|ticks?|ms|secs?|seconds|zeit|temps|tiempo)\b")
_DATE_OR_TIME = re.compile(
    r"(\w{3,9},? )?(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4\d{2,4}"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{2,4}|[^\W\d]{3,9} \d\d?,? \d{4}|\d\d?:\d\d)(\D.*)?"
)


@np.errstate(all="ignore")
def identifier_kind(
    table: Table, index: int, labels: np.ndarray | None = None, series: bool = False
) -> str | None:
    """COUNTER, RECORD or CLOCK, or None for a column that may be a measurement.

    Args:
        table: The table.
        index: The column to judge.
        labels: A code for each row's label, if the rows have labels.
        series: Whether the rows are frames of recordings, in which a signal may rise steadily.
    """
    column = table.columns[index]
    # The patterns above match lower-case words with spaces between them: runId becomes "run id".
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name)
    name = " ".join(re.findall(r"[^\W_]+", normalised(spaced))) if table.has_header else "?"
    if not column.is_numeric:
        return _text_kind(name, column.cells(), labels)
    values = column.values[~np.isnan(column.values)]
    whole, steps = bool(np.all(values % 1 == 0)), np.diff(values)
    rising = np.sum(steps > 0) > 4 * np.sum(steps < 0)
    if _COUNTER_NAME.fullmatch(name) and (whole or rising or name.startswith("unnamed 0")):
        return COUNTER
    if _RECORD_NAME.fullmatch(name) and whole:
        return COUNTER if len(np.unique(values)) == len(values) else RECORD
    if _CLOCK_NAME.fullmatch(name) or (rising and len(values) > 4 and _CLOCK_WORD.search(name)):
        return CLOCK
    if len(values) < 8:
        return None

    step = np.median(steps)  # A counter or a clock takes nearly the same step at most rows.
    if step and np.mean(np.abs(steps - step) <= abs(step) * (0.05 if series else 0.3)) >= 0.88:
        return COUNTER if abs(step) == 1 else CLOCK
    if rising and any(1e9 < values.min() / scale < 2.2e9 for scale in (1, 1e3, 1e6, 1e9)):
        return CLOCK  # Unix time
    if series:
        return None
    if not whole:  # An uneven clock starts near 0, and the label changes seldom as it runs.
        starts = np.all(steps > 0) and 0 <= values[0] <= 5 * steps.mean()
        seldom = labels is not None and np.mean(labels[1:] != labels[:-1]) < 0.1
        return CLOCK if starts and seldom else None
    # Measurements that are integers would repeat by chance, and so would not rise at every row.
    if len(values) >= 20 and np.all(steps > 0):
        return COUNTER
    if len(values) ** 2 > 20 * np.ptp(values) and len(np.unique(values)) == len(values):
        return COUNTER
    # A recording's number covers one stretch of rows. So does each value of a measurement that
    # the rows are sorted by, but those stretches are in order and of uneven lengths.
    lengths = np.unique(values, return_counts=True)[1]
    if len(lengths) <= np.count_nonzero(steps) or not _divides_classes(column.values, labels):
        return None
    counts_up = values[0] in (0, 1) and np.all((steps == 0) | (steps == 1))
    unsorted = steps.min() < 0 < steps.max()
    return RECORD if counts_up or unsorted or 2 * lengths.min() > lengths.max() else None


def _text_kind(name: str, cells: list[str], labels: np.ndarray | None) -> str | None:
    sample = [cell for cell in cells[:: len(cells) // 100 + 1] if cell]
    if 2 * sum(bool(_DATE_OR_TIME.fullmatch(cell)) for cell in sample) > len(sample):
        return CLOCK
    if _COUNTER_NAME.fullmatch(name) and len(set(sample)) > 1:
        return COUNTER
    numbered = all(re.search(r"\d", cell) for cell in sample)
    if _RECORD_NAME.fullmatch(name) or (
        numbered and _divides_classes(np.array(cells, object), labels)
    ):
        return RECORD
    return None


def _divides_classes(values: np.ndarray, labels: np.ndarray | None) -> bool:
    """Whether the values recur, outnumber the classes, and each go with one label."""
    if labels is None:
        return False
    count = len(set(values.tolist()))
    several = max(3, labels.max() + 1) < count <= len(values) / 3
    return several and len(set(zip(values.tolist(), labels.tolist()))) == count
