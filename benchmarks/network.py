"""The network against a jitted JAX scan and torchdiffeq: python benchmarks/network.py

With ``--device cuda`` it runs the GPU cases, and with ``--avx2 true`` it limits every contender to
AVX2. All runs are float32, with dense laterals, for 300 ms in steps of 0.5 ms.
"""

import math
import os
import platform
import statistics
from functools import partial
from typing import Literal

import jax
import jax_kiii
import numpy as np
import torch
from floor import sigmoid_seconds
from jax_kiii import Form
from jsonargparse import auto_cli
from timing import best, header, race, row

from kiii_torch import KIII

FORWARD = {
    "cpu": [
        *[(4, 1), (64, 1), (4, 150), (16, 64), (4, 4096), (64, 1024), (256, 128)],
        *[(7, 334), (37, 22), (101, 6)],  # These fill no vector, but JAX can shard them.
    ],
    "cuda": [(4, 65536), (64, 4096), (256, 1024)],
}
BACKWARD = {"cpu": [(4, 150), (16, 64), (48, 50), (64, 256)], "cuda": FORWARD["cuda"]}


def configure(device, avx2):
    """Set the compilers' options, which they read on first use, and print the instruction set."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_default_matmul_precision", "float32")
    if device == "cuda":
        print(torch.cuda.get_device_name())
        return
    # Without this, XLA runs even a tiny loop as many separate kernels.
    flags = ["--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"]
    if avx2:
        os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")
        os.environ.update(ATEN_CPU_CAPABILITY="avx2")
        flags.append("--xla_cpu_max_isa=AVX2")
    from kiii_torch.backends.cpu.compiler import vector_bytes

    # The default is 256 bits, even on a processor that has 512.
    flags.append(f"--xla_cpu_prefer_vector_width={8 * vector_bytes()}")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    jax.config.update("jax_num_cpu_devices", torch.get_num_threads())
    instructions = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    print(f"{instructions}, {8 * vector_bytes()}-bit vectors, {torch.get_num_threads()} threads")
    print("XLA:", *flags)


class Case:
    """One size on one device, for all three contenders."""

    def __init__(self, channels, batch, device):
        self.channels, self.batch, self.device = channels, batch, device
        self.patterns = 2 + 2 * torch.rand(batch, channels, device=device)
        self.net = KIII(channels, plastic=True, trainable=["lateral"]).to(device)
        with jax.default_device(jax.devices(device)[0]):
            self.arrays = [
                jax.numpy.array(t.numpy(force=True)) for t in (self.patterns, self.net.lateral)
            ]

    def finished(self, function):
        """A torch call that returns when its work is done."""
        return lambda: (function(), self.device == "cuda" and torch.cuda.synchronize())

    def present(self, backend):
        """A forward pass on a back end."""
        net = KIII(self.channels, plastic=True, backend=backend).to(self.device)
        return partial(net.present, self.patterns)

    def fastest_jax(self, form, wrap, **choices):
        """JAX's fastest form and its call, found by varying one field of `form` at a time."""
        choices |= {"batch_last": (True, False), "stacked": (("bulb", "centre"), ("centre",), ())}
        if self.device == "cpu":
            choices["shards"] = (1, math.gcd(self.batch, jax.device_count("cpu")))
        calls, times = {}, {}
        for field, values in choices.items():
            for other in {form._replace(**{field: value}) for value in values} - set(calls):
                jitted = jax.jit(wrap(jax_kiii.build(other)))
                calls[other] = lambda f=jitted: jax.block_until_ready(f(*self.arrays))
                times[other] = best(calls[other], 0.2, runs=1)
            form = min(times, key=times.get)
        self.check(form)
        return form, calls[form]

    def check(self, form):
        """The JAX scan must be the same network."""
        trace = jax.jit(jax_kiii.build(form, frames=10))(*self.arrays)
        theirs = np.transpose(trace, (2, 0, 1) if form.batch_last else (1, 0, 2))
        ours = self.net.present(self.patterns, 10).numpy(force=True)
        np.testing.assert_allclose(ours, theirs, atol=0.02)

    def race(self, ours, theirs):
        """Both times in ms."""
        return [1e3 * seconds for seconds in race(self.finished(ours), theirs)]


