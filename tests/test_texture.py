import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rounding import emulated_tf32, matmul_precision, tf32_backend

from kiii_torch import TextureDataset, TextureGenerator
from kiii_torch.texture import logistic, nodes, receptors

numbers = st.integers(0, 40)


def plain(height, width=None, grey=0.5, dtype=torch.float32):
    return torch.full((1, height, width or height), grey, dtype=dtype)


def correlation(a, b):
    a, b = (x.flatten(1) - x.flatten(1).mean(1, keepdim=True) for x in (a, b))
    return torch.cosine_similarity(a, b)


def roughness(images):
    return images.diff(dim=-1).abs().mean()


def test_a_group_is_wired_as_in_equation_4():
    def sources(node):
        signs = nodes.SIGNS[nodes.NODES.index((node, 0))]
        return {f"{n}.{g}": s for (n, g), s in zip(nodes.NODES, signs) if s}

    assert sources("M1") == {"P.0": 1, "M2.0": 1, "M1.1": 1, "M1.2": 1, "G1.0": -1, "G2.0": -1}
    assert sources("M2") == sources("G2") == {"M1.0": 1, "G1.0": 1}
    feedback = {"E1.None": 1, "C.None": 1}
    assert sources("G1") == {"M2.0": 1, "M1.0": 1, "G2.0": 1, "G1.1": -1, "G1.2": -1} | feedback


@given(st.integers(2, 8), st.floats(0.3, 1.2), numbers)
def test_skipping_nodes_changes_nothing(sweeps, a, seed):
    random = np.random.default_rng(seed)
    parameters, triples = random.uniform(-2, 1, nodes.PARAMETERS), random.normal(size=(3, 9))
    gains, thresholds, links = np.split(parameters, [6, 26])
    weights, inputs, state = nodes.SIGNS.copy(), np.zeros((20, 9)), np.zeros((20, 9))
    weights[weights != 0] *= links
    inputs[:6] = gains[:, None] * np.tile(triples, (2, 1))
    for _ in range(sweeps):
        state = np.sin(a * (weights @ state + inputs - thresholds[:, None]))

    built = nodes.sine_network(a * parameters, sweeps)
    drive = torch.tensor(
        built.gains[:, None] * np.tile(triples, (2, 1)) - built.thresholds[:, None]
    )
    for spare in (None, drive.new_empty(2, 20 * 9)):
        m1 = nodes.m1_outputs(drive[None], built.tensors(drive), spare)[0]
        np.testing.assert_allclose(m1, state[:3], atol=1e-10)


def test_plain_receptors_see_x_and_y():
    built = nodes.sine_network(np.linspace(-2, 1, nodes.PARAMETERS), 4)
    field = receptors.draw_field(np.random.default_rng(0), "plain", noise=0)
    y, x = np.arange(5.0) + 20, np.arange(7.0) - 3
    rows, columns = receptors.drive_factors(field, built, y, x)
    seen = np.stack([*np.meshgrid(x, y), np.zeros((5, 7))] * 2)
    expected = built.gains[:, None, None] * seen - built.thresholds[:, None, None]
    np.testing.assert_allclose(np.sin(rows @ columns), np.sin(expected), atol=1e-12)


@given(st.floats(3.57, 4), st.integers(0, logistic.RESTART - 2))
def test_variables_follow_the_logistic_map(rate, number):
    now, then = (logistic.variables_of(3, rate, number + step) for step in (0, 1))
    np.testing.assert_array_equal(then, rate * now * (1 - now))


@pytest.mark.parametrize(
    ("seed", "start", "size", "palette"),
    [(0, 0, 96, "mixed"), (1, 0, 32, "mixed"), (2, 100_000, 64, "mixed"), (3, 0, 64, "m1")],
)
def test_200_consecutive_images_are_smooth_lively_and_different(seed, start, size, palette):
    images = TextureGenerator(seed, palette=palette).float()(plain(size), 200, start)
    planes = images.flatten(0, 1)
    assert images.shape == (200, 3, size, size) and 0 <= images.min() <= images.max() <= 1
    down = correlation(planes[:, 1:], planes[:, :-1])
    across = correlation(planes[:, :, 1:], planes[:, :, :-1])
    assert (torch.minimum(down, across) > 0.6).float().mean() >= 0.9
    assert (planes.std((1, 2)) < 0.05).float().mean() < 0.02
    assert images.flatten(1).corrcoef().fill_diagonal_(0).abs().max() < 0.9


