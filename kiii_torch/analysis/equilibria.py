"""Fixed points, by Newton's method, and the eigenvalues of the linearised network."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.backends.equations import slope_function
from kiii_torch.networks import KSet

_MAX_NODES = 2048
_JACOBIAN_ENTRIES = 2**21  # This many are in memory at once.
_START_LEVELS = (0.0, 4.0, 0.0, -2.0)  # These lie where Q is steep, and where it is flat.
_ITERATIONS, _HALVINGS, _TOLERANCE, _MIN_DISTANCE = 60, 8, 1e-10, 1e-5


class FixedPoints(NamedTuple):
    """The result of `fixed_points`, sorted by batch row and then with the most stable first.

    Attributes:
        row: The batch row of each point, as (points,). A row can have several points, or none.
        x: The states, as (points, nodes) in float64. ``net.columns`` says where each node lies.
        eigenvalues: Those of the Jacobian at each point, as (points, 2 * nodes) in 1/s, with the
            largest real part first. An imaginary part divided by 2 pi is a frequency in Hz.
    """

    row: Tensor
    x: Tensor
    eigenvalues: Tensor

    @property
    def stable(self) -> Tensor:
        """For each point, whether all of its eigenvalues have negative real parts."""
        return self.eigenvalues[:, 0].real < 0


class _Equations(NamedTuple):
    """The noiseless equations of some rows, in float64."""

    net: KSet
    values: Tensor
    inputs: Tensor

    def rows(self, index: Tensor) -> "_Equations":
        return _Equations(self.net, self.values[index], self.inputs[index])

    def derivative(self) -> Callable[[Tensor], Tensor]:
        """The function from (rows, 2, nodes) states to their time derivatives."""
        field = slope_function(
            self.net.system, self.values, *self.net.packed_matrices(torch.float64)
        )
        return lambda state: field(self.inputs, state)


def _at_rest(x: Tensor) -> Tensor:
    return torch.stack([x, torch.zeros_like(x)], 1)


def _jacobian(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The Jacobian of each row. Rows are independent, so their sum has all the derivatives."""
    return torch.func.jacrev(lambda x: function(x).sum(0))(x).transpose(0, 1)


def _newton(equations: _Equations, x: Tensor) -> tuple[Tensor, Tensor]:
    """Newton's method with step halving: each row's last iterate, and whether it converged."""
    x, active = x.clone(), torch.arange(len(x), device=x.device)
    found = torch.zeros_like(active, dtype=torch.bool)
    for _ in range(_ITERATIONS):
        derivative, here = equations.rows(active).derivative(), x[active]

        def residual(x: Tensor, derivative: Callable[[Tensor], Tensor] = derivative) -> Tensor:
            return derivative(_at_rest(x))[:, 1]

        error = residual(here)
        step = torch.linalg.solve_ex(_jacobian(residual, here), -error).result.nan_to_num(0, 0, 0)
        tries = torch.stack([here + step / 2**k for k in range(_HALVINGS)])
        errors, best = torch.vmap(residual)(tries).norm(dim=2).min(0)
        x[active] = tries.take_along_dim(best[None, :, None], 0)[0]
        found[active] = errors < _TOLERANCE * (1 + x[active].norm(dim=1))
        active = active[~found[active]]
        if not len(active):
            break
    return x, found


def _eigenvalues(equations: _Equations, x: Tensor) -> Tensor:
    derivative = equations.derivative()
    matrix = _jacobian(
        lambda s: derivative(s.unflatten(1, (2, -1))).flatten(1), _at_rest(x).flatten(1)
    )
    values = 1000 * torch.linalg.eigvals(matrix)
    return values.gather(1, values.real.argsort(dim=1, descending=True, stable=True))


def _starts(net: KSet, inputs: Tensor, starts: int, seed: int) -> Tensor:
    """Newton's first guesses, (batch, starts, nodes): a run's mean, zero, and random states."""
    state = simulation.advance(
        net, inputs, simulation.random_start(net, inputs, seed), round(500 / net.dt)
    )
    mean, samples = torch.zeros_like(state.x), 64
    for _ in range(samples):
        state = simulation.advance(net, inputs, state, max(1, round(3 / net.dt)))
        mean += state.x / samples
    spread = torch.linspace(0, 3, starts).to(mean)[:, None]
    level = mean.new_tensor(_START_LEVELS).repeat(starts)[:starts, None]
    x = level + spread * simulation.normal(mean, seed, (2,), starts, mean.shape[1])
    return torch.cat([mean[:, None], x[: starts - 1].expand(len(mean), -1, -1)], 1).double()


@torch.no_grad()
def fixed_points(
    net: KSet, receptor_input: Tensor, *, starts: int = 16, seed: int = 0
) -> FixedPoints:
    """The states at which a network stays under a constant input without noise, stable or not.

    Newton's method runs from the mean of a simulated trajectory, from zero, and from random
    states. Every point that is returned is a fixed point, but more starts may find more. The cost
    grows with the cube of the number of nodes, of which there can be 2,048. Apple's MPS has no
    float64, so for a network on it the work and the result are on the CPU.

    Args:
        net: Any K-set, which may be a `sweep`.
        receptor_input: The constant input, as (batch, channels). A sweep also takes a single row
            for all of its rows.
        starts: The number of starting states for each row.
        seed: The seed of the starting states.

    Example:
        >>> bistable = KI(params={"w_12": 2.0, "w_21": 2.0})
        >>> analysis.fixed_points(bistable, torch.zeros(1, 1)).stable
        tensor([ True,  True, False])
    """
    inputs = simulation.constant_input(net, receptor_input)
    if inputs.is_mps:
        net, inputs = deepcopy(net).cpu(), inputs.cpu()
    nodes = arguments.whole("For fixed points, the node count", net.system.nodes, 1, _MAX_NODES)
    starts = arguments.whole("starts", starts, 1, simulation.MAX_STARTS)
    if not len(inputs):
        raise ValueError("The input has no rows. Give at least one.")
    values = net.packed_values().double().expand(len(inputs), -1)
    equations, block = (
        _Equations(net, values, inputs.double()),
        max(1, _JACOBIAN_ENTRIES // nodes**2),
    )

    row = torch.arange(len(inputs), device=inputs.device).repeat_interleave(starts)
    x = _starts(net, inputs, starts, seed).flatten(0, 1)
    ends = [_newton(equations.rows(r), part) for r, part in zip(row.split(block), x.split(block))]
    x, found = (torch.cat(parts).unflatten(0, (-1, starts)) for parts in zip(*ends))
    same = torch.cdist(x, x, p=torch.inf) < _MIN_DISTANCE * (1 + x.norm(dim=2, keepdim=True))
    row, start = (found & ~(same & found[:, None]).tril(-1).any(2)).nonzero(as_tuple=True)
    x = x[row, start]
    if not len(x):
        return FixedPoints(row, x, x.new_empty((0, 2 * nodes), dtype=torch.complex128))

    parts = zip(row.split(block), x.split(block))
    eigenvalues = torch.cat([_eigenvalues(equations.rows(r), part) for r, part in parts])
    order = eigenvalues[:, 0].real.argsort()
    order = order[row[order].argsort(stable=True)]
    return FixedPoints(row[order], x[order], eigenvalues[order])
