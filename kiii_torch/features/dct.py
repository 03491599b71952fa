"""The orthonormal DCT-II: Eq. 9 to 11 of Obayashi et al. (2016), with its missing factor of pi.

    X[k] = sqrt((1 if k == 0 else 2) / N) * sum(x[n] * cos(pi * (2 n + 1) * k / (2 N)) for n < N)

A few coefficients come from a matrix product. More come from SciPy on the CPU, and from torch's FFT
on other devices and under torch.func.
"""

import math

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.features import inputs, scipy_ops
from kiii_torch.precision import matmul

FEW_COEFFICIENTS = 64
"""Up to this many coefficients, a matrix product is faster than the steps around torch's FFT."""


class DCT(nn.Module):
    """The orthonormal DCT-II over the last axes, as ``scipy.fft.dctn(norm="ortho")`` computes it.

    Args:
        dims: 1 to transform the last axis, or 2 for the last two.
        keep: How many leading coefficients to keep along each of those axes. None keeps all.

    Example:
        >>> DCT(dims=2, keep=3)(torch.rand(10, 28, 28)).shape
        torch.Size([10, 3, 3])
    """

    def __init__(self, dims: int = 1, keep: int | None = None) -> None:
        super().__init__()
        self.dims = arguments.whole("dims", dims, 1, 2)
        self.keep = None if keep is None else arguments.whole("keep", keep)

    def forward(self, x: Tensor) -> Tensor:
        x, least = inputs.floating(x), self.keep or 1
        if x.ndim < self.dims or x.shape[-1] < least or x.shape[-self.dims] < least:
            raise ValueError(
                f"This DCT needs at least {least} values along each of the last {self.dims} axes, "
                f"but the shape is {tuple(x.shape)}. Lower keep, or check the order of the axes."
            )
        return dct(x, self.keep, self.dims)

    def extra_repr(self) -> str:
        return f"dims={self.dims}, keep={self.keep}"


def dct(x: Tensor, keep: int | None = None, dims: int = 1) -> Tensor:
    """The leading `keep` coefficients, or all, of the DCT over the last one or two axes."""
    if not scipy_ops.can_take(x) or _matrix_is_faster(x, keep, dims):
        x = _torch_dct(x, keep)
        return x if dims == 1 else _torch_dct(x.mT, keep).mT
    x = scipy_ops.dct(x, dims, False)
    if keep is None:
        return x
    return (x[..., :keep] if dims == 1 else x[..., :keep, :keep]).contiguous()


def cosines(positions: Tensor, keep: int, period: int, like: Tensor) -> Tensor:
    """``cos(2 pi position k / period)`` for k < keep, as (positions, keep)."""
    phases = positions[:, None] * torch.arange(keep, device=like.device) % period  # This is exact.
    return torch.cos(phases.to(like.dtype) * (2 * math.pi / period))


def dct_matrix(size: int, keep: int, like: Tensor) -> Tensor:
    """The (size, keep) matrix whose product with a row gives its leading coefficients."""
    positions = 2 * torch.arange(size, device=like.device) + 1
    return cosines(positions, keep, 4 * size, like) * _norms(size, keep, like)


def _norms(size: int, keep: int, like: Tensor) -> Tensor:
    first = torch.arange(keep, device=like.device) == 0
    return ((2 - first.to(like.dtype)) / size).sqrt()


def _torch_dct(x: Tensor, keep: int | None) -> Tensor:
    """The DCT over the last axis in plain torch, which runs on any device and in any transform."""
    size = x.shape[-1]
    keep = size if keep is None else keep
    if keep <= FEW_COEFFICIENTS or x.numel() == 0:
        return matmul(x, dct_matrix(size, keep, x))
    # Makhoul (1980): the even samples, then the odd ones backwards, need only a real FFT.
    twice = 2 * torch.arange(size, device=x.device)
    order = torch.minimum(twice, 2 * size - 1 - twice)
    spectrum = torch.fft.rfft(x.gather(-1, order.expand_as(x)))
    angle = torch.arange(size // 2 + 1, device=x.device, dtype=x.dtype) * (-math.pi / (2 * size))
    rotated = torch.view_as_real(spectrum * torch.polar(_norms(size, size // 2 + 1, x), angle))
    # Coefficient k is the real part of bin k or, past the middle, minus the imaginary part of bin
    # size - k.
    low = twice[:keep] <= size
    parts = torch.where(low, twice[:keep], 2 * size + 1 - twice[:keep])
    signs = (2 * low - 1).to(x.dtype)
    return rotated.flatten(-2).gather(-1, parts.expand(*x.shape[:-1], keep)) * signs


def _matrix_is_faster(x: Tensor, keep: int | None, dims: int) -> bool:
    """Whether a matrix product would beat SciPy, which computes all coefficients."""
    count = keep or dims * max(x.shape[-1], x.shape[-dims])
    if count * x.element_size() > 128:
        return False
    # Building the matrix must pay. But a test of the batch's size would tie a compiled graph to it.
    return torch.compiler.is_compiling() or x.numel() >= 2**16 + 16 * count * x.shape[-1]
