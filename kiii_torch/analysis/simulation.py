"""The steps of a simulation that the analyses share: check its size, start it, and advance it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.features.inputs import floating
from kiii_torch.networks import KSet, State

MAX_FRAMES = 100_000_000
MAX_RECORDED = 250_000_000  # 1 GB of traces in float32
MAX_STARTS = 1000
_START_SD = 0.1


def frames(dt: float, name: str, duration: float, least: int = 1) -> int:
    """A time in ms as a whole number of frames, at least `least`."""
    return round(arguments.real(f"{name}, in ms,", duration, least * dt, MAX_FRAMES * dt) / dt)


def check_recording(rows: int, count: int, width: int) -> None:
    """Refuse traces that would be too large to hold."""
    if (size := rows * count * width) > MAX_RECORDED:
        raise ValueError(
            f"The traces would hold {size:,} values, and the limit is {MAX_RECORDED:,}. Record for "
            "less time, or with a longer dt, or make the run smaller."
        )


def template(net: KSet) -> Tensor:
    """A tensor with the dtype and the device of a network."""
    if not isinstance(net, KSet):
        raise TypeError(f"net must be a K-set, such as KIII(4), not {type(net).__name__}.")
    return net.value(net.wiring.parameters[0]).detach()


def constant_input(net: KSet, receptor_input: Tensor) -> Tensor:
    """Check a (batch, channels) input and convert its dtype. One row is repeated for a sweep."""
    like, inputs = template(net), floating(receptor_input).detach()
    if inputs.ndim != 2 or inputs.shape[1] != net.channels:
        raise ValueError(
            f"A constant input must have shape (batch, channels) with {net.channels} channels, not "
            f"{tuple(inputs.shape)}."
        )
    if net.rows > 1 and len(inputs) not in (1, net.rows):
        raise ValueError(f"This sweep has {net.rows} rows, but the input has {len(inputs)}.")
    if inputs.device != like.device:
        raise ValueError(f"The input is on {inputs.device} and the network on {like.device}.")
    if not inputs.isfinite().all():
        raise ValueError("The constant input has NaN or infinite values. Fill them in.")
    inputs = inputs.to(torch.promote_types(inputs.dtype, like.dtype))
    return inputs.expand(net.rows, -1) if net.rows > 1 else inputs


def take_rows(net: KSet, index: Tensor) -> KSet:
    """The rows of a sweep at `index`. A network that is not a sweep is returned as it is."""
    if net.rows == 1:
        return net
    taken = deepcopy(net)
    for name in net.wiring.parameters:
        tensor = getattr(taken, name)
        if net.rows_of(name) > 1:
            tensor.data = tensor.data[index]
    return taken


def normal(like: Tensor, seed: int, stream: tuple[int, ...], *shape: int) -> Tensor:
    """Normal deviates that depend neither on the device nor on how many rows follow."""
    generator = np.random.default_rng([arguments.whole("seed", seed, 0, 2**64 - 1), *stream])
    return torch.from_numpy(generator.standard_normal(shape, dtype=np.float32)).to(like)


def random_start(net: KSet, inputs: Tensor, seed: int, number: int = 0) -> State:
    """A state near zero for each row of `inputs`, with noise that is seeded too.

    From exactly zero, channels with equal inputs would stay equal for ever. Each `number` gives
    other states and other noise.
    """
    x = _START_SD * normal(inputs, seed, (0, number), len(inputs), net.system.nodes)
    key = torch.arange(len(inputs), device=x.device) + (number << 32)
    if net.noise is not None:
        noise = replace(net.noise, seed=(int(net.noise.seed or 0) + int(seed)) % 2**64)
        key = key + noise.first_key(x.device)
    return State(x, torch.zeros_like(x), key, torch.zeros_like(key))


def pieces(count: int, longest: int) -> Iterator[int]:
    """Lengths of at most `longest` that add up to `count`."""
    return (min(longest, count - done) for done in range(0, count, longest))


def advance(net: KSet, inputs: Tensor, state: State, count: int) -> State:
    """The state after `count` frames of a constant input. No trace is kept."""
    # Noise is made for a whole call at once, so a noisy run goes in pieces.
    piece = max(1, 2**24 // max(1, inputs.numel())) if net.noise else MAX_FRAMES
    for length in pieces(count, piece):
        state = net(inputs[:, None].expand(-1, length, -1), state, stride=length)[1]
    return state
