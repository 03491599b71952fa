"""Share a run out among threads, and hand its tensors to the kernels."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch.backends.cpu.compiler import compile_kernel, vector_bytes
from kiii_torch.backends.cpu.layout import PANEL, Job, Layout, V
from kiii_torch.backends.cpu.threads import run_all
from kiii_torch.backends.system import Gradients, Run, System
from kiii_torch.wiring import NOISE, RECEPTOR

# Work is counted in steps of one vector of nodes, each of some tens of nanoseconds.
_WORK_PER_THREAD = 10_000  # Less does not pay for waking a thread.
_LONG_WORK = 3_000_000  # More must be open to Ctrl-C.
_PRODUCTS_PER_WORK = 28  # Vector multiply-adds of the dense product that cost as much
_COPIES_PER_WORK = 16  # Copies between a tensor and a bank that cost as much
_CACHE_BYTES = 2**20  # A bank that is larger falls out of a core's own cache.


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, zero: bool = False) -> Tensor:
    """A new tensor, aligned for vectors. Large ones come from NumPy, which asks for huge pages."""
    size = math.prod(shape) * dtype.itemsize
    if size < 2**22:
        return (torch.zeros if zero else torch.empty)(shape, dtype=dtype, device="cpu")
    raw = np.zeros(size + 64, np.uint8)
    return torch.from_numpy(raw[-raw.ctypes.data % 64 :][:size]).view(dtype).view(shape).detach()


class _Tiling(NamedTuple):
    """One way for the lanes to run, and what a tile then takes."""

    across: bool
    samples: int
    groups: int
    padded: int
    work: float  # Of one step
    copies: tuple[int, int]  # Of one sample's frame of input, and of trace
    scratch: int
    tables: dict[object, Tensor]  # Those of the input are keyed by (noisy, adjacent columns).


class _Program(NamedTuple):
    kernel: Callable[[Job, float], None]
    lanes: int
    tilings: list[_Tiling]


@lru_cache(maxsize=64)
def _program(
    system: System, method: str, record: str, itemsize: int, back: bool, values: bool
) -> _Program:
    n, lanes = system.channels, vector_bytes() // itemsize
    equations = system.wiring, system.terms, system.dense, system.per_channel, method
    layout = Layout(*equations, itemsize, lanes, back, values)

    def tiling(across: bool) -> _Tiling:
        def slots(names: list[str]) -> np.ndarray:
            return np.concatenate([layout.slots(name, n, across) for name in names])

        groups = _ceil_div(n, lanes) if across else n
        padded = PANEL * _ceil_div(groups, PANEL)
        sizes = layout.regions(groups, padded)
        work = float(groups * len(layout.nodes[False]) + len(layout.nodes[True]) + 4)
        if sizes["bank"] * vector_bytes() > _CACHE_BYTES:
            work *= 1.5
        if system.dense:
            work += padded * n * (2 if across else 1) / _PRODUCTS_PER_WORK
        x = slots(list(system.columns))
        varied = [layout.channel_slots(row, n, across) for row in layout.value_rows.values()]
        tables: dict[object, np.ndarray] = {
            "state": layout.table(np.append(x, x + V * lanes)),
            "trace": layout.table(slots(record.split("\n"))),
            "values": layout.table(np.array(varied, int).flatten()),
        }
        for noisy, adjacent in product((False, True), repeat=2):
            tables[noisy, adjacent] = layout.table(slots([RECEPTOR, NOISE][: 1 + noisy]), adjacent)
        return _Tiling(
            across,
            1 if across else lanes,
            groups,
            padded,
            work * layout.stages / 4 * (3 if back else 1),
            (int(tables[False, True][:2].sum()), int(tables["trace"][:2].sum())),
            sum(sizes.values()) * lanes,
            {key: torch.from_numpy(table) for key, table in tables.items()},
        )

    return _Program(compile_kernel(layout), lanes, [tiling(False), tiling(True)])


class _Launch:
    """One call of a kernel: the cheaper tiling, and the samples of each thread."""

    def __init__(self, run: Run, back: bool = False, values: bool = False) -> None:
        if not run.state.is_cpu:
            raise ValueError(
                f"The numba back end cannot run on {run.state.device}. Use backend='auto'."
            )
        self.run, self.system, self.dtype = run, run.system, run.state.dtype
        self.program = _program(
            self.system, run.method, run.record, self.dtype.itemsize, back, values
        )
        batch, threads = len(run.state), torch.get_num_threads()
        self.tiling = tiling = min(
            self.program.tilings,
            key=lambda t: _ceil_div(batch, t.samples * threads) * self.tile_work(t),
        )
        tiles = _ceil_div(batch, tiling.samples)
        work = tiles * self.tile_work(tiling)
        self.threads = threads = max(1, min(threads, tiles, int(work / _WORK_PER_THREAD)))
        self.long = work / threads > _LONG_WORK
        self.bounds = [
            min(batch, tiles * i // threads * tiling.samples) for i in range(threads + 1)
        ]

    def tile_work(self, tiling: _Tiling) -> float:
        """The work of running one tile from start to end."""
        run, (fed, traced) = self.run, tiling.copies
        copies = tiling.samples * (fed * run.inputs.shape[1] + traced * run.trace_shape[1])
        return tiling.work * run.frames * self.system.substeps + copies / _COPIES_PER_WORK

    def matrix(self, transpose: bool) -> Tensor | None:
        """The dense matrix as the kernel reads it: a row a source, padded to whole panels."""
        if self.run.dense is None:
            return None
        n, width = self.system.channels, self.tiling.padded * self.program.lanes
        matrix = _allocate((n, width // self.tiling.samples), self.dtype, zero=True)
        matrix.numpy()[:, :n] = (self.run.dense if transpose else self.run.dense.T).numpy(
            force=True
        )
        return matrix

    def __call__(
        self, checkpoints: Tensor, outer: Tensor | None = None, **tensors: Tensor | None
    ) -> None:
        """Run the kernel. `outer` has a matrix gradient for each thread."""
        run, tiling = self.run, self.tiling
        stop, noisy = np.zeros(1, np.int64), run.inputs.shape[2] > self.system.channels
        _, trace_frames, trace_width = run.trace_shape
        scratch = _allocate((self.threads, tiling.scratch), self.dtype)
        tensors |= {
            "stop": torch.from_numpy(stop),
            "inputs": run.inputs,
            "values": run.values.contiguous(),
            "lengths": None if run.lengths is None else run.lengths.contiguous(),
            "phases": None if run.phases is None else run.phases.contiguous(),
            "matrix": self.matrix(transpose=False),
            "checkpoints": checkpoints,
            "input_table": tiling.tables[noisy, run.inputs.stride(2) == 1],
            "state_table": tiling.tables["state"],
            "trace_table": tiling.tables["trace"],
            "values_table": tiling.tables["values"],
        }
        common = {name: _address(tensor) for name, tensor in tensors.items()} | {
            "channels": self.system.channels,
            "across": int(tiling.across),
            "groups": tiling.groups,
            "padded": tiling.padded,
            "folds": max(0, (tiling.groups - 1).bit_length() - 1),
            "frames": run.frames,
            "substeps": self.system.substeps,
            "stride": run.stride,
            "values_stride": run.values.shape[1] if run.values.shape[0] > 1 else 0,
            "values_width": run.values.shape[1],
            "input_frames": run.inputs.shape[1],
            "input_width": run.inputs.shape[2],
            "input_sample_stride": run.inputs.stride(0),
            "input_frame_stride": run.inputs.stride(1),
            "input_column_stride": run.inputs.stride(2),
            "state_width": 2 * self.system.nodes,
            "trace_frames": trace_frames,
            "trace_width": trace_width,
            "checkpoint_count": checkpoints.shape[1],
        }

        def task(thread: int, alive: object = tensors) -> None:
            # A second Ctrl-C can leave a thread running: it must own the tensors that it touches.
            job = Job(
                first=self.bounds[thread],
                last=self.bounds[thread + 1],
                scratch=scratch.data_ptr() + thread * tiling.scratch * self.dtype.itemsize,
                matrix_gradient=0 if outer is None else outer[thread].data_ptr(),
                **common,
            )
            self.program.kernel(job, self.system.step)

        run_all([partial(task, i) for i in range(self.threads)], partial(stop.fill, 1), self.long)


def forward(run: Run, keep: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The trace, the final state and, if `keep`, the checkpoints."""
    dtype, ragged = run.state.dtype, run.lengths is not None
    trace = _allocate(run.trace_shape, dtype, zero=ragged or run.phases is not None)
    final = _allocate(run.state.shape, dtype)
    checkpoints = _allocate(run.checkpoint_shape(keep), dtype, zero=ragged)
    _Launch(run)(checkpoints, initial=run.state.contiguous(), trace=trace, final=final)
    return trace, final, checkpoints


def backward(
    run: Run, checkpoints: Tensor, trace: Tensor, final: Tensor, values: bool, dense: bool
) -> Gradients:
    """The gradients of a run, from those of its `trace` and `final` state."""
    launch, dtype, n = _Launch(run, back=True, values=values), run.state.dtype, run.system.channels
    inputs = _allocate(run.inputs.shape, dtype, zero=True)
    initial = _allocate(run.state.shape, dtype)
    by_value = _allocate((len(run.state), run.values.shape[1] if values else 0), dtype)
    span = PANEL * launch.program.lanes
    shape = launch.threads, n + n % 2, span * _ceil_div(n, span)
    outer = _allocate(shape, dtype, zero=True) if dense else None
    launch(
        checkpoints.contiguous(),
        outer,
        initial=initial,
        trace=trace.contiguous(),
        final=final.contiguous(),
        transposed=launch.matrix(transpose=True),
        input_gradient=inputs,
        values_gradient=by_value,
    )
    by_dense = initial.new_empty(0) if outer is None else outer[:, :n, :n].sum(0)
    return Gradients(inputs, initial, by_value, by_dense)
