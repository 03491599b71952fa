"""Print the results as the paper's Tables II to VIII."""

from collections.abc import Sequence
from statistics import mean
from typing import Any

_METHODS = {
    "sd": ("IV", "KIII, segment SD"),
    "cepstrum": ("V", "KIII, modified cepstrum"),
    "cepstrum_svm": ("VI", "KIII, modified cepstrum and SVM"),
    "svm": ("VII", "SVM"),
}
_PEAK_FEATURES = ("position 1", "height 1", "position 2", "height 2")


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [header, *([c if isinstance(c, str) else f"{c:.2f}" for c in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells]
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)])


def format_tables(results: dict[str, Any]) -> str:
    """The results of `reproduce` as text, with the published scores beside ours.

    Args:
        results: What `reproduce` returned.
    """
    classes, methods = results["classes"], results["methods"]
    tables = [
        f"Iris, 40 training and 10 test flowers a class. Splits: {results['repeats']}, "
        f"seed: {results['seed']}.",
        _table(
            "Table II. Mean segment SD of each class in its own network",
            ["", *(f"Ch {channel}" for channel in range(1, 5))],
            [[name, *row] for name, row in zip(classes, results["activity"])],
        ),
        _table(
            "Table III. Mean of the two highest peaks of the modified cepstrum",
            ["", *classes],
            [
                [f"Ch {channel + 1} {feature}", *(peaks[channel][i] for peaks in results["peaks"])]
                for channel in range(4)
                for i, feature in enumerate(_PEAK_FEATURES)
            ],
        ),
    ]
    summary, controls = [], []
    for key, (number, name) in _METHODS.items():
        method = methods[key]
        confusion, published = method["confusion"], method["published"]
        rates = [row[i] for i, row in enumerate(confusion)]
        rows = [[c, *row, *scores] for c, row, *scores in zip(classes, confusion, rates, published)]
        averages = [method["accuracy"], mean(published)]
        header = ["true \\ predicted", *classes, "success", "published"]
        rows.append(["average", "", "", "", *averages])
        tables.append(_table(f"Table {number}. {name} (%)", header, rows))
        summary.append([name, *rates, *averages])
        if "untrained" in method:
            columns = ("accuracy", "untrained", "bypassed", "strengthened", "habituated")
            controls.append([name, *(method[column] for column in columns)])
    tables += [
        _table("Table VIII. Success rates (%)", ["", *classes, "average", "published"], summary),
        _table(
            "Controls (%), and how often each rule fired in a split",
            ["", "learned", "no learning", "no network", "Eq. 6", "Eq. 7"],
            controls,
        ),
    ]
    return "\n\n".join(tables)
