"""Atomic writes."""

import errno
import os

import pytest

from kiii_torch import files


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    path.write_text("old")
    with (
        pytest.raises(OSError, match=r"Cannot write .*model: No space"),
        files.atomic(path) as file,
    ):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_version_keeps_the_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with files.atomic(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_data_reach_the_disk_before_the_old_file_is_replaced(tmp_path, monkeypatch):
    path, seen = tmp_path / "model", []
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", lambda f: seen.append((os.fstat(f).st_size, path.read_text())))
    with files.atomic(path) as file:
        file.write(b"newer")
    assert seen == [(5, "old")]


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="a device or a pipe"), files.atomic(path):
        pass
    assert path.is_fifo()


def test_only_the_temporary_files_of_the_given_names_are_removed(tmp_path):
    for name in ("a.npy", ".a.npy.1234abcd.partial", ".b.npy.1234abcd.partial"):
        (tmp_path / name).touch()
    files.remove_partial(tmp_path, {"a.npy"})
    assert sorted(os.listdir(tmp_path)) == [".b.npy.1234abcd.partial", "a.npy"]
