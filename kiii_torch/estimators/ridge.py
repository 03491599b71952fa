"""Kernel ridge regression, with the exact leave-one-out errors that choose its penalty."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import storable

_PENALTIES = 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0
_STRIP = 384


@storable
@dataclass(frozen=True)
class Kernel:
    """A similarity of feature vectors whose mean variance is 1, plus 1 to carry an intercept.

    With d the mean squared difference of two vectors, "gauss" is ``exp(-rate d)`` and "laplace"
    ``exp(-sqrt(rate d))``. Only the features from ``span[0]`` up to ``span[1]`` count.
    """

    shape: Literal["gauss", "laplace"]
    rate: float
    span: tuple[int, int | None] = (0, None)

    def columns(self, x: Tensor) -> Tensor:
        """The features that count. The call takes these alone."""
        return x[:, slice(*self.span)]

    def __call__(self, x: Tensor, centres: Tensor) -> Tensor:
        x, centres, factor = x.double(), centres.double(), self.rate / x.shape[1]
        x_squares, squares = (torch.linalg.vector_norm(v, dim=1).square() for v in (x, centres))
        distances = (x_squares[:, None] + squares).addmm_(x, centres.T, alpha=-2)
        distances.mul_(factor).clamp_(min=0)
        if self.shape == "laplace":
            distances.add_(1e-6).sqrt_()  # Near zero, the root would magnify rounding errors.
        return distances.neg_().exp_().add_(1)


class Trial(NamedTuple):
    """The best penalty, and the error on each row had that row been left out."""

    penalty: float
    errors: Tensor


def leave_one_out(gram: Tensor, targets: Tensor) -> Trial:
    """Try all penalties for the price of one eigendecomposition (Rifkin and Lippert 2007)."""
    values, vectors = torch.linalg.eigh(gram)
    rotated, squares = vectors.T @ targets, vectors.square()

    def trial(penalty: float) -> Trial:
        inverse = 1 / (values.clamp(min=0) + penalty)[:, None]
        weights = vectors @ (rotated * inverse)
        return Trial(penalty, weights / (squares @ inverse))

    return min(map(trial, _PENALTIES), key=lambda trial: float(trial.errors.square().sum()))


def _add_products(total: Tensor, rows: Tensor) -> None:
    """Add ``rows.T @ rows`` to the lower triangle, which is all that a Cholesky factor reads."""
    for first in range(0, len(total), _STRIP):
        last = first + _STRIP
        total[first:last, :last].addmm_(rows[:, first:last].T, rows[:, :last])


class Equations:
    """The fit of a kernel on fixed centres, to which further rows can be added block by block.

    On the centres alone it is exact. With further rows it is Nystrom's approximation.
    """

    def __init__(self, kernel: Kernel, penalty: float, centres: Tensor, targets: Tensor) -> None:
        self.kernel, self.penalty, self.centres = kernel, penalty, kernel.columns(centres).double()
        self.left, self.right, self.exact = kernel(self.centres, self.centres), targets, True

    def add(self, features: Tensor, targets: Tensor) -> None:
        """Take in rows that are not centres."""
        if self.exact:
            gram, self.exact = self.left, False
            self.left, self.right = gram * self.penalty, gram @ self.right
            _add_products(self.left, gram)
        block = self.kernel(self.kernel.columns(features), self.centres)
        _add_products(self.left, block)
        self.right.addmm_(block.T, targets)

    def solve(self) -> Tensor:
        """The weight of each centre, for each target."""
        diagonal = self.left.diagonal()
        diagonal += self.penalty if self.exact else 1e-14 * diagonal.sum()
        return torch.cholesky_solve(self.right, torch.linalg.cholesky(self.left))
