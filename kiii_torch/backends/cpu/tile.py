"""A tile of samples inside a kernel: its parameters, its memory, and copies to and from tensors."""

from collections.abc import Iterator
from itertools import accumulate, count
from typing import NamedTuple

from llvmlite import ir

from kiii_torch.backends.cpu import packs
from kiii_torch.backends.cpu.coefficients import Coefficients
from kiii_torch.backends.cpu.layout import Job, Layout, TapeKey
from kiii_torch.backends.cpu.sigmoid import TabulatedSigmoid
from kiii_torch.backends.cpu.simd import (
    INT,
    Array,
    Operand,
    Stored,
    Value,
    branch,
    constant,
    loop,
    maximum,
    minimum,
    when,
    where,
)
from kiii_torch.backends.cpu.team import Alone, Team, running
from kiii_torch.backends.system import Averaging, Term
from kiii_torch.wiring import Node


class Site(NamedTuple):
    """A group of channels, or the central nodes, which may be `packed`."""

    central: bool
    group: Value
    packed: bool = False


class Tile:
    """The samples from `first` on that fit in one vector."""

    def __init__(self, layout: Layout, job: Job, team: Alone, step: Value, first: Value) -> None:
        self.layout, self.job, self.team, self.first = layout, job, team, first
        self.real = ir.FloatType() if layout.itemsize == 4 else ir.DoubleType()
        self.vector = ir.VectorType(self.real, layout.lanes)
        self.zero = constant(0, self.vector)
        self.across = job.across > 0
        self.count = minimum(job.last - first, where(self.across, 1, layout.lanes))
        lanes = constant([float(lane) for lane in range(layout.lanes)], self.vector)
        self.lane_channel = where(self.across, lanes, 0)
        self.centre = Site(True, constant(0))

        sizes = layout.regions(job.groups, job.padded)
        starts = accumulate(sizes.values(), initial=job.scratch_offset)
        self.memory = {
            name: Array(job.scratch, self.vector) + at for name, at in zip(sizes, starts)
        }
        for _ in team.phase():
            self._clear(sizes, "primal", "adjoint")
            with when(first.equals(job.first)):  # Nothing writes to the gaps between their rows.
                self._clear(sizes, "primal operands", "adjoint operands")

        self._read_values(self.splat(step))
        if layout.per_channel:
            for _ in team.serial():
                self._read_channel_values(self.splat(step))
        self._read_lengths()

    @classmethod
    def each(cls, layout: Layout, job: Job, step: Value) -> Iterator["Tile"]:
        """Loop over the tiles of a job."""
        team = Team(job) if layout.team else Alone()
        for first in loop(job.last, job.first, where(job.across > 0, 1, layout.lanes)):
            with when(running(job)):
                yield cls(layout, job, team, step, first)

    def _clear(self, sizes: dict[str, Value], *regions: str) -> None:
        for name in filter(sizes.__contains__, regions):
            start, stop = self.team.share(sizes[name])
            for row in loop(stop, start):
                self.memory[name][row] = 0

    def _read_values(self, step: Value) -> None:
        wiring, lanes = self.layout.wiring, self.layout.lanes
        table = Array.local(self.vector, len(wiring.parameters))
        for lane in loop(lanes):
            sample = self.first + minimum(lane, self.count - 1)
            row = self.tensor(self.job.values) + sample * self.job.values_stride
            for column in loop(len(wiring.parameters)):
                table.scalars[column * lanes + lane] = row[column]
        value = {name: table[i] for i, name in enumerate(wiring.parameters)}
        self.shared = Coefficients.of(wiring.nodes, value, self.layout.method, step)
        if self.layout.tabulated:
            for i, q in enumerate(wiring.shapes):
                address = Array(self.job.sigmoid_tables, INT)[i]
                self.shared.sigmoid[q] = TabulatedSigmoid(Array(address, self.vector))
        self._packed = packs.coefficients(self.layout, self.shared, step)
        n = self.splat(self.job.channels)
        others = where(n > 1, 1 / (n - 1), 0)
        self.scale: dict[Averaging, Operand] = {
            "one": 1,
            "mean": 1 / n,
            "others": others,
            "-others": -others,
        }

    def _read_channel_values(self, step: Value) -> None:
        """Load the per-channel parameters, and store what each group derives from them."""
        layout = self.layout
        for lane, sample in self.samples():
            row = self.tensor(self.job.values) + sample * self.job.values_stride
            for given, cell in self.cells("primal", "values", lane, row + len(self.shared.value)):
                cell[0] = given[0]
        for site in self.groups():
            cells = self.channel_values("primal", site)
            for cell in cells.values():
                cell[0] = where(self.used(site), cell[0], 1)  # A q or a rate of 0 would give NaN.
            value = self.shared.value | {name: cell[0] for name, cell in cells.items()}
            every = Coefficients.of(layout.nodes[False], value, layout.method, step)
            self._varied = every.derived_from(layout.per_channel)
            for vector, row in zip(self._varied.vectors(), self._coefficient_rows(site)):
                row[0] = vector

    def _coefficient_rows(self, site: Site) -> Iterator[Array]:
        block = self.memory["coefficients"] + site.group * self.layout.coefficient_block
        return (block + row for row in count())

    def coefficients(self, site: Site) -> Coefficients:
        """The coefficients in force at a site."""
        if site.packed:
            return self._packed
        if site.central or not self.layout.per_channel:
            return self.shared
        rows, cells = self._coefficient_rows(site), self.channel_values("primal", site)
        own = self._varied.map(lambda _: Stored(next(rows)))
        return self.shared.updated(own._replace(value={n: Stored(c) for n, c in cells.items()}))

    def _read_lengths(self) -> None:
        self.length, self.phase = (Array.local(INT, self.layout.lanes) for _ in range(2))
        longest = Array.local(INT)
        longest[0] = 0
        for lane in loop(self.count):
            self.length[lane], self.phase[lane] = self.job.frames, 0
            with when(self.job.phases > 0):
                self.phase[lane] = Array(self.job.phases, INT)[self.first + lane]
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

    def weight(self, term: Term, site: Site) -> Value:
        """A term's weight at a site, times its scale."""
        if isinstance(term.weight, str):
            return self.coefficients(site).value[term.weight] * self.scale[term.scale]
        return constant(term.weight, self.vector) * self.scale[term.scale]

    def weighted(self, term: Term, site: Site, signal: Value) -> Value:
        """A signal times a term's weight at a site."""
        unit = term.weight == 1 and term.scale == "one"
        return signal if unit else signal * self.weight(term, site)

    def tilings(self) -> Iterator[bool]:
        """Compile the body of a loop twice, for lanes across channels (True) and across samples."""
        with branch(self.across) as sides:
            for across, side in zip((True, False), sides):
                with side:
                    yield across

    def group_range(self) -> tuple[Operand, Value]:
        """The groups that this thread works on: all of them, or in a team its part's panels."""
        return self.team.share(self.job.groups, self.layout.panel(across=True))

    def groups(self) -> Iterator[Site]:
        """Loop over those groups."""
        start, stop = self.group_range()
        for group in loop(stop, start):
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
        for _ in self.team.once():
            for across in self.tilings() if self.layout.packs else [False]:
                yield self.centre._replace(packed=across)

    def nodes(self, site: Site) -> list[Node]:
        """The nodes, or the packs, at a site."""
        return list(self.layout.packs) if site.packed else self.layout.nodes[site.central]

    def _block(self, buffer: str, site: Site) -> Array:
        start = (
            0 if site.central else self.layout.block(True) + site.group * self.layout.block(False)
        )
        return self.memory[buffer] + start

    def rows(self, buffer: str, site: Site) -> dict[str, Array]:
        """The vectors of each node at a site."""
        block = self._block(buffer, site)
        return {name: block + row for name, row in self.layout.rows[site.central].items()}

    def channel_values(self, buffer: str, site: Site) -> dict[str, Array]:
        """The vector of each per-channel parameter at a site. In "adjoint" it is the gradient."""
        rows = {} if site.central else self.layout.value_rows
        return {name: self._block(buffer, site) + row for name, row in rows.items()}

    def tape(self, step: Value, site: Site) -> dict[TapeKey, Array]:
        """The stages of each taped (item, node) at a site, in a step since the checkpoint."""
        centre, group = self.layout.tape_block(True), self.layout.tape_block(False)
        block = self.memory["tape"] + step * (centre + self.job.groups * group)
        if not site.central:
            block += centre + site.group * group
        return {item: block + row for item, row in self.layout.tape_rows[site.central].items()}

    def samples(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the tile's samples: each one's lane, and its row in the batch."""
        for lane in loop(self.count):
            yield lane, self.first + lane

    def cells(
        self, buffer: str, part: str, lane: Value, row: Array, stride: Operand = 1
    ) -> Iterator[tuple[Array, Array]]:
        """Loop over one sample's "input", "state", "trace" or "values", by vectors and by floats.

        Each comes as two places: in `row`, whose columns are `stride` apart, and in a buffer.
        """
        table = Array(getattr(self.job, f"{part}_table"), INT)
        floats, vectors, singles = self.memory[buffer].scalars + lane, table[0], table[1]
        for first, copies, whole in ((0, vectors, True), (vectors, singles, False)):
            start, stop = self.team.share(copies)
            for i in loop(stop + first, start + first):
                outer, inner = row + table[2 * i + 2] * stride, floats + table[2 * i + 3]
                if whole:
                    outer, inner = outer.vectors(self.vector), inner.vectors(self.vector)
                yield outer, inner

    def states(self, buffer: str, address: Value) -> Iterator[tuple[Array, Array]]:
        """Loop over the cells of the tile's states in a (batch, 2, nodes) tensor."""
        for lane, sample in self.samples():
            row = self.tensor(address) + sample * self.job.state_width
            yield from self.cells(buffer, "state", lane, row)

    def checkpoints(self, index: Value) -> Iterator[tuple[Array, Array]]:
        """Loop over the cells of one checkpoint of each of the tile's samples."""
        job = self.job
        for lane, sample in self.samples():
            start = (sample * job.checkpoint_count + index) * job.state_width
            yield from self.cells("primal", "state", lane, self.tensor(job.checkpoints) + start)

    def results(self, buffer: str, done: Value) -> Iterator[tuple[Array, Array]]:
        """Loop over the cells of the trace and the final state that are due after `done` frames."""
        job, last = self.job, maximum(done - 1, 0)
        slot, rest = last // job.stride, last % job.stride
        for lane, sample in self.samples():
            due = (rest + self.phase[lane] + 1).equals(job.stride)
            with when(due & (done > 0) & (last < self.length[lane])):
                start = (sample * job.trace_frames + slot) * job.trace_width
                yield from self.cells(buffer, "trace", lane, self.tensor(job.trace) + start)
            with when(done.equals(self.length[lane])):
                row = self.tensor(job.final) + sample * job.state_width
                yield from self.cells(buffer, "state", lane, row)

    def load_inputs(self, frame: Value) -> None:
        """Load a frame of the inputs, or zeros for a sample that has ended."""
        job = self.job
        start = minimum(frame, job.input_frames - 1) * job.input_frame_stride
        for lane, sample in self.samples():
            row = self.tensor(job.inputs) + (start + sample * job.input_sample_stride)
            live = frame < self.length[lane]
            for given, cell in self.cells("primal", "input", lane, row, job.input_column_stride):
                cell[0] = where(live, given[0], 0)

    def lane_sum(self, vector: Value) -> Value:
        """Add up the lanes of each sample, by halves, and give every lane its sample's sum."""
        total, half = vector, self.layout.lanes // 2
        while half:
            total += total.shuffle([lane ^ half for lane in range(self.layout.lanes)])
            half //= 2
        return total
