"""Cut a run into tiles, and hand its tensors to the kernels."""

from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from kiii_torch.backends.cuda.backward import TAPE_STAGES, differentiate
from kiii_torch.backends.cuda.forward import integrate
from kiii_torch.backends.system import TRITON_CHANNELS, Gradients, Run, System, scales
from kiii_torch.wiring import NOISE, RECEPTOR

INTERPRETED = not isinstance(integrate, triton.JITFunction)
"""Whether TRITON_INTERPRET is set, so that the kernels run in Python, on any device."""

_WARP = 32
_WARPS_PER_PROCESSOR = 8  # As many as fit with the 255 registers that a thread may have


class Launch(NamedTuple):
    """A kernel, its number of programs, and its arguments by name."""

    kernel: Any
    programs: int
    arguments: dict[str, Any]


@lru_cache(maxsize=64)
def _constants(system: System, record: str) -> dict[str, Any]:
    """The compile-time arguments: the wiring as `network` describes it, and the tile's shape."""
    wiring = system.wiring
    node = {name: i for i, name in enumerate([*system.columns, RECEPTOR, NOISE])}
    value: dict[Any, int] = {name: i for i, name in enumerate(wiring.parameters)}
    own = value | {name: len(value) + i for i, name in enumerate(system.per_channel)}
    nodes = tuple(
        (n.central, *((value if n.central else own).get(name, -1) for name in (n.q, *n.rates)))
        for n in wiring.nodes
    )
    terms = tuple(
        (
            *(node[term.target], node[term.source]),
            (own if term.per_channel else value).get(term.weight, -1),
            0.0 if isinstance(term.weight, str) else float(term.weight),
            *(list(scales(1)).index(term.scale), term.summed, term.per_channel),
        )
        for term in system.terms
        if term.matrix is None
    )
    recorded = tuple(node[name] for name in record.split("\n"))
    width = max(2, triton.next_power_of_2(system.channels))
    # A thread has one channel of one sample: with two, a KIII no longer fits in its registers.
    warps = min(max(4, width // _WARP), _WARPS_PER_PROCESSOR)
    return {
        "NODES": nodes,
        "TERMS": terms,
        "DENSE": (node[system.dense.target], node[system.dense.source])
        if system.dense
        else (-1, -1),
        "VALUES": (len(value), len(system.per_channel)),
        "RECORD": recorded,
        "RECORD_NODES": tuple(nodes[i] for i in recorded),
        "SAMPLES": max(1, warps * _WARP // width),
        "WIDTH": width,
        "num_warps": warps,
    }


def _shared_arguments(run: Run, checkpoints: Tensor) -> dict[str, Any]:
    system, (batch, _, nodes), lengths = run.system, run.state.shape, run.lengths
    n = system.channels
    if not (run.state.is_cuda or INTERPRETED):
        raise ValueError(
            f"The triton back end needs CUDA, not {run.state.device}. Use backend='auto'."
        )
    if system.channels > TRITON_CHANNELS:
        raise ValueError(
            f"The triton back end holds {TRITON_CHANNELS} channels. Use backend='auto'."
        )
    if system.coupling:
        raise ValueError("The triton back end does not take coupling=. Use backend='auto'.")
    if run.frames * system.substeps >= 2**31:
        raise ValueError("One call can take up to 2**31 steps on a GPU. Pass the state on instead.")
    if lengths is None:
        lengths = torch.full((batch,), run.frames, device=run.state.device)
    return _constants(system, run.record) | {
        "STAGES": 4 if run.method == "rk4" else 1,
        "inputs": run.inputs,
        "values": run.values.contiguous(),
        "lengths": lengths.contiguous(),
        "phases": None if run.phases is None else run.phases.contiguous(),
        "matrix": run.state if run.entries is None else run.entries.view(n, n).T.contiguous(),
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
    }


def plan_forward(run: Run, keep: bool) -> Launch:
    """The launch of the forward kernel, with its results allocated."""
    empty = run.state.new_empty
    arguments = _shared_arguments(run, empty(run.checkpoint_shape(keep)))
    tiles = triton.cdiv(len(run.state), arguments["SAMPLES"])
    arguments |= {
        "spill": empty(tiles * arguments["SAMPLES"], run.system.channels),
        "initial": run.state.contiguous(),
        "trace": (empty if run.phases is None else run.state.new_zeros)(run.trace_shape),
        "final": empty(run.state.shape),
    }
    return Launch(integrate, tiles, arguments)


def plan_backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, dense: bool
) -> Launch:
    """The launch of the backward kernel, with its results allocated."""
    state, n = run.state, run.system.channels
    arguments = _shared_arguments(run, checkpoints.contiguous())
    processors = 1
    if state.is_cuda:
        processors = torch.cuda.get_device_properties(state.device).multi_processor_count
    resident = processors * _WARPS_PER_PROCESSOR // arguments["num_warps"]
    programs = min(resident, triton.cdiv(len(state), arguments["SAMPLES"]))
    slots, taped = programs * arguments["SAMPLES"] * TAPE_STAGES.value, 3 if values else 1
    arguments |= {
        "transposed": state if run.entries is None else run.entries.contiguous(),
        "spill": state.new_empty(0 if run.entries is None else slots, 2, n),
        "tape": state.new_empty(slots, taped, state.shape[2]),
        "by_trace": trace.contiguous(),
        "by_final": final.contiguous(),
        "by_inputs": state.new_zeros(run.inputs.shape),
        "by_initial": state.new_empty(state.shape),
        "by_values": state.new_empty(len(state), run.values.shape[1] if values else 0),
        "by_matrix": state.new_zeros(programs if dense else 0, n, n),
        "TAPED": taped,
        "KEEP": int(dense),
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
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, dense: bool
) -> Gradients:
    """The gradients of a run, from those of its `trace` and `final` state."""
    result = _start(plan_backward(run, checkpoints, trace, final, values, dense))
    by_dense = result["by_matrix"].sum(0).flatten() if dense else run.state.new_empty(0)
    return Gradients(result["by_inputs"], result["by_initial"], result["by_values"], by_dense)
