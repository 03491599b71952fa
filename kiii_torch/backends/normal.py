"""Normal deviates as a pure function of key, frame and column: the op ``kiii_torch::normal``.

Each frame has a seed, which is a hash of its key and its number. A hash of that seed and a counter
gives 64 bits for four columns, and each 16 of them choose a quantile of the normal distribution.
"""

from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

GOLDEN = 0x9E3779B97F4A7C15 - 2**64
"""The step between counters, as a signed 64-bit integer."""

_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))
_WORDS_AT_ONCE = 2**24  # This bounds the temporary tensors.


def _hash(bits: Any) -> Any:
    """The SplitMix64 finaliser (Steele, Lea and Flood 2014), of a tensor or in a CPU kernel."""
    for shift, factor in _ROUNDS:
        bits = (bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))) * factor
    return bits


def _seed(key: Any, frame: Any) -> Any:
    return _hash(_hash(key + GOLDEN) + frame * GOLDEN)


def _word(seed: Any, index: Any) -> Any:
    return _hash(seed + (index + 1) * GOLDEN)


@cache
def _quantiles(device: torch.device) -> Tensor:
    levels = (torch.arange(2**16, dtype=torch.float64, device="cpu") + 0.5) / 2**16
    return torch.special.ndtri(levels).float().to(device)


def _normal(key: Tensor, start: Tensor, frames: int, width: int) -> Tensor:
    """(batch, frames, width) deviates, from each sample's frame `start` on, on any device."""
    device, words = key.device, (width + 3) // 4
    seeds = _seed(key[:, None], start[:, None] + torch.arange(frames, device=device)).view(-1, 1)
    normal = torch.empty(len(seeds), width, dtype=torch.float32, device=device)
    rows = max(1, _WORDS_AT_ONCE // words)
    for part, out in zip(seeds.split(rows), normal.split(rows)):
        bits = _word(part, torch.arange(words, device=device)).flatten().view(torch.uint16).long()
        out.copy_(_quantiles(device).gather(0, bits).view(len(part), 4 * words)[:, :width])
    return normal.view(len(key), frames, width)


@cache
def _cpu_kernel() -> Callable[[bytes, float], None]:
    from kiii_torch.backends.cpu.compiler import compile_function
    from kiii_torch.backends.cpu.simd import FLOAT32, INT, Array, Value, loop, minimum

    def emit(job: Array, _: Value) -> None:
        keys, starts, table, out = (Array(job[i], FLOAT32 if i > 1 else INT) for i in range(4))
        batch, frames, width = job[4], job[5], job[6]
        for sample in loop(batch):
            key, start = keys[sample], starts[sample]
            for frame in loop(frames):
                seed, row = _seed(key, start + frame), out + (sample * frames + frame) * width
                for column in loop(width, 0, 4):
                    bits = _word(seed, column >> 2)
                    for i in (3, 2, 1, 0):  # Any past the row's end go to its last column first.
                        row[minimum(column + i, width - 1)] = table[(bits >> 16 * i) & 0xFFFF]

    return compile_function(emit)


def _normal_on_cpu(key: Tensor, start: Tensor, frames: int, width: int) -> Tensor:
    """The same deviates from a compiled loop, which is several times as fast."""
    key, start = (tensor.long().contiguous() for tensor in torch.broadcast_tensors(key, start))
    out = _normal_shape(key, start, frames, width)
    addresses = [tensor.data_ptr() for tensor in (key, start, _quantiles(key.device), out)]
    _cpu_kernel()(array("q", [*addresses, *out.shape]).tobytes(), 0)
    return out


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
_library.impl("normal", _normal_on_cpu, "CPU")
torch.library.register_fake("kiii_torch::normal", _normal_shape, lib=_library)
torch.library.register_vmap("kiii_torch::normal", _normal_vmap, lib=_library)
normal = torch.ops.kiii_torch.normal.default
