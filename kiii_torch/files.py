"""Writing files atomically, and guarding against the replacement of unrelated files."""

import os
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def writable(path: str | os.PathLike[str]) -> Path:
    """`path`, or an error if no file can go there. Call it before the work that fills the file."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


def replaceable(path: Path, is_own: Callable[[Path], bool], overwrite: bool) -> Path:
    """`writable(path)`, or an error if that would replace a file of another kind.

    Args:
        path: The file to be written.
        is_own: A test of whether an existing file is an earlier output of the same kind.
        overwrite: Whether any file may be replaced.
    """
    if writable(path).is_file() and path.stat().st_size and not overwrite and not is_own(path):
        raise FileExistsError(
            f"{path} exists, and is not an earlier output of this command. Choose another name, or "
            "pass --overwrite to replace it."
        )
    return path


def marked(mark: str) -> Callable[[Path], bool]:
    """An `is_own` test that looks for `mark` near a file's start and end, where metadata lies."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(2048)
            file.seek(max(0, path.stat().st_size - 16384))
            return mark.encode() in start + file.read()

    return has_mark


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary binary file, which replaces `path` once it is complete and on the disk."""
    path = writable(path).resolve()
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Give a file name.")
    partial = path.with_name(f".{path.name[:64]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial(folder: Path, names: Collection[str]) -> None:
    """Delete the temporary files that a process killed in `atomic` left for those names."""
    for partial in folder.glob(".*.partial"):
        if partial.name[1:].rsplit(".", 2)[0] in names:
            partial.unlink(missing_ok=True)
