"""The drive of each node: what the links carry to it in the stages of one pass."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kiii_torch.backends.cpu import products
from kiii_torch.backends.cpu.layout import SENT, X, weighted_first
from kiii_torch.backends.cpu.simd import (
    Array,
    Operand,
    Value,
    constant,
    dot,
    loop,
    minimum,
    when,
    where,
)
from kiii_torch.backends.cpu.tile import Site, Tile
from kiii_torch.backends.system import Term
from kiii_torch.wiring import NOISE, RECEPTOR

Summand = tuple[str, Term | None]


class Incoming(NamedTuple):
    """What reaches a site in one stage: each node's drive, and each term before its weight."""

    drives: dict[str, Value]
    signals: dict[int, Value]


def _sent(rows: dict[str, Array], name: str, stage: int) -> Value:
    return rows[name][X if name in (RECEPTOR, NOISE) else SENT + stage]


class Links:
    """The links of a network, on the buffer "primal", or the same links reversed, on "adjoint"."""

    def __init__(self, tile: Tile, buffer: str) -> None:
        self.tile, self.buffer = tile, buffer
        layout, reverse = tile.layout, buffer == "adjoint"
        self.terms: Sequence[Term] = [
            term._replace(target=term.source, source=term.target) if reverse else term
            for term in layout.terms
        ]
        self.reverse, self.together = reverse, layout.together
        self.weights = [tile.weight(term, tile.centre) for term in self.terms]

    def _summand(self, term: Term) -> Summand:
        """What a summed term adds up: its source, and the term itself if its weight comes first."""
        return term.source, term if self.reverse and weighted_first(term) else None

    def incoming(self, operand_row: Operand = 0) -> Iterator[tuple[Site, list[Incoming]]]:
        """Loop over the sites, with what reaches each in the stages of a pass.

        The body may overwrite what its own site sends. The operands of the matrices are left in
        their rows from `operand_row` on.
        """
        tile, sums = self.tile, self._sums()
        multiplied = self._products(operand_row)
        shared: dict[tuple[str, int], Value] = {}  # The part of a drive that all channels have
        for term, weight in zip(self.terms, self.weights):
            if term.summed and (self.reverse or not term.per_channel):
                factor = constant(1, tile.vector) if term.per_channel else weight
                for stage in self.together:
                    key, total = (term.target, stage), sums[self._summand(term), stage]
                    shared[key] = dot([(factor, total)], shared.get(key))

        for site in tile.sites():
            rows, used, incoming = tile.rows(self.buffer, site), tile.used(site), []
            for stage in self.together:
                # Lanes that are not in use get no drive, so they stay at zero and add to no sum.
                drives = {n: where(used, shared[n, stage], 0) for n in rows if (n, stage) in shared}
                signals = {}
                for i, term in enumerate(self.terms):
                    if term.target not in rows:
                        continue
                    if term.matrix is not None:
                        signal = signals[i] = multiplied[i][stage][site.group]
                    elif term.summed:
                        signal = signals[i] = sums[self._summand(term), stage]
                        if self.reverse or not term.per_channel:
                            continue
                        signal = where(used, signal, 0)
                    else:
                        signal = signals[i] = _sent(rows, term.source, stage)
                    weight = tile.weight(term, site) if term.per_channel else self.weights[i]
                    if self.reverse and weighted_first(term):
                        weight = constant(1, tile.vector)
                    drives[term.target] = dot([(weight, signal)], drives.get(term.target))
                incoming.append(Incoming(dict.fromkeys(rows, tile.zero) | drives, signals))
            yield site, incoming

    def _products(self, row: Operand) -> dict[int, list[Array]]:
        """For each term with a matrix, that matrix times its source in each stage of a pass."""
        tile = self.tile
        if not tile.layout.products:
            return {}
        for site in tile.groups():
            for i in tile.layout.products:
                for stage in self.together:
                    sent = _sent(tile.rows(self.buffer, site), self.terms[i].source, stage)
                    sent = tile.weighted(self.terms[i], site, sent) if self.reverse else sent
                    products.operand(tile, self.buffer, i, row + stage)[site.group] = sent
        return {i: products.multiply(tile, self.buffer, i, row) for i in tile.layout.products}

    def _sums(self) -> dict[tuple[Summand, int], Value]:
        """Each summand's sum over its channels, in every lane of its sample.

        The channels are folded in halves, so the order of the additions does not depend on which
        way the lanes run, and a sample's result does not depend on its batch.
        """
        tile, groups = self.tile, self.tile.job.groups
        centre = tile.rows(self.buffer, tile.centre)
        summands = dict.fromkeys(self._summand(term) for term in self.terms if term.summed)
        central = [(s, stage) for s in summands for stage in self.together if s[0] in centre]
        spread = [(s, stage) for s in summands for stage in self.together if s[0] not in centre]

        def part(site: Site, summand: Summand, stage: int) -> Value:
            source, weighted = summand
            sent = _sent(tile.rows(self.buffer, site), source, stage)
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
