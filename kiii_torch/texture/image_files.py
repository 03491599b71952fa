"""PNG files that are written a strip at a time, and the settings that every texture file holds.

Pillow encodes only whole pictures, at four bytes a pixel, and keeps every frame of an animation
until the last. So the chunks of a PNG are written here.
"""

import json
import struct
import zlib
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, putchunk
from torch import Tensor

DESCRIPTION_TAG = 0x010E  # The EXIF tag that holds the settings of a WebP file.
_KEYWORD = "kiii texture"  # The text chunk that holds those of a PNG file.
_UP_FILTER = 2  # Each row is stored as its difference from the row above.


def to_bytes(image: Tensor) -> np.ndarray:
    """(channels, H, W) in [0, 1] as (H, W, channels) of 8 bits."""
    planes = image.detach().mul(255).round_().clamp_(0, 255).to("cpu", torch.uint8)
    return np.stack(list(planes.numpy()), 2)


class PngWriter:
    """Writes a grey or RGB PNG file. Give `write` its rows from the top down, frame after frame.

    Args:
        file: An open binary file. It is complete once the last row has been written.
        shape: The (height, width, channels) of the picture.
        settings: What to store beside the pixels.
        frames: More than one make an animated PNG, which repeats for ever.
        fps: Its frames a second.
    """

    def __init__(
        self,
        file: BinaryIO,
        shape: tuple[int, int, int],
        settings: dict[str, Any],
        frames: int = 1,
        fps: int = 1,
    ) -> None:
        self._file, self._shape, self._frames, self._fps = file, shape, frames, fps
        self._frame, self._row, self._sequence = 0, 0, count()
        height, width, channels = shape
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">2I2B3x", width, height, 8, {1: 0, 3: 2}[channels]))
        putchunk(file, b"tEXt", f"{_KEYWORD}\0{json.dumps(settings)}".encode())
        if frames > 1:
            putchunk(file, b"acTL", struct.pack(">2I", frames, 0))

    def _start_frame(self) -> None:
        height, width, channels = self._shape
        self._above = np.zeros((1, width * channels), np.uint8)
        self._compressor = zlib.compressobj(level=2)
        if self._frames > 1:
            control = next(self._sequence), width, height, 0, 0, 1, self._fps
            putchunk(self._file, b"fcTL", struct.pack(">5I2H2x", *control))

    def write(self, strip: np.ndarray) -> None:
        """Add (rows, width, channels) of 8 bits to the current frame."""
        rows = strip.reshape(len(strip), -1)
        if self._row == 0:
            self._start_frame()
        filtered = np.full((len(rows), 1 + rows.shape[1]), _UP_FILTER, np.uint8)
        filtered[:, 1:] = np.diff(rows, axis=0, prepend=self._above)
        self._put_data(self._compressor.compress(filtered.data))
        self._above, self._row = rows[-1:], self._row + len(rows)
        if self._row == self._shape[0]:
            self._put_data(self._compressor.flush())
            self._frame, self._row = self._frame + 1, 0
            if self._frame == self._frames:
                putchunk(self._file, b"IEND")

    def _put_data(self, data: bytes) -> None:
        if data and self._frame:
            putchunk(self._file, b"fdAT", struct.pack(">I", next(self._sequence)), data)
        elif data:
            putchunk(self._file, b"IDAT", data)


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a PNG, GIF or WebP file of `kiii texture`. The pixels are not decoded."""
    try:
        if path.suffix.lower() in (".gif", ".webp"):
            with Image.open(path) as picture:
                text = picture.info.get("comment") or picture.getexif().get(DESCRIPTION_TAG)
        else:
            with PngImageFile(path) as picture:  # Image.open refuses very large pictures.
                text = picture.info.get(_KEYWORD)
        settings = json.loads(text or "null")
    except json.JSONDecodeError:
        settings = None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"Cannot read the settings in {path}: {reason}.") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("options"), dict):
        raise ValueError(f"{path} holds no settings. Give a file just as `kiii texture` wrote it.")
    return settings
