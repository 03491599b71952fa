"""How the kernels' memory is laid out. The kernels and their launcher both read this.

A kernel works on one *tile* at a time. The lanes of its vectors are either several samples of one
channel or, *across* channels, several channels of one sample. Both give the same bits. The channels
that share a vector are a *group*. The buffer "primal" holds the state: a block of vectors for the
central nodes, and then one for each group. A group's block ends with its per-channel parameters.
The backward kernel also has the buffer "adjoint", which holds the gradients in the same places.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kiii_torch.backends.system import CHECKPOINT_STEPS, Term
from kiii_torch.wiring import NOISE, RECEPTOR, Node, Wiring

# The vectors of a node in a block: its state, a pair that the first half of a step leaves for the
# second, and the pair that it is sending. An input has only X.
X, V, KEPT, SENT, NODE_ROWS = 0, 1, 2, 4, 6

GRADIENT_PANEL = 4
"""A dense matrix's gradient is summed for this many groups of sources at a time."""

PASSES = {"rk4": ((0, 1), (2, 3)), "leapfrog": ((0,),)}
"""The stages of each method's step, grouped by the pass over memory that computes them."""

MARGIN = 3
"""The vectors of zeros around each operand of a matrix. A sparse product reads past its ends."""

COUNTER_STRIDE = 16
"""A team's counters lie this many integers apart, so that each has cache lines of its own."""

COEFFICIENTS = 32
"""An upper bound on the vectors that one node derives from its q and its rates."""


TapeKey = tuple[str, str | int]
"""An item on the tape, and the name of the node or the index of the term that it belongs to."""


def band_groups(across: bool) -> int:
    """The groups in a band of a sparse matrix. Two keep the processor busier than one."""
    return 2 if across else 1


def weighted_first(term: Term) -> bool:
    """Whether the backward pass applies a term's weight before it sums or multiplies, not after.

    A weight belongs to the channel that receives, so that is needed when the channels' weights
    differ. It also gives a matrix the operand that its gradient needs.
    """
    return term.matrix is not None or (term.summed and term.per_channel)


class Job(NamedTuple):
    """A kernel's arguments, all of them integers. An address is 0 where there is nothing."""

    # These follow from the shape of a run, so a plan keeps them from call to call.
    first: Any  # The samples of this thread
    last: Any
    thread: Any
    team: Any  # The number of threads that share these samples and one scratch memory
    scratch_offset: Any  # Where this thread's scratch memory begins, in vectors
    channels: Any
    across: Any
    groups: Any
    padded: Any  # groups, rounded up to whole panels of both kinds
    folds: Any  # The least number for which 2 ** (folds + 1) >= groups
    frames: Any
    substeps: Any
    stride: Any
    values_stride: Any
    values_width: Any
    values_table: Any  # The address of a Layout.table, as are the other tables
    input_frames: Any
    input_width: Any
    input_table: Any
    input_sample_stride: Any
    input_frame_stride: Any
    input_column_stride: Any
    state_width: Any
    state_table: Any
    trace_frames: Any
    trace_width: Any
    trace_table: Any
    checkpoint_count: Any
    # These are the addresses of one call, as CALL_FIELDS lists them.
    flags: Any  # First the flag that cancels the run, and then the counters of a Team
    scratch: Any  # See Layout.regions
    sigmoid_tables: Any  # The address of each q's table
    matrices: Any  # A PackedMatrix for each matrix
    transposed: Any  # The same for each transpose
    matrix_gradients: Any  # The address of each thread's sums
    inputs: Any
    values: Any
    lengths: Any
    phases: Any
    checkpoints: Any
    # The backward pass reads the gradients of trace and final, and writes that of initial.
    initial: Any
    trace: Any
    final: Any
    input_gradient: Any
    values_gradient: Any


PLAN_FIELDS = Job._fields[: Job._fields.index("flags")]
CALL_FIELDS = Job._fields[len(PLAN_FIELDS) :]


class PackedMatrix(NamedTuple):
    """The addresses of a matrix's arrays. `packing` describes them."""

    gradient: Any  # Where its sums begin in a thread's array, in floats
    weights: Any
    starts: Any = 0
    bands: Any = 0


