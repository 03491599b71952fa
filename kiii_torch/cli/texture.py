"""``kiii texture``"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kiii_torch.texture.jobs import TextureJob

_ANIMATED = (".gif", ".webp", ".apng")
_SHEET_SIDE = 256
_LOOP_FRAMES, _FRAMES_A_TEXTURE = 120, 60


def texture(
    out: Path = Path("textures"),
    count: int | None = None,
    start: int | None = None,
    size: int | tuple[int, int] | None = None,
    image: Path | None = None,
    window: tuple[float, float, float, float] | None = None,
    palette_from: Path | None = None,
    colours: int | None = None,
    grey: bool = False,
    sheet: bool = False,
    columns: int | None = None,
    frames: int | None = None,
    fps: int | None = None,
    again: Path | None = None,
    like: Path | None = None,
    difference: float | None = None,
    overwrite: bool = False,
    device: str = "cpu",
    **options: Any,
) -> None:
    """Generate textures and animated loops. Each file holds the settings that made it.

    Args:
        out: The folder for the files. A name that ends in .png gets a single file instead: one
            texture, or a contact sheet of several. One that ends in .gif, .webp or .apng gets a
            loop, in which one texture flows or several morph into each other.
        count: How many consecutive textures. By default 16, or one for a single file or a loop.
        start: The number of the first, by default 0.
        size: A side, or [height, width]. By default 256 on a sheet, and otherwise 512 or the
            seed image's own. A seed image is cropped to that shape.
        image: A photograph or other seed image, in place of plain grey.
        window: The [top, left, height, width] of the endless texture to show. 1 is a usual side.
        palette_from: Take the palette from the colours of this photograph.
        colours: How many colours to take from it, from 2 to 8. By default 4.
        grey: Write the three M1 outputs as grey images, in place of one colour image.
        sheet: Put all the textures on one contact sheet.
        columns: The number of textures in a row of the sheet. By default it is square.
        frames: The length of a loop. By default 120, or 60 for each of several textures. With
            more than one frame, a .png file is animated too.
        fps: The frames a second of a loop, up to 50. By default 25.
        again: Take the settings from this file, apart from options that you change from their
            defaults. Use it to make a texture again, perhaps larger or as a loop.
        like: As --again, but make --count variations of that file's texture.
        difference: How much the variations differ, from 0 to 1. By default 0.3.
        overwrite: Replace files that exist.
        device: Where the network runs.
    """
    import torch

    from kiii_torch import arguments, files
    from kiii_torch.texture import TextureGenerator, jobs
    from kiii_torch.texture.generator import changed_settings
    from kiii_torch.texture.seed_files import seed_image

    options = changed_settings(TextureGenerator(**options))
    if palette_from or colours is not None:
        options["palette"] = _photo_palette(palette_from, colours, options)
    flags: dict[str, Any] = {"count": count, "start": start, "size": size, "window": window}
    flags |= {"grey": grey, "sheet": sheet, "columns": columns, "image": image and image.name}
    flags |= {"difference": difference, "frames": frames, "fps": fps}
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }

    suffix = _suffix(out)
    job = _job(given, options, again, like, suffix)
    animated = suffix in _ANIMATED or job.frames > 1
    pixels = seed_image(image, _SHEET_SIDE if job.sheet and job.size is None else job.size)
    job = replace(job, size=tuple(pixels.shape[1:]))
    empty = torch.empty(0, dtype=torch.float32, device=arguments.device(device))

    paths = [out] if suffix else [out / name for name in job.file_names()]
    if not overwrite and (taken := next((p for p in paths if p.exists() or p.is_symlink()), None)):
        raise FileExistsError(
            f"{taken} exists. Use another --out, --seed or --start, or --overwrite."
        )
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    files.writable(paths[0])
    if animated:
        jobs.write_loop(job, pixels, empty, paths[0])
    elif job.sheet:
        jobs.write_sheet(job, pixels, empty, paths[0])
    else:
        jobs.write_stills(job, pixels, empty, paths)
    print(f"Wrote {paths[0]}" if len(paths) == 1 else f"Wrote {len(paths):,} files to {out}")


def _suffix(out: Path) -> str:
    """The suffix of a file that can be written, '' for a folder, or else an error."""
    from PIL import Image

    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix in (".png", *_ANIMATED):
        return suffix
    if suffix in (*Image.registered_extensions(), ".mp4", ".mov", ".webm"):
        raise ValueError(
            f"Cannot write {out}. End the name in .png, or for a loop in .gif, .webp or .apng."
        )
    if out.is_file():
        raise ValueError(f"Cannot write into {out}: it is not a folder.")
    return ""


def _photo_palette(path: Path | None, colours: int | None, options: dict[str, Any]) -> str:
    from kiii_torch.readers.images import read_image
    from kiii_torch.texture import palette_from_image

    if path is None:
        raise ValueError("--colours counts the colours of --palette-from. Give that photograph.")
    if "palette" in options:
        raise ValueError("Give either --palette or --palette-from.")
    return palette_from_image(read_image(path), 4 if colours is None else colours)


def _job(
    given: dict[str, Any],
    options: dict[str, Any],
    again: Path | None,
    like: Path | None,
    suffix: str,
) -> "TextureJob":
    """The checked job. What was given comes first, then what a file stores, then the defaults."""
    from kiii_torch import arguments
    from kiii_torch.texture import TextureGenerator
    from kiii_torch.texture.animation import check_loop
    from kiii_torch.texture.animation_files import MAX_FPS
    from kiii_torch.texture.generator import MAX_START, USUAL_DIFFERENCE, settings_of
    from kiii_torch.texture.jobs import TextureJob

    if again and like:
        raise ValueError("Give either --again or --like.")
    source = again or like
    job = TextureJob.stored_in(source) if source else TextureJob()
    if job.image and "image" not in given:
        raise ValueError(f"{source} was made from the image {job.image!r}. Give it as --image.")
    if like:
        job = replace(job, sheet=False, columns=None, frames=1, difference=USUAL_DIFFERENCE)
    job = replace(job, **given)
    options = job.options | options | ({"palette": "m1"} if job.grey else {})
    generator = TextureGenerator(**options)
    job = replace(job, options=settings_of(generator))

    animated = suffix in _ANIMATED or arguments.whole("frames", job.frames) > 1
    if not again and "count" not in given:
        job = replace(job, count=1 if animated or (suffix and not job.sheet) else 16)
    arguments.whole("count", job.count, 1, 10**6)
    arguments.whole("start", job.start, 0, MAX_START - job.count)
    if job.difference is not None:
        generator.vary(0, job.difference)
    if not animated:
        return replace(job, sheet=job.sheet or (bool(suffix) and (job.count > 1 or job.grey)))

    if "sheet" in given or "grey" in given:
        raise ValueError(
            "A loop cannot take --sheet or --grey. For the M1 outputs, use --palette m1."
        )
    if job.frames == 1 and "frames" not in given:
        job = replace(job, frames=max(_LOOP_FRAMES, _FRAMES_A_TEXTURE * job.count))
    check_loop(generator, job.frames, job.count)
    arguments.whole("fps", job.fps, 1, MAX_FPS)
    return replace(job, sheet=False, grey=False)
