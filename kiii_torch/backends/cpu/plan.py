"""Choose how a run's vectors are filled, and share its samples out among threads."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from kiii_torch.backends.cpu.compiler import Kernel, compile_kernel, vector_bytes
from kiii_torch.backends.cpu.layout import GRADIENT_PANEL, PLAN_FIELDS, Layout, V
from kiii_torch.backends.cpu.memory import address
from kiii_torch.backends.system import System
from kiii_torch.wiring import NOISE, RECEPTOR

# Work is counted in rk4 steps of one vector of nodes, each of about ten nanoseconds.
_WORK_PER_THREAD = 10_000  # Less does not pay for waking a thread.
_LONG_WORK = 5_000_000  # More must be open to Ctrl-C.
_PRODUCTS_PER_WORK = 18  # Weights of a dense matrix that cost as much in a step
_DIAGONALS_PER_WORK = 6  # Diagonals of a sparse one that do
_COPIES_PER_WORK = 16  # Copies between a tensor and a buffer that cost as much
_TEAM_STEP_WORK = 400  # A thread's share of a step must outweigh the waits between its phases.
_TEAM_EFFICIENCY, _LARGEST_TEAM = 0.7, 16
_CACHE_BYTES = 2**15, 2**20  # The sizes of a core's own caches


class Variant(NamedTuple):
    """All that selects a kernel, and the trace that it writes. `Layout` describes the fields."""

    system: System
    method: str
    record: str
    itemsize: int
    tabulated: bool
    backward: bool
    value_gradients: bool


class Tiling(NamedTuple):
    """One way for the lanes to run, and what a tile then takes.

    Attributes:
        samples: The samples in a tile.
        width: The channels in a group.
        panel: The groups in a panel of a dense matrix.
        work: That of one step.
        copies: Those of one sample's frame of input, and of trace.
        scratch: The vectors of a thread's scratch memory.
        fields: The fields of a `Job` that follow from the tiling.
        input_tables: The address of `Job.input_table`, by whether the input has central noise and
            whether its columns are adjacent.
        tables: The arrays at those addresses.
    """

    samples: int
    width: int
    panel: int
    work: float
    copies: tuple[int, int]
    scratch: int
    fields: dict[str, int]
    input_tables: dict[tuple[bool, ...], int]
    tables: list[np.ndarray]


class Shape(NamedTuple):
    """The sizes of a run's tensors, and the strides of its inputs."""

    inputs: Sequence[int]
    input_strides: Sequence[int]
    values: Sequence[int]
    trace: Sequence[int]
    checkpoints: int
    frames: int
    stride: int


class Plan(NamedTuple):
    """How a run is carried out.

    Attributes:
        jobs: The `PLAN_FIELDS` of each thread's job.
        scratch: The floats of scratch memory for all threads.
        long: Whether the run takes so long that Ctrl-C must be able to stop it.
    """

    kernel: Kernel
    tiling: Tiling
    jobs: list[bytes]
    scratch: int
    long: bool


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@lru_cache(maxsize=256)
def plan(variant: Variant, shape: Shape, threads: int) -> Plan:
    """The plan of a run, on at most this many threads."""
    layout, tiling, samples, long = _schedule(variant, shape, threads)
    team = len(samples) if layout.team else 1
    noisy = shape.inputs[2] > variant.system.channels
    fields = tiling.fields | {
        "team": team,
        "frames": shape.frames,
        "stride": shape.stride,
        "values_stride": shape.values[1] if shape.values[0] > 1 else 0,
        "values_width": shape.values[1],
        "input_frames": shape.inputs[1],
        "input_width": shape.inputs[2],
        "input_table": tiling.input_tables[noisy, shape.input_strides[2] == 1],
        "input_sample_stride": shape.input_strides[0],
        "input_frame_stride": shape.input_strides[1],
        "input_column_stride": shape.input_strides[2],
        "trace_frames": shape.trace[1],
        "trace_width": shape.trace[2],
        "checkpoint_count": shape.checkpoints,
    }
    jobs = []
    for thread, (first, last) in enumerate(samples):
        offset = thread // team * tiling.scratch
        fields.update(first=first, last=last, thread=thread, scratch_offset=offset)
        jobs.append(array("q", map(fields.__getitem__, PLAN_FIELDS)).tobytes())
    scratch = len(jobs) // team * tiling.scratch * layout.lanes
    return Plan(compile_kernel(layout), tiling, jobs, scratch, long)


