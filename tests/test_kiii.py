"""The network against known values, and as a module."""

import copy
import dataclasses
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kiii_torch import KIII, KIIIParams, Noise, State
from kiii_torch.backends.reference import ADAPTIVE_METHODS, FIXED_METHODS

SETOSA = torch.tensor([[5.1, 3.5, 1.4, 0.2]], dtype=torch.float64)

# From SciPy's DOP853 at rtol 1e-11: M1 of the four channels, E1, A1, C and D4, by time in ms
REFERENCE = {
    1: [0.94829, 0.66412, 0.28207, 0.05897, 0.00851, 0.01113, 0.00000, 0.00000],
    10: [12.57022, 8.86586, 4.64149, 3.56046, 1.93779, 0.13599, -2.35220, -0.00534],
    50: [13.28577, 10.49182, 3.14305, 5.75382, -0.35807, 2.51277, -0.74385, -0.20857],
}


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "numba", "max_step": 1 / 32},
        {"backend": "numba", "max_step": 1 / 32, "plastic": True},
        {"backend": "torchdiffeq", "max_step": 1 / 32},
        {"method": "dopri5"},
    ],
)
def test_reference_values(options):
    traces = KIII(4, **options).double().present(SETOSA, 50, record=["M1", "E1", "A1", "C", "D4"])
    rows = torch.cat(list(traces.values()), 2)[0]
    for time, expected in REFERENCE.items():
        assert rows[time - 1].tolist() == pytest.approx(expected, abs=1e-3 if time == 50 else 1e-5)


ORDERS = {"euler": 1, "leapfrog": 2, "midpoint": 2, "heun2": 2, "heun3": 3, "rk4": 4}


def short_run(**options):
    """Over 2 ms no node reaches the kink in Q."""
    return KIII(4, **options).double().present(SETOSA / 5, 2)


@pytest.mark.parametrize("method", FIXED_METHODS)
def test_order_of_convergence(method):
    exact, steps = short_run(max_step=2.0**-10), [2.0**-k for k in (3, 4, 5, 6)]
    errors = torch.stack(
        [(short_run(method=method, max_step=h) - exact).abs().max() for h in steps]
    )
    orders = (errors[:-1] / errors[1:]).log2().tolist()
    assert orders == pytest.approx(3 * [ORDERS[method]], abs=0.25)


@pytest.mark.parametrize("method", ADAPTIVE_METHODS)
def test_adaptive_methods_converge(method):
    found = KIII(4, method=method).present(SETOSA.float(), 1)[0, 0]
    assert found.tolist() == pytest.approx(REFERENCE[1][:4], abs=1e-3)


def test_the_zero_state_is_a_fixed_point():
    _, state = KIII(5)(torch.zeros(2, 100, 5))
    assert state.x.shape == (2, 5 * 5 + 13)
    assert not state.x.any()


def test_every_parameter_acts():
    x = torch.rand(1, 30, 3)
    usual = KIII(3)(x)[1].x
    for name, value in dataclasses.asdict(KIIIParams()).items():
        net = KIII(3, params=KIIIParams(**{name: value * 1.1}))
        assert not torch.equal(net(x)[1].x, usual), name
        assert getattr(net.params, name) == pytest.approx(value * 1.1)


def test_lateral_i_j_runs_from_j_to_i():
    net, silent = KIII(3, plastic=True), KIII(3, plastic=True)
    net.lateral.zero_()[2, 0] = 1
    silent.lateral.zero_()
    x = torch.tensor([[3.0, 0, 0]])
    change = (net.present(x, 1) - silent.present(x, 1))[0, 0].abs()
    assert change[2] > 1000 * change[:2].max()


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
@given(st.lists(st.integers(0, 12), min_size=1, max_size=4), st.booleans(), st.integers(1, 10))
def test_chunks_equal_the_whole(backend, sizes, noisy, stride):
    net = KIII(3, noise=Noise(seed=3) if noisy else None, backend=backend, max_step=1)
    x = torch.rand(2, sum(sizes), 3)
    whole, final = net(x, stride=stride)
    state, parts = None, []
    for chunk in x.split(sizes, 1):
        part, state = net(chunk, state, stride=stride)
        parts.append(part)
    assert torch.equal(torch.cat(parts, 1), whole)
    assert all(map(torch.equal, state, final))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 20))
def test_chunks_of_unequal_lengths_equal_the_whole(size, stride, length):
    net, x, lengths = KIII(3), torch.rand(2, 20, 3), torch.tensor([length, 20])
    state, parts = None, []
    for i, chunk in enumerate(x.split(size, 1)):
        left = (lengths - i * size).clamp(0, chunk.shape[1])
        part, state = net(chunk, state, lengths=left, stride=stride)
        parts.append(part)
    assert torch.equal(torch.cat(parts, 1), net(x, lengths=lengths, stride=stride)[0])


