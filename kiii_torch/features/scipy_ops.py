"""SciPy's DCT and real FFT as torch operators, which can be differentiated, compiled and exported.

On the CPU, torch's FFT takes up to six times as long as SciPy's at odd lengths, and it has no DCT.
SciPy is imported at the first call, so that importing the package does not import it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiii_torch import torch_private

_THREADED_VALUES = 2**16  # Fewer values than this do not repay starting threads.
_library = torch.library.Library("kiii_torch", "FRAGMENT")


def can_take(x: Tensor) -> bool:
    """Whether these operators can take `x`. They have no rules for torch.func or forward mode."""
    return x.is_cpu and not (
        torch_private.forward_mode_active() or torch_private.torch_func_active()
    )


def _operator(
    schema: str,
    compute: Callable[..., Tensor],
    empty_result: Callable[..., Tensor],
    transpose: Callable[..., Tensor],
) -> Callable[..., Tensor]:
    """Register a linear operator of a tensor and some settings. `transpose` takes the same."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.settings = inputs[1:]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return transpose(gradient, *ctx.settings), *[None] * len(ctx.settings)

    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    op = getattr(torch.ops.kiii_torch, name).default
    _library.impl(op, compute, "CPU")
    torch.library.register_fake(op, empty_result, lib=_library)
    torch.library.register_autograd(op, backward, setup_context=remember, lib=_library)
    return op


def _workers(x: Tensor) -> int:
    return torch.get_num_threads() if x.numel() >= _THREADED_VALUES else 1


def _dct(x: Tensor, dims: int, inverse: bool) -> Tensor:
    import scipy.fft

    values, kind = x.numpy(force=True), 3 if inverse else 2
    for axis in range(-dims, 0):
        is_own_copy = axis > -dims
        values = scipy.fft.dct(values, kind, None, axis, "ortho", is_own_copy, _workers(x))
    return torch.from_numpy(values)


dct: Callable[..., Tensor] = _operator(
    "dct(Tensor x, int dims, bool inverse) -> Tensor",
    _dct,
    lambda x, *_: x.new_empty(x.shape),
    lambda gradient, dims, inverse: dct(gradient, dims, not inverse),  # It is orthonormal.
)
"""The orthonormal DCT-II, or its inverse, over the last `dims` axes."""


def _odd_rfft(x: Tensor) -> Tensor:
    import scipy.fft

    spectrum = scipy.fft.rfft(x.numpy(force=True), workers=_workers(x))
    return torch.view_as_real(torch.from_numpy(spectrum))


def _odd_rfft_transpose(gradient: Tensor) -> Tensor:
    """The inverse FFT counts every bin but the first twice, so the first is added once more."""
    spectrum, size = torch.complex(*gradient.unbind(-1)), 2 * gradient.shape[-2] - 1
    return (torch.fft.irfft(spectrum, size, norm="forward") + gradient[..., :1, 0]) / 2


odd_rfft = _operator(
    "odd_rfft(Tensor x) -> Tensor",
    _odd_rfft,
    lambda x: x.new_empty((*x.shape[:-1], x.shape[-1] // 2 + 1, 2)),
    _odd_rfft_transpose,
)
"""``torch.view_as_real(torch.fft.rfft(x))``, for a last axis of odd length."""
