"""What every back end is given: the equations of a network, and the tensors of one run."""

import json
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from kiii_torch.wiring import Link, Node, Wiring

X_MAX = 10.0
"""Q reads any state above this as this, so that its exponentials cannot overflow."""

STABLE_RATE_STEP = 2.0
"""Above this product of a rate and the step, fixed-step methods begin to blow up."""

CHECKPOINT_STEPS = 32
"""The fused back ends keep one state in this many steps for their backward pass."""

FUSED_METHODS = ("rk4", "leapfrog")
"""The methods that the fused back ends have."""

TRITON_CHANNELS = 1024
"""The widest network that the Triton kernels hold."""

Averaging = Literal["one", "mean", "others", "-others"]


class Term(NamedTuple):
    """``weight * scale * output of source`` in the drive of a target.

    A `summed` term takes the source's sum over its channels. A term with a `matrix`, which is an
    index into `System.matrices`, takes that matrix times the source. Any other takes the source in
    the target's own channel. Every link is one or two terms, and swapping target and source gives
    the terms of the backward pass. In a `per_channel` term, each channel of the target has its own
    weight.
    """

    target: str
    source: str
    weight: str | float
    scale: Averaging = "one"
    summed: bool = False
    per_channel: bool = False
    matrix: int | None = None


class Matrix(NamedTuple):
    """Where a (channels, channels) matrix lies in the tensors of a `Run`.

    Attributes:
        name: The weight whose links it replaces, or "lateral" for the plastic link's matrix.
        entries: Its part of `Run.entries`. A dense matrix has all entries there, row by row.
        indices: Its columns of `Run.indices` if it is sparse, and otherwise None.
    """

    name: str
    entries: slice
    indices: slice | None


def scales(channels: int) -> dict[Averaging, float]:
    """The value of each `Term.scale`."""
    others = 1 / (channels - 1) if channels > 1 else 0.0
    return {"one": 1.0, "mean": 1 / channels, "others": others, "-others": -others}


