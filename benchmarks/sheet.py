"""A sheet of KIIs against a jitted JAX stencil: python benchmarks/sheet.py

Each cell excites its neighbours within one radius, and inhibits those within a larger one. All runs
are float32, for 100 ms in steps of 0.5 ms, and keep M1 at every frame.
"""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax_kiii import SUBSTEPS, p, rk4_step, sigmoid
from jsonargparse import auto_cli
from network import configure
from timing import best, header, race, row

from kiii_torch import KII, lattice

FORMS = ("slices", "row sums", "convolution")


def neighbour_mean(side, radius, form):
    """The function that gives each cell of (batch, side, side) the mean of its neighbours."""
    reach = int(radius)
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = np.hypot(down, right) <= radius
    kernel = disc & (np.hypot(down, right) > 0)

    def total(x):
        if form == "convolution":
            weights = jnp.array(kernel, x.dtype)[None, None]
            return jax.lax.conv(x[:, None], weights, (1, 1), "SAME")[:, 0]
        padded = jnp.pad(x, ((0, 0), (reach, reach), (reach, reach)))
        if form == "slices":
            return sum(padded[:, i : i + side, j : j + side] for i, j in np.argwhere(kernel))
        # Each row of the disc is a run of cells, and runs of one length are added up once.
        runs = [padded[:, :, reach : reach + side]]
        for j in range(1, reach + 1):
            ends = (padded[:, :, at : at + side] for at in (reach - j, reach + j))
            runs.append(runs[-1] + sum(ends))
        return sum(runs[cells.sum() // 2][:, i : i + side] for i, cells in enumerate(disc)) - x

    share = 1 / total(jnp.ones((1, side, side)))
    return lambda x: total(x) * share


def jax_sheet(side, radii, form, stacked, frames):
    """The function from (batch, side, side) patterns to the M1 trace, time first."""
    excite, inhibit = (neighbour_mean(side, radius, form) for radius in radii)
    gather = jnp.stack if stacked else list

    def slope(state, r):
        x, v = state
        m1, m2, g1, g2 = jax.tree.map(lambda x: sigmoid(x, p.q_ob), x)
        drive = [
            r + p.w_mm * m2 + p.w_mg * (g1 + g2) + p.w_mml * excite(m1),
            p.w_mm * m1 + p.w_mg * g1,
            p.w_gm * (m1 + m2) + p.w_gg * g2 + p.w_ggl * inhibit(g1),
            p.w_gm * m1 + p.w_gg * g1,
        ]
        return v, jax.tree.map(
            lambda d, x, v: p.a * p.b * (d - x) - (p.a + p.b) * v, gather(drive), x, v
        )

    def present(r):
        def frame(y, _):
            y = jax.lax.fori_loop(0, SUBSTEPS, lambda _, y: rk4_step(partial(slope, r=r), y), y)
            return y, y[0][0]

        rest = gather(4 * [jnp.zeros_like(r)])
        return jax.lax.scan(frame, (rest, rest), length=frames)[1]

    return jax.jit(present)


def compare(side, radii, batch, frames):
    """Our time in ms, JAX's over it, and JAX's fastest form."""
    matrices = dict(zip(("w_mml", "w_ggl"), (lattice(side, side, radius) for radius in radii)))
    net, patterns = KII(side * side, coupling=matrices), torch.rand(batch, side * side)
    sheets = jnp.array(patterns.view(batch, side, side).numpy())
    expected = net.present(patterns, 5).transpose(0, 1).reshape(5, batch, side, side).numpy()

    def call(form, frames):
        jitted = jax_sheet(side, radii, *form, frames)
        return lambda: jax.block_until_ready(jitted(sheets))

    form = min(itertools.product(FORMS, (False, True)), key=lambda f: best(call(f, 10), 0.2))
    np.testing.assert_allclose(call(form, 5)(), expected, atol=1e-3)
    ours, theirs = race(partial(net.present, patterns, frames), call(form, frames))
    return 1e3 * ours, theirs / ours, form[0] + ", stacked" * form[1]


def main(side: int = 200, frames: int = 100, avx2: bool = False, cases: int = 4) -> None:
    """Print the table.

    Args:
        side: The number of cells along each edge.
        frames: The length of a run, in ms.
        avx2: Leave AVX-512 unused, as on most laptops.
        cases: How many of the four cases to run.
    """
    configure("cpu", avx2)
    torch.manual_seed(0)
    header("radii", "batch", "ours (ms)", "JAX / ours", "JAX's best form")
    for radii, batch in [((1, 1), 1), ((1, 2), 1), ((1.5, 3), 1), ((1, 2), 4)][:cases]:
        row("{} and {}".format(*radii), batch, *compare(side, radii, batch, frames))


if __name__ == "__main__":
    auto_cli(main)
