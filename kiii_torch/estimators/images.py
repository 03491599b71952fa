"""The front end for images: the lowest frequencies of the 2-D DCT."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.tensors import in_blocks, tensor
from kiii_torch.features import DCT

KEEP = 10


@stored("image DCT", "shape keep")
@dataclass(frozen=True)
class ImageCoefficients:
    """From flattened images to the keep x keep lowest DCT coefficients of each colour."""

    shape: tuple[int, ...]
    keep: int

    @classmethod
    def fit(cls, shape: Any, pixels: int, keep: int) -> Self:
        if not isinstance(shape, (tuple, list)) or len(shape) not in (2, 3):
            raise ValueError(
                f"An image's shape is (height, width) or (colours, height, width), not {shape!r}."
            )
        shape = tuple(arguments.whole("Each size in image_shape", size) for size in shape)
        if np.prod(shape) != pixels:
            raise ValueError(f"image_shape={shape} does not fit rows of {pixels:,} pixels.")
        if len(shape) == 3 and shape[2] <= 4 < shape[0]:
            raise ValueError(
                f"Images of shape {shape} seem to have their colours last. Put them before the "
                "height, with np.moveaxis(images, -1, 1)."
            )
        return cls(shape, min(arguments.whole("keep", keep), *shape[-2:]))

    def __call__(self, x: Tensor) -> Tensor:
        return DCT(2, self.keep)(x.unflatten(-1, self.shape)).flatten(-len(self.shape))


@dataclass(eq=False, repr=False)
class ImageDCT(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The lowest 2-D DCT coefficients of images, as a step of a scikit-learn Pipeline.

    It maps (samples, height, width) or (samples, colours, height, width) to (samples, features).

    Args:
        keep: How many coefficients to keep along each axis, at most the shorter side.

    Example:
        >>> ImageDCT(keep=4).fit_transform(np.zeros((10, 3, 28, 28))).shape
        (10, 48)
    """

    keep: int = KEEP

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the coefficients of the images in X, so that they can be named. y is ignored."""
        self._n_features_out = self._coefficients(X[:1]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(samples, features): the coefficients of each image in X, flattened."""
        return self._coefficients(X)

    def _coefficients(self, X: Any) -> np.ndarray:
        X = check_array(X, allow_nd=True, input_name="X")
        if X.ndim == 2:
            raise ValueError(f"Reshape X to (samples, height, width). Its shape is {X.shape}.")
        step = ImageCoefficients.fit(X.shape[1:], X[0].size, self.keep)
        return np.vstack(in_blocks(lambda part: step(tensor(part, "cpu").flatten(1)), X, X[0].size))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