def _schedule(
    variant: Variant, shape: Shape, threads: int
) -> tuple[Layout, Tiling, list[tuple[int, int]], bool]:
    """The quickest layout and tiling, each thread's range of samples, and `Plan.long`."""
    layout, tilings = _tilings(variant)
    batch, steps = shape.inputs[0], shape.frames * variant.system.substeps

    def tile_work(tiling: Tiling) -> float:
        copies = tiling.copies[0] * shape.inputs[1] + tiling.copies[1] * shape.trace[1]
        return tiling.work * steps + tiling.samples * copies / _COPIES_PER_WORK

    def duration(tiling: Tiling) -> float:
        return _ceil_div(batch, tiling.samples * threads) * tile_work(tiling)

    tiling, across = min(tilings, key=duration), tilings[1]
    team = min(threads, _LARGEST_TEAM, int(across.work / _TEAM_STEP_WORK))
    if team > 1 and not variant.backward:
        shared = batch * tile_work(across) / (team * _TEAM_EFFICIENCY)
        if _WORK_PER_THREAD < shared < duration(tiling):
            return replace(layout, team=True), across, [(0, batch)] * team, shared > _LONG_WORK

    tiles = _ceil_div(batch, tiling.samples)
    work = tiles * tile_work(tiling)
    threads = max(1, min(threads, tiles, int(work / _WORK_PER_THREAD)))
    bounds = [min(batch, tiles * i // threads * tiling.samples) for i in range(threads + 1)]
    return layout, tiling, list(pairwise(bounds)), work / threads > _LONG_WORK


@lru_cache(maxsize=64)
def _tilings(variant: Variant) -> tuple[Layout, list[Tiling]]:
    """The layout for threads that work alone, and its tilings across samples and channels."""
    system, method, record, itemsize, *options = variant
    sparse = tuple(matrix.indices is not None for matrix in system.matrices)
    equations = system.wiring, system.terms, sparse, system.per_channel, method
    layout = Layout(*equations, itemsize, vector_bytes() // itemsize, *options)
    return layout, [_tiling(layout, system, record, across) for across in (False, True)]


def _tiling(layout: Layout, system: System, record: str, across: bool) -> Tiling:
    n, lanes = system.channels, layout.lanes
    width = lanes if across else 1
    groups = _ceil_div(n, width)
    panel = layout.panel(across)
    padded = GRADIENT_PANEL * _ceil_div(panel * _ceil_div(groups, panel), GRADIENT_PANEL)
    sizes = layout.regions(groups, padded)

    def slots(names: list[str]) -> np.ndarray:
        return np.concatenate([layout.slots(name, n, across) for name in names])

    x = slots(list(system.columns))
    varied = [layout.channel_slots(row, n, across) for row in layout.value_rows.values()]
    tables = {
        "state_table": layout.table(np.append(x, x + V * lanes)),
        "trace_table": layout.table(slots(record.split("\n"))),
        "values_table": layout.table(np.array(varied, int).flatten()),
    }
    inputs = {
        (noisy, adjacent): layout.table(slots([RECEPTOR, NOISE][: 1 + noisy]), adjacent)
        for noisy, adjacent in product((False, True), repeat=2)
    }
    fields = {name: address(table) for name, table in tables.items()} | {
        "channels": n,
        "across": int(across),
        "groups": groups,
        "padded": padded,
        "folds": max(0, (groups - 1).bit_length() - 1),
        "substeps": system.substeps,
        "state_width": 2 * system.nodes,
    }
    return Tiling(
        lanes // width,
        width,
        panel,
        _step_work(layout, system, groups, padded, across),
        (int(inputs[False, True][:2].sum()), int(tables["trace_table"][:2].sum())),
        sum(sizes.values()),
        fields,
        {key: address(table) for key, table in inputs.items()},
        [*tables.values(), *inputs.values()],
    )


def _step_work(layout: Layout, system: System, groups: int, padded: int, across: bool) -> float:
    """An estimate of the work of one step of one tile. The factors were measured on Zen 5."""
    n, vector = system.channels, layout.lanes * layout.itemsize
    size = {name: vector * count for name, count in layout.regions(groups, padded).items()}
    first_level, second_level = _CACHE_BYTES

    nodes = float(groups * len(layout.nodes[False]))
    state = size["primal"] + size.get("adjoint", 0)
    nodes *= 1.15 ** ((state > first_level) + (state > second_level))
    nodes *= 1.4 if size.get("tape", 0) > second_level else 1
    work = nodes + len(layout.nodes[True]) * (0.2 if across and layout.packs else 1) + 4

    for term in layout.terms:
        if term.matrix is None:
            continue
        matrix = system.matrices[term.matrix]
        if matrix.indices is None:
            # Across channels each weight serves one sample. Otherwise the operands are many.
            read, cache = size.get("adjoint operands", 0), second_level / 2
            if across:
                read, cache = padded * n * vector, first_level
            work += padded * n * (1.5 if read > cache else 1) / _PRODUCTS_PER_WORK
        else:  # How many entries share a diagonal is not known yet: from 1 to a band's height.
            count = matrix.entries.stop - matrix.entries.start
            work += count / (layout.lanes / 3 if across else 1) / _DIAGONALS_PER_WORK
    return work * layout.stages / 4 * (2.5 if layout.backward else 1)
