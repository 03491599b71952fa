"""The scores that the commands print are those of the models that they name."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from commands import run
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kiii_torch import KIIIClassifier, load
from kiii_torch.cli import scoring

# The classes overlap and differ in size, and the columns differ in scale.
Y = np.random.default_rng(0).choice(3, 120, p=[0.6, 0.25, 0.15])
X = (np.random.default_rng(1).normal(size=(120, 3)) + np.eye(3)[Y] * 1.2) * [1, 1000, 0.01]


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", X=X, y=Y)


def test_fit_compares_the_model_its_bypass_and_a_standardised_svm(monkeypatch):
    bypasses, fit = [], KIIIClassifier.fit
    monkeypatch.setattr(
        KIIIClassifier, "fit", lambda m, *data: bypasses.append(m.bypass) or fit(m, *data)
    )
    report = run("fit data.npz --folds 2 --seed 3")
    assert sorted(bypasses) == [False] * 3 + [True] * 2
    models = {
        "KIII": KIIIClassifier(random_state=3),
        "KIII bypassed": KIIIClassifier(random_state=3, bypass=True),
        "RBF SVM": make_pipeline(StandardScaler(), SVC()),
    }
    for name, model in models.items():
        predicted = cross_val_predict(
            model, X, Y, cv=StratifiedKFold(2, shuffle=True, random_state=3)
        )
        assert re.search(rf"{name} +{np.mean(predicted == Y):.1%}", report), name


def test_fit_passes_its_seed_and_its_false_alarm_rate_to_the_model():
    run("fit data.npz --folds 0 --seed 3 --false_alarms 0.2")
    model = load("model.kiii")
    assert (model.random_state, model.false_alarms) == (3, 0.2)


def test_groups_stay_whole_when_only_a_sample_is_scored(monkeypatch):
    """The rows of a group are near copies and its label is random, so only a leak scores well."""
    monkeypatch.setattr(scoring, "_SAMPLES", 200)
    random, groups = np.random.default_rng(0), np.arange(600) % 40
    rows = random.normal(size=(40, 6))[groups] + 0.01 * random.normal(size=(600, 6))
    np.savez("groups.npz", X=rows, y=groups % 2, groups=groups)
    report = run("fit groups.npz --folds 2")
    assert "on 200 of the 600 samples" in report
    assert float(re.search(r"KIII +([\d.]+)%", report)[1]) < 75


def test_evaluate_weights_the_classes_equally_in_the_balanced_accuracy():
    model = KIIIClassifier().fit(X[::2], Y[::2])
    model.save("model.kiii")
    run("evaluate model.kiii data.npz --json scores.json")
    scores = json.loads(Path("scores.json").read_text())
    expected = balanced_accuracy_score(Y, model.predict(X))
    assert scores["balanced_accuracy"] == pytest.approx(expected)
    assert scores["accuracy"] != pytest.approx(expected)
