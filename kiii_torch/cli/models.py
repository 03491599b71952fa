"""Saved models as the commands use them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from sklearn.base import is_regressor
from sklearn.utils import get_tags
from tqdm import tqdm

from kiii_torch.estimators import (
    KIIIClassifier,
    KIIIRegressor,
    KIIISeriesClassifier,
    KIIISeriesRegressor,
    load,
)
from kiii_torch.readers.samples import Samples

_BLOCK = 8192


def is_model_file(path: Path) -> bool:
    """Whether a file's header says that it is a model of this package."""
    try:
        with safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get("format") == "kiii_torch"
    except SafetensorError:
        return False


def new_model(samples: Samples, task: str) -> Any:
    """The estimator that suits these samples and their target."""
    quantity = samples.y.dtype.kind == "f"
    if task == "regress" and not quantity:
        raise ValueError("The target is not numbers. Leave out --task regress.")
    if isinstance(samples.X, list):
        return KIIISeriesRegressor() if quantity else KIIISeriesClassifier()
    estimator = KIIIRegressor if quantity else KIIIClassifier
    return estimator(image_shape=samples.schema.get("image_shape"))


def load_predictor(path: Path, device: str) -> tuple[Any, dict[str, Any]]:
    """A classifier or regressor, and the schema of the data that it needs."""
    model = load(path, device)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a transformer. Use it with kiii features --model.")
    return model, schema_of(model)


def schema_of(model: Any) -> dict[str, Any]:
    """The schema that a loaded model needs. The reader takes over the check of column names."""
    metadata = model.metadata_ if isinstance(model.metadata_, dict) else {}
    schema = dict(metadata.get("layout", {}))  # Model files keep it under this key.
    if (names := vars(model).pop("feature_names_in_", None)) is not None:
        schema.setdefault("names", list(names))
    if "image_shape" in schema:
        schema.setdefault("white", 1)
    elif len(shape := getattr(model, "image_shape", None) or ()) == 2:
        schema["image_shape"] = shape
    return schema | {
        "features": model.n_features_in_,
        "series": get_tags(model).input_tags.three_d_array,
        "quantity": is_regressor(model),
    }


def in_blocks(method: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
    """A model's method on all of the samples, with a progress bar."""
    starts = tqdm(range(0, len(X), _BLOCK), "Blocks", disable=None, leave=False, delay=1)
    return np.concatenate([method(X[start : start + _BLOCK]) for start in starts])
