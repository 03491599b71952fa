"""The kernel functions of the read-out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import stored

_SHAPES = "gauss", "laplace", "linear", "cosine"
_NORM_EPSILON = 1e-3  # The cosine kernel adds this to each row's norm before it divides by it.
_FLOAT64_FEATURES = 64  # With more features than this, rounding errors in float32 average out.
_STRIP_ROWS = 128


@stored("kernel", "shape rate start stop")
@dataclass(frozen=True)
class Kernel:
    """A similarity between feature vectors, plus 1 so that a regression on it has an intercept.

    Args:
        shape: With d the mean squared difference between two vectors, "gauss" is ``exp(-rate d)``
            and "laplace" is ``exp(-sqrt(rate d))``. "linear" is `rate` times their mean product,
            and "cosine" is the same once each vector is scaled to a mean square of 1.
        rate: The factor in those formulas. A higher one makes the first two kernels narrower.
        start: The first feature that the kernel reads.
        stop: The feature before which it stops. None reads to the end.

    Example:
        >>> Kernel("gauss", rate=1.0)(torch.zeros(1, 4), torch.ones(1, 4))  # exp(-1) + 1
        tensor([[1.3679]], dtype=torch.float64)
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
        """Whether a regression on this kernel reduces to one coefficient for each feature."""
        return self.shape in ("linear", "cosine")

    def columns(self, features: Tensor) -> Tensor:
        """The kernel's own range of the features, normalised. A call takes rows in this form."""
        return self.normalised(features[:, self.start : self.stop], features)

    def normalised(self, x: Tensor, features: Tensor) -> Tensor:
        """`x`, with each row scaled as this kernel scales the same row of `features`."""
        if self.shape != "cosine":
            return x
        own = features[:, self.start : self.stop]
        norms = torch.linalg.vector_norm(own, dim=1, keepdim=True) + _NORM_EPSILON
        return x * (own.shape[1] ** 0.5 / norms)

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        """(rows, centres) in float64. The rows are compared in the precision of the centres."""
        x, rate = x.to(centres.dtype), self.rate / x.shape[1]
        if self.is_linear:
            return (x @ centres.T).double().mul_(rate).add_(1)
        distances = squared_distances(x, centres).clamp_(min=0).double()
        if self.shape == "gauss":
            return distances.mul_(-rate).exp_().add_(1)
        # The 1e-6 keeps the root from magnifying rounding errors near zero.
        return distances.mul_(rate).add_(1e-6).sqrt_().neg_().exp_().add_(1)


def working_columns(kernel: Kernel, features: Tensor) -> Tensor:
    """A kernel's columns, in float32 if they are many and no root will magnify the rounding."""
    x = kernel.columns(features)
    return x.float() if x.shape[1] > _FLOAT64_FEATURES and kernel.shape != "laplace" else x.double()


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """The squared Euclidean distance from each row of `x` to each row of `y`."""
    x_squares, y_squares = (torch.linalg.vector_norm(v, dim=1).square() for v in (x, y))
    return (x_squares[:, None] + y_squares).addmm_(x, y.T, alpha=-2)


def linear_gram_matrices(kernels: Sequence[Kernel], features: Tensor) -> dict[Kernel, Tensor]:
    """Each linear kernel among all rows. Features that several of them read are multiplied once."""
    spans = {k: range(features.shape[1])[k.start : k.stop] for k in kernels if k.is_linear}
    edges = sorted({edge for span in spans.values() for edge in (span.start, span.stop)})
    products = {start: _products(features[:, start:stop]) for start, stop in pairwise(edges)}
    grams = {}
    for kernel, span in spans.items():
        gram = reduce(torch.add, (part for start, part in products.items() if start in span))
        norms = gram.diagonal().sqrt().double() + _NORM_EPSILON
        gram = gram.to(torch.float64, copy=True)
        if kernel.shape == "cosine":
            gram.div_(norms).div_(norms[:, None])
        else:
            gram.div_(len(span))
        grams[kernel] = gram.mul_(kernel.rate).add_(1)
    return grams


def _products(x: Tensor) -> Tensor:
    """``x @ x.T``, of which only one triangle is computed."""
    products = x.new_empty(len(x), len(x))
    for first in range(0, len(x), _STRIP_ROWS):
        strip = slice(first, first + _STRIP_ROWS)
        products[first:, strip] = block = x[first:] @ x[strip].T
        products[strip, first:] = block.T
    return products
