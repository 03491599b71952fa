"""The equations of a K-set in plain torch."""

from collections.abc import Callable

import torch
from torch import Tensor

from kiii_torch.backends.system import X_MAX, Matrix, System, Term, scales
from kiii_torch.precision import matmul
from kiii_torch.wiring import NOISE, RECEPTOR, Node

StateFunction = Callable[[Tensor, Tensor], Tensor]
"""A function of a frame of inputs and a (batch, 2, nodes) state, which is shaped like the state."""


def sigmoid(x: Tensor, q: Tensor | float = 5.0) -> Tensor:
    """Freeman's asymmetric sigmoid Q, which turns a population's state into its firing rate.

    ``Q(x, q) = max(q (1 - exp(-(exp(x) - 1) / q)), -1)``. It is 0 with slope 1 at x = 0, is
    steepest at x = ln q, and runs from -1 to q.

    Args:
        x: The states, in a tensor of any shape.
        q: The greatest output. It must be positive, and can be a tensor that broadcasts with x.

    Example:
        >>> [round(y, 2) for y in sigmoid(torch.tensor([-5.0, 0.0, 1.0, 5.0])).tolist()]
        [-1.0, 0.0, 1.45, 5.0]
    """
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


def rates(system: System, values: Tensor) -> tuple[Tensor, Tensor]:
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


def slope_function(
    system: System, values: Tensor, entries: Tensor | None, indices: Tensor | None
) -> StateFunction:
    """The function from a frame of inputs and a (batch, 2, nodes) state to the state's slope.

    The tensors are those of a `Run`.
    """
    n, nodes = system.channels, system.wiring.nodes
    value, varied = _by_name(system, values)
    one = torch.ones_like(values[:, 0])
    names = [node.name for node in nodes]
    k = sum(not node.central for node in nodes)  # The nodes of one channel come first.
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

    a, b = rates(system, values)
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
