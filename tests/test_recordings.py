"""Recordings on the command line: a folder of tables, or one long table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import rows, run

from kiii_torch import KIIISeriesTransformer, read_features
from kiii_torch.readers.formats import Format
from kiii_torch.readers.matching import read_like
from kiii_torch.readers.recordings import resampled
from kiii_torch.readers.training import Choices, read_training

SMELLS = ["clove"] * 3 + ["mint"] * 3


def recording(number, smell, frames=None):
    time = np.arange(frames or 30 + number)
    phase = (0.3 if smell == "clove" else 1.2) * time + number
    return pd.DataFrame({"time": time / 10, "s1": np.sin(phase), "s2": 100 + np.cos(phase) ** 2})


RECORDINGS = [recording(number, smell) for number, smell in enumerate(SMELLS)]
LONG = pd.concat(one.assign(take=f"t{i}", smell=SMELLS[i]) for i, one in enumerate(RECORDINGS))


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LONG.to_csv("long.csv", index=False)
    for number, (one, smell) in enumerate(zip(RECORDINGS, SMELLS)):
        Path("smells", smell).mkdir(parents=True, exist_ok=True)
        one = one.assign(code=len(smell))
        if number % 2:
            one = one[["s2", "code", "time", "s1"]].rename(columns=str.upper)
        one.to_csv(f"smells/{smell}/{number}.csv", index=False, sep=",;\t"[number % 3])
    Path("smells/mint/README.txt").write_text("Recorded in May.")


def read(path, **flags):
    return read_training(Path(path), Format(**flags), Choices(), [])


def test_a_folder_and_a_long_table_in_any_order_give_the_same_series():
    LONG.sample(frac=1, random_state=0).sort_values("take").to_csv("shuffled.csv", index=False)
    LONG.sort_values("time", kind="stable").to_csv("interleaved.csv", index=False)
    for samples in (
        read("smells"),
        read("long.csv", recording="take"),
        read("shuffled.csv", recording="take", time="time"),
        read("interleaved.csv", recording="take", time="time"),
    ):
        assert samples.y.tolist() == SMELLS
        assert [one.tolist() for one in samples.X] == [r.values[:, 1:].tolist() for r in RECORDINGS]


def test_a_model_of_recordings_reads_them_in_every_form():
    assert "6 series of 2 channels" in run("fit long.csv --recording take --time time --folds 0")
    assert rows(run("predict model.kiii long.csv"))[1:] == [
        [s, f"t{i}"] for i, s in enumerate(SMELLS)
    ]
    _, *predicted = rows(run("predict model.kiii smells"))
    assert predicted == [[s, f"smells/{s}/{i}.csv"] for i, s in enumerate(SMELLS)]
    assert rows(run("predict model.kiii smells/mint/3.csv")) == [["smell"], ["mint"]]
    for data in ("smells", "long.csv"):
        assert "Accuracy 100.0% on 6 samples" in run(f"evaluate model.kiii {data}")


def test_a_flat_folder_takes_its_labels_from_a_column():
    Path("flat").mkdir()
    for take, one in LONG.groupby("take"):
        one.to_csv(f"flat/{take}.csv", index=False)
    assert "6 series of 2 channels" in run("fit flat --target smell --folds 0")
    assert "Accuracy 100.0% on 6 samples" in run("evaluate model.kiii flat")


def test_a_long_log_is_labelled_window_by_window():
    run("fit smells --folds 0")
    log = pd.concat([recording(7, "mint", 60), recording(8, "clove", 70)]).assign(time=range(130))
    log.to_csv("log.csv", index=False)
    header, *windows = rows(run("predict model.kiii log.csv --window 30 --time time"))
    assert header == ["prediction", "first row", "last row", "first time", "last time"]
    assert [row[0] for row in windows] == ["mint", "mint", "clove", "clove"]
    assert windows[1][1:] == ["31", "60", "30", "59"]
    assert len(rows(run("predict model.kiii log.csv --window 30 --hop 10"))) == 1 + 11
    assert "has 130 rows" in run("predict model.kiii log.csv --window 131", 1)


def test_features_give_a_row_for_each_recording():
    run("features smells --out first")
    run("features long.csv --recording take --out second --model first/settings/transformer.kiii")
    expected = KIIISeriesTransformer().fit_transform(read("smells").X)
    np.testing.assert_array_equal(read_features("first"), expected)
    np.testing.assert_array_equal(read_features("first"), read_features("second"))
    assert Path("second/samples.csv").read_text().split() == ["take", *LONG["take"].unique()]


def test_novel_recordings_are_rejected():
    run("fit long.csv --recording take --folds 0")
    pd.concat([LONG, LONG[:30].assign(take="loud", s1=lambda x: 100 * x.s1)]).to_csv("new.csv")
    header, *answers = rows(run("predict model.kiii new.csv --reject"))
    assert header == ["smell", "novelty", "take"]
    assert [row[0] for row in answers] == [*SMELLS, "unknown"]
    assert [float(row[1]) > 1 for row in answers] == [False] * 6 + [True]


def test_a_numeric_target_of_recordings_is_a_quantity():
    takes = [
        recording(i, "mint").assign(s2=lambda x, i=i: x.s2 + i, take=i, ppm=2.5 * i)
        for i in range(15)
    ]
    pd.concat(takes).to_csv("doses.csv", index=False)
    assert "Task: regression" in run("fit doses.csv --recording take --folds 2")
    estimates = [float(row[0]) for row in rows(run("predict model.kiii doses.csv"))[1:]]
    np.testing.assert_allclose(estimates, 2.5 * np.arange(15), atol=1)
    assert "on 15 samples" in run("evaluate model.kiii doses.csv")
    assert "no threshold" in run("predict model.kiii doses.csv --reject", 1)


def test_a_few_missing_values_of_a_recording_are_filled_in():
    LONG.assign(s1=LONG.s1.mask(LONG.index == 7)).to_csv("gaps.csv", index=False)
    assert "'s1' lacks 6 values" in run("fit gaps.csv --recording take --folds 2")
    assert "Accuracy 100.0%" in run("evaluate model.kiii gaps.csv")


def test_resampling_averages_equal_stretches():
    series = np.array([[1, 10], [3, 10], [5, 20], [7, 40], [np.nan, np.nan]])
    assert resampled([series], 2).tolist() == [[2, 6, 10, 30]]


def test_without_the_flag_a_recording_still_stays_in_one_fold():
    samples = read("long.csv")
    assert samples.schema["names"] == ["s1", "s2"]
    assert samples.groups.tolist() == pd.factorize(LONG["take"])[0].tolist()


def test_one_recording_of_each_class_gives_no_score_even_if_its_number_is_ignored():
    LONG[LONG["take"].isin(["t0", "t5"])].to_csv("two.csv", index=False)
    assert "only one value of 'take' for 'clove', 'mint'" in run("fit two.csv --ignore take")


def test_recordings_that_share_a_number_are_not_joined():
    run("fit smells --folds 0")
    LONG.assign(take=pd.factorize(LONG["take"])[0] % 3).to_csv("reused.csv", index=False)
    assert "label changes from 'clove' to 'mint'" in run("fit reused.csv --recording take", 1)
    assert "starts again" in run("predict model.kiii reused.csv --recording take --time time", 1)
    assert "6 series" in run("fit reused.csv --recording take,smell --target smell --folds 0")


def test_a_file_that_lacks_a_channel_is_named():
    RECORDINGS[0].drop(columns="s2").to_csv("smells/mint/9.csv", index=False)
    assert "9.csv, row 1 (line 2), column 's2': the file has no values" in run("fit smells", 1)


@pytest.mark.parametrize("task", ["auto", "regress"])
def test_a_quantity_with_decimal_commas_gives_one_value_for_each_recording(task):
    takes = [recording(i, "mint").assign(take=i, ppm=2.5 * i + 0.25) for i in range(8)]
    pd.concat(takes).to_csv("doses.csv", sep=";", decimal=",", index=False)
    samples = read_training(Path("doses.csv"), Format(recording="take"), Choices(task), [])
    schema = samples.schema | {"features": 2, "series": True, "quantity": True}
    again = read_like(Path("doses.csv"), Format(), schema, [], target="")
    assert samples.y.tolist() == again.y.tolist() == [2.5 * i + 0.25 for i in range(8)]


def test_a_setting_in_the_first_row_of_each_recording_is_not_a_channel():
    dose = LONG.smell.map({"clove": 7.5, "mint": 2.5}).where(LONG.index == 0)
    LONG.assign(dose=dose)[["take", "s1", "dose", "smell"]].to_csv("doses.csv", index=False)
    assert read("doses.csv", recording="take").schema["names"] == ["s1"]


def test_recordings_numbered_1_1_and_1_10_are_not_joined():
    LONG.replace({"take": {"t0": "1.1", "t1": "1.10"}}).to_csv("numbered.csv", index=False)
    assert list(map(len, read("numbered.csv", recording="take").X)) == list(map(len, RECORDINGS))


def test_blank_columns_between_the_channels_are_skipped():
    for path in Path("smells").glob("*/*.csv"):
        RECORDINGS[int(path.stem)].to_csv(path, index=False)
        path.write_text(path.read_text().replace(",", ",,"))
    assert read("smells").schema["names"] == ["s1", "s2"]


def test_iso_times_put_the_rows_in_order():
    times = pd.Timestamp("2024-02-29 23:59:58") + pd.to_timedelta(LONG.time, "s")
    shuffled = LONG.assign(time=times).sample(frac=1, random_state=0).sort_values("take")
    shuffled.to_csv("dated.csv", index=False)
    samples = read("dated.csv", recording="take", time="time")
    assert [one.tolist() for one in samples.X] == [r.values[:, 1:].tolist() for r in RECORDINGS]


def test_a_link_back_to_a_parent_folder_is_not_followed():
    Path("smells/mint/back").symlink_to("..")
    assert read("smells").y.tolist() == SMELLS
