"""Draw the manual's textures and measure the defaults: python training/texture_gallery.py"""

from pathlib import Path

import torch
from jsonargparse import auto_cli

from kiii_torch import TextureDataset, TextureGenerator, files
from kiii_torch.texture import contact_sheet


def plain(size):
    return torch.full((1, size, size), 0.5)


def correlation(a, b):
    a, b = (x.flatten(1) - x.flatten(1).mean(1, keepdim=True) for x in (a, b))
    return torch.cosine_similarity(a, b)


def measure(size, start, seeds, images=200, **options):
    """The worst over the seeds of: smooth share, flat share, and likeness of two images."""
    results = []
    for seed in range(seeds):
        planes = TextureGenerator(seed, **options)(plain(size), images, start).flatten(0, 1)
        down = correlation(planes[:, 1:], planes[:, :-1])
        across = correlation(planes[:, :, 1:], planes[:, :, :-1])
        number = torch.arange(len(planes)) // 3
        pairs = planes.flatten(1).corrcoef()[number[:, None] != number].nan_to_num().abs()
        rough, flat = torch.minimum(down, across) <= 0.6, planes.std((1, 2)) < 0.05
        results.append([rough.float().mean(), flat.float().mean(), pairs.max()])
    rough, flat, likeness = torch.tensor(results).amax(0)
    return f"{1 - rough:.1%} | {flat:.1%} | {likeness:.2f}"


def seam(size, seeds, **options):
    """The mean step across the edges of an image, over the mean step inside it."""
    images = torch.cat([TextureGenerator(s, **options)(plain(size), 200) for s in range(seeds)])
    edges = sum((images.select(axis, 0) - images.select(axis, -1)).abs().mean() for axis in (2, 3))
    return edges / sum(images.diff(dim=axis).abs().mean() for axis in (2, 3))


def controls(size=256):
    """One texture under each control. The last is a tile, shown two by two."""
    settings = [{}, {"feature_size": 2.5}, {"sweeps": 5}, {"noise": 0}, {"grain": 0.15}]
    settings += [{"palette": "magma"}]
    images = [TextureGenerator(**options)(plain(size)) for options in settings]
    ring = torch.cos(
        14 * torch.hypot(*torch.meshgrid([torch.linspace(-1, 1, size)] * 2, indexing="ij"))
    )
    images.append(TextureGenerator(influence=2)(ring[None] / 2 + 0.5))
    images.append(TextureGenerator(tileable=True)(plain(size // 2)).repeat(1, 1, 2, 2))
    return torch.cat(images)


def main(out: Path = Path("docs/images"), seeds: int = 5) -> None:
    """Write the pictures into `out`, and print the measures over `seeds` series of 200 images."""
    data = TextureDataset(classes=4, size=128)
    items = torch.stack([data[label + 4 * i][0] for label in range(4) for i in range(8)])
    sheets = {
        "gallery": contact_sheet(TextureGenerator()(plain(280), 12), 6),
        "sheet": contact_sheet(TextureGenerator()(plain(128), 64)),
        "controls": contact_sheet(controls(), 4),
        "dataset": contact_sheet(items, 8),
    }
    for name, sheet in sheets.items():
        with files.atomic(out / f"texture-{name}.jpg") as file:
            sheet.save(
                file, "JPEG", quality=72, subsampling=0 if name != "sheet" else 2, optimize=True
            )

    print("| output | side | first image | smooth | flat | closest pair |\n" + "| --- " * 6 + "|")
    for size, start in ((32, 0), (128, 0), (256, 0), (128, 100_000)):
        print(f"| colour | {size} | {start:,} | {measure(size, start, seeds)} |")
    for start in (0, 100_000):
        print(f"| M1 | 128 | {start:,} | {measure(128, start, seeds, palette='m1')} |")
    print("\n| seam over interior | mixed | flow |\n| --- | --- | --- |")
    for tileable in (False, True):
        ratios = (f"{seam(128, 2, tileable=tileable, layout=n):.2f}" for n in ("mixed", "flow"))
        print(f"| tileable={tileable} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    auto_cli(main)
