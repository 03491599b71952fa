"""The read-out, and the handling of weights and repeated rows."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kiii_torch import KIIIClassifier, load
from kiii_torch.estimators import (
    Kernel,
    ReadoutClassifier,
    ReadoutRegressor,
    readout,
    tables,
    tuning,
)
from kiii_torch.estimators.ridge import NormalEquations
from kiii_torch.estimators.tuning import leave_one_out

X, Y = make_classification(1300, 10, n_informative=5, flip_y=0.3, random_state=0)


@parametrize_with_checks([ReadoutClassifier(), ReadoutRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_alone_it_fits_a_smooth_function_and_can_be_saved(tmp_path):
    x = np.random.RandomState(0).uniform(-300, 300, (400, 2))
    y = np.sin(x[:, 0] / 100) * x[:, 1]
    x += 1e11  # An offset must not swamp the distances.
    ReadoutRegressor().fit(x[:200], y[:200]).save(tmp_path / "model")
    assert load(tmp_path / "model").score(x[200:], y[200:]) > 0.999


@pytest.mark.parametrize("kind", [KIIIClassifier, ReadoutClassifier])
def test_copies_of_rows_do_not_raise_the_confidence(kind):
    once, twice = (kind().fit(X[:200].repeat(k, 0), Y[:200].repeat(k)) for k in (1, 2))
    np.testing.assert_array_equal(twice.predict_proba(X[300:]), once.predict_proba(X[300:]))
    drawn = np.random.RandomState(0).randint(300, size=600)
    model = kind().fit(X[drawn], Y[drawn])
    assert model.predict_proba(X[300:]).max(1).mean() < model.score(X[300:], Y[300:]) + 0.05


@pytest.mark.parametrize("extra", [[0], [0, 0, 0], [0, 1]])
def test_lone_examples_are_recalled_beside_larger_classes(extra):
    rng, labels = np.random.RandomState(0), np.r_[range(8), extra]
    means = rng.randn(8, 12)
    model = KIIIClassifier().fit(means[labels] + 0.1 * rng.randn(len(labels), 12), labels)
    assert model.predict_proba(means).diagonal().min() > 0.5


def test_class_weights_go_by_label():
    labels = np.array(["007", "7"])[Y[:100]]
    model = KIIIClassifier(class_weight={"007": 1000.0}).fit(X[:100], labels)
    assert (model.predict(X[100:]) == "007").mean() > 0.7
    with pytest.raises(ValueError, match="class_weight names"):
        KIIIClassifier(class_weight={7: 2.0}).fit(X[:100], labels)


def test_rows_that_coincide_by_chance_still_count():
    bits = np.random.RandomState(0).randint(2, size=(200, 3))
    parity = bits.sum(1) % 2
    assert KIIIClassifier().fit(bits, parity).predict_proba(bits)[range(200), parity].min() > 0.9


@pytest.mark.parametrize("other", [None, LogisticRegression()])
def test_balanced_class_weights_find_the_rare_class(other):
    rows = np.r_[np.flatnonzero(Y[:600] == 0), np.flatnonzero(Y[:600] == 1)[:30]]
    plain, balanced = (
        recall_score(Y[600:], model.fit(X[rows], Y[rows]).predict(X[600:]))
        for model in (KIIIClassifier(other), KIIIClassifier(other, class_weight="balanced"))
    )
    assert balanced > plain + 0.2


def test_rows_beyond_the_sample_are_all_learned_from_in_blocks(monkeypatch):
    x, y = make_classification(1600, 6, n_informative=5, n_redundant=0, random_state=0)
    monkeypatch.setattr(tables, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(readout, "BLOCK", 128)
    seen, add = [], NormalEquations.add
    monkeypatch.setattr(NormalEquations, "add", lambda *x: seen.append(len(x[1])) or add(*x))
    model = KIIIClassifier().fit(x[:700], y[:700])
    assert model.score(x[700:], y[700:]) > 0.9
    assert (max(seen), sum(seen)) == (128, 700 * len(model.readout_.regressions_))


def test_the_effort_follows_the_overlap_of_the_classes(monkeypatch):
    def effort(spread):
        x, y = make_blobs(1200, 6, centers=3, cluster_std=spread, random_state=0)
        rows = []
        monkeypatch.setattr(
            tuning, "leave_one_out", lambda *x: rows.append(len(x[1])) or leave_one_out(*x)
        )
        model = KIIIClassifier().fit(x[:600], y[:600])
        ideal = LogisticRegression().fit(x[:600], y[:600]).score(x[600:], y[600:])
        assert model.score(x[600:], y[600:]) > ideal - 0.03
        return np.array([max(rows), len(model.readout_.regressions_[0].centres)])

    assert (2 * effort(spread=1) < effort(spread=9)).all()


def test_linear_and_other_kernels_can_be_blended():
    x = np.random.RandomState(0).randn(1400, 8)
    y = x.sum(1) + np.sin(3 * x[:, 0])
    model = ReadoutRegressor([Kernel("linear"), Kernel("gauss", 3.0)]).fit(x[:700], y[:700])
    assert [term.kernel.shape for term in model.regressions_][:1] == ["linear"]
    assert model.score(x[700:], y[700:]) > 0.9


def test_weighted_rows_added_in_blocks_give_nystroms_solution():
    x, y, kernel = torch.randn(400, 3).double(), torch.randn(400, 2).double(), Kernel("laplace", 1)
    weights, equations = torch.rand(400).double(), NormalEquations(kernel, 0.1, x[:300], x[:5])
    for rows in (slice(0, 35), slice(35, 400)):
        equations.add(x[rows], y[rows], weights[rows])
    gram = kernel(x, x[:300])
    expected = torch.linalg.solve(gram.T * weights @ gram + 0.1 * gram[:300], gram.T * weights @ y)
    torch.testing.assert_close(gram @ equations.solve(), gram @ expected, atol=1e-3, rtol=0)


def test_leave_one_out_errors_are_those_of_refitting_with_an_intercept():
    x, weights = torch.randn(40, 3).double(), torch.rand(40).double() + 0.5
    y, gram = x[:, :2].sin() + 0.3 * torch.randn(40, 2), Kernel("gauss", 1)(x, x)
    y -= weights @ y / weights.sum()
    penalty, errors = leave_one_out(gram, y, weights, np.ones(40, bool))
    gram += 1e6  # This leaves the intercept free.
    solution = torch.linalg.solve(gram[1:, 1:] + torch.diag(penalty / weights[1:]), y[1:])
    torch.testing.assert_close(errors[0], y[0] - gram[0, 1:] @ solution, atol=2e-3, rtol=0)
