"""``kiii texture``"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from tqdm import tqdm

from kiii_torch import arguments, files
from kiii_torch.readers.images import read_image
from kiii_torch.texture import TextureGenerator
from kiii_torch.texture.inputs import Window, image_size
from kiii_torch.texture.png import read_settings, write_png
from kiii_torch.texture.sheets import lay_out, to_picture


def texture(
    out: Path = Path("textures"),
    count: int | None = None,
    start: int | None = None,
    size: int | tuple[int, int] | None = None,
    image: Path | None = None,
    window: Window | None = None,
    grey: bool = False,
    sheet: bool = False,
    columns: int | None = None,
    again: Path | None = None,
    overwrite: bool = False,
    device: str = "cpu",
    **options: Any,
) -> None:
    """Generate textures as PNG files, each of which holds the settings that made it.

    Args:
        out: The folder for the files. A name that ends in .png gets a single file instead: one
            texture, or a contact sheet of several.
        count: How many consecutive textures. By default 16, or one for a single file.
        start: The number of the first, by default 0.
        size: A side, or [height, width]. By default 256 on a sheet, and otherwise 512 or the
            seed image's own. A seed image is cropped to that shape.
        image: A photograph or other seed image, in place of plain grey.
        window: The [top, left, height, width] of the endless texture to show. 1 is a usual side.
        grey: Write the three M1 outputs as grey images, in place of one colour image.
        sheet: Put all the textures on one contact sheet.
        columns: The textures in a row of the sheet. By default it is square.
        again: Take the settings from this PNG, apart from options that you change from their
            defaults. Use it to make a texture again, perhaps larger.
        overwrite: Replace files that exist.
        device: Where the network runs.
    """
    chosen: dict[str, Any] = {"count": count, "start": start, "size": size, "window": window}
    chosen |= {"grey": grey, "sheet": sheet, "columns": columns, "image": image and image.name}
    if again:
        chosen, recalled = _recall(again, chosen, options)
        options.update(recalled)
    if chosen["grey"]:
        options.update(palette="m1")
    generator = TextureGenerator(**options)

    single = _is_single_file(out)
    if chosen["count"] is None:
        chosen["count"] = 1 if single and not chosen["sheet"] else 16
    count = arguments.whole("count", chosen["count"], 1, 10**6)
    start = arguments.whole("start", chosen["start"] or 0, 0, 2**62 - count)
    parts = ("-1", "-2", "-3") if chosen["grey"] else ("",)
    sheet = chosen["sheet"] or (single and count * len(parts) > 1)
    seed = _seed_image(image, chosen["size"], 256 if sheet else None).to(arguments.device(device))
    _, height, width = seed.shape
    settings = chosen | {
        "start": start,
        "size": (height, width),
        "sheet": sheet,
        "options": options,
    }

    numbers, prefix = range(start, start + count), f"{generator.seed}-"
    if sheet:
        names = [f"sheet-{prefix}{start:04d}.png"]
    else:
        names = [f"texture-{prefix}{n:04d}{part}.png" for n in numbers for part in parts]
    paths = [out] if single else [out / name for name in names]
    if not overwrite and (taken := next((p for p in paths if p.exists() or p.is_symlink()), None)):
        raise FileExistsError(
            f"{taken} exists. Use another --out, --seed or --start, or --overwrite."
        )
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    files.writable(paths[0])

    def pictures() -> Iterator[Tensor]:
        for number in tqdm(numbers, unit="texture", disable=None):
            yield from generator(seed, 1, number, chosen["window"])[0].chunk(len(parts))

    if sheet:
        picture = lay_out(pictures(), count * len(parts), (height, width), chosen["columns"])
        write_png(paths[0], picture, settings)
    else:
        for index, (planes, path) in enumerate(zip(pictures(), paths)):
            own = {"start": start + index // len(parts), "count": 1}
            write_png(path, to_picture(planes), settings | own)
    print(f"Wrote {paths[0]}" if len(paths) == 1 else f"Wrote {len(paths):,} files to {out}")


def _is_single_file(out: Path) -> bool:
    """Whether `out` names a PNG file and not a folder, or an error if it can be neither."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix != ".png" and suffix in Image.registered_extensions():
        raise ValueError(f"Cannot write {out}: only PNG keeps the settings. End the name in .png.")
    if suffix != ".png" and out.is_file():
        raise ValueError(f"Cannot write into {out}: it is not a folder.")
    return suffix == ".png"


def _recall(
    path: Path, chosen: dict[str, Any], options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of the command and of the generator, with the PNG's in place of defaults."""
    saved = read_settings(path)
    if saved.get("image") and not chosen["image"]:
        raise ValueError(f"{path} was made from the image {saved['image']!r}. Give it as --image.")
    defaults = {k: p.default for k, p in inspect.signature(TextureGenerator).parameters.items()}
    given = {k: v for k, v in chosen.items() if v is not None and v is not False}
    changed = {k: v for k, v in options.items() if v != defaults[k]}
    return {k: saved.get(k) for k in chosen} | given, saved.get("options", {}) | changed


def _seed_image(path: Path | None, size: int | tuple[int, int] | None, usual: int | None) -> Tensor:
    """Plain grey, or the image at its own size or cropped to the middle and scaled."""
    if path is None:
        return torch.tensor(0.5).expand(1, *image_size((usual or 512) if size is None else size))
    image, size = read_image(path, grey=True, background="white"), usual if size is None else size
    if size is None:
        return image
    height, width = image_size(size)
    fitted = ImageOps.fit(Image.fromarray(image[0].numpy()), (width, height))
    return torch.from_numpy(np.array(fitted)).clamp_(0, 1)[None]
