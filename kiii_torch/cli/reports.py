"""The scores of ``kiii evaluate``: as plain data, as text and as a figure."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scores = dict[str, Any]

_MOST_SHOWN = 20  # With more classes, a confusion matrix is too wide to print or to number.
_MOST_POINTS = 5000


def class_scores(true: np.ndarray, predicted: np.ndarray, classes: list[str]) -> Scores:
    """Accuracy, the confusion matrix, and each class's scores. An undefined score is None."""
    present = set(true.tolist()) | set(predicted.tolist())
    labels = [name for name in classes if name in present] + sorted(present.difference(classes))
    codes = {label: code for code, label in enumerate(labels)}
    confusion = np.zeros((len(labels), len(labels)), int)
    np.add.at(confusion, ([codes[t] for t in true], [codes[p] for p in predicted]), 1)
    rows = zip(
        labels, *(a.tolist() for a in (confusion.diagonal(), confusion.sum(0), confusion.sum(1)))
    )
    per_class = {
        label: {
            "precision": correct / chosen if chosen else None,
            "recall": correct / count if count else None,
            "f1": 2 * correct / (chosen + count),
            "samples": count,
        }
        for label, correct, chosen, count in rows
    }
    recalls = [one["recall"] for one in per_class.values() if one["samples"]]
    return {
        "samples": len(true),
        "accuracy": float(np.mean(true == predicted)),
        "balanced_accuracy": float(np.mean(recalls)),
        "classes": per_class,
        "confusion": confusion.tolist(),
    }


def regression_scores(true: np.ndarray, predicted: np.ndarray) -> Scores:
    """The usual errors of a regression. R^2 is None if the true values are all equal."""
    errors = predicted - true
    return {
        "samples": len(true),
        "r2": float(1 - np.mean(errors**2) / true.var()) if np.ptp(true) else None,
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.abs(errors).mean()),
        "max_error": float(np.abs(errors).max()),
        "bias": float(errors.mean()),
    }


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _aligned(rows: list[list[str]]) -> str:
    """Rows as lines, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def format_scores(scores: Scores) -> str:
    """The scores as text."""
    if "classes" not in scores:
        names = {"rmse": "RMSE", "mae": "MAE", "max_error": "largest error", "bias": "bias"}
        errors = [[name, f"{scores[key]:.4g}"] for key, name in names.items()]
        table = _aligned([["R^2", _cell(scores["r2"], ".3f")], *errors])
        return f"Errors on {scores['samples']:,} samples:\n{table}"

    labels, confusion = list(scores["classes"]), np.array(scores["confusion"])
    if len(labels) <= _MOST_SHOWN:
        counts = [[label, *map(str, row)] for label, row in zip(labels, confusion)]
        matrix = "Confusion matrix:\n" + _aligned([["true \\ predicted", *labels], *counts])
    else:
        np.fill_diagonal(confusion, 0)
        pairs = sorted(np.argwhere(confusion), key=lambda pair: -confusion[tuple(pair)])
        counts = [[labels[i], labels[j], str(confusion[i, j])] for i, j in pairs[:_MOST_SHOWN]]
        matrix = "The commonest confusions (--json and --figure have the whole matrix):\n"
        matrix += _aligned([["true", "predicted", "samples"], *counts]) if counts else "None."
    measures = ["precision", "recall", "f1"]
    rows = [
        [label, *(_cell(one[key], ".3f") for key in measures), f"{one['samples']:,}"]
        for label, one in scores["classes"].items()
    ]
    summary = (
        f"Accuracy {scores['accuracy']:.1%} on {scores['samples']:,} samples. "
        f"Balanced accuracy {scores['balanced_accuracy']:.1%}."
    )
    return "\n\n".join([summary, matrix, _aligned([["class", *measures, "samples"], *rows])])


def draw(scores: Scores, true: np.ndarray, predicted: np.ndarray) -> "Figure":
    """The confusion matrix, or a regression's predictions against the true values."""
    from matplotlib.figure import Figure

    labels = [label[:30] for label in scores.get("classes", ())]
    side = min(14.0, max(5.0, 2 + 0.25 * len(labels)))
    figure = Figure((side + 0.8 * bool(labels), side), layout="constrained")
    if not labels:
        title = f"R² {_cell(scores['r2'], '.3f')}, RMSE {scores['rmse']:.4g}"
        ax = figure.add_subplot(title=title, xlabel="true", ylabel="predicted")
        step = len(true) // _MOST_POINTS + 1
        ax.scatter(true[::step], predicted[::step], 12, alpha=0.6, linewidths=0)
        ax.axline((true[0], true[0]), slope=1, color="grey", linewidth=1)
        return figure

    title = f"Accuracy {scores['accuracy']:.1%} on {scores['samples']:,} samples"
    ax = figure.add_subplot(title=title, xlabel="predicted", ylabel="true")
    confusion = np.array(scores["confusion"])
    shares = confusion / confusion.sum(1, keepdims=True).clip(min=1)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.7)
    ticks = range(0, len(labels), len(labels) // 80 + 1)
    shown = [labels[tick] for tick in ticks]
    ax.set_xticks(ticks, shown, parse_math=False, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(ticks, shown, parse_math=False)
    for i, j in np.argwhere(confusion).tolist() if len(labels) <= _MOST_SHOWN else ():
        colour = "white" if shares[i, j] > 0.5 else "black"
        ax.text(j, i, str(confusion[i, j]), color=colour, ha="center", va="center")
    return figure
