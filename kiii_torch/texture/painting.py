"""The work at each pixel: drive, sweeps and colour, in blocks that stay in the cache."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from kiii_torch.precision import full_precision, matmul
from kiii_torch.texture import palettes
from kiii_torch.texture.circuit import GROUPS, NODES, sweep

_LUMA = (0.299, 0.587, 0.114)
# Rows are padded to a multiple of this. Matrix products round their odd last columns differently,
# and the picture would then depend on the block size.
LANES = 16
_CPU_BLOCK = 2**15  # Pixels for each thread, up to 8. Fewer cost more in calls than they save.
_DEVICE_BLOCK = 2**20


class Plan(NamedTuple):
    """A window of one texture at one resolution, as the tensors that paint it."""

    rows: Tensor  # With `columns`, the factors of the drive.
    columns: Tensor
    influence: Tensor  # (6, 1), from the seed image. It is 0 but for the third M1 and P.
    grain: Tensor | None  # (2, 3, 1), from each receptor's grain to its M1 and P.
    keys: Tensor  # (3,), of the grain.
    layers: list[tuple[Tensor, Tensor]]
    inks: palettes.Inks
    tileable: bool


def _grey(planes: Tensor) -> Tensor:
    if len(planes) == 1:
        return planes[0]
    return _LUMA[0] * planes[0] + _LUMA[1] * planes[1] + _LUMA[2] * planes[2]


def _fade(count: int, first: int, last: int, like: Tensor) -> Tensor:
    """1/2 at both ends of an axis, falling to 0 an eighth of the way in."""
    index = torch.arange(first, last, dtype=like.dtype, device=like.device)
    return (0.5 - torch.minimum(index, count - 1 - index) * (4 / count)).clamp_(min=0)


def _signal(plan: Plan, seed: Tensor, first: int, last: int) -> Tensor:
    """Some rows of the seed, about mid-grey. For a tile, opposite edges fade into each other."""
    (height, width), dtype = seed.shape[1:], plan.rows.dtype
    grey = _grey(seed[:, first:last].to(dtype))
    if plan.tileable:
        opposite = _grey(seed[:, height - last : height - first].to(dtype)).flip(0)
        grey = grey + (opposite - grey) * _fade(height, first, last, grey)[:, None]
        grey = grey + (grey.flip(1) - grey) * _fade(width, 0, width, grey)
    padding = plan.columns.shape[1] - width
    return (torch.nn.functional.pad(grey, (0, padding)) if padding else grey)[:, None] - 0.5


def _inputs(
    plan: Plan, seed: Tensor, first: int, last: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """What rows `first` to `last - 1` need: their part of the drive, the seed and the grain."""
    uniform = None
    if plan.grain is not None:
        row = torch.full_like(plan.keys, first)
        normal = torch.ops.kiii_torch.normal(plan.keys, row, last - first, plan.columns.shape[1])
        uniform = (normal.transpose(0, 1)[:, None] * 0.5**0.5).erf_()
    return (
        plan.rows[:, first:last].transpose(0, 1).contiguous(),
        _signal(plan, seed, first, last),
        uniform,
    )


def _pixels(
    plan: Plan, rows: Tensor, signal: Tensor, uniform: Tensor | None, spare: Tensor | None = None
) -> Tensor:
    """(3, rows, padded width) of the picture. With no row number, it compiles to one shape."""
    if torch.compiler.is_compiling():  # The compiler plans its own memory.
        spare = None
    with full_precision(rows.device):  # Fewer digits cannot hold the phases.
        drive = matmul(rows, plan.columns.expand(len(rows), -1, -1))
        drive.addcmul_(plan.influence, signal)
        if plan.grain is not None and uniform is not None:
            drive.unflatten(1, (2, GROUPS)).addcmul_(plan.grain, uniform)
        rgb = palettes.colour(sweep(drive, plan.layers, spare), signal, plan.inks)
    return rgb.transpose(0, 1)


def paint(plan: Plan, seed: Tensor) -> Tensor:
    """The picture for a (channels, H, W) seed image, in one piece that gradients can follow."""
    return _pixels(plan, *_inputs(plan, seed, 0, seed.shape[1]))[:, :, : seed.shape[2]]


def paint_blocks(plan: Plan, seed: Tensor, out: Tensor, block: int | None) -> None:
    """Paint the whole picture into `out`, about `block` pixels at a time."""
    height, width = seed.shape[1], plan.columns.shape[1]
    threads = min(torch.get_num_threads(), 8)
    block = block or (_CPU_BLOCK * threads if seed.is_cpu else _DEVICE_BLOCK)
    # Blocks have one shape, so the last may overlap. A single row would round differently.
    blocks = math.ceil(height / max(2, block // width))
    step = math.ceil(height / blocks)
    spare = out.new_empty(2, step * len(NODES) * width)
    for first in (*range(0, height - step, step), height - step):
        pixels = _pixels(plan, *_inputs(plan, seed, first, first + step), spare)
        out[:, first : first + step] = pixels[:, :, : seed.shape[2]]
