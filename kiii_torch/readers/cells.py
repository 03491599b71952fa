"""What the text of a cell means: a number, a label, or a missing value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d([\d.,]|[\xa0\u202f]\d)*(e[-+]?\d+)?", re.I)
# A number with each decimal mark. The other mark or a space may group its thousands.
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?((\d+|[1-9]\d?\d?([{other}\s]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_ASCII = str.maketrans("\u2212\uff0e", "-.")  # The minus sign and the full-width point
_WITH_UNIT = re.compile(
    r"[$€£(<>]\s?-?\d[\d., ]*\D{0,3}|[-\u2212]?\d[\d.,]*([-%]|\s\D{1,8})|-?\d+[.,]\d+\D+"
)
_MISSING = {"", "?", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, whatever its decimal mark."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty or is a usual mark for no value. "Na" is sodium, and is a value."""
    return cell.lower() in _MISSING or cell in ("NA", "na")


def mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether some cells are meant to be numbers, though a few may be missing or mistyped."""
    counts = Counter(cell for cell in cells if not is_missing(cell))
    words = sum(count for cell, count in counts.items() if not is_number(cell))
    if len(counts) <= 10 and words >= max(5, counts.total() / 10):
        return False  # These are categories, such as 2, 3, 4 and "more".
    if len(counts) > max(10, counts.total() / 4):  # So many values of "5 kg" are not categories.
        words -= sum(count for cell, count in counts.items() if _WITH_UNIT.fullmatch(cell))
    return 2 * words < counts.total()


def decimal_mark(cells: Iterable[str]) -> str:
    """The decimal mark of some cells: a comma if some need one and none needs a point."""
    fits = {tuple(mark for mark in ".," if _NUMBER[mark].fullmatch(cell)) for cell in cells}
    return "," if (",",) in fits and (".",) not in fits else "."


def to_numbers(cells: Sequence[str], mark: str = ".", stated: bool = False) -> np.ndarray:
    """The cells as float64, with NaN for each that is not a finite number.

    In 1,234 or 1.234, the other mark groups thousands only if the user has `stated` the `mark`.
    """
    with suppress(ValueError):
        text = "".join(cells)
        if "_" not in text and not (mark == "," and "." in text):  # float() reads 1_0 as 10.
            values = np.array([c.replace(",", ".") for c in cells] if mark == "," else cells, float)
            return np.where(np.isfinite(values), values, np.nan)
    numbers = {cell: _to_number(cell.translate(_TO_ASCII), mark, stated) for cell in set(cells)}
    return np.array([numbers[cell] for cell in cells], float)


def _to_number(cell: str, mark: str, stated: bool) -> float:
    other = "," if mark == "." else "."
    ambiguous = not stated and other in cell and _NUMBER[other].fullmatch(cell)
    if ambiguous or not _NUMBER[mark].fullmatch(cell):
        return np.nan
    number = float("".join(cell.replace(other, "").replace(mark, ".").split()))
    return number if np.isfinite(number) else np.nan


def normalised(text: str) -> str:
    """Text without its differences in letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def label_key(label: str) -> str | Decimal:
    """A key that is equal for all spellings of one label, such as Mint and mint, or 1 and 1.0.

    A number with a leading zero is a code, so 007 differs from 7.
    """
    key = normalised(label).replace(" ", "")
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+(e[-+]\d\d)?|,0)?", key):
        return Decimal(key.replace(",", "."))
    return key.removesuffix(".")


def commonest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each distinct label, the commonest spelling of that label."""
    counts = Counter(labels)
    commonest: dict[str | Decimal, str] = {}
    return {
        label: commonest.setdefault(label_key(label), label)
        for label in sorted(counts, key=lambda label: (-counts[label], len(label), label))
    }


def listed(items: Iterable[object], most: int = 10) -> str:
    """The first few items with commas between them, for a message."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
