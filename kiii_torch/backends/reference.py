"""The reference back end: `equations`, integrated by torchdiffeq."""

from functools import partial

import torch
from torch import Tensor

from kiii_torch.backends.equations import StateFunction, rates, slope_function
from kiii_torch.backends.system import Run

FIXED_METHODS = ("rk4", "leapfrog", "euler", "midpoint", "heun2", "heun3")
ADAPTIVE_METHODS = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")


def _leapfrog(run: Run, slope: StateFunction) -> StateFunction:
    """The function from a frame of inputs and a state to the next state, by the leapfrog method.

    This is the drift-kick-drift form of the Stormer-Verlet method. The damping term takes the mean
    of the old and the new speed, so that the method is of second order with one Q a step.
    """
    h, (a, b) = run.system.step, rates(run.system, run.values)

    def advance(inputs: Tensor, state: Tensor) -> Tensor:
        x, v = state.unbind(1)
        for _ in range(run.system.substeps):
            x = x + h / 2 * v
            v = v + h * slope(inputs, torch.stack([x, v], 1))[:, 1] / (1 + h / 2 * (a + b))
            x = x + h / 2 * v
        return torch.stack([x, v], 1)

    return advance


def _torchdiffeq(run: Run, slope: StateFunction) -> StateFunction:
    """The same function, by one of torchdiffeq's methods."""
    from torchdiffeq import odeint

    system, like = run.system, run.state
    times = system.step * torch.arange(system.substeps + 1, device=like.device, dtype=like.dtype)
    solve = partial(odeint, method=run.method)
    if run.method in ADAPTIVE_METHODS:
        if like.is_mps:
            raise ValueError(
                f"method={run.method!r} needs float64, which the mps device does not have. Use a "
                "fixed-step method such as 'rk4', or the CPU."
            )
        tolerance = 1e-9 if like.dtype == torch.float64 else 1e-6
        # The default norm, a mean over the batch, would let calm samples hide another's error.
        options = {"norm": lambda error: error.abs().max(), "max_step": system.step}
        solve = partial(solve, rtol=tolerance, atol=tolerance, options=options)
        times = times[[0, -1]]
    return lambda inputs, state: solve(lambda _, y: slope(inputs, y), state, times)[-1]


def integrate(run: Run) -> tuple[Tensor, Tensor]:
    """The trace and the final state. Each frame is its own problem, so no step spans a jump."""
    state, (batch, count, _) = run.state, run.trace_shape
    solver = _leapfrog if run.method == "leapfrog" else _torchdiffeq
    advance = solver(run, slope_function(run.system, run.values, run.entries, run.indices))
    phases = 0 if run.phases is None else run.phases[:, None]
    # A row that no frame fills stays zero, and still belongs to the autograd graph.
    empty = run.inputs[:0].sum().expand(run.trace_shape)
    trace = list(empty.unbind(1))
    for index, frame in enumerate(run.inputs.expand(-1, run.frames, -1).unbind(1) if batch else ()):
        live = None if run.lengths is None else (index < run.lengths)[:, None]
        after = advance(frame if live is None else torch.where(live, frame, 0), state)
        state = after if live is None else torch.where(live[:, None], after, state)
        if run.phases is not None or (index + 1) % run.stride == 0:
            row = torch.cat([after[:, 0, span.start : span.stop] for span in run.recorded], 1)
            row, slot = row if live is None else torch.where(live, row, 0), index // run.stride
            due = torch.as_tensor((phases + index + 1) % run.stride == 0, device=row.device)
            trace[slot] = torch.where(due, row, trace[slot])
    return torch.stack(trace, 1) if count else empty, state
