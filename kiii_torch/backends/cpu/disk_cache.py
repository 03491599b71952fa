"""Compiled kernels on disk, one file each. A file that is missing or damaged is a cache miss.

A file begins with a checksum of its name and its contents, and appears only once it is whole.
There is no index, so processes that write at the same time need no lock.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import numba
from numba.misc.appdirs import AppDirs

from kiii_torch import files

_MOST_FILES = 1000  # In a folder. Older ones, mostly from earlier releases, are deleted.


def _folders() -> list[Path]:
    """The places where Numba keeps its own cache, in order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "kiii_torch")]
    user = AppDirs(appname="numba", appauthor=False).user_cache_dir
    return [Path(__file__).with_name("__pycache__"), Path(user, "kiii_torch")]


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def read(name: str) -> bytes | None:
    """Exactly what was written under this name, or None."""
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / f"{name}.kernel").read_bytes()
            checksum, contents = stored[:32], stored[32:]
            if checksum == _checksum(name, contents):
                return contents
    return None


def write(name: str, contents: bytes) -> None:
    """Store the contents in the first folder that takes them, if there is one."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with files.atomic(folder / f"{name}.kernel") as file:
                file.write(_checksum(name, contents) + contents)
            by_age = sorted(folder.glob("*.kernel"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-_MOST_FILES]:
                path.unlink()
            return
