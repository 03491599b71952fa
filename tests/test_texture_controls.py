"""Palettes, the angle, the seed image's influence, variations, and the model as printed."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps

from kiii_torch import TextureDataset, TextureGenerator
from kiii_torch.texture import PALETTES, logistic, nodes, palette_from_image

CORNERS = ["000000", "0000ff", "ff0000", "ff00ff", "00ff00", "00ffff", "ffff00", "ffffff"]


def plain(height, width=None, dtype=torch.float32):
    return torch.full((1, height, width or height), 0.5, dtype=dtype)


def rgb(codes):
    return torch.tensor([list(bytes.fromhex(code.lstrip("#"))) for code in codes]) / 255


@pytest.mark.parametrize(
    "codes", [PALETTES["delft"].split(), *(CORNERS[:count] for count in range(2, 9))]
)
def test_every_colour_of_a_palette_covers_an_area(codes):
    images = TextureGenerator(palette=",".join(codes))(plain(48), 8, window=(0, 0, 1, 1))
    errors = (images.movedim(1, -1).flatten(0, 2)[:, None] - rgb(codes)).abs().amax(2)
    assert errors.amin(0).max() < 1e-5
    assert (errors < 0.1).float().mean(0).min() > 0.25 / len(codes)


def test_a_palette_brings_no_other_colours():
    reds = TextureGenerator(palette="black, #550000 aa0000,RED,red")(plain(32))[0]
    assert reds[0].std() > 0.1 and not reds[1:].any()
    pixels = TextureGenerator(palette="viridis")(plain(32))[0].flatten(1).T
    assert torch.cdist(pixels, torch.tensor(colormaps["viridis"].colors)).amin(1).max() < 0.01


def test_a_photographs_colours_are_found_from_dark_to_light():
    colours = rgb(["102040", "c02010", "30a050", "e8e0d0"])
    areas = torch.tensor([700, 20, 180, 100])
    photo = colours.repeat_interleave(areas, 0).T.reshape(3, 25, 40)
    found = palette_from_image(photo + 0.02 * torch.randn_like(photo))
    torch.testing.assert_close(rgb(found.split(",")), colours, atol=0.02, rtol=0)
    assert palette_from_image(photo, 8) == "#102040,#c02010,#30a050,#e8e0d0"
    assert palette_from_image(torch.eye(4)[None]) == "#000000,#ffffff"
    with pytest.raises(ValueError, match="only one colour"):
        palette_from_image(plain(4))


@given(st.integers(0, 40), st.integers(-4, 4))
def test_right_angles_turn_the_picture_anticlockwise(number, turns):
    upright, turned = (
        TextureGenerator(angle=angle)(plain(20, dtype=torch.float64), 1, number, (0, 0, 1, 1))
        for angle in (10, 10 + 90 * turns)
    )
    torch.testing.assert_close(turned, upright.rot90(turns, (2, 3)))


def test_a_tiny_angle_changes_little():
    upright, turned = (TextureGenerator(angle=a, grain=0.1)(plain(20, 30), 5) for a in (0, 1e-6))
    torch.testing.assert_close(turned, upright, atol=1e-3, rtol=0)


def test_the_waves_of_a_tile_turn_the_same_way():
    def spectrum(**options):
        generator = TextureGenerator(layout="plain", noise=0, palette="m1", sweeps=2, **options)
        image = generator(plain(64), window=(0, 0, 2, 2))[0, 0]
        return torch.fft.fft2(image - image.mean()).abs().flatten()

    tile, same, opposite = (
        spectrum(angle=angle, tileable=tileable)
        for angle, tileable in ((30, True), (30, False), (-30, False))
    )
    assert tile @ same > 2 * tile @ opposite


@pytest.mark.parametrize("palette", ["delft", "m1"])
def test_influence_is_about_the_same_for_every_seed(palette):
    def spread(calibrate):
        images = torch.stack([plain(40), torch.rand(1, 40, 40)])
        generators = (TextureGenerator(s, palette=palette, calibrate=calibrate) for s in range(120))
        pairs = torch.stack([generator(images, window=(0, 0, 1, 1)) for generator in generators])
        changes = pairs.diff(dim=1).abs().flatten(1).mean(1)
        return changes.std() / changes.mean()

    assert spread(True) < min(0.17, 0.75 * spread(False))


def test_more_influence_shows_more_and_none_shows_nothing():
    image = torch.rand(1, 32, 32)

    def shown(influence):
        grey = TextureGenerator(influence=influence)(image, 10).mean(1).flatten(1)
        return torch.cat([image.view(1, -1), grey]).corrcoef()[0, 1:]

    assert (torch.stack([shown(i) for i in (-1, 0, 0.5, 1, 2)]).diff(dim=0) > 0).all()
    assert torch.equal(TextureGenerator(influence=0)(image), TextureGenerator()(plain(32)))


def test_variations_differ_as_much_as_asked_and_keep_the_colours():
    generator, image = TextureGenerator(3), plain(48)
    original = generator(image, 10)
    assert torch.equal(generator.vary(5, 0)(image, 10), original)
    changes = [(generator.vary(5, d)(image, 10) - original).abs().mean() for d in (0.01, 0.1, 0.5)]
    assert changes == sorted(changes) and changes[0] < 0.05 < 0.15 < changes[2]
    first, second = generator.vary(0)(image, 10), generator.vary(1)(image, 10)
    assert (first - second).abs().mean() > 0.1 and generator.variations == ()
    torch.testing.assert_close(first.amin((2, 3)), original.amin((2, 3)), atol=0.1, rtol=0)


def test_the_model_as_printed_follows_the_papers_steps():
    image, state, expected = torch.rand(1, 3, 4, dtype=torch.float64), np.zeros((20, 3, 4)), []
    triples = np.stack([*np.meshgrid(np.arange(4), np.arange(3)), 255 * image[0].numpy()])
    for number in range(5):
        gains, thresholds, links = np.split(-2 + 3 * logistic.variables_of(8, 4.0, number), [6, 26])
        total = -thresholds[:, None, None] + np.zeros_like(state)
        for (target, source), weight in zip(np.argwhere(nodes.SIGNS), links):
            total[target] += nodes.SIGNS[target, source] * weight * state[source]
        total[:6] += gains[:, None, None] * np.concatenate([triples, triples])
        state = np.sin(total)
        expected.append((state[:3] + 1) / 2)

    generator = TextureGenerator(8, noise=0, as_printed=True)
    np.testing.assert_allclose(generator(image, 3, start=2), expected[2:], atol=1e-9)
    assert (TextureGenerator(8, as_printed=True)(image) - generator(image)).abs().mean() > 0.02


def test_what_the_model_as_printed_cannot_do_is_named():
    generator = TextureGenerator(as_printed=True)
    for call, message in (
        (lambda: generator(plain(4), window=(0, 0, 1, 1)), "no window"),
        (lambda: generator(plain(4), start=10**9), "a start of"),
        (lambda: generator.vary(0), "no variations"),
        (lambda: TextureDataset(as_printed=True), "no classes"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