def test_each_sample_counts_its_stride_from_its_own_frame():
    net, x = KIII(3), torch.rand(2, 7, 3)
    state = net(x, lengths=[1, 4])[1]
    every, kept = net(x, state)[0], net(x, state, stride=5)[0]
    assert torch.equal(kept[0], torch.stack([every[0, 3], torch.zeros(3)]))
    assert torch.equal(kept[1], every[1, [0, 5]])


@given(st.integers(1, 25))
def test_recording_leaves_the_trajectory_alone(stride):
    net, x = KIII(3), torch.rand(2, 23, 3)
    m1, final = net(x)
    traces, state = net(x, record=list(net.columns), stride=stride)
    assert torch.equal(traces["M1"], m1[:, stride - 1 :: stride])
    assert torch.equal(state.x, final.x)
    assert traces["E1"].shape == (2, 23 // stride, 1)
    if stride in (1, 23):
        assert all(
            torch.equal(traces[name][:, -1], final.x[:, at]) for name, at in net.columns.items()
        )


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
def test_unequal_lengths_equal_separate_runs(backend):
    net, lengths = KIII(3, backend=backend, noise=Noise(seed=0)).double(), [5, 0, 9, 1]
    x = torch.rand(4, 9, 3, dtype=torch.float64)
    for row, length in enumerate(lengths):
        x[row, length:] = torch.nan
    m1, final = net(x.requires_grad_(), lengths=lengths)
    (gradient,) = torch.autograd.grad(m1.sum() + final.x.sum(), x)
    assert gradient.isfinite().all()
    for row, length in enumerate(lengths):
        start = State(*(field[[row]] for field in net.initial_state(4)))
        alone, state = net(x[[row], :length], start)
        torch.testing.assert_close(m1[[row], :length], alone, rtol=0, atol=1e-12)
        torch.testing.assert_close(
            [field[[row]] for field in final], list(state), rtol=0, atol=1e-12
        )
        assert not m1[row, length:].any()
        assert not gradient[row, length:].any()


def test_present_holds_its_patterns():
    net, patterns = KIII(3, dt=2.0, noise=Noise(seed=0)), torch.rand(2, 3)
    assert torch.equal(net.present(patterns), net(patterns[:, None].expand(2, 150, 3))[0])


def test_a_frame_is_cut_into_equal_steps():
    patterns = torch.rand(2, 3)
    coarse = KIII(3, dt=1.1, max_step=0.1).present(patterns, 11)
    assert torch.equal(coarse, KIII(3, dt=0.1).present(patterns, 11, stride=11))


def test_copies_and_state_dicts_behave_alike():
    net = KIII(4, params=KIIIParams(w_mg=-2.0), plastic=True, trainable=["a"], noise=Noise(seed=1))
    net.lateral.mul_(torch.rand(4, 4))
    loaded = KIII(4, plastic=True, noise=Noise(seed=1))
    loaded.load_state_dict(net.state_dict())
    x = torch.rand(2, 20, 4)
    for other in (loaded, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert torch.equal(other(x)[0], net(x)[0])


@pytest.mark.parametrize("name", ["a", "q_ob", "t1_s"])
@pytest.mark.parametrize(
    ("factor", "metadata"), [(-1, False), (-100, False), (0, False), (100, True)]
)
def test_a_trained_checkpoint_means_the_same_in_a_plain_network(name, factor, metadata):
    trained, plain, x = KIII(4, trainable=[name]), KIII(4), -torch.rand(2, 5, 4)
    getattr(trained, name).data.mul_(factor)
    saved = trained.state_dict()
    plain.load_state_dict(saved if metadata else dict(saved))
    assert torch.equal(plain(x)[0], trained(x)[0])
    assert torch.equal(saved[name], getattr(trained, name))


def test_double_gives_untouched_values_all_their_digits_and_keeps_changed_ones():
    net = KIII(4, plastic=True)
    net.w_mp.fill_(0.5)
    net.double()
    assert net.params == KIIIParams(w_mp=0.5)
    assert net.lateral[0, 1].item() == pytest.approx(2.5 / 3, abs=1e-15)
    assert net.float().present(torch.rand(1, 4), 5).dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float16, torch.bfloat16])
def test_narrow_inputs_are_computed_in_float32(dtype):
    x = torch.tensor([[1, 2, 3]])
    assert torch.equal(KIII(3).present(x.to(dtype), 9), KIII(3).present(x.float(), 9))


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3)])
def test_empty_in_empty_out(backend, shape):
    x = torch.zeros(shape, requires_grad=True)
    m1, state = KIII(3, backend=backend, noise=Noise())(x)
    m1.sum().backward()
    assert m1.shape == x.grad.shape == shape
    assert state.x.shape == (shape[0], 28)
