"""The reference back end: the equations in plain torch, integrated by torchdiffeq."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kiii_torch.backends.system import X_MAX, Matrix, Run, System, Term, scales
from kiii_torch.precision import matmul
from kiii_torch.wiring import NOISE, RECEPTOR, Node

FIXED_METHODS = ("rk4", "leapfrog", "euler", "midpoint", "heun2", "heun3")
ADAPTIVE_METHODS = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")

StateFunction = Callable[[Tensor, Tensor], Tensor]
"""A function of a frame of inputs and a (batch, 2, nodes) state, which is shaped like the state."""


def sigmoid(x: Tensor, q: Tensor | float) -> Tensor:
    """Freeman's asymmetric sigmoid, ``Q(x, q) = max(q (1 - exp(-(exp(x) - 1) / q)), -1)``."""
    exponent = -torch.expm1(x.clamp(max=X_MAX)) / q
    return (-q * torch.expm1(exponent.clamp(max=40))).clamp(min=-1)  # A small q would overflow.


def _by_name(system: System, values: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each parameter's shared value, (rows,), and the per-channel ones, (rows, channels)."""
    names = system.wiring.parameters
    varied = values[:, len(names) :].unflatten(1, (len(system.per_channel), system.channels))
    return dict(zip(names, values.unbind(1))), dict(zip(system.per_channel, varied.unbind(1)))


def _by_column(system: System, values: Tensor, pick: Callable[[Node], str | None]) -> Tensor:
    """(rows, nodes): the parameter that `pick` names for each column of a state, or else 1."""
    shared, varied = _by_name(system, values)
    parts = []
    for node in system.wiring.nodes:
        name, width = pick(node), len(system.columns[node.name])
        if name in varied and not node.central:
            parts.append(varied[name])
        else:
            value = shared[name] if name else torch.ones_like(values[:, 0])
            parts.append(value[:, None].expand(-1, width))
    return torch.cat(parts, 1)


def _rates(system: System, values: Tensor) -> tuple[Tensor, Tensor]:
    """The rates a and b of each column of a state."""
    return (
        _by_column(system, values, lambda node: node.rates[0]),
        _by_column(system, values, lambda node: node.rates[1]),
    )


def _product(matrix: Matrix, entries: Tensor, indices: Tensor | None, sent: Tensor) -> Tensor:
    """A matrix times each row of `sent`, which is (batch, channels)."""
    weights, n = entries[matrix.entries], sent.shape[1]
    if matrix.indices is None or indices is None:
        return matmul(sent, weights.view(n, n).T)
    rows, columns = indices[:, matrix.indices].long()
    return torch.zeros_like(sent).index_add(1, rows, weights * sent.index_select(1, columns))


def vector_field(
    system: System, values: Tensor, entries: Tensor | None, indices: Tensor | None
) -> StateFunction:
    """The function from a frame of inputs and a (batch, 2, nodes) state to the state's slope."""
    n, nodes = system.channels, system.wiring.nodes
    value, varied = _by_name(system, values)
    one = torch.ones_like(values[:, 0])
    names = [node.name for node in nodes]
    k = sum(not node.central for node in nodes)
    local, central = names[:k], names[k:]
    senders = [*local, RECEPTOR, *central, NOISE]

    def weight_of(term: Term) -> Tensor:
        """(rows, 1), or (rows, channels) for a per-channel term."""
        if term.per_channel:
            return varied[str(term.weight)] * scales(n)[term.scale]
        weight = value[term.weight] if isinstance(term.weight, str) else term.weight * one
        return weight[:, None] * scales(n)[term.scale]

    # Most terms are gathered into two small matrices over the nodes. These are added one by one.
    separate = {t: weight_of(t) for t in system.terms if t.per_channel or t.matrix is not None}

    def matrix(targets: list[str], sources: list[str], wanted: Callable[[Term], bool]) -> Tensor:
        cells = [0 * one] * (len(targets) * len(sources))
        for term in system.terms:
            if wanted(term) and term not in separate:
                cell = targets.index(term.target) * len(sources) + sources.index(term.source)
                cells[cell] = cells[cell] + weight_of(term)[:, 0]
        return torch.stack(cells, 1).unflatten(1, (len(targets), len(sources)))

    a, b = _rates(system, values)
    q = _by_column(system, values, lambda node: node.q)
    bare = [node.q is None for node in nodes for _ in system.columns[node.name]]
    is_bare = torch.tensor(bare, device=values.device)
    product, total = a * b, a + b
    within = matrix(local, senders[: k + 1], lambda t: t.target in local and not t.summed)
    across = matrix(names, senders, lambda t: t.target in central or t.summed)

    def slope(inputs: Tensor, state: Tensor) -> Tensor:
        x, v = state.unbind(1)
        out = torch.where(is_bare, x, sigmoid(x, q))
        channels = torch.cat([out[:, : k * n], inputs[:, :n]], 1).unflatten(1, (k + 1, n))
        noise = inputs[:, n:] if inputs.shape[1] > n else torch.zeros_like(inputs[:, :1])
        sums = torch.cat([channels.sum(2), out[:, k * n :], noise], 1)[:, :, None]
        shared = matmul(across, sums)
        drive = matmul(within, channels) + shared[:, :k]
        for term in filter(separate.__contains__, system.terms):
            sent = (sums if term.summed else channels)[:, senders.index(term.source)]
            if term.matrix is not None and entries is not None:
                sent = _product(system.matrices[term.matrix], entries, indices, sent)
            drive[:, local.index(term.target)] += separate[term] * sent
        drive = torch.cat([drive.flatten(1), shared[:, k:, 0]], 1)
        return torch.stack([v, product * (drive - x) - total * v], 1)

    return slope


def _leapfrog(run: Run, slope: StateFunction) -> StateFunction:
    """The function from a frame of inputs and a state to the next state, by the leapfrog method.

    This is the drift-kick-drift form of the Stormer-Verlet method. The damping term takes the mean
    of the old and the new speed, so that the method is of second order with one Q a step.
    """
    h, (a, b) = run.system.step, _rates(run.system, run.values)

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
    advance = solver(run, vector_field(run.system, run.values, run.entries, run.indices))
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
