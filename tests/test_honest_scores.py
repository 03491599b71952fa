"""What kiii fit takes for features, labels and folds, so that its score holds on new data."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from sklearn.datasets import load_iris, load_wine

from kiii_torch.cli.folds import choose_grouping, split
from kiii_torch.readers.formats import Format
from kiii_torch.readers.training import Choices, read_training

ROWS = np.arange(120)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rng():
    return np.random.default_rng(0)


def noise(**columns):
    """A table sorted by class, whose features say nothing about the class."""
    a, b = np.random.default_rng(1).normal(size=(2, 120))
    return pd.DataFrame(columns | {"a": a, "b": b, "kind": np.repeat(["x", "y", "z"], 40)})


def walks(runs, length=20):
    """A log of random walks that say nothing about the class."""
    steps = rng().normal(size=(len(runs) * length, 4))
    return pd.DataFrame(steps.cumsum(0)).add_prefix("s").assign(kind=np.repeat(list(runs), length))


def read(table, header=True, **choices):
    table.to_csv("table.csv", index=False, header=header)
    return read_training(Path("table.csv"), Format(), Choices(**choices), [])


def scores(table, flags=""):
    table.to_csv("table.csv", index=False)
    return [float(score) for score in re.findall(r"([\d.]+)%", run(f"fit table.csv {flags}"))]


IDENTIFIERS = [
    ("q", ROWS + 1000),
    ("q", ROWS[::-1]),
    ("q", ROWS % 40),
    ("q", rng().permutation(170)[:120]),
    ("q", np.sort(rng().choice(9000, 120, replace=False))),
    ("q", ROWS // 10 + 101),
    ("q", np.repeat(rng().permutation(99)[:12], 10)),
    ("q", [f"take_{row // 10}" for row in ROWS]),
    ("q", [f"P{row // 40}{row % 4}" for row in ROWS]),
    ("q", rng().normal(0.1, 0.01, 120).cumsum()),
    ("q", rng().exponential(1, 120).cumsum()),
    ("q", 1.7e9 + ROWS // 7),
    ("q", pd.date_range("2024", periods=120, freq="min")),
    ("q", pd.date_range("2024", periods=3).repeat(40).strftime("%d/%m/%Y")),
    ("Unnamed: 0", rng().integers(9999, size=120)),
    ("SampleID", rng().integers(9999, size=120)),
    ("subject", rng().integers(9, size=120)),
    ("Time (s)", rng().random(120)),
]
MEASUREMENTS = [
    ("NO", rng().integers(50, size=120)),
    ("Id", rng().normal(size=120)),
    ("refractive index", rng().normal(1.5, 0.01, 120)),
    ("reaction time", rng().normal(300, 30, 120).round()),
    ("T", rng().normal(20, 2, 120)),
    ("age", np.sort(rng().integers(18, 80, 120))),
    ("length", np.sort(rng().normal(9, 1, 120))),
    ("dose", ROWS % 4),
]


@pytest.mark.parametrize(("name", "values"), IDENTIFIERS, ids=range(len(IDENTIFIERS)))
def test_an_identifier_is_no_feature(name, values):
    assert read(noise(**{name: values})).schema["names"] == ["a", "b"]


@pytest.mark.parametrize(("name", "values"), MEASUREMENTS, ids=[name for name, _ in MEASUREMENTS])
def test_a_measurement_that_resembles_an_identifier_is_a_feature(name, values):
    assert read(noise(**{name: values})).schema["names"] == [name, "a", "b"]


def test_noise_with_a_counter_scores_by_chance():
    assert max(scores(noise(Id=ROWS))) < 47  # Chance is 33%, with a standard error of 4.3.


def test_random_walks_score_well_only_in_shuffled_folds():
    assert max(scores(walks("xyzyzxzxy"))) < 60
    assert scores(walks("xyzyzxzxy"), "--shuffle")[0] > 80


def test_a_log_keeps_its_score_only_if_the_classes_differ_by_more_than_drift():
    table = walks("xyzxyzxyz")
    assert scores(table.assign(s0=table.s0 + 99 * pd.factorize(table.kind)[0]))[0] > 90
    table.assign(s0=np.arange(180) + table.s0)[["s0", "kind"]].to_csv("table.csv", index=False)
    assert "every model does worse than chance" in run("fit table.csv --include s0")


def test_a_class_with_one_run_has_no_score():
    walks("xyzxy").to_csv("table.csv", index=False)
    report = run("fit table.csv")
    assert "No honest score exists: there is only one run of consecutive rows for 'z'" in report
    assert "%" not in report
    assert Path("model.kiii").exists()


def test_the_runs_of_a_shuffled_log_are_found_by_its_clock():
    table = walks("xyzyzxzxy").assign(time=np.arange(180)).sample(frac=1, random_state=0)
    groups = choose_grouping(read(table, target="kind")).groups
    assert groups.tolist() == (table.time // 20).tolist()


def test_a_logged_quantity_is_held_out_in_stretches():
    samples = read(walks("x" * 9).drop(columns="kind"))
    groups = choose_grouping(samples).groups
    assert groups.tolist() == (np.arange(180) // 18).tolist()
    for train, test in split(samples.y, groups, 5, 0):
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_an_ordinary_table_is_shuffled_however_it_is_sorted(load):
    table = load(as_frame=True).frame
    for keys in (["target"], ["target", table.columns[2]], [table.columns[2]]):
        assert choose_grouping(read(table.sort_values(keys, kind="stable"))).groups is None


def test_a_column_that_restates_the_label_is_left_out_or_pointed_out():
    noise(kind_id=ROWS // 40, latin=np.repeat(["p", "q", "r"], 40)).to_csv("table.csv", index=False)
    report = run("fit table.csv --folds 2")
    assert "Left out (record number): 'kind_id'" in report
    assert "'latin' has one value for each class" in report
    assert "2-fold cross-validated accuracy:" in report


def test_copies_of_a_row_stay_in_one_fold():
    groups = choose_grouping(read(pd.concat([noise()] * 2))).groups
    assert groups.tolist() == ROWS.tolist() * 2


def test_groups_come_from_a_column_or_from_an_npz():
    people = rng().permutation(ROWS % 24)  # Each has a class and a place of their own.
    X = rng().normal(size=(24, 3))[people] + np.random.default_rng(1).normal(0, 0.01, (120, 3))
    table = pd.DataFrame(X, columns=list("abc")).assign(who=people, kind=people % 2)
    assert scores(table, "--ignore who")[0] > 95
    grouped = scores(table, "--groups who")
    assert grouped[0] < 80  # Chance is 50%, with a standard error of 10.
    assert scores(table.rename(columns={"who": "patient_id"})) == grouped
    np.savez("table.npz", X=X, y=people % 2, groups=people, day=people % 2)
    assert "holding out each value of 'groups' whole" in run("fit table.npz --folds 2")
    assert "No honest score" in run("fit table.npz --groups day")
    assert "no array 'site'" in run("fit table.npz --groups site", 1)


def test_a_number_is_a_quantity_or_a_class_by_how_the_samples_follow_it():
    X, codes = rng().normal(size=(400, 3)), np.random.default_rng(1).integers(30, size=400)
    table = pd.DataFrame(X, columns=list("abc"))
    for age in ((40 + 12 * X[:, 0]).round(), (25 + 2 * X[:, 0]).round(), codes + 18):
        assert read(table.assign(age=age)).y.tolist() == age.tolist()
    assert read(table.assign(stars=codes % 5)).y.dtype == object
    centres = 2 * rng().normal(size=(30, 3))
    assert read((table + centres[codes]).assign(person=codes)).y.dtype == object


def test_spellings_of_a_label_are_one_class_and_missing_labels_are_none():
    typed = ["Rose", " rose", "rose", "ROSE ", "1", "1.0", "1", "01", "Na", "None", "NA", "?", ""]
    labels = read(noise()[:39].assign(kind=typed * 3)).y.tolist()
    assert labels == (["rose"] * 4 + ["1"] * 3 + ["01", "Na", "None"]) * 3


IRIS = load_iris(as_frame=True).frame.set_axis([*"abcd", "kind"], axis=1)
WORDS = IRIS.assign(kind=np.array(["x", "y", "z"])[IRIS.kind])


@pytest.mark.parametrize(
    ("table", "header", "remedy"),
    [
        (IRIS[["kind", *"abcd"]], False, "--target 1"),
        ((IRIS[["kind", *"abcd"]][::9] * 99).astype(int), False, "--target 1"),
        (WORDS[["kind", *"abcd"]], True, "--target kind"),
        (IRIS[["kind", *"abcd"]].rename(columns={"kind": "label"}), True, "--target label"),
        (WORDS.assign(name=[f"plant {i}" for i in range(150)]), True, "--target kind"),
        (WORDS.assign(id=range(150)), True, "--target kind"),
        (WORDS.assign(note=["bent", "torn"] * 2 + [""] * 146), True, "--target kind"),
    ],
)
def test_an_unlikely_target_is_refused_and_the_likely_one_named(table, header, remedy):
    with pytest.raises(ValueError, match=f"If the labels are in [^.]*, pass {remedy}"):
        read(table, header)
