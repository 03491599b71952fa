"""Saving and loading models."""

import functools
import json
import operator
import os
import runpy
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC

from kiii_torch import Hebbian, KIIIClassifier, KIIISeriesClassifier, KIIITransformer, load
from kiii_torch.estimators import model as base_classes
from kiii_torch.estimators import modelfile, network, version1_series
from kiii_torch.estimators.recordings import recordings
from kiii_torch.wiring import KIII_WIRING

FIXTURES = Path(__file__).with_name("fixtures")
MAKE = runpy.run_path(FIXTURES / "make.py")
RELEASED = sorted(FIXTURES.glob("*.kiii"))
EXAMPLES, outputs = MAKE["examples"](), MAKE["outputs"]
_, X, Y = EXAMPLES["table"]


@pytest.fixture
def path(tmp_path):
    KIIIClassifier().fit(X, Y).save(tmp_path / "model.kiii")
    return tmp_path / "model.kiii"


def header_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def rewrite(source, target, **changes):
    """Copy a file with changes to its header, and keep the checksum true."""
    header, arrays = header_of(source) | changes, safetensors.numpy.load(source.read_bytes())
    header["sha256"] = modelfile._digest(header["description"], arrays)
    target.write_bytes(safetensors.numpy.save(arrays, header))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_model_gives_the_same_bits(name, tmp_path):
    model, samples, targets = EXAMPLES[name]
    model.fit(samples, targets).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(outputs(loaded, samples), outputs(model, samples))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_default_dtype_changes_nothing(name):
    model, samples, targets = EXAMPLES[name]
    expected = outputs(model.fit(samples, targets), samples)
    network.cached_kset.cache_clear()
    network._cached_units.cache_clear()
    torch.set_default_dtype(torch.float64)
    try:
        found = outputs(model.fit(samples, targets), samples)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, expected)


def error_of(model):
    found = outputs(model, np.array(model.metadata_["X"]))
    return np.abs(found - model.metadata_["outputs"]).max()


