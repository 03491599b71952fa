"""The paper's classifier."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kiii_torch import CepstralPeaks, Cepstrum, PaperClassifier, load
from kiii_torch.estimators.paper import RULES
from kiii_torch.estimators.svm import SVM

ORDER = np.random.RandomState(0).permutation(150)[:90]
X, Y = (part[ORDER] for part in load_iris(return_X_y=True))


@parametrize_with_checks([PaperClassifier(method) for method in RULES])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", RULES)
def test_chunks_equal_one_fit(method):
    model = PaperClassifier(method)
    for rows in np.split(np.arange(90), [1, 20, 55]):
        model.partial_fit(X[rows], Y[rows])
    whole = PaperClassifier(method).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


def test_without_its_rows_a_class_keeps_its_network_and_moves_its_centre(tmp_path):
    PaperClassifier("cepstrum").fit(X[:40], Y[:40]).save(tmp_path / "model")
    before, model = load(tmp_path / "model"), load(tmp_path / "model").partial_fit(X[40:], Y[40:])
    net, odour = model.network(1), model.odours_[1]
    assert torch.equal(net.lateral, before.network(1).lateral)
    centre = Cepstrum()(net.present(torch.tensor(X[Y == 1]).float())).mean(0).flatten()
    np.testing.assert_allclose(odour.total / odour.count, centre, atol=1e-3)


def test_the_seed_orders_the_presentations():
    weights = [PaperClassifier("sd", random_state=s).fit(X, Y).network(0).lateral for s in range(6)]
    assert torch.equal(weights[0], PaperClassifier("sd").fit(X, Y).network(0).lateral)
    assert not all(torch.equal(weights[0], other) for other in weights[1:])


@pytest.mark.parametrize(
    ("options", "layer"),
    [({"cepstrum": "idft"}, Cepstrum("idft")), ({"peaks": True}, CepstralPeaks())],
)
def test_the_other_features_of_the_paper(options, layer):
    model = PaperClassifier("cepstrum", epochs=0, **options).fit(X, Y)
    features = layer(model.network(0).present(torch.tensor(X).float())).flatten(1).numpy()
    assert np.array_equal(model.predict(X), NearestCentroid().fit(features, Y).predict(features))


@pytest.mark.parametrize(
    ("method", "plain"),
    [("cepstrum", NearestCentroid()), ("cepstrum_svm", make_pipeline(StandardScaler(), SVC()))],
)
def test_bypassed_it_is_its_read_out_on_the_columns(method, plain):
    found = PaperClassifier(method, bypass=True).fit(X, Y).predict(X)
    assert np.array_equal(found, plain.fit(X, Y).predict(X))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_stored_svm_predicts_as_scikit_learn_does(classes):
    x, y = X[classes > Y, :2], Y[classes > Y]
    expected = make_pipeline(StandardScaler(), SVC()).fit(x, y).predict(x)
    assert np.array_equal(SVM.fit(x, y)(x).argmax(1), expected)
