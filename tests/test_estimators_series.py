"""The estimators for series."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rounding import emulated_tf32
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from kiii_torch import KIII, KIIISeriesClassifier, KIIISeriesRegressor, KIIISeriesTransformer, load
from kiii_torch.estimators import pooling, streaming, tuning
from kiii_torch.estimators import series as series_module
from kiii_torch.estimators.recordings import recordings


def tones(count, seed):
    """Noisy tones of unequal length in one channel, and a level in far other units in another."""
    rng, series = np.random.RandomState(seed), []
    for index in range(count):
        time = np.arange(rng.randint(40, 90))
        tone = np.sin((0.3, 0.6)[index % 2] * time + rng.rand() * 6)
        level = np.full(len(time), index // 2 % 2)
        series.append((np.c_[tone, level] + 0.3 * rng.randn(len(time), 2)) * [1e-6, 1e6])
    return series, np.array(["a", "b", "c", "d"])[np.arange(count) % 4]


def padded(series):
    array = np.full((len(series), max(map(len, series)) + 3, series[0].shape[1]), np.nan)
    for row, one in zip(array, series):
        row[: len(one)] = one
    return array


def features(model, X):
    """The statistics of the networks' outputs, before they are standardised."""
    return replace(model.network_, scale=None)(model.encoder_(recordings(X)[0]))


TRAIN, (SERIES, LABELS) = tones(40, 0), tones(24, 1)


@pytest.fixture(scope="module")
def model():
    return KIIISeriesClassifier().fit(*TRAIN)


def test_it_uses_both_pitch_and_level(model):
    assert model.score(SERIES, LABELS) == 1


def test_padding_and_company_change_nothing(model):
    expected = model.predict_proba(SERIES)
    np.testing.assert_array_equal(model.predict_proba(padded(SERIES)), expected)
    alone = np.vstack([model.predict_proba([one]) for one in SERIES[:4]])
    np.testing.assert_allclose(alone, expected[:4], atol=1e-3)


def test_a_long_series_is_streamed_in_stretches(monkeypatch):
    X = np.random.RandomState(0).randn(4, 901)
    model = KIIISeriesTransformer().fit(X)
    assert {bank.stride for bank in model.encoder_.banks} == {1, 2, 4, 16}
    ragged = [X[0], X[1, :850], X[2, :9]]
    alone = torch.cat([features(model, [one]) for one in ragged])
    monkeypatch.setattr(streaming, "_RUN_VALUES", 48 * 101)
    torch.testing.assert_close(features(model, ragged), alone, atol=1e-3, rtol=0)


@given(
    st.integers(1, 3), st.integers(1, 40), st.sampled_from([16, 48]), st.integers(1, 6), st.data()
)
def test_the_compiled_statistics_equal_the_plain_ones(samples, frames, units, size, data):
    torch.manual_seed(frames)
    points, normals = (
        torch.randn(samples, frames, size, units).unbind(2),
        torch.randn(16, size + 1, units),
    )
    lengths = torch.tensor([data.draw(st.integers(-2, 45)) for _ in range(samples)])
    fused = torch.rand(samples, 2, 16, units)
    plain = fused.double()
    pooling.pool(fused, points, normals, lengths)
    pooling.pool(plain, [x.double() for x in points], normals.double(), lengths)
    torch.testing.assert_close(fused, plain.float(), atol=1e-4, rtol=1e-5)


def test_all_memory_is_the_networks():
    """Bypassed, a series' statistics know only its values and their differences."""
    rises, falls = [0, 1, 2, 1] * 2, [0, -1, -2, -1] * 2
    X = np.array([rises * 2 + falls * 2 + [0], (rises + falls) * 2 + [0]], float)
    through, bypassed = (KIIISeriesTransformer(bypass=b).fit(X) for b in (False, True))
    assert features(bypassed, X).diff(dim=0).abs().max() < 1e-5
    assert features(through, X).diff(dim=0).abs().max() > 0.1


def test_the_onset_tells_when_something_happens():
    rng, labels = np.random.RandomState(0), np.arange(80) % 4
    peaks = 60 + 30 * labels[:, None] + 3 * rng.randn(80, 1)
    X = np.exp(-(((np.arange(200) - peaks) / 5) ** 2)) + 0.1 * rng.randn(80, 200)
    assert KIIISeriesClassifier().fit(X[:40], labels[:40]).score(X[40:], labels[40:]) > 0.9


def test_the_classifier_is_the_transformer_and_the_read_out(model):
    embedding = KIIISeriesTransformer().fit(TRAIN[0]).transform(SERIES)
    np.testing.assert_array_equal(
        model.readout_.predict_proba(embedding), model.predict_proba(SERIES)
    )
    pipeline = make_pipeline(KIIISeriesTransformer(), RidgeClassifier()).fit(*TRAIN)
    assert pipeline.score(SERIES, LABELS) == 1
    assert len(pipeline[0].get_feature_names_out()) == embedding.shape[1]


