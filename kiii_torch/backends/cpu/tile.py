"""A tile of samples inside a kernel: its parameters, its memory, and copies to and from tensors."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from llvmlite import ir

from kiii_torch.backends.cpu.layout import Job, Layout
from kiii_torch.backends.cpu.node import Shape, Tableau
from kiii_torch.backends.cpu.simd import (
    INT,
    Array,
    Operand,
    Value,
    constant,
    loop,
    maximum,
    minimum,
    when,
    where,
)
from kiii_torch.backends.system import Scale, Term


def running(job: Job) -> Value:
    """Whether the job has not been cancelled."""
    return Array(job.stop, INT).poll().equals(0)


class Site(NamedTuple):
    """A group of channels, or the central nodes."""

    central: bool
    group: Value


class Tile:
    """The samples from `first` on that fit in one vector."""

    def __init__(self, layout: Layout, job: Job, step: Value, first: Value) -> None:
        self.layout, self.job, self.first = layout, job, first
        self.real = ir.FloatType() if layout.itemsize == 4 else ir.DoubleType()
        self.vector = ir.VectorType(self.real, layout.lanes)
        self.zero = constant(0, self.vector)
        self.across = job.across > 0
        self.count = minimum(job.last - first, where(self.across, 1, layout.lanes))
        lanes = constant([float(lane) for lane in range(layout.lanes)], self.vector)
        self.lane_channel = where(self.across, lanes, 0)
        self.centre = Site(True, constant(0))

        sizes = layout.regions(job.groups, job.padded)
        starts = accumulate(sizes.values(), initial=0)
        self.memory = {
            name: Array(job.scratch, self.vector) + at for name, at in zip(sizes, starts)
        }
        for name in sorted(sizes.keys() & {"bank", "product", "adjoint", "outer"}):
            for row in loop(sizes[name]):
                self.memory[name][row] = 0

        self._read_values(self.splat(step))
        self._read_lengths()

    @classmethod
    def each(cls, layout: Layout, job: Job, step: Value) -> Iterator["Tile"]:
        """Loop over the tiles of a job."""
        for first in loop(job.last, job.first, where(job.across > 0, 1, layout.lanes)):
            with when(running(job)):
                yield cls(layout, job, step, first)

    def _read_values(self, step: Value) -> None:
        wiring, lanes = self.layout.wiring, self.layout.lanes
        table = Array.local(self.vector, len(wiring.parameters))
        for lane in loop(lanes):
            sample = self.first + minimum(lane, self.count - 1)
            row = self.tensor(self.job.values) + sample * self.job.values_stride
            for column in loop(len(wiring.parameters)):
                table.scalars[column * lanes + lane] = row[column]
        self.value = {name: table[i] for i, name in enumerate(wiring.parameters)}
        self.shape = {n.q: Shape.of(self.value[n.q]) for n in wiring.nodes if n.q}
        self.tableau = {
            (a, b): Tableau.of(self.value[a], self.value[b], step)
            for a, b in dict.fromkeys(node.rates for node in wiring.nodes)
        }
        self.inertia = {(a, b): 1 / (self.value[a] * self.value[b]) for a, b in self.tableau}
        n = self.splat(self.job.channels)
        others = where(n > 1, 1 / (n - 1), 0)
        self.scale: dict[Scale, Operand] = {
            "one": 1,
            "mean": 1 / n,
            "others": others,
            "-others": -others,
        }

    def _read_lengths(self) -> None:
        self.length, longest = Array.local(INT, self.layout.lanes), Array.local(INT)
        longest[0] = 0
        for lane in loop(self.count):
            self.length[lane] = self.job.frames
            with when(self.job.lengths > 0):
                self.length[lane] = Array(self.job.lengths, INT)[self.first + lane]
            longest[0] = maximum(longest[0], self.length[lane])
        self.steps = longest[0] * self.job.substeps

    def splat(self, number: Value) -> Value:
        """A number in every lane."""
        return number.cast(self.real).splat(self.layout.lanes)

    def tensor(self, address: Value) -> Array:
        """The floats at an address of the job."""
        return Array(address, self.real)

    def weight(self, term: Term) -> Value:
        """A term's weight times its scale."""
        if isinstance(term.weight, str):
            return self.value[term.weight] * self.scale[term.scale]
        return constant(term.weight, self.vector) * self.scale[term.scale]

    def groups(self) -> Iterator[Site]:
        """Loop over the groups of channels."""
        for group in loop(self.job.groups):
            yield Site(False, group)

    def used(self, site: Site) -> Value:
        """Which lanes of a site hold a channel, or the central node."""
        if site.central:
            return self.lane_channel < 1
        width = where(self.across, self.layout.lanes, 1)
        return self.lane_channel < self.splat(self.job.channels - site.group * width)

    def sites(self) -> Iterator[Site]:
        """Loop over the groups of channels, and then visit the central nodes."""
        yield from self.groups()
        yield self.centre

    def rows(self, bank: str, site: Site) -> dict[str, Array]:
        """The vectors of each node at a site."""
        block = self.memory[bank]
        if not site.central:
            block += self.layout.block(True) + site.group * self.layout.block(False)
        return {name: block + row for name, row in self.layout.rows[site.central].items()}

    def tape(self, step: Value, site: Site) -> dict[tuple[str, str], Array]:
        """The four stages of each taped (item, node) at a site, in a step since the checkpoint."""
        centre, group = self.layout.tape_block(True), self.layout.tape_block(False)
        block = self.memory["tape"] + step * (centre + self.job.groups * group)
        if not site.central:
            block += centre + site.group * group
        return {item: block + row for item, row in self.layout.tape_rows[site.central].items()}

    def samples(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the tile's samples: each one's lane, and its row in the batch."""
        for lane in loop(self.count):
            yield lane, self.first + lane

    def cells(self, bank: str, part: str, lane: Value) -> Iterator[tuple[Value, Array]]:
        """Loop over the columns of one sample's "input", "state" or "trace", and their floats."""
        slots = Array(getattr(self.job, f"{part}_slots"), INT)
        floats = self.memory[bank].scalars + lane
        for column in loop(getattr(self.job, f"{part}_width")):
            yield column, floats + slots[column]

    def checkpoint(self, sample: Value, index: Value) -> Array:
        """One of a sample's checkpoints."""
        job = self.job
        return (
            self.tensor(job.checkpoints) + (sample * job.checkpoint_count + index) * job.state_width
        )

    def results(self, bank: str, done: Value) -> Iterator[tuple[Array, Array]]:
        """Loop over the floats of the trace and the final state that are due after `done` frames.

        Each comes as its place in the tensor and its place in the bank.
        """
        job = self.job
        traced = (done % job.stride).equals(0) & (done > 0)
        for lane, sample in self.samples():
            with when(traced & (done < self.length[lane] + 1)):
                row = sample * (job.frames // job.stride) + done // job.stride - 1
                for column, cell in self.cells(bank, "trace", lane):
                    yield self.tensor(job.trace) + (row * job.trace_width + column), cell
            with when(done.equals(self.length[lane])):
                for column, cell in self.cells(bank, "state", lane):
                    yield self.tensor(job.final) + (sample * job.state_width + column), cell

    def feed(self, frame: Value) -> None:
        """Load a frame of the inputs, or zeros for a sample that has ended."""
        job = self.job
        start = minimum(frame, job.input_frames - 1) * job.input_frame_stride
        for lane, sample in self.samples():
            row = self.tensor(job.inputs) + (start + sample * job.input_sample_stride)
            live = frame < self.length[lane]
            for column, cell in self.cells("bank", "input", lane):
                cell[0] = where(live, row[column * job.input_column_stride], 0)

    def lane_sum(self, vector: Value) -> Value:
        """Add up the lanes of each sample, by halves, and give every lane its sample's sum."""
        total, half = vector, self.layout.lanes // 2
        while half:
            total += total.shuffle([lane ^ half for lane in range(self.layout.lanes)])
            half //= 2
        return total
