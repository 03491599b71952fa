"""Under torch.set_default_dtype(torch.float64), everything gives what it gives without it."""

import pytest
import torch

import kiii_torch as kt
from kiii_torch import analysis, texture
from kiii_torch.features import summarise


def ramp(*shape):
    """Values from -1 to 0 with no pattern, in the default dtype."""
    count = torch.Size(shape).numel()
    return (torch.arange(count) ** 2 * 37 % 101 / -101).view(shape)


def hebbian():
    net, pattern = kt.KIII(16, plastic=True), torch.where(torch.arange(16) < 3, 0.7, -0.3)[None]
    kt.Hebbian().fit(net, pattern, epochs=1)
    return net.lateral


def bulb_rnn():
    rnn = kt.BulbRNN(2, 8)
    for parameter in rnn.parameters():  # Random numbers depend on the dtype.
        parameter.data = ramp(*parameter.shape)
    return rnn(ramp(9, 2))[0]


def fitted_error():
    net, target = kt.K0(noise=kt.Noise()), analysis.gamma_spectrum()
    fit = analysis.fit_spectrum(net, target, "a", generations=1, duration=100)
    return torch.tensor(fit.initial_error)


CALLS = {
    "K0": lambda: kt.K0(2)(ramp(2, 9, 2))[0],
    "KI": lambda: kt.KI(2)(ramp(2, 9, 2))[0],
    "KII": lambda: kt.KII(2)(ramp(2, 9, 2))[0],
    "KIII": lambda: kt.KIII(2, noise=kt.Noise(seed=0))(ramp(2, 9, 2))[0],
    "BulbRNN": bulb_rnn,
    "float32 input": lambda: kt.KIII(2)(ramp(2, 9, 2).float())[0],
    "dopri5": lambda: kt.KII(2, method="dopri5")(ramp(2, 3, 2))[0],
    "KIIIFeatures": lambda: kt.KIIIFeatures(3)(ramp(2, 3)),
    "summarise": lambda: summarise(kt.KIII(3), ramp(2, 3), kt.SegmentSD()),
    "Cepstrum": lambda: kt.Cepstrum()(ramp(2, 100, 2)),
    "CepstralPeaks": lambda: kt.CepstralPeaks()(ramp(2, 100, 2)),
    "DCT": lambda: kt.DCT(2)(ramp(9, 70)),
    "Hebbian": hebbian,
    "TextureGenerator": lambda: kt.TextureGenerator(grain=0.1)(-ramp(1, 9, 9)),
    "TextureDataset": lambda: kt.TextureDataset(size=9)[3][0],
    "RandomTextureBlend": lambda: texture.RandomTextureBlend()(-ramp(3, 9, 9)),
    "spectrum": lambda: analysis.spectrum(ramp(1, 100, 2)).slope(10, 400),
    "amplitude": lambda: analysis.amplitude(ramp(1, 200, 2)),
    "lyapunov": lambda: analysis.lyapunov(kt.K0(), ramp(1, 1), duration=100, warmup=200) / 220,
    "fixed_points": lambda: analysis.fixed_points(kt.KI(), ramp(2, 1), starts=2).x,
    "bifurcation": lambda: analysis.bifurcation(kt.K0(), input=[1, 2]).peaks,
    "regime_map": lambda: analysis.regime_map(kt.K0(), a=[0.2], b=[0.7], duration=50).regimes,
    "fit_spectrum": fitted_error,
}


@pytest.mark.parametrize("name", CALLS)
def test_float64_as_the_default(name):
    expected = CALLS[name]()
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    try:
        found = CALLS[name]()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, expected, rtol=5e-3, atol=5e-3, check_dtype=False)
