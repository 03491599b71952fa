"""From the three M1 outputs to colour."""

import math
import re
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from PIL.ImageColor import colormap as css_colours
from PIL.ImageColor import getrgb
from torch import Tensor

from kiii_torch.texture.nodes import by_row

# Each has a dark and a middle tone for the ground, and two lighter ones for the figure.
PALETTES = {
    "harbour": "#0f2140 #17809f #f2703f #fbeccf",
    "saffron": "#1d1b4b #3566b8 #e9a227 #faf0d8",
    "orchard": "#10261f #2f7d55 #ee8a4c #faf0dc",
    "glacier": "#0b1d3a #2459c4 #6fd6b4 #fdf6ec",
    "clay": "#35201c #4f8fab #c8602b #f4e3c3",
    "dusk": "#241238 #5560c8 #f2845c #ffe9c9",
    "moss": "#14281e #2d7378 #c2a030 #f3efdc",
    "peony": "#2b1030 #a82a62 #f4a261 #fdf0e6",
    "lagoon": "#0a2a43 #1aa6b7 #e8c547 #f3f7e8",
    "ember": "#1c1a2b #b5284a #f2a62e #f1ece4",
    "slate": "#171d26 #587a96 #d0864a #eef0ee",
    "plum": "#2a1233 #8c3585 #e6ad38 #f8e9e4",
    "delft": "#101c4d #3c78c2 #d8473a #f7f1e5",
    "fern": "#0d2b33 #128a70 #d3cb48 #f7f6e6",
    "rosewood": "#33152e #b03a68 #9cbd78 #fcefdf",
    "heather": "#1e1a3f #6a58bd #eea478 #f2f5e2",
    "bronze": "#121c24 #17666e #c08a3e #f0e4d0",
}
FEWEST_COLOURS, MOST_COLOURS = 2, 8


class Colouring(NamedTuple):
    """How one picture is coloured: M1 is scaled to levels, which are clipped and mix the colours.

    With a palette, the first level u separates the figure from the ground, and each further level
    v moves one of the two on to its next colour. A colour map has one level, which indexes it.
    """

    scale: Tensor  # (levels, 3), from M1 to the levels.
    shift: Tensor  # (levels, 1)
    centre: Tensor  # (levels, 1), the mean of each level.
    tint: Tensor | None  # (levels, 1), from the seed image to the levels. None for 'm1'.
    table: Tensor | None  # The RGB weights of 1, u, each v and each u v, or a (3, 256) colour map.


@lru_cache(maxsize=64)
def palette_colours(palette: str) -> np.ndarray:
    """The (2 to 8, 3) colours of a palette or the (256, 3) of a colour map, in [0, 1]."""
    words = PALETTES.get(palette, palette).lower().replace(",", " ").split()
    if len(words) > 1:
        if len(words) > MOST_COLOURS:
            raise ValueError(f"A palette has at most {MOST_COLOURS} colours, not {len(words)}.")
        return np.array([_rgb(word) for word in words]) / 255
    from matplotlib import colormaps

    if palette not in colormaps:
        raise ValueError(
            f"There is no palette {palette!r}. Use 'mixed', 'm1', one of {', '.join(PALETTES)}, "
            "a matplotlib colour map, or two to eight colours like '0f2140,1b8a8f,gold'."
        )
    return colormaps[palette](np.linspace(0, 1, 256))[:, :3]


def _rgb(word: str) -> tuple[int, ...]:
    if word in css_colours:
        return getrgb(word)
    if not re.fullmatch("#?[0-9a-f]{6}", word):
        raise ValueError(f"{word!r} is not a colour. Use six hex digits, or a CSS name like gold.")
    return getrgb("#" + word.lstrip("#"))


def _shading(output: int, colours: int) -> list[tuple[int, float, float]]:
    """The (output, contrast, centre) of the levels that give each colour a similar area."""
    contrast = 0.7 * (colours - 1) ** 2
    edges = (NormalDist().inv_cdf(step / colours) for step in range(1, colours))
    return [(output, contrast, 0.5 - contrast * edge) for edge in edges]


def fit_colouring(
    palette: str,
    order: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    tints: np.ndarray,
    like: Tensor,
) -> Colouring:
    """The colouring for M1 outputs with this `order` from coarse to fine, `mean` and `sd`.

    Each output counts as higher by its number of SDs in `tints` where the seed image is white than
    where it is black.
    """
    if palette == "m1":
        half = like.new_full((3, 1), 0.5)
        return Colouring(like.new_tensor(np.eye(3) / 2), half, half, None, None)
    table, (coarse, middle, fine) = palette_colours(palette), order
    if len(table) <= MOST_COLOURS:
        ground, figure = np.split(table, [len(table) // 2])
        levels = [(middle, 2.5, 0.1), *_shading(coarse, len(ground)), *_shading(fine, len(figure))]
        on_ground, on_figure = np.diff(ground, axis=0), np.diff(figure, axis=0)
        steps = [on_ground, 0 * on_figure, -on_ground, on_figure]
        table = np.vstack([ground[0], figure[0] - ground[0], *steps])
    else:
        levels = [(middle, 0.3, 0.5)]
    outputs, contrast, centre = map(np.array, zip(*levels))
    gain = contrast / sd[outputs]
    scale, shift = gain[:, None] * np.eye(3)[outputs], centre - gain * mean[outputs]
    tint = tints[outputs] * contrast
    fields = scale, shift[:, None], centre[:, None], tint[:, None], table.T
    return Colouring(*map(like.new_tensor, fields))


def to_levels(m1: Tensor, colouring: Colouring) -> Tensor:
    """(rows, 3, width) of M1 as (rows, levels, width), not yet clipped."""
    return by_row(colouring.scale, m1).add_(colouring.shift)


def to_colours(levels: Tensor, signal: Tensor, colouring: Colouring) -> Tensor:
    """The levels, which it overwrites, as RGB in [0, 1]. `signal` is the seed image less 1/2."""
    table = colouring.table
    if table is None or colouring.tint is None:
        return levels
    levels.addcmul_(colouring.tint, signal).clamp_(0, 1)
    if table.shape[1] == 256:
        place = levels[:, 0] * 255
        below = place.detach().long().clamp_(max=254)
        rgb = table[:, below].lerp(table[:, below + 1], place - below)
        return rgb.clamp_(0, 1).transpose(0, 1)
    terms = torch.cat([levels, levels[:, 1:] * levels[:, :1]], 1)
    return by_row(table[:, 1:], terms).add_(table[:, :1]).clamp_(0, 1)


def blend_levels(
    levels: tuple[Tensor, Tensor], colourings: tuple[Colouring, Colouring], share: float
) -> tuple[Tensor, Colouring]:
    """The levels and colouring a `share` of the way from one texture to another.

    The levels are mixed before they are clipped, and with weights that keep their variance. So
    the edges stay sharp and move, where a mix of the finished pictures would be a dissolve.
    """
    first, second = colourings
    if first.tint is None or first.table is None or second.tint is None or second.table is None:
        return levels[0].lerp(levels[1], share), first
    cos, sin = math.cos(share * math.pi / 2), math.sin(share * math.pi / 2)
    mixed = cos * levels[0] + sin * levels[1] + (1 - cos - sin) * first.centre
    tint, table = first.tint.lerp(second.tint, share), first.table.lerp(second.table, share)
    return mixed, first._replace(tint=tint, table=table)
