"""Saving and loading models."""

import json
import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC

from kiii_torch import Hebbian, KIIIClassifier, load
from kiii_torch.estimators import modelfile

FIXTURES = Path(__file__).with_name("fixtures")
MAKE = runpy.run_path(FIXTURES / "make.py")
EXAMPLES, outputs = MAKE["examples"](), MAKE["outputs"]
_, X, Y = EXAMPLES["table"]


@pytest.fixture
def path(tmp_path):
    KIIIClassifier().fit(X, Y).save(tmp_path / "model.kiii")
    return tmp_path / "model.kiii"


def rewrite(path, **changes):
    """Change the header, and keep the checksum true."""
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() | changes
    arrays = safetensors.numpy.load(path.read_bytes())
    header["sha256"] = modelfile._digest(header["description"], arrays)
    path.write_bytes(safetensors.numpy.save(arrays, header))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_model_gives_the_same_bits(name, tmp_path):
    model, samples, targets = EXAMPLES[name]
    model.fit(samples, targets).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(outputs(loaded, samples), outputs(model, samples))


@pytest.mark.parametrize("name", EXAMPLES)
def test_version_1_files_still_predict_as_they_did(name):
    model = load(FIXTURES / f"v1-{name}.kiii")
    found = outputs(model, np.array(model.metadata_["X"]))
    np.testing.assert_allclose(found, model.metadata_["outputs"], atol=5e-3)


@pytest.mark.parametrize("labels", [Y, Y.astype(object), Y == "7", np.arange(30, dtype="u1") % 3])
def test_names_labels_and_metadata_survive(labels, tmp_path):
    frame, metadata = pd.DataFrame(X, columns=["01", "a,b", "µ", ""]), {"target": ["é", None]}
    model = KIIIClassifier(random_state=np.random.RandomState(0)).fit(frame, labels)
    model.save(tmp_path / "first", metadata)
    load(tmp_path / "first").save(tmp_path / "second")
    loaded = load(tmp_path / "second")
    for name in ("classes_", "feature_names_in_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)
    assert loaded.metadata_ == metadata


def test_a_loaded_paper_classifier_goes_on_learning(tmp_path):
    model = KIIIClassifier.paper(hebbian=Hebbian(growth=1.1)).fit(X[:20], Y[:20])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").partial_fit(X[20:], Y[20:])
    expected = model.partial_fit(X[20:], Y[20:]).predict_proba(X)
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)


def test_a_model_from_a_gpu_loads_on_the_cpu(path):
    load(path).set_params(device="cuda:7").save(path)
    assert load(path).score(X, Y) > 0.9


def test_what_cannot_be_saved_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="holds a SVC: a model file is data only"):
        KIIIClassifier(SVC()).fit(X, Y).save(path)
    with pytest.raises(NotFittedError):
        KIIIClassifier().save(path)
    with pytest.raises(TypeError, match="JSON"):
        load(path).save(path, {"a set": {1}})

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        load(path).save(path, {"new": True})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_file_is_named(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"model\.kiii is truncated"):
        load(path)


def test_a_flipped_bit_is_noticed(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "2"}, "version 2, which is newer"),
        ({"format": "pt"}, "not a kiii_torch model file"),
        ({"description": json.dumps({"model": {"class": "SVC", "arguments": {}}})}, "SVC"),
    ],
)
def test_other_files_are_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        load(tmp_path / "nothing")
