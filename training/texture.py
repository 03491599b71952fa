"""Redo the figures and claims of Zhang, Li and Freeman (2008).

python training/texture.py --config configs/texture.yaml
"""

import timeit
from itertools import count, islice
from pathlib import Path

import torch
from jsonargparse import auto_cli
from matplotlib.figure import Figure
from texture_baselines import back_propagation, chaotic_weights

from kiii_torch import TextureGenerator, files


def olfactory(image, seed, output=0, **options):
    """One M1 output, image after image, with the axes of the paper."""
    generator = TextureGenerator(seed, layout="plain", palette="m1", **options)
    return (generator(image, start=number)[0, output] for number in count())


def as_printed(image, seed, images, noise):
    """The first M1 output of the algorithm exactly as the paper prints it."""
    return iter(TextureGenerator(seed, noise=noise, as_printed=True)(image, images)[:, 0])


def take(series, images):
    return torch.stack(list(islice(series, images)))


def spectral_variety(images):
    """The mean Hellinger distance between power spectra in 32 x 32 bins. A shift adds nothing."""
    window = torch.hann_window(images.shape[1])
    centred = (images - images.mean((1, 2), keepdim=True)) * window * window[:, None]
    power = torch.fft.fftshift(torch.fft.fft2(centred), (1, 2)).abs().square()
    bins = torch.nn.functional.adaptive_avg_pool2d(power, 32).flatten(1)
    return torch.pdist((bins / bins.sum(1, keepdim=True)).sqrt()).mean() / 2**0.5


def pixel_variety(images):
    """One less the absolute correlation of an image with the one most like it, on average."""
    return 1 - images.flatten(1).corrcoef().fill_diagonal_(0).abs().amax(1).mean()


def consecutive_correlation(images):
    """The mean absolute correlation between each image and the next."""
    return images.flatten(1).corrcoef().diagonal(1).abs().mean()


def neighbour_correlation(images):
    """The correlation of each image with itself one pixel further down. It is 0 for static."""
    above, below = (part.flatten(1) for part in (images[:, :-1], images[:, 1:]))
    return torch.cosine_similarity(above - above.mean(1, True), below - below.mean(1, True))


def spread(values):
    return f"{values.mean():.3f} ({values.min():.3f} to {values.max():.3f})"


def verdict(claim, holds):
    print(f"\n{claim}: {'holds' if holds else 'does not hold'}.")


def draw(rows, images, path):
    """Write a JPEG with a few images of each series in a row."""
    numbers = [0, 1, 2, 3, images // 4, images // 2, images - 2, images - 1]
    figure = Figure(figsize=(8.6, 0.9 * len(rows) + 0.25), layout="constrained")
    for axes, (name, series) in zip(figure.subplots(len(rows), len(numbers)), rows.items()):
        for axis, picture in zip(axes, take(series, images)[numbers]):
            axis.imshow(picture, cmap="gray", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
        axes[0].set_ylabel(name, rotation=0, ha="right", va="center", fontsize=9)
    for axis, number in zip(figure.axes, numbers):
        axis.set_title(f"image {number + 1}", fontsize=9)
    with files.atomic(path) as file:
        figure.savefig(file, format="jpg", dpi=105, pil_kwargs={"quality": 70})


def main(
    figure: Path | None = None,
    size: int = 128,
    images: int = 200,
    seeds: int = 5,
    grain: float = 0.3,
    learning_rate: float = 0.03,
    timing_size: int = 512,
) -> None:
    """Measure the three claims on a plain grey seed image, and draw Figures 3 to 7.

    Args:
        figure: A JPEG file for the counterparts of Figures 3 to 7.
        size: The side of an image.
        images: The length of each series, at least 4.
        seeds: How many series of each kind. A claim must hold in every one.
        grain: The amplitude of the noise at each pixel, where that is used.
        learning_rate: The learning rate of the back-propagation network.
        timing_size: The side of the images that are timed.
    """
    plain = torch.full((1, size, size), 0.5)
    noises = {"none": {"noise": 0}, "smooth": {}, "at each pixel": {"noise": 0, "grain": grain}}
    models = {
        "olfactory": lambda seed: olfactory(plain, seed),
        "back-propagation": lambda seed: back_propagation(plain, seed, learning_rate),
        "chaotic weights": lambda seed: chaotic_weights(plain, seed),
    }
    if figure:
        rows = {
            "as printed\nno noise": as_printed(plain, 0, images, 0),
            "as printed": as_printed(plain, 0, images, 1),
            "Fig. 3\nno noise": olfactory(plain, 0, **noises["none"]),
            "Fig. 4\nnoise at each pixel": olfactory(plain, 0, **noises["at each pixel"]),
            "Fig. 4 and 6\nsmooth noise, first M1": olfactory(plain, 0),
            "Fig. 7\nsecond M1": olfactory(plain, 0, output=1),
            "Fig. 5\nback-propagation": models["back-propagation"](0),
            "chaotic weights": models["chaotic weights"](0),
        }
        draw(rows, images, figure)

    print(
        "| neighbouring pixels | first image | fourth image | last image |\n" + "| --- " * 4 + "|"
    )
    forms = {
        "as printed, no noise": lambda seed: as_printed(plain, seed, images, 0),
        "as printed": lambda seed: as_printed(plain, seed, images, 1),
        "ours": models["olfactory"],
    }
    for name, form in forms.items():
        series = (take(form(seed), images)[[0, 3, -1]] for seed in range(seeds))
        correlations = torch.stack([neighbour_correlation(s).abs() for s in series]).T
        print(f"| {name} | {' | '.join(map(spread, correlations))} |")

    print("\n| noise | variety of pixels | variety of spectra |\n| --- | --- | --- |")
    varied = {}
    for name, options in noises.items():
        series = (take(olfactory(plain, seed, **options), images) for seed in range(seeds))
        varied[name] = torch.tensor([[pixel_variety(s), spectral_variety(s)] for s in series]).T
        print(f"| {name} | {' | '.join(map(spread, varied[name]))} |")
    for name in ("smooth", "at each pixel"):
        for measure, gains in zip(("pixels", "spectra"), varied[name] - varied["none"]):
            verdict(f"Noise ({name}) adds variety of {measure}", gains.min() > 0)

    print("\n| generator | first 10 images | last 10 images |\n| --- | --- | --- |")
    growth = {}
    for name, model in models.items():
        series = [take(model(seed), images) for seed in range(seeds)]
        early, late = torch.tensor(
            [[consecutive_correlation(part) for part in (s[:10], s[-10:])] for s in series]
        ).T
        growth[name] = late - early
        print(f"| {name} | {spread(early)} | {spread(late)} |")
    verdict(
        "Back-propagation images grow alike (by over 0.2) and ours do not",
        growth["back-propagation"].min() > 0.2 > growth["olfactory"].max(),
    )

    print(f"\n| generator | ms a pass, side {timing_size} | ms a grey image |\n| --- | --- | --- |")
    plain, costs = torch.full((1, timing_size, timing_size), 0.5), {}
    for (name, model), outputs in zip(models.items(), (3, 1, 1)):
        cost = 1000 * min(timeit.repeat(model(0).__next__, number=1, repeat=20))
        costs[name] = cost / outputs
        print(f"| {name} | {cost:.1f} | {costs[name]:.1f} |")
    verdict("Ours cost less per image", costs["olfactory"] < costs["back-propagation"])


if __name__ == "__main__":
    auto_cli(main)
