"""The positions of the nodes and the paths of the links in a wiring diagram.

Points are complex numbers. Nodes that drive each other form a block, and the blocks stand side by
side in the order in which the input reaches them. The rest is placed greedily: each delay line
takes the position, and each link the curve, that comes least close to what is already drawn.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kiii_torch.wiring import NOISE, RECEPTOR, Link, Wiring

RADIUS = 0.24
_BLOCK_GAP, _SPACING = 1.6, 1.1  # The distances between blocks, and between the nodes of a block
_BENDS = (0.0, 0.15, -0.15, 0.3, -0.3, 0.45, -0.45, 0.6, -0.6)
_ALONG = np.linspace(0, 1, 48)  # The parameter of a curve, from its start to its end


class Geometry(NamedTuple):
    """The centre of each node, the blocks, and the points along each link from rim to rim."""

    positions: dict[str, complex]
    blocks: list[list[str]]
    curves: dict[Link, np.ndarray]


def _reachable(first: str, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The nodes that can be reached from `first`, in breadth-first order."""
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
    for name in _reachable(RECEPTOR, pairs) + names:
        if not any(name in block for block in blocks):
            blocks.append(sorted(_reachable(name, mutual), key=names.index))
    return blocks


def _candidates(start: complex, end: complex, mutual: bool) -> np.ndarray:
    """The possible curves of a link, as (curves, points). A `mutual` link has a reverse one."""
    if start == end:  # A loop, in one of eight directions
        turns = np.exp(2j * np.pi * np.array([2, 3, 1, 6, 5, 7, 4, 0]) / 8)[:, None]
        return start + turns * RADIUS * (1.35 + 0.7 * np.exp(1j * (2 * _ALONG - 1) * 2.35))
    bends = np.array([0.0] if mutual else _BENDS)[:, None]
    line = start + (end - start) * (_ALONG + 2j * bends * _ALONG * (1 - _ALONG))
    # A mutual link is shifted to its left, so that it does not cover the reverse link.
    return line + mutual * 0.06j * (end - start) / abs(end - start)


def _outside(points: np.ndarray, start: complex, end: complex) -> np.ndarray:
    return np.minimum(abs(points - start), abs(points - end)) > RADIUS * 1.04


def _route(link: Link, geometry: Geometry, mutual: bool = False) -> tuple[float, np.ndarray]:
    """The cheapest curve of a link, after its cost: its length, weighted by what it passes."""
    start, end = geometry.positions[link.source], geometry.positions[link.target]
    curves = _candidates(start, end, mutual)
    nodes = np.array([p for p in geometry.positions.values() if p not in (start, end)], complex)
    drawn = np.concatenate([np.zeros(0), *(curve[::20] for curve in geometry.curves.values())])

    def crowding(points: np.ndarray, reach: float) -> np.ndarray:
        nearest = abs(curves[:, :, None] - points).min(2, initial=reach)
        return 1 - nearest / reach

    density = 1 + 60 * crowding(nodes, 2 * RADIUS) + 10 * crowding(drawn, 0.2)
    costs = (density * _outside(curves, start, end) * abs(np.gradient(curves, axis=1))).sum(1)
    best = costs.round(6).argmin()
    curve = np.interp(np.linspace(0, 1, 600), _ALONG, curves[best])
    return costs[best], curve[_outside(curve, start, end)]


def _place(name: str, links: list[Link], geometry: Geometry) -> None:
    """Give a node that belongs to no block the position at which its links cost least."""
    own = [k for k in links if name in (k.source, k.target)]
    own = [k for k in own if {k.source, k.target} <= {name, *geometry.positions}]
    ends = [geometry.positions.get(end) for k in own for end in (k.source, k.target)]
    middle = np.mean([end.real for end in ends if end is not None] or [0])
    taken = np.concatenate([list(geometry.positions.values()), *geometry.curves.values()])
    heights = (1.0, 1.7, -_SPACING - 1.0, -_SPACING - 1.7, -_SPACING - 2.4)
    spots = [complex(middle + x, y) for y in heights for x in (0, -0.8, 0.8)]
    spots.append(complex(taken.real.max() + _BLOCK_GAP, 0))

    def cost(spot: complex) -> float:
        candidate = geometry._replace(positions=geometry.positions | {name: spot})
        blocked = abs(taken - spot).min() < 2.2 * RADIUS
        return 1000 * blocked + sum(_route(link, candidate)[0] for link in own)

    geometry.positions[name] = min(spots, key=cost)
    for link in own:
        geometry.curves[link] = _route(link, geometry)[1]


def arrange(wiring: Wiring, noise: bool) -> Geometry:
    """The geometry of a wiring's diagram, with or without the source of the central noise."""
    geometry, left = Geometry({}, _blocks(wiring), {}), 0.0
    for block in geometry.blocks:
        for i, name in enumerate(block):
            geometry.positions[name] = left + _SPACING * complex(i % 2, -(i // 2))
        left += _BLOCK_GAP + _SPACING * (len(block) > 1)

    links = [link for link in wiring.links if noise or link.source != NOISE]
    pairs = {(link.source, link.target) for link in links}
    placed = [link for link in links if {link.source, link.target} <= geometry.positions.keys()]
    for link in sorted(placed, key=lambda link: (link.target, link.source) not in pairs):
        if link.source != link.target:
            geometry.curves[link] = _route(link, geometry, (link.target, link.source) in pairs)[1]
    delay_lines = [node.name for node in wiring.nodes if node.delay]
    for name in delay_lines + [NOISE] * any(link.source == NOISE for link in links):
        _place(name, links, geometry)
    for link in placed:
        if link.source == link.target:
            geometry.curves[link] = _route(link, geometry)[1]
    return geometry
