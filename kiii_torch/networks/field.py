"""The right-hand side of a K-set's differential equations, for use with other solvers."""

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.backends.equations import slope_function
from kiii_torch.networks.kset import KSet


def vector_field(net: KSet, x: Tensor, v: Tensor, receptor_input: Tensor) -> tuple[Tensor, Tensor]:
    """The time derivatives of a network's state, per ms and without noise.

    Every node obeys ``x' = v`` and ``v' = a b (drive - x) - (a + b) v``. Its drive is the sum, over
    the links into it, of the link's weight times the source's output, which is `sigmoid` of the
    source's x. The result is differentiable to any order.

    Args:
        net: Any K-set. It gives the wiring and the parameters.
        x: (batch, nodes): the state of every node. ``net.columns`` says where each one lies.
        v: (batch, nodes): dx/dt.
        receptor_input: (batch, channels): the input at this moment.

    Returns:
        dx/dt and dv/dt, each (batch, nodes).

    Example:
        >>> rest = torch.zeros(1, 1)
        >>> dx, dv = vector_field(K0(), rest, rest, torch.ones(1, 1))
        >>> round(dv.item(), 4)  # This is a b.
        0.1584
    """
    for tensor in (x, v, receptor_input):
        arguments.real_tensor(tensor)
    batch, nodes = x.shape[:1], net.system.nodes
    given = x.shape, v.shape, receptor_input.shape
    if given != ((*batch, nodes), (*batch, nodes), (*batch, net.channels)):
        raise ValueError(
            f"x and v must be (batch, {nodes}) and the input (batch, {net.channels}), not "
            f"{', '.join(str(tuple(shape)) for shape in given)}."
        )
    values = net.packed_values()
    dtype = torch.promote_types(x.dtype, values.dtype)
    slope = slope_function(net.system, values.to(dtype), *net.packed_matrices(dtype))
    dx, dv = slope(receptor_input.to(dtype), torch.stack([x, v], 1).to(dtype)).unbind(1)
    return dx, dv
