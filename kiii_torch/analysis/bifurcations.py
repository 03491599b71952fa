"""Bifurcation diagrams: the peaks of a trace, against a parameter or the input."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.analysis.sweeps import Values, grid_sweep
from kiii_torch.networks import KSet, State

_INTERVAL = 50.0  # The time between two perturbations, in ms
# This is enough to leave an unstable orbit within the warm-up, and too little for a stable one.
_WARMUP_PERTURBATION = 1e-3
_CONSTANT_ULPS = 100  # A trace that varies by fewer units in the last place counts as constant.


class Bifurcation(NamedTuple):
    """The result of `bifurcation`: the points of a bifurcation diagram.

    Attributes:
        name: The name of the parameter that was varied, or "input".
        values: The parameter's value at each point, as (points,).
        peaks: The height of each point, as (points,). It is a local maximum of the trace, or the
            last value of a trace that has none.
    """

    name: str
    values: Tensor
    peaks: Tensor


def _settled_trace(
    net: KSet, inputs: Tensor, node: str, channel: int, warmup: int, duration: int, seed: int
) -> Tensor:
    """One trace of each row after it has reached an attractor, as (batch, duration).

    Channels with equal inputs can become exactly equal, and would then stay on their symmetric
    orbit even if it is unstable. So the state is perturbed at intervals: by a thousandth in the
    first half of the warm-up, and in its last digit from then on.
    """
    state = simulation.random_start(net, inputs, seed)
    direction = simulation.normal(inputs, seed, (3,), *state.x.shape)
    eps, interval, parts = torch.finfo(inputs.dtype).eps, max(1, round(_INTERVAL / net.dt)), []

    def perturbed(state: State, size: float) -> State:
        return state._replace(x=state.x + size * direction * (1 + state.x.abs()))

    for count, size in ((warmup // 2, _WARMUP_PERTURBATION), (warmup - warmup // 2, eps)):
        for frames in simulation.pieces(count, interval):
            state = simulation.advance(net, inputs, perturbed(state, size), frames)
    for frames in simulation.pieces(duration, interval):
        constant = inputs[:, None].expand(-1, frames, -1)
        trace, state = net(constant, perturbed(state, eps), record=node)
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
    """A bifurcation diagram: the local maxima of one trace, at each value of one parameter.

    Every value has its own random start, so attractors that coexist show as scattered branches.
    Small perturbations keep the runs off unstable orbits. Peaks are interpolated between frames,
    and are more exact with a shorter ``dt``.

    Args:
        net: Any K-set.
        pattern: The constant input: one number, or one for each channel.
        node: The name of the node to record. None is the network's output.
        channel: The channel of that node to record.
        duration: The recorded time, in ms.
        warmup: The time before the recording, in ms.
        seed: The seed of the starting states and of the noise.
        **axis: The values of one parameter, or of ``input``, a level that is added to `pattern`
            on every channel.

    Example:
        >>> name, values, peaks = analysis.bifurcation(KIII(4), input=[-0.5, 3.0])
        >>> len(peaks[values == -0.5]), len(peaks[values == 3.0]) > 10  # At rest, and oscillating
        (1, True)
    """
    swept, inputs, ticks = grid_sweep(net, pattern, axis, 1)
    [(name, values)] = ticks.items()
    node = node or net.wiring.output
    if node not in net.columns:
        raise ValueError(f"node must be one of {', '.join(net.columns)}, not {node!r}.")
    width = len(net.system.columns[node])
    channel = arguments.whole("channel", channel, 0, width - 1)
    recorded = simulation.frames(net.dt, "duration", duration, least=3)
    simulation.check_recording(len(values), recorded, width)
    warm = simulation.frames(net.dt, "warmup", warmup, least=0)
    trace = _settled_trace(swept, inputs, node, channel, warm, recorded, seed)

    low, high = trace.aminmax(dim=1, keepdim=True)
    moving = high - low > _CONSTANT_ULPS * torch.finfo(trace.dtype).eps * (1 + high.abs())
    rise, fall = trace[:, 1:-1] - trace[:, :-2], trace[:, 1:-1] - trace[:, 2:]
    row, frame = (moving & (rise > 0) & (fall >= 0)).nonzero(as_tuple=True)
    rise, fall = rise[row, frame], fall[row, frame]
    # The peak is the vertex of the parabola through the highest frame and its two neighbours.
    peaks = trace[row, frame + 1] + (rise - fall) ** 2 / (8 * (rise + fall))
    still = row.bincount(minlength=len(trace)) == 0
    return Bifurcation(
        name, torch.cat([values[row], values[still]]), torch.cat([peaks, trace[still, -1]])
    )
