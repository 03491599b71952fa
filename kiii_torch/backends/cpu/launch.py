"""Hand the tensors of a run to the kernels."""

import ctypes
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from kiii_torch.backends.cpu.compiler import has_table_lookup, vector_bytes
from kiii_torch.backends.cpu.layout import COUNTER_STRIDE, Job
from kiii_torch.backends.cpu.memory import address, allocate, zeros
from kiii_torch.backends.cpu.packing import PackedMatrices
from kiii_torch.backends.cpu.plan import Variant, plan
from kiii_torch.backends.cpu.sigmoid_table import sigmoid_table
from kiii_torch.backends.cpu.threads import run_all
from kiii_torch.backends.system import Gradients, Run

_EMPTY_JOB = dict.fromkeys(Job._fields, 0)


@lru_cache(maxsize=64)
def _tables_of(shapes: tuple[float, ...]) -> list[np.ndarray]:
    """The addresses of a table for each q, and then the tables. Empty if some q has none."""
    found = [table for q in shapes if (table := sigmoid_table(q, vector_bytes() // 4)) is not None]
    return [np.array(list(map(address, found))), *found] if len(found) == len(shapes) else []


def _sigmoid_tables(run: Run) -> list[np.ndarray]:
    """The same for a run. Tables need float32, and each q equal in all samples and channels."""
    columns = run.system.shared_shapes
    if not (columns and run.values.dtype == torch.float32 and has_table_lookup()):
        return []
    shapes = run.values.numpy(force=True).take(columns, 1)
    if len(shapes) != 1 and not (len(shapes) and (shapes == shapes[0]).all()):
        return []
    return _tables_of(tuple(shapes[0].tolist()))


def _launch(
    run: Run,
    tensors: dict[str, Tensor],
    backward: bool = False,
    by_values: bool = False,
    by_entries: bool = False,
) -> np.ndarray | None:
    """Run a kernel on some fields of a `Job`. The result is the gradient of the matrix entries."""
    system, inputs, values = run.system, run.inputs, run.values.contiguous()
    if not inputs.is_cpu:
        raise ValueError(f"The numba back end cannot run on {inputs.device}. Use backend='auto'.")
    tables, itemsize = _sigmoid_tables(run), inputs.element_size()
    (batch, input_frames, input_width), strides = inputs.shape, inputs.stride()
    _, trace_frames, trace_width = tensors["trace"].shape
    variant = Variant(system, run.method, run.record, itemsize, bool(tables), backward, by_values)
    kernel, tiling, samples, team, long = plan(
        variant, batch, run.frames, input_frames, trace_frames, torch.get_num_threads()
    )
    threads, stop, (value_rows, value_width) = len(samples), ctypes.c_int64(), values.shape

    scratch = allocate((threads // team, tiling.scratch), inputs)
    counters = (ctypes.c_int64 * (COUNTER_STRIDE * (team + 1)))()
    tensors |= {"inputs": inputs, "values": values}
    for name, optional in (("lengths", run.lengths), ("phases", run.phases)):
        if optional is not None:
            tensors[name] = optional.contiguous()
    fields = _EMPTY_JOB | tiling.fields
    for name, tensor in tensors.items():
        fields[name] = tensor.data_ptr()
    fields.update(
        stop=ctypes.addressof(stop),
        team=team,
        counters=ctypes.addressof(counters),
        frames=run.frames,
        stride=run.stride,
        values_stride=value_width if value_rows > 1 else 0,
        values_width=value_width,
        sigmoid_tables=address(tables[0]) if tables else 0,
        input_frames=input_frames,
        input_width=input_width,
        input_table=tiling.input_tables[input_width > system.channels, strides[2] == 1],
        input_sample_stride=strides[0],
        input_frame_stride=strides[1],
        input_column_stride=strides[2],
        trace_frames=trace_frames,
        trace_width=trace_width,
        checkpoint_count=tensors["checkpoints"].shape[1],
    )
    packed, sums = [], None
    if system.matrices and run.entries is not None:
        for name in ("matrices", "transposed")[: 1 + backward]:
            packed.append(PackedMatrices(run, run.entries, tiling, name == "transposed"))
            fields[name] = address(packed[-1].table)
        if by_entries:
            sums = zeros((threads, packed[0].gradient_size), np.dtype(f"f{itemsize}"))

    # A second Ctrl-C can leave a thread running, so a task must own all that it touches.
    def task(
        thread: int, owned: object = (tensors, tables, packed, tiling, stop, counters)
    ) -> None:
        own = {
            "first": samples[thread][0],
            "last": samples[thread][1],
            "rank": thread % team,
            "scratch": scratch.data_ptr() + thread // team * tiling.scratch * itemsize,
            "matrix_gradient": 0 if sums is None else address(sums[thread]),
        }
        kernel((fields | own).values(), system.step)

    run_all([partial(task, i) for i in range(threads)], partial(setattr, stop, "value", 1), long)
    return None if sums is None else packed[0].gradient(sums)


def forward(run: Run, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The trace, the final state and, if `keep`, the checkpoints."""
    state, ragged = run.state.contiguous(), run.lengths is not None
    trace = allocate(run.trace_shape, state, zero=ragged or run.phases is not None)
    final = allocate(state.shape, state)
    checkpoints = allocate(run.checkpoint_shape(keep), state, zero=ragged)
    _launch(run, {"checkpoints": checkpoints, "initial": state, "trace": trace, "final": final})
    return trace, final, checkpoints


def backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, entries: bool
) -> Gradients:
    """The gradients of a run, from those of its `trace` and `final` state."""
    state = run.state
    by_inputs, by_state = allocate(run.inputs.shape, state, zero=True), allocate(state.shape, state)
    by_values = allocate((len(state), run.values.shape[1] if values else 0), state)
    given = {"checkpoints": checkpoints, "trace": trace, "final": final}
    results = {"initial": by_state, "input_gradient": by_inputs, "values_gradient": by_values}
    tensors = {name: tensor.contiguous() for name, tensor in given.items()} | results
    found = _launch(run, tensors, backward=True, by_values=values, by_entries=entries)
    by_entries = state.new_empty(0) if found is None else torch.from_numpy(found)
    return Gradients(by_inputs, by_state, by_values, by_entries)
