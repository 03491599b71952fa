"""The estimators for tables and images."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dctn
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kiii_torch import KII, KIIIClassifier, KIIIParams, KIIIRegressor, KIIITransformer
from kiii_torch.estimators import ImageDCT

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
    model = KIIIClassifier(SVC()).fit(WINE, KINDS)
    for signals in model.encoder_(WINE):
        receptors = model.network_.network.receptors(signals)
        assert ((receptors > -1.2) & (receptors < 0)).float().mean() > 0.99


def test_the_three_steps_run_alone_and_make_the_whole():
    model = KIIIClassifier().fit(WINE, KINDS)
    features = model.network_(model.encoder_(WINE)).numpy()
    np.testing.assert_array_equal(model.readout_.predict_proba(features), model.predict_proba(WINE))


def test_the_features_are_the_mean_output_of_the_chosen_network():
    params, options = {"q": 4.0, "k": 2.0, "w_mg": -1.8}, {"rest": -1.0, "gain": 0.3}
    model = KIIITransformer(wiring=KII().wiring, params=params, max_step=0.5, **options).fit(WINE)
    receptors = 0.3 * model.encoder_(WINE)[0].float() - 1
    means = KII(13, params, dt=4.0).present(receptors, 16).mean(1).double()
    np.testing.assert_allclose(
        model.transform(WINE)[:, :13], model.network_.scales[0](means), atol=1e-4
    )


def test_a_grid_search_can_study_the_network():
    grid = {"rest": [-0.7, 0.1], "params": [KIIIParams(), {"a": 0.1}]}
    search = GridSearchCV(KIIIClassifier(), grid, cv=2, scoring="neg_log_loss").fit(WINE, KINDS)
    assert len(set(search.cv_results_["mean_test_score"])) == 4


def test_one_example_a_class_is_recalled_through_impulse_noise():
    rng = np.random.RandomState(0)
    X = (rng.uniform(0, 15, 72) + rng.normal(0, 3, (10, 72))).clip(0, 15)
    model = KIIIClassifier().fit(X, np.arange(10))
    assert model.predict_proba(X).max(1).min() > 0.8
    noisy = np.where(rng.rand(300, 72) < 0.6, rng.uniform(0, 15, (300, 72)), X.repeat(30, 0))
    nearest = np.abs(noisy[:, None] - X).sum(2).argmin(1)
    truth = np.arange(10).repeat(30)
    assert model.score(noisy, truth) > (nearest == truth).mean() - 0.03


def test_the_bypass_changes_the_features_and_nothing_else():
    real, control = (KIIIClassifier(SVC(), bypass=b).fit(WINE, KINDS) for b in (False, True))
    views = real.encoder_(WINE)
    torch.testing.assert_close(control.encoder_(WINE), views, rtol=0, atol=0)
    centred = [signals - signals.mean(0) for signals in views]
    unfiltered = torch.cat([x / x.square().mean().sqrt() for x in centred], 1)
    torch.testing.assert_close(control.network_(views), unfiltered, rtol=0, atol=1e-4)
    assert (real.network_(views) - unfiltered).abs().max() > 0.1


def test_every_feature_comes_out_of_the_network():
    """With the receptors disconnected, nothing of a row may reach the features."""
    options = {"params": {"k_pr": 0.0, "k_mr": 0.0}}
    assert np.ptp(KIIITransformer(**options).fit_transform(WINE), axis=0).max() == 0
    assert np.ptp(KIIITransformer(bypass=True, **options).fit_transform(WINE), axis=0).min() > 1
    assert np.ptp(KIIIClassifier(**options).fit(WINE, KINDS).predict_proba(WINE), 0).max() < 1e-9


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


def test_the_dct_step_names_its_columns():
    images = np.random.RandomState(0).rand(5, 12, 12)
    frame = make_pipeline(ImageDCT()).set_output(transform="pandas").fit_transform(images)
    assert frame.columns.tolist() == [f"imagedct{i}" for i in range(100)]
    model = KIIITransformer(image_shape=(12, 12)).fit(images.reshape(5, -1))
    np.testing.assert_array_equal(
        model.encoder_.preprocessing[0](torch.tensor(images).flatten(1)), frame
    )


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
        ({"gain": 0}, "gain must be"),
        ({"params": {"w_xy": 1}}, "no parameter 'w_xy'"),
        ({"wiring": KII().wiring}, "no value for k, q"),
        ({"device": "mps"}, "'mps' has no float64"),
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
