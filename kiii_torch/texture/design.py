"""Choosing the zoom and tones of a texture, from a few probe pixels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiii_torch.texture import layouts, palettes
from kiii_torch.texture.circuit import GROUPS, Circuit, sweep
from kiii_torch.texture.layouts import Field

_BUSYNESS = 45.0  # The RMS spatial frequency of M1 that the zoom aims for, in radians a unit.
_SCATTER = np.arange(1, 17) * 0.6180339887 % 1  # Probe positions, which no wave keeps step with.
_STEP = 0.01


class Design(NamedTuple):
    """With its weights, all that decides one endless texture."""

    field: Field
    order: np.ndarray  # The M1 outputs, from calm to busy.
    palette: str


def _probe(circuit: Circuit, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """M1 on a small grid. It runs on the CPU, so that every device makes the same choices."""
    drive = torch.from_numpy(rows @ columns).flatten(1)
    return sweep(drive[None], circuit.tensors(drive))[0].numpy()


def compose(circuit: Circuit, field: Field, palette: str, feature_size: float) -> Design:
    """Zoom the field so that the texture is neither a blur nor static, whatever its weights."""
    places = (25 * _SCATTER + [[0], [_STEP]]).ravel()
    m1 = _probe(circuit, *layouts.factors(field._replace(folds=(0, 0)), circuit, places, places))
    grid = m1.reshape(GROUPS, 2, len(_SCATTER), 2, -1)
    here, below, beside = grid[:, 0, :, 0], grid[:, 1, :, 0], grid[:, 0, :, 1]
    change = ((below - here) ** 2 + (beside - here) ** 2).mean((1, 2)) / (2 * _STEP**2)
    squares = change / (m1.var(1) + 1e-12)
    zoom = _BUSYNESS / max(np.sqrt(squares.mean()), 1e-3) / feature_size
    folds = field.folds[0] / feature_size, field.folds[1] / feature_size
    return Design(field._replace(zoom=zoom, folds=folds), squares.argsort(), palette)


def tones(
    circuit: Circuit,
    design: Design,
    span: float,
    tile: tuple[float, float] | None,
    influence: float,
    like: Tensor,
) -> palettes.Inks:
    """The inks that suit the tile, or else the first `span` units."""
    field, order, palette = design
    ys, xs = (length * _SCATTER for length in tile or (span, span))
    sample = _probe(circuit, *layouts.factors(field, circuit, ys, xs, tile))
    return palettes.mix(palette, sample, order, influence, like)
