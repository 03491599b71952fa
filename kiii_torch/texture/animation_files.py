"""Animated PNG, GIF and WebP files, written a frame at a time.

Pillow's own animation writers keep all frames in memory. Here it encodes each frame by itself, and
the frames are joined in the file.
"""

import io
import json
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from kiii_torch import files
from kiii_torch.texture.image_files import DESCRIPTION_TAG, PngWriter

MAX_FPS = 50  # Browsers slow down a GIF that is faster.
_MAX_WEBP_SIDE, _MAX_WEBP_BYTES = 16_383, 2**32 - 2**20

Strips = Iterable[np.ndarray]  # One picture from the top down, each (rows, width, 3) of 8 bits.


def write_animation(
    path: Path, pictures: Iterable[Strips], fps: int, settings: dict[str, Any]
) -> None:
    """Write a loop in the format of the path's suffix. `settings` has its size and its frames."""
    (height, width), suffix = settings["size"], path.suffix.lower()
    if suffix == ".webp" and max(height, width) > _MAX_WEBP_SIDE:
        raise ValueError(f"A WebP side is at most {_MAX_WEBP_SIDE:,} pixels. Use .png instead.")
    frames = (Image.fromarray(np.concatenate(list(strips))) for strips in pictures)
    with files.atomic(path) as file:
        if suffix == ".gif":
            _write_gif(file, frames, fps, json.dumps(settings))
        elif suffix == ".webp":
            _write_webp(file, frames, (width, height), fps, json.dumps(settings))
        else:
            writer = PngWriter(file, (height, width, 3), settings, settings["frames"], fps)
            for strips in pictures:
                for strip in strips:
                    writer.write(strip)


def _write_gif(file: BinaryIO, frames: Iterable[Image.Image], fps: int, comment: str) -> None:
    for index, frame in enumerate(frames):
        # Median cut keeps the flat colours exact, so that they do not flicker.
        indexed = frame.quantize(256, Image.Quantize.MEDIANCUT)
        if index == 0:
            header, _ = GifImagePlugin.getheader(indexed, info={"loop": 0, "comment": comment})
            file.writelines(header)
        # A GIF counts in hundredths of a second. Rounding the total keeps the mean rate exact.
        duration = 10 * (100 * (index + 1) // fps - 100 * index // fps)
        file.writelines(
            GifImagePlugin.getdata(indexed, duration=duration, include_color_table=True)
        )
    file.write(b";")


def _riff_chunk(name: bytes, data: bytes) -> bytes:
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def _uint24(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)


def _write_webp(
    file: BinaryIO, frames: Iterable[Image.Image], size: tuple[int, int], fps: int, description: str
) -> None:
    sides, exif = _uint24(size[0] - 1, size[1] - 1), Image.Exif()
    exif[DESCRIPTION_TAG] = description
    file.write(b"RIFF\0\0\0\0WEBP")
    file.write(_riff_chunk(b"VP8X", b"\x0a\0\0\0" + sides))  # The flags are animation and EXIF.
    file.write(_riff_chunk(b"ANIM", b"\xff\xff\xff\xff\0\0"))  # It is on white, and never ends.
    for index, frame in enumerate(frames):
        frame.save(still := io.BytesIO(), "WEBP", quality=90, method=2)
        duration = 1000 * (index + 1) // fps - 1000 * index // fps
        header = _uint24(0, 0) + sides + _uint24(duration) + b"\x02"  # It replaces the last frame.
        file.write(_riff_chunk(b"ANMF", header + still.getvalue()[12:]))
        if file.tell() > _MAX_WEBP_BYTES:
            raise ValueError("A WebP file holds at most 4 GB. Use fewer frames, or .png instead.")
    file.write(_riff_chunk(b"EXIF", exif.tobytes().removeprefix(b"Exif\0\0")))
    length = file.tell() - 8
    file.seek(4)
    file.write(struct.pack("<I", length))
