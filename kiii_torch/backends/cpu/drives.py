"""The drive of each node: what the links carry to it in the stages of one pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kiii_torch.backends.cpu import packs, products
from kiii_torch.backends.cpu.layout import SENT, X, weighted_first
from kiii_torch.backends.cpu.simd import (
    Array,
    Operand,
    Value,
    constant,
    dot,
    loop,
    minimum,
    where,
)
from kiii_torch.backends.cpu.tile import Site, Tile
from kiii_torch.backends.system import Term
from kiii_torch.wiring import NOISE, RECEPTOR

Summand = tuple[str, Term | None]
"""A source that is added up over its channels, and the term whose weight comes before the sum."""

Sums = dict[tuple[Summand, int], Value]
"""The sum of each summand in each stage of a pass."""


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
        one = constant(1, tile.vector)
        self.weights = [  # The factor on each term's signal, unless it differs between channels
            one if reverse and weighted_first(term) else tile.weight(term, tile.centre)
            for term in self.terms
        ]
        summands = dict.fromkeys(self._summand(term) for term in self.terms if term.summed)
        self.sums = [(summand, stage) for summand in summands for stage in self.together]

    def _summand(self, term: Term) -> Summand:
        """What a summed term adds up: its source, and the term itself if its weight comes first."""
        return term.source, term if self.reverse and weighted_first(term) else None

    def publish(self, site: Site, operand_row: Operand) -> None:
        """Copy what a site has just sent into the operands of the matrices."""
        rows = self.tile.rows(self.buffer, site)
        for i in [] if site.central else self.tile.layout.products:
            for stage in self.together:
                sent = _sent(rows, self.terms[i].source, stage)
                sent = self.tile.weighted(self.terms[i], site, sent) if self.reverse else sent
                products.operand(self.tile, self.buffer, i, operand_row + stage)[site.group] = sent

    def load_inputs(self, frame: Value, operand_row: Operand) -> None:
        """Load a frame of the inputs. If they are a matrix's operand, they go there too."""
        tile = self.tile
        for _ in tile.team.phase():
            tile.load_inputs(frame)
        if any(self.terms[i].source == RECEPTOR for i in tile.layout.products):
            for _ in tile.team.phase():
                for site in tile.groups():
                    self.publish(site, operand_row)

    def incoming(self, operand_row: Operand) -> Iterator[tuple[Site, list[Incoming]]]:
        """Loop over the sites, with what reaches each in the stages of a pass.

        All that crosses between channels is computed first, so the body may overwrite what its own
        site sends.
        """
        tile = self.tile
        totals = (
            tile.memory["totals"] if tile.layout.team else Array.local(tile.vector, len(self.sums))
        )
        for _ in tile.team.phase():
            for _ in tile.team.once():
                self._add_up(totals)
            for i in tile.layout.products:
                products.multiply(tile, self.buffer, i, operand_row)

        for _ in tile.team.phase():
            sums = {key: totals[i] for i, key in enumerate(self.sums)}
            shared = [self._shared_drives(sums, stage) for stage in self.together]
            for site in tile.sites():
                if site.packed:
                    yield site, [self._incoming_packed(sums, s) for s in self.together]
                else:
                    yield site, [self._incoming(site, sums, shared[s], s) for s in self.together]

    def _shared_drives(self, sums: Sums, stage: int) -> dict[str, Value]:
        """The part of each node's drive that is the same in all of its channels."""
        drives: dict[str, Value] = {}
        for term, weight in zip(self.terms, self.weights):
            if term.summed and (self.reverse or not term.per_channel):
                total = sums[self._summand(term), stage]
                drives[term.target] = dot([(weight, total)], drives.get(term.target))
        return drives

    def _incoming(self, site: Site, sums: Sums, shared: dict[str, Value], stage: int) -> Incoming:
        tile = self.tile
        rows, used, signals = tile.rows(self.buffer, site), tile.used(site), {}
        # Lanes that are not in use get no drive, so they stay at zero and add to no sum.
        drives = {name: where(used, shared[name], 0) for name in rows if name in shared}
        for i, term in enumerate(self.terms):
            if term.target not in rows:
                continue
            if term.matrix is not None:
                signal = signals[i] = products.result(tile, i, stage)[site.group]
            elif term.summed:
                signal = signals[i] = sums[self._summand(term), stage]
                if self.reverse or not term.per_channel:
                    continue  # It is part of the shared drive.
                signal = where(used, signal, 0)
            else:
                signal = signals[i] = _sent(rows, term.source, stage)
            varies = term.per_channel and not (self.reverse and weighted_first(term))
            weight = tile.weight(term, site) if varies else self.weights[i]
            drives[term.target] = dot([(weight, signal)], drives.get(term.target))
        return Incoming(dict.fromkeys(rows, tile.zero) | drives, signals)

    def _incoming_packed(self, sums: Sums, stage: int) -> Incoming:
        """The same for packs. As above, each drive takes its summed terms first."""
        tile, terms = self.tile, defaultdict(list)
        for i, term in sorted(enumerate(self.terms), key=lambda item: not item[1].summed):
            if term.target in tile.layout.places and term.summed:
                terms[term.target].append((self.weights[i], (sums[self._summand(term), stage], 0)))
            elif term.target in tile.layout.places:
                terms[term.target].append((self.weights[i], self._lane(term.source, stage)))
        nothing = dict.fromkeys(tile.layout.places, tile.zero)
        return Incoming(nothing | packs.drives(tile.layout, terms), {})

    def _lane(self, source: str, stage: int) -> packs.Lane:
        """Where the output of a central source lies when the lanes run across channels."""
        holder, lane = self.tile.layout.places[source]
        return _sent(self.tile.rows(self.buffer, self.tile.centre), holder, stage), lane

    def _add_up(self, totals: Array) -> None:
        """Put each of `self.sums` into `totals`, in every lane of its sample.

        The channels are folded in halves, so the order of the additions does not depend on which
        way the lanes run, and a sample's result does not depend on its batch.
        """
        tile, groups = self.tile, self.tile.job.groups
        central = [key for key in self.sums if key[0][0] in tile.layout.rows[True]]
        spread = [key for key in self.sums if key not in central]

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

        for across in tile.tilings():
            for i, key in enumerate(self.sums):
                if key in central and across:
                    vector, lane = self._lane(key[0][0], key[1])
                    totals[i] = vector.shuffle([lane] * tile.layout.lanes)
                elif key in central:
                    totals[i] = part(tile.centre, *key)
                else:
                    total = folded[spread.index(key)]
                    totals[i] = tile.lane_sum(total) if across else total