@dataclass(frozen=True)
class Layout:
    """All that a kernel is specialised to. Sizes and parameter values are not part of it.

    Attributes:
        sparse: For each matrix, whether it is sparse.
        tabulated: Whether Q comes from tables.
        backward: Whether this is the backward kernel.
        value_gradients: Whether that also gives the gradients of the parameters.
        team: Whether several threads share each tile. Only the forward kernel can do so.
    """

    wiring: Wiring
    terms: tuple[Term, ...]
    sparse: tuple[bool, ...]
    per_channel: tuple[str, ...]
    method: str
    itemsize: int
    lanes: int
    tabulated: bool
    backward: bool
    value_gradients: bool
    team: bool = False

    @property
    def passes(self) -> tuple[tuple[int, ...], ...]:
        """The stages in each pass."""
        return PASSES[self.method]

    @property
    def together(self) -> range:
        """Counts the stages within one pass."""
        return range(len(self.passes[0]))

    @property
    def stages(self) -> int:
        """The stages in a step."""
        return self.passes[-1][-1] + 1

    @cached_property
    def products(self) -> list[int]:
        """The indices of the terms that have a matrix."""
        return [i for i, term in enumerate(self.terms) if term.matrix is not None]

    @property
    def operand_rows(self) -> int:
        """For how many stages a matrix's operands are kept. Its gradient needs them all."""
        return len(self.together) + (self.stages * CHECKPOINT_STEPS if self.backward else 0)

    @cached_property
    def nodes(self) -> dict[bool, list[Node]]:
        """The nodes of a group's block (False), and of the central one (True)."""
        return {c: [node for node in self.wiring.nodes if node.central == c] for c in (False, True)}

    @cached_property
    def packs(self) -> dict[Node, list[Node]]:
        """The nodes that stand for the central ones across channels, with their members.

        Pack i has the name and the memory of central node i. The parameters' gradients are summed
        node by node, so a kernel that gives them has no packs.
        """
        central = [] if self.value_gradients else self.nodes[True]
        members = [central[i : i + self.lanes] for i in range(0, len(central), self.lanes)]
        return {
            Node(node.name, node.name, True, (node.name, node.name)): part
            for node, part in zip(central, members)
        }

    @cached_property
    def places(self) -> dict[str, tuple[str, int]]:
        """Across channels, the node whose memory holds each central source, and the lane."""
        places = {name: (name, 0) for name in self.rows[True]}
        for pack, members in self.packs.items():
            places |= {node.name: (pack.name, lane) for lane, node in enumerate(members)}
        return places

    @cached_property
    def rows(self) -> dict[bool, dict[str, int]]:
        """The first vector of each node, and last of the input, in each kind of block."""
        return {
            central: {
                name: NODE_ROWS * i
                for i, name in enumerate([*(n.name for n in nodes), NOISE if central else RECEPTOR])
            }
            for central, nodes in self.nodes.items()
        }

    @cached_property
    def value_rows(self) -> dict[str, int]:
        """The vector of each per-channel parameter in a group's block."""
        return {name: self.rows[False][RECEPTOR] + 1 + i for i, name in enumerate(self.per_channel)}

    @cached_property
    def coefficient_block(self) -> int:
        """The vectors that hold what is derived from a group's per-channel parameters."""
        return COEFFICIENTS * len(self.nodes[False]) if self.per_channel else 0

    @cached_property
    def tape_rows(self) -> dict[bool, dict[TapeKey, int]]:
        """Where a step's tape keeps the stages of each (item, node) for the backward pass."""
        tape = {}
        for central, nodes in self.nodes.items():
            items: list[TapeKey] = [("by_x", node.name) for node in nodes if node.q]
            items += [("by_x", pack.name) for pack in self.packs if central]
            if self.value_gradients:
                items += [("by_q", node.name) for node in nodes if node.q]
                items += [(item, node.name) for node in nodes for item in ("residual", "speed")]
                items += [("out", name) for name in self.rows[central]]
                if not central:
                    items += [("signal", i) for i, t in enumerate(self.terms) if weighted_first(t)]
            tape[central] = {item: self.stages * i for i, item in enumerate(dict.fromkeys(items))}
        return tape

    def panel(self, across: bool) -> int:
        """For how many groups of targets a dense product is summed at a time.

        More keep the processor busier, but across channels there are few groups to begin with.
        """
        return 4 if across else 8 if self.lanes * self.itemsize == 64 else 6

    def block(self, central: bool) -> int:
        """The vectors in a block."""
        return NODE_ROWS * len(self.nodes[central]) + 1 + (0 if central else len(self.per_channel))

    def tape_block(self, central: bool) -> int:
        """The vectors in a block of one step's tape."""
        return self.stages * len(self.tape_rows[central])

    def regions(self, groups: Any, padded: Any) -> dict[str, Any]:
        """The parts of a thread's scratch memory, in order, with their sizes in vectors."""
        buffer = self.block(True) + groups * self.block(False)
        operands = len(self.products) * self.operand_rows * (padded + MARGIN) + MARGIN
        sums = len(self.rows[False]) + sum(term.summed and term.per_channel for term in self.terms)
        sizes = {"primal": buffer, "sums": groups * 2 * sums, "primal operands": operands}
        sizes["totals"] = 2 * len(self.terms)
        sizes["products"] = len(self.products) * len(self.together) * padded
        sizes["coefficients"] = groups * self.coefficient_block
        if self.backward:
            sizes["adjoint"], sizes["adjoint operands"] = buffer, operands
            step = self.tape_block(True) + groups * self.tape_block(False)
            sizes["tape"] = step * (CHECKPOINT_STEPS + 1)  # Each step also tapes the next's start.
        return sizes

    def slots(self, name: str, channels: int, across: bool) -> np.ndarray:
        """Where X of each channel of a node lies in a buffer, in floats, for the first sample."""
        if name in self.rows[True]:
            holder, lane = self.places[name] if across else (name, 0)
            return np.array([self.rows[True][holder] * self.lanes + lane])
        return self.channel_slots(self.rows[False][name], channels, across)

    def channel_slots(self, row: int, channels: int, across: bool) -> np.ndarray:
        """The same for any vector of the groups' blocks."""
        group, lane = np.divmod(np.arange(channels), self.lanes if across else 1)
        return (self.block(True) + group * self.block(False) + row) * self.lanes + lane

    def table(self, slots: np.ndarray, vectors: bool = True) -> np.ndarray:
        """How to copy between the columns of a tensor's row and these slots of a buffer.

        Columns that fill a whole vector are copied together, if `vectors` allows it, and the others
        one by one. The table starts with the number of each kind of copy, and then has the first
        column and the slot of each copy.
        """
        columns, last = np.arange(len(slots)), self.lanes - 1
        starts = columns[:-last][slots[last:] - slots[:-last] == last] if vectors else columns[:0]
        starts = starts[slots[starts] % self.lanes == 0]
        singles = np.delete(columns, starts[:, None] + np.arange(self.lanes))
        order = np.append(starts, singles)
        pairs = np.stack([order, slots[order]], 1)
        return np.append([len(starts), len(singles)], pairs).astype(np.int64)
