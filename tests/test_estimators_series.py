"""The classifier for series."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score

from kiii_torch import KIIISeriesClassifier
from kiii_torch.estimators import network, streaming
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
    return replace(model.network_, scale=None)(model.encoder_(recordings(X)))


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
    X, y = np.random.RandomState(0).randn(4, 901), [0, 1, 0, 1]
    model = KIIISeriesClassifier().fit(X, y)
    assert {planes.hop for planes in model.network_.planes} == {1, 2, 3}
    whole = features(model, X)
    monkeypatch.setattr(streaming, "_RUN_VALUES", 24 * 101)
    monkeypatch.setattr(streaming, "_TILE_VALUES", 4000)
    torch.testing.assert_close(features(model, X), whole, atol=5e-3, rtol=0)


def test_every_feature_comes_out_of_the_network(model, monkeypatch):
    monkeypatch.setattr(network.Network, "stream", lambda self, x, *rest: (x * 0, None))
    probabilities = model.predict_proba([one[:40] for one in SERIES])
    assert np.ptp(probabilities, axis=0).max() < 1e-6


def test_the_seed_settles_the_model(model):
    again, other = (KIIISeriesClassifier(random_state=s).fit(*TRAIN) for s in (0, 1))
    assert np.array_equal(again.predict_proba(SERIES), model.predict_proba(SERIES))
    assert not np.array_equal(other.encoder_.banks[0].taps, model.encoder_.banks[0].taps)


def test_repeated_series_change_nothing(model):
    twice = KIIISeriesClassifier().fit(TRAIN[0] * 2, np.tile(TRAIN[1], 2))
    np.testing.assert_array_equal(twice.predict_proba(SERIES), model.predict_proba(SERIES))


@pytest.mark.parametrize("options", [{"params": {"b": 0.5}}, {"rest": -0.6}, {"dt": 1.0}])
def test_the_network_is_the_users_choice(model, options):
    other = KIIISeriesClassifier(**options).fit(*TRAIN)
    assert (features(other, SERIES) - features(model, SERIES)).abs().max() > 0.1


def test_every_product_is_in_full_float32(model, monkeypatch):
    settings, count = [], streaming._count_above
    expected = model.predict_proba(SERIES)

    def spy(*given):
        settings.append(torch.get_float32_matmul_precision())
        count(*given)

    monkeypatch.setattr(streaming, "_count_above", spy)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            found = KIIISeriesClassifier().fit(*TRAIN).predict_proba(SERIES)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(settings) == {"highest"}
    np.testing.assert_array_equal(found, expected)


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
        ([[[1, 2], [np.nan, np.nan], [3, 4]]], ValueError, "frame 1, channel 0"),
        ([[[1, 2], [3, np.nan]]], ValueError, "frame 1, channel 1"),
        (np.full((1, 3, 2), np.nan), ValueError, "NaN"),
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
def test_cuda_agrees_with_the_cpu():
    assert KIIISeriesClassifier(device="cuda").fit(*TRAIN).score(SERIES, LABELS) == 1
