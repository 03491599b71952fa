"""The model file: arrays in safetensors, and a JSON description of what they belong to."""

import hashlib
import inspect
import json
import os
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kiii_torch import arguments, files
from kiii_torch.learning import Hebbian, Report
from kiii_torch.wiring import KIIIParams

FORMAT, VERSION = "kiii_torch", 1

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {kind.__name__: kind for kind in (Hebbian, KIIIParams, Report)}


def storable(kind: _Class) -> _Class:
    """Let a model file hold this estimator or dataclass. Its name and fields are then format."""
    _CLASSES[kind.__name__] = kind
    return kind


class Saveable(BaseEstimator):
    """An estimator whose parameters and fitted attributes are all plain data."""

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the fitted model to a file that `load` reads. A failure leaves any old file whole.

        Args:
            path: Where.
            metadata: Anything that JSON can hold. It comes back as ``metadata_``. None keeps
                what the model was loaded with.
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
        device: Where the model is to run, wherever it was fitted.
    """
    arguments.device(device)
    with open(path, "rb"):  # Its errors name the file and the cause, unlike those of safe_open.
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            _check_version(path, header)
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
        model = _build(description["model"], arrays).set_params(device=device)
        model.metadata_ = description["metadata"]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not describe a model that is known: {error!r}.") from error
    return model


def _check_version(path: str | os.PathLike[str], header: dict[str, str]) -> None:
    version = header.get("version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} holds tensors, but is not a kiii_torch model file.")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this kiii_torch reads "
            f"({VERSION}). Upgrade kiii_torch."
        )


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its numeric arrays are moved to `arrays`."""

    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {name: _describe(item, arrays) for name, item in items.items()}

    name = type(value).__name__
    if isinstance(value, np.generic):
        return _describe(value.item(), arrays)
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, np.random.RandomState):
        return None  # Only fitting draws from it.
    if isinstance(value, (list, tuple)) and name not in _CLASSES:
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_describe(item, arrays) for item in value]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"text" if value.dtype.kind == "U" else "objects": _describe(list(value), arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[key := str(len(arrays))] = np.array(value, value.dtype.name, order="C")
        return {"array": key}
    if _CLASSES.get(name) is not type(value):
        raise TypeError(
            f"Cannot save a model that holds a {name}: a model file is data only, and only the "
            "built-in parts can be stored without their code. Use the default read-out and labels "
            "that are numbers or text, or pickle the model."
        )
    if isinstance(value, Saveable):
        fitted = {key: item for key, item in vars(value).items() if key.endswith("_")}
        fitted.pop("metadata_", None)
        params = value.get_params(deep=False) | {"device": "cpu"}
        return {"class": name, "arguments": each(params), "fitted": each(fitted)}
    names = inspect.signature(_CLASSES[name]).parameters
    return {"class": name, "arguments": each({key: getattr(value, key) for key in names})}


def _build(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `_describe`."""
    match node:
        case {"array": key}:
            return arrays[key]
        case {"list": items}:
            return [_build(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_build(item, arrays) for item in items)
        case {"text": items}:
            return np.array(_build(items, arrays), str)
        case {"objects": items}:
            return np.array(_build(items, arrays), object)
        case {"class": name, "arguments": given}:
            value = _CLASSES[name](**{key: _build(item, arrays) for key, item in given.items()})
            for key, item in node.get("fitted", {}).items():
                if key.startswith("_") or not key.endswith("_"):
                    raise KeyError(key)
                setattr(value, key, _build(item, arrays))
            return value
    return node
