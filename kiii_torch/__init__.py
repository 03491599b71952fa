"""Freeman's olfactory KIII model for PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kiii_torch.features import DCT, CepstralPeaks, Cepstrum, KIIIFeatures, SegmentSD
from kiii_torch.learning import Hebbian
from kiii_torch.networks import K0, KI, KII, KIII, KSet, Noise, State
from kiii_torch.recurrent import Bulb, BulbRNN
from kiii_torch.wiring import KIIIParams, Link, Node, Wiring

if TYPE_CHECKING:
    from kiii_torch import analysis
    from kiii_torch.estimators import (
        DCTTransform,
        ImageDCT,
        KIIIClassifier,
        KIIIRegressor,
        KIIISeriesClassifier,
        KIIISeriesRegressor,
        KIIISeriesTransformer,
        KIIITransformer,
        PaperClassifier,
        load,
    )
    from kiii_torch.extraction import read_features
    from kiii_torch.texture import TextureDataset, TextureGenerator

__all__ = [
    "DCT", "K0", "KI", "KII", "KIII", "Bulb", "BulbRNN", "CepstralPeaks", "Cepstrum",
    "DCTTransform", "Hebbian", "ImageDCT", "KIIIClassifier", "KIIIFeatures", "KIIIParams",
    "KIIIRegressor", "KIIISeriesClassifier", "KIIISeriesRegressor", "KIIISeriesTransformer",
    "KIIITransformer", "KSet", "Link", "Node", "Noise", "PaperClassifier", "SegmentSD", "State",
    "TextureDataset", "TextureGenerator", "Wiring", "analysis", "load", "read_features",
]  # fmt: skip

# These subpackages may bring in heavy libraries, so they load on first use.
_LAZY = {
    "analysis": "analysis",
    "read_features": "extraction",
    "TextureDataset": "texture",
    "TextureGenerator": "texture",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_LAZY.get(name, 'estimators')}")
    return module if name == "analysis" else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
