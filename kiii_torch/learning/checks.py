"""Find the mistakes that would leave Hebbian learning without effect, and name their remedies."""

import torch
from torch import Tensor

from kiii_torch.networks import KSet


def check_network(net: KSet) -> None:
    """Raise an error unless the network has lateral weights that a factor can strengthen."""
    if not isinstance(net, KSet):
        raise TypeError(
            f"Hebbian learning needs the network itself, not a {type(net).__name__}. That of "
            "a KIIIFeatures is its .net, and that of a DistributedDataParallel its .module."
        )
    if not net.system.plastic:
        raise ValueError("Hebbian learning needs a network built with plastic=True.")
    if net.channels > 1 and not (net.uniform_lateral and net.dense_lateral().any()):
        weight = net.system.dense and net.system.dense.weight
        name = weight if isinstance(weight, str) else "plastic weight"
        raise ValueError(
            "Hebbian learning multiplies the lateral weights, up to a multiple of their untrained "
            f"value, so neither can be zero. Build a network with a nonzero {name}, such as 0.01."
        )


def check_amplitudes(net: KSet, amplitudes: Tensor) -> None:
    """Raise an error unless (batch, channels) amplitudes could have come from this network."""
    if amplitudes.shape[1] != net.channels or amplitudes.device != net.lateral.device:
        raise ValueError(
            f"The traces have {amplitudes.shape[1]} channels on {amplitudes.device}, and the "
            f"network {net.channels} on {net.lateral.device}. Pass the network's own output."
        )
    if not amplitudes.isfinite().all():
        raise ValueError("The traces have NaN or infinite values, so nothing was learned.")


def reinforcement(reinforced: bool | Tensor, amplitudes: Tensor) -> Tensor:
    """The reinforcement signal as a bool for each row of `amplitudes`."""
    signal, batch = torch.as_tensor(reinforced, device=amplitudes.device), len(amplitudes)
    if signal.shape not in ((), (batch,)) or not ((signal == 0) | (signal == 1)).all():
        raise ValueError(
            f"reinforced must be True or False, or {batch} of them, one a row, not {reinforced!r}."
        )
    return signal.bool().expand(batch)


def is_untrained(net: KSet) -> bool:
    """Whether all lateral weights are equal, so that they store no pattern."""
    diagonal = torch.eye(net.channels, dtype=torch.bool, device=net.lateral.device)
    return bool(((net.lateral == net.lateral[0, -1]) | diagonal).all())


def outcome(patterns: Tensor, active: Tensor) -> Tensor:
    """Three counts: the patterns, their inputs above zero, and those that formed an assembly.

    A pattern forms one if it activates two channels that have more than its mean input.
    """
    driven = patterns > patterns.float().mean(1, keepdim=True)
    formed = (active & driven).sum(1) > 1
    return torch.stack([torch.ones_like(formed).sum(), (patterns > 0).sum(), formed.sum()])


def no_assembly_message(bias: float, excited: bool) -> str:
    """Why nothing was learned, and what to do. `excited` is whether any input was above zero."""
    cause = (
        f"the response of no two of a pattern's channels exceeded {1 + bias:g} times the "
        "mean. Lower bias, or give"
        if excited
        else "no input is above 0. In the damped input range, -1 to 0, a pattern's channels "
        "respond less than the others. Give"
    )
    return (
        f"No pattern formed an assembly: {cause} a minority of the channels about 0.7, and the "
        "rest about -0.3. To apply the rule anyway, pass strict=False."
    )
