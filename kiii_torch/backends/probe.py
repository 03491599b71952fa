"""Before "auto" relies on a Triton kernel, compare it once with the reference, on that device."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
from torch import Tensor

from kiii_torch.backends import ops, reference
from kiii_torch.backends.system import TRITON_CHANNELS, Run, System
from kiii_torch.precision import full_precision

_verdicts: dict[tuple[object, ...], bool] = {}
_warned = False


@torch.compiler.assume_constant_result
def triton_works(
    encoded: str, method: str, record: str, dtype: torch.dtype, device: torch.device, *wanted: bool
) -> bool:
    """Whether the kernels fit a call, and are right. `wanted` says which tensors get gradients."""
    global _warned
    system = System.decode(encoded)
    if system.channels > TRITON_CHANNELS or system.coupling:
        return False
    key = encoded, method, record, dtype, device, wanted
    if key not in _verdicts:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return True  # Neither a comparison nor torchdiffeq can be captured.

        def compare() -> None:
            # A device has one autograd thread. Under reentrant checkpointing that thread is our
            # caller, and waits for us, so the backward pass must not be handed to it.
            with torch.autograd.set_multithreading_enabled(False), full_precision(device):
                _compare(*key)

        # A new thread is free of the caller's modes: no_grad, autocast, vmap, fake tensors.
        with ThreadPoolExecutor(1) as thread:
            error = thread.submit(compare).exception()
        if error is not None and _is_out_of_memory(error):
            if torch.compiler.is_compiling():
                raise error  # A compiled graph would keep the slower back end for good.
            return False  # The next call tries again.
        _verdicts[key] = error is None
        if error is not None and not _warned:
            _warned = True
            warnings.warn(
                "The Triton kernels failed their first-use check, so backend='auto' uses the much "
                f"slower torchdiffeq. {type(error).__name__}: {error}",
                RuntimeWarning,
                stacklevel=2,
            )
    return _verdicts[key]


def _is_out_of_memory(error: BaseException) -> bool:
    """The driver, cuBLAS and Triton report it as a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "ALLOC_FAILED")
    )


def _compare(
    encoded: str,
    method: str,
    record: str,
    dtype: torch.dtype,
    device: torch.device,
    wanted: tuple[bool, ...],
) -> None:
    system = replace(System.decode(encoded), step=0.5, substeps=1)
    n, nodes = system.channels, system.nodes
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=dtype, device="cpu").to(device)

    values = uniform(3, system.value_count) / 2 + 0.5
    tensors = [uniform(3, 2, n + 1), uniform(3, 2, nodes) / 2, values, uniform(n * n) / n]
    leaves = [tensor.requires_grad_() for tensor, want in zip(tensors, wanted) if want]
    inputs, state, values, entries = tensors
    settings = system.encode(), method, record, 2, 1
    run = Run(inputs, state, values, entries if system.dense else None, None, None, None, *settings)

    results = []
    for trace, final in (ops.integrate(run, "triton"), reference.integrate(run)):
        loss = trace.sin().sum() + final.sin().sum()
        results.append([trace, final, *(torch.autograd.grad(loss, leaves) if leaves else ())])
    for ours, expected in zip(*results):
        error = (ours - expected).abs().max() / expected.abs().max().clamp(min=1)
        if not error <= torch.finfo(dtype).eps ** 0.5:
            raise ArithmeticError(f"They differ from the reference by {error.item():.2g}.")
