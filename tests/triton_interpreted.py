"""Checks that test_triton.py runs in a process of their own, under TRITON_INTERPRET=1."""

import warnings

import pytest
import torch
from comparison import assert_agree, kiii, odd
from test_literal_kiii import assert_follows_the_equations

from kiii_torch import Bulb
from kiii_torch.backends import cuda, probe


def test_the_literal_kiii():
    assert_follows_the_equations("triton", channels=3, plastic=False, frames=1)


def test_kiii_with_uniform_laterals():
    assert_agree(kiii(3).double(), "triton", batch=2, frames=1)


def test_kiii_with_dense_laterals_in_float32():
    assert_agree(kiii(17, plastic=True), "triton", batch=2, frames=1, tolerance=1e-4)


def test_past_a_checkpoint_with_lengths_a_sweep_and_a_stride():
    options = {"ragged": True, "swept": True, "stride": 2}
    assert_agree(odd(3, plastic=True).double(), "triton", batch=30, frames=12, **options)


@pytest.mark.parametrize(("channels", "batch"), [(1, 2), (70, 3)])
def test_several_tiles_and_odd_widths(channels, batch):
    assert_agree(odd(channels, plastic=True).double(), "triton", batch, frames=1)


@pytest.mark.parametrize(
    ("method", "plastic", "per_channel", "frames"),
    [("rk4", False, "abqstpgh", 1), ("leapfrog", True, "bsg", 12)],
)
def test_per_channel_and_leapfrog(method, plastic, per_channel, frames):
    net = odd(3, plastic, method=method, per_channel=list(per_channel)).double()
    assert_agree(net, "triton", batch=5, frames=frames, ragged=frames > 1, swept=True)


def test_a_bulb():
    bulb, x, results = Bulb(5).double(), torch.randn(2, 3, 5).double(), []
    for bulb.backend in ("triton", "torchdiffeq"):
        y, _ = bulb(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), list(bulb.parameters()))])
    torch.testing.assert_close(*results)


def test_held_patterns_and_streaming():
    net, results = odd(2).double(), []
    net.noise = None
    patterns = torch.rand(2, 2, dtype=torch.float64, requires_grad=True)
    for net.backend in ("triton", "torchdiffeq"):
        _, state = net(patterns[:, None])
        trace = net.present(patterns, 2, state=state)
        results.append([trace, *torch.autograd.grad(trace.sum(), patterns)])
    torch.testing.assert_close(*results, rtol=0, atol=1e-12)
    net.backend = "triton"
    assert net.present(patterns[:0], 2).shape == (0, 2, 2)


def test_the_first_use_check_passes_a_right_kernel_and_reports_a_wrong_one_once(monkeypatch):
    def works(channels):
        settings = odd(channels).system.encode(), "rk4", "W", torch.float32, torch.device("cpu")
        with torch.no_grad():
            return probe.triton_works(*settings, True, False, False, False)

    assert works(2)
    assert not works(2000)
    right = cuda.forward
    monkeypatch.setattr(cuda, "forward", lambda *call: [t * 1.01 for t in right(*call)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert not works(3)
        assert not works(4)
    assert ["uses the much slower torchdiffeq" in str(w.message) for w in caught] == [True]
