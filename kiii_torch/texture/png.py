"""PNG files that carry the settings that made them."""

import json
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from kiii_torch import files

_KEY = "kiii texture"


def write_png(path: Path, picture: Image.Image, settings: dict[str, Any]) -> None:
    """Write the picture, with the settings as JSON in a text chunk."""
    info = PngInfo()
    info.add_text(_KEY, json.dumps(settings))
    with files.atomic(path) as file:
        picture.save(file, "PNG", pnginfo=info, compress_level=2)


def read_settings(path: Path) -> dict[str, Any]:
    """The settings that `write_png` stored. The pixels are not read."""
    try:
        with PngImageFile(path) as picture:
            settings = json.loads(picture.info.get(_KEY, "null"))
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"Cannot read the settings in {path}: {reason}.") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path} holds no settings. Give a PNG just as `kiii texture` wrote it.")
    return settings
