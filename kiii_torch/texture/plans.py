"""Turning a texture, a window and a resolution into the tensors that render them."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch.texture.calibration import OutputSample
from kiii_torch.texture.grain import grain_rows
from kiii_torch.texture.inputs import Window
from kiii_torch.texture.nodes import GROUPS, sine_network
from kiii_torch.texture.palettes import Colouring, fit_colouring
from kiii_torch.texture.receptors import drive_factors, rotated_drive
from kiii_torch.texture.series import Texture, parameters_of

if TYPE_CHECKING:
    from kiii_torch.texture.generator import TextureGenerator

# Rows are padded to a multiple of this. Matrix products round their odd last columns differently,
# and the picture would then depend on the block size.
_LANES = 16


class RenderPlan(NamedTuple):
    """A window of one texture at one resolution.

    Attributes:
        width: The number of pixels in a row, with padding.
        inputs: For a first and a last row, their part of the drive and their grain.
        columns: The matrix by which that part is multiplied, or None if it is the whole drive.
        grey_gains: (6, 1), from the seed image to the driven nodes.
        grain_gains: (2, 3, 1), from each receptor's grain to its M1 and P.
        layers: The bias and matrix of each update after the first.
        colouring: From M1 to colour.
        tileable: Whether opposite edges of the seed image must fade into each other.
        phase: (6, 1), which an animation adds to the drive.
        towards: In a morph, the next texture and its share of the picture.
    """

    width: int
    inputs: Callable[[int, int], tuple[Tensor, Tensor | None]]
    columns: Tensor | None
    grey_gains: Tensor
    grain_gains: Tensor
    layers: list[tuple[Tensor, Tensor]]
    colouring: Colouring
    tileable: bool
    phase: Tensor | None = None
    towards: "tuple[RenderPlan, float] | None" = None


def plan_texture(
    settings: "TextureGenerator",
    texture: Texture,
    window: Window,
    size: Sequence[int],
    like: Tensor,
) -> RenderPlan:
    """The plan for a window of the texture, at a (height, width), in tensors like `like`."""
    network = sine_network(parameters_of(settings, texture.variables), settings.sweeps)
    top, left, height, width = window
    ys, xs = ((np.arange(count) + 0.5) / count for count in size)
    ys, xs, padding = top + height * ys, left + width * xs, -len(xs) % _LANES
    field, angle, tile = texture.field, math.radians(settings.angle % 360), None
    if settings.tileable:  # A tile's noise and mirrors must follow its edges, so only waves turn.
        field, angle, tile = field._replace(angle=field.angle - angle), 0.0, (height, width)

    rows = columns = None
    if not angle:
        rows, columns = map(like.new_tensor, drive_factors(field, network, ys, xs, tile))
        columns = torch.nn.functional.pad(columns, (0, padding))
    xs, grainy = np.pad(xs, (0, padding)), bool(settings.grain)

    def inputs(first: int, last: int) -> tuple[Tensor, Tensor | None]:
        if rows is None:
            drive = like.new_tensor(rotated_drive(field, network, ys[first:last], xs, angle))
        else:
            drive = rows[:, first:last].transpose(0, 1)
        grain = grain_rows(texture.keys, first, last, len(xs)).to(like) if grainy else None
        return drive.contiguous(), grain

    sample = OutputSample(network, field, 1.5 * settings.feature_size, tile)
    if settings.calibrate:
        grey_gains, tints = sample.calibrated_influence(settings.influence)
    else:
        grey_gains, tints = sample.raw_influence(settings.influence)
    return RenderPlan(
        width=len(xs),
        inputs=inputs,
        columns=columns,
        grey_gains=like.new_tensor(grey_gains[:, None]),
        grain_gains=like.new_tensor(settings.grain * network.gains.reshape(2, GROUPS, 1)),
        layers=network.tensors(like),
        colouring=fit_colouring(
            texture.palette, texture.order, sample.mean, sample.sd, tints, like
        ),
        tileable=settings.tileable,
    )
