"""Kernel ridge regression on centres that are not training rows, and its leave-one-out errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.tensors import group_means, principal_axes

_PENALTIES = 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0
_NEIGHBOURS, _SPREAD, _UNEXPRESSED = 4, 0.6, 0.15
_SPREAD_ROWS = 512  # The spread within the neighbourhoods is measured on this many rows.
_SHAPES = "gauss", "laplace", "linear", "cosine"
_STRIP = 256
_SHORTEST = 1e-3  # A row of features that is shorter is not scaled up further.


@stored("kernel", "shape rate start stop")
@dataclass(frozen=True)
class Kernel:
    """A similarity of feature vectors, plus 1 to carry an intercept.

    With d the mean squared difference over the features from `start` up to `stop`, "gauss" is
    ``exp(-rate d)`` and "laplace" is ``exp(-sqrt(rate d))``. "linear" is `rate` times the mean
    product of those features, and "cosine" is the same once each row has a mean square of 1.
    """

    shape: Literal["gauss", "laplace", "linear", "cosine"]
    rate: float = 1.0
    start: int = 0
    stop: int | None = None

    def __post_init__(self) -> None:
        if self.shape not in _SHAPES or not self.rate > 0:
            raise ValueError(f"{self} needs a positive rate, and one of the shapes {_SHAPES}.")

    @property
    def is_linear(self) -> bool:
        """Whether a regression on it is one weight for each of the `columns`."""
        return self.shape in ("linear", "cosine")

    def columns(self, features: Tensor) -> Tensor:
        """The features that count. The call takes these alone."""
        return self.normalised(features[:, self.start : self.stop], features)

    def normalised(self, x: Tensor, features: Tensor) -> Tensor:
        """`x`, with its rows scaled as this kernel scales those of `features`."""
        if self.shape != "cosine":
            return x
        own = features[:, self.start : self.stop]
        sizes = torch.linalg.vector_norm(own, dim=1, keepdim=True) + _SHORTEST
        return x * (own.shape[1] ** 0.5 / sizes)

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        if self.is_linear:
            return (x.to(centres.dtype) @ centres.T).double().mul_(self.rate / x.shape[1]).add_(1)
        distances = _squared_distances(x.to(centres.dtype), centres).double()
        distances.mul_(self.rate / x.shape[1]).clamp_(min=0)
        if self.shape == "laplace":
            distances.add_(1e-6).sqrt_()  # Near zero, the root would magnify rounding errors.
        return distances.neg_().exp_().add_(1)


def _squared_distances(x: Tensor, y: Tensor) -> Tensor:
    x_squares, y_squares = (torch.linalg.vector_norm(v, dim=1).square() for v in (x, y))
    return (x_squares[:, None] + y_squares).addmm_(x, y.T, alpha=-2)


def gram_matrices(kernels: Sequence[Kernel], features: Tensor) -> dict[Kernel, Tensor]:
    """Each linear kernel among all rows. Features that several of them read are multiplied once."""
    spans = {k: range(features.shape[1])[k.start : k.stop] for k in kernels if k.is_linear}
    edges = sorted({edge for span in spans.values() for edge in (span.start, span.stop)})
    products = {start: _products(features[:, start:stop]) for start, stop in pairwise(edges)}
    grams = {}
    for kernel, span in spans.items():
        gram = reduce(torch.add, (part for start, part in products.items() if start in span))
        sizes = gram.diagonal().sqrt().double() + _SHORTEST
        gram = gram.to(torch.float64, copy=True)
        gram = (
            gram.div_(sizes).div_(sizes[:, None])
            if kernel.shape == "cosine"
            else gram.div_(len(span))
        )
        grams[kernel] = gram.mul_(kernel.rate).add_(1)
    return grams


def _products(x: Tensor) -> Tensor:
    """``x @ x.T``, of which only one triangle is computed."""
    products = x.new_empty(len(x), len(x))
    for first in range(0, len(x), _STRIP // 2):
        strip = slice(first, first + _STRIP // 2)
        products[first:, strip] = block = x[first:] @ x[strip].T
        products[strip, first:] = block.T
    return products


def leave_one_out(
    gram: Tensor, y: Tensor, weights: Tensor, judged: np.ndarray
) -> tuple[float, Tensor]:
    """The penalty that is best for the `judged` rows, and each row's error had it been left out.

    One eigendecomposition serves all penalties (Rifkin and Lippert 2007). It can be in float32,
    since the matrix is centred first. A term of moderate size then stands for the intercept.
    """
    if not judged.any():
        return 0.01, torch.zeros_like(y)
    shares, roots = weights / weights.sum(), weights.sqrt()[:, None]
    means = gram @ shares
    centred = (gram - means).sub_((means - means @ shares - 30 / len(y))[:, None])
    values, vectors = torch.linalg.eigh(centred.mul_(roots).mul_(roots.T).float())
    inverses = 1 / (values.clamp(min=0)[:, None] + values.new_tensor(_PENALTIES))
    rotated = (vectors.T @ (y * roots).float())[:, None] * inverses[:, :, None]
    errors = (vectors @ rotated.flatten(1)).view_as(rotated)
    errors /= (vectors.square() @ inverses)[:, :, None]
    best = int(errors[judged].square().sum((0, 2)).argmin())
    return _PENALTIES[best], errors[:, best] / roots


def draw_centres(x: Tensor, count: int, outputs: int, random: np.random.RandomState) -> Tensor:
    """Random points where the rows lie, made only from averages over several rows.

    The rows are divided into neighbourhoods of at least four. Each centre is a neighbourhood's
    mean plus normal noise, along the leading axes of the covariance pooled over all of them. There
    are too few axes to span the rows, unless the number of `outputs` demands it.
    """
    distances = _squared_distances(x.float(), x.float()).numpy(force=True)
    groups = np.zeros(len(x), int)  # Group 0 is whatever the others leave.
    for group in range(1, len(x) // _NEIGHBOURS):
        free = np.flatnonzero(groups == 0)
        groups[free[distances[free[0], free].argpartition(_NEIGHBOURS)[:_NEIGHBOURS]]] = group
    index = torch.from_numpy(groups).to(x.device)
    means, rows = group_means(x, index), min(len(x), _SPREAD_ROWS)
    variances, axes = principal_axes(x[:rows] - means[index[:rows]], max(rows // 2, outputs))
    lengths = variances[: len(axes)].sqrt().copysign(axes.sum(1))  # This fixes each axis's sign.
    noise = x.new_tensor(random.standard_normal((count, len(axes))) * _SPREAD) * lengths
    return means[torch.arange(count) % len(means)].addmm_(noise, axes)


def dual_weights(gram: Tensor, y: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """The exact regression: the weight of each row, for each target. It changes `gram`."""
    gram.diagonal().add_(penalty / weights + 1e-7 * gram.trace() / len(gram) ** 0.5)
    return torch.cholesky_solve(y, torch.linalg.cholesky(gram))


def collapsed(centres: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The same linear regression with one centre for each target, and a zero one for its intercept.

    The centres are then its coefficients, so nothing of single rows is left.
    """
    coefficients = torch.nn.functional.pad(weights.T.to(centres.dtype) @ centres, (0, 0, 0, 1))
    picks = torch.eye(weights.shape[1], dtype=weights.dtype, device=weights.device)
    return coefficients, torch.cat([picks, weights.sum(0, keepdim=True) - 1])


