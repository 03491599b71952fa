"""A fitted RBF support vector machine as plain arrays, which outlive scikit-learn's versions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kiii_torch.estimators.modelfile import stored


@stored("SVM", "centre scale gamma vectors counts weights intercepts")
@dataclass(frozen=True)
class SVM:
    """Standardised features, and libsvm's one-against-one classifier for each pair of classes.

    Attributes:
        centre, scale: The standardisation.
        gamma: The rate of the kernel.
        vectors: The support vectors, class by class.
        counts: How many each class has.
        weights: (classes - 1, vectors): each vector's weight against each other class.
        intercepts: (classes, classes): that of the pair (i, j), in favour of i.
    """

    centre: np.ndarray
    scale: np.ndarray
    gamma: float
    vectors: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, codes: np.ndarray) -> Self:
        """Fit to (rows, features), whose classes are numbered from 0 in `codes`."""
        # These take long to import, and most programs never use this class.
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC

        scaler = StandardScaler()
        x = scaler.fit_transform(features).astype(np.float64)
        gamma = float(1 / (x.shape[1] * x.var() or 1))
        svc = SVC(gamma=gamma).fit(x, codes)
        count = len(svc.classes_)
        sign = -1 if count == 2 else 1  # With two classes, scikit-learn turns libsvm's signs round.
        upper = np.zeros((count, count))
        upper[np.triu_indices(count, 1)] = sign * svc.intercept_
        parts = svc.support_vectors_, svc.n_support_, sign * svc.dual_coef_, upper - upper.T
        return cls(scaler.mean_, scaler.scale_, gamma, *parts)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(rows, classes): each class's worst margin, which is positive if it beats all others."""
        from sklearn.metrics.pairwise import rbf_kernel

        kernel = rbf_kernel((features - self.centre) / self.scale, self.vectors, self.gamma)
        ends, count = self.counts.cumsum()[:-1], len(self.counts)
        parts = zip(np.split(kernel, ends, 1), np.split(self.weights, ends, 1))
        sums = np.stack([np.insert(k @ w.T, i, 0, 1) for i, (k, w) in enumerate(parts)], 1)
        sides = np.sign(np.arange(count) - np.arange(count)[:, None])
        margins = (sums + sums.swapaxes(1, 2)) * sides + self.intercepts
        return np.where(sides == 0, np.inf, margins).min(2)