def forward(device, sizes, reference):
    names = "ours (ms)", "JAX / ours", "torchdiffeq / ours", "ours / Q alone", "JAX's best form"
    header("channels, batch", *names)
    ratios = []
    for channels, batch in sizes:
        case = Case(channels, batch, device)
        form, call = case.fastest_jax(Form(("bulb", "centre"), True), lambda present: present)
        ours, theirs = case.race(case.present("numba" if device == "cpu" else "triton"), call)
        ratios.append(theirs / ours)
        slow = case.finished(case.present("torchdiffeq"))
        slow = 1e3 * best(slow, 0, runs=1) / ours if reference else ""
        floor = ours / (1e3 * sigmoid_seconds(batch, 300, channels)) if device == "cpu" else ""
        row(f"{channels}, {batch}", ours, ratios[-1], slow, floor, form)
    row("geometric mean", "", statistics.geometric_mean(ratios), "", "", "")


def backward(device, sizes):
    header("channels, batch", "forward and backward (ms)", "jax.grad / ours", "JAX's best form")
    for channels, batch in sizes:
        case = Case(channels, batch, device)
        leaves = [case.patterns.requires_grad_(), case.net.lateral]
        form, call = case.fastest_jax(
            Form(("centre",), True, remat=True),
            lambda present: jax.grad(lambda *arrays: (present(*arrays) ** 2).mean(), (0, 1)),
            remat=(True,) if device == "cuda" else (True, False),  # No card holds every stage.
        )
        ours, theirs = case.race(
            lambda c=case, t=leaves: torch.autograd.grad(c.net.present(t[0]).square().mean(), t),
            call,
        )
        row(f"{channels}, {batch}", ours, theirs / ours, form)


def dense_product(sizes):
    header("channels, batch", "the dense product (GFLOP/s)", "its rate / that of torch.mm")
    for n, batch in sizes:
        patterns, frames = 2 + 2 * torch.rand(batch, n), 50
        calls = [partial(KIII(n, plastic=p).present, patterns, frames) for p in (True, False)]
        square = torch.rand(n, n)
        dense, uniform, product = race(*calls, partial(torch.mm, torch.rand(4096, n), square))
        rate = 2 * n * n * batch * 8 * frames / (dense - uniform)  # A frame has eight stages.
        row(f"{n}, {batch}", rate / 1e9, rate / (2 * n * n * 4096 / product))


@torch.no_grad()
def streaming():
    header("16 channels, one sample", "ours (ms)", "torchdiffeq / ours")
    for label, frames in (("a chunk of 10 ms", 10), ("an empty chunk: the call overhead", 0)):
        x, nets = torch.rand(1, frames, 16), [KIII(16), KIII(16, backend="torchdiffeq")]
        ours, theirs = (best(partial(net, x, net.initial_state(1))) for net in nets)
        row(label, 1e3 * ours, theirs / ours if frames else "")


def main(
    device: Literal["cpu", "cuda"] = "cpu",
    avx2: bool = False,
    only: Literal["forward", "backward", "dense", "streaming"] | None = None,
    size: tuple[int, int] | None = None,
    reference: bool = True,
) -> None:
    """Print the tables.

    Args:
        device: Where the contenders run.
        avx2: Leave AVX-512 unused, as on most laptops. The libraries behind JAX's and torch's
            matrix products choose their own instructions, and may still use it.
        only: Print this table alone.
        size: The [channels, batch] of one case, in place of the usual ones.
        reference: Time torchdiffeq too, which takes most of a minute.
    """
    configure(device, avx2)
    torch.manual_seed(0)
    if only in (None, "forward"):
        forward(device, [size] if size else FORWARD[device], reference)
    if only in (None, "backward"):
        backward(device, [size] if size else BACKWARD[device])
    if only in (None, "dense") and device == "cpu":
        dense_product([size] if size else [(256, 128), (1000, 32), (512, 1)])
    if only in (None, "streaming") and device == "cpu":
        streaming()


if __name__ == "__main__":
    auto_cli(main)
