"""scikit-learn estimators, and the file that holds a fitted one."""

from typing import Any

from kiii_torch.estimators import version1_series  # noqa: F401 (It registers its tags.)
from kiii_torch.estimators.images import ImageDCT
from kiii_torch.estimators.kernels import Kernel
from kiii_torch.estimators.modelfile import load
from kiii_torch.estimators.paper import PaperClassifier
from kiii_torch.estimators.readout import ReadoutClassifier, ReadoutRegressor
from kiii_torch.estimators.series import (
    KIIISeriesClassifier,
    KIIISeriesRegressor,
    KIIISeriesTransformer,
)
from kiii_torch.estimators.tables import KIIIClassifier, KIIIRegressor, KIIITransformer

__all__ = [
    "ImageDCT",
    "KIIIClassifier",
    "KIIIRegressor",
    "KIIISeriesClassifier",
    "KIIISeriesRegressor",
    "KIIISeriesTransformer",
    "KIIITransformer",
    "Kernel",
    "PaperClassifier",
    "ReadoutClassifier",
    "ReadoutRegressor",
    "load",
]


def __getattr__(name: str) -> Any:
    if name != "DCTTransform":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kiii_torch.estimators.vision import DCTTransform  # It brings in torchvision.

    return DCTTransform
