"""Hebbian assemblies complete patterns, and the per-class networks learn one odour at a time."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score

from kiii_torch import KIII, Hebbian, KIIIClassifier, SegmentSD


def random_odours(seed, count, size, channels):
    """Each odour and its first half, as (count, channels) masks. Odours may overlap."""
    order = torch.rand(count, channels, generator=torch.Generator().manual_seed(seed)).argsort()
    return order < size, order < size // 2


def stimuli(masks):
    return torch.where(masks, 0.7, -0.3)


def recall_auc(scores, odours, cues):
    """The AUC with which scores single out the missing half of each odour."""
    return np.mean([roc_auc_score(o[~c], s[~c]) for s, o, c in zip(scores, odours, cues)])


def recall(net, odours, cues):
    return recall_auc(SegmentSD()(net.present(stimuli(cues))), odours, cues)


def completion(seed, **learning):
    odours, cues = random_odours(seed, 4, 12, 64)
    net = KIII(64, plastic=True)
    Hebbian().fit(net, stimuli(odours), **learning)
    return recall(net, odours, cues)


@pytest.mark.parametrize("learning", [{}, {"epochs": 50}], ids=["default", "ten times as long"])
def test_half_a_pattern_recalls_the_rest(learning):
    assert min(completion(seed, **learning) for seed in range(5)) >= 0.95


def test_an_untrained_network_recalls_nothing():
    assert np.mean([completion(seed, epochs=0) for seed in range(5)]) < 0.6


def test_odours_taught_one_by_one_are_recalled_as_by_a_willshaw_matrix():
    odours, cues = random_odours(0, 24, 10, 96)
    willshaw = (odours.T.float() @ odours.float()).clamp(max=1)
    scores = []
    for rule in (Hebbian(), Hebbian(retain=False)):
        net = KIII(96, plastic=True)
        for odour in stimuli(odours).split(1):
            rule.fit(net, odour)
        scores.append(recall(net, odours, cues))
    assert scores[0] > recall_auc(cues.float() @ willshaw, odours, cues) - 0.01
    assert scores[1] < 0.8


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
