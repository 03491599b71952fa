"""The central nodes of one sample, side by side in the lanes of a vector.

When the lanes run across channels, a central node would fill only one lane of its vector, and the
thirteen of a KIII would cost more than 32 channels do. So they are joined into *packs*. The rest
of the kernel takes a pack for one node whose rates and q differ from lane to lane. Each lane does
the same arithmetic in the same order as its node would alone, and so gives the same bits.
"""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from kiii_torch.backends.cpu.coefficients import Coefficients
from kiii_torch.backends.cpu.layout import Layout
from kiii_torch.backends.cpu.sigmoid import Output, Sigmoid
from kiii_torch.backends.cpu.simd import Value, constant, dot, gather, where
from kiii_torch.backends.cpu.tableau import Tableau

Lane = tuple[Value, int]
"""A vector, and one of its lanes."""


class MixedSigmoid(NamedTuple):
    """The outputs of a pack. Each sigmoid applies to the lanes of its mask, and the rest send x."""

    parts: list[tuple[Value, Sigmoid]]

    def __call__(self, xs: Sequence[Value]) -> list[Output]:
        outputs = [Output(x, constant(1, x.kind), constant(0, x.kind)) for x in xs]
        for mask, sigmoid in self.parts:
            outputs = [
                Output(*(where(mask, *pair) for pair in zip(new, old)))
                for new, old in zip(sigmoid(xs), outputs)
            ]
        return outputs


def coefficients(layout: Layout, shared: Coefficients, step: Value) -> Coefficients:
    """The coefficients of the packs, from those of the nodes."""
    sigmoids, tableaus = {}, {}
    for pack, members in layout.packs.items():
        a, b = (gather([(shared.value[node.rates[i]], 0) for node in members]) for i in (0, 1))
        tableaus[pack.rates] = getattr(Tableau, layout.method)(a, b, step)
        shapes = [node.q for node in members] + [None] * (layout.lanes - len(members))
        sigmoids[pack.name] = MixedSigmoid(
            [
                (constant([float(own == q) for own in shapes], step.kind) > 0, shared.sigmoid[q])
                for q in dict.fromkeys(shapes)
                if q
            ]
        )
    return Coefficients(shared.value, dict(sigmoids), tableaus)


def drives(layout: Layout, terms: Mapping[str, list[tuple[Value, Lane]]]) -> dict[str, Value]:
    """The drive of each pack, and of the noise, from each node's list of weights and signals."""
    members: dict[str, list[list[tuple[Value, Lane]]]] = {}
    for name, (pack, _) in layout.places.items():
        members.setdefault(pack, []).append(terms.get(name, []))
    return {
        pack: dot(
            (
                gather([term and (term[0], 0) for term in nth_terms]),
                gather([term and term[1] for term in nth_terms]),
            )
            for nth_terms in zip_longest(*lists)
        )
        for pack, lists in members.items()
        if any(lists)
    }
