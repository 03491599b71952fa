"""Samples from any file or folder that the commands take, for training and then for prediction."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kiii_torch.readers import folders
from kiii_torch.readers.arrays import open_npy, read_npz
from kiii_torch.readers.tables import Format, Table, is_number


class Samples(NamedTuple):
    """What was read.

    Attributes:
        X: A (samples, features) array, or a list of (time, channels) series.
        y: The labels, where they were asked for.
        layout: Plain data that lets `read_like` find the same features in another file: the
            "names" and "positions" of a table's feature columns, its "width", and its "target"
            column; or the "image_shape".
        paths: The file of each image.
    """

    X: Any
    y: Any
    layout: dict[str, Any]
    paths: list[Path] | None = None


def _kind(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        return "images"
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device. Save the data to a file first.")
    return {".npz": "npz", ".npy": "npy"}.get(path.suffix.lower(), "table")


def read_labelled(path: Path, form: Format, target: str | int, ignore: str | int) -> Samples:
    """Training samples. A table's `target` column is its last one, unless it is named."""
    kind = _kind(path)
    if kind == "table":
        return _labelled_table(Table(path, form), target, ignore, form)
    if target != "" or ignore:
        raise ValueError(f"--target and --ignore name the columns of a table, which {path} is not.")
    if kind == "images":
        paths = folders.image_files(path)
        y, shape = folders.class_names(path, paths), folders.working_shape(paths[0])
        return Samples(folders.read_pixels(paths, shape), y, {"image_shape": shape}, paths)
    X, labels = read_npz(path) if kind == "npz" else (None, None)
    if labels is None:
        raise ValueError(f"{path} has no labels. Save them too: numpy.savez(file, X=X, y=y).")
    return Samples(X, labels, {})


def _labelled_table(table: Table, target: str | int, ignore: str | int, form: Format) -> Samples:
    columns = table.columns(ignore)
    label = max(columns, default=0) if target == "" else table.column(target)
    samples = _features(table, [column for column in columns if column != label])
    y = table.labels(label)
    if form.header is None and not table.named and len(y) > 1:
        lone_word = not is_number(y[0]) and y[0] not in y[1:]
        if lone_word and len(set(y)) <= len(y) / 2:
            raise ValueError(
                f"{table.path}: {str(y[0])!r} labels only row 1. If that row is a header of "
                "numbers, pass --header true; if it is a sample, --header false."
            )
    name = table.names[label] if table.named else None
    layout = samples.layout | {"target": label, "target_name": name}
    return Samples(samples.X, y, layout)


def _features(table: Table, columns: list[int]) -> Samples:
    names = [table.names[column] for column in columns] if table.named else None
    for name in names or ():
        table.find(name)  # It refuses a name that two columns share.
    layout = {"names": names, "positions": columns, "width": table.width}
    return Samples(table.numbers(columns), None, layout)


def read_unlabelled(path: Path, form: Format, ignore: str | int) -> Samples:
    """Every column of a table but those to `ignore`, or the rows of an array."""
    if _kind(path) == "table":
        table = Table(path, form)
        return _features(table, table.columns(ignore))
    if ignore:
        raise ValueError(f"--ignore names the columns of a table, which {path} is not.")
    return read_like(path, form, {})


def read_like(path: Path, form: Format, layout: dict[str, Any]) -> Samples:
    """Samples with the features of a `layout`. Columns go by name where both have names."""
    kind, shape = _kind(path), layout.get("image_shape")
    if kind == "images" or (shape and folders.is_image(path)):
        if not shape:
            raise ValueError(f"{path} is a folder, but the model was not fitted to image files.")
        paths = folders.image_files(path) if kind == "images" else [path]
        return Samples(folders.read_pixels(paths, tuple(shape)), None, layout, paths)
    if kind != "table":
        return Samples(read_npz(path)[0] if kind == "npz" else open_npy(path), None, layout)

    names = layout.get("names")
    if form.header is None and any(map(is_number, names or ())):
        form = replace(form, header=True)
    table = Table(path, form)
    if not (names and table.named):
        return Samples(table.numbers(_by_position(table, layout)), None, layout)
    if missing := [repr(name) for name in names if table.find(name) is None]:
        raise ValueError(
            f"{path} lacks columns that the model needs: {', '.join(missing[:20])}. "
            f"It has {', '.join(map(repr, table.names[:20]))}."
        )
    return Samples(table.numbers([table.column(name) for name in names]), None, layout)


def _by_position(table: Table, layout: dict[str, Any]) -> list[int]:
    """The features of a table laid out as in training, or without its target, or with only them."""
    if "positions" not in layout and len(table.columns()) == layout["features"]:
        return table.columns()
    positions = layout.get("positions", range(layout["features"]))
    width, target = layout.get("width"), layout.get("target")
    if table.width == width:
        return positions
    if table.width == len(positions):
        return list(range(table.width))
    if target is not None and table.width + 1 == width:
        return [position - (position > target) for position in positions]
    raise ValueError(
        f"{table.path} has {table.width} columns that cannot be matched by name, and the model "
        f"needs {len(positions)} features. Check its --delimiter, or give only the features."
    )


def layout_of(model: Any) -> dict[str, Any]:
    """The layout that a loaded model needs. It hands the check of the names over to `read_like`."""
    layout = model.metadata_.get("layout", {}) | {"features": model.n_features_in_}
    if (names := vars(model).pop("feature_names_in_", None)) is not None:
        layout["names"] = list(names)
    if len(shape := getattr(model, "image_shape", None) or ()) == 2:
        layout["image_shape"] = shape
    return layout