@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 900), numbers, st.booleans())
def test_batch_block_and_start_change_no_bit(height, width, block, start, tileable):
    seeds = torch.rand(2, 3, height, width)
    options = {"tileable": tileable, "grain": 0.1, "angle": 25 * (start % 2)}
    together = TextureGenerator(**options)(seeds, 2, start)
    alone = TextureGenerator(block=block, **options)(seeds[1], 1, start + 1)
    assert torch.equal(together[1, 1:], alone)


def test_a_call_changes_nothing():
    generator, image, state = TextureGenerator(grain=0.1), plain(16), torch.get_rng_state()
    first = generator(image, 2)
    assert torch.equal(first, generator(image, 2))
    assert torch.equal(first, pickle.loads(pickle.dumps(generator))(image, 2))
    assert torch.equal(image, plain(16)) and torch.equal(state, torch.get_rng_state())
    assert not torch.equal(first, TextureGenerator(1, grain=0.1)(image, 2))


@given(numbers, st.floats(0.3, 2), st.floats(0.3, 2))
def test_a_tile_moved_by_half_is_the_tile_rolled(number, height, width):
    generator, image = TextureGenerator(tileable=True), plain(12, 20, dtype=torch.float64)
    tile = generator(image, 1, number, (0, 0, height, width))
    moved = generator(image, 1, number, (height / 2, width / 2, height, width))
    torch.testing.assert_close(moved, tile.roll((6, 10), (2, 3)))


@pytest.mark.parametrize("axis", [2, 3])
def test_a_seam_is_no_rougher_than_the_interior_even_on_a_ramp(axis):
    ramp = torch.linspace(0, 0.5, 96) + torch.linspace(0, 0.5, 64)[:, None]

    def seam(tileable):
        images = TextureGenerator(tileable=tileable)(ramp[None], 40)
        edge = images.select(axis, 0) - images.select(axis, -1)
        return edge.abs().mean() / images.diff(dim=axis).abs().mean()

    assert seam(True) <= 1 and seam(False) > 2


@given(numbers)
def test_any_resolution_and_window_show_the_same_texture(number):
    generator = TextureGenerator(palette="m1")
    whole = generator(plain(128, dtype=torch.float64), 1, number)
    part = generator(plain(32, 64, dtype=torch.float64), 1, number, (0.5, 0.25, 0.25, 0.5))
    torch.testing.assert_close(part, whole[:, :, 64:96, 32:96])
    torch.testing.assert_close(
        generator(plain(384), 1, number)[:, :, 1::3, 1::3], whole.float(), atol=2e-3, rtol=0
    )


def test_a_far_window_keeps_its_precision():
    generator, window = TextureGenerator(palette="m1"), (1e6, -1e6, 0.2, 0.2)
    exact = generator(plain(24, dtype=torch.float64), 5, window=window)
    torch.testing.assert_close(
        generator(plain(24), 5, window=window), exact.float(), atol=2e-3, rtol=0
    )


@pytest.mark.parametrize(
    ("smoother", "rougher"),
    [({"feature_size": 2}, {}), ({"sweeps": 3}, {}), ({}, {"sweeps": 5}), ({}, {"grain": 0.3})],
)
def test_controls_change_the_roughness(smoother, rougher):
    less, more = (roughness(TextureGenerator(**o)(plain(48), 20)) for o in (smoother, rougher))
    assert more > 1.2 * less


def test_a_pixel_of_the_seed_changes_that_pixel_only():
    generator, image = TextureGenerator(palette="m1"), plain(8)
    image[0, 2, 5] = 1
    changed = (generator(image) != generator(plain(8))).any(1)[0]
    assert changed.nonzero().tolist() == [[2, 5]]
    torch.testing.assert_close(generator(image.expand(3, -1, -1)), generator(image))


@pytest.mark.parametrize("palette", ["m1", "mixed", "magma"])
def test_gradients_reach_the_seed_image(palette):
    generator = TextureGenerator(tileable=True, palette=palette, grain=0.1)
    seeds = torch.rand(2, 3, 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: generator(x, 2), seeds, fast_mode=True)
    images = generator(seeds, 2)
    torch.testing.assert_close(images, generator(seeds.detach(), 2))
    assert torch.autograd.grad(images.sum(), seeds)[0].abs().mean() > 0.01


