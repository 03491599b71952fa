"""The wiring diagram of a network, drawn from its wiring and the signs of its weights."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.analysis.diagram_geometry import RADIUS, arrange
from kiii_torch.analysis.plots import get_axes
from kiii_torch.networks import KSet
from kiii_torch.wiring import Link

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LINKS = 300
_COLOURS = {1: "#cc3311", -1: "#2266aa", 0: "#aaaaaa"}
_FILLS = {"in every channel": "#fbe7b2", "central": "#d5e8d4", "delay line": "#e4dcf1"}
_HEAD = 0.13 * np.array([0, -1 + 0.36j, -1 - 0.36j])


def _xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], -1)


def _sign(net: KSet, link: Link) -> int:
    if link is net.system.dense:
        return int(net.dense_lateral().sum().sign())
    if isinstance(link.weight, str):
        weight = net.value(link.weight).sum()
        if link.kind != "direct" and link.weight in net.coupling:
            weight = weight * net.coupling[link.weight].entries.sum()
        return int(weight.sign())
    return int(np.sign(link.weight))


def plot_wiring(net: KSet, ax: "Axes | None" = None) -> "Axes":
    """Draw a network's nodes and links: excitatory in red, inhibitory in blue, lateral dashed.

    The diagram shows one channel and the central nodes. The input is called R.

    Args:
        net: Any K-set whose wiring has up to 300 links.
        ax: The matplotlib Axes to draw on. None makes a new figure.

    Example:
        >>> ax = analysis.plot_wiring(KII())
        >>> [text.get_text() for text in ax.texts]
        ['R', 'M1', 'M2', 'G1', 'G2']
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Circle, FancyBboxPatch, Patch, Polygon

    simulation.template(net)
    arguments.whole("For a diagram, the number of links", len(net.wiring.links), 0, _MAX_LINKS)
    positions, blocks, curves = arrange(net.wiring, noise=net.noise is not None)
    points = np.concatenate([list(positions.values()), *curves.values()])
    margin = np.array([max(0.45, 2.7 - np.ptp(points.real) / 2), 0.45])
    low, high = _xy(points).min(0) - margin, _xy(points).max(0) + margin
    wide = high[0] - low[0] > 10
    low[1] -= 0.4 if wide else 0.9  # Room for the legend
    ax = get_axes(ax, tuple(0.9 * (high - low)), aspect="equal")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()

    for block in blocks:
        if len(block) > 1:
            corners = _xy(np.array([positions[name] for name in block]))
            width, height = np.ptp(corners, axis=0)
            box = FancyBboxPatch(corners.min(0), width, height, "round,pad=0.38", color="#f3f3f3")
            ax.add_patch(box)
    for link, curve in curves.items():
        shaft = curve[abs(curve - curve[-1]) > 0.1]
        colour, heading = _COLOURS[_sign(net, link)], curve[-1] - shaft[-1]
        dashes = (3, 1.2) if link.kind != "direct" else ()
        ax.plot(shaft.real, shaft.imag, color=colour, linewidth=1.2, dashes=dashes)
        head = curve[-1] + _HEAD * heading / abs(heading)
        ax.add_patch(Polygon(_xy(head), color=colour, linewidth=0, zorder=2))

    local, central, delay = _FILLS
    kinds = {
        n.name: delay if n.delay else central if n.central else local for n in net.wiring.nodes
    }
    for name, position in positions.items():
        centre = position.real, position.imag
        if name in kinds:
            fill = _FILLS[kinds[name]]
            ax.add_patch(Circle(centre, RADIUS, facecolor=fill, edgecolor="#333333", zorder=3))
        size = 10 if len(name) < 4 else 8
        ax.text(*centre, name, ha="center", va="center", size=size, parse_math=False, zorder=4)

    keys: list[Any] = [
        Line2D([], [], color=_COLOURS[1], label="excitatory"),
        Line2D([], [], color=_COLOURS[-1], label="inhibitory"),
        Line2D([], [], color="#333333", dashes=(3, 1.2), label="from the other channels"),
    ]
    keys += [
        Patch(facecolor=fill, edgecolor="#333333", label=kind)
        for kind, fill in _FILLS.items()
        if kind in kinds.values()
    ]
    ax.legend(handles=keys, loc="lower center", ncols=6 if wide else 2, frameon=False, fontsize=9)
    return ax
