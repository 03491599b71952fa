"""Opening any file or folder that the commands take, and the steps from there to samples."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from kiii_torch.readers import folders
from kiii_torch.readers.arrays import read_arrays
from kiii_torch.readers.formats import Format
from kiii_torch.readers.images import flatten_images, read_image
from kiii_torch.readers.labels import clean_labels, fill_recording_labels, labelled_rows
from kiii_torch.readers.recordings import split_recordings
from kiii_torch.readers.tables import Table, join_tables, read_table

Arrays = dict[str, np.ndarray]

# A schema is plain data that says how to find a model's features in another file. Model files keep
# it in their metadata, under "layout", so the meaning of its keys must not change.
#
#   names, positions, encodings   Those of the feature columns. Without a header, names is None.
#   width                         The number of columns of the training table.
#   target, target_name           The position and the name of the target column.
#   recording, time               The names of the columns that those two flags gave.
#   no_identifiers                Whether it is certain that no feature is a counter or a clock.
#   image_shape, white            For images: their height and width, and the value of white.
#
# For a loaded model, three more keys give its number of "features", and whether it takes "series"
# and predicts a "quantity".
Schema = dict[str, Any]


@dataclass
class Samples:
    """The samples of a file or a folder, with what else the commands need to know about them.

    Attributes:
        X: A (samples, features) array, or a list of (time, channels) series.
        y: The labels, where they were asked for. Quantities are floats, and classes are not.
        schema: The `Schema`, with which the same features can be found in another file.
        origins: Named columns that say where each sample came from, such as its file.
        frames: For series from a table, named columns with an array for each series that says where
            each frame came from.
        groups: For each sample, a group whose samples must not be split between folds.
        grouped_by: What the groups are, for a report.
        clock: For each row, the value of a column that may give the order in which it was taken.
        has_clock: Whether the table has a column of times.
    """

    X: Any
    y: Any = None
    schema: Schema = field(default_factory=dict)
    origins: dict[str, Any] = field(default_factory=dict)
    frames: dict[str, list[np.ndarray]] = field(default_factory=dict)
    groups: np.ndarray | None = None
    grouped_by: str = ""
    clock: np.ndarray | None = None
    has_clock: bool = False

    def take(self, rows: np.ndarray) -> "Samples":
        """Only some of the samples, with their labels, schema and groups."""
        X = [self.X[row] for row in rows] if isinstance(self.X, list) else self.X[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Samples(X, self.y[rows], self.schema, groups=groups, grouped_by=self.grouped_by)


@dataclass
class Images:
    """Image files, and the folder that holds their classes' folders."""

    folder: Path
    paths: list[Path]

    def samples(self, schema: Schema) -> Samples:
        """The images as rows of grey pixels, in the schema's shape and range."""
        paths = tqdm(self.paths, "Images", disable=None, leave=False)
        X = flatten_images((read_image(p, grey=True)[0] for p in paths), schema["image_shape"])
        origins = {"file": list(map(str, self.paths))}
        return Samples(X * schema.get("white", 1), None, schema, origins)


def open_data(
    path: Path,
    form: Format,
    notes: list[str],
    *,
    split: str = "",
    kind: str | None = None,
    names: tuple[str, ...] = (),
) -> Table | Images | Arrays:
    """A table, which may be a folder's tables end to end, or image files, or NumPy arrays.

    Args:
        path: A file, a folder, or "-" for the standard input.
        form: The table flags.
        notes: A list that gets a sentence for each thing that the user should know.
        split: "train" or "test" if a folder's subfolders give the labels. If it is divided for
            training and testing, that part is read.
        kind: "image" or "table", if a model needs one of those.
        names: The columns of a table, or the arrays of an .npz, that are needed.
    """
    if str(path) != "-" and not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        folder = folders.choose_split(path, split, notes) if split else path
        paths = folders.data_files(folder, kind, bool(split), notes)
        if folders.file_kind(paths[0]) == "image":
            return Images(folder, paths)
        own_notes: list[str] = []
        files = tqdm(paths, "Files", disable=None, leave=False)
        table = join_tables(folder, [read_table(file, form, own_notes, names) for file in files])
        notes += list(dict.fromkeys(own_notes))[:5]
        return table
    if path.suffix.lower() in (".npz", ".npy"):
        return read_arrays(path, ["y", "lengths", "groups", *names])
    if kind == "image" and folders.file_kind(path) == "image":
        return Images(path.parent, [path])
    return read_table(path, form, notes, names)


def refuse_column_flags(path: Path, **flags: str | int) -> None:
    """Raise an error if a flag that names columns was given for data that is not a table."""
    if given := [name for name, value in flags.items() if value != ""]:
        raise ValueError(f"--{given[0]} names columns of a table, which {path} is not.")


def with_labels(samples: Samples, path: Path, source: Images | Arrays, notes: list[str]) -> Samples:
    """The samples of images or arrays that have a label, with those labels. Integers stay so."""
    if isinstance(source, Images):
        cells = folders.class_names(source.folder, source.paths)
    elif "y" not in source:
        raise ValueError(f"{path} has no labels. Save them too: numpy.savez(file, X=X, y=y).")
    elif source["y"].dtype.kind in "iub":
        samples.y = source["y"]
        return samples
    else:
        y = source["y"]
        cells = (np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y.astype(str)).tolist()
    samples.y = clean_labels(cells, notes)
    rows = labelled_rows(samples.y, "samples", notes)
    return samples if len(rows) == len(cells) else samples.take(rows)


def label_rows(
    table: Table, target: int | None, id_columns: list[int] | None, notes: list[str]
) -> tuple[Table, np.ndarray]:
    """The rows that have a label, and their labels.

    Args:
        table: The table.
        target: The column of labels, or None for the folders that the files are in.
        id_columns: The columns that tell recordings apart, or None if the rows are the samples.
        notes: A list that gets a sentence about labels that were merged or missing.
    """
    if target is None:
        labels = clean_labels(folders.class_names(table.path, table.files), notes)
        labels = labels[table.locations["file"]]
    else:
        labels = clean_labels(table.columns[target].cells(), notes)
    if id_columns is not None:
        fill_recording_labels(table, labels, split_recordings(table, id_columns, None, notes))
    rows = labelled_rows(labels, "rows", notes)
    return (table, labels) if len(rows) == len(table) else (table.take(rows), labels[rows])


def table_samples(
    table: Table,
    X: np.ndarray,
    labels: np.ndarray | None,
    recordings: list[np.ndarray] | None,
    copied: list[int],
) -> Samples:
    """A table's rows or `recordings` as samples, with the columns `copied` among their origins."""
    rows, numbers = first_rows(table, recordings), table.locations["row"]
    samples = Samples(X, None if labels is None else labels[rows])
    if recordings is not None:
        samples.X = [X[frames] for frames in recordings]
    elif numbers[-1] != len(table):  # Empty rows were skipped.
        samples.origins["row"] = numbers
    if table.path.is_dir():
        samples.origins["file"] = [str(table.files[file]) for file in table.locations["file"][rows]]
    for index in copied:
        column = table.columns[index]
        name = (table.has_header and column.name) or f"column {index + 1}"
        samples.origins[name] = np.array(column.cells(), object)[rows]
    return samples


def first_rows(table: Table, recordings: list[np.ndarray] | None) -> np.ndarray:
    """The first row of each sample."""
    return np.arange(len(table)) if recordings is None else np.array([r[0] for r in recordings])
