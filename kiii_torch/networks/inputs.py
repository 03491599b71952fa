"""Checks on the shapes of a K-set's input, state and lengths. The back ends check their values."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from kiii_torch import arguments
from kiii_torch.networks.state import State


def check_input(x: Tensor, channels: int, axes: tuple[str, ...]) -> None:
    """Raise an error unless `x` is a real tensor with these axes, the last of them `channels`."""
    ndim = len(axes)
    if isinstance(x, PackedSequence):
        raise TypeError(
            "A K-set takes a padded tensor and lengths=, as pad_packed_sequence(x, "
            "batch_first=True) gives them. BulbRNN takes a PackedSequence, as nn.LSTM does."
        )
    arguments.real_tensor(x)
    if x.ndim == ndim and x.shape[-1] == channels:
        return
    remedy = f"Give it {channels} channels, or build a network with as many as it has."
    if x.ndim == 2 and ndim == 3:
        remedy = "Add a batch axis with x[None], or hold static patterns with net.present(x)."
    elif x.ndim != ndim:
        remedy = "Sequences go to net(x), and a single pattern needs a batch axis: x[None]."
    elif x.shape[-2] == channels:
        remedy = "If its last two axes are swapped, use x.transpose(-1, -2)."
    raise ValueError(
        f"The input must have shape ({', '.join(axes)}) with {channels} channels, "
        f"not {tuple(x.shape)}. {remedy}"
    )


def checked_state(state: State, x: Tensor, nodes: int) -> State:
    """The state, or an error unless it fits the input and a network of so many nodes."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a State that a call returned, not {type(state).__name__}.")
    batch = x.shape[0]
    shapes = [(batch, nodes), (batch, nodes), (batch,), (batch,)]
    for name, field, shape in zip(State._fields, state, shapes):
        if field.shape != shape or field.device != x.device:
            raise ValueError(
                f"state.{name} has shape {tuple(field.shape)} on {field.device}, but this "
                f"network and batch need {shape} on {x.device}. Pass the state that this "
                "network returned for this batch, or None to start from rest."
            )
    return state


def checked_lengths(lengths: Tensor | Sequence[int], x: Tensor) -> Tensor:
    """The lengths as an int64 tensor, or an error unless there is one for each sample."""
    lengths = torch.as_tensor(lengths, device=x.device)
    whole = not (lengths.is_floating_point() or lengths.dtype == torch.bool) or x.shape[0] == 0
    if lengths.shape != x.shape[:1] or not whole:
        raise ValueError(
            f"lengths must be {x.shape[0]} whole numbers, one a sample, not {lengths.dtype} of "
            f"shape {tuple(lengths.shape)}."
        )
    return lengths.long()
