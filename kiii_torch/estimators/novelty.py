"""Each class as a Gaussian with one shared covariance: for novelty, and for adding classes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kiii_torch.estimators.kernels import Kernel
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.tensors import array, group_means, principal_axes

_COVARIANCE_ROWS, _THRESHOLD_VALUES, _PSEUDO_SAMPLES = 256, 2**19, 640
_REGULARISATION = 0.3  # This share of the mean variance along the axes is added in every direction.


@stored("Gaussians", "kernel means counts factor largest")
@dataclass(frozen=True)
class ClassGaussians:
    """The means and the pooled covariance of groups of rows of features.

    Attributes:
        kernel: Rows are normalised as it does, and distances are measured in its columns.
        means: (groups, features).
        counts: (groups,): the total weight of each one's rows.
        factor: (axes, features): the principal axes of the spread within the groups, each as long
            as its SD.
        largest: The largest norm of a row before it was normalised.
    """

    kernel: Kernel
    means: np.ndarray
    counts: np.ndarray
    factor: np.ndarray
    largest: float

    @classmethod
    def fit(
        cls, kernel: Kernel, x: Tensor, groups: Tensor, weights: Tensor, largest: float
    ) -> Self:
        """Fit to normalised rows. The leading ones give the covariance."""
        means = group_means(x, groups, weights.to(x.dtype))
        residuals, _, freedom = _residuals(x, groups)
        variances, axes = principal_axes(residuals, freedom)
        factor = axes * (variances[: len(axes), None] * len(residuals) / freedom).sqrt()
        return cls(kernel, array(means), array(groups.bincount(weights)), array(factor), largest)

    def __call__(self, features: Tensor) -> Tensor:
        """Each row's Mahalanobis distance to the nearest mean, as a root mean square.

        Normalising would hide that a row's norm exceeds all known ones, so the distance of such a
        row is multiplied by the square of the excess.
        """
        excess = (features.norm(dim=1) / (self.largest + 1e-9)).clamp(min=1)
        return _squared_distances(*self._whitened(features)).amin(1).sqrt() * excess.square()

    def threshold(self, features: Tensor, groups: Tensor, weights: Tensor, rate: float) -> float:
        """The distance that a share `rate` of new rows will exceed, from the rows given to `fit`.

        Each row's distance is computed as if it had been left out of its mean and of the
        covariance, by the formula of Sherman and Morrison. The rank is that of conformal
        prediction.
        """
        count = max(_COVARIANCE_ROWS, _THRESHOLD_VALUES // max(self.means.shape))
        x, means, signs = self._whitened(features[:count])
        groups, squares = groups[:count], _squared_distances(x, means, signs)

        # Leave each row out of the covariance.
        residuals, sizes, freedom = _residuals(x, groups)
        signed, lead = residuals * signs, slice(len(residuals))
        share = sizes / (sizes - 1).clamp(min=1) / freedom * self.means[0, self._span].size
        along = (signed * x[lead]).sum(1, keepdim=True) - signed @ means.T
        left = (1 - share * (signed * residuals).sum(1)).clamp(min=1e-6)
        squares[lead] += along.square() * (share / left)[:, None]

        # Leave each row out of its own mean.
        counts, own = weights.new_tensor(self.counts)[groups], (range(len(x)), groups)
        others = counts - weights[:count]
        alone = others < 1e-9  # Its group would be empty, so only the others count.
        squares[own] = (squares[own] * (counts / others).square()).masked_fill(alone, torch.inf)
        distances = squares.amin(1)[~alone | alone.all()].sqrt().sort().values
        rank = math.ceil((len(distances) + 1) * (1 - rate))
        return float(distances[min(rank, len(distances)) - 1])

    def pseudo_samples(
        self, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Random rows with these means and this covariance, their groups, and their weights."""
        sizes = np.ceil(self.counts * min(1, _PSEUDO_SAMPLES / self.counts.sum()) - 1e-6).clip(
            min=1
        )
        groups = np.repeat(range(len(sizes)), sizes.astype(int))
        noise = torch.from_numpy(random.randn(len(groups), len(self.factor)))
        noise -= group_means(noise, index := torch.tensor(groups))[index]
        left, values, right = torch.linalg.svd(noise, full_matrices=False)
        rotation = array(left * (values > 1e-9) @ right) * math.sqrt(len(groups) - len(sizes))
        return self.means[groups] + rotation @ self.factor, groups, (self.counts / sizes)[groups]

    @property
    def _span(self) -> slice:
        return slice(self.kernel.start, self.kernel.stop)

    def _whitened(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The rows and the means with more columns, and a sign for each column.

        By Woodbury's identity, their signed products are those after whitening. So no matrix of
        features by features is needed.
        """
        factor, means = (features.new_tensor(x[:, self._span]) for x in (self.factor, self.means))
        gram = (factor @ factor.T).double()
        floor = _REGULARISATION * float(gram.trace()) / min(factor.shape)
        floor = floor if floor > 1e-9 else 1.0  # No group has a spread.
        gram.diagonal().add_(floor)
        root = torch.linalg.cholesky(gram).to(factor.dtype)
        x = torch.cat([self.kernel.columns(features), means]).div_((floor * means.shape[1]) ** 0.5)
        x = torch.cat([x, torch.linalg.solve_triangular(root, factor @ x.T, upper=False).T], 1)
        signs = torch.cat([x.new_ones(means.shape[1]), -x.new_ones(len(factor))])
        return x[: len(features)], x[len(features) :], signs


def _squared_distances(x: Tensor, means: Tensor, signs: Tensor) -> Tensor:
    squares = (x.square() @ signs)[:, None] + means.square() @ signs
    return squares.addmm_(x, (means * signs).T, alpha=-2).double().clamp_(min=0)


def _residuals(x: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, int]:
    """The leading rows less their groups' means, the groups' sizes, and the degrees of freedom."""
    x, (_, groups, sizes) = x[:_COVARIANCE_ROWS], groups[:_COVARIANCE_ROWS].unique(True, True, True)
    return x - group_means(x, groups)[groups], sizes[groups], max(1, len(x) - len(sizes))