def test_half_precision_and_autocast_compute_in_float32():
    generator = TextureGenerator()
    expected = generator(plain(16))
    assert torch.equal(generator(plain(16).half()), expected)
    with torch.autocast("cpu"):
        assert torch.equal(generator(plain(16)), expected)


def test_tf32_changes_no_pixel():
    generator, image = TextureGenerator(grain=0.1), torch.rand(1, 24, 16)
    expected = generator(image, 3), TextureDataset(size=16)[5][0]
    with emulated_tf32():
        found = generator(image, 3), TextureDataset(size=16)[5][0]
    assert all(map(torch.equal, found, expected))


def test_tf32_reaches_neither_gradients_nor_compiled_code():
    def paint(generator, image):
        pictures = generator(image)
        return pictures, *torch.autograd.grad(pictures.sum(), image)

    generator, image = TextureGenerator(palette="m1"), torch.rand(1, 24, 16, requires_grad=True)
    expected = paint(generator, image)
    with emulated_tf32():
        torch.testing.assert_close(paint(generator, image), expected, atol=1e-3, rtol=0)
    with matmul_precision("high"):
        compiled = torch.compile(generator, backend=tf32_backend)(image.detach())
    torch.testing.assert_close(compiled, expected[0], atol=1e-3, rtol=0)


def test_work_stays_on_the_device():
    images = TextureGenerator(tileable=True)(plain(20).to("meta"), 2)
    assert images.is_meta and images.shape == (2, 3, 20, 20)


@pytest.mark.cuda
def test_cuda_matches_the_cpu():
    generator, image = TextureGenerator(tileable=True, grain=0.1), torch.rand(3, 50, 70)
    torch.testing.assert_close(
        generator(image.cuda(), 5).cpu(), generator(image, 5), atol=5e-3, rtol=0
    )


def test_compiled_matches_eager():
    generator, image = TextureGenerator(block=256), torch.rand(1, 24, 16)
    compiled = torch.compile(generator, backend="aot_eager")
    torch.testing.assert_close(compiled(image, 2, 5), generator(image, 2, 5))


def test_no_heavy_library_is_imported():
    code = (
        "import sys, torch, kiii_torch as kt; kt.TextureGenerator(grain=0.1)(torch.ones(1, 8, 8));"
        "print({'torchvision', 'matplotlib', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 3.5}, r"logistic rate must be in \[3.57, 4\]"),
        ({"rate": 4.01}, "logistic rate"),
        ({"sweeps": 1}, "sweeps"),
        ({"feature_size": 0}, "feature_size"),
        ({"noise": float("nan")}, "finite"),
        ({"palette": "sunset"}, "no palette 'sunset'"),
        ({"palette": ["#000000"]}, "one string"),
        ({"palette": "red,bleu"}, "'bleu' is not a colour"),
        ({"palette": "red," * 9}, "at most 8 colours"),
        ({"angle": float("inf")}, "angle"),
        ({"variations": [3]}, "pairs"),
        ({"variations": [(0, 2)]}, "difference"),
        ({"as_printed": True, "tileable": True}, "as printed has no tileable"),
        ({"layout": "tartan"}, "damask"),
        ({"seed": -1}, "seed"),
        ({"tileable": "no"}, "True or False"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TextureGenerator(**options)


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (torch.zeros(1, 8, 8, dtype=torch.uint8), {}, "/ 255"),
        (np.zeros((1, 8, 8)), {}, "float tensor"),
        (torch.zeros(8, 8, 3), {}, "1 or 3 channels"),
        (torch.zeros(8, 8), {}, r"\(channels, H, W\)"),
        (torch.zeros(1, 0, 8), {}, "empty"),
        (plain(8, grey=255), {}, r"in \[0, 1\]"),
        (plain(8, grey=float("nan")), {}, "NaN"),
        (plain(1).expand(1, 1, 10**6), {}, "at most 32,768"),
        (plain(1).expand(1, 8192, 8192), {"frames": 100}, "fewer frames"),
        (plain(8), {"frames": 0}, "frames"),
        (plain(8), {"start": -1}, "start"),
        (plain(8), {"window": (0, 0, 1)}, "top, left"),
        (plain(8), {"window": (0, 0, 0, 1)}, "side"),
    ],
)
def test_bad_calls_are_named(image, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TextureGenerator()(image, **arguments)
