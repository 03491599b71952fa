"""Mistakes get errors that name the cause."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from kiii_torch import KII, KIII, KIIIFeatures, KIIIParams, KSet, Noise
from kiii_torch.wiring import Link, Node, Wiring

X = torch.zeros(2, 5, 3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: KIII(0), "channels must be at least 1"),
        (lambda: KIII(2.5), "whole number"),
        (lambda: KIII(10**6, plastic=True), "at most 20,000"),
        (lambda: KIII(3, dt=0), "dt must be positive"),
        (lambda: KIII(3, max_step=1e-12), "dt / max_step"),
        (lambda: KIII(3, method="rk5"), "method must be one of"),
        (lambda: KIII(3, backend="jax"), "backend must be one of"),
        (lambda: KIII(3, backend="numba", method="euler"), "only the methods rk4 and leapfrog"),
        (lambda: KIII(3, noise=0.1), "Noise"),
        (lambda: KIII(3, params={"a": 1}), "KIIIParams"),
        (lambda: KIII(3, trainable=["w_xx"]), "no parameter 'w_xx'"),
        (lambda: KIII(3, trainable=["lateral"]), "plastic=True"),
        (lambda: KIII(3, plastic=True, trainable=["w_mml"]), "only sets the start"),
        (lambda: KIII(3, method="explicit_adams"), "method must be one of"),
        (lambda: KIII(3, per_channel=["w_xx"]), "no parameter 'w_xx'"),
        (lambda: KIII(3, per_channel=["lateral"], plastic=True), "each pair of channels"),
        (lambda: KIII(3, per_channel=["w_mml"], plastic=True), "only sets the start"),
        (lambda: KIII(3, per_channel=["a"]).params, "value"),
        (lambda: KIII(3).load_state_dict(KIII(3, per_channel="a").state_dict()), "3 values of a"),
        (lambda: KIII(12, 32), "BulbRNN"),
        (lambda: KII(12, num_layers=2), "BulbRNN"),
        (lambda: KIII(3, trainable=True), "BulbRNN"),
        (lambda: KIII(3)(pack_sequence(list(X))), "BulbRNN"),
        (lambda: KIIIParams(a=-1), "a must be positive"),
        (lambda: KIIIParams(w_mg=float("nan")), "w_mg must be finite"),
        (lambda: KIIIParams(q_p="2"), "q_p must be a number"),
        (lambda: Noise(receptor=-1), "receptor must be at least 0"),
        (lambda: KIII(3)(X.mT), "swapped"),
        (lambda: KIII(3)(X[0]), "present"),
        (lambda: KIII(3)(X.numpy()), "as_tensor"),
        (lambda: KIII(3).present(X), "Sequences go to net"),
        (lambda: KIII(3).present(X[0], 0), "duration"),
        (lambda: KIII(3).half()(X), "autocast"),
        (lambda: KIII(3)(X, record=["M3"]), "record must name"),
        (lambda: KIII(3)(X, stride=0), "stride"),
        (lambda: KIII(3)(X, lengths=[1]), "2 whole numbers"),
        (lambda: KIII(3)(X, lengths=[1, 6]), "between 0 and the input's 5 frames"),
        (lambda: KIII(3)(X, KIII(4).initial_state(2)), "state that this network returned"),
        (lambda: KIII(3)(X, KIII(3).initial_state(1)), "state that this network returned"),
        (lambda: KIIIFeatures(3)(torch.full((1, 3), torch.inf)), "NaN or infinite"),
        (lambda: Wiring([Node("A"), Node("A")], [], "A"), "unique"),
        (lambda: Wiring([Node("A")], [Link("A", "B")], "A"), "names a node"),
        (lambda: KSet(Wiring([Node("A")], [], "A"), 1, {"a": 1}), "no value for b, q"),
    ],
)
def test_bad_arguments(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize(
    "name", ["max_step", "dt", "plastic", "trainable", "per_channel", "params"]
)
def test_what_is_fixed_at_construction_cannot_be_set(name):
    with pytest.raises(AttributeError, match=f"{name} is fixed"):
        setattr(KIII(3), name, 1)


def test_the_weight_that_a_matrix_replaces_cannot_be_changed_alone():
    net = KIII(3, plastic=True)
    with pytest.raises(ValueError, match="only sets the start of 'lateral'"):
        net.w_mml = torch.tensor(1.0)
    net.w_mml.fill_(1.0)
    with pytest.raises(ValueError, match="only sets the start of 'lateral'"):
        net(X)
    other = KIII(3, KIIIParams(w_mml=1.0), plastic=True)
    net.load_state_dict(other.state_dict())
    assert torch.equal(net(X + 1)[0], other(X + 1)[0])


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
class TestBadValues:
    def test_a_trace_that_cannot_fit(self, backend):
        with pytest.raises(MemoryError, match="larger stride"):
            KIII(3, backend=backend).present(torch.zeros(1000, 3), 1e12)

    @pytest.mark.parametrize("bad", [torch.nan, torch.inf])
    def test_input(self, backend, bad):
        x = X.clone()
        x[1, 4, 2] = bad
        with pytest.raises(ValueError, match="sample 1, frame 4, channel 2"):
            KIII(3, backend=backend)(x)

    @pytest.mark.parametrize(("level", "weight"), [(1e38, 1.5), (1.0, 1e38)])
    def test_overflow(self, backend, level, weight):
        with pytest.raises(ValueError, match=r"diverged.*Scale the input"):
            KIII(3, KIIIParams(w_mm=weight), backend=backend)(X + level)

    def test_unstable_step(self, backend):
        with pytest.raises(ValueError, match="Lower max_step"):
            KIII(3, backend=backend, dt=5, max_step=5)(X)

    @pytest.mark.parametrize("name", ["w_mg", "lateral"])
    def test_parameter(self, backend, name):
        net = KIII(3, backend=backend, plastic=True)
        getattr(net, name).fill_(torch.nan)
        with pytest.raises(ValueError, match=f"{name}.*NaN"):
            net(X)
