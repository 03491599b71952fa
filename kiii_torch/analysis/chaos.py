"""The largest Lyapunov exponent, by the twin method of Benettin, Galgani and Strelcyn (1976)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import trials
from kiii_torch.backends.system import X_MAX
from kiii_torch.networks import KSet, State

_BLOCK = 2**22  # Node states in one batch, unless a single start of every row needs more
# Over more steps than this, a twin that converges slowly stalls on rounding error unnoticed.
_MOST_STEPS = 200
_WIDE = 5000  # With more nodes the twin starts further off, or each node's share would round away.


class _Schedule(NamedTuple):
    """The lengths of a measurement, in frames."""

    warmup: int
    duration: int
    interval: int


@torch.no_grad()
def lyapunov(
    net: KSet,
    receptor_input: Tensor,
    *,
    duration: float = 4000.0,
    warmup: float = 1000.0,
    interval: float = 10.0,
    starts: int = 9,
    per_start: bool = False,
    seed: int = 0,
) -> Tensor:
    """The largest Lyapunov exponent under a held input, in 1/s. Above zero means chaos.

    A run starts from a random state near zero. A twin runs a small distance away, with the same
    noise, and is moved back to that distance after each interval. The exponent is the mean rate at
    which the distance grew. Attractors can coexist, so the result is the median of several runs.

    Args:
        net: Any K-set, or a sweep.
        receptor_input: (batch, channels). One row can serve a whole sweep. With float64, the run
            is in float64.
        duration: How long to measure, in ms.
        warmup: How long to run first. In its last quarter the twin turns to the direction of
            fastest growth.
        interval: The longest time between two moves of the twin, in ms. A longer one is cheaper.
            It is shortened wherever rounding or nonlinearity would distort the exponent.
        starts: How many runs each row gets. The cost is in proportion.
        per_start: Return the exponent of every run instead of their median.
        seed: Of the starts and the noise.

    Returns:
        (batch,), or (batch, starts) with `per_start`.

    Example:
        >>> each = lyapunov(KIII(4), torch.full((1, 4), 0.1), per_start=True)
        >>> least, most = each.aminmax()
    """
    inputs = trials.held(net, receptor_input)
    starts = arguments.whole("starts", starts, 1, trials.MAX_STARTS)
    longest = min(
        trials.frames(net.dt, "interval", interval, 0), _MOST_STEPS // net.system.substeps
    )
    schedule = _Schedule(
        trials.frames(net.dt, "warmup", warmup, least=0),
        trials.frames(net.dt, "duration", duration),
        max(1, longest),
    )
    rows, nodes, parts = len(inputs), net.system.nodes, []
    at_once = max(1, _BLOCK // max(1, rows * nodes))
    for first in range(0, starts, at_once):
        numbers = range(first, min(first + at_once, starts))
        states = [trials.random_start(net, inputs, seed, number) for number in numbers]
        directions = [trials.normal(inputs, seed, (1, n), rows, 2, nodes) for n in numbers]
        index = torch.arange(rows, device=inputs.device).repeat(len(numbers))
        state, direction = State(*map(torch.cat, zip(*states))), torch.cat(directions)
        found = _exponents(trials.take_rows(net, index), inputs[index], state, direction, schedule)
        parts.append(found.view(len(numbers), rows))
    exponents = torch.cat(parts).T
    return exponents.contiguous() if per_start else exponents.median(1).values


def _exponents(
    net: KSet, inputs: Tensor, start: State, direction: Tensor, schedule: _Schedule
) -> Tensor:
    """The exponent of each run. Those that the interval cannot resolve get a shorter one."""
    exponents, resolved = _follow_twins(net, inputs, start, direction, schedule)
    if resolved.all():
        return exponents
    if schedule.interval == 1:
        raise ValueError(
            f"Nearby states part or merge faster than {inputs.dtype} can follow in frames of "
            f"{net.dt:g} ms. Build the network with a shorter dt."
        )
    again = (~resolved).nonzero()[:, 0]
    exponents[again] = _exponents(
        trials.take_rows(net, again),
        inputs[again],
        State(*(field[again] for field in start)),
        direction[again],
        schedule._replace(interval=max(1, schedule.interval // 5)),
    )
    return exponents


def _follow_twins(
    net: KSet, inputs: Tensor, start: State, direction: Tensor, schedule: _Schedule
) -> tuple[Tensor, Tensor]:
    """Each run's exponent, and whether its twin always stayed at a distance that can be trusted."""
    turning = schedule.warmup // 4
    state = trials.advance(net, inputs, start, schedule.warmup - turning)

    # The square root of the precision lies midway between rounding error and nonlinearity. The
    # distance may go half of the way to either, on a logarithmic scale.
    root = torch.finfo(inputs.dtype).eps ** 0.5
    limit = -math.log(root) / 2
    scale = 1 + state.x.abs().amax(1, keepdim=True).clamp(max=X_MAX)
    size = scale * (root * max(1, net.system.nodes / _WIDE) ** 0.5)
    dx, dv = direction.unbind(1)
    # Rounding can merge two channels for good, and so hold a run on an unstable orbit that reads
    # as chaos. A push in the last digit parts them. A far smaller one parts merged twins.
    push = dx * (scale * root**2)
    distance, total, largest = _length(dx, dv), torch.zeros_like(size), torch.zeros_like(size)
    for count, measuring in ((turning, False), (schedule.duration, True)):
        for frames in trials.pieces(count, schedule.interval):
            state, shrink = state._replace(x=state.x + push), size / distance
            twin = state._replace(x=state.x.addcmul(dx, shrink), v=state.v.addcmul(dv, shrink))
            state, twin = (trials.advance(net, inputs, s, frames) for s in (state, twin))
            dx, dv = (twin.x - state.x).add_(push, alpha=root), twin.v - state.v
            distance = _length(dx, dv)
            if measuring:
                growth = (distance / size).log()
                total, largest = total + growth, largest.maximum(growth.abs())
    if (state.x.abs() * root > 1).any():
        raise ValueError(
            f"The state reached {state.x.abs().max():.3g}, where {inputs.dtype} cannot tell a twin "
            "from rounding error. Scale the input down, or use net.double()."
        )
    return total[:, 0] * (1000 / (schedule.duration * net.dt)), largest[:, 0] <= limit


def _length(dx: Tensor, dv: Tensor) -> Tensor:
    return dx.norm(dim=1, keepdim=True).hypot(dv.norm(dim=1, keepdim=True))
