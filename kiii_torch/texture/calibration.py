"""Running the network at a few probe pixels, to choose a texture's zoom, levels and influence.

The probes run on the CPU in float64, so that every device makes the same choices.
"""

from statistics import NormalDist

import numpy as np
import torch

from kiii_torch.texture.nodes import GROUPS, RECEPTOR, SineNetwork, m1_outputs
from kiii_torch.texture.receptors import ReceptorField, drive_factors

_SPATIAL_FREQUENCY = 45.0  # The RMS value for M1 that the zoom aims at, in radians a unit.
_PROBES = np.arange(1, 17) * 0.6180339887 % 1  # The golden ratio avoids aliasing with any wave.
_STEP = 0.01  # Of the finite differences in position and in grey value.
_SENSITIVITY = 2.0  # The RMS change of M1 for a unit of grey, in SDs of M1, at an influence of 1.
_RAW_TINT, _CALIBRATED_TINT = 1.6, 1.1  # At an influence of 1. On average they look alike.
_GREY = 1 / 3  # Tints are calibrated this far above and below mid-grey.
_LONGEST_SHIFT = 1.5  # In SDs. Too few probes lie further out.


def _probe(network: SineNetwork, drive: np.ndarray) -> np.ndarray:
    """M1 as (3, pixels), for a drive of (6, rows, columns)."""
    pixels = torch.from_numpy(drive).flatten(1)
    return m1_outputs(pixels[None], network.tensors(pixels))[0].numpy()


def fit_zoom(
    network: SineNetwork, field: ReceptorField, feature_size: float
) -> tuple[ReceptorField, np.ndarray]:
    """The field, zoomed to give features of the usual size, and the outputs from coarse to fine.

    The order decides which output gets which colours. It changes abruptly with the weights when
    two outputs are about equally fine, so animations and variations must not choose it again.
    """
    places = (25 * _PROBES + [[0], [_STEP]]).ravel()
    rows, columns = drive_factors(field._replace(folds=(0, 0)), network, places, places)
    m1 = _probe(network, rows @ columns)
    grid = m1.reshape(GROUPS, 2, len(_PROBES), 2, -1)
    here, below, beside = grid[:, 0, :, 0], grid[:, 1, :, 0], grid[:, 0, :, 1]
    change = ((below - here) ** 2 + (beside - here) ** 2).mean((1, 2)) / (2 * _STEP**2)
    squared_frequencies = change / (m1.var(1) + 1e-12)
    zoom = _SPATIAL_FREQUENCY / max(np.sqrt(squared_frequencies.mean()), 1e-3) / feature_size
    folds = field.folds[0] / feature_size, field.folds[1] / feature_size
    return field._replace(zoom=zoom, folds=folds), squared_frequencies.argsort()


class OutputSample:
    """M1 at 256 pixels of a tile, or else of the first `side` units down and across.

    Attributes:
        mean: The mean of each output where the seed image is mid-grey.
        sd: Its standard deviation.
    """

    def __init__(
        self,
        network: SineNetwork,
        field: ReceptorField,
        side: float,
        tile: tuple[float, float] | None,
    ) -> None:
        ys, xs = (length * _PROBES for length in tile or (side, side))
        self._network, self._drive = (
            network,
            np.matmul(*drive_factors(field, network, ys, xs, tile)),
        )
        self._m1 = _probe(network, self._drive)
        self.mean, self.sd = self._m1.mean(1), np.maximum(self._m1.std(1), 1e-3)
        self._grey_gains = network.gains * (RECEPTOR == 2)

    def _outputs_at(self, extra_drive: np.ndarray) -> np.ndarray:
        """The outputs at each pixel, in units of their SD, when the drive is raised."""
        return _probe(self._network, self._drive + extra_drive[:, None, None]) / self.sd[:, None]

    def raw_influence(self, influence: float) -> tuple[np.ndarray, np.ndarray]:
        """The (6,) weights from the seed image to the driven nodes, and the (3,) tints.

        A tint is the number of SDs by which an output counts as higher on white than on black.
        """
        return influence * self._grey_gains, np.full(GROUPS, _RAW_TINT * influence)

    def calibrated_influence(self, influence: float) -> tuple[np.ndarray, np.ndarray]:
        """Weights that distort every texture about equally, and tints that lighten them equally.

        Each tint moves the same share of the pixels past its output's median, however that output
        is distributed, and whether the seed image itself raises or lowers it.
        """
        change = self._outputs_at(_STEP * self._grey_gains) - self._m1 / self.sd[:, None]
        sensitivity = np.sqrt(np.mean(change**2)) / _STEP
        gains = influence * _SENSITIVITY / max(sensitivity, 1e-6) * self._grey_gains

        dark, light = (self._outputs_at(grey * gains) for grey in (-_GREY, _GREY))
        shift = _CALIBRATED_TINT * influence * _GREY
        measured = min(max(shift, -_LONGEST_SHIFT), _LONGEST_SHIFT)
        share = NormalDist().cdf(measured)
        half_gap = (np.quantile(dark, share, axis=1) - np.quantile(light, 1 - share, axis=1)) / 2
        return gains, (half_gap + shift - measured) / _GREY
