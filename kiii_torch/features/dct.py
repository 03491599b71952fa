"""The orthonormal DCT-II: Eq. 9 to 11 of Obayashi et al. (2016), with its missing factor of pi."""

import math

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.features import inputs
from kiii_torch.precision import matmul

FEW_COEFFICIENTS = 64
"""Up to this many coefficients, a matrix product is faster than an FFT."""


def cosines(places: Tensor, keep: int, period: int, like: Tensor) -> Tensor:
    """``cos(2 pi place k / period)`` for k < keep, as (places, keep). The modulo is exact."""
    turns = places[:, None] * torch.arange(keep, device=like.device) % period
    return torch.cos(turns.to(like.dtype) * (2 * math.pi / period))


def _norms(size: int, keep: int, like: Tensor) -> Tensor:
    first = torch.arange(keep, device=like.device) == 0
    return ((2 - first.to(like.dtype)) / size).sqrt()


def dct_matrix(size: int, keep: int, like: Tensor) -> Tensor:
    """(size, keep): multiplying by it gives the leading coefficients."""
    places = 2 * torch.arange(size, device=like.device) + 1
    return cosines(places, keep, 4 * size, like) * _norms(size, keep, like)


def dct(x: Tensor, keep: int | None = None) -> Tensor:
    """The leading `keep` coefficients, or all, of the DCT over the last axis."""
    size = x.shape[-1]
    keep = size if keep is None else keep
    if keep <= FEW_COEFFICIENTS or x.numel() == 0:
        return matmul(x, dct_matrix(size, keep, x))
    # Makhoul (1980): the even samples, then the odd ones backwards, need only a real FFT.
    twice = 2 * torch.arange(size, device=x.device)
    order = torch.minimum(twice, 2 * size - 1 - twice)
    spectrum = torch.fft.rfft(x.gather(-1, order.expand_as(x)))
    angle = torch.arange(size // 2 + 1, device=x.device, dtype=x.dtype) * (-math.pi / (2 * size))
    turned = torch.view_as_real(spectrum * torch.polar(_norms(size, size // 2 + 1, x), angle))
    # Coefficient k is the real part of bin k or, past the middle, minus the other of bin size - k.
    low = twice[:keep] <= size
    parts = torch.where(low, twice[:keep], 2 * size + 1 - twice[:keep])
    return turned.flatten(-2).gather(-1, parts.expand(*x.shape[:-1], keep)) * (2 * low - 1).to(
        x.dtype
    )


class DCT(nn.Module):
    """The orthonormal DCT-II, as ``scipy.fft.dctn(norm="ortho")``, over the last axes.

    Args:
        dims: 1 for the last axis, 2 for the last two.
        keep: How many leading coefficients to keep along each. None keeps all.
    """

    def __init__(self, dims: int = 1, keep: int | None = None) -> None:
        super().__init__()
        self.dims = arguments.whole("dims", dims, 1, 2)
        self.keep = None if keep is None else arguments.whole("keep", keep)

    def forward(self, x: Tensor) -> Tensor:
        x, least = inputs.floating(x), self.keep or 1
        if x.ndim < self.dims or any(size < least for size in x.shape[-self.dims :]):
            raise ValueError(
                f"This DCT needs at least {least} values along each of the last {self.dims} axes, "
                f"but the shape is {tuple(x.shape)}. Lower keep, or check the order of the axes."
            )
        return inputs.in_blocks(self._transform, x) if x.ndim > self.dims else self._transform(x)

    def _transform(self, x: Tensor) -> Tensor:
        x = dct(x, self.keep)
        return x if self.dims == 1 else dct(x.mT, self.keep).mT

    def extra_repr(self) -> str:
        return f"dims={self.dims}, keep={self.keep}"
