"""Integrators. They know the node equation and Q, and take everything else from a wiring."""

import torch
from torch import Tensor

from kiii_torch.backends import checks, ops, reference
from kiii_torch.backends.system import Run

BACKENDS = ("auto", "torchdiffeq", "numba", "triton")
METHODS = (*reference.FIXED_METHODS, *reference.ADAPTIVE_METHODS)


def check_choice(backend: str, method: str) -> None:
    """Raise an error unless a back end and a method exist, and go together."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if method != "rk4" and backend in ("numba", "triton"):
        raise ValueError(
            f"The {backend} back end has only method='rk4'. For {method!r}, use backend='auto'."
        )


def integrate(run: Run, backend: str, method: str) -> tuple[Tensor, Tensor]:
    """The trace and the final state of a run."""
    check_choice(backend, method)
    device = run.state.device
    if backend == "auto":
        backend = _fastest(run, method)
    if backend != "torchdiffeq":
        return ops.integrate(run, backend)

    readable = not torch._C._are_functorch_transforms_active()
    if readable:
        checks.before(run, fixed_step=method in reference.FIXED_METHODS)
    with torch.autocast(device.type, enabled=False):
        trace, final = reference.integrate(run, method)
    if readable:
        checks.after(run, final)
    return trace, final


def _fastest(run: Run, method: str) -> str:
    if method != "rk4" or ops.forward_mode():
        return "torchdiffeq"
    if run.state.device.type in ("cpu", "meta"):
        return "numba"
    if run.state.is_cuda and _triton_works(run):
        return "triton"
    return "torchdiffeq"


def _triton_works(run: Run) -> bool:
    from kiii_torch.backends.probe import triton_works  # It imports torch's compiler.

    wanted = ops.wanted(run)
    return triton_works(run.encoded, run.record, run.state.dtype, run.state.device, *wanted)
