"""The cost of Q alone, which no integrator of the network can avoid."""

from functools import cache, partial

import torch
from timing import best

from kiii_torch import KSet, Node, Wiring

_STAGES_PER_FRAME = 8


@cache
def _one_sigmoid(dtype):
    """The time of one Q in the kernel: what unlinked nodes cost with it, less without it."""
    times = []
    for q in ("q", None):
        wiring = Wiring([Node(f"X{i}", q) for i in range(5)], [], "X0")
        net = KSet(wiring, 16, dict.fromkeys(wiring.parameters, 0.5)).to(dtype)
        times.append(best(partial(net.present, torch.zeros(512, 16), stride=300)))
    return (times[0] - times[1]) / (_STAGES_PER_FRAME * 300 * 5 * 16 * 512)


def sigmoid_seconds(batch, frames, channels, dtype=torch.float32):
    """The time of all the Q in a KIII run, on all threads, with every lane in use."""
    return _one_sigmoid(dtype) * _STAGES_PER_FRAME * batch * frames * (5 * channels + 9)
