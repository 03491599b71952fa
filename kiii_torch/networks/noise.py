"""Receptor and central noise, as a pure function of key, frame and channel."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.backends.normal import GOLDEN, normal
from kiii_torch.networks.state import State


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Freeman's noise: rectified Gaussian on each receptor, and one Gaussian signal into E1.

    Each takes a new value every frame, whatever the frame's length. The defaults keep a KIII's
    resting activity alive with frames of 1 ms.

    Args:
        receptor: The SD of the Gaussian whose absolute value is added to each input.
        central: The SD of the central signal.
        central_mean: Its mean.
        seed: With a seed, every run from a new state has the same noise, and torch's generator is
            left alone. Without one, each new state draws its key from that generator.

    Example:
        >>> net, x = KIII(4, noise=Noise(seed=0)), torch.zeros(1, 50, 4)
        >>> torch.equal(net(x)[0], net(x)[0])
        True
    """

    receptor: float = 0.03
    central: float = 0.05
    central_mean: float = 0.2
    seed: int | None = None

    def __post_init__(self) -> None:
        arguments.real("receptor", self.receptor, least=0)
        arguments.real("central", self.central, least=0)
        arguments.real("central_mean", self.central_mean)
        if self.seed is not None:
            arguments.whole("seed", self.seed, 0, 2**64 - 1)

    def first_key(self, device: torch.device) -> Tensor | int:
        """The key of a new state's first row. The other rows count on from it."""
        if self.seed is None:
            return torch.randint(2**62, (), device=device)
        return int(self.seed) * GOLDEN % 2**64 >> 2

    def added_to(self, inputs: Tensor, state: State, frames: int) -> Tensor:
        """The inputs with their noise, and with the central signal as one more column."""
        width = inputs.shape[2] + 1
        deviates = normal(state.key, state.frame, frames, width).to(inputs.dtype)
        receptor, central = deviates.split_with_sizes([width - 1, 1], 2)
        central = central * self.central + self.central_mean
        return torch.cat([inputs + receptor.abs() * self.receptor, central], 2)
