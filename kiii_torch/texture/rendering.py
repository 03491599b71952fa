"""The work at each pixel: drive, updates and colour, in blocks that stay in the cache."""

import math
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from kiii_torch.precision import full_precision, matmul
from kiii_torch.texture.inputs import SeedRows, luma
from kiii_torch.texture.nodes import GROUPS, NODES, m1_outputs
from kiii_torch.texture.palettes import blend_levels, to_colours, to_levels
from kiii_torch.texture.plans import RenderPlan

_CPU_BLOCK = 2**15  # Pixels for each thread, up to 8. Fewer cost more in calls than they save.
_DEVICE_BLOCK = 2**20

_Inputs = tuple[Tensor, Tensor | None]


def eager(function: Callable[..., Any], recursive: bool = True) -> Callable[..., Any]:
    """`torch.compiler.disable`, without importing the compiler for those who never compile."""

    @wraps(function)
    def wrapper(*args: Any) -> Any:
        compiling = torch.compiler.is_compiling()
        return (torch.compiler.disable(function, recursive) if compiling else function)(*args)

    return wrapper


def _edge_weights(count: int, first: int, last: int, like: Tensor) -> Tensor:
    """1/2 at both ends of an axis, falling to 0 an eighth of the way in."""
    index = torch.arange(first, last, dtype=like.dtype, device=like.device)
    return (0.5 - torch.minimum(index, count - 1 - index) * (4 / count)).clamp_(min=0)


@eager
def _block_inputs(
    plan: RenderPlan, image: SeedRows, first: int, last: int
) -> tuple[Tensor, _Inputs, _Inputs | None]:
    """These rows of the seed image less 1/2, and their inputs for the one or two textures."""
    (_, height, width), like = image.shape, plan.grey_gains
    grey = luma(image[:, first:last].to(like))
    if plan.tileable:
        opposite = luma(image[:, height - last : height - first].to(like)).flip(0)
        grey = grey + (opposite - grey) * _edge_weights(height, first, last, grey)[:, None]
        grey = grey + (grey.flip(1) - grey) * _edge_weights(width, 0, width, grey)
    if plan.width > width:
        grey = torch.nn.functional.pad(grey, (0, plan.width - width))
    others = plan.towards[0].inputs(first, last) if plan.towards else None
    return grey[:, None] - 0.5, plan.inputs(first, last), others


def _levels(plan: RenderPlan, signal: Tensor, inputs: _Inputs, spare: Tensor | None) -> Tensor:
    drive, grain = inputs
    if plan.columns is not None:
        drive = matmul(drive, plan.columns.expand(len(drive), -1, -1))
    drive.addcmul_(plan.grey_gains, signal)
    if grain is not None:
        drive.unflatten(1, (2, GROUPS)).addcmul_(plan.grain_gains, grain[:, None])
    if plan.phase is not None:
        drive.add_(plan.phase)
    return to_levels(m1_outputs(drive, plan.layers, spare), plan.colouring)


def _pixels(
    plan: RenderPlan,
    signal: Tensor,
    inputs: _Inputs,
    others: _Inputs | None,
    spare: Tensor | None = None,
) -> Tensor:
    """(3, rows, padded width) of the picture. It takes no row number, so it compiles only once."""
    if torch.compiler.is_compiling():  # The compiler plans its own memory.
        spare = None
    with full_precision(signal.device):  # Fewer digits cannot hold the phases.
        levels, colouring = _levels(plan, signal, inputs, spare), plan.colouring
        if plan.towards is not None and others is not None:
            other, share = plan.towards
            pair = levels, _levels(other, signal, others, spare)
            levels, colouring = blend_levels(pair, (colouring, other.colouring), share)
        return to_colours(levels, signal, colouring).transpose(0, 1)


def render(plan: RenderPlan, image: Tensor) -> Tensor:
    """The picture for a (channels, H, W) seed image, in one piece that gradients can follow."""
    return _pixels(plan, *_block_inputs(plan, image, 0, image.shape[1]))[:, :, : image.shape[2]]


def render_strips(plan: RenderPlan, image: SeedRows, block: int | None) -> Iterator[Tensor]:
    """The picture from top to bottom, as (3, rows, W) strips of about `block` pixels."""
    _, height, width = image.shape
    threads = min(torch.get_num_threads(), 8)
    block = block or (_CPU_BLOCK * threads if plan.grey_gains.is_cpu else _DEVICE_BLOCK)
    # Blocks have one shape, so the last may overlap. A single row would round differently.
    rows = math.ceil(height / math.ceil(height / max(2, block // plan.width)))
    spare = plan.grey_gains.new_empty(2, rows * len(NODES) * plan.width)
    for top in range(0, height, rows):
        first = min(top, height - rows)
        signal, inputs, others = _block_inputs(plan, image, first, first + rows)
        yield _pixels(plan, signal, inputs, others, spare)[:, top - first :, :width]


def render_into(out: Tensor, plan: RenderPlan, image: Tensor, block: int | None) -> None:
    """Fill the (3, H, W) tensor `out` with the picture, about `block` pixels at a time."""
    top = 0
    for strip in render_strips(plan, image, block):
        out[:, top : top + strip.shape[1]] = strip
        top += strip.shape[1]
