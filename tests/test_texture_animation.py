import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kiii_torch import TextureGenerator

seeds = st.integers(0, 2**32)


def plain(height, width=None, dtype=torch.float32):
    return torch.full((1, height, width or height), 0.5, dtype=dtype)


def steps(loop):
    """The mean change from each frame to the next, and from the last to the first."""
    return (loop.roll(-1, 0) - loop).abs().mean((1, 2, 3))


@settings(max_examples=12)
@given(
    seeds,
    st.sampled_from([(6, 6), (9, 70), (48, 40)]),
    st.sampled_from([(16, 1), (60, 1), (60, 2)]),
    st.sampled_from(["mixed", "m1", "magma", "black,white"]),
    st.booleans(),
)
def test_a_loop_moves_in_even_steps(seed, size, length, palette, tileable):
    image = torch.rand(3, *size, generator=torch.Generator().manual_seed(seed))
    (frames, count), generator = length, TextureGenerator(seed, tileable, palette=palette)
    loop = generator.animate(image if seed % 2 else plain(*size), frames, count=count)
    assert loop.shape == (frames, 3, *size) and 0 <= loop.min() <= loop.max() <= 1
    assert 0 < steps(loop).max() < 3 * steps(loop).median()


def test_a_loop_goes_far_in_small_steps():
    loop = TextureGenerator().animate(plain(48))
    assert len(loop) == 120 and steps(loop).max() < 0.05
    assert (loop - loop[0]).abs().mean((1, 2, 3)).max() > 0.15


def test_the_steps_stay_even_where_the_picture_changes_in_bursts():
    """So little of the texture shows that one edge sweeps over all the pixels at once."""
    for start in range(3):
        loop = TextureGenerator(feature_size=10).animate(plain(8), 60, start)
        assert steps(loop).max() < 2 * steps(loop).median()


@pytest.mark.parametrize("frames", [3, 20])
def test_a_morph_shows_each_texture_in_turn(frames):
    generator, image = TextureGenerator(5, grain=0.1), torch.rand(1, 12, 20)
    loop = generator.animate(image, frames, start=7, count=3)
    shown = [(loop == still).flatten(1).all(1).nonzero().item() for still in generator(image, 3, 7)]
    assert shown == sorted(shown) and shown[0] == 0


def test_a_morph_moves_edges_and_does_not_dissolve():
    loop = TextureGenerator(palette="black,white").animate(plain(64), 12, count=2)
    assert ((loop > 0.1) & (loop < 0.9)).float().mean((1, 2, 3)).max() < 0.25


@pytest.mark.parametrize(("start", "count"), [(0, 1), (1, 1), (2, 3)])
def test_every_frame_of_a_tile_repeats(start, count):
    generator, image = TextureGenerator(tileable=True, angle=20), plain(12, 20, torch.float64)
    loop = generator.animate(image, 9, start, (0, 0, 0.8, 1.2), count=count)
    moved = generator.animate(image, 9, start, (0.4, 0.6, 0.8, 1.2), count=count)
    torch.testing.assert_close(moved, loop.roll((6, 10), (2, 3)))


def test_a_batch_and_the_iterator_give_the_same_frames():
    generator, images = TextureGenerator(), torch.rand(2, 3, 10, 10, requires_grad=True)
    frames = torch.stack(list(generator.iter_frames(images[1], 4)))
    assert torch.equal(generator.animate(images, 4)[1], frames) and not frames.requires_grad


def test_a_network_without_weights_gives_a_still_loop():
    loop = TextureGenerator(span=0, offset=0).animate(plain(8), 4)
    assert loop.isfinite().all() and not steps(loop).any()


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (plain(8), {"frames": 0}, "frames"),
        (plain(8), {"frames": 2, "count": 3}, "at least 3 frames"),
        (plain(8), {"count": 0}, "count"),
        (plain(8), {"start": -1}, "start"),
        (plain(1).expand(1, 8192, 8192), {}, "iter_frames"),
        (torch.zeros(8, 8), {}, "channels"),
    ],
)
def test_bad_calls_are_named(image, arguments, message):
    with pytest.raises(ValueError, match=message):
        TextureGenerator().animate(image, **arguments)
