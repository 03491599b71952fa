"""Differentiable layers that turn traces into features."""

from kiii_torch.features.cepstrum import CepstralPeaks, Cepstrum
from kiii_torch.features.dct import DCT
from kiii_torch.features.layer import KIIIFeatures, summarise
from kiii_torch.features.statistics import SegmentSD

__all__ = ["DCT", "CepstralPeaks", "Cepstrum", "KIIIFeatures", "SegmentSD", "summarise"]