def tolerance(path):
    """Rounding differs between machines. Counts of frames and long oscillations magnify it."""
    series = {"series": 1e-3, "concentration": 1e-4, "embedding": 3e-3}
    return (series | {"sd": 5e-3, "svm": 5e-3}).get(path.stem[3:], 3e-6)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_released_files_still_predict_as_they_did(path, tmp_path):
    load(path).save(tmp_path / "again")
    assert error_of(load(path)) == error_of(load(tmp_path / "again")) < tolerance(path)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_the_fixtures_notice_cut_delay_lines(path, monkeypatch):
    """A network without delay lines loses its weakest link instead."""
    build, cut = network.NetworkSpec.build, dict.fromkeys(["w_gd1", "w_pd2", "w_id3", "w_gd4"], 0.0)

    def without_delays(self, *given, **options):
        changes = cut if "w_gd1" in self.params else {"w_mm": 0.0}
        return build(replace(self, params=self.params | changes), *given, **options)

    model = load(path)
    monkeypatch.setattr(network.NetworkSpec, "__post_init__", lambda self: None)
    monkeypatch.setattr(network.NetworkSpec, "build", without_delays)
    for module, name in (
        (network, "cached_kset"),
        (network, "_cached_units"),
        (version1_series, "cached_kset"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    assert error_of(model) > 2 * tolerance(path)


def test_the_wiring_is_still_the_one_that_version_1_meant():
    """If this fails, give the upgrade of version 1 its own copy of the wiring in this file."""
    assert load(FIXTURES / "v2-table.kiii").network_.network.wiring == KIII_WIRING


def test_a_file_keeps_its_own_wiring(path, monkeypatch):
    expected = load(path).predict_proba(X)
    links = [link for link in KIII_WIRING.links if link.weight != "w_mp"]
    monkeypatch.setattr(base_classes, "KIII_WIRING", replace(KIII_WIRING, links=links))
    np.testing.assert_array_equal(load(path).predict_proba(X), expected)
    assert load(path).network_.network.wiring == KIII_WIRING


def test_released_fixtures_are_never_rewritten(tmp_path):
    for name in EXAMPLES:
        (tmp_path / f"v{modelfile.VERSION}-{name}.kiii").write_bytes(b"released")
    (tmp_path / f"v{modelfile.VERSION}-sd.kiii").unlink()
    MAKE["write_missing"](tmp_path)
    changed = [path.stem for path in tmp_path.iterdir() if path.read_bytes() != b"released"]
    assert changed == [f"v{modelfile.VERSION}-sd"]


def places(node, path=()):
    """The path to each value in a description. A network's many like values count as one."""
    if path[-1:] in (("nodes",), ("links",), ("params",)) and len(path) > 3:
        inner = list(places(node))
        yield from (path + place for place in inner[:9])
        return
    yield path
    items = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    for key, item in items:
        yield from places(item, (*path, key))


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    3,
    10**6,
    10**30,
    1e-300,
    0.5,
    float("nan"),
    "",
    "1",
    "scale",
    [],
    {},
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(st.sampled_from(RELEASED), st.randoms(use_true_random=False))
def test_an_edited_description_works_or_is_refused_quickly(tmp_path_factory, source, random):
    description = json.loads(header_of(source)["description"])
    paths = [("model", *place) for place in places(description["model"])]
    (*route, key), other = random.choice(paths), random.choice(paths)
    parent = functools.reduce(operator.getitem, route, description)
    if random.random() < 0.15:
        del parent[key]
    else:
        moved = json.loads(json.dumps(functools.reduce(operator.getitem, other, description)))
        parent[key] = random.choice([*ODD_VALUES, {"array": "0"}, moved, moved, moved])
    edited = tmp_path_factory.getbasetemp() / "edited.kiii"
    rewrite(source, edited, description=json.dumps(description))
    start = time.process_time()
    try:
        assert hasattr(load(edited), "save")
    except ValueError as error:
        assert "edited.kiii does not describe a working model" in str(error)
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "model", [KIIIClassifier(), KIIITransformer(), KIIIClassifier.paper()], ids=repr
)
def test_a_file_holds_no_training_value(model, tmp_path):
    rows = np.random.RandomState(0).uniform(1, 9, (201, 6))
    model.fit(rows, rows[:, 0] > 5).save(tmp_path / "model")
    arrays = safetensors.numpy.load_file(tmp_path / "model").values()
    values = np.concatenate([array.ravel() for array in arrays])
    assert not np.isin(rows, values).any()
    assert not any(len(rows) in array.shape for array in arrays)
    assert np.isin(rows.astype("f4"), values.astype("f4")).mean() < 0.005


def test_the_class_means_are_no_rows_even_for_rare_classes():
    rows, labels = np.random.RandomState(0).randn(43, 12), np.repeat(range(4), [20, 20, 2, 1])
    model = KIIIClassifier().fit(rows, labels)
    features = model.network_(model.encoder_(rows))
    assert model.gaussians_.counts.min() >= 4
    assert cdist(features, model.gaussians_.means).min() > 0.4 * features.norm(dim=1).min()


def test_a_series_file_has_no_entry_for_each_series(tmp_path):
    series, labels = np.random.RandomState(0).randn(47, 30, 2), np.arange(47) % 3
    model = KIIISeriesClassifier().fit(series[:41], labels[:41])
    model.partial_fit(series[41:], [3] * 6).save(tmp_path / "model")
    features = model.network_(model.encoder_(recordings(series)[0])).numpy()
    for array in safetensors.numpy.load_file(tmp_path / "model").values():
        assert not {41, 47} & set(array.shape)
        assert not np.isin(series, array).any()
        if array.shape[1:] == features.shape[1:]:
            assert np.nanmin(cdist(features, array, "cosine")) > 0.2


def test_a_version_1_model_says_what_it_lacks():
    model = load(FIXTURES / "v1-series.kiii")
    for call in (model.novelty, lambda X: model.partial_fit(X, [True])):
        with pytest.raises(ValueError, match="version-1 file"):
            call(np.zeros((1, 9)))


def test_the_centres_lie_little_nearer_to_training_rows_than_to_other_rows():
    rows = np.random.RandomState(0).randn(400, 10)
    model = KIIIClassifier().fit(rows[:200], rows[:200, 0] * rows[:200, 1] > 0)
    features = model.network_(model.encoder_(rows))
    for kernel, centres, *_ in model.readout_.regressions_:
        nearest = cdist(kernel.columns(features), centres).min(1) / np.sqrt(centres.shape[1])
        assert nearest[:200].min() > 0.5 * nearest[200:].min()
        assert np.median(nearest[:200]) > 0.75 * np.median(nearest[200:])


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
    model = KIIIClassifier.paper(hebbian=Hebbian(growth=1.1), keep_rows=True).fit(X[:20], Y[:20])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model").partial_fit(X[20:], Y[20:])
    expected = model.partial_fit(X[20:], Y[20:]).predict_proba(X)
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)


def test_a_version_1_svm_goes_on_learning_and_is_saved_without_its_rows(tmp_path):
    model = load(FIXTURES / "v1-svm.kiii").partial_fit(X[:5] + 5, ["new"] * 5)
    assert model.predict(X[:5] + 5).tolist() == ["new"] * 5
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="keep_rows=True"):
        load(tmp_path / "model").partial_fit(X, Y)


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
        ({"version": "3"}, "version 3, which is newer"),
        ({"format": "pt"}, "not a kiii_torch model file"),
        ({"description": json.dumps({"model": {"tag": "SVC"}})}, "SVC"),
    ],
)
def test_other_files_are_refused(path, changes, message):
    rewrite(path, path, **changes)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        load(tmp_path / "nothing")
