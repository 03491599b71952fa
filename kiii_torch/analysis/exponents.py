"""The largest Lyapunov exponent, from the growth of the distance between two trajectories."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.backends.system import X_MAX
from kiii_torch.networks import KSet, State

_BATCH_STATES = 2**22  # The node states in one batch, unless one start of every row needs more.
# Over a longer interval, rounding error can stop a slow convergence without being detected.
_MAX_INTERVAL_STEPS = 200
# Above this many nodes the separation is increased, so that each node's part survives rounding.
_MANY_NODES = 5000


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
    """The largest Lyapunov exponent under a constant input, in 1/s. Above zero means chaos.

    The method is that of Benettin, Galgani and Strelcyn (1976). Each run starts from a random state
    near zero. A perturbed copy runs beside it with the same noise, and after each interval their
    separation is renormalised to its first size. The exponent is the mean rate at which the
    separation grew. Attractors can coexist, so the result is the median over several runs.

    Args:
        net: Any K-set, which may be a `sweep`.
        receptor_input: The constant input, as (batch, channels). A sweep also takes a single row
            for all of its rows. If the input is float64, so is the run.
        duration: The time over which the growth is measured, in ms.
        warmup: The time before the measurement, in ms. In its last quarter, the perturbation
            aligns with the direction of fastest growth.
        interval: The longest time between two renormalisations, in ms. A longer one is cheaper.
            It is shortened wherever rounding or nonlinearity would distort the exponent.
        starts: The number of random starts for each row. The cost is proportional to it.
        per_start: Whether to return the exponent of every start instead of their median.
        seed: The seed of the starting states and of the noise.

    Returns:
        The exponents, as (batch,), or as (batch, starts) with `per_start`.

    Example:
        >>> inputs = torch.tensor([[-0.5], [0.1]]).expand(2, 4)
        >>> analysis.lyapunov(KIII(4), inputs) > 0  # The first is damped, and the second chaotic.
        tensor([False,  True])
    """
    inputs = simulation.constant_input(net, receptor_input)
    starts = arguments.whole("starts", starts, 1, simulation.MAX_STARTS)
    longest = min(
        simulation.frames(net.dt, "interval", interval, 0),
        _MAX_INTERVAL_STEPS // net.system.substeps,
    )
    schedule = _Schedule(
        simulation.frames(net.dt, "warmup", warmup, least=0),
        simulation.frames(net.dt, "duration", duration),
        max(1, longest),
    )
    rows, nodes, parts = len(inputs), net.system.nodes, []
    at_once = max(1, _BATCH_STATES // max(1, rows * nodes))
    for first in range(0, starts, at_once):
        numbers = range(first, min(first + at_once, starts))
        states = [simulation.random_start(net, inputs, seed, number) for number in numbers]
        directions = [simulation.normal(inputs, seed, (1, n), rows, 2, nodes) for n in numbers]
        index = torch.arange(rows, device=inputs.device).repeat(len(numbers))
        state, direction = State(*map(torch.cat, zip(*states))), torch.cat(directions)
        found = _exponents(
            simulation.take_rows(net, index), inputs[index], state, direction, schedule
        )
        parts.append(found.view(len(numbers), rows))
    exponents = torch.cat(parts).T
    return exponents.contiguous() if per_start else exponents.median(1).values


def _exponents(
    net: KSet, inputs: Tensor, start: State, direction: Tensor, schedule: _Schedule
) -> Tensor:
    """The exponent of each run. Those that the interval cannot resolve get a shorter one."""
    exponents, resolved = _measure_growth(net, inputs, start, direction, schedule)
    if resolved.all():
        return exponents
    if schedule.interval == 1:
        raise ValueError(
            f"Nearby states diverge or converge too fast to measure in {inputs.dtype} with "
            f"frames of {net.dt:g} ms. Build the network with a shorter dt."
        )
    again = (~resolved).nonzero()[:, 0]
    exponents[again] = _exponents(
        simulation.take_rows(net, again),
        inputs[again],
        State(*(field[again] for field in start)),
        direction[again],
        schedule._replace(interval=max(1, schedule.interval // 5)),
    )
    return exponents


def _measure_growth(
    net: KSet, inputs: Tensor, start: State, direction: Tensor, schedule: _Schedule
) -> tuple[Tensor, Tensor]:
    """Each run's exponent, and whether the separation always stayed in the measurable range."""
    aligning = schedule.warmup // 4
    state = simulation.advance(net, inputs, start, schedule.warmup - aligning)

    # The square root of the precision lies midway between rounding error and nonlinearity. The
    # separation may go half of the way to either, on a logarithmic scale.
    sqrt_eps = torch.finfo(inputs.dtype).eps ** 0.5
    limit = -math.log(sqrt_eps) / 2
    scale = 1 + state.x.abs().amax(1, keepdim=True).clamp(max=X_MAX)
    size = scale * (sqrt_eps * max(1, net.system.nodes / _MANY_NODES) ** 0.5)
    dx, dv = direction.unbind(1)
    # Rounding can make two channels exactly equal, which holds a run on an unstable symmetric orbit
    # whose exponent is positive. Adding a jitter in the last digit separates such channels. A far
    # smaller multiple of it keeps the separation of the two trajectories from reaching zero.
    jitter = dx * (scale * sqrt_eps**2)
    distance, total, largest = _norm(dx, dv), torch.zeros_like(size), torch.zeros_like(size)
    for count, measuring in ((aligning, False), (schedule.duration, True)):
        for frames in simulation.pieces(count, schedule.interval):
            state, factor = state._replace(x=state.x + jitter), size / distance
            perturbed = state._replace(x=state.x.addcmul(dx, factor), v=state.v.addcmul(dv, factor))
            state, perturbed = (
                simulation.advance(net, inputs, s, frames) for s in (state, perturbed)
            )
            dx, dv = (perturbed.x - state.x).add_(jitter, alpha=sqrt_eps), perturbed.v - state.v
            distance = _norm(dx, dv)
            if measuring:
                growth = (distance / size).log()
                total, largest = total + growth, largest.maximum(growth.abs())
    if (state.x.abs() * sqrt_eps > 1).any():
        raise ValueError(
            f"The state reached {state.x.abs().max():.3g}, where {inputs.dtype} cannot tell a "
            "small perturbation from rounding error. Scale the input down, or use net.double()."
        )
    return total[:, 0] * (1000 / (schedule.duration * net.dt)), largest[:, 0] <= limit


def _norm(dx: Tensor, dv: Tensor) -> Tensor:
    return dx.norm(dim=1, keepdim=True).hypot(dv.norm(dim=1, keepdim=True))
