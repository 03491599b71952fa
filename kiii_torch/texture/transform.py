"""Blending textures into images, as a torchvision v2 transform."""

from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from kiii_torch import arguments
from kiii_torch.texture.generator import TextureGenerator
from kiii_torch.texture.logistic import RESTART


class RandomTextureBlend(v2.Transform):
    """Blend a random texture into the images of a sample, and leave its boxes and masks alone.

    It takes grey or RGB Pillow images, integer tensors and float tensors in [0, 1], so put it
    before `Normalize`. The texture is drawn from torch's generator, and so differs between
    workers and epochs. As with torchvision's own transforms, one call makes one draw, which all
    images of a batch or frames of a video share.

    Args:
        strength: The texture's share of the result is uniform between these two.
        p: The probability of blending at all.
        **options: For `TextureGenerator`, such as `palette` and `feature_size`.

    Example:
        >>> blend = RandomTextureBlend(strength=(0.2, 0.3))
        >>> blend(torch.zeros(3, 32, 32)).max() <= 0.3
        tensor(True)
    """

    _transformed_types = (
        Image.Image,
        tv_tensors.Image,
        tv_tensors.Video,
        lambda x: type(x) is torch.Tensor,
    )

    def __init__(
        self, strength: tuple[float, float] = (0.1, 0.4), p: float = 1.0, **options: Any
    ) -> None:
        super().__init__()
        if not isinstance(strength, tuple | list) or len(strength) != 2:
            raise TypeError(f"strength must be (least, most), not {strength!r}.")
        least = arguments.real("The least strength", strength[0], 0, 1)
        self.strength = least, arguments.real("The most strength", strength[1], least, 1)
        self.p = arguments.real("p", p, 0, 1)
        if options.get("as_printed"):
            raise ValueError("The model as printed cannot skip ahead. Leave out as_printed.")
        # The seed image is plain, so calibrating its influence would only take time.
        options["calibrate"] = False
        self.generator = TextureGenerator(**options)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        chance, share = torch.rand(2, dtype=torch.float32).tolist()
        least, most = self.strength
        return {
            "strength": least + share * (most - least) if chance < self.p else 0,
            "number": RESTART * int(torch.randint(2**48, ())),  # These need only one logistic step.
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not params["strength"]:
            return inpt
        if isinstance(inpt, Image.Image):
            if inpt.mode not in ("L", "RGB"):
                raise ValueError(f"Cannot blend into a {inpt.mode} image. Use .convert('RGB').")
            return F.to_pil_image(self.transform(F.pil_to_tensor(inpt), params))
        if inpt.ndim < 3 or inpt.shape[-3] not in (1, 3):
            raise ValueError(f"Images must be (..., 1 or 3, H, W), not {tuple(inpt.shape)}.")
        dtype = torch.promote_types(inpt.dtype, torch.float32)
        image = F.to_dtype_image(inpt.as_subclass(torch.Tensor), dtype, scale=True)
        plain = image.new_tensor(0.5).expand(1, *image.shape[-2:])
        texture = self.generator(plain, start=params["number"])[0]
        texture = F.rgb_to_grayscale(texture) if image.shape[-3] == 1 else texture
        blend = F.to_dtype_image(image.lerp(texture, params["strength"]), inpt.dtype, scale=True)
        return tv_tensors.wrap(blend, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else blend
