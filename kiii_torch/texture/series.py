"""The textures of a series, and variations of them.

PNG files store only settings, so the order of the random draws here must never change.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kiii_torch.texture.calibration import fit_zoom
from kiii_torch.texture.logistic import keyed_random, variables_of
from kiii_torch.texture.nodes import GROUPS, sine_network
from kiii_torch.texture.palettes import PALETTES
from kiii_torch.texture.receptors import FAMILIES, ReceptorField, draw_field, draw_noise

if TYPE_CHECKING:
    from kiii_torch.texture.generator import TextureGenerator

USUAL_UPDATES = 4
_MIXED_LAYOUTS = [name for name in FAMILIES if name != "plain"]
_MOST_JITTER = 0.2  # How far a variation with a difference of 1 may move a logistic variable.


class Texture(NamedTuple):
    """All the random choices behind one texture, whatever its window and resolution."""

    variables: np.ndarray  # The logistic variable of each weight and threshold.
    layout: str
    field: ReceptorField
    order: np.ndarray  # The M1 outputs, from coarse to fine.
    palette: str
    keys: np.ndarray  # (3,), the seeds of each receptor's grain.


def parameters_of(settings: "TextureGenerator", variables: np.ndarray) -> np.ndarray:
    """The weights and thresholds of Eq. 3, times the a of the activation sin(a u)."""
    return settings.frequency * (settings.offset + settings.span * variables)


def layout_at(settings: "TextureGenerator", turn: int) -> str:
    """The layout that was asked for, or the one whose turn it is."""
    names = _MIXED_LAYOUTS if settings.layout == "mixed" else [settings.layout]
    return names[turn % len(names)]


def palette_at(settings: "TextureGenerator", turn: int) -> str:
    """The palette that was asked for, or the one whose turn it is."""
    names = list(PALETTES) if settings.palette == "mixed" else [settings.palette]
    return names[turn % len(names)]


def draw_keys(random: np.random.Generator) -> np.ndarray:
    """The seeds of each receptor's grain."""
    return random.integers(2**62, size=GROUPS)


def draw_texture(
    settings: "TextureGenerator",
    random: np.random.Generator,
    variables: np.ndarray,
    layout: str,
    palette: str,
) -> Texture:
    """A texture with these weights and a random field, with the settings' variations applied."""
    # The zoom suits the usual updates, so that other numbers change the detail and not the size.
    network = sine_network(parameters_of(settings, variables), USUAL_UPDATES)
    field = draw_field(random, layout, settings.noise)
    field, order = fit_zoom(network, field, settings.feature_size)
    texture = Texture(variables, layout, field, order, palette, draw_keys(random))
    for number, difference in settings.variations:
        texture = _variation(texture, number, difference, settings.noise)
    return texture


def numbered_texture(settings: "TextureGenerator", number: int) -> Texture:
    """The texture with this number in the series."""
    random, turn = keyed_random(settings.seed, "image", number), number + 7 * settings.seed
    variables = variables_of(settings.seed, settings.rate, number)
    layout, palette = layout_at(settings, turn), palette_at(settings, turn)
    return draw_texture(settings, random, variables, layout, palette)


def _variation(texture: Texture, number: int, difference: float, noise: float) -> Texture:
    """The texture with its weights and its noise moved, but with its zoom and its colours."""
    random = keyed_random(int(texture.keys[0]), "variation", number)
    jitter = difference * _MOST_JITTER * random.uniform(-1, 1, len(texture.variables))
    angle, fresh = difference * math.pi / 2, draw_noise(random, texture.layout, noise)
    lattice = math.cos(angle) * texture.field.noise + math.sin(angle) * fresh
    return texture._replace(
        variables=texture.variables + jitter,
        field=texture.field._replace(noise=lattice),
        keys=draw_keys(random),
    )
