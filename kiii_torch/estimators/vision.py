"""The DCT front end for torchvision."""

from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from kiii_torch import arguments
from kiii_torch.estimators.images import KEEP, ImageCoefficients


class DCTTransform(v2.Transform):
    """A torchvision v2 transform from an image to a vector of its lowest 2-D DCT coefficients.

    It takes a PIL image or a (..., colours, height, width) tensor, scales integers to [0, 1], and
    gives (..., colours * keep * keep). Labels, masks and boxes pass through.

    Args:
        keep: How many coefficients to keep along each axis, at most the shorter side.

    Example:
        >>> DCTTransform(keep=8)(torch.rand(1, 32, 32)).shape
        torch.Size([64])
    """

    def __init__(self, keep: int = KEEP) -> None:
        super().__init__()
        self.keep = arguments.whole("keep", keep)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        """Transform `inpt`, one item of a sample, if it is an image. `params` is not used."""
        if type(inpt) is not torch.Tensor and not isinstance(inpt, (Image.Image, tv_tensors.Image)):
            return inpt
        image = v2.functional.to_image(inpt).as_subclass(torch.Tensor)
        if not image.is_floating_point():
            image = v2.functional.to_dtype(image, scale=True)
        pixels = image.flatten(-3)
        return ImageCoefficients.fit(image.shape[-3:], pixels.shape[-1], self.keep)(pixels)
