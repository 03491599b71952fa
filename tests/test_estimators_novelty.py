"""Novelty, its threshold, and the class Gaussians behind both."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris, make_blobs
from sklearn.svm import SVC

from kiii_torch import KIIIClassifier
from kiii_torch.estimators import Kernel
from kiii_torch.estimators.novelty import ClassGaussians
from kiii_torch.estimators.tensors import group_means


def gaussians(rows, columns):
    x, groups = make_blobs(rows, columns, centers=3, center_box=(-1, 1), random_state=0)
    parts = torch.tensor(x), torch.tensor(groups), torch.ones(rows, dtype=torch.float64)
    return ClassGaussians.fit(Kernel("linear"), *parts, largest=np.inf), *parts


def mahalanobis(x, rows, groups, freedom, floor):
    means = group_means(rows, groups)
    residuals, offsets = rows - means[groups], x[:, None] - means
    inverse = (residuals.T @ residuals / freedom + floor * torch.eye(x.shape[1])).inverse()
    return (offsets @ inverse * offsets).mean(2).amin(1).sqrt()


@pytest.mark.parametrize("columns", [4, 50])
def test_the_distances_and_the_threshold_equal_those_of_explicit_refits(columns):
    model, x, groups, weights = gaussians(30, columns)
    shared = 27, 0.3 * np.square(model.factor).sum() / min(27, columns)
    torch.testing.assert_close(model(2 * x), mahalanobis(2 * x, x, groups, *shared))
    others = ~torch.eye(30, dtype=torch.bool)
    left_out = torch.cat([mahalanobis(x[~k], x[k], groups[k], *shared) for k in others]).sort()[0]
    for rate, rank in (0, 30), (0.1, 28), (0.5, 16):
        assert model.threshold(x, groups, weights, rate) == pytest.approx(
            float(left_out[rank - 1]), 1e-5
        )


def test_pseudo_samples_have_the_same_means_and_covariance():
    model = gaussians(30, 50)[0]
    x, groups, weights = map(torch.tensor, model.pseudo_samples(np.random.RandomState(0)))
    again = ClassGaussians.fit(model.kernel, x, groups, weights, np.inf)
    np.testing.assert_allclose(again.means, model.means, atol=1e-9)
    np.testing.assert_allclose(
        again.factor.T @ again.factor, model.factor.T @ model.factor, atol=1e-9
    )


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_false_alarms_come_at_the_stated_rate(rate):
    X, y = make_blobs(3600, 8, centers=4, cluster_std=3, random_state=0)
    model = KIIIClassifier(false_alarms=rate).fit(X[:600], y[:600])
    found = np.mean(model.novelty(X[600:]) > model.novelty_threshold_)
    assert abs(found - rate) < 3 * np.sqrt(rate * (1 - rate) * (1 / 600 + 1 / 3000))


@pytest.mark.parametrize("readout", [None, SVC()])
def test_an_unseen_species_and_other_units_are_novel(readout):
    X, y = load_iris(return_X_y=True)
    model = KIIIClassifier(readout).fit(X[50:], y[50:])
    assert model.novelty(np.vstack([X[:50], 100 * X])).min() > model.novelty_threshold_


def test_an_impossible_rate_is_refused():
    with pytest.raises(ValueError, match="false_alarms"):
        KIIIClassifier(false_alarms=5).fit(*load_iris(return_X_y=True))
