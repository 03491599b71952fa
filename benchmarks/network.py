"""The network against a jitted JAX scan and torchdiffeq: python benchmarks/network.py

With ``--device cuda`` it runs the GPU cases. All runs are float32, with dense laterals, for 300 ms
in steps of 0.5 ms.
"""

import os
import statistics
from functools import partial
from itertools import product

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax_kiii
import numpy as np
import torch
from floor import sigmoid_seconds
from jsonargparse import auto_cli
from timing import best, header, row

from kiii_torch import KIII

FORWARD = {
    "cpu": [(4, 1), (64, 1), (4, 150), (16, 64), (4, 4096), (64, 1024), (256, 128)],
    "cuda": [(4, 65536), (64, 4096), (256, 1024)],
}
BACKWARD = {"cpu": [(4, 150), (16, 64), (64, 256)], "cuda": FORWARD["cuda"]}


class Case:
    """One size on one device, for all three contenders."""

    def __init__(self, channels, batch, device):
        self.channels, self.device = channels, device
        self.patterns = 2 + 2 * torch.rand(batch, channels, device=device)
        self.net = KIII(channels, plastic=True, trainable=["lateral"]).to(device)
        place = jax.devices(device)[0]
        self.arrays = [
            jax.device_put(t.numpy(force=True), place) for t in (self.patterns, self.net.lateral)
        ]

    def finished(self, function):
        """A torch call that returns when its work is done."""
        return lambda: (function(), self.device == "cuda" and torch.cuda.synchronize())

    def race(self, ours, wrap=lambda present: present, remats=(False,), rounds=5):
        """Our time, and JAX's best over its two layouts and `remats`, in ms.

        The contenders take turns, so that a slow spell of the machine falls on all of them.
        """
        calls = [self.finished(ours)]
        for last, remat in product((False, True), remats):
            jitted = jax.jit(wrap(jax_kiii.build(self.channels, batch_last=last, remat=remat)))
            calls.append(lambda f=jitted: jax.block_until_ready(f(*self.arrays)))
        times = np.min([[best(call, 0.4, runs=1) for call in calls] for _ in range(rounds)], 0)
        return 1e3 * times[0], 1e3 * times[1:].min()

    def present(self, backend):
        """A forward pass on a back end."""
        net = KIII(self.channels, plastic=True, backend=backend).to(self.device)
        return partial(net.present, self.patterns)

    def check(self):
        """The JAX scan must be the same network."""
        theirs = jax_kiii.build(self.channels, frames=10)(*self.arrays).swapaxes(0, 1)
        np.testing.assert_allclose(
            self.net.present(self.patterns, 10).numpy(force=True), theirs, atol=0.02
        )


def forward(device, reference):
    header("channels, batch", "ours (ms)", "JAX / ours", "torchdiffeq / ours", "ours / Q alone")
    ratios = []
    for channels, batch in FORWARD[device]:
        case = Case(channels, batch, device)
        case.check()
        ours, theirs = case.race(case.present("numba" if device == "cpu" else "triton"))
        ratios.append(theirs / ours)
        slow = case.finished(case.present("torchdiffeq"))
        slow = 1e3 * best(slow, 0, runs=1) / ours if reference else ""
        floor = ours / (1e3 * sigmoid_seconds(batch, 300, channels)) if device == "cpu" else ""
        row(f"{channels}, {batch}", ours, ratios[-1], slow, floor)
    row("geometric mean", "", statistics.geometric_mean(ratios), "", "")


def backward(device):
    header("channels, batch", "forward and backward (ms)", "jax.grad / ours")
    for channels, batch in BACKWARD[device]:
        case = Case(channels, batch, device)
        leaves = [case.patterns.requires_grad_(), case.net.lateral]
        ours, theirs = case.race(
            lambda c=case, t=leaves: torch.autograd.grad(c.net.present(t[0]).square().mean(), t),
            lambda present: jax.grad(lambda *arrays: (present(*arrays) ** 2).mean(), (0, 1)),
            remats=(True,) if device == "cuda" else (False, True),  # No card holds every stage.
            rounds=1,
        )
        row(f"{channels}, {batch}", ours, theirs / ours)


@torch.no_grad()
def streaming():
    header("16 channels, one sample", "ours (ms)", "torchdiffeq / ours")
    for label, frames in (("a chunk of 10 ms", 10), ("an empty chunk: the call overhead", 0)):
        x, nets = torch.rand(1, frames, 16), [KIII(16), KIII(16, backend="torchdiffeq")]
        ours, theirs = (best(partial(net, x, net.initial_state(1))) for net in nets)
        row(label, 1e3 * ours, theirs / ours if frames else "")


def main(device: str = "cpu", reference: bool = True) -> None:
    """Print the tables. `reference` times torchdiffeq too, which takes most of a minute."""
    torch.manual_seed(0)
    jax.config.update("jax_default_matmul_precision", "float32")
    forward(device, reference)
    backward(device)
    if device == "cpu":
        streaming()


if __name__ == "__main__":
    auto_cli(main)
