"""The model file: arrays in safetensors, and a JSON description of what they belong to."""

import hashlib
import inspect
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from kiii_torch import arguments, files
from kiii_torch.estimators.version1 import upgrade
from kiii_torch.learning import Hebbian, Report
from kiii_torch.wiring import KIIIParams, Link, Node, Wiring

FORMAT, VERSION = "kiii_torch", 2

_Class = TypeVar("_Class", bound=type)


class _Kind(NamedTuple):
    constructor: type
    arguments: dict[str, str]  # From each key in the file to the constructor's name for it
    fitted: list[str]


_KINDS: dict[str, _Kind] = {}


def stored(tag: str, keys: str = "", fitted: str = "") -> Callable[[_Class], _Class]:
    """Let a model file hold a class. The tag and keys are part of the format, and never change.

    Args:
        tag: The name of the class in the file.
        keys: The names of its constructor's arguments in the file, in order. A public class
            leaves this out, and is stored by its documented keywords.
        fitted: An estimator's fitted attributes, without their final underscore.
    """

    def register(kind: _Class) -> _Class:
        names = list(inspect.signature(kind).parameters)
        state = f"{fitted} n_features_in feature_names_in".split() if fitted else []
        _KINDS[tag] = _Kind(kind, dict(zip(keys.split() or names, names, strict=True)), state)
        return kind

    return register


for _tag, _public in zip(
    ("node", "link", "wiring", "table I", "Hebbian rule", "learning report"),
    (Node, Link, Wiring, KIIIParams, Hebbian, Report),
):
    stored(_tag)(_public)


class Saveable(BaseEstimator):
    """An estimator whose arguments and fitted attributes are all plain data."""

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the fitted model to a file that `load` reads. A failure leaves any old file whole.

        Args:
            path: The file to write. By convention its name ends in .kiii.
            metadata: A dict of anything that JSON can hold. It comes back as ``metadata_``. None
                keeps what the model was loaded with.
        """
        check_is_fitted(self)
        arrays: dict[str, np.ndarray] = {}
        metadata = getattr(self, "metadata_", {}) if metadata is None else metadata
        text = json.dumps({"model": _describe(self, arrays), "metadata": metadata})
        header = {"format": FORMAT, "version": str(VERSION), "description": text}
        data = safetensors.numpy.save(arrays, header | {"sha256": _digest(text, arrays)})
        with files.atomic(path) as file:
            file.write(data)


def load(path: str | os.PathLike[str], device: str = "cpu") -> Any:
    """The fitted estimator in a model file. No code from the file is run.

    Args:
        path: A file written by an estimator's ``save`` or by ``kiii fit``.
        device: The torch device on which the model is to run, whichever one it was fitted on.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = KIIIClassifier().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
        ...     model.save(f"{folder}/model.kiii", metadata={"units": "cm"})
        ...     load(f"{folder}/model.kiii").metadata_
        {'units': 'cm'}
    """
    arguments.device(device)
    with open(path, "rb"):  # Its errors name the file and the cause, unlike those of safe_open.
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = _version(path, header)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, or is not a model file. Copy or save it again. ({error})"
        ) from error
    text = header.get("description", "")
    if header.get("sha256") != _digest(text, arrays):
        raise ValueError(f"{path} is damaged: its checksum is wrong. Copy or save it again.")
    try:
        description = json.loads(text)
        tree = _decode(description["model"], arrays)
        tree = upgrade(tree) if version == 1 else tree
        _check_on_one_sample(_build(tree, "cpu", bypass=True))
        model = _build(tree, device)
        model.metadata_ = description["metadata"]
    except Exception as error:  # An edited description can make any step fail in any way.
        raise ValueError(f"{path} does not describe a working model: {error!r}.") from error
    return model


def _version(path: str | os.PathLike[str], header: dict[str, str]) -> int:
    version = header.get("version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} holds tensors, but is not a kiii_torch model file.")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this kiii_torch reads "
            f"({VERSION}). Upgrade kiii_torch."
        )
    return int(version)


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its numeric arrays are moved to `arrays`."""
    for tag, kind in _KINDS.items():
        if type(value) is kind.constructor:
            parts = {key: getattr(value, name) for key, name in kind.arguments.items()}
            node = {key: _describe(part, arrays) for key, part in parts.items() if key != "device"}
            state = {k: getattr(value, f"{k}_") for k in kind.fitted if hasattr(value, f"{k}_")}
            fitted = {key: _describe(part, arrays) for key, part in state.items()}
            return {"tag": tag} | node | ({"fitted": fitted} if fitted else {})
    if isinstance(value, np.generic):
        return _describe(value.item(), arrays)
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, np.random.RandomState):
        return None  # Only fitting draws from it.
    if isinstance(value, (list, tuple)):
        items = [_describe(item, arrays) for item in value]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, Mapping):
        return {"mapping": [[_describe(part, arrays) for part in pair] for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"text" if value.dtype.kind == "U" else "objects": _describe(list(value), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[key := str(len(arrays))] = np.array(value, value.dtype.name, order="C")
        return {"array": key}
    raise TypeError(
        f"Cannot save a model that holds a {type(value).__name__}: a model file is data only, and "
        "only the built-in parts can be stored without their code. Use the default read-out and "
        "labels that are numbers or text, or pickle the model."
    )


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A description of any version, with its arrays and sequences in place of their nodes."""
    match node:
        case {"array": key}:
            return arrays[key]
        case {"list": list(items)}:
            return [_decode(item, arrays) for item in items]
        case {"tuple": list(items)}:
            return tuple(_decode(item, arrays) for item in items)
        case {"text": items} | {"objects": items}:
            return np.array(_decode(items, arrays), str if "text" in node else object)
        case {"mapping": pairs}:
            return dict(pairs)
        case dict():
            return {key: _decode(item, arrays) for key, item in node.items()}
    return node


def _build(node: Any, device: str, bypass: bool = False) -> Any:
    """The objects of a decoded description, on a device. `bypass` leaves out their networks."""
    if isinstance(node, (list, tuple)):
        return type(node)(_build(item, device, bypass) for item in node)
    if not isinstance(node, dict):
        return node
    parts = {key: _build(item, device, bypass) for key, item in node.items()}
    if not isinstance(tag := parts.get("tag"), str):
        return parts
    kind, fitted = _KINDS[parts.pop("tag")], parts.pop("fitted", {})
    parts |= {"device": device} if kind.fitted else {}
    parts |= {"wiring": None} if bypass and tag == "network" else {}
    value = kind.constructor(**{kind.arguments[key]: part for key, part in parts.items()})
    for key in fitted.keys() & kind.fitted:
        setattr(value, f"{key}_", fitted[key])
    return value


def _check_on_one_sample(model: Any) -> None:
    """Run one sample through a model, to show that its parts fit together."""
    width = arguments.whole("n_features_in", model.n_features_in_, 1, 2**26)
    if len(vars(model).pop("feature_names_in_", range(width))) != width:
        raise ValueError("the number of feature names is wrong")
    series = get_tags(model).input_tags.three_d_array
    sample = np.zeros((1, 2, width) if series else (1, width), np.float32)
    if hasattr(model, "predict"):
        model.predict(sample)
    for method in ("predict_proba", "transform"):
        if hasattr(model, method) and not np.isfinite(getattr(model, method)(sample)).all():
            raise ValueError("its results are not finite")
