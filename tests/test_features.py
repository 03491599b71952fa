import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rounding import emulated_tf32
from scipy import fft, signal

from kiii_torch import DCT, KIII, CepstralPeaks, Cepstrum, KIIIFeatures, Noise, SegmentSD
from kiii_torch.features import summarise

LAYERS = [SegmentSD(), Cepstrum(), Cepstrum("idft"), Cepstrum(keep=None), CepstralPeaks()]


def scipy_cepstrum(x, transform):
    x = x.numpy().transpose(0, 2, 1)
    log_power = np.log(np.abs(fft.fft(x * signal.windows.hamming(x.shape[-1]))) ** 2)
    return fft.dct(log_power, norm="ortho") if transform == "dct" else fft.ifft(log_power).real


@given(st.integers(1, 7), st.integers(14, 60))
def test_segment_sd(segments, frames):
    x = torch.randn(2, frames, 3, dtype=torch.float64)
    expected = np.mean([part.std(1) for part in np.array_split(x.numpy(), segments, 1)], 0)
    np.testing.assert_allclose(SegmentSD(segments)(x), expected, atol=1e-12)


@given(st.integers(1, 200), st.integers(1, 90), st.data())
def test_dct(width, height, data):
    x = torch.randn(2, height, width, dtype=torch.float64)
    keep = data.draw(st.none() | st.integers(1, min(height, width)))
    np.testing.assert_allclose(
        DCT(keep=keep)(x), fft.dct(x.numpy(), norm="ortho")[..., :keep], atol=1e-12
    )
    both = fft.dctn(x.numpy(), axes=(1, 2), norm="ortho")[:, :keep, :keep]
    np.testing.assert_allclose(DCT(2, keep)(x), both, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(2, 67, 777), (900, 9, 12), (2, 1, 1009)])
@pytest.mark.parametrize("dims", [1, 2])
def test_every_way_to_the_dct_and_to_its_derivatives(dims, shape, dtype):
    def close(found, expected):
        np.testing.assert_allclose(found.detach(), expected, atol=200 * torch.finfo(dtype).eps)

    layer, options = DCT(dims), {"axes": range(-dims, 0), "norm": "ortho"}
    x, other = torch.randn(2, *shape, dtype=dtype)
    expected, inverse = fft.dctn(x.numpy(), **options), fft.idctn(other.numpy(), **options)
    close(layer(x.mT.contiguous().mT), expected)
    close(torch.func.vmap(layer)(x), expected)
    close(torch.func.jvp(layer, (other,), (x,))[1], expected)
    close(torch.func.vjp(layer, x)[1](other)[0], inverse)
    close(torch.autograd.grad(layer(x.requires_grad_()), x, other)[0], inverse)


def test_dct_under_every_mode_of_autograd():
    x = torch.randn(2, 37, dtype=torch.float64, requires_grad=True)
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(DCT(keep=30), x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(DCT(keep=30), x, **options)


@pytest.mark.parametrize("keep", [4, None])
def test_dct_compiles_and_exports_for_any_batch(keep):
    layer, x = DCT(keep=keep), torch.randn(3, 77, requires_grad=True)
    program = torch.export.export(layer, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    for other in (torch.compile(layer, fullgraph=True, backend="aot_eager"), program.module()):
        x = torch.randn(5, 77, requires_grad=True)
        found, expected = (
            (y, *torch.autograd.grad(y[:, 1].sum(), x)) for y in (other(x), layer(x))
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("transform", ["dct", "idft"])
@pytest.mark.parametrize("frames", [75, 300])
@pytest.mark.parametrize("keep", [4, 70, None])
def test_cepstrum(transform, frames, keep):
    x = torch.randn(2, frames, 3, dtype=torch.float64)
    expected = scipy_cepstrum(x, transform)[..., :keep]
    np.testing.assert_allclose(Cepstrum(transform, keep)(x), expected, atol=1e-10)


def test_the_cepstrum_of_an_odd_length_has_first_and_second_derivatives():
    x = torch.randn(1, 21, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Cepstrum(), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(Cepstrum(), x, fast_mode=True)


def test_cepstral_peaks():
    x = torch.randn(3, 300, 2, dtype=torch.float64)
    rows = zip(CepstralPeaks()(x).flatten(0, 1), scipy_cepstrum(x, "dct").reshape(6, -1))
    for peaks, cepstrum in rows:
        places = [p for p in signal.argrelmax(cepstrum, order=2)[0] if 16 <= p < 48]
        top = sorted(places, key=lambda p: -cepstrum[p])[:2]
        assert peaks.tolist() == pytest.approx([v for p in top for v in (p, cepstrum[p])])


@pytest.mark.parametrize("layer", [*LAYERS, DCT(), DCT(2)], ids=repr)
class TestEveryLayer:
    def test_gradients(self, layer):
        x = torch.randn(1, 70, 2, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(layer, x, fast_mode=True)

    @pytest.mark.parametrize("level", [0.0, 1e-20, 3.0, 1e30])
    def test_finite_on_a_constant_channel(self, layer, level):
        x = torch.full((1, 100, 2), level, requires_grad=True)
        features = layer(x)
        features.sum().backward()
        assert features.isfinite().all()
        assert x.grad.isfinite().all()

    def test_an_empty_batch(self, layer):
        assert layer(torch.zeros(0, 100, 2)).shape == (0, *layer(torch.zeros(1, 100, 2)).shape[1:])

    def test_float32_under_autocast(self, layer):
        x = torch.randn(2, 100, 3).bfloat16()
        with torch.autocast("cpu", torch.bfloat16):
            features = layer(x)
        torch.testing.assert_close(features, layer(x.float()), rtol=0, atol=0)

    def test_float32_under_tf32_with_its_gradient(self, layer):
        def with_gradient(x):
            features = layer(x)
            return features, *torch.autograd.grad(features.sum(), x)

        x = torch.randn(2, 100, 3, requires_grad=True)
        expected = with_gradient(x)
        with emulated_tf32():
            torch.testing.assert_close(with_gradient(x), expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("layer", LAYERS[:3], ids=repr)
def test_swapped_axes_are_refused(layer):
    with pytest.raises(ValueError, match="order of the axes"):
        layer(torch.zeros(1, 3, 100))


def test_summarise_holds_few_traces_and_changes_nothing():
    net, patterns, sizes = KIII(64, noise=Noise(seed=0)), torch.rand(900, 64), []

    def last(traces):
        sizes.append(len(traces))
        return traces[:, -1]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    result = summarise(net, patterns, last, 50)
    torch.set_num_threads(threads)
    assert max(sizes) < 450
    assert torch.equal(result, net.present(patterns, 50)[:, -1])


def test_kiii_features_are_of_unit_scale_with_moderate_gradients():
    x = torch.randn(200, 16, requires_grad=True)
    layer = KIIIFeatures(16)
    features = layer(x)
    features.square().sum().backward()
    assert features.shape == (200, layer.out_features)
    assert abs(features.mean()) < 0.2
    assert 0.7 < features.std() < 1.4
    assert 0.1 < x.grad.std() < 20
