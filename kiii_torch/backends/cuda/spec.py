"""Everything that a kernel knows at compile time, so that its loops over the wiring unroll.

These are dataclasses because Triton would turn a named tuple into a tuple of its own.
"""

from dataclasses import dataclass
from typing import Literal

Table = tuple[tuple[float, ...], ...]
Operation = Literal["same", "sum", "matrix", "noise", "pick", "swap"]


@dataclass(frozen=True)
class Method:
    """A partitioned Runge-Kutta method. Each table has a row a stage, and one for the step's end.

    Attributes:
        stages: The number of evaluations of the drives in a step.
        paired: How many stages in a row can be evaluated together.
        positions: The weights of the stages' speeds in x.
        speeds: The weights of the stages' accelerations in x'.
        implicit: The share of the new speed in the damping term.
    """

    stages: int
    paired: int
    positions: Table
    speeds: Table
    implicit: float


_THREE_EIGHTHS = (), (1 / 3,), (-1 / 3, 1.0), (1.0, -1.0, 1.0), (1 / 8, 3 / 8, 3 / 8, 1 / 8)
METHODS = {
    # A drive takes two stages to reach x, so the positions of two stages are known at once.
    "rk4": Method(4, 2, _THREE_EIGHTHS, _THREE_EIGHTHS, 0.0),
    "leapfrog": Method(1, 1, ((0.5,), (0.5, 0.5)), ((), (1.0,)), 0.5),
}


@dataclass(frozen=True)
class Coefficient:
    """A weight, a rate or a q, as a kernel reads it from a row of `Run.values`.

    Attributes:
        kind: A "shared" one is a number, a "channel" one has a value for each channel, and a
            "central" one has a value for each node of a central population.
        indices: The index of its parameter in `Wiring.parameters`, or for a "channel" one in
            `System.per_channel`. A "central" one has an index for each node, or -1 for none.
        constants: In a "central" one, the fixed number of each node that has no parameter.
        default: Its value wherever it has neither a parameter nor one of `constants`.
    """

    kind: Literal["shared", "channel", "central"]
    indices: tuple[int, ...]
    constants: tuple[float, ...]
    default: float


@dataclass(frozen=True)
class Population:
    """The indices in `Spec.coefficients` of a population's rates and q. Without Q, `q` is -1."""

    a: int
    b: int
    q: int


@dataclass(frozen=True)
class Connection:
    """``weight * scale * operation(source)`` in the drive of a target.

    Attributes:
        target: The index of a population.
        source: The index of a population. The receptors and the noise follow the populations.
        weight: The index of a coefficient.
        scale: The index of a `Term.scale`, in the order of `system.scales`.
        operation: "same" takes the source in the target's own column, "sum" its sum over the
            channels, "matrix" its product with a matrix, and "noise" gives the noise to all.
            "pick" gives one central node to all channels. In a "swap", node i of a central
            target takes node ``i ^ argument`` of a central source.
        argument: The place in `Spec.matrices`, the node to pick, or the bits to flip.
    """

    target: int
    source: int
    weight: int
    scale: int
    operation: Operation
    argument: int


@dataclass(frozen=True)
class Place:
    """A node's population and, if that is a central one, its index among the nodes there."""

    population: int
    node: int


@dataclass(frozen=True)
class Tape:
    """Where each item starts in a row of the tape. There is a row for each stage of each sample.

    `operands`, `by_products` and `products` have a vector for each connection with a matrix: what
    the matrix multiplies, the gradient of the result, and the result. The others have a vector for
    each population. An item that a kernel does not need takes no room, and a row ends at `length`.
    """

    operands: int
    positions: int
    by_products: int
    speeds: int
    residuals: int
    products: int
    length: int


@dataclass(frozen=True)
class Spec:
    """The compile-time argument of both kernels.

    Attributes:
        method: The integration method.
        samples: The number of samples in a tile.
        width: The number of columns in a tile, which is a power of two.
        warps: The number of warps in a program.
        local: The number of populations that have a node in every channel.
        central: The number of central nodes.
        period: The number of nodes in a central population, which is a power of two.
        populations: The `local` populations, and then the central ones.
        connections: All terms of the drives.
        coefficients: All distinct weights, rates and shapes.
        matrices: For each connection with a matrix, the index of that in `System.matrices`.
        shared_values: The number of values in a row of `Run.values` before the per-channel ones.
        per_channel: The number of parameters that have a value for each channel.
        record: The nodes to trace.
        backward: Whether this is for the backward kernel.
        by_values: Whether the gradients of the parameters are wanted.
        tape: The layout of the kernel's working memory.
    """

    method: Method
    samples: int
    width: int
    warps: int
    local: int
    central: int
    period: int
    populations: tuple[Population, ...]
    connections: tuple[Connection, ...]
    coefficients: tuple[Coefficient, ...]
    matrices: tuple[int, ...]
    shared_values: int
    per_channel: int
    record: tuple[Place, ...]
    backward: bool
    by_values: bool
    tape: Tape
