"""Freeman's olfactory KIII model for PyTorch."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    from kiii_torch.features import DCT, CepstralPeaks, Cepstrum, KIIIFeatures, SegmentSD
    from kiii_torch.learning import Hebbian
    from kiii_torch.networks import (
        K0,
        KI,
        KII,
        KIII,
        KSet,
        Noise,
        State,
        lattice,
        sigmoid,
        vector_field,
    )
    from kiii_torch.recurrent import Bulb, BulbRNN
    from kiii_torch.texture import TextureDataset, TextureGenerator
    from kiii_torch.wiring import KIIIParams, Link, Node, Wiring

__all__ = [
    "DCT", "K0", "KI", "KII", "KIII", "Bulb", "BulbRNN", "CepstralPeaks", "Cepstrum",
    "DCTTransform", "Hebbian", "ImageDCT", "KIIIClassifier", "KIIIFeatures", "KIIIParams",
    "KIIIRegressor", "KIIISeriesClassifier", "KIIISeriesRegressor", "KIIISeriesTransformer",
    "KIIITransformer", "KSet", "Link", "Node", "Noise", "PaperClassifier", "SegmentSD", "State",
    "TextureDataset", "TextureGenerator", "Wiring", "analysis", "lattice", "load", "read_features",
    "sigmoid", "vector_field",
]  # fmt: skip

# A subpackage is imported, at the latest, when one of its names is first used.
_SUBPACKAGES = {
    "estimators": "DCTTransform ImageDCT KIIIClassifier KIIIRegressor KIIISeriesClassifier "
    "KIIISeriesRegressor KIIISeriesTransformer KIIITransformer PaperClassifier load",
    "extraction": "read_features",
    "features": "DCT CepstralPeaks Cepstrum KIIIFeatures SegmentSD",
    "learning": "Hebbian",
    "networks": "K0 KI KII KIII KSet Noise State lattice sigmoid vector_field",
    "recurrent": "Bulb BulbRNN",
    "texture": "TextureDataset TextureGenerator",
    "wiring": "KIIIParams Link Node Wiring",
}


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return import_module(f"{__name__}.analysis")
    for subpackage, names in _SUBPACKAGES.items():
        if name in names.split():
            globals()[name] = getattr(import_module(f"{__name__}.{subpackage}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _is_command() -> bool:
    """Whether this process was started as ``kiii`` or as ``python -m kiii_torch``."""
    if sys.argv[:1] == ["-m"]:
        return __name__ in sys.orig_argv
    return any(os.path.basename(script) in ("kiii", "kiii.exe") for script in sys.argv[:1])


# Loading a torch.export program needs the operators and the `State` type, which these register.
# The command never loads one, and prints its help without the second that importing torch takes.
if not _is_command():
    from kiii_torch import features, learning, networks, recurrent  # noqa: F401
