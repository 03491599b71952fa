"""Hand the tensors of a run to the kernels."""

import struct
from array import array
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiii_torch.backends.cpu.compiler import has_table_lookup, vector_bytes
from kiii_torch.backends.cpu.layout import CALL_FIELDS, COUNTER_STRIDE
from kiii_torch.backends.cpu.memory import address, allocate
from kiii_torch.backends.cpu.packing import PackedMatrices
from kiii_torch.backends.cpu.plan import Shape, Variant, plan
from kiii_torch.backends.cpu.sigmoid_table import sigmoid_table
from kiii_torch.backends.cpu.threads import run_all
from kiii_torch.backends.system import Gradients, Run

_pack_call = struct.Struct(f"{len(CALL_FIELDS)}q").pack


@lru_cache(maxsize=64)
def _tables_of(*shapes: float) -> list[Any]:
    """The addresses of a table for each q, and then the tables. Empty if some q has none."""
    found = [table for q in shapes if (table := sigmoid_table(q, vector_bytes() // 4)) is not None]
    return [array("q", map(address, found)), *found] if len(found) == len(shapes) else []


def _sigmoid_tables(run: Run) -> list[Any]:
    """The same for a run. Tables need float32, and each q equal in all samples and channels."""
    columns = run.system.shared_shapes
    if not (len(columns) and run.values.dtype == torch.float32 and has_table_lookup()):
        return []
    shapes = run.values.numpy(force=True).take(columns, 1)
    if len(shapes) != 1 and not (len(shapes) and (shapes == shapes[0]).all()):
        return []
    return _tables_of(*shapes[0].tolist())


def _launch(
    run: Run, results: list[Tensor], by_values: bool = False, by_entries: bool = False
) -> np.ndarray | None:
    """Run a kernel, and return the gradient of the matrix entries if it was asked for.

    `results` has the tensors of `CALL_FIELDS` from the checkpoints on: four for the forward kernel,
    and six for the backward one.
    """
    system, inputs, values = run.system, run.inputs, run.values.contiguous()
    if not inputs.is_cpu:
        raise ValueError(f"The numba back end cannot run on {inputs.device}. Use backend='auto'.")
    tables, itemsize, backward = _sigmoid_tables(run), inputs.element_size(), len(results) > 4
    variant = Variant(system, run.method, run.record, itemsize, bool(tables), backward, by_values)
    sizes = inputs.shape, inputs.stride(), values.shape, results[2].shape, results[0].shape[1]
    kernel, tiling, jobs, scratch_size, long = plan(
        variant, Shape(*sizes, run.frames, run.stride), torch.get_num_threads()
    )

    flags = array("q", bytes(8 * COUNTER_STRIDE * (len(jobs) + 2)))
    scratch = allocate((scratch_size,), inputs)
    matrices = transposed = None
    if system.matrices:
        matrices = PackedMatrices(run, tiling, transpose=False)
        transposed = PackedMatrices(run, tiling, transpose=True) if backward else None
    sums = matrices.gradient_sums(len(jobs)) if matrices and by_entries else None
    arrays = tables and tables[0], matrices and matrices.table, transposed and transposed.table
    counts = [None if t is None else t.contiguous() for t in (run.lengths, run.phases)]
    tensors = inputs, values, *counts, *results, *[None] * (6 - len(results))
    call = _pack_call(
        flags.buffer_info()[0],
        scratch.data_ptr(),
        *[table.buffer_info()[0] if table else 0 for table in (*arrays, sums)],
        *[0 if tensor is None else tensor.data_ptr() for tensor in tensors],
    )

    # A second Ctrl-C can leave a thread running, so a task must own all that it touches.
    def task(
        job: bytes, _: object = (flags, scratch, tables, tiling, matrices, transposed, tensors)
    ) -> None:
        kernel(job + call, system.step)

    run_all([partial(task, job) for job in jobs], partial(flags.__setitem__, 0, 1), long)
    return matrices.gradient() if matrices and sums else None


def forward(run: Run, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The trace, the final state and, if `keep`, the checkpoints."""
    state, ragged = run.state.contiguous(), run.lengths is not None
    trace = allocate(run.trace_shape, state, zero=ragged or run.phases is not None)
    final = allocate(state.shape, state)
    checkpoints = allocate(run.checkpoint_shape(keep), state, zero=ragged)
    _launch(run, [checkpoints, state, trace, final])
    return trace, final, checkpoints


def backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, entries: bool
) -> Gradients:
    """The gradients of a run, from those of its `trace` and `final` state."""
    state = run.state
    by_inputs, by_state = allocate(run.inputs.shape, state, zero=True), allocate(state.shape, state)
    by_values = allocate((len(state), run.values.shape[1] if values else 0), state)
    results = [checkpoints, by_state, trace, final, by_inputs, by_values]
    found = _launch(run, [tensor.contiguous() for tensor in results], values, entries)
    by_entries = state.new_empty(0) if found is None else torch.from_numpy(found)
    return Gradients(by_inputs, by_state, by_values, by_entries)
