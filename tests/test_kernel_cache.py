"""Whatever has happened to the cache, a network runs its own kernel."""

import os
import shutil
from pathlib import Path

import numba
import pytest
import torch
from test_guest import python

import kiii_torch
from kiii_torch import K0, KI
from kiii_torch.backends.cpu import compiler, disk_cache, plan


def forget_loaded_kernels():
    compiler.compile_kernel.cache_clear()
    plan.plan.cache_clear()
    plan._tilings.cache_clear()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "_libraries", {})
    yield tmp_path / "kiii_torch"
    forget_loaded_kernels()


def result(kind, backend="numba"):
    return kind(4, backend=backend).present(torch.full((1, 4), -0.5), 5).sum().item()


def check_as_a_new_process(kind):
    forget_loaded_kernels()
    compiler._libraries.clear()
    assert result(kind) == pytest.approx(result(kind, "torchdiffeq"), rel=1e-5)


def test_a_stored_kernel_is_loaded_and_not_compiled_again(cache, monkeypatch):
    check_as_a_new_process(KI)
    monkeypatch.delattr(compiler, "binding")
    check_as_a_new_process(KI)


def test_an_empty_altered_or_misplaced_file_is_replaced(cache):
    check_as_a_new_process(K0)
    (other,) = cache.iterdir()
    check_as_a_new_process(KI)
    (own,) = set(cache.iterdir()) - {other}
    whole = own.read_bytes()
    for damaged in (b"", whole[:2000] + bytes(500) + whole[2500:], other.read_bytes()):
        own.write_bytes(damaged)
        assert disk_cache.read(own.stem) is None
        check_as_a_new_process(KI)
        assert disk_cache.read(own.stem) is not None


def test_a_full_disk_leaves_no_file(cache, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    check_as_a_new_process(KI)
    assert not list(cache.iterdir())


def test_a_cache_folder_that_cannot_be_made(cache):
    cache.touch()
    check_as_a_new_process(KI)


def test_a_kernel_of_other_code_is_not_loaded_even_if_the_files_are_unchanged(cache, monkeypatch):
    variant = plan.Variant(KI(4).system, "rk4", "X1", 4, compiler.has_table_lookup(), False, False)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "integrate", lambda tile: None)
        forget_loaded_kernels()
        compiler.compile_kernel(plan._tilings(variant)[0])
    check_as_a_new_process(KI)
    assert len(list(cache.iterdir())) == 2


def test_the_oldest_files_make_room(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_FILES", 2)
    for age, name in enumerate("cab"):
        disk_cache.write(name, b"code")
        os.utime(cache / f"{name}.kernel", (age, age))
    assert [disk_cache.read(name) for name in "cab"] == [None, b"code", b"code"]


def test_a_zipped_install_with_numba_disabled(tmp_path):
    root = Path(kiii_torch.__file__).parent
    shutil.copytree(root, tmp_path / "tree" / root.name, ignore=lambda *_: ["__pycache__"])
    archive = shutil.make_archive(str(tmp_path / "package"), "zip", tmp_path / "tree")
    code = f"""if True:
        import sys
        sys.path.insert(0, {archive!r})
        import torch, kiii_torch
        assert ".zip" in kiii_torch.__file__
        print(kiii_torch.KI(4, backend="numba").present(torch.full((1, 4), -0.5), 5).sum().item())
    """
    settings = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path)}
    assert python(code, **settings) == [str(result(KI))]
