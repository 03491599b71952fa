"""The reference back end: the equations in plain torch, integrated by torchdiffeq."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kiii_torch.backends.system import X_MAX, Run, System, scales
from kiii_torch.wiring import NOISE, RECEPTOR

FIXED_METHODS = ("rk4", "euler", "midpoint", "heun2", "heun3", "explicit_adams", "implicit_adams")
ADAPTIVE_METHODS = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")


def sigmoid(x: Tensor, q: Tensor | float) -> Tensor:
    """Freeman's asymmetric sigmoid, ``Q(x, q) = max(q (1 - exp(-(exp(x) - 1) / q)), -1)``."""
    return (-q * torch.expm1(-torch.expm1(x.clamp(max=X_MAX)) / q)).clamp(min=-1)


def vector_field(
    system: System, values: Tensor, dense: Tensor | None
) -> Callable[[Tensor, Tensor], Tensor]:
    """The function from a frame of inputs and a (batch, 2, nodes) state to the state's slope."""
    n, nodes = system.channels, system.wiring.nodes
    value = dict(zip(system.wiring.parameters, values.unbind(1)))
    one = torch.ones_like(values[:, 0])
    names = [node.name for node in nodes]
    k = sum(not node.central for node in nodes)
    local, central = names[:k], names[k:]

    def per_column(per_node: list[Tensor]) -> Tensor:
        table = torch.stack(per_node, 1)
        return torch.cat([table[:, :k].repeat_interleave(n, 1), table[:, k:]], 1)

    def matrix(targets: list[str], sources: list[str], wanted: Callable[[Any], bool]) -> Tensor:
        cells = [0 * one] * (len(targets) * len(sources))
        for term in filter(wanted, system.terms):
            weight = value[term.weight] if isinstance(term.weight, str) else term.weight * one
            cell = targets.index(term.target) * len(sources) + sources.index(term.source)
            cells[cell] = cells[cell] + weight * scales(n)[term.scale]
        return torch.stack(cells, 1).unflatten(1, (len(targets), len(sources)))

    a, b = (per_column([value[node.rates[i]] for node in nodes]) for i in (0, 1))
    q = per_column([value[node.q] if node.q else one for node in nodes])
    bare = per_column([one * (node.q is None) for node in nodes]) > 0
    product, total = a * b, a + b
    within = matrix(local, [*local, RECEPTOR], lambda t: t.target in local and not t.summed)
    across = matrix(
        names, [*local, RECEPTOR, *central, NOISE], lambda t: t.target in central or t.summed
    )

    def slope(inputs: Tensor, state: Tensor) -> Tensor:
        x, v = state.unbind(1)
        out = torch.where(bare, x, sigmoid(x, q))
        channels = torch.cat([out[:, : k * n], inputs[:, :n]], 1).unflatten(1, (k + 1, n))
        sums = torch.cat([channels.sum(2), out[:, k * n :], inputs[:, n:]], 1)
        shared = across[:, :, : sums.shape[1]] @ sums[:, :, None]
        drive = within @ channels + shared[:, :k]
        if system.dense and dense is not None:
            target, source = local.index(system.dense.target), local.index(system.dense.source)
            drive[:, target] += channels[:, source] @ dense.T
        drive = torch.cat([drive.flatten(1), shared[:, k:, 0]], 1)
        return torch.stack([v, product * (drive - x) - total * v], 1)

    return slope


def integrate(run: Run, method: str) -> tuple[Tensor, Tensor]:
    """The trace and the final state. Each frame is its own problem, so no step spans a jump."""
    from torchdiffeq import odeint

    system, state = run.system, run.state
    times = system.step * torch.arange(system.substeps + 1, device=state.device, dtype=state.dtype)
    solve = partial(odeint, method=method)
    if method in ADAPTIVE_METHODS:
        tolerance = 1e-9 if state.dtype == torch.float64 else 1e-6
        # The default norm, a mean over the batch, would let calm samples hide another's error.
        options = {"norm": lambda error: error.abs().max(), "max_step": system.step}
        solve = partial(solve, rtol=tolerance, atol=tolerance, options=options)
        times = times[[0, -1]]

    slope = vector_field(system, run.values, run.dense)
    frames = run.inputs.expand(-1, run.frames, -1).unbind(1) if state.shape[0] else ()
    trace = []
    for index, frame in enumerate(frames):
        live = None if run.lengths is None else (index < run.lengths)[:, None]
        held = frame if live is None else torch.where(live, frame, 0)
        after = solve(lambda _, y, held=held: slope(held, y), state, times)[-1]
        state = after if live is None else torch.where(live[:, None], after, state)
        if (index + 1) % run.stride == 0:
            row = torch.cat([after[:, 0, span.start : span.stop] for span in run.recorded], 1)
            trace.append(row if live is None else torch.where(live, row, 0))
    if not trace:  # An empty result, which still belongs to the autograd graph.
        return run.inputs[:0].sum().expand(run.trace_shape), state
    return torch.stack(trace, 1), state
