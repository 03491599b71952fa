"""kiii fit, predict and evaluate, from a file to their output."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import rows, run
from PIL import Image

import kiii_torch


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blobs(labels):
    codes = np.arange(60) % len(labels)
    X = np.random.default_rng(0).normal(size=(60, 2)) + 12 * codes[:, None]
    return pd.DataFrame({"kind": np.array(labels)[codes], "a": X[:, 0], "b": X[:, 1] * 1e4})


def test_a_table(tmp_path):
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


def test_a_quantity():
    table = blobs(["x"]).assign(dose=lambda t: 3 * t.a + 10)
    table.to_csv("train.csv", index=False)
    assert "R^2" in run("fit train.csv --ignore kind")
    header, *predicted = rows(run("predict model.kiii train.csv"))
    assert header == ["dose"]
    np.testing.assert_allclose(np.array(predicted, float)[:, 0], table.dose, atol=0.5)


def test_series_of_unequal_length():
    y, lengths = np.arange(12) % 2, np.arange(40, 52)
    X = np.sin(np.arange(52) * (0.2 + y[:, None]) + lengths[:, None])[:, :, None]
    X[np.arange(52) >= lengths[:, None]] = np.nan
    np.savez("waves.npz", X=X, y=y, lengths=lengths)
    assert "1 channel and" in run("fit waves.npz --folds 2")
    assert rows(run("predict model.kiii waves.npz"))[1:] == [["0"], ["1"]] * 6
    np.savetxt("one.csv", X[1, :41])
    assert rows(run("predict model.kiii one.csv"))[1:] == [["1"]]


def test_a_model_from_python_takes_columns_by_position():
    table = blobs(["x", "y"])
    kiii_torch.KIIIClassifier().fit(table[["a", "b"]].to_numpy(), table.kind).save("m.kiii")
    table[["a", "b"]].to_csv("features.csv")
    table.to_csv("more.csv", index=False)
    np.savez("series.npz", X=np.ones((2, 5, 2)))
    assert rows(run("predict m.kiii features.csv"))[1:] == [["x"], ["y"]] * 30
    assert "needs 2 features" in run("predict m.kiii more.csv", 1)
    assert "holds series" in run("predict m.kiii series.npz", 1)


def test_folders_of_images(tmp_path):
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


def test_mistakes_get_a_message_and_leave_no_file(tmp_path):
    blobs(["x"]).to_csv("one.csv", index=False)
    assert "only one class" in run("fit one.csv --target kind", 1)
    assert "no column 'colour'" in run("fit one.csv --target colour", 1)
    assert "no file or folder" in run("fit two.csv", 1)
    assert "no folder" in run("fit one.csv --out missing/m.kiii", 1)
    assert "overwrite the data" in run("fit one.csv --out one.csv", 1)
    assert "not a model file" in run("predict one.csv one.csv", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["one.csv"]


def test_the_report_says_what_was_taken_and_left_out():
    table = blobs(["x", "y"]).assign(Id=range(60), note=[f"n{i}!" for i in range(60)])
    table.to_csv("train.csv", index=False)
    report = run("fit train.csv --target kind --folds 0")
    for line in (
        "Target: 'kind'.",
        "Features: 'a', 'b'.",
        "Left out (row counter or index): 'Id'.",
        "Left out (text): 'note'.",
        "Task: classification. 2 classes: 'x' (30), 'y' (30).",
    ):
        assert line in report.splitlines()
    assert "3 features" in run("fit train.csv --target kind --folds 0 --include Id")


@pytest.mark.parametrize("name", ["010", "[mg]", "1.50", "no", "null", "a,b"])
def test_a_flag_takes_a_column_name_as_typed(name):
    blobs(["x", "y"]).rename(columns={"kind": name}).to_csv("train.csv", index=False)
    assert f"Target: {name!r}" in run(f"fit train.csv --folds 0 --target {name}")
    assert rows(run(f"predict model.kiii train.csv --keep {name}"))[:2] == [[name] * 2, ["x"] * 2]


def test_text_and_true_or_false_columns_are_features():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"town": random.choice(["Delft", "Gouda", "Sneek"], 90)})
    table["wet"] = random.random(90) > 0.5
    table["kind"] = np.where((table.town == "Gouda") ^ table.wet, "x", "y")
    table.to_csv("train.csv", index=False)
    assert "4 features" in run("fit train.csv --folds 0")
    Path("new.csv").write_text("wet,town\nyes,GOUDA\nFALSE,gouda\ntrue,Delft\nno,Urk\n")
    printed = run("predict model.kiii new.csv", both=True)
    assert printed.splitlines()[:4] == ["kind", "y", "x", "x"]
    assert "'Urk'" in printed


def test_each_row_of_the_output_can_be_matched_to_its_input(monkeypatch):
    blobs(["x", "y"]).to_csv("train.csv", index=False)
    run("fit train.csv --target kind --folds 0")
    text = b"name,a,b\nfirst,0,0\n,,\n=third,12,120000\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert rows(run("predict model.kiii - --keep name")) == [
        ["kind", "row", "name"],
        ["x", "1", "first"],
        ["y", "3", "'=third"],
    ]


@pytest.mark.parametrize("index", [None, "Unnamed: 0", "id"])
def test_an_added_index_does_not_shift_columns_that_go_by_position(index):
    table = blobs(["x", "y", "z"])[["a", "b", "kind"]]
    table.to_csv("train.csv", index=False, header=False)
    run("fit train.csv --folds 0")
    table[["a", "b"]].to_csv("new.csv", index_label=index)
    assert rows(run("predict model.kiii new.csv"))[1:] == [["x"], ["y"], ["z"]] * 20


def test_a_layout_from_the_first_release_keeps_its_counter_as_a_feature():
    X, y = np.c_[np.arange(40), np.zeros(40)], np.arange(40) // 20
    layout = {"names": None, "positions": [0, 1], "width": 3, "target": 2, "target_name": None}
    kiii_torch.KIIIClassifier().fit(X, y).save("old.kiii", metadata={"layout": layout})
    np.savetxt("new.csv", np.c_[X, 1 - y], "%d", ",")
    assert rows(run("predict old.kiii new.csv"))[1:] == [["0"]] * 20 + [["1"]] * 20


def test_evaluate_counts_what_a_classifier_gets_wrong():
    table = blobs(["$x", "1", "z"])
    table.to_csv("train.csv", index=False)
    run("fit train.csv --target kind --folds 0")
    table.loc[:6, "kind"] = ["$X", "1.0", "NA", "z", "z", "new", "z"]
    table.to_csv("test.csv", index=False)
    for _ in range(2):  # The second run replaces the files of the first.
        report = run("evaluate model.kiii test.csv --json scores.json --figure scores.png")
    scores = json.loads(Path("scores.json").read_text())
    assert scores["confusion"] == [[18, 0, 0, 0], [0, 19, 0, 0], [2, 1, 18, 0], [0, 0, 1, 0]]
    assert scores["classes"]["z"] == {
        "precision": 18 / 19,
        "recall": 18 / 21,
        "f1": 0.9,
        "samples": 21,
    }
    assert scores["classes"]["new"]["precision"] is None
    assert f"Accuracy {55 / 59:.1%} on 59 samples" in report
    assert ["z", "2", "1", "18", "0"] in [line.split() for line in report.splitlines()]
    assert np.asarray(Image.open("scores.png")).std() > 10
    table.drop(columns="kind").to_csv("test.csv", index=False)
    assert "lacks the column of labels 'kind'" in run("evaluate model.kiii test.csv", 1)


def test_evaluate_gives_the_errors_of_a_regression():
    table = blobs(["x"]).assign(dose=lambda t: 3 * t.a).drop(columns="kind")
    table.to_csv("train.csv", index=False)
    run("fit train.csv --folds 0")
    table.assign(dose=table.dose + 2).to_csv("test.csv", index=False)
    assert "RMSE" in run("evaluate model.kiii test.csv --json scores.json --figure scores.svg")
    scores = json.loads(Path("scores.json").read_text())
    assert [scores[key] for key in ("rmse", "mae", "bias")] == pytest.approx([2, 2, -2], abs=0.05)
    assert scores["r2"] == pytest.approx(1 - 4 / table.dose.var(ddof=0), abs=0.02)


@pytest.mark.parametrize(
    "line",
    [
        "fit train.csv --target kind --folds 0 --out mine.csv",
        "evaluate model.kiii train.csv --json mine.json",
        "iris --repeats 1 --json mine.json",
        "evaluate model.kiii train.csv --figure mine.pdf",
    ],
)
def test_only_a_commands_own_output_is_replaced_without_asking(line):
    blobs(["x", "y"]).to_csv("train.csv", index=False)
    run("fit train.csv --target kind --folds 0")
    (path := Path(line.split()[-1])).write_text("precious")
    assert "--overwrite" in run(line, 1)
    assert path.read_text() == "precious"
    run(f"{line} --overwrite")
    assert path.read_bytes() != b"precious"
    run(line)


def stripes(count, axis, size=(20, 24)):
    noise = np.random.default_rng(axis).integers(30, size=(count, *size))
    return (np.indices(size)[axis] // 4 % 2 * 200 + noise).astype("uint8")


def save_stripes(folder):
    for name, axis in (("across", 0), ("down", 1)):
        Path(folder, name).mkdir(parents=True)
        for i, pixels in enumerate(stripes(5, axis)):
            Image.fromarray(pixels).save(Path(folder, name, f"{i}.png"))


def test_a_folder_that_is_divided_for_training_and_testing():
    save_stripes("photos/train")
    save_stripes("photos/Test")
    Image.new("L", (1, 1)).save("photos/train/across/!icon.png")
    report = run("fit photos --folds 0")
    assert "'across' (6), 'down' (5)" in report
    assert "20 x 24 pixels" in report
    assert "Accuracy 100.0% on 10 samples" in run("evaluate model.kiii photos")
    Path("photos/train/down/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "Cannot read HEIC images" in run("fit photos", 1)


@pytest.mark.parametrize("colours", [None, 1, 3])
def test_an_npz_of_images_agrees_with_image_files(colours):
    X = np.concatenate([stripes(5, 0), stripes(5, 1)])
    X = X if colours is None else np.stack([X] * 3, colours)
    np.savez("images.npz", X=X, y=["across"] * 5 + ["down"] * 5)
    assert "10 images of 20 x 24" in run("fit images.npz --folds 0" + " --images" * (not colours))
    save_stripes("photos")
    from_files, from_array = (
        np.array(rows(run(f"predict model.kiii {data} --probabilities")))[1:, 1].astype(float)
        for data in ("photos", "images.npz")
    )
    np.testing.assert_allclose(from_files, from_array, atol=1e-3)
    assert (from_files > 0.5).tolist() == [True] * 5 + [False] * 5
