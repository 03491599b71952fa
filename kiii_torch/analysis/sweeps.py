"""Parameter sweeps: networks in which each row of the batch has its own parameter values."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.analysis import simulation
from kiii_torch.networks import KSet

Network = TypeVar("Network", bound=KSet)
Values = Tensor | Sequence[float] | float

_MAX_GRID_STATES = 2**27  # Points times nodes. This allows 2000 x 2000 points of a KIII(4).


def _as_tensor(net: KSet, name: str, values: Values, axes: int = 1) -> Tensor:
    """A copy of a number or of an array of numbers, with the network's dtype and device."""
    like = simulation.template(net)
    if isinstance(values, Tensor) and values.is_complex():
        raise TypeError(f"The values of {name} must be real, not {values.dtype}.")
    tensor = torch.as_tensor(values, dtype=like.dtype, device=like.device).detach().clone()
    if tensor.ndim > axes or not tensor.numel():
        raise ValueError(
            f"{name} needs one or more values along one axis, not the shape {tuple(tensor.shape)}. "
            "Flatten a grid."
        )
    if not tensor.isfinite().all():
        raise ValueError(f"The values of {name} must be finite in {like.dtype}.")
    return tensor


def _rows(net: KSet, name: str, given: Values) -> Tensor:
    """The values of one parameter, shaped as the network holds them."""
    if name not in net.per_channel:
        return _as_tensor(net, name, given).squeeze()
    tensor = _as_tensor(net, name, given, axes=2)
    if tensor.ndim < 2:
        tensor = tensor.reshape(-1, 1).repeat(1, net.channels)
    if tensor.shape[1] != net.channels:
        raise ValueError(
            f"{name} needs one value a row, or the shape (rows, {net.channels}), not "
            f"{tuple(tensor.shape)}."
        )
    return tensor.squeeze(0)


def sweep(net: Network, /, **values: Values) -> Network:
    """A copy of a network in which each batch row has its own parameter values.

    The copy runs on any back end, and takes batches with as many rows as there are values. To vary
    the input, no sweep is needed: give the rows of the input different values.

    Args:
        net: Any K-set. It can be a sweep already.
        **values: For each parameter, a value for every row, or one number for all rows. Row i
            gets value i of each list, so the lists must be equally long. All channels of a row
            get that value, but a per-channel parameter also takes a (rows, channels) tensor.

    Example:
        >>> swept = analysis.sweep(KIII(4), w_mg=torch.linspace(-3, -1, 50))
        >>> swept.present(torch.ones(50, 4), duration=100).shape
        torch.Size([50, 100, 4])
    """
    simulation.template(net)
    if "lateral" in values:
        raise ValueError("All rows share the matrix 'lateral'. Sweep the other parameters.")
    copy = deepcopy(net)
    for name, given in values.items():
        net.check_variable(name)
        tensor = _rows(net, name, given)
        net.wiring.check({name: tensor.min().item()})
        setattr(copy, name, nn.Parameter(tensor) if name in net.trainable else tensor)
        if not torch.equal(copy.value(name), tensor):
            raise ValueError(
                f"A trainable {name} is held in the range where the step is stable, and these "
                "values leave it. Lower max_step."
            )
    sizes = {name: copy.rows_of(name) for name in net.wiring.parameters}
    lengths = {name: size for name, size in sizes.items() if size > 1}
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"Swept parameters need equally many values, not {lengths}. For every combination, "
            "use the columns of torch.cartesian_prod."
        )
    return copy


def grid_sweep(
    net: KSet, pattern: Values, axes: dict[str, Values], dimensions: int
) -> tuple[KSet, Tensor, dict[str, Tensor]]:
    """A sweep and a constant input with a row for each point of a grid, and the grid's axes.

    Each axis is a parameter, or "input", whose values are added to `pattern` on every channel.
    """
    base = _as_tensor(net, "pattern", pattern)
    if base.numel() not in (1, net.channels):
        raise ValueError(f"pattern needs one value or {net.channels}, not {base.numel()}.")
    if len(axes) != dimensions:
        raise ValueError(
            f"Vary exactly {dimensions} of input and the parameters, as in w_mg=[-3, -2, -1], not "
            f"{len(axes)}: {list(axes)}."
        )
    if net.rows > 1:
        raise ValueError("This network is a sweep already. Give one with a single set of values.")
    ticks = {name: _as_tensor(net, name, values).flatten() for name, values in axes.items()}
    points = math.prod(map(len, ticks.values()))
    arguments.whole("The number of points", points, 1, _MAX_GRID_STATES // net.system.nodes)
    grids = torch.meshgrid(*ticks.values(), indexing="ij")
    rows = {name: grid.flatten() for name, grid in zip(ticks, grids)}
    level = rows.pop("input", base.new_zeros(points))
    return sweep(net, **rows), (level[:, None] + base).expand(-1, net.channels), ticks
