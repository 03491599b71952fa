"""Finding a table's target column, and noticing when it is likely to be another."""

import re

import numpy as np

from kiii_torch.readers.cells import is_missing, is_number
from kiii_torch.readers.identifiers import CLOCK, COUNTER, identifier_kind
from kiii_torch.readers.tables import Table

_LABEL_NAME = re.compile(r"(.*[ _])?(label|class|target|species)([ _]?(id|name))?|y", re.IGNORECASE)


def has_label_name(name: str) -> bool:
    """Whether a column's name says that it holds classes."""
    return bool(_LABEL_NAME.fullmatch(name)) and name.lower() not in ("y", "target")


def is_code_of(name: str, target: str) -> bool:
    """Whether a column's name says that it numbers the target's classes, as species_id does."""
    stems = {re.split(r"[ _]|id$", one.lower())[0] for one in (name, target)}
    return has_label_name(name) or len(stems) == 1


def leakage_warnings(table: Table, features: list[int], target: int) -> list[str]:
    """A warning for each feature that has one value for each of the target's classes."""
    labels = table.columns[target].cells()
    count, found = len(set(labels)), []
    if 2 * count >= len(labels):
        return []
    for index in features:
        if len(np.unique(table.columns[index].values[:1000])) <= count:
            cells = table.columns[index].cells()
            if len(set(cells)) == count == len(set(zip(cells, labels))):
                found.append(
                    f"{table.display_name(index)} has one value for each class. If it is a copy "
                    "of the label, leave it out with --ignore."
                )
    return found


def last_column(table: Table, free: list[int]) -> int:
    """The default target, skipping blank columns, stray notes and a mark that ends each row."""
    for index in reversed(free):
        column = table.columns[index]
        if not column.name and 2 * column.cells().count("") > len(table):
            continue
        cells = set(column.cells()) - {""}
        if len(cells) > 1 or any(re.search(r"\w", cell) for cell in cells):
            return index
    raise ValueError(f"{table.path} has no column left to be the target.")


def check_first_label(table: Table, labels: np.ndarray) -> None:
    """Raise an error if the first row of a table without a header may be a header after all."""
    lone_word = labels[0] and not is_number(labels[0]) and labels[0] not in labels[1:]
    if not table.has_header and lone_word and len(set(labels)) <= len(labels) / 2:
        raise ValueError(
            f"{table.path}: {labels[0]!r} labels only row 1. If that row is a header of numbers, "
            "pass --header true. If it is a sample, --header false."
        )


def _likely_target(table: Table, candidates: list[int]) -> int | None:
    """Of the columns with a few words or integers, the one that looks most like the labels."""

    def has_classes(index: int) -> bool:
        column = table.columns[index]
        if np.any(column.values % 1 > 0):
            return False
        counts = np.unique(column.cells(), return_counts=True)[1]
        return 1 < len(counts) <= max(2, len(table) / 3) and bool(np.median(counts) > 1)

    def rank(index: int) -> tuple[bool, bool, bool, int]:
        column = table.columns[index]
        inner = index not in (candidates[0], candidates[-1])
        return not _LABEL_NAME.fullmatch(column.name), column.is_numeric, inner, index

    return next((i for i in sorted(candidates, key=rank)[:50] if has_classes(i)), None)


def suggestion(table: Table, candidates: list[int]) -> str:
    """A sentence for an error message that names the likely target among some columns."""
    if (index := _likely_target(table, candidates)) is None:
        return "Name the column to predict with --target."
    name, flag_value = table.display_name(index), _flag_value(table, index)
    return f"If the labels are in {name}, pass --target {flag_value}."


def wrong_default(table: Table, target: int, others: list[int], reason: str) -> ValueError:
    """The error for a last column that is unlikely to be the target."""
    return ValueError(
        f"{table.path}: the target would be the last column, {table.display_name(target)}, but it "
        f"{reason}. {suggestion(table, others)} To predict it all the same, pass --target "
        f"{_flag_value(table, target)}."
    )


def _flag_value(table: Table, index: int) -> str:
    """A column as a flag names it: by its position, unless its name needs no quoting in a shell."""
    name = table.columns[index].name
    return name if re.fullmatch(r"[^\W\d]\w*", name) else str(index + 1)


def why_not_target(table: Table, last: int, features: list[int], quantity: bool) -> str | None:
    """Why the last column is probably not what the user wants to predict, if there is a reason."""
    column = table.columns[last]
    if _LABEL_NAME.fullmatch(column.name):
        return None
    if (kind := identifier_kind(table, last)) in (COUNTER, CLOCK):
        return f"looks like a {kind}"
    if not column.is_numeric or (rival := _likely_target(table, features)) is None:
        return None

    # The last column holds numbers, and the rival column holds something like classes.
    name, is_first = table.columns[rival].name, rival == features[0]
    is_only_text = [i for i in features if not table.columns[i].is_numeric] == [rival]
    if not table.has_header:
        return "looks like a feature" if is_first and (quantity or is_only_text) else None
    named_as_label = bool(_LABEL_NAME.fullmatch(name))
    # Names such as pixel63 and pixel64 put the last column among the features.
    numbered = len({re.sub(r"\d+", "", table.columns[i].name) for i in (features[-1], last)}) == 1
    if (
        (numbered and (is_first or is_only_text or named_as_label))
        or (quantity and named_as_label and name.lower() != "y")
        or (quantity and is_first and is_only_text and _separates(table, rival, features[1:]))
    ):
        return "looks like a feature"
    return None


def _separates(table: Table, index: int, features: list[int]) -> bool:
    """Whether the classes of a column account for much of the variance of some feature."""
    codes = np.unique(table.columns[index].cells(), return_inverse=True)[1]
    chance = 3 * codes.max() / len(codes)
    for values in (table.columns[i].values for i in features):
        means = np.bincount(codes, values) / np.bincount(codes)
        if means[codes].var() > (0.2 + chance) * values.var():
            return True
    return False


def label_values(table: Table, target: int, labels: np.ndarray, series: bool) -> np.ndarray:
    """The samples' labels as numbers, read with the table's decimal mark. A word gives NaN."""
    column = table.columns[target]
    if not series:
        return column.values
    value_of = dict(zip(column.cells(), column.values))
    return np.array([value_of[label] for label in labels])


def check_numbers(table: Table, target: int) -> None:
    """Raise an error that names the first label that is neither missing nor a number."""
    column = table.columns[target]
    for row, (cell, value) in enumerate(zip(column.cells(), column.values)):
        if np.isnan(value) and not is_missing(cell):
            raise ValueError(
                f"{table.locate(row)}: the target is {cell[:60]!r}, which is not a number. Correct "
                "it, set --decimal, or fit with --task classify."
            )
