"""One run of `kiii texture`: what it makes, the settings that it stores, and its files.

The functions that write take the seed image, and a tensor `like` with the dtype and device to use.
"""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor
from tqdm import tqdm

from kiii_torch import files
from kiii_torch.texture.animation import loop_plans
from kiii_torch.texture.animation_files import Strips, write_animation
from kiii_torch.texture.generator import TextureGenerator
from kiii_torch.texture.image_files import PngWriter, read_settings, to_bytes
from kiii_torch.texture.inputs import SeedRows, Window, checked_window
from kiii_torch.texture.plans import plan_texture
from kiii_torch.texture.printed import printed_images
from kiii_torch.texture.rendering import render_strips
from kiii_torch.texture.series import Texture, numbered_texture
from kiii_torch.texture.sheets import blank_sheet


@dataclass(frozen=True)
class TextureJob:
    """The options of `kiii texture` that decide the pixels. Every file stores them as JSON.

    Files stay readable for ever, so a new field needs a default that gives the old behaviour.
    With a `difference`, the job makes `count` variations of texture `start`, and otherwise `count`
    consecutive textures. `image` is the seed image's file name, and `options` are the generator's.
    """

    count: int = 1
    start: int = 0
    size: Any = None
    window: Window | None = None
    grey: bool = False
    sheet: bool = False
    columns: int | None = None
    image: str | None = None
    difference: float | None = None
    frames: int = 1
    fps: int = 25
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, path: Path) -> Self:
        """The job that made a file."""
        settings = read_settings(path)
        unknown = settings.keys() - {entry.name for entry in fields(cls)}
        unknown |= (
            settings["options"].keys() - inspect.signature(TextureGenerator).parameters.keys()
        )
        if unknown:
            raise ValueError(
                f"{path} has the unknown setting {min(unknown)!r}. It may need a newer kiii_torch."
            )
        if settings.get("image"):  # Files that lack this setting were made without calibration.
            settings["options"].setdefault("calibrate", False)
        return cls(**settings)

    def parts(self) -> Iterator[Self]:
        """For each texture, the job that makes it alone."""
        for index in range(self.count):
            if self.difference is None:
                yield replace(self, count=1, start=self.start + index)
            else:
                variations = (
                    TextureGenerator(**self.options).vary(index, self.difference).variations
                )
                options = self.options | {"variations": variations}
                yield replace(self, count=1, difference=None, options=options)

    def file_names(self) -> list[str]:
        """What its files are called in a folder."""
        if self.frames > 1 or self.sheet:
            return [f"{'sheet' if self.sheet else 'loop'}-{self._label()}.png"]
        endings = ("-1", "-2", "-3") if self.grey else ("",)
        return [f"texture-{part._label()}{end}.png" for part in self.parts() for end in endings]

    def _label(self) -> str:
        variations = "".join(f"-v{number}" for number, _ in self.options.get("variations", ()))
        varied = "" if self.difference is None else "-variations"
        return f"{self.options.get('seed', 0)}-{self.start:04d}{variations}{varied}"


def _stills(job: TextureJob, image: SeedRows, like: Tensor) -> Iterator[Strips]:
    """Each picture of the job as strips of 8-bit RGB."""
    generator = TextureGenerator(**job.options)
    pictures: Iterable[Iterable[Tensor]]
    if generator.as_printed:
        images = printed_images(generator, image, like, job.start, job.count, job.window)
        pictures = (picture.split(64, dim=1) for picture in images)
    else:
        window = checked_window(job.window, image)
        plans = (
            plan_texture(generator, texture, window, job.size, like) for texture in _textures(job)
        )
        pictures = (render_strips(plan, image, generator.block) for plan in plans)
    return _with_progress(pictures, job.count, "texture")


def _textures(job: TextureJob) -> Iterator[Texture]:
    return (numbered_texture(TextureGenerator(**part.options), part.start) for part in job.parts())


def _with_progress(pictures: Iterable[Iterable[Tensor]], total: int, unit: str) -> Iterator[Strips]:
    return (
        map(to_bytes, strips) for strips in tqdm(pictures, total=total, unit=unit, disable=None)
    )


def write_stills(job: TextureJob, image: SeedRows, like: Tensor, paths: list[Path]) -> None:
    """Write each texture to one of the paths, or to three if it is grey, a strip at a time."""
    per_texture, channels = (3, 1) if job.grey else (1, 3)
    for index, (strips, part) in enumerate(zip(_stills(job, image, like), job.parts())):
        with ExitStack() as stack:
            shape = job.size[0], job.size[1], channels
            writers = [
                PngWriter(stack.enter_context(files.atomic(path)), shape, asdict(part))
                for path in paths[index * per_texture : (index + 1) * per_texture]
            ]
            for strip in strips:
                for writer, planes in zip(writers, np.split(strip, per_texture, axis=2)):
                    writer.write(planes)


def write_sheet(job: TextureJob, image: SeedRows, like: Tensor, path: Path) -> None:
    """Write all the textures, or their three grey outputs, on one contact sheet."""
    per_texture = 3 if job.grey else 1
    sheet, cells = blank_sheet(job.count * per_texture, job.size, job.columns)
    for strips in _stills(job, image, like):
        own_cells, top = list(islice(cells, per_texture)), 0
        for strip in strips:
            for cell, planes in zip(own_cells, np.split(strip, per_texture, axis=2)):
                cell[top : top + len(strip)] = planes
            top += len(strip)
    with files.atomic(path) as file:
        writer = PngWriter(file, sheet.shape, asdict(job))
        for top in range(0, len(sheet), 64):
            writer.write(sheet[top : top + 64])


def write_loop(job: TextureJob, image: SeedRows, like: Tensor, path: Path) -> None:
    """Write an animation that passes through the textures."""
    generator, window = TextureGenerator(**job.options), checked_window(job.window, image)
    plans = loop_plans(generator, list(_textures(job)), window, image, like, job.frames)
    pictures = (render_strips(plan, image, generator.block) for plan in plans)
    write_animation(path, _with_progress(pictures, job.frames, "frame"), job.fps, asdict(job))
