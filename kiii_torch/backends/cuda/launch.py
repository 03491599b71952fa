"""Cut a run into tiles, and hand its tensors to the kernels."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from kiii_torch.backends.cuda.backward import differentiate
from kiii_torch.backends.cuda.forward import integrate
from kiii_torch.backends.cuda.spec import Spec
from kiii_torch.backends.cuda.translation import MAX_REGISTERS, MAX_WARPS, specify
from kiii_torch.backends.system import CHECKPOINT_STEPS, TRITON_CHANNELS, Gradients, Matrix, Run

INTERPRETED = not isinstance(integrate, triton.JITFunction)
"""Whether TRITON_INTERPRET is set, so that the kernels run in Python, on any device."""


class Launch(NamedTuple):
    """A kernel, its number of programs, and its arguments by name."""

    kernel: Any
    programs: int
    arguments: dict[str, Any]


def _check(run: Run) -> None:
    if not (run.state.is_cuda or INTERPRETED):
        raise ValueError(
            f"The triton back end needs CUDA, not {run.state.device}. Use backend='auto'."
        )
    if run.system.channels > TRITON_CHANNELS:
        raise ValueError(
            f"The triton back end holds {TRITON_CHANNELS} channels. Use backend='auto'."
        )
    if run.frames * run.system.substeps >= 2**31:
        raise ValueError("One call can take up to 2**31 steps on a GPU. Pass the state on instead.")


def _cells(run: Run, matrix: Matrix, width: int) -> Tensor | None:
    """Where a sparse matrix's entries lie in a flat one with rows of `width`. None if dense."""
    if matrix.indices is None or run.indices is None:
        return None
    rows, columns = run.indices[:, matrix.indices]
    return rows * width + columns


def _padded_matrices(run: Run, width: int) -> Tensor | None:
    """All of a run's matrices as one dense (matrices, width, width) tensor."""
    if not run.system.matrices or run.entries is None:
        return None
    n, result = run.system.channels, run.entries.new_zeros(len(run.system.matrices), width, width)
    for i, matrix in enumerate(run.system.matrices):
        entries, cells = run.entries[matrix.entries], _cells(run, matrix, width)
        if cells is None:
            result[i, :n, :n] = entries.view(n, n)
        else:
            result[i].view(-1).index_add_(0, cells, entries)
    return result


def _entry_gradients(run: Run, by_matrices: Tensor) -> Tensor:
    """The gradient of `Run.entries`, from those of the dense (matrices, channels, channels)."""
    parts = []
    for matrix, gradient in zip(run.system.matrices, by_matrices.flatten(1)):
        cells = _cells(run, matrix, run.system.channels)
        parts.append(gradient if cells is None else gradient.index_select(0, cells))
    return torch.cat(parts)


def _common_arguments(
    run: Run, spec: Spec, checkpoints: Tensor, matrices: Tensor | None
) -> dict[str, Any]:
    system, (batch, _, nodes), lengths = run.system, run.state.shape, run.lengths
    if lengths is None:
        lengths = torch.full((batch,), run.frames, device=run.state.device)
    return {
        "inputs": run.inputs,
        "values": run.values.contiguous(),
        "lengths": lengths.contiguous(),
        "phases": None if run.phases is None else run.phases.contiguous(),
        # A kernel that has no matrix never reads this, but Triton needs a tensor to pass on.
        "transposed": run.state if matrices is None else matrices.mT.contiguous(),
        "checkpoints": checkpoints,
        "step": system.step,
        "batch": batch,
        "n": system.channels,
        "nodes": nodes,
        "frames": run.frames,
        "substeps": system.substeps,
        "stride": run.stride,
        "values_stride": run.values.shape[1] if len(run.values) > 1 else 0,
        "checkpoint_count": checkpoints.shape[1],
        "input_frames": run.inputs.shape[1],
        "input_width": run.inputs.shape[2],
        **dict(zip(("sample_stride", "frame_stride", "column_stride"), run.inputs.stride())),
        "traced": run.trace_shape[2],
        "SPEC": spec,
        "num_warps": spec.warps,
        "num_stages": 1,  # Pipelining would multiply the shared memory that tl.dot needs.
    }


def plan_forward(run: Run, keep: bool) -> Launch:
    """The launch of the forward kernel, with its results allocated."""
    _check(run)
    spec, empty = specify(run.system, run.method, run.record, False, False), run.state.new_empty
    tiles, matrices = triton.cdiv(len(run.state), spec.samples), _padded_matrices(run, spec.width)
    arguments = _common_arguments(run, spec, empty(run.checkpoint_shape(keep)), matrices) | {
        "tape": empty(tiles, spec.method.stages, spec.samples, spec.tape.length),
        "initial": run.state.contiguous(),
        "trace": (empty if run.phases is None else run.state.new_zeros)(run.trace_shape),
        "final": empty(run.state.shape),
    }
    return Launch(integrate, tiles, arguments)


def plan_backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, entries: bool
) -> Launch:
    """The launch of the backward kernel, with its results allocated."""
    _check(run)
    state, system, n = run.state, run.system, run.system.channels
    spec, processors = specify(system, run.method, run.record, True, values), 1
    if state.is_cuda:
        processors = torch.cuda.get_device_properties(state.device).multi_processor_count
    programs = min(processors * MAX_WARPS // spec.warps, triton.cdiv(len(state), spec.samples))
    stages, matrices = CHECKPOINT_STEPS * spec.method.stages, _padded_matrices(run, spec.width)
    arguments = _common_arguments(run, spec, checkpoints.contiguous(), matrices) | {
        "matrices": state if matrices is None else matrices,
        "tape": state.new_empty(programs, stages, spec.samples, spec.tape.length),
        "by_trace": trace.contiguous(),
        "by_final": final.contiguous(),
        "by_inputs": state.new_zeros(run.inputs.shape),
        "by_initial": state.new_empty(state.shape),
        # A per-channel parameter that only central nodes use has no gradient to write.
        "by_values": state.new_zeros(len(state), run.values.shape[1] if values else 0),
        "by_matrices": state.new_zeros(len(system.matrices), programs, n, n) if entries else None,
        # More programs would not be launched, so it gains nothing to save on registers.
        "maxnreg": MAX_REGISTERS,
    }
    return Launch(differentiate, programs, arguments)


def _start(launch: Launch) -> dict[str, Any]:
    """Queue a launch on the current stream of its tensors' device, and return its arguments."""
    device = launch.arguments["inputs"].device
    if launch.programs:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            launch.kernel[(launch.programs,)](**launch.arguments)
    return launch.arguments


def forward(run: Run, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The trace, the final state and, if `keep`, the checkpoints."""
    result = _start(plan_forward(run, keep))
    return result["trace"], result["final"], result["checkpoints"]


def backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, entries: bool
) -> Gradients:
    """The gradients of a run, from those of its `trace` and `final` state."""
    result = _start(plan_backward(run, checkpoints, trace, final, values, entries))
    by_entries = run.state.new_empty(0)
    if entries:
        by_entries = _entry_gradients(run, result["by_matrices"].sum(1))
    return Gradients(result["by_inputs"], result["by_initial"], result["by_values"], by_entries)
