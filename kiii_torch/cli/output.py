"""What the commands share in writing their results."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from kiii_torch import files
from kiii_torch.readers.cells import is_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def signature(command: str) -> str:
    """The text that marks a command's figures and reports, so that it may replace them later."""
    return f"Written by kiii {command}"


def check_figure(path: Path, command: str, overwrite: bool) -> None:
    """Raise an error unless a command's figure can be saved at `path`."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"The figure must be a .png, .pdf or .svg file, not {path}.")
    files.replaceable(path, files.marked(signature(command)), overwrite)


def save_figure(figure: "Figure", path: Path, command: str) -> None:
    """Save a figure in the format that its name ends in."""
    with files.atomic(path) as file:
        metadata = {"Creator": signature(command)}
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110, metadata=metadata)


def check_json(path: Path, command: str, overwrite: bool) -> None:
    """Raise an error unless a command's report can be saved at `path`."""
    files.replaceable(path, files.marked(f'"source": "{signature(command)}"'), overwrite)


def save_json(report: dict[str, Any], path: Path, command: str) -> None:
    """Save a report as JSON, with the command's signature as its "source"."""
    with files.atomic(path) as file:
        file.write(json.dumps({"source": signature(command)} | report, indent=2).encode())


def check_not_input(path: Path, *inputs: Path) -> None:
    """Raise an error if an output would replace an input. No flag allows that."""
    for source in inputs:
        if path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"That would overwrite the data in {source}. Choose another file.")


@contextmanager
def printed_notes(file: TextIO | None) -> Iterator[list[str]]:
    """A list for a reader's notes. They are printed to `file`, or to stderr after an error."""
    notes: list[str] = []
    try:
        yield notes
    except ValueError:
        file = sys.stderr
        raise
    finally:
        if file and notes:
            print(*dict.fromkeys(notes), sep="\n", file=file, flush=True)


def write_csv(file: TextIO, columns: Iterable[tuple[str, Any]]) -> None:
    """Write named columns of equal length."""
    names, values = zip(*columns)
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_as_text, names))
    writer.writerows(zip(*(map(_as_text, np.asarray(cells, object)) for cells in values)))


def _as_text(cell: object) -> object:
    """A cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    formula = (
        isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r" and not is_number(cell)
    )
    return f"'{cell}" if formula else cell
