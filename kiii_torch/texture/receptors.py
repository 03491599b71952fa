"""The receptors' input at each pixel: its position, rotated and mirrored, plus smooth noise.

Every term is a function of the row times a function of the column, so the drive of a block of
pixels is one small matrix product.
"""

import math
from typing import NamedTuple

import numpy as np

from kiii_torch.texture.nodes import DRIVEN, GROUPS, RECEPTOR, SineNetwork

KNOTS = 8  # The noise is uniform on a lattice of this many points a side, which wraps around.
_CELL = 7.0  # Their spacing, in the receptors' units.
_CUBIC = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6  # B-spline


class TextureFamily(NamedTuple):
    """What one value of the `layout` setting stands for."""

    noise: float  # The amplitude of the smooth noise, in lattice cells.
    angles: int  # How many directions its axes may take.
    mirrors: tuple[bool, bool] = (False, False)  # Down the image, and across it.


FAMILIES = {
    "flow": TextureFamily(1.0, 360),
    "ikat": TextureFamily(0.7, 360, (False, True)),
    "weave": TextureFamily(0.15, 8),
    "marble": TextureFamily(2.2, 360),
    "damask": TextureFamily(0.9, 360, (True, True)),
    "plain": TextureFamily(1.0, 1),
}


class ReceptorField(NamedTuple):
    """The input of one texture over the whole plane. One unit of it makes a good picture."""

    angle: float  # Of the receptors' axes, in radians.
    folds: tuple[float, float]  # Mirrored pairs a unit, down and across, or 0.
    noise: np.ndarray  # (3, KNOTS, KNOTS)
    shift: np.ndarray  # (3,), the same at every pixel.
    zoom: float = 1.0  # How far x and y run in one unit.


def draw_noise(random: np.random.Generator, layout: str, noise: float) -> np.ndarray:
    """Uniform noise for the lattice of each receptor."""
    return random.uniform(-1, 1, (GROUPS, KNOTS, KNOTS)) * (noise * FAMILIES[layout].noise * _CELL)


def draw_field(random: np.random.Generator, layout: str, noise: float) -> ReceptorField:
    """A random member of a family."""
    _, angles, (down, across) = FAMILIES[layout]
    turn, folds = random.random(2)
    angle, folds = 2 * math.pi * int(turn * angles) / angles, 1.5 + int(3 * folds) / 2
    lattice, shift = draw_noise(random, layout, noise), noise * random.uniform(-9, 9, GROUPS)
    return ReceptorField(angle, (down * folds, across * folds), lattice, shift)


def _along_axis(
    field: ReceptorField, gains: np.ndarray, axis: int, places: np.ndarray, period: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinate, each driven node's slope in it, and the weights of the lattice points."""
    sin, cos = math.sin(field.angle), math.cos(field.angle)
    slopes = np.array([[sin, cos, 0], [cos, -sin, 0]])[axis, RECEPTOR] * gains
    folds, zoom, cells, cell = field.folds[axis], field.zoom, KNOTS, _CELL
    if folds:
        turns = 2 * math.pi * (max(1, round(folds * period)) / period if period else folds)
        places = np.arcsin(0.97 * np.cos(turns * places)) / turns  # A zigzag, rounded at the tips.
    elif period:  # Fit whole waves and whole cells into the tile.
        wave = 2 * math.pi / (period * zoom)
        waves = np.round(slopes / wave)
        steepest = np.abs(slopes).argmax()
        waves[steepest] = waves[steepest] or np.sign(slopes[steepest])
        slopes, cells = waves * wave, max(1, round(period * zoom / _CELL))
        cell = period * zoom / cells
    places = places * zoom
    knot = np.floor(places / cell)
    taps = np.vander(places / cell - knot, 4, increasing=True) @ _CUBIC
    knots = (knot.astype(int)[:, None] + np.arange(4)) % cells % KNOTS
    knots += KNOTS * np.arange(len(places))[:, None]
    weights = np.bincount(knots.ravel(), taps.ravel(), len(places) * KNOTS)
    return places, slopes, weights.reshape(-1, KNOTS)


def drive_factors(
    field: ReceptorField,
    network: SineNetwork,
    ys: np.ndarray,
    xs: np.ndarray,
    tile: tuple[float, float] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(6, rows, k) and (k, columns), whose product is the drive where the seed image is mid-grey.

    With `tile`, a height and a width, the drive repeats with those periods.
    """
    y, per_y, down = _along_axis(field, network.gains, 0, ys, tile and tile[0])
    x, per_x, across = _along_axis(field, network.gains, 1, xs, tile and tile[1])
    # Only sines read the drive, so whole turns can go. A far window then keeps its precision.
    level = network.gains * field.shift[RECEPTOR] - network.thresholds
    level = (level + per_y * y[0] + per_x * x[0]) % (2 * math.pi)
    rows = np.empty((DRIVEN, len(y), KNOTS + 2))
    rows[:, :, 0] = level[:, None] + per_y[:, None] * (y - y[0])
    rows[:, :, 1] = per_x[:, None]
    rows[:, :, 2:] = down @ (network.gains[:, None, None] * field.noise[RECEPTOR])
    return rows, np.vstack([np.ones_like(x), x - x[0], across.T])


def rotated_drive(
    field: ReceptorField, network: SineNetwork, ys: np.ndarray, xs: np.ndarray, angle: float
) -> np.ndarray:
    """The (rows, 6, columns) drive of the field turned anticlockwise about the point (1/2, 1/2).

    A rotated field does not split into rows and columns, so each pixel is worked out by itself.
    """
    places = (xs - 0.5 + 1j * (ys[:, None] - 0.5)).ravel() * np.exp(1j * angle) + (0.5 + 0.5j)
    y, per_y, down = _along_axis(field, network.gains, 0, places.imag, None)
    x, per_x, across = _along_axis(field, network.gains, 1, places.real, None)
    noise = np.einsum("gpk,pk->pg", down @ field.noise, across) + field.shift
    drive = np.outer(y, per_y) + np.outer(x, per_x) + noise[:, RECEPTOR] * network.gains
    drive -= network.thresholds + 2 * math.pi * np.round(drive / (2 * math.pi))
    return drive.reshape(len(ys), len(xs), DRIVEN).transpose(0, 2, 1)
