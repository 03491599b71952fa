"""Hebbian assemblies complete patterns, and the per-class networks learn one odour at a time."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score

from kiii_torch import KIII, Hebbian, KIIIClassifier, SegmentSD

CHANNELS = 64


def stimuli(patterns):
    return torch.full((len(patterns), CHANNELS), -0.3).scatter(1, patterns, 0.7)


def completion(seed, **learning):
    """The AUC with which activity singles out the missing half of each of four patterns."""
    generator = torch.Generator().manual_seed(seed)
    patterns = torch.rand(4, CHANNELS, generator=generator).argsort()[:, :12]  # They may overlap.
    net = KIII(CHANNELS, plastic=True)
    Hebbian().fit(net, stimuli(patterns), **learning)
    cues = stimuli(patterns[:, :6])
    uncued, members = cues < 0, stimuli(patterns) > 0
    activity = SegmentSD()(net.present(cues))
    return np.mean([roc_auc_score(m[u], a[u]) for m, a, u in zip(members, activity, uncued)])


@pytest.mark.parametrize("learning", [{}, {"epochs": 50}], ids=["default", "ten times as long"])
def test_half_a_pattern_recalls_the_rest(learning):
    assert min(completion(seed, **learning) for seed in range(5)) >= 0.95


def test_an_untrained_network_recalls_nothing():
    assert np.mean([completion(seed, epochs=0) for seed in range(5)]) < 0.6


@pytest.mark.parametrize("method", ["sd", "cepstrum", "cepstrum_svm"])
def test_a_new_odour_needs_no_old_data_and_changes_no_old_network(method):
    X, codes = load_iris(return_X_y=True)
    y = np.array(["rose", "a new and longer name", "tea"])[codes]
    old = codes != 1
    model = KIIIClassifier.paper(method).fit(X[old], y[old].tolist())
    before = {label: model.network(label).lateral for label in model.classes_}
    model.partial_fit(X[~old], y[~old])
    assert model.classes_.tolist() == sorted(set(y))
    assert all(torch.equal(model.network(label).lateral, w) for label, w in before.items())
    assert np.array_equal(model.predict(X), KIIIClassifier.paper(method).fit(X, y).predict(X))


def test_odours_can_come_one_by_one_and_again():
    X, y = load_iris(return_X_y=True)
    model = KIIIClassifier.paper().partial_fit(X[:50], y[:50])
    assert model.predict_proba(X[:2]).tolist() == [[1], [1]]
    for rows in (slice(50, 75), slice(100, 150), slice(75, 100)):
        model.partial_fit(X[rows], y[rows])
    assert [odour.count for odour in model.odours_] == [50, 50, 50]
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="Mix of label input types"):
        model.partial_fit(X[:2], ["a", "b"])
