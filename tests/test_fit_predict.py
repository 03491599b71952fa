"""kiii fit and kiii predict, from a file to CSV."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kiii_torch
from kiii_torch.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def blobs(labels):
    codes = np.arange(60) % len(labels)
    X = np.random.default_rng(0).normal(size=(60, 2)) + 12 * codes[:, None]
    return pd.DataFrame({"kind": np.array(labels)[codes], "a": X[:, 0], "b": X[:, 1] * 1e4})


def test_a_table(run, tmp_path):
    table = blobs(["007", "-1", "=SUM(A1)"])
    table.to_csv("train.csv", index=False)
    table[["b", "a"]].to_csv("new.tsv", sep="\t", index=False)
    (tmp_path / "fit.yaml").write_text("target: kind\nout: m.kiii\nfolds: 3\n")
    report = run("fit train.csv --config fit.yaml")
    assert all(part in report for part in ("3-fold", "KIII  ", "bypassed", "SVM", "100.0%"))

    header, *predicted = rows(run("predict m.kiii new.tsv --probabilities"))
    assert header == ["kind", "p(-1)", "p(007)", "p(=SUM(A1))"]
    assert [row[0] for row in predicted] == ["007", "-1", "'=SUM(A1)"] * 20
    assert sum(map(float, predicted[0][1:])) == pytest.approx(1, abs=1e-5)
    assert list(kiii_torch.load("m.kiii").predict(table[["a", "b"]])) == list(table.kind)


def test_a_quantity(run):
    table = blobs(["x"]).assign(dose=lambda t: 3 * t.a + 10)
    table.to_csv("train.csv", index=False)
    assert "R^2" in run("fit train.csv --ignore kind")
    header, *predicted = rows(run("predict model.kiii train.csv"))
    assert header == ["dose"]
    np.testing.assert_allclose(np.array(predicted, float)[:, 0], table.dose, atol=0.5)


def test_series_of_unequal_length(run):
    y, lengths = np.arange(12) % 2, np.arange(40, 52)
    X = np.sin(np.arange(52) * (0.2 + y[:, None]) + lengths[:, None])[:, :, None]
    X[np.arange(52) >= lengths[:, None]] = np.nan
    np.savez("waves.npz", X=X, y=y, lengths=lengths)
    assert "1 channels" in run("fit waves.npz --folds 2")
    assert rows(run("predict model.kiii waves.npz"))[1:] == [["0"], ["1"]] * 6
    assert "fitted to series" in run("predict model.kiii table.csv", 1)


def test_a_model_from_python_takes_columns_by_position(run):
    table = blobs(["x", "y"])
    kiii_torch.KIIIClassifier().fit(table[["a", "b"]].to_numpy(), table.kind).save("m.kiii")
    table[["a", "b"]].to_csv("features.csv")
    table.to_csv("more.csv", index=False)
    np.savez("series.npz", X=np.ones((2, 5, 2)))
    assert rows(run("predict m.kiii features.csv"))[1:] == [["x"], ["y"]] * 30
    assert "needs 2 features" in run("predict m.kiii more.csv", 1)
    assert "holds series" in run("predict m.kiii series.npz", 1)


def test_folders_of_images(run, tmp_path):
    random = np.random.default_rng(0)
    for name, axis in (("across", 0), ("down", 1)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "notes.txt").touch()
        for i in range(6):
            pixels = np.indices((80 + i, 90))[axis] * 2 + random.integers(30, size=(80 + i, 90))
            Image.fromarray(pixels.astype("uint8")).save(
                f"photos/{name}/{i}.{'PNG' if i else 'jpg'}"
            )
    run("fit photos --folds 0")
    _, *predicted = rows(run("predict model.kiii photos"))
    assert len(predicted) == 12
    assert all(label in file for label, file in predicted)
    assert rows(run("predict model.kiii photos/down/0.jpg"))[1][0] == "down"


def test_mistakes_get_a_message_and_leave_no_file(run, tmp_path):
    blobs(["x"]).to_csv("one.csv", index=False)
    assert "only one class" in run("fit one.csv --target kind", 1)
    assert "no column 'colour'" in run("fit one.csv --target colour", 1)
    assert "no file or folder" in run("fit two.csv", 1)
    assert "no folder" in run("fit one.csv --out missing/m.kiii", 1)
    assert "overwrite the data" in run("fit one.csv --out one.csv", 1)
    assert "not a model file" in run("predict one.csv one.csv", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["one.csv"]
