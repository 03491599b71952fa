"""What a network carries from one call to the next."""

from typing import NamedTuple

from torch import Tensor

from kiii_torch import torch_private


class State(NamedTuple):
    """The state of a batch. Every field has the batch first, so its rows can be picked or joined.

    Attributes:
        x: (batch, nodes): the state of every node. ``net.columns`` says where each one lies.
        v: (batch, nodes): dx/dt, per ms.
        key: (batch,) int64: the key of each row's noise.
        frame: (batch,) int64: how many frames each row has run.

    Example:
        >>> _, state = KIII(4)(torch.zeros(3, 10, 4))
        >>> first = State(*(field[:1] for field in state))
        >>> first.frame
        tensor([10])
    """

    x: Tensor
    v: Tensor
    key: Tensor
    frame: Tensor

    def detach(self) -> "State":
        """The same state, cut from the autograd graph, for truncated backpropagation."""
        return State(*(field.detach() for field in self))


torch_private.register_named_tuple(State, "kiii_torch.State")