def _tuples(value: object) -> object:
    """A value from JSON, with its lists as tuples."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class System:
    """A wiring at a size, and how a frame is cut into `substeps` steps of `step` ms.

    The parameters in `per_channel` have a value for each channel. `coupling` names each weight
    whose lateral links have a matrix, with the entry count of a sparse one or None for a dense one.
    """

    wiring: Wiring
    channels: int
    plastic: bool
    step: float
    substeps: int
    per_channel: tuple[str, ...] = ()
    coupling: tuple[tuple[str, int | None], ...] = ()

    def encode(self) -> str:
        """This system as text, which an op can take and an exported program can store."""
        return json.dumps(asdict(self), default=float)

    @staticmethod
    @cache
    def decode(text: str) -> "System":
        """The inverse of `encode`."""
        fields = json.loads(text, object_hook=lambda d: {k: _tuples(v) for k, v in d.items()})
        wiring = fields.pop("wiring")
        nodes, links = [Node(**n) for n in wiring["nodes"]], [Link(**k) for k in wiring["links"]]
        return System(Wiring(nodes, links, wiring["output"]), **fields)

    def __hash__(self) -> int:  # Back ends look a system up on every call: spare them the wiring.
        return hash((self.channels, self.plastic, self.step, len(self.wiring.links)))

    @cached_property
    def dense(self) -> Link | None:
        """The link that the matrix ``lateral`` replaces."""
        return self.wiring.plastic if self.plastic else None

    @cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        """The plastic link's matrix if there is one, and then those of `coupling`."""
        matrices, entry, index = [], 0, 0
        for name, count in [("lateral", None)] * self.plastic + list(self.coupling):
            entries = slice(entry, entry + (self.channels**2 if count is None else count))
            indices = None if count is None else slice(index, index + count)
            matrices.append(Matrix(name, entries, indices))
            entry, index = entries.stop, index + (count or 0)
        return tuple(matrices)

    @cached_property
    def columns(self) -> dict[str, range]:
        """Where each node lies in a flat state."""
        return self.wiring.columns(self.channels)

    @cached_property
    def nodes(self) -> int:
        """The length of a flat state."""
        return sum(map(len, self.columns.values()))

    @cached_property
    def value_count(self) -> int:
        """The length of a row of `Run.values`."""
        return len(self.wiring.parameters) + len(self.per_channel) * self.channels

    @cached_property
    def value_owners(self) -> np.ndarray:
        """For each column of `Run.values`, the index of its parameter in `Wiring.parameters`."""
        names = self.wiring.parameters
        varied = np.array([names.index(name) for name in self.per_channel], int)
        return np.concatenate([np.arange(len(names)), varied.repeat(self.channels)])

    @cached_property
    def shared_shapes(self) -> np.ndarray:
        """The column of `Run.values` of each of `Wiring.shapes`. Empty if one is per channel."""
        names, shapes = self.wiring.parameters, self.wiring.shapes
        varies = {*shapes} & {*self.per_channel}
        return np.array([] if varies else [names.index(q) for q in shapes], int)

    @cached_property
    def is_rate(self) -> np.ndarray:
        """Which columns of `Run.values` hold rates."""
        return np.isin(self.wiring.parameters, list(self.wiring.rates))[self.value_owners]

    @cached_property
    def lower_bounds(self) -> np.ndarray:
        """What each column of `Run.values` must exceed."""
        positive = np.isin(self.wiring.parameters, list(self.wiring.positive))
        return np.where(positive, 0, -np.inf)[self.value_owners]

    @cached_property
    def upper_bounds(self) -> np.ndarray:
        """What each column of `Run.values` must stay below for a fixed step to be stable."""
        return np.where(self.is_rate, STABLE_RATE_STEP * 1.001 / self.step, np.inf)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of all links."""
        central, terms = self.wiring.central, []
        coupled = {name: self.plastic + i for i, (name, _) in enumerate(self.coupling)}
        for link in self.wiring.links:
            varies = link.weight in self.per_channel and link.target not in central
            term = Term(link.target, link.source, link.weight, per_channel=varies)
            if link is self.dense:
                terms.append(Term(link.target, link.source, 1.0, matrix=0))
            elif link.kind != "direct" and link.weight in coupled:
                terms.append(term._replace(matrix=coupled[str(link.weight)]))
            elif link.kind != "direct":  # The others are all channels less the own one.
                terms += [
                    term._replace(scale="others", summed=True),
                    term._replace(scale="-others"),
                ]
            elif (link.target in central) == (link.source in central):
                terms.append(term)
            else:
                terms.append(
                    term._replace(scale="mean" if link.target in central else "one", summed=True)
                )
        return tuple(terms)


class Run(NamedTuple):
    """The arguments of one integration, in the order in which the ops take them.

    Attributes:
        inputs: (batch, frames, channels), with one more column if there is central noise. With a
            time axis of 1, that frame is held throughout.
        state: (batch, 2, nodes): x and x' at the start.
        values: (1 or batch, `System.value_count`). First comes one value of each parameter, in the
            order of `Wiring.parameters`, and then all channels' values of each one in
            `System.per_channel`. Central nodes read only the first part. Time constants come as
            their reciprocals, so a back end sees only rates.
        entries: The entries of all `System.matrices`, end to end. Entry [i, j] is from j to i.
        indices: (2, sparse entries) int32: the row and the column of each entry of a sparse matrix.
        lengths: (batch,) int64: the frame count at which each sample stops.
        phases: (batch,) int64: how many frames ago each sample was last traced. None is all zeros.
        encoded: The encoded `System`.
        method: The integration method.
        record: The nodes to trace, one name a line. The trace is (batch, traced frames, their
            columns side by side), and zero after a sample's last traced frame.
        frames: How many frames to run.
        stride: Trace the end of every stride-th frame.
    """

    inputs: Tensor
    state: Tensor
    values: Tensor
    entries: Tensor | None
    indices: Tensor | None
    lengths: Tensor | None
    phases: Tensor | None
    encoded: str
    method: str
    record: str
    frames: int
    stride: int

    @property
    def system(self) -> System:
        """The decoded system."""
        return System.decode(self.encoded)

    @property
    def recorded(self) -> list[range]:
        """The state columns of each traced node."""
        return list(map(self.system.columns.__getitem__, self.record.split("\n")))

    @property
    def trace_shape(self) -> tuple[int, int, int]:
        """The shape of the trace. With phases, it has room for the largest possible one."""
        count = (self.frames + (0 if self.phases is None else self.stride - 1)) // self.stride
        return self.state.shape[0], count, sum(map(len, self.recorded))

    def checkpoint_shape(self, keep: bool) -> tuple[int, ...]:
        """The shape of the states before steps 0, CHECKPOINT_STEPS, and so on, if they are kept."""
        count = (self.frames * self.system.substeps + CHECKPOINT_STEPS - 1) // CHECKPOINT_STEPS
        return self.state.shape[0], count if keep else 0, *self.state.shape[1:]


class Gradients(NamedTuple):
    """What a fused backward pass returns. A gradient that was not asked for has no elements.

    Attributes:
        inputs: Shaped like the inputs.
        state: Shaped like the state.
        values: (batch, value count), a row a sample even where the samples share their values.
        entries: Shaped like the entries, and summed over the batch.
    """

    inputs: Tensor
    state: Tensor
    values: Tensor
    entries: Tensor
