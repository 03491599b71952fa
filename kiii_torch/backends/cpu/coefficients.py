"""What a kernel derives from the parameter values before it takes its first step."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from kiii_torch.backends.cpu.sigmoid import ExactSigmoid, Sigmoid
from kiii_torch.backends.cpu.simd import Value
from kiii_torch.backends.cpu.tableau import Tableau
from kiii_torch.wiring import Node


class Coefficients(NamedTuple):
    """The parameter values, the `Sigmoid` of each q, and the `Tableau` of each pair of rates."""

    value: dict[str, Value]
    sigmoid: dict[str, Sigmoid]
    tableau: dict[tuple[str, str], Tableau]

    @staticmethod
    def of(
        nodes: Iterable[Node], value: Mapping[str, Value], method: str, step: Value
    ) -> "Coefficients":
        """The coefficients of some nodes."""
        nodes, tableau = list(nodes), getattr(Tableau, method)
        return Coefficients(
            dict(value),
            {q: ExactSigmoid.of(value[q]) for q in dict.fromkeys(node.q for node in nodes) if q},
            {
                (a, b): tableau(value[a], value[b], step)
                for a, b in dict.fromkeys(node.rates for node in nodes)
            },
        )

    def derived_from(self, names: tuple[str, ...]) -> "Coefficients":
        """Only the sigmoids and the tableaus that depend on the named parameters."""
        return Coefficients(
            {},
            {q: sigmoid for q, sigmoid in self.sigmoid.items() if q in names},
            {rates: tableau for rates, tableau in self.tableau.items() if {*rates} & {*names}},
        )

    def updated(self, other: "Coefficients") -> "Coefficients":
        """These coefficients, with the entries of `other` in place of their own."""
        return Coefficients(
            self.value | other.value, self.sigmoid | other.sigmoid, self.tableau | other.tableau
        )

    def map(self, function: Callable[[Value], object]) -> "Coefficients":
        """Apply a function to each vector, always in the same order."""
        return _map(function, self)

    def vectors(self) -> list[Value]:
        """All vectors, in the order of `map`."""
        found: list[Value] = []
        self.map(found.append)
        return found


def _map(function: Callable[[Value], object], tree: Any) -> Any:
    if isinstance(tree, Value):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _map(function, branch) for key, branch in tree.items()}
    branches = [_map(function, branch) for branch in tree]
    return branches if isinstance(tree, list) else type(tree)(*branches)
