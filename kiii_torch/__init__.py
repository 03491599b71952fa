"""Freeman's olfactory KIII model for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kiii_torch.features import DCT, CepstralPeaks, Cepstrum, KIIIFeatures, SegmentSD
from kiii_torch.learning import Hebbian
from kiii_torch.networks import KIII, KSet, Noise, State
from kiii_torch.wiring import KIIIParams

if TYPE_CHECKING:
    from kiii_torch.estimators import PaperClassifier

__all__ = [
    "DCT",
    "KIII",
    "CepstralPeaks",
    "Cepstrum",
    "Hebbian",
    "KIIIFeatures",
    "KIIIParams",
    "KSet",
    "Noise",
    "PaperClassifier",
    "SegmentSD",
    "State",
]

# These bring in scikit-learn or other heavy libraries, so they load on first use.
_LAZY = {
    "PaperClassifier": "estimators",
    "KIIIClassifier": "estimators",
    "KIIIRegressor": "estimators",
    "KIIITransformer": "estimators",
    "KIIISeriesClassifier": "estimators",
    "load": "estimators",
    "TextureGenerator": "texture",
    "TextureDataset": "texture",
    "analysis": "analysis",
    "K0": "networks",
    "KI": "networks",
    "KII": "networks",
    "Wiring": "wiring",
    "Node": "wiring",
    "Link": "wiring",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_LAZY[name]}")
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
