"""Checks on the values of a run. They sit inside the ops, where they disturb no compiler."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiii_torch.backends.system import STABLE_RATE_STEP, Run

_LARGEST = 1e15  # Far above any real state, and below those whose squares overflow float32
_FEW = 4096  # Up to this many values, NumPy checks a tensor sooner than torch does.
_DIVERGED = (
    "diverged. Scale the input down (the model works between -1 and 10), or lower the weights or "
    "max_step."
)


def unreadable(tensor: Tensor) -> bool:
    """Whether there are no values to look at. NaN then simply propagates."""
    return tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _first_invalid(tensor: Tensor) -> list[int] | None:
    """The index of the first value that is NaN, or not within `_LARGEST` of zero."""
    if not (count := tensor.numel()):
        return None
    if count <= _FEW and tensor.is_cpu:  # A small norm shows that every value is small.
        array = tensor.numpy(force=True)
        if np.vdot(array, array) <= _LARGEST**2:
            return None
    low, high = tensor.detach().aminmax()
    if low.item() >= -_LARGEST and high.item() <= _LARGEST:
        return None
    first = (tensor.abs() <= _LARGEST).flatten().byte().argmin()
    return [int(i) for i in torch.unravel_index(first, tensor.shape)]


def before(run: Run, fixed_step: bool = True) -> None:
    """Refuse a run whose arguments could only give nonsense."""
    _check_shapes(run)
    if unreadable(run.state):
        return
    _check_memory(run)
    _check_values(run, fixed_step)
    inputs, lengths = run.inputs, run.lengths
    if run.phases is not None and ((run.phases < 0) | (run.phases >= run.stride)).any():
        raise ValueError(f"The run's phases must lie between 0 and {run.stride - 1}.")
    if lengths is not None and len(lengths):
        if lengths.min() < 0 or lengths.max() > run.frames:
            raise ValueError(
                f"lengths must lie between 0 and the input's {run.frames} frames, but run from "
                f"{int(lengths.min())} to {int(lengths.max())}."
            )
        ended = torch.arange(inputs.shape[1], device=inputs.device) >= lengths[:, None]
        inputs = inputs.masked_fill(ended[:, :, None], 0)
    if index := _first_invalid(inputs):
        if inputs[tuple(index)].isfinite():
            raise ValueError(
                f"With an input of {inputs[tuple(index)]:g} the run would have {_DIVERGED}"
            )
        raise ValueError(
            "The input is NaN or infinite at sample {}, frame {}, channel {}. Fill in the missing "
            "values or, if they are padding, pass lengths=.".format(*index)
        )
    if index := _first_invalid(run.state):
        raise ValueError(f"The state of sample {index[0]} is NaN or huge. Start from a new one.")
    if run.system.matrices:
        _check_matrices(run)


def _check_matrices(run: Run) -> None:
    n = run.system.channels
    if run.indices is not None and run.indices.numel():
        low, high = run.indices.aminmax()
        if low < 0 or high >= n:
            raise ValueError(f"The indices of a sparse matrix must lie between 0 and {n - 1}.")
    if run.entries is not None and (index := _first_invalid(run.entries)):
        name, entries, indices = next(m for m in run.system.matrices if index[0] < m.entries.stop)
        position = [*divmod(index[0] - entries.start, n)]
        if indices is not None and run.indices is not None:
            position = run.indices[:, indices][:, index[0] - entries.start].tolist()
        name = name if name == "lateral" else f"coupling[{name!r}]"
        raise ValueError(f"{name}{position} is NaN or huge. If it is trained, clip the gradients.")


def _check_shapes(run: Run) -> None:
    """The kernels trust these, and an op can be called without a module around it."""
    system, state = run.system, run.state
    n, batch, real, device = system.channels, state.shape[0], state.dtype, state.device

    def check(name: str, tensor: Tensor | None, dtype: torch.dtype, *shapes: Any) -> None:
        if (
            tensor is None
            or tensor.shape not in shapes
            or (tensor.dtype, tensor.device) != (dtype, device)
        ):
            raise ValueError(f"The run's {name} must be {dtype} on {device}, shaped {shapes[0]}.")

    frames, count = run.frames, system.value_count
    shapes = (batch, frames, n), (batch, 1, n), (batch, frames, n + 1), (batch, 1, n + 1)
    check("inputs", run.inputs, real, *shapes)
    check("state", state, real, (batch, 2, system.nodes))
    check("values", run.values, real, (1, count), (batch, count))
    if system.matrices:
        check("entries", run.entries, real, (system.matrices[-1].entries.stop,))
    if sparse := [matrix.indices for matrix in system.matrices if matrix.indices]:
        check("indices", run.indices, torch.int32, (2, sparse[-1].stop))
    if run.lengths is not None:
        check("lengths", run.lengths, torch.int64, (batch,))
    if run.phases is not None:
        check("phases", run.phases, torch.int64, (batch,))


def _check_memory(run: Run) -> None:
    """Ask for a large trace's memory before any work is done. Untouched, it costs nothing."""
    size = math.prod(run.trace_shape) * run.state.element_size()
    try:
        if size > 2**30:
            run.state.new_empty(run.trace_shape)
    except RuntimeError as error:
        raise MemoryError(
            f"A trace of shape {run.trace_shape} needs {size / 1e9:,.0f} GB, which is not free. "
            "Use a larger stride, a smaller batch or shorter chunks."
        ) from error


def _check_values(run: Run, fixed_step: bool) -> None:
    system, values = run.system, run.values.numpy(force=True)
    within = (values > system.lower_bounds) & (values < system.upper_bounds)
    if np.count_nonzero(within) == within.size:
        return
    valid = np.isfinite(values) & (values > system.lower_bounds)
    if not valid.all():
        name = system.wiring.parameters[system.value_owners[np.argwhere(~valid)[0, 1]]]
        raise ValueError(
            f"Parameter {name} has become NaN, infinite or, where it must be positive, zero or "
            "less. If it is trained, lower the learning rate or clip the gradients."
        )
    fastest = values[:, system.is_rate].max(initial=0)
    if fixed_step:
        raise ValueError(
            f"With a step of {system.step:g} ms and a rate of {fastest:g}/ms the run would have "
            f"diverged. Lower max_step to well under {STABLE_RATE_STEP / fastest:.3g} ms."
        )


def after(run: Run, final: Tensor) -> None:
    """Refuse the result of a run that diverged. A node that overflows never comes back."""
    if not unreadable(run.state) and (index := _first_invalid(final)):
        raise ValueError(f"Sample {index[0]} has {_DIVERGED}")
