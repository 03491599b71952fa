"""The largest Lyapunov exponent, by the twin method of Benettin, Galgani and Strelcyn (1976)."""

import torch
from torch import Tensor

from kiii_torch.analysis import trials
from kiii_torch.backends.system import X_MAX
from kiii_torch.networks import KSet


@torch.no_grad()
def lyapunov(
    net: KSet,
    receptor_input: Tensor,
    *,
    duration: float = 4000.0,
    warmup: float = 1000.0,
    interval: float = 10.0,
    seed: int = 0,
) -> Tensor:
    """The largest Lyapunov exponent under a held input, in 1/s. Above zero means chaos.

    Each row starts from its own random state near zero. A twin runs a small distance away, with
    the same noise, and is pulled back to that distance after each interval. The exponent is the
    mean rate at which the distance grew. No trace is kept.

    Args:
        net: Any K-set, or a sweep.
        receptor_input: (batch, channels). One row can serve a whole sweep. With float64, the run
            is in float64.
        duration: How long to measure, in ms.
        warmup: How long to run first. In its last quarter the twin turns to the direction of
            fastest growth.
        interval: The time between two pulls. A longer one is cheaper, but float32 can resolve
            exponents only up to about 5000 / interval in size.
        seed: Of the starts and the noise.

    Returns:
        (batch,)
    """
    inputs = trials.held(net, receptor_input)
    step = max(1, trials.frames(net.dt, "interval", interval, least=0))
    measured = trials.frames(net.dt, "duration", duration)
    warm = trials.frames(net.dt, "warmup", warmup, least=0)
    turning = warm // 4
    state = trials.advance(net, inputs, trials.random_start(net, inputs, seed), warm - turning)

    # The square root of the precision lies midway between rounding error and nonlinearity.
    root = torch.finfo(inputs.dtype).eps ** 0.5
    size = root * (1 + state.x.abs().amax(1, keepdim=True).clamp(max=X_MAX))
    dx, dv = trials.normal(inputs, seed, 1, len(inputs), 2, state.x.shape[1]).unbind(1)
    # Rounding can merge two channels for good, and so hold a run on an unstable orbit that reads
    # as chaos. A push in the last digit parts them. A far smaller one parts merged twins.
    push = dx * (size * root)
    distance, growth = _length(dx, dv), torch.zeros_like(size)
    for count, counts in ((turning, False), (measured, True)):
        for done in range(0, count, step):
            frames, pull = min(step, count - done), size / distance
            state.x.add_(push)
            twin = state._replace(x=state.x.addcmul(dx, pull), v=state.v.addcmul(dv, pull))
            state, twin = (trials.advance(net, inputs, s, frames) for s in (state, twin))
            dx, dv = (twin.x - state.x).add_(push, alpha=root), twin.v - state.v
            distance = _length(dx, dv)
            if counts:
                growth += (distance / size).log()
    if (state.x.abs() * root > 1).any():
        raise ValueError(
            f"The state reached {state.x.abs().max():.3g}, where {inputs.dtype} cannot tell a twin "
            "from rounding error. Scale the input down, or use net.double()."
        )
    return growth[:, 0] * (1000 / (measured * net.dt))


def _length(dx: Tensor, dv: Tensor) -> Tensor:
    return dx.norm(dim=1, keepdim=True).hypot(dv.norm(dim=1, keepdim=True))