def test_concentrations_are_estimated_through_a_changing_baseline():
    rng, time = np.random.RandomState(0), np.arange(60)[:, None]
    amounts = rng.uniform(1, 10, (120, 2))
    X = np.sqrt(amounts @ rng.rand(2, 3))[:, None] * (1 - np.exp(-time / [5, 10, 20]))
    X += rng.randn(120, 1, 3) + 0.01 * rng.randn(*X.shape)
    assert KIIISeriesRegressor().fit(X[:90], amounts[:90]).score(X[90:], amounts[90:]) > 0.9
    assert KIIISeriesRegressor().fit(X[:9], amounts[:9, 0]).predict(X).shape == (120,)


def test_more_series_than_the_sample_stream_past_the_read_out(monkeypatch):
    monkeypatch.setattr(series_module, "SAMPLE_ROWS", 16)
    monkeypatch.setattr(tuning, "_LINEAR_ROWS", 6)
    model = KIIISeriesClassifier().fit(*TRAIN)
    assert model.score(SERIES, LABELS) == 1
    assert all(len(term.centres) == 5 for term in model.readout_.regressions_)


def test_a_new_class_and_a_louder_recording_are_novel():
    known, familiar = TRAIN[1] != "d", LABELS != "d"
    model = KIIISeriesClassifier().fit(padded(TRAIN[0])[known], TRAIN[1][known])
    novelty = model.novelty(SERIES)
    assert novelty[~familiar].min() > model.novelty_threshold_ > np.median(novelty[familiar])
    assert model.novelty(100 * padded(SERIES)).min() > model.novelty_threshold_


@pytest.mark.parametrize("examples", [1, 3])
def test_a_loaded_model_learns_a_class_as_a_full_fit_would(examples, tmp_path):
    X, y = padded(TRAIN[0]), TRAIN[1]
    KIIISeriesClassifier().fit(X[y != "a"], y[y != "a"]).save(tmp_path / "model")
    model, new = load(tmp_path / "model"), X[y == "a"][:examples]
    before = model.novelty(SERIES)[LABELS == "a"]
    model.partial_fit(new, ["a"] * examples)
    full = KIIISeriesClassifier().fit([*X[y != "a"], *new], [*y[y != "a"], *"a" * examples])
    assert model.classes_.tolist() == list("abcd")
    assert model.score(SERIES, LABELS) >= max(0.9, full.score(SERIES, LABELS) - 0.03)
    assert (model.novelty(SERIES)[LABELS == "a"] < before).all()


def test_learning_can_go_on_from_one_example_of_each_class():
    (X, y), model = TRAIN, KIIISeriesClassifier()
    for rows in (slice(2), slice(2, 3), slice(3, 4), slice(4, None)):
        model.partial_fit(X[rows], y[rows])
    assert model.score(SERIES, LABELS) == 1
    with pytest.raises(ValueError, match="string and number"):
        model.partial_fit(X[:1], [7])


def test_a_saturated_frame_is_dropped(model):
    X = [one.copy() for one in SERIES]
    for index, one in enumerate(X):
        one[(0, -1, 7)[index % 3]] = 1e12
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(SERIES), atol=0.05)


def test_spikes_that_are_the_signal_stay():
    rng, labels = np.random.RandomState(0), np.arange(90) % 3
    X = 0.01 * rng.randn(90, 100)
    X[range(90), rng.randint(100, size=90)] += (labels - 1) * rng.uniform(50, 500, 90)
    assert KIIISeriesClassifier().fit(X[:30], labels[:30]).score(X[30:], labels[30:]) == 1


def test_the_spikes_of_a_rare_class_stay_but_not_a_glitch_in_training():
    rng, labels = np.random.RandomState(0), np.arange(60) < 2
    X = rng.randn(60, 50)
    X[labels, 20], X[7, 30] = 40, 1e5
    limit = KIIISeriesClassifier().fit(X, labels).encoder_.spikes
    assert 30 < limit < 50


def test_short_gaps_are_bridged_by_straight_lines():
    ramp = np.arange(40.0).reshape(20, 2)
    holed = ramp.copy()
    holed[3:7], holed[0, 1], holed[-1, 0] = np.nan, np.nan, np.nan
    ramp[0, 1], ramp[-1, 0] = ramp[1, 1], ramp[-2, 0]
    np.testing.assert_array_equal(recordings([holed])[0][0], ramp)
    assert np.isnan(holed).sum() == 10


