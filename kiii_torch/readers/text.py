"""Rows of cells from delimited text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from statistics import fmean, mode

import charset_normalizer

from kiii_torch.readers.cells import is_number

Rows = Iterator[tuple[int, list[str]]]  # The line number and the cells of each row

HEAD = 200  # The number of leading rows that decide the separator and the header
_NOT_A_ROW = re.compile(r"\s*|```\w*|\x1a")  # Spaces, a Markdown fence, or the DOS end of file
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "whitespace": " "}


def find_encoding(data: bytes) -> str | None:
    """Which of UTF-8, UTF-16 and Windows-1252 the bytes are in, if any."""
    # Tables look little like prose, so no encoding is rejected for the look of its text.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100
    )
    # Nearly any bytes are valid Windows-1252, so that is the last choice.
    return min((match.encoding for match in matches), key=lambda e: e == "cp1252", default=None)


def read_text(data: bytes, encoding: str, delimiter: str) -> Rows:
    """The rows of a text, without its blank lines. An empty `delimiter` is found from the text."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding)
    lines = (line.replace("\0", "").removeprefix("\ufeff") for line in text)
    head = list(islice(lines, HEAD))
    delimiter = _NAMED_DELIMITERS.get(delimiter, delimiter)
    delimiter = delimiter or max("\t;|, ", key=lambda one: _delimiter_score(head, one))
    if len(delimiter) > 1:  # The csv module splits on single characters.
        return _split((line.replace(delimiter, "\x1f") for line in chain(head, lines)), "\x1f")
    return _split(chain(head, lines), delimiter)


def _split(lines: Iterable[str], delimiter: str) -> Rows:
    if delimiter == " ":  # NumPy writes "# " before a header, and that is not a column.
        lines = (re.sub(r"^# +", "#", line.replace("\t", " ").strip()) + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if reader.line_num > line and _has_unclosed_quote(row, delimiter):
                raise csv.Error
            if len(row) > 1 or (row and not _NOT_A_ROW.fullmatch(row[0])):
                yield line, list(map(str.strip, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a quote that is not closed, or a cell of over 131,072 characters."
        ) from error


def _has_unclosed_quote(row: list[str], delimiter: str) -> bool:
    """Whether a row of several lines looks like several rows that an unclosed quote joined."""
    lines = filter(None, delimiter.join(row).split("\n"))
    parts = [line.split(delimiter.strip(" ") or None) for line in lines]
    widths = [len(cells) for cells in parts] or [0]
    width = mode(widths)
    even = width >= max(2, len(row)) and widths.count(width) > max(1, 0.8 * len(widths))
    return even and (len(parts) > 3 or all(any(map(is_number, cells)) for cells in parts))


def _delimiter_score(lines: list[str], delimiter: str) -> float:
    """How evenly a delimiter splits the lines, weighted by how many of the cells are numbers."""
    rows: list[list[str]] = []
    if any(delimiter in line for line in lines) or delimiter == " ":
        with suppress(ValueError):  # A quoted cell may go on past these lines.
            rows.extend(row for _, row in _split(lines, delimiter) if any(row))
    width = mode(map(len, reversed(rows[len(rows) // 2 :] or [[]])))  # Titles come before these.
    even = [row for row in rows if len(row) == width]
    if not any(sum(map(bool, row)) > 1 for row in even):
        return 0.001 * (delimiter == ",")  # A single column is read as CSV.
    numbers = fmean(is_number(cell) for row in even[len(even) // 2 :][:20] for cell in row if cell)
    # The right delimiter also splits a header into as many cells as the rows have.
    headed = not re.search(r"\b\d", " ".join(even[0])) and len(even) > 1
    # Commas and spaces occur within numbers and names, so the other delimiters need less evidence.
    evidence = numbers if delimiter in ", " else numbers > 0
    return len(even) / len(rows) * (0.1 + evidence) * (1.5 if headed else 1)
