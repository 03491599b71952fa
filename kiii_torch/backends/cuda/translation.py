"""Translate a `System` into the `Spec` of a kernel, and choose the shape of its tiles."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from triton import next_power_of_2

from kiii_torch.backends.cuda.spec import (
    METHODS,
    Coefficient,
    Connection,
    Operation,
    Place,
    Population,
    Spec,
    Tape,
)
from kiii_torch.backends.system import System, Term, scales
from kiii_torch.wiring import NOISE, RECEPTOR

MAX_REGISTERS = 255
"""The most registers that a thread can have."""

MAX_WARPS = 8
"""A multiprocessor holds this many warps if each thread has `MAX_REGISTERS`."""

_WARP = 32


class _Route(NamedTuple):
    """The fields of a `Connection` other than its weight."""

    target: int
    source: int
    scale: int
    operation: Operation
    argument: int = 0


class _Translation:
    """Turns the nodes and terms of a system into populations, connections and coefficients."""

    def __init__(self, system: System, width: int) -> None:
        self.system, nodes = system, system.wiring.nodes
        self.local = sum(not node.central for node in nodes)
        self.central = len(nodes) - self.local
        self.period = min(next_power_of_2(max(2, self.central)), width, _WARP)
        self.groups = [[node] for node in nodes[: self.local]]
        self.groups += [
            list(nodes[i : i + self.period]) for i in range(self.local, len(nodes), self.period)
        ]
        self.places = {
            node.name: Place(population, i)
            for population, group in enumerate(self.groups)
            for i, node in enumerate(group)
        }
        self.places |= {RECEPTOR: Place(len(self.groups), 0), NOISE: Place(len(self.groups) + 1, 0)}
        self.coefficients: list[Coefficient] = []
        self.matrices: list[int] = []

    def populations(self) -> tuple[Population, ...]:
        result = []
        for population, group in enumerate(self.groups):
            coefficients = []
            for names in zip(*((*node.rates, node.q) for node in group)):
                given = {i: name for i, name in enumerate(names) if name}
                coefficients.append(self._coefficient(population, given, 1.0) if given else -1)
            result.append(Population(*coefficients))
        return tuple(result)

    def connections(self) -> tuple[Connection, ...]:
        """Terms share a connection if they take one route to different nodes of a population."""
        routes: dict[_Route, list[dict[int, str | float]]] = defaultdict(list)
        for term in self.system.terms:
            shares, node = routes[self._route(term)], self.places[term.target].node
            if all(node in weights for weights in shares):
                shares.append({})
            next(weights for weights in shares if node not in weights)[node] = term.weight
        return tuple(
            Connection(weight=self._coefficient(route.target, weights, 0.0), **route._asdict())
            for route, shares in routes.items()
            for weights in shares
        )

    def _route(self, term: Term) -> _Route:
        target, source = self.places[term.target], self.places[term.source]
        ends = target.population, source.population, list(scales(1)).index(term.scale)
        central = self.system.wiring.central
        if term.source == NOISE:
            return _Route(*ends, "noise")
        if term.source in central and term.target in central:
            flipped = source.node ^ target.node
            return _Route(*ends, "swap" if flipped else "same", flipped)
        if term.source in central:
            return _Route(*ends, "pick", source.node)
        if term.matrix is None:
            return _Route(*ends, "sum" if term.summed else "same")
        self.matrices.append(term.matrix)
        return _Route(*ends, "matrix", len(self.matrices) - 1)

    def _coefficient(
        self, population: int, values: Mapping[int, str | float], default: float
    ) -> int:
        """The index of the coefficient that has these values at some of a population's nodes."""
        names, per_channel = self.system.wiring.parameters, self.system.per_channel
        given = [values.get(i, default) for i in range(len(self.groups[population]))]
        indices = tuple(names.index(v) if isinstance(v, str) else -1 for v in given)
        constants = tuple(default if isinstance(v, str) else float(v) for v in given)
        if population >= self.local:
            found = Coefficient("central", indices, constants, default)
        elif given[0] in per_channel:
            found = Coefficient("channel", (per_channel.index(given[0]),), (), 1.0)
        else:
            found = Coefficient("shared", indices, (), 1.0 if indices[0] >= 0 else constants[0])
        if found not in self.coefficients:
            self.coefficients.append(found)
        return self.coefficients.index(found)


def _tape(populations: int, matrices: int, width: int, backward: bool, by_values: bool) -> Tape:
    vectors = {
        "operands": matrices,
        "positions": populations * backward,
        "by_products": matrices * backward,
        "speeds": populations * by_values,
        "residuals": populations * by_values,
        "products": matrices * by_values,
    }
    starts = accumulate((width * count for count in vectors.values()), initial=0)
    return Tape(**dict(zip([*vectors, "length"], starts)))


@lru_cache(maxsize=64)
def specify(system: System, method: str, record: str, backward: bool, by_values: bool) -> Spec:
    """The compile-time argument for a run. All sizes that round up to one width share it."""
    width = max(4, next_power_of_2(system.channels))
    # Up to 256 channels, a thread holds one channel of one sample.
    warps = min(max(4, width // _WARP), MAX_WARPS)
    translation = _Translation(system, width)
    populations, connections = translation.populations(), translation.connections()
    return Spec(
        method=METHODS[method],
        samples=max(1, warps * _WARP // width),
        width=width,
        warps=warps,
        local=translation.local,
        central=translation.central,
        period=translation.period,
        populations=populations,
        connections=connections,
        coefficients=tuple(translation.coefficients),
        matrices=tuple(translation.matrices),
        shared_values=len(system.wiring.parameters),
        per_channel=len(system.per_channel),
        record=tuple(translation.places[name] for name in record.split("\n")),
        backward=backward,
        by_values=by_values,
        tape=_tape(len(populations), len(translation.matrices), width, backward, by_values),
    )