def test_data_frames_are_matched_by_name(tmp_path):
    train, test = (
        [pd.DataFrame(x, columns=["tone", "level"]) for x in X] for X in (TRAIN[0], SERIES)
    )
    train[5] = train[5][["level", "tone"]]
    KIIISeriesClassifier().fit(train, TRAIN[1]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    turned = [one.astype("Float64").assign(note="spare").iloc[:, ::-1] for one in test]
    expected = KIIISeriesClassifier().fit(*TRAIN).predict_proba(SERIES)
    np.testing.assert_array_equal(model.predict_proba(turned), expected)
    with pytest.raises(ValueError, match="Mend 'level'"):
        model.predict([test[0].rename(columns={"level": "height"})])
    with pytest.raises(ValueError, match="Channel 'level' of series 1 is wholly missing"):
        model.predict([test[0], test[1].assign(level=np.nan)])


def test_the_seed_settles_the_model(model):
    again, other = (KIIISeriesClassifier(random_state=s).fit(*TRAIN) for s in (0, 1))
    assert np.array_equal(again.predict_proba(SERIES), model.predict_proba(SERIES))
    assert not np.array_equal(other.network_.normals[0], model.network_.normals[0])


def test_repeated_series_change_nothing(model):
    twice = KIIISeriesClassifier().fit(TRAIN[0] * 2, np.tile(TRAIN[1], 2))
    np.testing.assert_array_equal(twice.predict_proba(SERIES), model.predict_proba(SERIES))


@pytest.mark.parametrize(
    "options", [{"params": {"b": 0.5}}, {"rest": -0.6}, {"dt": 0.5}, {"wiring": KIII(1).wiring}]
)
def test_the_network_is_the_users_choice(model, options):
    other = KIIISeriesClassifier(**options).fit(*TRAIN)
    assert (features(other, SERIES) - features(model, SERIES)).abs().max() > 0.1


def test_every_product_is_in_full_float32(model):
    with emulated_tf32(), torch.autocast("cpu"):
        again = KIIISeriesClassifier().fit(*TRAIN)
        found = again.predict_proba(SERIES), again.novelty(SERIES)
    np.testing.assert_array_equal(found[0], model.predict_proba(SERIES))
    np.testing.assert_array_equal(found[1], model.novelty(SERIES))


def test_cross_validation_takes_a_ragged_list():
    assert cross_val_score(KIIISeriesClassifier(), *TRAIN, cv=2).mean() > 0.9


def test_another_read_out_gets_the_same_features(model):
    other = KIIISeriesClassifier(RidgeClassifier()).fit(*TRAIN)
    expected = other.readout_.decision_function(
        model.network_.scale(features(model, SERIES)).numpy()
    )
    np.testing.assert_allclose(other.decision_function(SERIES), expected, atol=1e-4)


def test_very_short_flat_and_integer_series():
    X, y = np.array([[0, 1], [1, 0], [0, 0]] * 3, np.uint8), [0, 1, 2] * 3
    model = KIIISeriesClassifier().fit(X, y)
    assert model.score(X, y) == 1
    assert np.isfinite(model.predict_proba([[1], [1e308] * 50])).all()
    flat = KIIISeriesClassifier().fit(np.ones((4, 20, 2)), [0, 1, 0, 1])
    np.testing.assert_allclose(flat.predict_proba(np.ones((1, 9, 2))), 0.5, atol=0.01)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([], ValueError, "no series"),
        ([np.ones((0, 2))], ValueError, "has shape"),
        ([np.ones((5, 2)), np.ones((2, 5))], ValueError, "transpose"),
        (np.ones((5, 2)), ValueError, "goes in a list"),
        ([[[1, 2], [np.inf, 3]]], ValueError, "Channel 0 of series 0 is infinite at frame 1"),
        ([[[1, 2], *[[3, np.nan]] * 3]], ValueError, "NaN for 3 frames from frame 1"),
        (np.full((1, 3, 2), np.nan), ValueError, "wholly missing"),
        ([[["a", "b"]]], TypeError, "real numbers"),
        ("series.npz", TypeError, "X must be"),
    ],
)
def test_bad_series_are_named(model, X, error, message):
    with pytest.raises(error, match=message):
        model.predict(X)


def test_swapped_axes_are_noticed():
    with pytest.raises(ValueError, match="swapaxes"):
        KIIISeriesClassifier().fit(np.ones((2, 1, 50)), [0, 1])
    with pytest.warns(UserWarning, match="swapaxes"):
        KIIISeriesClassifier().fit(np.ones((2, 3, 50)), [0, 1])


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu(model):
    moved = copy.deepcopy(model).set_params(device="cuda")
    np.testing.assert_allclose(moved.predict_proba(SERIES), model.predict_proba(SERIES), atol=5e-3)
    np.testing.assert_allclose(moved.novelty(SERIES), model.novelty(SERIES), rtol=5e-3)
    fitted = KIIISeriesClassifier(device="cuda").fit(TRAIN[0][:30], TRAIN[1][:30])
    assert fitted.partial_fit(TRAIN[0][30:], TRAIN[1][30:]).score(SERIES, LABELS) == 1


@pytest.mark.parametrize("kind", [KIIISeriesClassifier, KIIISeriesRegressor, KIIISeriesTransformer])
def test_mps_is_refused_by_name(kind):
    with pytest.raises(ValueError, match="'mps' has no float64"):
        kind(device="mps").fit(SERIES, np.arange(len(SERIES)) % 2)
