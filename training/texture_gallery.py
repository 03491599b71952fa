"""Draw the manual's textures and measure the defaults: python training/texture_gallery.py"""

from pathlib import Path

import torch
from jsonargparse import auto_cli
from sklearn.datasets import load_sample_image
from torchvision.transforms import v2

from kiii_torch import TextureDataset, TextureGenerator, files
from kiii_torch.texture import contact_sheet, palette_from_image


def plain(size):
    return torch.full((1, size, size), 0.5)


def photograph(name, size):
    """The middle square of one of scikit-learn's two photographs."""
    image = torch.tensor(load_sample_image(name)).permute(2, 0, 1) / 255
    return v2.Compose([v2.Resize(size), v2.CenterCrop(size)])(image).clamp(0, 1)


def controls(size):
    """One texture under each control. The last is a tile, shown two by two."""
    settings = [{}, {"feature_size": 2.5}, {"sweeps": 5}, {"noise": 0}, {"grain": 0.15}]
    settings += [{"angle": 45}, {"palette": "magma"}, {"palette": "midnightblue,ivory"}]
    images = [TextureGenerator(**options)(plain(size)) for options in settings]
    images.append(TextureGenerator(influence=2)(photograph("china.jpg", size)))
    images.append(TextureGenerator(tileable=True)(plain(size // 2)).repeat(1, 1, 2, 2))
    return torch.cat(images)


def photo_palettes(size):
    """Each photograph, and a texture in 2, 3, 4, 6 and 8 of its colours."""
    images = []
    for start, name in ((3, "flower.jpg"), (8, "china.jpg")):
        images.append(photo := photograph(name, size)[None])
        palettes = (palette_from_image(photo, colours) for colours in (2, 3, 4, 6, 8))
        images += [TextureGenerator(palette=p)(plain(size), start=start) for p in palettes]
    return torch.cat(images)


def variations(size):
    """Two textures, each with three variations at a difference of 0.3 and two at 0.8."""
    generator = TextureGenerator()
    row = [generator, *(generator.vary(n, 0.3 if n < 3 else 0.8) for n in range(5))]
    return torch.cat([varied(plain(size), start=start) for start in (1, 4) for varied in row])


def loops(size):
    """The first quarter of a flow, and the first half of a morph between two textures."""
    flow = TextureGenerator().animate(plain(size), 32, start=5)[:8]
    return torch.cat([flow, TextureGenerator().animate(plain(size), 14, start=11, count=2)[:8]])


def draw(out, size):
    data = TextureDataset(classes=4, size=size)
    items = torch.stack([data[label + 4 * i][0] for label in range(4) for i in range(8)])
    sheets = {
        "gallery": contact_sheet(TextureGenerator()(plain(2 * size), 12), 6),
        "sheet": contact_sheet(TextureGenerator()(plain(size), 32), 8),
        "controls": contact_sheet(controls(size * 3 // 2), 5),
        "palettes": contact_sheet(photo_palettes(size * 5 // 4), 6),
        "variations": contact_sheet(variations(size * 5 // 4), 6),
        "loops": contact_sheet(loops(size), 8),
        "dataset": contact_sheet(items, 8),
    }
    for name, sheet in sheets.items():
        with files.atomic(out / f"texture-{name}.jpg") as file:
            sheet.save(file, "JPEG", quality=70, optimize=True)


def correlation(a, b):
    a, b = (x.flatten(1) - x.flatten(1).mean(1, keepdim=True) for x in (a, b))
    return torch.cosine_similarity(a, b)


def quality(size, start, seeds, images, **options):
    """The worst over the seeds of: smooth share, flat share, and correlation of two images."""
    results = []
    for seed in range(seeds):
        planes = TextureGenerator(seed, **options)(plain(size), images, start).flatten(0, 1)
        down = correlation(planes[:, 1:], planes[:, :-1])
        across = correlation(planes[:, :, 1:], planes[:, :, :-1])
        number = torch.arange(len(planes)) // 3
        pairs = planes.flatten(1).corrcoef()[number[:, None] != number].nan_to_num().abs()
        rough, flat = torch.minimum(down, across) <= 0.6, planes.std((1, 2)) < 0.05
        results.append([rough.float().mean(), flat.float().mean(), pairs.max()])
    rough, flat, closest = torch.tensor(results).amax(0)
    return f"{1 - rough:.1%} | {flat:.1%} | {closest:.2f}"


def seam(size, images, **options):
    """The mean step across the edges of an image, over the mean step inside it, in two series."""
    tiles = torch.cat([TextureGenerator(s, **options)(plain(size), images) for s in range(2)])
    edges = sum((tiles.select(axis, 0) - tiles.select(axis, -1)).abs().mean() for axis in (2, 3))
    return edges / sum(tiles.diff(dim=axis).abs().mean() for axis in (2, 3))


def photo_effect(size, seeds, **options):
    """The 5th, 50th and 95th percentiles over seeds of the mean change that a photograph makes."""
    images = torch.stack([plain(size).expand(3, -1, -1), photograph("china.jpg", size)])
    changes = [
        TextureGenerator(s, **options)(images).diff(dim=0).abs().mean() for s in range(seeds)
    ]
    percentiles = torch.tensor(changes).quantile(torch.tensor([0.05, 0.5, 0.95]))
    return " | ".join(f"{value:.3f}" for value in percentiles)


def longest_step(size, seed, count):
    """The largest mean change between frames of a loop, over the median one."""
    loop = TextureGenerator(seed, tileable=seed % 2 == 1).animate(plain(size), count=count)
    steps = (loop.roll(1, 0) - loop).abs().mean((1, 2, 3))
    return steps.max() / steps.median()


def heading(*names):
    print(f"\n| {' | '.join(names)} |\n" + "| --- " * len(names) + "|")


def main(
    out: Path = Path("docs/images"), size: int = 128, seeds: int = 5, images: int = 200
) -> None:
    """Write the pictures of the manual, and print its measures of quality.

    Args:
        out: The folder for the pictures.
        size: The side of most images, a multiple of 4.
        seeds: How many series are measured.
        images: The length of each series, at least 2. It is also the number of seeds in the table
            of influence, and five times the number in the table of loops.
    """
    draw(out, size)
    heading("output", "side", "first image", "smooth", "flat", "closest pair")
    for side, start in ((size // 4, 0), (size, 0), (2 * size, 0), (size, 100_000)):
        print(f"| colour | {side} | {start:,} | {quality(side, start, seeds, images)} |")
    for start in (0, 100_000):
        print(f"| M1 | {size} | {start:,} | {quality(size, start, seeds, images, palette='m1')} |")

    heading("seam over interior", "mixed", "flow")
    for tileable in (False, True):
        ratios = (seam(size, images, tileable=tileable, layout=n) for n in ("mixed", "flow"))
        print(f"| tileable={tileable} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")

    heading("palette", "calibrate", "5th percentile", "median", "95th percentile")
    for palette in ("mixed", "m1"):
        for calibrate in (True, False):
            effect = photo_effect(size, images, palette=palette, calibrate=calibrate)
            print(f"| {palette} | {calibrate} | {effect} |")

    heading("longest step over median", "median loop", "worst loop")
    for count in (1, 3):
        ratios = torch.tensor([longest_step(size, s, count) for s in range(max(1, images // 5))])
        print(f"| count={count} | {ratios.median():.2f} | {ratios.max():.2f} |")


if __name__ == "__main__":
    auto_cli(main)
