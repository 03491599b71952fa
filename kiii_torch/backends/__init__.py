"""Integrators. They know the node equation and Q, and take everything else from a wiring."""

from torch import Tensor

from kiii_torch import torch_private
from kiii_torch.backends import checks, ops, reference
from kiii_torch.backends.system import FUSED_METHODS, Run
from kiii_torch.precision import full_precision

BACKENDS = ("auto", "torchdiffeq", "numba", "triton")
METHODS = (*reference.FIXED_METHODS, *reference.ADAPTIVE_METHODS)


def check_choice(backend: str, method: str) -> None:
    """Raise an error unless a back end and a method exist, and go together."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}.")
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if method not in FUSED_METHODS and backend in ("numba", "triton"):
        raise ValueError(
            f"The {backend} back end has only the methods {' and '.join(FUSED_METHODS)}. "
            f"For {method!r}, use backend='auto'."
        )


def integrate(run: Run, backend: str) -> tuple[Tensor, Tensor]:
    """The trace and the final state of a run."""
    check_choice(backend, run.method)
    if backend == "auto":
        backend = _fastest(run)
    if backend != "torchdiffeq":
        return ops.integrate(run, backend)

    readable = not torch_private.torch_func_active()
    if readable:
        checks.before(run, fixed_step=run.method in reference.FIXED_METHODS)
    with full_precision(run.state.device):
        trace, final = reference.integrate(run)
    if readable:
        checks.after(run, final)
    return trace, final


def _fastest(run: Run) -> str:
    if run.method not in FUSED_METHODS or torch_private.forward_mode_active():
        return "torchdiffeq"
    if run.state.is_cpu or run.state.is_meta:
        return "numba"
    if run.state.is_cuda and _triton_works(run):
        return "triton"
    return "torchdiffeq"


def _triton_works(run: Run) -> bool:
    from kiii_torch.backends.probe import triton_works  # It imports torch's compiler.

    settings = run.encoded, run.method, run.record, run.state.dtype, run.state.device
    return triton_works(*settings, run.phases is not None, *ops.wanted(run))
