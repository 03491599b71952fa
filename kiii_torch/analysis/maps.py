"""Bifurcation diagrams and regime maps: each is one sweep."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import trials
from kiii_torch.analysis.chaos import lyapunov
from kiii_torch.analysis.sweeps import Values, checked, sweep
from kiii_torch.networks import KSet, State

REGIMES = ("damped", "periodic", "chaotic")
"""The names of the numbers in `RegimeMap.regimes`."""

INPUT = "input"
_MAX_STATES = 2**27  # Points times nodes: a 2000 x 2000 map of a four-channel KIII
_INTERVAL = 50.0  # In ms. Work done this often costs a fraction of the steps in between.
_KICK = (
    1e-3  # Enough to leave an unstable orbit within the warm-up, and too little for a stable one
)
_ROUNDING = 100  # A trace that varies by fewer units in the last digit is at rest.


class Bifurcation(NamedTuple):
    """The points of a bifurcation diagram.

    Attributes:
        name: What was varied.
        values: (points,): its value at each point.
        peaks: (points,): a local maximum of the trace or, if it has none, its last value.
    """

    name: str
    values: Tensor
    peaks: Tensor


class RegimeMap(NamedTuple):
    """The largest Lyapunov exponent on a grid.

    Attributes:
        axes: The values of the two things that were varied, by name.
        exponents: In 1/s, the median over the starts. [i, j] is for value i of the first axis and
            value j of the second.
        dead_band: Exponents within this of zero count as zero.
        per_start: The exponent from each start, on a third axis. Where they differ widely,
            attractors coexist. A map that you build from your own exponents needs none.
    """

    axes: dict[str, Tensor]
    exponents: Tensor
    dead_band: float
    per_start: Tensor | None = None

    @property
    def regimes(self) -> Tensor:
        """0 (damped) below the dead band, 1 (periodic) within it, and 2 (chaotic) above it."""
        return (self.exponents >= -self.dead_band).long() + (self.exponents > self.dead_band)


def _grid(
    net: KSet, pattern: Values, axes: dict[str, Values], wanted: int
) -> tuple[KSet, Tensor, dict[str, Tensor]]:
    """A sweep and a held input with a row for each point of a grid, and the grid's axes."""
    base = checked(net, "pattern", pattern)
    if base.numel() not in (1, net.channels):
        raise ValueError(f"pattern needs one value or {net.channels}, not {base.numel()}.")
    if len(axes) != wanted:
        raise ValueError(
            f"Vary exactly {wanted} of {INPUT} and the parameters, as in w_mg=[-3, -2, -1], not "
            f"{len(axes)}: {list(axes)}."
        )
    if net.rows > 1:
        raise ValueError("This network is a sweep already. Give one with a single set of values.")
    ticks = {name: checked(net, name, values).flatten() for name, values in axes.items()}
    points = math.prod(map(len, ticks.values()))
    arguments.whole("The number of points", points, 1, _MAX_STATES // net.system.nodes)
    grids = torch.meshgrid(*ticks.values(), indexing="ij")
    rows = {name: grid.flatten() for name, grid in zip(ticks, grids)}
    level = rows.pop(INPUT, base.new_zeros(points))
    return sweep(net, **rows), (level[:, None] + base).expand(-1, net.channels), ticks


def _settled_trace(
    net: KSet, inputs: Tensor, node: str, channel: int, warmup: int, duration: int, seed: int
) -> Tensor:
    """(batch, duration): one trace of each row, once it has reached an attractor.

    Channels with equal inputs can become equal to the last digit, and would then stay on their
    symmetric orbit even if it is unstable. So the state is pushed at intervals: a little in the
    first half of the warm-up, and in its last digit from then on.
    """
    state = trials.random_start(net, inputs, seed)
    direction, last_digit = (
        trials.normal(inputs, seed, (3,), *state.x.shape),
        torch.finfo(inputs.dtype).eps,
    )
    interval, parts = max(1, round(_INTERVAL / net.dt)), []

    def pushed(state: State, size: float) -> State:
        return state._replace(x=state.x + size * direction * (1 + state.x.abs()))

    for count, size in ((warmup // 2, _KICK), (warmup - warmup // 2, last_digit)):
        for frames in trials.pieces(count, interval):
            state = trials.advance(net, inputs, pushed(state, size), frames)
    for frames in trials.pieces(duration, interval):
        held = inputs[:, None].expand(-1, frames, -1)
        trace, state = net(held, pushed(state, last_digit), record=node)
        parts.append(trace[:, :, channel].clone())
    return torch.cat(parts, 1)


@torch.no_grad()
def bifurcation(
    net: KSet,
    /,
    *,
    pattern: Values = 0.0,
    node: str | None = None,
    channel: int = 0,
    duration: float = 500.0,
    warmup: float = 1500.0,
    seed: int = 0,
    **axis: Values,
) -> Bifurcation:
    """The peaks of one trace against one parameter, as in ``bifurcation(net, w_mg=values)``.

    Every value has its own random start, so attractors that coexist show as scattered branches.
    Small pushes take each run off any unstable orbit. Peaks are interpolated between frames, and
    come out sharper with a shorter ``dt``.

    Args:
        net: Any K-set.
        pattern: The held input: a number, or one for each channel.
        node: The node to watch. None is the network's output.
        channel: Its channel.
        duration: How long to watch, in ms.
        warmup: How long to run first.
        seed: Of the starts and the noise.
        **axis: The values of a parameter, or of ``input``, which is added to the pattern.
    """
    swept, inputs, ticks = _grid(net, pattern, axis, 1)
    [(name, values)] = ticks.items()
    node = node or net.wiring.output
    if node not in net.columns:
        raise ValueError(f"node must be one of {', '.join(net.columns)}, not {node!r}.")
    width = len(net.system.columns[node])
    channel = arguments.whole("channel", channel, 0, width - 1)
    recorded = trials.frames(net.dt, "duration", duration, least=3)
    trials.check_recording(len(values), recorded, width)
    warm = trials.frames(net.dt, "warmup", warmup, least=0)
    trace = _settled_trace(swept, inputs, node, channel, warm, recorded, seed)

    low, high = trace.aminmax(dim=1, keepdim=True)
    moving = high - low > _ROUNDING * torch.finfo(trace.dtype).eps * (1 + high.abs())
    rise, fall = trace[:, 1:-1] - trace[:, :-2], trace[:, 1:-1] - trace[:, 2:]
    row, frame = (moving & (rise > 0) & (fall >= 0)).nonzero(as_tuple=True)
    rise, fall = rise[row, frame], fall[row, frame]
    peaks = trace[row, frame + 1] + (rise - fall) ** 2 / (8 * (rise + fall))  # A parabola's top
    still = row.bincount(minlength=len(trace)) == 0
    return Bifurcation(
        name, torch.cat([values[row], values[still]]), torch.cat([peaks, trace[still, -1]])
    )


def regime_map(
    net: KSet,
    /,
    *,
    pattern: Values = 0.0,
    duration: float = 1200.0,
    warmup: float = 800.0,
    dead_band: float = 5.0,
    starts: int = 5,
    seed: int = 0,
    **axes: Values,
) -> RegimeMap:
    """Damped, periodic or chaotic, on a grid: ``regime_map(net, input=levels, w_mg=weights)``.

    Attractors can coexist, so each point's exponent is the median over several random starts.
    Only states are held in memory, never traces.

    Args:
        net: Any K-set.
        pattern: The held input: a number, or one for each channel.
        duration: How long to measure each exponent, in ms.
        warmup: How long to run first.
        dead_band: In 1/s. A periodic orbit's exponent is zero, but a short run measures a little
            more or less. The band also takes in tori, and fixed points that are barely stable.
        starts: How many runs each point gets. The cost is in proportion.
        seed: Of the starts and the noise.
        **axes: The values of two parameters, or of one and ``input``, which is added to the
            pattern.
    """
    dead_band = arguments.real("dead_band", dead_band, least=0)
    swept, inputs, ticks = _grid(net, pattern, axes, 2)
    per_start = lyapunov(
        swept,
        inputs,
        duration=duration,
        warmup=warmup,
        interval=_INTERVAL,
        starts=starts,
        per_start=True,
        seed=seed,
    ).unflatten(0, [len(values) for values in ticks.values()])
    return RegimeMap(ticks, per_start.median(2).values, dead_band, per_start)
