"""Folders of images or of recordings, with a subfolder for each class."""

import re
from collections import Counter
from pathlib import Path

from PIL import Image

from kiii_torch.readers.cells import listed

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".xlsx", ".parquet", ".gz"}
_UNSUPPORTED_IMAGES = {".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".nef", ".arw", ".svg"}
_NOT_IMAGES = {".h5", ".hdf", ".mpg", ".mpeg"}  # Pillow registers these suffixes too.
_NOT_DATA = re.compile(r"readme|licen[cs]e|notes?\.", re.IGNORECASE)
_SPLIT = re.compile(r"(.*[-_ ])?(train|test|val|dev)(ing|id|idation)?[-_ ]?(set|data)?", re.I)


def file_kind(path: Path) -> str:
    """The kind of a file: "image" or "table", or its suffix if it is neither."""
    suffix = path.suffix.lower()
    readable = Image.registered_extensions().get(suffix) in Image.OPEN
    if (readable and suffix not in _NOT_IMAGES) or suffix in _UNSUPPORTED_IMAGES:
        return "image"
    return "table" if suffix in _TABLES and not _NOT_DATA.match(path.name) else suffix


def choose_split(folder: Path, split: str, notes: list[str]) -> Path:
    """The "train" or "test" part of a folder that has such parts, or else the folder itself."""
    parts = {path: _SPLIT.fullmatch(path.name) for path in _visible(folder) if path.is_dir()}
    kinds = {path: match[2].lower() for path, match in parts.items() if match}
    if not any(child.is_dir() for path in kinds for child in _visible(path)) and (
        len(kinds) < len(parts) or "train" not in kinds.values()
    ):
        return folder  # These are classes, and one may well be called "train".
    chosen = [path for path, kind in kinds.items() if kind == split]
    if len(chosen) != 1:
        raise ValueError(f"{folder} is divided into {listed(kinds)}. Give one of those folders.")
    if others := [path for path in parts if path != chosen[0]]:
        notes.append(f"Read {chosen[0]}, and left out {listed(others)}.")
    return chosen[0]


def _visible(folder: Path) -> list[Path]:
    """What is in a folder, without hidden files, Excel's lock files and macOS's archive folder."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "~$", "__MACOSX")))


def _walk(folder: Path, parents: tuple[Path, ...] = ()) -> list[Path]:
    """The files at any depth. A link to a folder is followed unless it forms a loop."""
    if folder.resolve() in parents:
        return []
    parents = (*parents, folder.resolve())
    return [f for p in _visible(folder) for f in (_walk(p, parents) if p.is_dir() else [p])]


def data_files(folder: Path, kind: str | None, labelled: bool, notes: list[str]) -> list[Path]:
    """The files of one kind under a folder. With no `kind`, it is the one that most files have."""
    found = {path: file_kind(path) for path in _walk(folder)}
    counts = Counter(found.values())
    kinds = [kind] if kind else ["image", "table"]
    kind = max(kinds, key=counts.__getitem__)
    paths = [path for path in found if found[path] == kind and path.is_file()]
    # Where subfolders are classes, a table beside them is an index of the files and not a sample.
    if labelled and kind == "table" and any(path.parent != folder for path in paths):
        paths = [path for path in paths if path.parent != folder]
    kept = set(paths)
    others = [path.relative_to(folder) for path in found if path not in kept]
    if not paths:
        contents = f" It has {listed(others, 5)}." if others else ""
        raise ValueError(f"{folder} has no {' or '.join(f'{k}s' for k in kinds)}.{contents}")
    readable = Image.registered_extensions()
    if unread := [p for p in paths if kind == "image" and p.suffix.lower() not in readable]:
        raise ValueError(
            f"Cannot read {unread[0].suffix[1:].upper()} images: {listed(unread, 5)}. Convert them "
            "to JPEG or PNG, or move them out of the folder."
        )
    if others:
        notes.append(f"Skipped {len(others):,} other files: {listed(others, 5)}.")
    return paths


def class_names(folder: Path, paths: list[Path]) -> list[str]:
    """The name of the subfolder that each file is in."""
    for path in paths:
        if path.parent == folder:
            raise ValueError(f"{path} has no class. Put each class's files in a folder of its own.")
    return [path.relative_to(folder).parts[0] for path in paths]
