"""The estimators for tables and images."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dctn
from sklearn.datasets import load_digits, load_wine, make_classification, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kiii_torch import KIIIClassifier, KIIIRegressor, KIIITransformer
from kiii_torch.estimators import ImageDCT, readout
from kiii_torch.estimators.circuit import Response
from kiii_torch.estimators.ridge import Equations, Kernel, leave_one_out
from kiii_torch.estimators.steps import through
from kiii_torch.estimators.svm import SVM

WINE, KINDS = load_wine(return_X_y=True)


def held_out(model, X, y):
    return model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])


def wine_probabilities(X, **options):
    return KIIIClassifier(**options).fit(X[::2], KINDS[::2]).predict_proba(X[1::2])


@parametrize_with_checks([KIIIClassifier(), KIIIRegressor(), KIIITransformer()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_probabilities_are_sharp_and_right():
    assert log_loss(KINDS[1::2], wine_probabilities(WINE)) < 0.15


@settings(max_examples=8)
@given(st.lists(st.integers(-200, 200), min_size=13, max_size=13))
def test_units_do_not_matter(powers):
    scaled = wine_probabilities(WINE * 10.0 ** np.array(powers))
    np.testing.assert_allclose(scaled, wine_probabilities(WINE), atol=1e-3)


def test_outliers_offsets_and_constant_columns_do_little_harm():
    X = np.column_stack([WINE + 1e6, np.full(len(WINE), 7.0), np.zeros(len(WINE))])
    X[2 * np.arange(13), np.arange(13)] = 1e300
    X[1, 0], X[3, -1] = -1e308, 5
    assert held_out(KIIIClassifier(), X, KINDS) > 0.95


def test_the_receptors_stay_in_the_damped_range():
    for steps in KIIIClassifier().fit(WINE, KINDS).views_:
        at = [isinstance(step, Response) for step in steps].index(True)
        receptors = steps[at].circuit.receptors(through(steps[:at], torch.tensor(WINE)))
        assert ((receptors > -1.2) & (receptors < 0)).float().mean() > 0.99


def test_the_bypass_changes_the_features_and_nothing_else():
    real, control = (KIIITransformer(bypass=b).fit_transform(WINE) for b in (False, True))
    assert real.shape == control.shape
    assert np.abs(real - control).max() > 0.01


@pytest.mark.parametrize(
    "X", [np.ones((6, 3)), np.eye(2), np.eye(6, 500), np.eye(6, dtype=bool), np.eye(6, dtype="f2")]
)
def test_degenerate_tables_give_probabilities(X):
    probabilities = KIIIClassifier().fit(X, np.arange(len(X)) % 2).predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(1), 1)


def test_a_wide_table_is_not_mistaken_for_an_easy_one():
    X, y = np.random.RandomState(0).randn(120, 100), np.arange(120) // 2 % 2
    assert KIIIClassifier().fit(X[::2], y[::2]).predict_proba(X[1::2]).max(1).mean() < 0.7


def test_data_frames_text_labels_and_grid_search():
    frame = pd.DataFrame(WINE, columns=[f"sensor {i}" for i in range(13)])
    labels = np.array(["007", "7", "é"])[KINDS]
    grid = {"readout": [None, LogisticRegression()]}
    search = GridSearchCV(KIIIClassifier(), grid, cv=2, n_jobs=2).fit(frame, labels)
    assert search.cv_results_["mean_test_score"].min() > 0.9
    assert search.classes_.tolist() == ["007", "7", "é"]
    with pytest.raises(ValueError, match="feature names"):
        search.predict(frame[frame.columns[::-1]])


def test_a_read_out_lends_its_own_methods():
    model = KIIIClassifier(SVC()).fit(WINE, KINDS)
    assert not hasattr(model, "predict_proba")
    assert np.array_equal(model.decision_function(WINE).argmax(1), model.predict(WINE))


def test_several_concentrations_in_their_own_units():
    X, y = make_friedman1(400, 5, random_state=0)
    assert held_out(KIIIRegressor(), X, np.column_stack([y * 1e-9, X[:, 0] * 1e9])) > 0.97


def test_more_rows_than_centres_are_all_learned_from(monkeypatch):
    X, y = make_classification(3000, 6, n_informative=5, n_redundant=0, random_state=0)
    for name, value in {"TRIAL_ROWS": 60, "_MOST_CENTRES": 100, "BLOCK": 256}.items():
        monkeypatch.setattr(readout, name, value)
    seen, add = [], Equations.add
    monkeypatch.setattr(Equations, "add", lambda *given: seen.append(len(given[1])) or add(*given))
    model = KIIIClassifier()
    assert held_out(model, X, y) > 0.9
    assert {len(expert.centres) for expert in model.readout_.experts} == {100}
    assert (max(seen), sum(seen)) == (256, 1400 * len(model.readout_.experts))


def test_rows_added_in_blocks_give_nystroms_solution():
    x, y, kernel = torch.randn(50, 3).double(), torch.randn(50, 2).double(), Kernel("laplace", 1)
    equations = Equations(kernel, 0.1, x[:10], y[:10])
    for rows in (slice(10, 35), slice(35, 50)):
        equations.add(x[rows], y[rows])
    gram = kernel(x, x[:10])
    expected = torch.linalg.solve(gram.T @ gram + 0.1 * gram[:10], gram.T @ y)
    torch.testing.assert_close(equations.solve(), expected)


def test_leave_one_out_errors_are_those_of_refitting():
    x, y, kernel = torch.randn(12, 3).double(), torch.randn(12, 2).double(), Kernel("laplace", 1)
    trial = leave_one_out(kernel(x, x), y)
    weights = Equations(kernel, trial.penalty, x[1:], y[1:]).solve()
    torch.testing.assert_close(trial.errors[:1], y[:1] - kernel(x[:1], x[1:]) @ weights)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_stored_svm_predicts_as_scikit_learn_does(classes):
    X, y = WINE[classes > KINDS, :3], KINDS[classes > KINDS]
    expected = make_pipeline(StandardScaler(), SVC()).fit(X, y).predict(X)
    assert np.array_equal(SVM.fit(X, y)[0](X).argmax(1), expected)


@pytest.mark.parametrize(
    "move",
    [
        lambda x: np.roll(x, 5, 1),
        lambda x: np.rot90(x.reshape(-1, 8, 8), axes=(1, 2)).reshape(-1, 64),
        lambda x: x[:, np.random.RandomState(0).permutation(64)],
    ],
    ids=["cyclic shift", "quarter turn", "any permutation"],
)
def test_the_pooled_read_out_is_invariant(move):
    X, y = (part[:60] for part in load_digits(return_X_y=True))
    features = KIIITransformer(invariant=True, duration=50).fit(X).transform
    probabilities = KIIIClassifier(invariant=True, duration=50).fit(X, y).predict_proba
    for read in (features, probabilities):
        np.testing.assert_allclose(read(move(X)), read(X), rtol=0, atol=1e-9)
        assert np.abs(read(X)[0] - read(X)[1]).max() > 0.01


def test_images_as_rows_and_in_a_pipeline():
    X, y = (part[:400] for part in load_digits(return_X_y=True))
    assert held_out(KIIIClassifier(image_shape=(8, 8)), X / 16, y) > 0.93
    assert held_out(make_pipeline(ImageDCT(6), KIIIClassifier()), X.reshape(-1, 8, 8), y) > 0.93


def test_both_front_ends_are_the_dct():
    from torchvision.transforms import v2

    from kiii_torch.estimators import DCTTransform

    pixels = np.random.RandomState(0).randint(256, size=(9, 7, 3), dtype=np.uint8)
    colours_first = np.moveaxis(pixels, 2, 0) / 255
    expected = dctn(colours_first, axes=(1, 2), norm="ortho")[:, :4, :4].ravel()
    np.testing.assert_allclose(ImageDCT(4).transform([colours_first])[0], expected, atol=1e-12)
    for steps in ([], [v2.ToImage()]):
        vector, label = v2.Compose([*steps, DCTTransform(4)])(Image.fromarray(pixels), 3)
        np.testing.assert_allclose(vector, expected, atol=1e-5)
        assert label == 3
    with pytest.raises(ValueError, match="colours last"):
        ImageDCT().transform([pixels])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_shape": (4, 4)}, "does not fit rows of 13"),
        ({"image_shape": 13}, "height, width"),
        ({"image_shape": (1, 13), "invariant": True}, "Leave out image_shape"),
        ({"duration": 0}, "duration must be"),
        ({"device": "abacus"}, "Cannot use device"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KIIIClassifier(**options).fit(WINE, KINDS)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu():
    on_gpu = wine_probabilities(WINE, device="cuda")
    np.testing.assert_allclose(on_gpu, wine_probabilities(WINE), atol=1e-2)
