"""The fused CPU kernel against the reference."""

import pytest
import torch
from comparison import assert_agree, kiii, odd
from hypothesis import given, settings
from hypothesis import strategies as st

from kiii_torch import KIII, KIIIParams, KSet
from kiii_torch.backends.reference import sigmoid
from kiii_torch.wiring import Link, Node, Wiring


@pytest.mark.parametrize("plastic", [False, True])
@pytest.mark.parametrize(("channels", "batch"), [(1, 5), (3, 37), (17, 1), (17, 16), (70, 3)])
def test_50_ms_and_every_gradient_agree(channels, batch, plastic):
    assert_agree(kiii(channels, plastic).double(), "numba", batch, frames=50)


@given(st.integers(1, 40), st.integers(1, 35), st.integers(1, 14), st.integers(1, 3))
def test_another_wiring_with_lengths_a_sweep_and_a_stride(channels, batch, frames, stride):
    options = {"ragged": True, "swept": True, "stride": stride}
    assert_agree(odd(channels, plastic=True).double(), "numba", batch, frames, **options)


@pytest.mark.parametrize(
    ("method", "plastic", "per_channel"),
    [("rk4", False, "abqstpgh"), ("leapfrog", True, "bsg"), ("leapfrog", False, "")],
)
@given(st.integers(1, 40), st.integers(1, 35), st.integers(1, 14), st.integers(1, 3))
@settings(max_examples=10)
def test_per_channel_and_leapfrog(method, plastic, per_channel, channels, batch, frames, stride):
    net = odd(channels, plastic, method=method, per_channel=list(per_channel)).double()
    assert_agree(net, "numba", batch, frames, ragged=True, swept=True, stride=stride)


@pytest.mark.parametrize(("channels", "batch"), [(3, 37), (19, 2)])
def test_a_kiii_with_every_parameter_per_channel(channels, batch):
    net = kiii(channels, per_channel=KIII(1).wiring.parameters, method="leapfrog").double()
    assert_agree(net, "numba", batch, frames=20)


def test_float32_agrees_to_its_rounding():
    assert_agree(kiii(17, plastic=True), "numba", batch=19, frames=5, tolerance=1e-4)


@pytest.mark.parametrize("trainable", [(), ("lateral",)])
def test_gradients_of_held_patterns(trainable):
    net, results = KIII(5, plastic=True, trainable=trainable).double(), []
    patterns = torch.rand(20, 5, dtype=torch.float64, requires_grad=True)
    for net.backend in ("numba", "torchdiffeq"):
        loss = net.present(patterns, 20).sin().sum()
        results.append(torch.autograd.grad(loss, [patterns, *net.parameters()]))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", [5.0, 2.0**-13])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-14)])
def test_q_is_accurate_relative_to_its_size(dtype, tolerance, shape):
    # With slow rates and a tiny step, the reader's speed after one step is a b h Q(x).
    wiring = Wiring([Node("X"), Node("Y", None)], [Link("Y", "X")], "Y")
    step = 2.0**-60
    net = KSet(wiring, 1, {"a": 1.0, "b": 1.0, "q": shape}, dt=step).to(dtype)
    sizes = torch.logspace(-9, 2, 2000, dtype=dtype)
    x = torch.cat([-sizes, sizes])
    state = net.initial_state(len(x))
    state.x[:, 0] = x
    q = net(torch.zeros(len(x), 1, 1), state)[1].v[:, 1] / step
    torch.testing.assert_close(q.double(), sigmoid(x.double(), shape), rtol=tolerance, atol=0)


@pytest.mark.parametrize("plastic", [False, True])
@pytest.mark.parametrize("channels", [1, 4, 17, 70])
def test_a_sample_does_not_depend_on_its_batch_even_in_chaos(channels, plastic):
    net, patterns = KIII(channels, plastic=plastic), torch.rand(67, channels)
    together = net.present(patterns)
    for rows in (slice(0, 1), slice(66, 67), slice(5, 26)):
        assert torch.equal(net.present(patterns[rows]), together[rows])


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
def test_gradients_are_finite_in_float32_at_large_inputs(backend):
    patterns = torch.full((2, 4), 8.0, requires_grad=True)
    options = {"plastic": True, "trainable": ["lateral", "q_p", "a", "k_pr"]}
    net = KIII(4, KIIIParams(q_pc=1e-4), backend=backend, **options)
    net.present(patterns, 40).square().mean().backward()
    assert all(t.grad.isfinite().all() and t.grad.any() for t in (patterns, net.lateral, net.a))
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
