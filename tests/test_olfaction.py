"""`KIIIParams.eeg()` rests, bursts and learns as the manual says."""

import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from kiii_torch import KIII, Hebbian, KIIIParams, Noise, analysis


def at_rest(channels, rows, **options):
    """The preset, and its state after the initial transient."""
    net = KIII(channels, KIIIParams.eeg(), noise=Noise(seed=11), **options)
    return net, net(torch.zeros(rows, 500, channels))[1]


def hold(net, patterns, duration, state):
    return net(patterns.float()[:, None].expand(-1, duration, -1), state)


@pytest.mark.parametrize("channels", [16, 256])
def test_rest_has_a_falling_spectrum_without_a_comb(channels):
    net, state = at_rest(channels, 2)
    m1 = net.present(torch.zeros(2, channels), 6000, state=state)
    f, power = signal.welch(m1.numpy(), 1000, nperseg=500, axis=1)
    band = (f >= 4) & (f <= 100)
    for levels in np.log10(power.mean(2)[:, band]):
        assert -2.6 < np.polyfit(np.log10(f[band]), levels, 1)[0] < -1.4
        assert 10 * (levels - ndimage.median_filter(levels, 9, mode="nearest")).max() < 3


def test_rest_is_chaotic_and_lasts_without_noise():
    net = KIII(16, KIIIParams.eeg())
    assert analysis.lyapunov(net, torch.zeros(1, 16), duration=1000, starts=3) > 20
    m1 = net(torch.zeros(1, 3000, 16), at_rest(16, 1)[1])[0]
    assert m1[:, 1000:].std(1).min() > 0.02


@pytest.mark.parametrize("channels", [16, 256])
def test_a_sniff_gives_a_gamma_burst_that_ends_with_it(channels):
    quarter, every = torch.arange(channels) % 4 == 0, torch.ones(channels)
    patterns = torch.stack([level * mask for level in (1, 3, 5) for mask in (quarter, every)])
    net, state = at_rest(channels, 6)
    rest, state = hold(net, 0 * patterns, 1000, state)
    burst, state = hold(net, patterns, 300, state)
    after = hold(net, 0 * patterns, 1300, state)[0][:, 300:]

    sd, peaks = rest.std(1).mean(), analysis.spectrum(burst).mean().peak()
    assert 35 < peaks.min() <= peaks.max() < 90
    assert burst[:, 50:].std(1).mean(1).min() > 4 * sd
    assert after.std(1).mean(1).tolist() == pytest.approx([sd.item()] * 6, rel=0.25)
    assert (after.mean(1) - rest.mean()).abs().max() < sd


def test_an_unreinforced_background_habituates_and_another_pattern_does_not():
    masks = torch.arange(48) // 16 == torch.arange(2)[:, None]
    net, state = at_rest(48, 2, plastic=True)
    responses = []
    for _ in range(12):
        m1, state = hold(net, 0.6 * masks, 200, state)
        Hebbian().update(net, m1[:1], reinforced=False)
        state = hold(net, 0 * masks, 200, state)[1]
        responses.append((m1.std(1) * masks).sum(1))
    background, other = responses[-1] / responses[0]
    assert background < 0.85 < 0.95 < other


def test_learning_without_a_reset_improves_classification_and_leaves_the_rest():
    generator = torch.Generator().manual_seed(0)
    odours = (torch.rand(8, 64, generator=generator).argsort() < 8).float()
    labels = torch.arange(96) % 8
    inputs = torch.cat([odours, odours[labels] + 0.4 * torch.randn(96, 64, generator=generator)])
    net, state = at_rest(64, 1, plastic=True)

    def accuracy_and_resting_sd(state):
        rest, state = net(torch.zeros(1, 1500, 64), state)
        copies = type(state)(*(field.repeat_interleave(len(inputs), 0) for field in state))
        scores = hold(net, inputs, 200, copies)[0].std(1).corrcoef()[8:, :8]
        return (scores.argmax(1) == labels).float().mean(), rest[:, 300:].std(1).mean().item()

    untrained, sd_before = accuracy_and_resting_sd(state)
    for odour in odours.repeat_interleave(5, 0).split(1):
        m1, state = hold(net, odour, 200, state)
        Hebbian().update(net, m1, reinforced=True)
        state = hold(net, 0 * odour, 200, state)[1]
    trained, sd_after = accuracy_and_resting_sd(state)

    pairs = (odours.T @ odours > 0).fill_diagonal_(False)
    assert torch.equal(net.lateral > net.uniform_lateral, pairs)
    assert trained > max(0.9, untrained + 0.05)
    assert sd_after == pytest.approx(sd_before, rel=0.2)
