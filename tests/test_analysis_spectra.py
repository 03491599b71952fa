"""Spectra, amplitudes, the resting activity, and fits to a spectrum."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from kiii_torch import KII, KIII, KIIIParams, Noise, analysis
from kiii_torch.analysis.search import minimise


@given(st.integers(4, 90), st.integers(4, 200), st.floats(0.1, 8))
def test_the_spectrum_is_scipys_welch(segment, frames, dt):
    x = 3 + torch.randn(2, frames, 3, dtype=torch.float64)
    found, length = analysis.spectrum(x, dt, segment * dt), min(segment, frames)
    overlap = length - length // 2
    frequencies, power = signal.welch(x.numpy(), 1000 / dt, "hann", length, overlap, axis=1)
    np.testing.assert_allclose(found.frequencies, frequencies)
    np.testing.assert_allclose(found.power, power, atol=1e-12)
    np.testing.assert_allclose(found.mean().power[:, :, 0], power.mean(2), atol=1e-12)


@given(st.integers(20, 45), st.floats(-3, 0))
def test_peak_and_slope_read_back_a_target(half, slope):
    target = analysis.gamma_spectrum(2.0 * half, slope, height=30, width=2)
    assert target.peak(30, 100).item() == 2 * half
    assert target.slope(2, 24).item() == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize("frequency", [2, 10, 64, 300])
def test_the_peak_is_sought_in_the_whole_spectrum(frequency):
    wave = 5 + torch.sin(2 * math.pi * frequency * torch.arange(4000) / 1000)
    found = analysis.spectrum((wave + 0.1 * torch.randn(4000))[None, :, None])
    assert found.peak().item() == frequency
    assert 30 <= found.peak(30, 100).item() <= 100


def test_a_flat_line_has_no_peak():
    assert analysis.spectrum(torch.full((1, 600, 1), 0.7)).peak().isnan()


def test_the_amplitude_pattern_follows_each_channel_over_time():
    wave = torch.sin(2 * math.pi * torch.arange(400) / 20)
    gains = torch.tensor([[1.0, 2.0], [3.0, 0.0]]).repeat_interleave(200, 0)
    pattern = analysis.amplitude((5 + wave[:, None] * gains)[None]) * 2**0.5
    assert pattern.shape == (1, 7, 2)
    torch.testing.assert_close(pattern[0, [0, 2, 4, 6]], gains[[0, 0, -1, -1]])


@pytest.mark.parametrize("dtype", [torch.int16, torch.float16])
def test_recordings_in_narrow_types_are_widened(dtype):
    x = torch.randint(-2000, 2000, (1, 600, 1))
    assert torch.equal(analysis.spectrum(x.to(dtype)).power, analysis.spectrum(x.float()).power)


@pytest.mark.parametrize("measure", [analysis.spectrum, analysis.amplitude])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(600, 2), "batch, time, channels"),
        (torch.zeros(1, 2, 600), "order of the axes"),
        (torch.zeros(0, 600, 2), "empty"),
        (torch.full((1, 600, 1), math.nan), "NaN"),
        (torch.full((1, 600, 1), 1e30), "overflow"),
    ],
)
def test_wrong_traces_are_refused(measure, x, message):
    with pytest.raises(ValueError, match=message):
        measure(x)


@pytest.mark.parametrize("channels", [4, 16, 64])
def test_the_resting_activity_lasts_ten_seconds_and_peaks_in_the_gamma_band(channels):
    m1 = KIII(channels, noise=Noise(seed=0)).present(torch.zeros(8, channels), 10_000)
    assert (m1[:, -1000:].std(1).mean(1) > 0.5).all()
    peaks = analysis.spectrum(m1).mean().peak()
    assert ((peaks > 30) & (peaks < 100)).all()


def test_each_row_of_a_sweep_has_its_own_resting_spectrum():
    net = KIII(4, noise=Noise())
    both = analysis.resting_spectrum(analysis.sweep(net, a=[0.22, 0.3]), 500, runs=3)
    alone = analysis.resting_spectrum(analysis.sweep(net, a=0.3), 500, runs=3)
    torch.testing.assert_close(both.power[1:], alone.power)


def test_the_resting_spectrum_averages_its_runs():
    def roughness(runs):
        found = analysis.resting_spectrum(KII(noise=Noise()), 500, runs=runs).band(200, 500)
        return found.power.log().diff(dim=1).std()

    assert roughness(64) < roughness(1) / 4


def test_the_resting_spectrum_leaves_out_the_transient_from_the_start():
    damped = KII(params={"w_mm": 0.1, "w_mg": -1.0, "w_gm": 1.0, "w_gg": -0.5})
    assert analysis.resting_spectrum(damped, 1000).power.max() < 1e-20


def test_a_fit_interpolates_to_the_frequencies_of_its_target():
    grid = analysis.Spectrum(torch.arange(3.0), torch.tensor([1.0, 10.0, 1000.0])[None, :, None])
    levels = analysis.fitting._levels(grid, torch.tensor([0.5, 1.25, 2.0]))
    assert levels[0].tolist() == pytest.approx([5, 15, 30])


def test_a_fit_recovers_moved_parameters_whatever_the_units():
    moved = {"a": 0.17, "w_mg": -2.5}
    truth = analysis.resting_spectrum(
        KIII(4, KIIIParams(**moved), noise=Noise()), runs=32, seed=999
    )
    target = truth._replace(power=1e6 * truth.power).band(2, 200)
    net = KIII(4, noise=Noise())
    fit = analysis.fit_spectrum(net, target, list(moved), generations=15)
    assert fit.params == pytest.approx(moved, rel=0.05)
    assert fit.error < fit.initial_error / 2
    assert fit.spectrum.peak() == target.mean().peak()
    assert fit.net.params.a == fit.params["a"]
    assert net.params == KIII(4).params


@pytest.mark.parametrize("seed", range(6))
def test_the_search_works_in_one_dimension(seed):
    best = minimise(lambda points, runs: np.abs(points[:, 0] - 0.9), 1, 10, seed, progress=False)
    assert best == pytest.approx([0.9], abs=0.01)


def test_a_fit_repeats_and_leaves_the_global_generators_alone():
    net, target = KII(noise=Noise()), analysis.gamma_spectrum()
    before = torch.get_rng_state(), np.random.get_state()[1:3]
    fits = [analysis.fit_spectrum(net, target, "a", generations=2, duration=500) for _ in range(2)]
    assert fits[0].params == fits[1].params
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_equal(before[1], np.random.get_state()[1:3])


@pytest.mark.parametrize(
    ("net", "names", "message"),
    [
        (KII(), [], "one or more"),
        (KII(), ["w"], "no parameter"),
        (KII(params={"w_mm": 0.0}), ["w_mm"], "no factor"),
        (KII(dt=5), ["a"], "shorter dt"),
        (KII(params={"b": 3.0}), ["b"], "max_step"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_before_its_search(net, names, message):
    with pytest.raises(ValueError, match=message):
        analysis.fit_spectrum(net, analysis.gamma_spectrum(), names, generations=100_000)
