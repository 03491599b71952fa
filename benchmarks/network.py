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

    def torch_ms(self, function, **options):
        wait = torch.cuda.synchronize if self.device == "cuda" else int
        return 1e3 * best(lambda: (function(), wait()), **options)

    def jax_ms(self, wrap=lambda present: present, remats=(False,)):
        """The best of the two memory layouts, each with and without rematerialisation if asked."""
        times = []
        for batch_last, remat in product((False, True), remats):
            jitted = jax.jit(
                wrap(jax_kiii.build(self.channels, batch_last=batch_last, remat=remat))
            )
            times.append(best(lambda f=jitted: jax.block_until_ready(f(*self.arrays)), runs=2))
        return 1e3 * min(times)

    @torch.no_grad()
    def forward_ms(self, backend, **options):
        self.net.backend = backend
        return self.torch_ms(partial(self.net.present, self.patterns), **options)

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
        ours = case.forward_ms("numba" if device == "cpu" else "triton")
        ratios.append(case.jax_ms() / ours)
        slow = case.forward_ms("torchdiffeq", seconds=0, runs=1) / ours if reference else ""
        floor = ours / (1e3 * sigmoid_seconds(batch, 300, channels)) if device == "cpu" else ""
        row(f"{channels}, {batch}", ours, ratios[-1], slow, floor)
    row("geometric mean", "", statistics.geometric_mean(ratios), "", "")


def backward(device):
    header("channels, batch", "forward and backward (ms)", "jax.grad / ours")
    for channels, batch in BACKWARD[device]:
        case = Case(channels, batch, device)
        leaves = [case.patterns.requires_grad_(), case.net.lateral]
        ours = case.torch_ms(
            lambda c=case, t=leaves: torch.autograd.grad(c.net.present(t[0]).square().mean(), t)
        )
        theirs = case.jax_ms(
            lambda present: jax.grad(lambda *arrays: (present(*arrays) ** 2).mean(), (0, 1)),
            remats=(True,) if device == "cuda" else (False, True),  # No card holds every stage.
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
