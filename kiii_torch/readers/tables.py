"""A table in memory: its named columns, and where each row came from."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from pathlib import Path
from statistics import mode
from typing import Self

import numpy as np

from kiii_torch.readers import formats
from kiii_torch.readers.cells import decimal_mark, listed, mostly_numbers, to_numbers
from kiii_torch.readers.header import find_header, name_key, with_row_names
from kiii_torch.readers.text import HEAD, Rows

_BLOCK_ROWS = 128  # Larger blocks keep so many lists alive that garbage collection dominates.
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|mean|average):?", re.IGNORECASE)
_LOCATION = np.dtype([("file", int), ("row", int), ("line", int)])


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        name: Its name in the header or, if there is no header, its position from 1.
        packed: The cells as typed, each followed by NUL. A list would take eight times the memory.
        values: The cells as numbers, with NaN for those that are not.
    """

    name: str
    packed: str
    values: np.ndarray

    def cells(self) -> list[str]:
        """The cells as typed."""
        return self.packed.split("\0")[:-1]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it is meant to hold numbers, though some cells may be missing or mistyped."""
        return not np.isnan(self.values).any() or mostly_numbers(self.cells())

    def is_blank(self) -> bool:
        """Whether all of the cells are empty."""
        return len(self.packed) == len(self.values)


@dataclass(frozen=True)
class Table:
    """The data of one file, or of several concatenated, without titles and empty rows.

    Attributes:
        path: The file, or the folder of the files.
        columns: The columns, up to the last that has a name or a value.
        has_header: Whether there is a header.
        files: The files that were read.
        locations: For each row, its "file" as an index, its "line" in that file, and its "row",
            which counts from 1 under the header and includes rows whose cells are all empty.
    """

    path: Path
    columns: list[Column]
    has_header: bool
    files: list[Path]
    locations: np.ndarray

    def __len__(self) -> int:
        return len(self.locations)

    def take(self, rows: np.ndarray) -> Self:
        """The table with only those rows, in that order."""
        columns = [
            Column(column.name, _pack(np.array(column.cells(), object)[rows]), column.values[rows])
            for column in self.columns
        ]
        return replace(self, columns=columns, locations=self.locations[rows])

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, column in enumerate(self.columns):
            indices[name_key(column.name)].append(index)
        return indices

    def find(self, name: str) -> int | None:
        """The column of that name or, failing that, of that name in another case or spacing."""
        alike = self._by_key.get(name_key(name), [])
        matches = [i for i in alike if self.columns[i].name == name.strip()] or alike
        if len(matches) > 1:
            raise ValueError(
                f"{self.path} has {len(matches)} columns called {name!r}. Rename them."
            )
        return matches[0] if matches else None

    def index(self, name: str | int) -> int:
        """The column of that name, or at that position counted from 1."""
        index = self.find(str(name))
        if index is None and str(name).isdecimal() and 1 <= int(name) <= len(self.columns):
            index = int(name) - 1
        if index is None:
            names = listed((column.name for column in self.columns), 50)
            raise ValueError(f"{self.path} has no column {name!r}. It has {names}.")
        return index

    def indices(self, names: str | int) -> list[int]:
        """The columns that a flag names, with commas between them."""
        if names != "" and self.find(str(names)) is not None:  # A name may have a comma in it.
            return [self.index(names)]
        return [self.index(name.strip()) for name in str(names).split(",") if name.strip()]

    def display_name(self, index: int) -> str:
        """The name of a column in a message."""
        name = self.columns[index].name
        return repr(name) if self.has_header and name else f"column {index + 1}"

    def locate(self, row: int) -> str:
        """Where a row is in its file, for a message."""
        file, number, line = self.locations[row]
        return f"{self.files[file]}, row {number}" + (f" (line {line})" if line != number else "")


def _pack(cells: Iterable[str]) -> str:
    return "\0".join([*cells, ""])


def read_table(
    path: Path, form: formats.Format, notes: list[str], names: Sequence[str] = ()
) -> Table:
    """The table in a file. What is skipped goes into `notes`, and `names` help to find a header."""
    data = formats.read_bytes(path)
    try:
        rows = formats.read_rows(data, form, notes)
        header, rest, head = _split_header(rows, form.header, list(names), notes)
        packed, locations = _pack_columns(rest, len(header or ()), formats.size_limit(len(data)))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error

    with_commas = (c for text in packed if "," in text for c in text.split("\0") if "," in c)
    has_commas = any("," in text for text in packed)
    mark = form.decimal or (decimal_mark(chain(*head, with_commas)) if has_commas else ".")
    column_names = header or [str(i + 1) for i in range(len(packed))]
    columns = [
        Column(name, text, to_numbers(text.split("\0")[:-1], mark, bool(form.decimal)))
        for name, text in zip_longest(column_names, packed, fillvalue="")
    ]
    while columns[-1].is_blank() and not (header and columns[-1].name):
        columns.pop()
    table = Table(path, columns, header is not None, [path], locations)
    if not data.startswith(formats.ZIP):  # A workbook has no separators that could be stray.
        _check_width(table, max(len(header or ()), mode(map(len, head))))
    return _without_total(table, notes)


def _check_width(table: Table, width: int) -> None:
    """Raise an error if a row has a cell beyond the width of the header and of most rows."""
    for column in table.columns[width:]:
        if not column.is_blank():
            row = next(row for row, cell in enumerate(column.cells()) if cell)
            raise ValueError(
                f"{table.locate(row)} has more than the {width} cells of the other rows. Look for "
                "a stray separator in it, or for text that needs quotes."
            )


def _split_header(
    rows: Rows, header: bool | None, names: list[str], notes: list[str]
) -> tuple[list[str] | None, Rows, list[list[str]]]:
    """The header if there is one, the rows under it, and the first few of those."""
    leading = list(islice(rows, 5 * HEAD))
    filled = [(line, row) for line, row in leading if any(row)][:HEAD]
    if not filled:
        raise ValueError("it is empty.")
    lines, head = map(list, zip(*filled))
    top, start = find_header(head, lines, lines[0] == 0 or header, names)  # Parquet's is line 0.
    if start == len(head):
        raise ValueError("it has a header but no rows.")
    if skipped := [line for i, line in enumerate(lines[:start]) if i != top]:
        notes.append(
            f"Skipped as titles or units: line{'s' * (len(skipped) > 1)} {listed(skipped)}."
        )
    under: Rows = chain((pair for pair in leading if not start or pair[0] > lines[start - 1]), rows)
    if top is None:
        return None, under, head[start:]
    # Files that were concatenated repeat their header. The repeat counts as an empty row.
    under = ((line, [] if row == head[top] else row) for line, row in under)
    return with_row_names(head[top], head[start:]), under, head[start:]


def _pack_columns(rows: Rows, width: int, limit: int) -> tuple[list[str], np.ndarray]:
    """The text of each of at least `width` columns, and the locations of the rows with any text."""
    parts: list[list[str]] = [[] for _ in range(width)]
    locations, numbered = [np.empty(0, _LOCATION)], enumerate(rows, 1)
    count = 0
    while block := list(islice(numbered, _BLOCK_ROWS)):
        filled = [row for _, (_, row) in block if any(row)]
        locations.append(
            np.array([(0, n, line) for n, (line, row) in block if any(row)], _LOCATION)
        )
        width = max(len(parts), *map(len, filled), 0)
        formats.check_size(formats.table_size(count + len(filled), width), limit)
        parts += [["\0" * count] for _ in range(width - len(parts))]
        count += len(filled)
        for part, cells in zip_longest(parts, zip_longest(*filled, fillvalue="")):
            part.append(_pack(cells or [""] * len(filled)))
    return ["".join(part) for part in parts], np.concatenate(locations)


@np.errstate(all="ignore")
def _without_total(table: Table, notes: list[str]) -> Table:
    """The table without a last row that holds the sums or the means of the rows above it."""
    count = len(table) - 1
    numeric = [c.values for c in table.columns if abs(c.values[-1]) > 0]
    last, sums = np.array([v[-1] for v in numeric]), np.array([np.nansum(v[:-1]) for v in numeric])
    are_sums = np.isclose(last, sums, rtol=1e-3, atol=0)
    cells = (c.packed[c.packed.rfind("\0", 0, -1) + 1 : -1] for c in table.columns)
    if any(_TOTAL.fullmatch(cell) for cell in cells):
        total = are_sums.any() or (numeric and np.allclose(last * count, sums, rtol=1e-2, atol=0))
    else:
        total = len(numeric) > 1 and are_sums.all() and count > 9
    if not total or count < 2:
        return table
    notes.append(f"Skipped as a summary of the rows above it: {table.locate(-1)}.")
    return table.take(np.arange(count))


def join_tables(folder: Path, tables: list[Table]) -> Table:
    """The tables concatenated by column name, with the columns that half or more of them have."""
    names = {name_key(c.name): c.name for table in reversed(tables) for c in table.columns}
    counts = Counter(
        name_key(c.name) for table in tables for c in table.columns if c.name or not c.is_blank()
    )
    columns = []
    for name in (names[key] for key, count in counts.items() if 2 * count >= len(tables)):
        parts = [
            Column(name, "\0" * len(table), np.full(len(table), np.nan))
            if (index := table.find(name)) is None
            else table.columns[index]
            for table in tables
        ]
        values = np.concatenate([part.values for part in parts])
        columns.append(Column(name, "".join(part.packed for part in parts), values))
    locations = np.concatenate([table.locations for table in tables])
    locations["file"] = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    has_header = 2 * sum(table.has_header for table in tables) >= len(tables)
    return Table(folder, columns, has_header, [table.path for table in tables], locations)
