"""The conventional and the modified cepstrum: Section IV of Obayashi et al. (2016)."""

from typing import Literal

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.features import inputs, scipy_ops
from kiii_torch.features.dct import FEW_COEFFICIENTS, cosines, dct, dct_matrix
from kiii_torch.precision import matmul

_SILENCE = 1e-20  # This is added to every amplitude, so that a channel of zeros has a logarithm.


def _rfft(x: Tensor) -> Tensor:
    """The real and imaginary parts of the FFT. A compiled graph must serve even lengths too."""
    if not torch.compiler.is_compiling() and x.shape[-1] % 2 and scipy_ops.can_take(x):
        return scipy_ops.odd_rfft(x)
    return torch.view_as_real(torch.fft.rfft(x))


def _log_power(x: Tensor) -> Tensor:
    """The one-sided log power over the last axis, floored at the rounding error of the FFT."""
    window = torch.hamming_window(x.shape[-1], periodic=False, dtype=x.dtype, device=x.device)
    amplitude = x.detach().abs().amax(-1, keepdim=True) + _SILENCE  # Squares must not overflow.
    real, imaginary = _rfft(x * (window / amplitude)).unbind(-1)
    power = torch.addcmul(real * real, imaginary, imaginary)
    return (power + torch.finfo(x.dtype).eps ** 2).log() + 2 * amplitude.log()


class Cepstrum(nn.Module):
    """The leading coefficients of each channel's cepstrum.

    A trace gets a Hamming window, and the logarithm of its two-sided power spectrum is transformed
    once more. Maps (batch, time, channels) to (batch, channels, keep).

    Args:
        transform: "dct" for the modified cepstrum of Obayashi et al. (2016), or "idft" for the
            conventional one.
        keep: How many leading coefficients to return. None keeps all, one for each frame.

    Example:
        >>> Cepstrum(keep=4)(torch.randn(8, 300, 16)).shape
        torch.Size([8, 16, 4])
    """

    def __init__(self, transform: Literal["dct", "idft"] = "dct", keep: int | None = 4) -> None:
        super().__init__()
        if transform not in ("dct", "idft"):
            raise ValueError(f"transform must be 'dct' or 'idft', not {transform!r}.")
        self.transform = transform
        self.keep = None if keep is None else arguments.whole("keep", keep)

    def forward(self, traces: Tensor) -> Tensor:
        x = inputs.traces(traces, self.keep or 1, f"A cepstrum with keep={self.keep}")
        return inputs.in_blocks(self._transform, x.mT)

    def _transform(self, x: Tensor) -> Tensor:
        size = x.shape[-1]
        keep = self.keep or size
        if x.numel() == 0:
            return x[..., :keep]
        log_power = _log_power(x.contiguous())
        bins = torch.arange(size, device=x.device)
        mirrored = torch.minimum(bins, size - bins)  # The one-sided bin of each two-sided one
        if keep <= FEW_COEFFICIENTS:
            is_dct = self.transform == "dct"
            matrix = dct_matrix(size, keep, x) if is_dct else cosines(bins, keep, size, x) / size
            folded = x.new_zeros((size // 2 + 1, keep)).index_add(0, mirrored, matrix)
            return matmul(log_power, folded)
        if self.transform == "dct":
            return dct(log_power[..., mirrored], keep)
        return torch.fft.irfft(log_power, size)[..., :keep]

    def extra_repr(self) -> str:
        return f"transform={self.transform!r}, keep={self.keep}"


class CepstralPeaks(nn.Module):
    """The position and the height of the highest peaks of each channel's cepstrum.

    Maps (batch, time, channels) to (batch, channels, 2 * count): position, height, position and so
    on, from the highest peak down. Heights are differentiable. A peak that is missing is (0, 0).
    A peak stands above two neighbours on each side, since the modified cepstrum oscillates from
    one coefficient to the next.

    Args:
        transform: "dct" for the modified cepstrum, or "idft" for the conventional one.
        count: How many peaks to return for each channel.
        start: The first position to search. Those below it hold the spectrum's overall slope.
        stop: The position at which the search ends.

    Example:
        >>> CepstralPeaks(count=2)(torch.randn(8, 300, 16)).shape
        torch.Size([8, 16, 4])
    """

    def __init__(
        self,
        transform: Literal["dct", "idft"] = "dct",
        count: int = 2,
        start: int = 16,
        stop: int = 48,
    ) -> None:
        super().__init__()
        self.count, self.start = arguments.whole("count", count), arguments.whole("start", start, 2)
        self.cepstrum = Cepstrum(transform, arguments.whole("stop", stop, start + count) + 2)

    def forward(self, traces: Tensor) -> Tensor:
        near = self.cepstrum(traces)[..., self.start - 2 :].unfold(-1, 5, 1)
        middle, left, right = near[..., 2], near[..., :2].amax(-1), near[..., 3:].amax(-1)
        peaks = middle.masked_fill((middle <= left) | (middle < right), -torch.inf)
        heights, positions = peaks.topk(self.count)
        pairs = torch.stack([(positions + self.start).to(heights.dtype), heights], -1)
        return pairs.masked_fill(heights.isneginf()[..., None], 0).flatten(-2)

    def extra_repr(self) -> str:
        return f"count={self.count}, start={self.start}"
