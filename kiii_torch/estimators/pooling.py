"""Statistics over time of points' heights above planes: the inner loop of the series estimators."""

from collections.abc import Sequence

import torch
from torch import Tensor

UNITS, PLANES = 16, 16
"""A bank has a multiple of `UNITS` units, and each unit has `PLANES` planes."""


def pool(totals: Tensor, points: Sequence[Tensor], normals: Tensor, lengths: Tensor) -> None:
    """Add frames to each plane's greatest height, and to its sum of heights clipped to [0, 1].

    The height of a point is its signed distance from the plane, in the units of the normal.

    Args:
        totals: (samples, 2, planes, units): the greatest heights and the sums, changed in place.
        points: A (samples, frames, units) tensor for each coordinate.
        normals: (planes, coordinates + 1, units), with the planes' offsets last.
        lengths: (samples,): how many of the frames count.
    """
    samples, frames, units = points[0].shape
    shapes = (samples, 2, PLANES, units), (PLANES, len(points) + 1, units), (samples,)
    if units % UNITS or (totals.shape, normals.shape, lengths.shape) != shapes:
        raise ValueError(f"The planes, {tuple(normals.shape)}, do not fit the network's units.")
    lengths = lengths.long().clamp(0, frames)
    if all(x.is_cpu and x.dtype == torch.float32 for x in (totals, normals, *points)):
        from kiii_torch.estimators import pooling_kernel  # It imports Numba, which takes long.

        pooling_kernel.pool(totals, points, normals, lengths)
    else:
        _plain(totals, points, normals, lengths)


def _plain(totals: Tensor, points: Sequence[Tensor], normals: Tensor, lengths: Tensor) -> None:
    heights = normals[:, -1].expand(*points[0].shape[:2], -1, -1).clone()
    for axis, x in enumerate(points):
        heights.addcmul_(x[:, :, None], normals[:, axis])
    valid = torch.arange(heights.shape[1], device=lengths.device) < lengths[:, None]
    heights *= valid[:, :, None, None]
    totals[:, 0] = totals[:, 0].maximum(heights.amax(1))
    totals[:, 1] += heights.clamp_(0, 1).sum(1)
