"""From the three M1 outputs to colour."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch.texture.circuit import by_row

# Four inks each: a dark and a middle tone for the ground, and two lighter ones for the figure.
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
MIXED = list(PALETTES)

_TINT = 1.6  # By how many SDs of M1 a white seed is lighter than a black one.


class Inks(NamedTuple):
    """How one picture is coloured: M1 is scaled to levels in [0, 1], and those choose a colour."""

    shift: Tensor
    scale: Tensor
    tint: Tensor | None  # From the seed image to the levels.
    colours: Tensor | None  # (3, 6) weights of 1, u, v, w, uv and uw, or a (3, 256) colour map.


@lru_cache(maxsize=64)
def colours(palette: str) -> np.ndarray:
    """The (4, 3) inks or (256, 3) colour map of a palette, or an error if there is none such."""
    codes = PALETTES.get(palette, palette).replace(",", " ").split()
    if len(codes) == 4 and all(re.fullmatch("#?[0-9a-fA-F]{6}", code) for code in codes):
        return np.array([list(bytes.fromhex(code.lstrip("#"))) for code in codes]) / 255
    from matplotlib import colormaps

    if palette not in colormaps:
        raise ValueError(
            f"There is no palette {palette!r}. Use 'mixed', 'm1', one of {', '.join(PALETTES)}, "
            "a matplotlib colour map, or four colours like '0f2140,1b8a8f,f0654a,fbeccf'."
        )
    return colormaps[palette](np.linspace(0, 1, 256))[:, :3]


def mix(palette: str, m1: np.ndarray, order: np.ndarray, influence: float, like: Tensor) -> Inks:
    """Inks for a (3, pixels) sample of M1 and its rows from calm to busy."""
    if palette == "m1":
        return Inks(like.new_full((3, 1), 0.5), like.new_tensor(np.eye(3) / 2), None, None)
    table = colours(palette)
    if len(table) == 4:
        # The middle output cuts the figure from the ground, and the other two shade one each.
        rows, contrast, bias = (
            order[[1, 0, 2]],
            np.array([2.5, 0.7, 0.7]),
            np.array([0.1, 0.5, 0.5]),
        )
        dark, tone, accent, light = table
        ground, figure = tone - dark, light - accent
        table = np.array([dark, accent - dark, ground, 0 * dark, -ground, figure])
    else:
        rows, contrast, bias = order[1:2], np.array([0.3]), np.array([0.5])
    gain = contrast / np.maximum(m1.std(1)[rows], 1e-3)
    shift, scale = (bias - gain * m1.mean(1)[rows])[:, None], gain[:, None] * np.eye(3)[rows]
    tint = _TINT * influence * contrast[:, None]
    return Inks(*map(like.new_tensor, (shift, scale, tint, table.T)))


def colour(m1: Tensor, signal: Tensor, inks: Inks) -> Tensor:
    """(rows, 3, width) of M1 in [-1, 1] as colours in [0, 1]. `signal` is the seed less 1/2."""
    levels, table = by_row(inks.scale, m1).add_(inks.shift), inks.colours
    if table is None or inks.tint is None:
        return levels
    levels.addcmul_(inks.tint, signal).clamp_(0, 1)
    if levels.shape[1] == 1:
        place = levels[:, 0] * 255
        below = place.detach().long().clamp_(max=254)
        rgb = table[:, below].lerp(table[:, below + 1], place - below)
        return rgb.clamp_(0, 1).transpose(0, 1)
    terms = torch.cat([levels, levels[:, 1:] * levels[:, :1]], 1)
    return by_row(table[:, 1:], terms).add_(table[:, :1]).clamp_(0, 1)
