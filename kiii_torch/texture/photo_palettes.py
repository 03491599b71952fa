"""Choosing a palette from the colours of a photograph."""

import numpy as np
import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.texture.inputs import LUMA, check_image
from kiii_torch.texture.palettes import FEWEST_COLOURS, MOST_COLOURS

_SIDE = 128  # At most this many rows and columns are sampled.
# From RGB to luma and two colour differences, which are stretched so that hues stay apart.
_OPPONENT = np.array([LUMA, 1.5 * (np.eye(3)[0] - LUMA), 1.5 * (np.eye(3)[2] - LUMA)])


def palette_from_image(image: Tensor, colours: int = 4) -> str:
    """The main colours of a photograph from dark to light, as a `palette` for `TextureGenerator`.

    The colours are k-means centres. Saturated pixels weigh more than grey ones, so that a small
    bright subject is not lost in its background.

    Args:
        image: The photograph, (1 or 3, H, W) in [0, 1]. A batch gives one palette for all.
        colours: How many colours to choose, from 2 to 8. An image that has fewer gives those.

    Example:
        >>> flag = torch.tensor([[[1.0, 0.0]], [[0.8, 0.2]], [[0.0, 0.4]]])
        >>> palette_from_image(flag, colours=2)
        '#003366,#ffcc00'
    """
    from sklearn.cluster import KMeans

    colours = arguments.whole("colours", colours, FEWEST_COLOURS, MOST_COLOURS)
    check_image(image)
    down, across = (-(-side // _SIDE) for side in image.shape[-2:])
    sample = image.detach()[..., ::down, ::across].to("cpu", torch.float64).clamp(0, 1)
    pixels = sample.movedim(-3, -1).flatten(0, -2).expand(-1, 3).numpy()
    distinct, counts = np.unique(np.round(255 * pixels), axis=0, return_counts=True)
    if len(distinct) < FEWEST_COLOURS:
        raise ValueError("The image has only one colour, and a palette needs at least two.")
    weights = counts * (1 + np.ptp(distinct, axis=1) / 32)
    clusters = KMeans(min(colours, len(distinct)), n_init=4, random_state=0)
    centres = clusters.fit(distinct @ _OPPONENT.T, sample_weight=weights).cluster_centers_
    rgb = np.linalg.solve(_OPPONENT, centres[centres[:, 0].argsort()].T).T
    return ",".join("#" + bytes(colour).hex() for colour in rgb.round().astype(np.uint8))
