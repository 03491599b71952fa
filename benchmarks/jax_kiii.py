"""The same network, scheme and step as a jitted JAX scan: what a user would write instead."""

import jax
import jax.numpy as jnp

from kiii_torch import KIIIParams

p = KIIIParams()
STEP, SUBSTEPS = 0.5, 2


def sigmoid(x, q):
    return jnp.maximum(q * (1 - jnp.exp((1 - jnp.exp(jnp.minimum(x, 10.0))) / q)), -1.0)


def build(channels, frames=300, batch_last=False, remat=False):
    """A function from (batch, channels) patterns and a dense matrix to the M1 trace.

    Populations lie as (batch, channels) or, with `batch_last`, as (channels, batch). The trace
    stays in the scan's own layout, time first, so JAX is not charged for a transpose. With `remat`,
    a gradient keeps one state a frame and recomputes the stages.
    """
    axis = 0 if batch_last else 1
    q_bulb = jnp.array([p.q_p] + 4 * [p.q_ob])[:, None, None]
    q_centre = jnp.array(4 * [p.q_aon] + 5 * [p.q_pc])[:, None, None]
    a = jnp.array(9 * [p.a] + [1 / p.t1_s, 1 / p.t2_s, 1 / p.t3_s, 1 / p.t4_s])[:, None, None]
    b = jnp.array(9 * [p.b] + [1 / p.t1_e, 1 / p.t2_e, 1 / p.t3_e, 1 / p.t4_e])[:, None, None]

    def others(y):
        return (y.sum(axis, keepdims=True) - y) / max(channels - 1, 1)

    def slope(state, r, lateral):
        x, v, z, u = state
        pg, m1, m2, g1, g2 = sigmoid(x, q_bulb)
        e1, e2, i1, i2, a1, a2, b1, b2, c = sigmoid(z[:9], q_centre)
        d1, d2, d3, d4 = z[9:]
        mean = m1.mean(axis, keepdims=True)
        mixed = lateral @ m1 if batch_last else m1 @ lateral.T
        feedback = p.w_gd1 * d1 + p.w_gd4 * d4
        bulb = [
            p.k_pr * r + p.w_ppl * others(pg) + p.w_pd2 * d2,
            p.k_mr * r + p.w_mp * pg + p.w_mm * m2 + p.w_mg * (g1 + g2) + mixed,
            p.w_mm * m1 + p.w_mg * g1,
            p.w_gm * (m1 + m2) + p.w_gg * g2 + p.w_ggl * others(g1) + feedback,
            p.w_gm * m1 + p.w_gg * g1,
        ]
        centre = [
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
        dv = p.a * p.b * (jnp.stack(bulb) - x) - (p.a + p.b) * v
        return v, dv, u, a * b * (jnp.stack(centre) - z) - (a + b) * u

    def present(patterns, lateral):
        r = patterns.T if batch_last else patterns

        def step(y, _):
            h, each = STEP, jax.tree.map
            k1 = slope(y, r, lateral)
            k2 = slope(each(lambda y, a: y + h / 3 * a, y, k1), r, lateral)
            k3 = slope(each(lambda y, a, b: y + h * (b - a / 3), y, k1, k2), r, lateral)
            k4 = slope(each(lambda y, a, b, c: y + h * (a - b + c), y, k1, k2, k3), r, lateral)
            y = each(lambda y, a, b, c, d: y + h / 8 * (a + 3 * (b + c) + d), y, k1, k2, k3, k4)
            return y, None

        def frame(y, _):
            y, _ = jax.lax.scan(step, y, length=SUBSTEPS)
            return y, y[0][1]

        bulb = jnp.zeros((5, *r.shape))
        centre = jnp.zeros((13, *r.sum(axis, keepdims=True).shape))
        return jax.lax.scan(
            jax.checkpoint(frame) if remat else frame, (bulb, bulb, centre, centre), length=frames
        )[1]

    return present
