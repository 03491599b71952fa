"""Finding a table's target column, and noticing when it is likely to be another."""

import re

import numpy as np

from kiii_torch.readers.cells import is_missing, is_number
from kiii_torch.readers.columns import is_numeric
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


def restatements(table: Table, features: list[int], target: int) -> list[str]:
    """A sentence for each feature that has one value for each of the target's classes."""
    labels = table.columns[target].cells()
    count, found = len(set(labels)), []
    for index in features if 2 * count < len(labels) else ():
        if len(np.unique(table.columns[index].values[:1000])) <= count:
            cells = table.columns[index].cells()
            if len(set(cells)) == count == len(set(zip(cells, labels))):
                found.append(
                    f"{table.title(index)} has one value for each class. If it only restates the "
                    "label, leave it out with --ignore."
                )
    return found


def last_column(table: Table, free: list[int]) -> int:
    """The default target, passing over blank columns, stray notes and a mark that ends each row."""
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
    if not table.named and lone_word and len(set(labels)) <= len(labels) / 2:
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

    def unlikeness(index: int) -> tuple[bool, bool, bool, int]:
        column = table.columns[index]
        inner = index not in (candidates[0], candidates[-1])
        return not _LABEL_NAME.fullmatch(column.name), is_numeric(column), inner, index

    return next((i for i in sorted(candidates, key=unlikeness)[:50] if has_classes(i)), None)


def suggestion(table: Table, candidates: list[int]) -> str:
    """A sentence for an error message that names the likely target among some columns."""
    if (index := _likely_target(table, candidates)) is None:
        return "Name the column to predict with --target."
    return f"If the labels are in {table.title(index)}, pass --target {_flag_value(table, index)}."


def wrong_default(table: Table, target: int, others: list[int], doubt: str) -> ValueError:
    """The error for a last column that is unlikely to be the target."""
    return ValueError(
        f"{table.path}: the target would be the last column, {table.title(target)}, but it "
        f"{doubt}. {suggestion(table, others)} To predict it all the same, pass --target "
        f"{_flag_value(table, target)}."
    )


def _flag_value(table: Table, index: int) -> str:
    """A column as a flag names it: by its position, unless its name needs no quoting in a shell."""
    name = table.columns[index].name
    return name if re.fullmatch(r"[^\W\d]\w*", name) else str(index + 1)


def doubt_about_default(
    table: Table, target: int, features: list[int], quantity: bool
) -> str | None:
    """Why the last column is probably not what the user wants to predict, if there is a reason."""
    column = table.columns[target]
    numeric = is_numeric(column)
    if _LABEL_NAME.fullmatch(column.name):
        return None
    if (kind := identifier_kind(column, numeric, table.named, None, False)) in (COUNTER, CLOCK):
        return f"looks like a {kind}"
    if not numeric or (likely := _likely_target(table, features)) is None:
        return None

    other, first = table.columns[likely], likely == features[0]
    only_text = [i for i in features if not is_numeric(table.columns[i])] == [likely]
    if not table.named:
        return "looks like a feature" if first and (quantity or only_text) else None
    stems = {re.sub(r"\d+", "", table.columns[i].name) for i in (features[-1], target)}
    named_label = _LABEL_NAME.fullmatch(other.name) and other.name.lower() != "y"
    in_a_series = len(stems) == 1 and (
        first or only_text or bool(_LABEL_NAME.fullmatch(other.name))
    )
    leading_classes = first and only_text and _separates(table, likely, features[1:])
    doubtful = in_a_series or (quantity and (named_label or leading_classes))
    return "looks like a feature" if doubtful else None


def _separates(table: Table, index: int, features: list[int]) -> bool:
    """Whether the classes of a column account for much of the variance of some feature."""
    codes = np.unique(table.columns[index].cells(), return_inverse=True)[1]
    chance = 3 * codes.max() / len(codes)
    for values in (table.columns[i].values for i in features):
        means = np.bincount(codes, values) / np.bincount(codes)
        if means[codes].var() > (0.2 + chance) * values.var():
            return True
    return False


def target_values(table: Table, target: int) -> np.ndarray:
    """A target as numbers, or an error that names a cell that is not one."""
    column = table.columns[target]
    for row in np.flatnonzero(np.isnan(column.values))[:1]:
        cell = column.cells()[row]
        problem = "missing" if is_missing(cell) else f"{cell[:60]!r}, which is not a number"
        raise ValueError(
            f"{table.place(row)}: the target is {problem}. Mend it, set --decimal, or fit with "
            "--task classify."
        )
    return column.values
