import math

import pytest
import torch
from scipy import stats

from kiii_torch import KIII, Noise
from kiii_torch.backends import normal

X = torch.zeros(3, 20, 4)


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    first, again, other = (KIII(4, noise=Noise(seed=seed))(X)[0] for seed in (0, 0, 1))
    KIII(4)(X)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(first[0], first[1])


def test_without_a_seed_it_follows_the_global_generator():
    net = KIII(4, noise=Noise())
    first, second = net(X)[0], net(X)[0]
    torch.manual_seed(0)
    assert torch.equal(net(X)[0], first)
    assert not torch.equal(first, second)


def test_the_deviates_are_normal_and_independent_along_every_axis():
    key = torch.arange(40)
    normal = torch.ops.kiii_torch.normal(key, torch.zeros_like(key), 500, 9)
    assert stats.kstest(normal.flatten(), "norm").pvalue > 0.001
    for axis in range(3):
        assert abs((normal * normal.roll(1, axis)).mean()) < 4 / math.sqrt(normal.numel())


def test_receptor_noise_is_rectified_and_central_noise_has_its_mean_and_sd():
    noise = Noise(receptor=0.1, central=0.3, central_mean=2.0, seed=0)
    inputs = noise.added_to(torch.zeros(50, 1, 4), KIII(4).initial_state(50), 400)
    assert inputs[..., :4].min() >= 0
    assert inputs[..., 4].mean() == pytest.approx(2.0, abs=0.01)
    assert inputs[..., 4].std() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("width", [1, 4, 6, 71])
def test_the_cpu_kernel_gives_the_deviates_of_other_devices(width):
    key, start = torch.tensor([0, 5, 2**62 - 1]), torch.tensor([0, 7, 10**12])
    assert torch.equal(normal.normal(key, start, 9, width), normal._normal(key, start, 9, width))
