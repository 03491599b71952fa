"""The same network, scheme and step as a jitted JAX scan: what a user would write instead."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as Spec

from kiii_torch import KIIIParams

p = KIIIParams()
STEP, SUBSTEPS = 0.5, 2

# The populations: five in each channel, nine central ones, and four delay lines, which have no q.
Q = [p.q_p, *4 * [p.q_ob], *4 * [p.q_aon], *5 * [p.q_pc]]
A = [*14 * [p.a], 1 / p.t1_s, 1 / p.t2_s, 1 / p.t3_s, 1 / p.t4_s]
B = [*14 * [p.b], 1 / p.t1_e, 1 / p.t2_e, 1 / p.t3_e, 1 / p.t4_e]
PARTS = {"bulb": slice(0, 5), "centre": slice(5, 18)}


class Form(NamedTuple):
    """One way to write the scan. Which is fastest depends on the size, and on the direction.

    Attributes:
        stacked: The `PARTS` that keep their populations in one array, instead of one array each.
        batch_last: A population lies as (channels, batch), instead of (batch, channels).
        remat: A gradient keeps one state a step, and recomputes the stages.
        shards: The batch is split between this many devices. On the CPU, each is a thread.
    """

    stacked: tuple[str, ...]
    batch_last: bool
    remat: bool = False
    shards: int = 1

    def __str__(self):
        stacked = f"{' and '.join(self.stacked) or 'nothing'} stacked"
        layout = "batch last" if self.batch_last else "batch first"
        return f"{stacked}, {layout}" + ", remat" * self.remat + ", sharded" * (self.shards > 1)


def sigmoid(x, q):
    return jnp.maximum(q * (1 - jnp.exp((1 - jnp.exp(jnp.minimum(x, 10.0))) / q)), -1.0)


def rk4_step(slope, y):
    """One step of the 3/8 rule."""
    h, each = STEP, jax.tree.map
    k1 = slope(y)
    k2 = slope(each(lambda y, a: y + h / 3 * a, y, k1))
    k3 = slope(each(lambda y, a, b: y + h * (b - a / 3), y, k1, k2))
    k4 = slope(each(lambda y, a, b, c: y + h * (a - b + c), y, k1, k2, k3))
    return each(lambda y, a, b, c, d: y + h / 8 * (a + 3 * (b + c) + d), y, k1, k2, k3, k4)


def drives(outputs, r, lateral, batch_last):
    """The drive of each population, from the output of each."""
    pg, m1, m2, g1, g2, e1, e2, i1, i2, a1, a2, b1, b2, c, d1, d2, d3, d4 = outputs
    axis = 0 if batch_last else 1

    def others(y):
        return (y.sum(axis, keepdims=True) - y) / max(y.shape[axis] - 1, 1)

    mean = m1.mean(axis, keepdims=True)
    mixed = lateral @ m1 if batch_last else m1 @ lateral.T
    feedback = p.w_gd1 * d1 + p.w_gd4 * d4
    return [
        p.k_pr * r + p.w_ppl * others(pg) + p.w_pd2 * d2,
        p.k_mr * r + p.w_mp * pg + p.w_mm * m2 + p.w_mg * (g1 + g2) + mixed,
        p.w_mm * m1 + p.w_mg * g1,
        p.w_gm * (m1 + m2) + p.w_gg * g2 + p.w_ggl * others(g1) + feedback,
        p.w_gm * m1 + p.w_gg * g1,
        p.w_em * mean + p.w_ee * e2 + p.w_ei * (i1 + i2),
        p.w_ee * e1 + p.w_ei * i1,
        p.w_ie * (e1 + e2) + p.w_ii * i2 + p.w_id3 * d3,
        p.w_ie * e1 + p.w_ii * i1,
        p.w_am * mean + p.w_aa * a2 + p.w_ab * (b1 + b2),
        p.w_aa * a1 + p.w_ab * b1,
        p.w_ba * (a1 + a2) + p.w_bb * b2 + p.w_bc * c,
        p.w_ba * a1 + p.w_bb * b1,
        p.w_cb * b1,
        *(e1, e1, a1, c),
    ]


def build(form, frames=300):
    """A function from (batch, channels) patterns and a dense matrix to the M1 trace.

    The trace stays in the scan's own layout, time first, so JAX is not charged for a transpose.
    """
    # Each array of the state holds one population, given as an index, or a slice of them.
    groups = [
        group
        for name, part in PARTS.items()
        for group in ([part] if name in form.stacked else range(part.start, part.stop))
    ]

    def constants(table, group):
        return table[group] if isinstance(group, int) else jnp.array(table[group])[:, None, None]

    def outputs(x, group):
        if isinstance(group, int):
            return [sigmoid(x, Q[group]) if group < len(Q) else x]
        count = len(Q[group])
        return [*sigmoid(x[:count], constants(Q, group)), *x[count:]]

    def slope(state, r, lateral):
        sent = [output for (x, _), group in zip(state, groups) for output in outputs(x, group)]
        received, slopes = drives(sent, r, lateral, form.batch_last), []
        for (x, v), group in zip(state, groups):
            a, b = constants(A, group), constants(B, group)
            drive = received[group] if isinstance(group, int) else jnp.stack(received[group])
            slopes.append((v, a * b * (drive - x) - (a + b) * v))
        return slopes

    def present(patterns, lateral):
        r = patterns.T if form.batch_last else patterns

        def step(y, _):
            return rk4_step(lambda y: slope(y, r, lateral), y), None

        def frame(y, _):
            y, _ = jax.lax.scan(jax.checkpoint(step) if form.remat else step, y, length=SUBSTEPS)
            return y, y[0][0][1] if "bulb" in form.stacked else y[1][0]

        central = r.sum(0 if form.batch_last else 1, keepdims=True)
        zeros = [*5 * [jnp.zeros_like(r)], *13 * [jnp.zeros_like(central)]]
        rest = [(jnp.array(zeros[group]),) * 2 for group in groups]
        return jax.lax.scan(frame, rest, length=frames)[1]

    if form.shards == 1:
        return present
    trace = Spec(None, None, "batch") if form.batch_last else Spec(None, "batch")
    return jax.shard_map(
        present,
        mesh=Mesh(jax.devices("cpu")[: form.shards], ["batch"]),
        in_specs=(Spec("batch"), Spec()),
        out_specs=trace,
        check_vma=False,
    )
