"""The random options of the texture tools have the distributions that they state."""

import pytest
import torch

from kiii_torch import TextureDataset, TextureGenerator
from kiii_torch.texture import RandomTextureBlend


def test_the_blend_happens_with_its_probability_and_at_a_uniform_strength():
    blend = RandomTextureBlend(strength=(0.2, 0.6), p=0.3)
    strengths = torch.tensor([blend.make_params([])["strength"] for _ in range(2000)])
    used = strengths[strengths > 0]
    assert len(used) / 2000 == pytest.approx(0.3, abs=0.04)
    quantiles = used.quantile(torch.tensor([0, 0.5, 1]))
    assert quantiles.tolist() == pytest.approx([0.2, 0.4, 0.6], abs=0.03)


def test_more_jitter_moves_an_item_further_from_its_class():
    items = [TextureDataset(size=32, jitter=j, palette="m1")[0][0] for j in (0, 0.002, 0.02)]
    near, far = ((item - items[0]).abs().mean() for item in items[1:])
    assert 0 < 3 * near < far


def test_labels_pass_through_the_target_transform():
    assert TextureDataset(classes=5, size=8, target_transform="abcde".__getitem__)[7][1] == "c"


def test_a_variation_of_a_variation_starts_from_the_first_one():
    plain, first = torch.full((1, 32, 32), 0.5), TextureGenerator().vary(1, 0.8)
    second = first.vary(2, 0.05)(plain)
    assert (second - first(plain)).norm() < (second - TextureGenerator()(plain)).norm() / 2