class Equations:
    """The normal equations of a kernel on fixed centres, to which rows are added block by block."""

    def __init__(self, kernel: Kernel, penalty: float, centres: Tensor, sample: Tensor) -> None:
        self.kernel, self.centres, gram = kernel, centres, kernel(centres, centres)
        size = 1 + kernel.rate * float(centres.norm(dim=1).max()) ** 2 / centres.shape[1]
        rounding = 10 * size * len(gram) ** 0.5 * torch.finfo(centres.dtype).eps
        gram.diagonal().add_(rounding + 1e-9)
        # What the centres cannot express of a `sample` of rows acts as noise, and needs a penalty.
        factor, block = torch.linalg.cholesky(gram), kernel(sample, centres)
        expressed = torch.linalg.solve_triangular(factor, block.T, upper=False).square().sum(0)
        self.left = gram.mul_(penalty + _UNEXPRESSED * float((2 - expressed).mean().clamp(min=0)))
        self.right: Tensor | float = 0.0

    def add(self, features: Tensor, y: Tensor, weights: Tensor) -> None:
        """Take in some rows. Only the lower triangle is filled, as `solve` reads no more."""
        roots = weights.sqrt()[:, None]
        block = self.kernel(self.kernel.columns(features), self.centres).mul_(roots)
        for last in range(_STRIP, len(self.left) + _STRIP, _STRIP):
            strip = slice(last - _STRIP, last)
            self.left[strip, :last].addmm_(block[:, strip].T, block[:, :last])
        self.right = self.right + block.T @ (y * roots)

    def solve(self) -> Tensor:
        """The weight of each centre, for each target."""
        self.left.diagonal().add_(1e-14 * self.left.trace())
        return torch.cholesky_solve(torch.as_tensor(self.right), torch.linalg.cholesky(self.left))
