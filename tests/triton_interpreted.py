"""Checks that test_triton.py runs in a process of their own, under TRITON_INTERPRET=1."""

import pytest
import torch
from comparison import ODD_PARAMS, ODD_WIRING, assert_agree, kiii, odd
from test_literal_kiii import assert_follows_the_equations
from triton.runtime.interpreter import InterpretedFunction

from kiii_torch import Bulb, KSet, Noise, lattice
from kiii_torch.backends import ops, probe, system
from kiii_torch.wiring import NOISE, RECEPTOR, Link, Node, Wiring

# The interpreter is slow, so a few steps must pass a checkpoint. The kernels are not yet imported.
system.CHECKPOINT_STEPS = 4


@pytest.fixture(autouse=True)
def _faster_calls(monkeypatch):
    """The interpreter patches triton.language anew for each call, which takes half of its time."""
    call = InterpretedFunction.__call__

    def call_directly(function, *arguments, **keywords):
        if function.fn.__module__.startswith("kiii_torch"):
            return function.rewrite()(*arguments, **keywords)
        return call(function, *arguments, **keywords)

    monkeypatch.setattr(InterpretedFunction, "__call__", call_directly)


def test_the_literal_kiii():
    assert_follows_the_equations("triton", channels=3, plastic=False, frames=1)


def test_kiii_with_its_central_nodes_in_several_populations():
    assert_agree(kiii(3, dt=0.5).double(), "triton", batch=2, frames=1)


def test_kiii_with_copies_of_its_central_nodes_and_a_matrix_in_float32():
    assert_agree(kiii(17, plastic=True, dt=0.5), "triton", batch=2, frames=1, tolerance=1e-4)


def test_past_a_checkpoint_with_lengths_a_sweep_and_a_stride():
    options = {"ragged": True, "swept": True, "stride": 2}
    assert_agree(odd(3, plastic=True).double(), "triton", batch=30, frames=3, **options)


@pytest.mark.parametrize(("channels", "batch"), [(1, 2), (70, 3)])
def test_several_tiles_and_odd_widths(channels, batch):
    assert_agree(odd(channels, plastic=True, dt=0.4).double(), "triton", batch, frames=1)


@pytest.mark.parametrize(
    ("method", "plastic", "per_channel", "frames"),
    [("rk4", False, "abqstpgh", 1), ("leapfrog", True, "bsg", 3)],
)
def test_per_channel_and_leapfrog(method, plastic, per_channel, frames):
    net = odd(3, plastic, method=method, per_channel=list(per_channel)).double()
    assert_agree(net, "triton", batch=5, frames=frames, ragged=frames > 1, swept=True)


@pytest.mark.parametrize(
    ("plastic", "sparse", "options"),
    [(False, "p", {}), (True, "g", {"method": "leapfrog", "per_channel": ["g"]})],
)
def test_dense_and_sparse_coupling(plastic, sparse, options):
    coupling = {"g": torch.randn(6, 6) / 3} | {sparse: lattice(2, 3) * torch.rand(6, 6)}
    net = odd(6, plastic, coupling=coupling, dt=0.8, **options).double()
    assert_agree(net, "triton", batch=3, frames=1, swept=True)


def test_repeated_links_a_shared_matrix_and_every_kind_of_central_node():
    nodes = [Node("V", None, central=True), Node("Y", "r", central=True, rates=("b", "b"))]
    links = [
        *(Link("V", "Y", 0.3), Link("V", "Y", "h"), Link("Y", "V", "p"), Link("Y", "Y", "g")),
        *(Link("V", "W", "h"), Link("Y", NOISE, "p"), Link("Z", "Y", -0.6), Link("W", "V", "g")),
        *(Link("W", RECEPTOR, "g", "lateral"), Link("U", "U", 0.4, "lateral")),
    ]
    wiring = Wiring([*ODD_WIRING.nodes, *nodes], [*ODD_WIRING.links, *links], "V")
    options = {"coupling": {"g": torch.randn(5, 5) / 3}, "noise": Noise(seed=1), "dt": 0.5}
    net = KSet(wiring, 5, ODD_PARAMS | {"r": 2.0}, per_channel=["r", "p"], **options).double()
    assert_agree(net, "triton", batch=2, frames=1, swept=True)


def test_a_bulb():
    bulb, x, results = Bulb(5).double(), torch.randn(2, 3, 5).double(), []
    for bulb.backend in ("triton", "torchdiffeq"):
        y, _ = bulb(x)
        results.append([y, *torch.autograd.grad(y.sin().sum(), list(bulb.parameters()))])
    torch.testing.assert_close(*results)


def test_held_patterns_and_streaming():
    net, results = odd(2, dt=0.4).double(), []
    net.noise = None
    patterns = torch.rand(2, 2, dtype=torch.float64, requires_grad=True)
    for net.backend in ("triton", "torchdiffeq"):
        _, state = net(patterns[:, None])
        trace = net.present(patterns, 0.8, state=state)
        results.append([trace, *torch.autograd.grad(trace.sum(), patterns)])
    torch.testing.assert_close(*results, rtol=0, atol=1e-12)
    net.backend = "triton"
    assert net.present(patterns[:0], 0.8).shape == (0, 2, 2)


def test_the_first_use_check_passes_the_kernels_and_sees_a_sparse_matrixs_gradient(monkeypatch):
    net = odd(4, plastic=True, coupling={"g": lattice(2, 2)})
    settings = net.system.encode(), "leapfrog", "W", torch.float32, torch.device("cpu")
    with torch.no_grad():
        assert probe.triton_works(*settings, True, True, True, True, True)

    cuda = ops._module("triton")
    right = cuda.backward

    def spoil(*call):
        gradients = right(*call)
        gradients.entries[net.system.matrices[-1].entries] *= 2
        return gradients

    monkeypatch.setattr(cuda, "backward", spoil)
    with pytest.warns(RuntimeWarning, match="differ from the reference"):
        assert not probe.triton_works(*settings, False, False, False, False, True)
