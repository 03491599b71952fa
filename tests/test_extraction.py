"""kiii features, in one process and in several."""

import os
import shutil
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from kiii_torch import KIIITransformer, read_features
from kiii_torch.cli import main


@pytest.fixture
def X(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(50, 9, (2001, 3))
    np.save("x.npy", X)
    return X


def test_tables_and_arrays_give_the_features_of_the_transformer(X):
    np.savetxt("x.csv", X, delimiter=";", header="a;b;c", comments="")
    np.savetxt("new.csv", X[:9, ::-1], delimiter=",", header="c,b,a", comments="")
    assert main(["features", "x.npy", "--out", "array", "--shard-rows", "700"]) == 0
    assert main(["features", "x.csv", "--out", "table"]) == 0
    assert main(["features", "new.csv", "--model", "table/settings/transformer.kiii"]) == 0
    expected = KIIITransformer().fit_transform(X)
    for folder, count in (("array", 2001), ("table", 2001), ("features", 9)):
        np.testing.assert_allclose(read_features(folder), expected[:count], atol=1e-4)


def run_until_the_fourth_shard(job):
    """As rank 1 of 3, be killed when three shards are whole and the next is not yet renamed."""
    os.environ.update(RANK="1", WORLD_SIZE="3")
    os.fsync = lambda _: len(list(Path("shared").glob("shard-*"))) < 3 or os.kill(os.getpid(), 9)
    main(job)


def test_killed_then_resumed_by_two_ranks_equals_one_process(X, tmp_path):
    job = ["features", "x.npy", "--shard_rows", "100", "--out"]
    assert main([*job, "alone"]) == 0

    first = get_context("fork").Process(target=run_until_the_fourth_shard, args=([*job, "shared"],))
    first.start()
    first.join()
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("shared/shard-*")}
    assert sorted(path.name for path in done) == [f"shard-00000{i}.npy" for i in (1, 4, 7)]
    assert len(list(tmp_path.glob("shared/.shard-000010.npy.*.partial"))) == 1
    with pytest.raises(FileNotFoundError, match="again to finish"):
        read_features("shared")

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *meeting, "-m", "kiii_torch", *job, "shared"], check=True)
    assert np.array_equal(read_features("shared"), read_features("alone"))
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert sorted(os.listdir("shared")) == sorted(os.listdir("alone"))


def test_a_folder_of_version_1_is_read_and_resumed(tmp_path):
    shutil.copytree(Path(__file__).with_name("fixtures") / "v1-shards", folder := tmp_path / "old")
    released = read_features(folder)
    (folder / "shard-000001.npy").unlink()
    job = ["features", str(folder / "input.npy"), "--shard_rows", "4", "--out", str(folder)]
    assert main(job) == 0
    np.testing.assert_allclose(read_features(folder), released, atol=1e-5)


def test_other_settings_or_input_are_refused(X, capsys):
    assert main(["features", "x.npy"]) == 0
    before = read_features("features")
    assert main(["features", "x.npy", "--shard_rows", "7"]) == 1
    assert "(shard_rows)" in capsys.readouterr().err
    for value, message in ((0.0, "(input)"), (np.nan, "[1000, 1]")):
        X[1000, 1] = value
        np.save("x.npy", X)
        assert main(["features", "x.npy"]) == 1
        assert message in capsys.readouterr().err
    assert np.array_equal(read_features("features"), before)


def test_a_rank_outside_the_world_is_refused(X, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1")
    assert main(["features", "x.npy"]) == 1
    assert "RANK must be at most 0" in capsys.readouterr().err


def test_a_wrong_folder_and_a_damaged_shard_are_named(X):
    assert main(["features", "x.npy"]) == 0
    with pytest.raises(FileNotFoundError, match="not a folder that kiii features wrote"):
        read_features("features/settings")
    os.truncate("features/shard-000000.npy", 1000)
    with pytest.raises(ValueError, match=r"shard-000000.npy is damaged"):
        read_features("features")


def test_a_shard_of_several_blocks_keeps_its_rows_in_order(X, monkeypatch):
    monkeypatch.setattr("kiii_torch.extraction.job._BLOCK_VALUES", 900)
    assert main(["features", "x.npy", "--shard_rows", "1000"]) == 0
    expected = KIIITransformer().fit_transform(X)
    np.testing.assert_allclose(read_features("features"), expected, atol=1e-4)


def test_another_model_or_other_series_are_refused(X, capsys):
    for gain, status in ((0.1, 0), (0.2, 1)):
        KIIITransformer(gain=gain).fit(X).save("model.kiii")
        assert main(["features", "x.npy", "--model", "model.kiii"]) == status
    assert "(model)" in capsys.readouterr().err
    for first, status in ((0, 0), (1, 1)):
        np.save("series.npy", X[first : first + 60].reshape(3, 20, 3))
        assert main(["features", "series.npy", "--out", "series"]) == status
    assert "(input)" in capsys.readouterr().err
