"""Closed loops in which one texture flows, or several morph into each other.

A texture keeps its weights, zoom and colours throughout. Only the phases of its waves advance,
which keeps a tile seamless. A position on the loop runs from 0 to the number of textures, and each
whole position shows one of them just as it is in a still image.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.texture.inputs import SeedRows, Window
from kiii_torch.texture.nodes import DRIVEN, RECEPTOR
from kiii_torch.texture.plans import RenderPlan, plan_texture
from kiii_torch.texture.rendering import render
from kiii_torch.texture.series import Texture, parameters_of

if TYPE_CHECKING:
    from kiii_torch.texture.generator import TextureGenerator

MAX_FRAMES, MAX_TEXTURES = 100_000, 1000
_MORPH_CYCLES = 0.4  # How far the waves travel between one texture of a morph and the next.
# The speed of the change is measured on a small preview, at some steps from each texture to the
# next. The preview has a prime side, or its pixels would repeat in a mirrored texture.
_PREVIEW_SIDE, _PREVIEW_STEPS = 37, 64


def _cycles(settings: "TextureGenerator", texture: Texture) -> np.ndarray:
    """For each driven node, -1, 0 or 1: how many cycles its wave travels in one loop.

    This is a shift of x and y, rounded to whole cycles so that the loop closes. The smooth noise
    stays in place, so the pattern changes its shape as it travels.
    """
    gains = parameters_of(settings, texture.variables)[:DRIVEN]
    shifts = gains * np.where(texture.keys % 2, 1, -1)[RECEPTOR] * (RECEPTOR < 2)
    return np.sign(shifts) * (np.abs(shifts) >= np.abs(shifts).max() / 3)


def _plans_at(
    settings: "TextureGenerator",
    textures: Sequence[Texture],
    window: Window,
    size: Sequence[int],
    like: Tensor,
    positions: np.ndarray,
) -> Iterator[RenderPlan]:
    """The plan at each of some rising positions on the loop."""

    @lru_cache(maxsize=2)
    def still(index: int) -> tuple[RenderPlan, Tensor]:
        plan = plan_texture(settings, textures[index], window, size, like)
        return plan, plan.grey_gains.new_tensor(_cycles(settings, textures[index])[:, None])

    def flowed(index: int, cycles: float) -> RenderPlan:
        plan, directions = still(index % len(textures))
        return plan._replace(phase=2 * math.pi * cycles * directions)

    for position in positions:
        index, part = int(position), float(position % 1)
        if len(textures) == 1 or not part:
            yield flowed(index, part)
        else:
            leaving = flowed(index, _MORPH_CYCLES * part)
            arriving = flowed(index + 1, _MORPH_CYCLES * (part - 1))
            yield leaving._replace(towards=(arriving, part**2 * (3 - 2 * part)))


def _respaced(positions: np.ndarray, pictures: Iterable[Tensor], steps: int) -> np.ndarray:
    """Positions from 0 to the end of the loop, in this many steps that change the picture equally.

    `pictures` are those at the old `positions`. Every whole position is among the new ones.
    """
    changes = ((after - before).abs() for before, after in pairwise(pictures))
    # The mean alone would overlook a few pixels that change a lot. The constant keeps the
    # distances rising where nothing moves.
    lengths = (float(change.mean() + change.square().mean().sqrt()) + 1e-7 for change in changes)
    distances, whole = np.cumsum([0, *lengths]), np.arange(positions[-1] + 1)
    at_textures = np.interp(whole, positions, distances)

    # Each texture gets the step that is nearest to it, unless the texture before it has that one.
    spare_steps = np.round(steps * at_textures / distances[-1]) - whole
    key_steps = np.maximum.accumulate(spare_steps).clip(max=steps - whole[-1]) + whole
    return np.interp(np.interp(np.arange(steps + 1), key_steps, at_textures), distances, positions)


def _preview_pixels(side: int) -> list[int]:
    count = min(side, _PREVIEW_SIDE)
    return [int((index + 0.5) * side / count) for index in range(count)]


def loop_plans(
    settings: "TextureGenerator",
    textures: Sequence[Texture],
    window: Window,
    image: SeedRows,
    like: Tensor,
    frames: int,
) -> Iterator[RenderPlan]:
    """The plan of each frame of a loop through the textures, for a (channels, H, W) seed image."""
    rows, columns = (_preview_pixels(side) for side in image.shape[1:])
    preview = torch.cat([image[:, row : row + 1][:, :, columns] for row in rows], 1)
    preview = preview.to("cpu", like.dtype)
    positions = np.arange(len(textures) * _PREVIEW_STEPS + 1) / _PREVIEW_STEPS
    for steps in (2 * len(textures) * _PREVIEW_STEPS, frames):  # The first finds sudden changes.
        plans = _plans_at(settings, textures, window, preview.shape[1:], preview, positions)
        positions = _respaced(positions, (render(plan, preview) for plan in plans), steps)
    return _plans_at(settings, textures, window, image.shape[1:], like, positions[:-1])


def check_loop(settings: "TextureGenerator", frames: int, count: int) -> None:
    """Raise an error unless a loop of `frames` frames can pass through `count` textures."""
    if settings.as_printed:
        raise ValueError("The model as printed changes abruptly, so it cannot be animated.")
    arguments.whole("frames", frames, 1, MAX_FRAMES)
    if arguments.whole("The count of textures in a loop", count, 1, MAX_TEXTURES) > frames:
        raise ValueError(f"A loop through {count} textures needs at least {count} frames.")
