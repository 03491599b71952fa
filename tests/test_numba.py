"""The fused CPU kernel against the reference."""

import pytest
import torch
from comparison import assert_agree, kiii, odd
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kiii_torch import KIII, KIIIParams, KSet, Noise, sigmoid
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


@pytest.mark.parametrize(("trainable", "batch"), [((), 1), (("lateral",), 1), (("lateral",), 20)])
def test_gradients_of_held_patterns(trainable, batch):
    net, results = KIII(5, plastic=True, trainable=trainable, noise=Noise(seed=0)).double(), []
    patterns = torch.rand(batch, 5, dtype=torch.float64, requires_grad=True)
    for net.backend in ("numba", "torchdiffeq"):
        loss = net.present(patterns, 20).sin().sum()
        results.append(torch.autograd.grad(loss, [patterns, *net.parameters()]))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


@given(shape=st.floats(0.0625, 8, width=32))
@example(shape=5.0)
@example(shape=5.5)
@example(shape=2.0**-13)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-14)])
def test_q_is_accurate_relative_to_its_size(dtype, tolerance, shape):
    # With slow rates and a tiny step, the reader's speed after one step is a b h Q(x).
    wiring = Wiring([Node("X"), Node("Y", None)], [Link("Y", "X")], "Y")
    step = 2.0**-60
    net = KSet(wiring, 1, {"a": 1.0, "b": 1.0, "q": shape}, dt=step).to(dtype)
    sizes = torch.cat([torch.logspace(-9, 2, 2000), torch.linspace(0.001, 6, 20_000)]).to(dtype)
    x = torch.cat([-sizes, sizes])
    state = net.initial_state(len(x))
    state.x[:, 0] = x
    q = net(torch.zeros(len(x), 1, 1), state)[1].v[:, 1] / step
    torch.testing.assert_close(q.double(), sigmoid(x.double(), shape), rtol=tolerance, atol=0)


def test_float32_gradients_from_the_tables_of_q_are_those_of_float64():
    x = torch.linspace(-4, 6, 1001).view(-1, 1, 1)
    wiring, results = Wiring([Node("X"), Node("Y", None)], [Link("Y", "X")], "Y"), []
    for dtype in (torch.float32, torch.float64):
        net = KSet(wiring, 1, {"a": 1.0, "b": 1.0, "q": 5.0}, dt=2.0**-20).to(dtype)
        net.q = net.q.expand(len(x)).clone().requires_grad_()
        state = net.initial_state(len(x))
        state.x[:, 0] = x[:, 0, 0]
        out = net(torch.zeros_like(x), state._replace(x=state.x.requires_grad_()))[1].v[:, 1]
        by_x, by_q = torch.autograd.grad(out.sum() * 2**20, [state.x, net.q])
        results.append([by_x[:, 0].double(), by_q.double()])
    torch.testing.assert_close(*results, rtol=0, atol=5e-5)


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
