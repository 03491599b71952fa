"""Tables of text. DuckDB works out the separator and the quoting, and this finds the numbers."""

import re
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

_HEAD = 200  # The rows that decide where the header is
_NUMBER_LIKE = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_DELIMITERS = {"tab": "\t", "\\t": "\t", "whitespace": "\x1f"}  # The last is split afterwards.
_MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a"}


@dataclass(frozen=True)
class Format:
    """What a table cannot always tell about itself. Each field is a flag of the commands."""

    delimiter: str = ""
    decimal: str = "."
    header: bool | None = None
    encoding: str = "utf-8"


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, whatever its decimal mark."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


class Table:
    """The cells of a file as typed, without its titles and empty rows.

    Attributes:
        names: The header or, in a file without one, the positions "1", "2" and so on.
        named: Whether the file has a header.
        width: The number of columns, up to the last that is not blank.
    """

    def __init__(self, path: Path, form: Format) -> None:
        if form.decimal not in (".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {form.decimal!r}.")
        if not path.stat().st_size:
            raise ValueError(f"{path} is empty.")
        self.path, self._form = path, form
        self._db = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._db.execute("SET enable_progress_bar = false")
        try:
            # Python decodes the text and evens out its line ends, which DuckDB is strict about.
            with path.open(encoding=form.encoding) as text, TemporaryDirectory() as folder:
                with Path(folder, "table").open("w", encoding="utf-8", newline="") as copy:
                    shutil.copyfileobj(text, copy)
                self._load(copy.name)
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{path} is not {form.encoding} text. Save it as CSV, or name its --encoding, such "
                f"as cp1252 or utf-16. ({error})"
            ) from error
        except duckdb.Error as error:
            reason = " ".join(str(error).split("Possible")[0].split())[:300]
            raise ValueError(
                f"Cannot read {path} as a table. Check its quotes, or give --delimiter. {reason}"
            ) from error
        found = self._db.execute(f"FROM cells LIMIT {_HEAD}").fetchall()
        head = [[cell.strip() for cell in row] for row in found]
        self._start = self._count_titles(head)
        head = head[self._start :]
        if not head:
            raise ValueError(f"{path} has no rows.")
        self.named = self._has_header(head) if form.header is None else form.header
        self.names = head[0] if self.named else [str(i + 1) for i in range(len(head[0]))]
        self._start += self.named
        self._by_folded_name = defaultdict(list)
        for index, name in enumerate(self.names):
            self._by_folded_name[name.casefold()].append(index)
        used = self._db.execute("SELECT bool_or(trim(COLUMNS(*)) != '') FROM cells").fetchall()[0]
        self._blank = {i for i, any_text in enumerate(used) if not any_text}
        self.width = max(set(range(len(used))) - self._blank) + 1
        if len(head) == self.named:
            raise ValueError(f"{path} has a header but no rows.{self._hint(self.names[0])}")

    def _load(self, file: str) -> None:
        delimiter = self._form.delimiter
        given = {"delimiter": _DELIMITERS.get(delimiter, delimiter)} if delimiter else {}
        # Without null_padding, DuckDB would drop leading rows that are shorter than the rest.
        rows = self._db.sql(
            "FROM read_csv($file, header = false, comment = '', all_varchar = true, null_padding = "
            f"true, sample_size = -1, parallel = false{', delim = $delimiter' * bool(given)})",
            params={"file": file, **given},
        )
        if delimiter == "whitespace":
            rows = rows.project(r"regexp_extract_all(#1, '\S+') AS cells")
            width = rows.aggregate("max(len(cells))").fetchall()[0][0] or 1
            rows = rows.project(", ".join(f"cells[{i + 1}]" for i in range(width)))
        columns = [f"c{i}" for i in range(len(rows.columns))]
        rows = rows.project(", ".join(f"coalesce(#{i + 1}, '') {c}" for i, c in enumerate(columns)))
        rows.filter(f"trim(concat({', '.join(columns)})) != ''").to_table("cells")

    @staticmethod
    def _count_titles(head: list[list[str]]) -> int:
        """The leading rows that have no number, and fill fewer than half of the usual columns."""
        filled = [sum(map(bool, row)) for row in head]
        usual = sorted(filled)[len(filled) // 2] if head else 0
        for count, row in enumerate(head):
            if filled[count] > usual / 2 or (row and is_number(row[0])):
                return count
        return 0

    def _has_header(self, head: list[list[str]]) -> bool:
        first, rest = head[0], head[1:]
        numeric = [
            i for i in range(len(first)) if 2 * sum(is_number(r[i]) for r in rest) >= len(rest)
        ]
        words = [i for i in numeric if not is_number(first[i]) and first[i].lower() not in _MISSING]
        numbers = [i for i in numeric if is_number(first[i])]
        if words and numbers and rest:
            raise ValueError(
                f"{self.path}: row 1 has {first[words[0]]!r} in column {words[0] + 1}, and numbers "
                "in others. If it is a header, pass --header true. If not, mend that cell."
            )
        return not numbers

    def find(self, name: str) -> int | None:
        """The column of that name or, failing that, of that name in another letter case."""
        alike = self._by_folded_name.get(name.strip().casefold(), [])
        for matches in ([i for i in alike if self.names[i] == name.strip()], alike):
            if len(matches) > 1:
                raise ValueError(
                    f"{self.path} has {len(matches)} columns called {name!r}. Rename them."
                )
            if matches:
                return matches[0]
        return None

    def column(self, name: str | int) -> int:
        """The column of that name, or at that position counted from 1."""
        index = self.find(str(name))
        if index is None and str(name).isdecimal() and 1 <= int(name) <= len(self.names):
            index = int(name) - 1
        if index is None:
            raise ValueError(
                f"{self.path} has no column {name!r}. It has {', '.join(self.names[:50])}."
            )
        return index

    def columns(self, ignore: str | int = "") -> list[int]:
        """All columns but those in the comma-separated `ignore`, blank ones and row names.

        Row names are a first column with no name in the header, as pandas and R write them.
        """
        dropped = {self.column(name) for name in str(ignore).split(",") if name} | self._blank
        kept = [i for i, name in enumerate(self.names) if i not in dropped and (i or name)]
        for i in kept:
            if not self.names[i]:
                raise ValueError(
                    f"{self.path}: column {i + 1} has cells but no name in the header."
                )
        return kept

    def _select(self, expressions: list[str]) -> list[np.ndarray]:
        named = ", ".join(f"{expression} AS r{i}" for i, expression in enumerate(expressions))
        return list(
            self._db.execute(f"SELECT {named} FROM cells OFFSET {self._start}")
            .fetchnumpy()
            .values()
        )

    def labels(self, column: int) -> np.ndarray:
        """A column as typed, or an error if a cell is empty."""
        labels = self._select([f"trim(c{column})"])[0].astype(str)
        for row in np.flatnonzero(labels == "")[:1]:
            raise self._bad_cell(row, column)
        return labels

    def numbers(self, columns: list[int]) -> np.ndarray:
        """(rows, columns) of float64, or an error that names the first cell that is no number."""
        if not columns:
            raise ValueError(
                f"{self.path} has no columns to use as features: {len(self.names)} were found. If "
                "its columns are aligned with spaces, pass --delimiter whitespace."
            )
        # With decimal commas, a point may group thousands. It is refused, not guessed at.
        text = "c{}" if self._form.decimal == "." else "translate(c{}, ',.', '.,')"
        casts = [f"coalesce(TRY_CAST({text.format(i)} AS DOUBLE), 'nan')" for i in columns]
        values = np.stack(self._select(casts), 1)
        bad = ~np.isfinite(values)
        if bad.any():
            row, place = np.unravel_index(bad.argmax(), bad.shape)
            raise self._bad_cell(row, columns[place], whole_column=bad[:, place].all())
        return values

    def _bad_cell(self, row: Any, column: int, whole_column: Any = False) -> ValueError:
        cell = self._select([f"trim(c{column})"])[0][row]
        problem = f"{cell[:60]!r} is not a finite number" if cell else "the cell is empty"
        ignore = f" Leave that column out with --ignore {column + 1}, or make it the --target."
        remedy = self._hint(cell) or (ignore if whole_column else " Mend it, or remove the row.")
        place = f"row {row + 1}{' under the header' * self.named}, column {self.names[column]!r}"
        return ValueError(f"{self.path}, {place}: {problem}.{remedy}")

    def _hint(self, cell: str) -> str:
        """The flag that would make sense of a cell, as a sentence to append."""
        if ";" in cell:
            return " If semicolons separate the columns, pass --delimiter ';'."
        if len(cell.split()) > 2 and any(map(is_number, cell.split())):
            return " If the columns are aligned with spaces, pass --delimiter whitespace."
        if is_number(cell) and "," in cell and self._form.decimal == ".":
            return " If that is a decimal comma, pass --decimal ','."
        return ""
