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
    encoded: str,
    method: str,
    record: str,
    dtype: torch.dtype,
    device: torch.device,
    resumed: bool,
    *wanted: bool,
) -> bool:
    """Whether the kernels can take a call, and agree with the reference.

    The arguments are all that selects a compiled kernel. `resumed` says whether the run has phases,
    and `wanted` which of its inputs, state, values and entries get gradients.
    """
    global _warned
    if System.decode(encoded).channels > TRITON_CHANNELS:
        return False
    key = encoded, method, record, dtype, device, resumed, wanted
    if key not in _verdicts:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return True  # Neither a comparison nor torchdiffeq can be captured.

        def compare() -> None:
            # A device has one autograd thread. Under reentrant checkpointing that thread is the
            # caller, and is waiting for this one, so the backward pass must not be handed to it.
            with torch.autograd.set_multithreading_enabled(False), full_precision(device):
                _compare(_random_run(*key[:-1]), wanted)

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
    """The driver, cuBLAS and Triton report a lack of memory as a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "ALLOC_FAILED")
    )


def _random_run(
    encoded: str, method: str, record: str, dtype: torch.dtype, device: torch.device, resumed: bool
) -> Run:
    """Two steps of three samples, with values that are safe in any wiring."""
    system = replace(System.decode(encoded), step=0.5, substeps=1)
    n, generator = system.channels, torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=dtype, device="cpu").to(device)

    entries, indices = [], []
    for matrix in system.matrices:
        count = matrix.entries.stop - matrix.entries.start
        entries.append(uniform(count) / max(1, count / n))  # A row sums to about a half.
        if matrix.indices is not None:
            indices.append((n * uniform(2, count)).int().clamp(max=n - 1))
    return Run(
        inputs=uniform(3, 2, n + 1),
        state=uniform(3, 2, system.nodes) / 2,
        values=uniform(3, system.value_count) / 2 + 0.5,
        entries=torch.cat(entries) if entries else None,
        indices=torch.cat(indices, 1) if indices else None,
        lengths=None,
        phases=torch.tensor([0, 1, 0], device=device) if resumed else None,
        encoded=system.encode(),
        method=method,
        record=record,
        frames=2,
        stride=2 if resumed else 1,
    )


def _compare(run: Run, wanted: tuple[bool, ...]) -> None:
    """Raise an error unless the kernels' results and gradients are those of the reference."""
    tensors = run.inputs, run.state, run.values, run.entries
    leaves = [t.requires_grad_() for t, want in zip(tensors, wanted) if want and t is not None]
    results = []
    for trace, final in (ops.integrate(run, "triton"), reference.integrate(run)):
        loss = trace.sin().sum() + final.sin().sum()
        results.append([trace, final, *(torch.autograd.grad(loss, leaves) if leaves else ())])
    for ours, expected in zip(*results):
        if not expected.numel():  # A sparse matrix can have no entries.
            continue
        error = (ours - expected).abs().max() / expected.abs().max().clamp(min=1)
        if not error <= torch.finfo(ours.dtype).eps ** 0.5:
            raise ArithmeticError(f"They differ from the reference by {error.item():.2g}.")
