"""What the nodes of a tile send each other, for the stages of one pass, in either direction."""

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

Summand = tuple[str, Term | None]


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
        self.reverse, self.together = reverse, layout.together
        self.weights = [tile.weight(term, tile.centre) for term in self.terms]
        self.matrix = tile.job.transposed if reverse else tile.job.matrix
        self.dense_target = self.dense_source = ""
        if layout.dense:
            ends = layout.dense.target, layout.dense.source
            self.dense_target, self.dense_source = ends[::-1] if reverse else ends

    def _summand(self, term: Term) -> Summand:
        """What a summed term adds up: its source, and the term itself if its weight comes first.

        A per-channel weight belongs to the target, so in reverse it applies before the sum.
        """
        return term.source, term if term.per_channel and self.reverse else None

    def arrivals(self) -> Iterator[tuple[Site, list[Arrival]]]:
        """Loop over the sites, with what reaches each in a pass's stages. A site may then send."""
        tile = self.tile
        sums = self._sums()
        products = self._dense_product() if self.dense_source else []
        shared: dict[tuple[str, int], Value] = {}  # The part of a drive that all channels have
        for term, weight in zip(self.terms, self.weights):
            if term.summed and (self.reverse or not term.per_channel):
                factor = constant(1, tile.vector) if term.per_channel else weight
                for stage in self.together:
                    key, total = (term.target, stage), sums[self._summand(term), stage]
                    shared[key] = dot([(factor, total)], shared.get(key))

        for site in tile.sites():
            rows, used, arrivals = tile.rows(self.bank, site), tile.used(site), []
            for stage in self.together:
                # Lanes that are not in use get no drive, so they stay at zero and add to no sum.
                drives = {n: where(used, shared[n, stage], 0) for n in rows if (n, stage) in shared}
                if self.dense_target in rows:
                    product, known = products[stage][site.group], drives.get(self.dense_target)
                    drives[self.dense_target] = product if known is None else known + product
                signals = {}
                for i, term in enumerate(self.terms):
                    if term.target not in rows:
                        continue
                    if term.summed:
                        signal = signals[i] = sums[self._summand(term), stage]
                        if self.reverse or not term.per_channel:
                            continue
                        signal = where(used, signal, 0)
                    else:
                        signal = signals[i] = _sent(rows, term.source, stage)
                    weight = tile.weight(term, site) if term.per_channel else self.weights[i]
                    drives[term.target] = dot([(weight, signal)], drives.get(term.target))
                arrivals.append(Arrival(dict.fromkeys(rows, tile.zero) | drives, signals))
            yield site, arrivals

    def _sums(self) -> dict[tuple[Summand, int], Value]:
        """Each summand's sum over its channels, in every lane of its sample.

        The channels are folded in halves, so the order of the additions does not depend on which
        way the lanes run, and a sample's result does not depend on its batch.
        """
        tile, groups = self.tile, self.tile.job.groups
        centre = tile.rows(self.bank, tile.centre)
        summands = dict.fromkeys(self._summand(term) for term in self.terms if term.summed)
        central = [(s, stage) for s in summands for stage in self.together if s[0] in centre]
        spread = [(s, stage) for s in summands for stage in self.together if s[0] not in centre]

        def part(site: Site, summand: Summand, stage: int) -> Value:
            source, weighted = summand
            sent = _sent(tile.rows(self.bank, site), source, stage)
            return sent * tile.weight(weighted, site) if weighted else sent

        folded, half = tile.memory["sums"], constant(1) << tile.job.folds
        for group in loop(half):
            partner = minimum(group + half, groups - 1)
            low, high = Site(False, group), Site(False, partner)
            for i, key in enumerate(spread):
                other = where(group + half < groups, part(high, *key), 0)
                folded[group * len(spread) + i] = part(low, *key) + other
        for level in loop(tile.job.folds):
            span = (half >> (level + 1)) * len(spread)
            for row in loop(span, 0, max(len(spread), 1)):
                for i in range(len(spread)):
                    folded[row + i] += folded[row + span + i]

        sums = Array.local(tile.vector, len(spread) + len(central))
        for i in range(len(spread)):
            sums[i] = folded[i]
        for i, key in enumerate(central, len(spread)):
            sums[i] = part(tile.centre, *key)
        with when(tile.across):
            for i in range(len(spread)):
                sums[i] = tile.lane_sum(sums[i])
            for i in range(len(spread), len(spread) + len(central)):
                sums[i] = sums[i].shuffle([0] * tile.layout.lanes)
        return {key: sums[i] for i, key in enumerate(spread + central)}

    def operands(self) -> list[Array]:
        """What the dense link's source sent in a pass, a vector a group."""
        return [
            self.tile.memory["product"] + self.tile.job.padded * stage for stage in self.together
        ]

    def _dense_product(self) -> list[Array]:
        """The dense matrix times what its source sends in a pass, a vector a group."""
        tile, job = self.tile, self.tile.job
        sent, matrix = self.operands(), Array(self.matrix, tile.vector)
        results = [operand + 2 * job.padded for operand in sent]
        for site in tile.groups():
            for stage in self.together:
                sent[stage][site.group] = _sent(
                    tile.rows(self.bank, site), self.dense_source, stage
                )

        for panel in loop(job.padded, 0, PANEL):
            places = [[results[stage] + panel + i for stage in self.together] for i in range(PANEL)]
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
