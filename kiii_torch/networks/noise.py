"""Receptor and central noise, as a pure function of key, frame and channel."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.networks.state import State

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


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
        return int(self.seed) * _GOLDEN % 2**64 >> 2

    def added_to(self, inputs: Tensor, state: State, frames: int) -> Tensor:
        """The inputs with their noise, and with the central signal as one more column."""
        width = inputs.shape[2] + 1
        normal = torch.ops.kiii_torch.normal(state.key, state.frame, frames, width).to(inputs.dtype)
        receptor, central = normal.split([width - 1, 1], 2)
        central = central * self.central + self.central_mean
        return torch.cat([inputs + receptor.abs() * self.receptor, central], 2)


def _scramble(bits: Tensor) -> Tensor:
    """The SplitMix64 finaliser (Steele, Lea and Flood 2014), in place."""
    for shift, factor in _ROUNDS:
        bits.bitwise_xor_((bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    return bits


@cache
def _quantiles(device: torch.device) -> Tensor:
    levels = (torch.arange(2**16, dtype=torch.float64, device="cpu") + 0.5) / 2**16
    return torch.special.ndtri(levels).float().to(device)


def _normal(key: Tensor, start: Tensor, frames: int, width: int) -> Tensor:
    """(batch, frames, width) normal deviates. Each is 16 bits of a hash, looked up in a table."""
    device, words = key.device, (width + 3) // 4
    counts = torch.arange(frames, device=device) * _GOLDEN
    seeds = ((_scramble(key + _GOLDEN) + start * _GOLDEN)[:, None] + counts).view(-1, 1)
    offsets = torch.arange(1, words + 1, device=device) * _GOLDEN
    normal = torch.empty(len(seeds), width, dtype=torch.float32, device=device)
    rows = max(1, (2**17 if device.type == "cpu" else 2**24) // words)  # Stay in the cache.
    for first in range(0, len(seeds), rows):
        part, out = seeds[first : first + rows], normal[first : first + rows]
        bits = _scramble(_scramble(part) + offsets).flatten().view(torch.uint16).long()
        deviates = _quantiles(device).gather(0, bits)
        out.copy_(deviates.view(len(part), 4 * words)[:, :width])
    return normal.view(len(key), frames, width)


def _normal_shape(key: Tensor, start: Tensor, frames: int, width: int) -> Tensor:
    return key.new_empty((key.shape[0], frames, width), dtype=torch.float32)


def _normal_vmap(info: Any, axes: Any, key: Tensor, start: Tensor, *sizes: int) -> Any:
    moved = (t if axis is None else t.movedim(axis, 0) for t, axis in zip((key, start), axes))
    key, start = torch.broadcast_tensors(*moved)
    return torch.ops.kiii_torch.normal(key.flatten(), start.flatten(), *sizes).unflatten(
        0, key.shape
    ), 0


# An op, because compiled code need not wrap around on integer overflow.
_library = torch.library.Library("kiii_torch", "FRAGMENT")
_library.define("normal(Tensor key, Tensor start, SymInt frames, SymInt width) -> Tensor")
_library.impl("normal", _normal, "CompositeExplicitAutograd")
torch.library.register_fake("kiii_torch::normal", _normal_shape, lib=_library)
torch.library.register_vmap("kiii_torch::normal", _normal_vmap, lib=_library)
