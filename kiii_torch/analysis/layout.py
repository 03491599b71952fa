"""Where the nodes and links of a wiring go in its diagram. Points are complex numbers.

Nodes that drive each other form a block, and blocks stand side by side in the order in which the
input reaches them. Each delay line and link then takes the place or the bend that is least in
the way of what is there already.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kiii_torch.wiring import NOISE, RECEPTOR, Link, Wiring

RADIUS = 0.24
_GAP = 1.6  # Between two blocks. Within one, nodes are 1.1 apart.
_PITCH = 1.1
_BENDS = (0.0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.6, -0.6)
_ALONG = np.linspace(0, 1, 48)


class Layout(NamedTuple):
    """The centre of each node, the blocks, and the points along each link from rim to rim."""

    places: dict[str, complex]
    blocks: list[list[str]]
    curves: dict[Link, np.ndarray]


def _reached(first: str, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """`first` and all that it leads to, the nearest first."""
    pairs, order = list(pairs), [first]
    for name in order:
        order += [b for a, b in pairs if a == name and b not in order]
    return order


def _blocks(wiring: Wiring) -> list[list[str]]:
    names = [node.name for node in wiring.nodes if not node.delay]
    links = (link for link in wiring.links if link.target in names)
    pairs = list(dict.fromkeys((link.source, link.target) for link in links))
    mutual = [(a, b) for a, b in pairs if (b, a) in pairs]
    blocks = [[RECEPTOR]]
    for name in _reached(RECEPTOR, pairs) + names:
        if not any(name in block for block in blocks):
            blocks.append(sorted(_reached(name, mutual), key=names.index))
    return blocks


def _candidates(start: complex, end: complex, mutual: bool) -> np.ndarray:
    """(curves, points): the ways to draw a link."""
    if start == end:  # A loop, in one of eight directions
        turns = np.exp(2j * np.pi * np.array([2, 3, 1, 6, 5, 7, 4, 0]) / 8)[:, None]
        return start + turns * RADIUS * (1.35 + 0.7 * np.exp(1j * (2 * _ALONG - 1) * 2.35))
    bends = np.array([0.0] if mutual else _BENDS)[:, None]
    line = start + (end - start) * (_ALONG + 2j * bends * _ALONG * (1 - _ALONG))
    return line + mutual * 0.06j * (end - start) / abs(end - start)  # The two keep to their sides.


def _outside(points: np.ndarray, start: complex, end: complex) -> np.ndarray:
    return np.minimum(abs(points - start), abs(points - end)) > RADIUS * 1.04


def _route(link: Link, layout: Layout, mutual: bool = False) -> tuple[float, np.ndarray]:
    """The least cost of a link, in its length and in what it comes close to, and that curve."""
    start, end = layout.places[link.source], layout.places[link.target]
    curves = _candidates(start, end, mutual)
    nodes = np.array([p for p in layout.places.values() if p not in (start, end)], complex)
    drawn = np.concatenate([np.zeros(0), *(curve[::20] for curve in layout.curves.values())])

    def crowding(points: np.ndarray, reach: float) -> np.ndarray:
        nearest = abs(curves[:, :, None] - points).min(2, initial=reach)
        return 1 - nearest / reach

    density = 1 + 60 * crowding(nodes, 2 * RADIUS) + 10 * crowding(drawn, 0.2)
    costs = (density * _outside(curves, start, end) * abs(np.gradient(curves, axis=1))).sum(1)
    best = costs.round(6).argmin()
    curve = np.interp(np.linspace(0, 1, 600), _ALONG, curves[best])
    return costs[best], curve[_outside(curve, start, end)]


def _settle(name: str, links: list[Link], layout: Layout) -> None:
    """Give a node that belongs to no block the place at which its links cost least."""
    own = [k for k in links if name in (k.source, k.target)]
    own = [k for k in own if {k.source, k.target} <= {name, *layout.places}]
    ends = [layout.places.get(end) for k in own for end in (k.source, k.target)]
    middle = np.mean([end.real for end in ends if end is not None] or [0])
    taken = np.concatenate([list(layout.places.values()), *layout.curves.values()])
    heights = (1.0, 1.7, -_PITCH - 1.0, -_PITCH - 1.7, -_PITCH - 2.4)
    spots = [complex(middle + x, y) for y in heights for x in (0, -0.8, 0.8)]
    spots.append(complex(taken.real.max() + _GAP, 0))

    def cost(spot: complex) -> float:
        trial = layout._replace(places=layout.places | {name: spot})
        blocked = abs(taken - spot).min() < 2.2 * RADIUS
        return 1000 * blocked + sum(_route(link, trial)[0] for link in own)

    layout.places[name] = min(spots, key=cost)
    for link in own:
        layout.curves[link] = _route(link, layout)[1]


def arrange(wiring: Wiring, noise: bool) -> Layout:
    """Lay out a wiring, with or without its source of central noise."""
    layout, left = Layout({}, _blocks(wiring), {}), 0.0
    for block in layout.blocks:
        for i, name in enumerate(block):
            layout.places[name] = left + _PITCH * complex(i % 2, -(i // 2))
        left += _GAP + _PITCH * (len(block) > 1)

    links = [link for link in wiring.links if noise or link.source != NOISE]
    pairs = {(link.source, link.target) for link in links}
    placed = [link for link in links if {link.source, link.target} <= layout.places.keys()]
    for link in sorted(placed, key=lambda link: (link.target, link.source) not in pairs):
        if link.source != link.target:
            layout.curves[link] = _route(link, layout, (link.target, link.source) in pairs)[1]
    loose = [node.name for node in wiring.nodes if node.delay]
    for name in loose + [NOISE] * any(link.source == NOISE for link in links):
        _settle(name, links, layout)
    for link in placed:
        if link.source == link.target:
            layout.curves[link] = _route(link, layout)[1]
    return layout
