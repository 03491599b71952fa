"""Matrix products in full float32, whatever the program around us has asked torch for.

Autocast rounds the operands of a product to 8 or 11 bits, and so do TF32 on a GPU and
``torch.set_float32_matmul_precision("medium")`` on some CPUs. Put eager code that needs no
gradients inside `full_precision`. Use `matmul` for a product that is differentiated or compiled.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from kiii_torch import torch_private

# From 2.9 on, torch has a setting for each library beside the older one for the whole process.
_LIBRARIES: list[Any] = (
    [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]
    if hasattr(torch.backends.mkldnn, "matmul")
    else []
)

# The settings belong to the process, so the last block to end, in any thread, restores them.
_lock = threading.Lock()
_open_blocks = 0
_restore: Callable[[], None] | None = None


def _is_reduced() -> bool:
    """Whether torch may round the operands of float32 products at this moment."""
    if _LIBRARIES:
        return any(library.fp32_precision in ("tf32", "bf16") for library in _LIBRARIES)
    return torch.get_float32_matmul_precision() != "highest"


@torch_private.assume_constant_result
def _program_wants_reduced() -> bool:
    """Whether it may do so once every `full_precision` block has ended."""
    with _lock:
        return _restore is not None or _is_reduced()


def _set_highest() -> Callable[[], None]:
    """Ask for full precision through both interfaces, and return a function that undoes it."""
    settings = [library.fp32_precision for library in _LIBRARIES]
    for library in _LIBRARIES:
        library.fp32_precision = "ieee"  # The older getter raises while the two disagree.
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")

    def restore() -> None:
        torch.set_float32_matmul_precision(overall)
        for library, setting in zip(_LIBRARIES, settings):
            library.fp32_precision = "none"  # An inherited setting must stay inherited.
            if library.fp32_precision != setting:
                library.fp32_precision = setting

    return restore


def _no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and (
        torch.compiler.is_compiling() or torch.is_autocast_enabled(device.type)
    ):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


@contextmanager
def _no_rounding(device: torch.device) -> Iterator[None]:
    global _open_blocks, _restore
    with _lock:
        if _is_reduced():
            _restore = _set_highest()
        _open_blocks += 1
    try:
        with _no_autocast(device):
            yield
    finally:
        with _lock:
            _open_blocks -= 1
            if _restore is not None and not _open_blocks:
                _restore()
                _restore = None


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """A block in which matrix products on a device use neither autocast nor TF32.

    Blocks may nest, and overlap between threads. While one is open, other threads lose TF32 too.
    A backward pass and a compiled graph run after the block has ended, so they need `matmul`.
    """
    return _no_autocast(device) if torch.compiler.is_dynamo_compiling() else _no_rounding(device)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` without autocast or TF32, in its derivatives and under `torch.compile` too."""
    differentiated = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
    runs_later = differentiated or torch.compiler.is_compiling()
    with full_precision(a.device):
        if runs_later and not a.is_mps and _program_wants_reduced():
            return (a.double() @ b.double()).to(a.dtype)  # No setting rounds float64.
        return a @ b
