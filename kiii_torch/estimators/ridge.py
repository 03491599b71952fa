"""Kernel ridge regression: exact, or by the Nyström method on centres that are no training rows."""

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.kernels import Kernel, squared_distances
from kiii_torch.estimators.tensors import group_means, principal_axes

_NEIGHBOURS = 4  # The rows in a neighbourhood
_NOISE_SCALE = 0.6  # Of the SD within the neighbourhoods
_COVARIANCE_ROWS = 512  # That SD is measured on this many rows.
_RESIDUAL_PENALTY = 0.15  # Times the share of the kernel that the centres leave unexplained
_STRIP_CENTRES = 256
_MANY_FEATURES = 640


def centre_count(rows: int, features: int, outputs: int, support: float) -> int:
    """How many centres the rows can use, the boundaries between classes need, and time allows.

    `support` is the share of the rows that lie near such a boundary.
    """
    usable = min((1 if features > _MANY_FEATURES else 2) * rows + 16, 500 + 0.42 * rows)
    needed = 4 * outputs + (700 + 1.5 * support**0.5 * rows if support else 320) + rows / 40
    affordable = min(3500, max(1900, (3e11 / rows) ** 0.5))  # The time is rows x centres^2.
    return int(min(usable, needed, affordable))


def draw_centres(x: Tensor, count: int, outputs: int, random: np.random.RandomState) -> Tensor:
    """Random points among the rows, made only from averages over several rows.

    The rows are divided into neighbourhoods of at least four. Each centre is a neighbourhood's
    mean plus normal noise along the leading axes of their pooled covariance. There are too few
    axes to span the rows, unless the number of `outputs` demands it.
    """
    x = x[: _NEIGHBOURS * count]  # Further neighbourhoods would get no centre.
    distances = squared_distances(x.float(), x.float()).numpy(force=True)
    groups = np.zeros(len(x), int)  # Group 0 is whatever the others leave.
    for group in range(1, len(x) // _NEIGHBOURS):
        free = np.flatnonzero(groups == 0)
        groups[free[distances[free[0], free].argpartition(_NEIGHBOURS)[:_NEIGHBOURS]]] = group
    index = torch.from_numpy(groups).to(x.device)
    means, rows = group_means(x, index), min(len(x), _COVARIANCE_ROWS)
    residuals = (x[:rows] - means[index[:rows]]).float()
    variances, axes = principal_axes(residuals, max(rows // 2, outputs))
    sds = variances[: len(axes)].sqrt().copysign(axes.sum(1))  # This fixes each axis's sign.
    noise = sds.new_tensor(random.standard_normal((count, len(axes))) * _NOISE_SCALE) * sds
    return means[torch.arange(count) % len(means)].add_(noise @ axes)


def dual_weights(gram: Tensor, y: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """The exact regression: the weight of each row, for each target. It changes `gram`."""
    gram.diagonal().add_(penalty / weights + 1e-7 * gram.trace() / len(gram) ** 0.5)
    return _solve_positive_definite(gram, y)


def primal_form(centres: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The same linear regression with one centre for each target, and a zero one for the intercept.

    The centres are then its coefficients, so nothing of single rows is left.
    """
    coefficients = torch.nn.functional.pad(weights.T.to(centres.dtype) @ centres, (0, 0, 0, 1))
    identity = torch.eye(weights.shape[1], dtype=weights.dtype, device=weights.device)
    return coefficients, torch.cat([identity, weights.sum(0, keepdim=True) - 1])


class NormalEquations:
    """The normal equations of a kernel on fixed centres, to which rows are added block by block.

    What the centres cannot express of a row acts as noise. So the penalty is raised in proportion
    to that share, which is measured on a `sample` of rows.
    """

    def __init__(self, kernel: Kernel, penalty: float, centres: Tensor, sample: Tensor) -> None:
        self.kernel, self.centres, gram = kernel, centres, kernel(centres, centres)
        size = 1 + kernel.rate * float(centres.norm(dim=1).max()) ** 2 / centres.shape[1]
        rounding = 10 * size * len(gram) ** 0.5 * torch.finfo(centres.dtype).eps
        gram.diagonal().add_(rounding + 1e-9)
        factor, block = torch.linalg.cholesky(gram), kernel(sample, centres)
        explained = torch.linalg.solve_triangular(factor, block.T, upper=False).square().sum(0)
        residual = float((2 - explained).mean().clamp(min=0))  # A row's kernel with itself is 2.
        self.left = gram.mul_(penalty + _RESIDUAL_PENALTY * residual)
        self.right: Tensor | float = 0.0

    def add(self, features: Tensor, y: Tensor, weights: Tensor) -> None:
        """Add some rows. Only the lower triangle is filled, as `solve` reads no more."""
        roots = weights.sqrt()[:, None]
        block = self.kernel(self.kernel.columns(features), self.centres).mul_(roots)
        for last in range(_STRIP_CENTRES, len(self.left) + _STRIP_CENTRES, _STRIP_CENTRES):
            strip = slice(last - _STRIP_CENTRES, last)
            self.left[strip, :last].addmm_(block[:, strip].T, block[:, :last])
        self.right = self.right + block.T @ (y * roots)

    def solve(self) -> Tensor:
        """The weight of each centre, for each target."""
        self.left.diagonal().add_(1e-14 * self.left.trace())
        return _solve_positive_definite(self.left, torch.as_tensor(self.right))


def _solve_positive_definite(matrix: Tensor, right: Tensor) -> Tensor:
    """``torch.cholesky_solve`` gives the same, but copies the factor first."""
    factor = torch.linalg.cholesky(matrix)
    halfway = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.T, halfway, upper=True)
