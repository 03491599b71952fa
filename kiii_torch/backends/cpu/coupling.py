"""What the nodes of a tile send each other, for two stages at a time, in either direction."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kiii_torch.backends.cpu.layout import PANEL, SENT, X
from kiii_torch.backends.cpu.simd import (
    Array,
    Value,
    constant,
    dot,
    fma,
    loop,
    minimum,
    when,
    where,
)
from kiii_torch.backends.cpu.tile import Site, Tile
from kiii_torch.backends.system import Term
from kiii_torch.wiring import NOISE, RECEPTOR

PAIR = (0, 1)


class Arrival(NamedTuple):
    """What reaches a site in one stage: each node's drive, and each term before its weight."""

    drives: dict[str, Value]
    signals: dict[int, Value]


def _sent(rows: dict[str, Array], name: str, stage: int) -> Value:
    return rows[name][X if name in (RECEPTOR, NOISE) else SENT + stage]


class Coupling:
    """The links of a network, on the bank "bank"; or the same links reversed, on "adjoint"."""

    def __init__(self, tile: Tile, bank: str) -> None:
        self.tile, self.bank = tile, bank
        layout, reverse = tile.layout, bank == "adjoint"
        self.terms: Sequence[Term] = [
            term._replace(target=term.source, source=term.target) if reverse else term
            for term in layout.terms
        ]
        self.weights = [tile.weight(term) for term in self.terms]
        self.matrix = tile.job.transposed if reverse else tile.job.matrix
        self.dense_target = self.dense_source = ""
        if layout.dense:
            ends = layout.dense.target, layout.dense.source
            self.dense_target, self.dense_source = ends[::-1] if reverse else ends

    def arrivals(self) -> Iterator[tuple[Site, list[Arrival]]]:
        """Loop over the sites, with what reaches each in the two stages. A site may then send."""
        tile = self.tile
        sums = self._sums()
        products = self._dense_product() if self.dense_source else []
        shared: dict[tuple[str, int], Value] = {}
        for term, weight in zip(self.terms, self.weights):
            for stage in PAIR if term.summed else ():
                key = term.target, stage
                shared[key] = dot([(weight, sums[term.source, stage])], shared.get(key))

        for site in tile.sites():
            rows, used, arrivals = tile.rows(self.bank, site), tile.used(site), []
            for stage in PAIR:
                # Lanes that are not in use get no drive, so they stay at zero and add to no sum.
                drives = {n: where(used, shared[n, stage], 0) for n in rows if (n, stage) in shared}
                if self.dense_target in rows:
                    product, known = products[stage][site.group], drives.get(self.dense_target)
                    drives[self.dense_target] = product if known is None else known + product
                signals = {}
                for i, (term, weight) in enumerate(zip(self.terms, self.weights)):
                    if term.target in rows and term.summed:
                        signals[i] = sums[term.source, stage]
                    elif term.target in rows:
                        signals[i] = _sent(rows, term.source, stage)
                        drives[term.target] = dot([(weight, signals[i])], drives.get(term.target))
                arrivals.append(Arrival(dict.fromkeys(rows, tile.zero) | drives, signals))
            yield site, arrivals

    def _sums(self) -> dict[tuple[str, int], Value]:
        """Each summed source's sum over its channels, in every lane of its sample.

        The channels are folded in halves, so the order of the additions does not depend on which
        way the lanes run, and a sample's result does not depend on its batch.
        """
        tile, groups = self.tile, self.tile.job.groups
        centre = tile.rows(self.bank, tile.centre)
        names = dict.fromkeys(term.source for term in self.terms if term.summed)
        central = [(name, stage) for name in names for stage in PAIR if name in centre]
        spread = [(name, stage) for name in names for stage in PAIR if name not in centre]

        folded, half = tile.memory["sums"], constant(1) << tile.job.folds
        for group in loop(half):
            partner = minimum(group + half, groups - 1)
            low, high = (tile.rows(self.bank, Site(False, g)) for g in (group, partner))
            for i, key in enumerate(spread):
                other = where(group + half < groups, _sent(high, *key), 0)
                folded[group * len(spread) + i] = _sent(low, *key) + other
        for level in loop(tile.job.folds):
            span = (half >> (level + 1)) * len(spread)
            for row in loop(span, 0, max(len(spread), 1)):
                for i in range(len(spread)):
                    folded[row + i] += folded[row + span + i]

        sums = Array.local(tile.vector, len(spread) + len(central))
        for i in range(len(spread)):
            sums[i] = folded[i]
        for i, key in enumerate(central, len(spread)):
            sums[i] = _sent(centre, *key)
        with when(tile.across):
            for i in range(len(spread)):
                sums[i] = tile.lane_sum(sums[i])
            for i in range(len(spread), len(spread) + len(central)):
                sums[i] = sums[i].shuffle([0] * tile.layout.lanes)
        return {key: sums[i] for i, key in enumerate(spread + central)}

    def operands(self) -> list[Array]:
        """What the dense link's source sent in the two stages, a vector a group."""
        return [self.tile.memory["product"] + self.tile.job.padded * stage for stage in PAIR]

    def _dense_product(self) -> list[Array]:
        """The dense matrix times what its source sends in the two stages, a vector a group."""
        tile, job = self.tile, self.tile.job
        sent, matrix = self.operands(), Array(self.matrix, tile.vector)
        results = [operand + 2 * job.padded for operand in sent]
        for site in tile.groups():
            for stage in PAIR:
                sent[stage][site.group] = _sent(
                    tile.rows(self.bank, site), self.dense_source, stage
                )

        for panel in loop(job.padded, 0, PANEL):
            places = [[results[stage] + panel + i for stage in PAIR] for i in range(PANEL)]
            with when(tile.across):
                block_product(
                    tile,
                    places,
                    job.channels,
                    lambda i, j, panel=panel: matrix[j * job.padded + panel + i],
                    lambda stage, j: tile.splat(sent[stage].scalars[j]),
                )
            with when(job.across.equals(0)):
                block_product(
                    tile,
                    places,
                    job.channels,
                    lambda i, j, panel=panel: tile.splat(
                        matrix.scalars[j * job.padded + panel + i]
                    ),
                    lambda stage, j: sent[stage][j],
                )
        return results


def block_product(
    tile: Tile,
    places: list[list[Array]],
    depth: Value,
    left: Callable[..., Value],
    right: Callable[..., Value],
    add: bool = False,
) -> None:
    """Set, or add to, each ``places[i][k]`` the sum over j < depth of left(i, j) right(k, j)."""
    cells = [(i, k) for i in range(len(places)) for k in range(len(places[0]))]
    totals = Array.local(tile.vector, len(cells))
    for c, (i, k) in enumerate(cells):
        totals[c] = places[i][k][0] if add else 0
    for j in loop(depth):
        for c, (i, k) in enumerate(cells):
            totals[c] = fma(left(i, j), right(k, j), totals[c])
    for c, (i, k) in enumerate(cells):
        places[i][k][0] = totals[c]
