"""The texture model of Zhang, Li and Freeman (2008).

A picture is made in three steps. `series` draws a texture's weights and input field, `plans` turns
those into tensors for one window and resolution, and `rendering` runs the network of `nodes` at
every pixel and colours the result. `animation` makes a plan for each frame of a loop, and `jobs`
writes pictures to files for the command.
"""

from typing import TYPE_CHECKING, Any

from kiii_torch.texture.dataset import TextureDataset
from kiii_torch.texture.generator import TextureGenerator
from kiii_torch.texture.palettes import PALETTES
from kiii_torch.texture.photo_palettes import palette_from_image
from kiii_torch.texture.sheets import contact_sheet

if TYPE_CHECKING:
    from kiii_torch.texture.transform import RandomTextureBlend

__all__ = [
    "PALETTES",
    "RandomTextureBlend",
    "TextureDataset",
    "TextureGenerator",
    "contact_sheet",
    "palette_from_image",
]


def __getattr__(name: str) -> Any:
    if name != "RandomTextureBlend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kiii_torch.texture.transform import RandomTextureBlend  # This brings in torchvision.

    return RandomTextureBlend
