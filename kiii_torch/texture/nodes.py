"""The 20 nodes of the texture model of Zhang, Li and Freeman (2008), and how they run."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch.precision import matmul

GROUPS = 3
_GROUP = ("M1", "P", "M2", "G1", "G2")
_CENTRAL = ("E1", "E2", "I1", "I2", "C")

# Each node's sources. "-" is a minus sign in the equation, and "*" means the other two groups.
# M1 to G2 are Eq. 4. The rest follows the KIII, with E1 and C feeding back.
_SOURCES = {
    "P": "*P E1",
    "M1": "P M2 *M1 -G1 -G2",
    "M2": "M1 G1",
    "G1": "M2 M1 G2 -*G1 E1 C",
    "G2": "G1 M1",
    "E1": "M1 E2 -I1 -I2",
    "E2": "E1 -I1",
    "I1": "E1 E2 -I2 C",
    "I2": "E1 -I1",
    "C": "-I1",
}

NODES = [(name, group) for name in _GROUP for group in range(GROUPS)] + [
    (name, None) for name in _CENTRAL
]
DRIVEN = 2 * GROUPS  # The first nodes, M1 and P, get input from their own group's receptor.


def _signs() -> np.ndarray:
    signs = np.zeros((len(NODES), len(NODES)))
    for i, (target, group) in enumerate(NODES):
        for source in _SOURCES[target].split():
            for j, (name, other) in enumerate(NODES):
                apart = None not in (group, other) and group != other
                if name == source.lstrip("-*") and apart == ("*" in source):
                    signs[i, j] = -1 if source.startswith("-") else 1
    return signs


SIGNS = _signs()  # [i, j] is the sign of the link from j to i, or 0.
RECEPTOR = np.arange(DRIVEN) % GROUPS  # Of each driven node: 0 is x, 1 is y, and 2 is grey.
PARAMETERS = np.count_nonzero(SIGNS) + DRIVEN + len(NODES)


@cache
def active_nodes(updates: int) -> tuple[np.ndarray, ...]:
    """The nodes that each update must compute at every pixel.

    Those are the ones that a receptor has reached, and that can still reach an M1. The others
    are the same at every pixel, or unused.
    """
    linked, index = SIGNS != 0, np.arange(len(NODES))
    reached, needed = [index < DRIVEN], [index < GROUPS]
    for _ in range(updates - 1):
        reached.append(linked[:, reached[-1]].any(1) | reached[0])
        needed.insert(0, linked[needed[0]].any(0))
    return tuple(np.flatnonzero(r & n) for r, n in zip(reached, needed))


class SineNetwork(NamedTuple):
    """One set of weights, reduced to the work that differs between pixels.

    The a of sin(a u) is multiplied into every field.
    """

    gains: np.ndarray  # (6,), from the receptors to the driven nodes.
    thresholds: np.ndarray  # (6,), of the driven nodes.
    layers: list[tuple[np.ndarray, np.ndarray]]  # The bias and matrix of each later update.

    def tensors(self, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The layers, with the device and dtype of `like`."""
        return [(like.new_tensor(bias), like.new_tensor(matrix)) for bias, matrix in self.layers]


def split_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The 6 receptor weights, the 20 thresholds and the signed (20, 20) weights of the links."""
    gains, thresholds, links = np.split(parameters, [DRIVEN, DRIVEN + len(NODES)])
    weights = SIGNS.copy()
    weights[SIGNS != 0] *= links
    return gains, thresholds, weights


def sine_network(parameters: np.ndarray, updates: int) -> SineNetwork:
    """The network that makes this many updates from rest. In each, every node changes once."""
    gains, thresholds, weights = split_parameters(parameters)
    state, layers = np.sin(-thresholds), []
    for sources, targets in pairwise(active_nodes(updates)):
        state[sources] = 0  # What is left is the same at every pixel, and joins the bias.
        bias = weights @ state
        bias[DRIVEN:] -= thresholds[DRIVEN:]
        layers.append((bias[targets, None], weights[targets][:, sources]))
        state = np.sin(bias)
    return SineNetwork(gains, thresholds[:DRIVEN], layers)


def by_row(matrix: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    """``matrix @ x`` for each (nodes, width) row of an image.

    Threads then share out the rows as they do for a sine, and no data moves between their caches.
    With `out`, the caller must be inside `full_precision`.
    """
    matrices = matrix.expand(len(x), -1, -1)
    return matmul(matrices, x) if out is None else torch.bmm(matrices, x, out=out)


def m1_outputs(
    drive: Tensor, layers: list[tuple[Tensor, Tensor]], spare: Tensor | None = None
) -> Tensor:
    """M1 as (rows, 3, width), for a (rows, 6, width) `drive`, which is input less threshold.

    Given a (2, rows * 20 * width) `spare`, the updates write to its halves in turn and allocate
    nothing. Without it they change no tensor in place, which suits autograd and the compiler.
    """
    if spare is None:
        state = drive.sin()
        for bias, matrix in layers:
            total = by_row(matrix, state) + bias
            driven = total[:, :DRIVEN] + drive[:, : len(matrix)]
            state = torch.cat([driven.sin(), total[:, DRIVEN:].sin()], 1)
        return state

    def scratch(half: int, nodes: int) -> Tensor:
        return spare[half, : drive.numel() // DRIVEN * nodes].view(len(drive), nodes, -1)

    state = torch.sin(drive, out=scratch(1, DRIVEN))
    for turn, (bias, matrix) in enumerate(layers):
        state = by_row(matrix, state, scratch(turn % 2, len(matrix))).add_(bias)
        state[:, :DRIVEN].add_(drive[:, : len(matrix)])
        state.sin_()
    return state
