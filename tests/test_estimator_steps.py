"""Each step and option of the estimators has the effect that it is there for."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from kiii_torch import (
    Hebbian,
    KIIIClassifier,
    KIIISeriesClassifier,
    KIIISeriesTransformer,
    KIIITransformer,
    PaperClassifier,
)
from kiii_torch.iris import reproduce

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(200, 30))
CLASSES = np.arange(200) % 2
SERIES = RANDOM.normal(size=(12, 40, 3))


def separation(signals, y):
    """For each channel, the distance between the two classes' means."""
    return np.abs(np.asarray(signals[y == 0].mean(0) - signals[y == 1].mean(0)))


def test_the_bypass_keeps_the_encoder_and_passes_its_signals_on():
    X = load_wine().data
    real, control = (KIIITransformer(bypass=bypass).fit(X) for bypass in (False, True))
    views = control.encoder_(X)
    torch.testing.assert_close(real.encoder_(X), views, rtol=0, atol=0)

    def largest_nonlinearity(model):
        pairs = zip(model.transform(X).T, torch.cat(views, 1).numpy().T)
        return max(1 - np.corrcoef(*pair)[0, 1] for pair in pairs if np.ptp(pair[1]))

    assert largest_nonlinearity(control) < 1e-8
    assert largest_nonlinearity(real) > 1e-3


def views_of(X, y):
    """All views of a classifier's encoder. With the built-in read-out, it would drop some."""
    return KIIIClassifier(LogisticRegression(), bypass=True).fit(X, y).encoder_(X)


def test_one_view_weights_the_columns_by_their_relevance():
    X = NOISE[:, :4] + 4 * CLASSES[:, None] * [1, 0, 0, 0]
    informative, *others = views_of(X, CLASSES)[1].var(0).view(4, -1).sum(1)
    assert informative > 10 * max(others)


def test_one_view_magnifies_the_direction_in_which_the_classes_are_narrow():
    X = NOISE[:, :2] * [0.05, 1] + CLASSES[:, None] * [1, 0]
    narrow, wide = views_of(X, CLASSES)[2].std(0)
    assert narrow > 3 * wide


def test_the_supervised_views_of_a_wide_table_do_not_leak_its_labels():
    """On noise, leaked labels would make the read-out confident and then wrong."""
    X = np.random.default_rng(1).normal(size=(240, 60))
    confidence = [
        KIIIClassifier().fit(part, CLASSES[:40]).predict_proba(X[:40]).max(1).mean()
        for part in np.split(X[40:], 5)
    ]
    assert np.mean(confidence) < 0.63  # With the leak, it is about 0.7.


def test_the_papers_classifier_follows_a_given_rule_for_the_given_epochs():
    X, y = (part[::10] for part in load_iris(return_X_y=True))
    rule = Hebbian(growth=1.1, habituation=0.99, bias=100.0, mode="batch")  # No channel is active.
    model = PaperClassifier("sd", hebbian=rule, epochs=3, duration=50).fit(X, y)
    expected = 2.5 / 3 * 0.99**3 * (1 - torch.eye(4))
    torch.testing.assert_close(model.network(0).lateral, expected)


def test_the_iris_protocol_never_trains_on_its_test_flowers(monkeypatch):
    sizes, fit = set(), PaperClassifier.fit
    monkeypatch.setattr(PaperClassifier, "fit", lambda m, X, y: sizes.add(len(X)) or fit(m, X, y))
    reproduce(repeats=1)
    assert sizes == {120}


def test_a_series_of_weight_zero_is_left_out():
    weights = np.arange(12) < 8
    weighted = KIIISeriesClassifier().fit(SERIES, CLASSES[:12], sample_weight=weights)
    shortened = KIIISeriesClassifier().fit(SERIES[:8], CLASSES[:8])
    np.testing.assert_allclose(weighted.predict_proba(SERIES), shortened.predict_proba(SERIES))


def test_each_unit_resonates_in_proportion_to_its_speed():
    network = KIIISeriesTransformer().fit(SERIES).network_.network
    pulse = torch.eye(200, 1).expand(1, -1, 2) / 100
    [output, *_], _ = network.stream(pulse, 1.0, (0.4, 0.1), None)
    fast, slow = 0.5 + output[0].argmax(0)
    assert slow / fast == pytest.approx(4, rel=0.15)


def test_positive_channels_are_compared_by_their_ratios():
    """After the logarithm, a common factor is an offset, which the units on differences ignore."""
    series = np.exp(SERIES[:, :1] + 0.05 * SERIES)
    model = KIIISeriesTransformer().fit(series)
    changes = np.abs(model.transform(1.5 * series) - model.transform(series)).mean(0)
    assert np.mean(changes < 0.15) > 0.4  # Without the logarithm, it is about a fifth.


def test_some_features_of_a_series_ignore_its_amplitude():
    series = SERIES[:, :, 0]
    model = KIIISeriesTransformer().fit(series)
    changes = np.abs(model.transform(series / 2) - model.transform(series)).mean(0)
    assert np.mean(changes < 0.05) > 0.1


def test_a_fit_that_fails_leaves_no_part_of_the_earlier_model():
    model = KIIIClassifier().fit(NOISE[:20, :3], CLASSES[:20])
    with pytest.raises(ValueError, match="one class"):
        model.fit(NOISE[:20, :3], np.zeros(20, int))
    with pytest.raises(NotFittedError):
        model.predict(NOISE[:20, :3])
