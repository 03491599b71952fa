"""The type of which every K-set is a value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kiii_torch import arguments

RECEPTOR = "R"
"""The source that stands for the input, one value a channel."""

NOISE = "noise"
"""The source that stands for the central noise, one value a network."""


@dataclass(frozen=True)
class Node:
    """A population that obeys ``(x'' + (a + b) x' + a b x) / (a b) = drive``, with time in ms.

    Args:
        name: What links and ``record=`` call it.
        q: The parameter that shapes its output ``Q(x, q)``. With None it sends its bare state.
        central: One node for the whole network, instead of one in every channel.
        rates: The parameters that hold a and b, in 1/ms.
        delay: Those two parameters are time constants instead: 1/a and 1/b, in ms.

    Example:
        >>> line = Node("D", q=None, central=True, rates=("t_rise", "t_fall"), delay=True)
    """

    name: str
    q: str | None = "q"
    central: bool = False
    rates: tuple[str, str] = ("a", "b")
    delay: bool = False


@dataclass(frozen=True)
class Link:
    """One term, ``weight * output of source``, in the drive of a target.

    Args:
        target: The name of a node.
        source: The name of a node, or ``RECEPTOR`` or ``NOISE``.
        weight: The name of a parameter, or a fixed number.
        kind: A ``"direct"`` link stays within a channel; a central target gets the mean over the
            channels, and a central source reaches all of them. A ``"lateral"`` link carries the
            mean over the other channels. A ``"plastic"`` link is a lateral one that becomes a
            dense matrix in a network built with ``plastic=True``. Either can take a matrix of
            your own, through the network's ``coupling``.

    Example:
        >>> inhibition = Link("M1", "G1", "w_mg")  # From G1 to M1, in the same channel
    """

    target: str
    source: str
    weight: str | float = 1.0
    kind: Literal["direct", "lateral", "plastic"] = "direct"


@dataclass(frozen=True)
class Wiring:
    """The structure of a K-set, for any number of channels and any parameter values.

    Args:
        nodes: Its populations.
        links: The terms of their drives.
        output: The node that a network returns unless it is told what to record.

    Example:
        >>> links = [Link("E", "R"), Link("E", "I", "w_ei"), Link("I", "E", "w_ie")]
        >>> Wiring([Node("E"), Node("I")], links, output="E").parameters
        ('a', 'b', 'q', 'w_ei', 'w_ie')
    """

    nodes: Sequence[Node]
    links: Sequence[Link]
    output: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", tuple(sorted(self.nodes, key=lambda n: n.central)))
        object.__setattr__(self, "links", tuple(self.links))
        names = [node.name for node in self.nodes]
        if len({*names, RECEPTOR, NOISE}) != len(names) + 2:
            raise ValueError(f"Node names must be unique, and not {RECEPTOR} or {NOISE}: {names}.")
        if all(node.central for node in self.nodes):
            raise ValueError("A wiring needs at least one node that is not central.")
        if self.output not in names:
            raise ValueError(f"The output {self.output!r} is not one of the nodes {names}.")
        for link in self.links:
            self._check_link(link, names)
        if sum(link.kind == "plastic" for link in self.links) > 1:
            raise ValueError("Only one link can be plastic. Make the others 'lateral'.")
        rates = {name for node in self.nodes if not node.delay for name in node.rates}
        others = {link.weight for link in self.links} | {node.q for node in self.nodes}
        if mixed := self.time_constants & (rates | others):
            raise ValueError(f"The time constants {sorted(mixed)} cannot have a second role.")

    def _check_link(self, link: Link, names: list[str]) -> None:
        if link.target not in names or link.source not in (*names, RECEPTOR, NOISE):
            raise ValueError(f"{link} names a node that is not one of {names}.")
        if link.kind not in ("direct", "lateral", "plastic"):
            raise ValueError(f"{link}: kind must be 'direct', 'lateral' or 'plastic'.")
        if not isinstance(link.weight, str) and not math.isfinite(link.weight):
            raise ValueError(f"{link}: a fixed weight must be finite.")
        if link.kind != "direct" and {link.target, link.source} & self.central:
            raise ValueError(f"{link}: central nodes have no channels to link laterally.")
        if link.kind == "plastic" and link.source == RECEPTOR:
            raise ValueError(f"{link}: a plastic link must start at a node.")

    @property
    def central(self) -> set[str]:
        """The sources that exist once, not once a channel."""
        return {NOISE, *(node.name for node in self.nodes if node.central)}

    @property
    def plastic(self) -> Link | None:
        """The link that can become a dense matrix."""
        return next((link for link in self.links if link.kind == "plastic"), None)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of all parameters: in alphabetical order, but time constants last."""
        weights = {link.weight for link in self.links if isinstance(link.weight, str)}
        times = self.time_constants
        return (*sorted((weights | self.positive) - times), *sorted(times))

    @property
    def rates(self) -> set[str]:
        """The parameters that are rates or time constants."""
        return {name for node in self.nodes for name in node.rates}

    @property
    def time_constants(self) -> set[str]:
        """The parameters that are time constants."""
        return {name for node in self.nodes if node.delay for name in node.rates}

    @property
    def shapes(self) -> tuple[str, ...]:
        """The parameters that are the q of some node, in alphabetical order."""
        return tuple(sorted({node.q for node in self.nodes if node.q}))

    @property
    def positive(self) -> set[str]:
        """The parameters that must be above zero."""
        return self.rates | set(self.shapes)

    def columns(self, channels: int) -> dict[str, range]:
        """Where each node lies in a flat state: channel populations first, then central nodes."""
        columns, start = {}, 0
        for node in self.nodes:
            columns[node.name] = range(start, start + (1 if node.central else channels))
            start = columns[node.name].stop
        return columns

    def check(self, values: Mapping[str, float]) -> None:
        """Raise an error unless each of `values` is a valid value of a parameter."""
        known, positive = self.parameters, self.positive
        for name, value in values.items():
            if name not in known:
                raise ValueError(f"There is no parameter {name!r}. Choose from {', '.join(known)}.")
            (arguments.positive if name in positive else arguments.real)(f"Parameter {name}", value)
