"""Sweeps, exponents, fixed points and maps."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kiii_torch import K0, KI, KII, KIII, KIIIParams, Noise, analysis


def constant(level, batch=1, channels=4):
    return torch.full((batch, channels), level)


@given(st.sampled_from(sorted(vars(KIIIParams()))), st.floats(0.5, 1.5))
def test_a_row_of_a_sweep_is_the_network_with_that_value(name, factor):
    usual, x = getattr(KIIIParams(), name), torch.linspace(0, 1, 4).expand(2, -1)
    rows = analysis.sweep(KIII(4), **{name: [usual, usual * factor]}).present(x, 10)
    nets = KIII(4), KIII(4, KIIIParams(**{name: usual * factor}))
    expected = torch.cat([net.present(x[:1], 10) for net in nets])
    # The CPU kernel reads Q from a table unless q varies, and the two ways round differently.
    torch.testing.assert_close(rows, expected, rtol=0, atol=1e-4 if name.startswith("q") else 0)


def test_a_sweep_of_a_trainable_parameter_has_a_gradient_for_each_row():
    net = K0(trainable=["k"], backend="torchdiffeq")
    swept = analysis.sweep(net, k=[1.0, 2.0])
    last = swept.present(torch.tensor([[1.0], [3.0]]), 3)[:, -1, 0]
    last.sum().backward()
    torch.testing.assert_close(swept.k.grad, last / swept.k)
    assert net.k.grad is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"w_gm_": [1.0]}, "no parameter"),
        ({"a": [0.1, -0.1]}, "positive"),
        ({"w_mg": [1.0, math.nan]}, "finite"),
        ({"w_mg": []}, "one or more"),
        ({"w_mg": [[1.0, 2.0]]}, "one axis"),
        ({"w_mg": [1.0, 2.0], "w_gm": [1.0, 2.0, 3.0]}, "equally many"),
        ({"lateral": [1.0]}, "share"),
        ({"w_mml": [1.0]}, "plastic"),
        ({"b": [0.5, 50.0]}, "max_step"),
    ],
)
def test_a_wrong_sweep_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        analysis.sweep(KIII(4, plastic=True, trainable=["b"]), **values)


def test_four_channels_are_chaotic_at_0_1_and_damped_at_minus_0_5():
    assert analysis.lyapunov(KIII(4), constant(0.1)) > 10
    assert (analysis.lyapunov(KIII(4), constant(-0.5, 4)) < -20).all()


@pytest.mark.parametrize("level", [0.5, 100.0], ids=["merged channels", "large states"])
def test_rounding_error_is_not_mistaken_for_chaos(level):
    # A few starts have a chaotic transient of seconds, in float64 too. The warm-up outlasts it.
    assert analysis.lyapunov(KIII(4), constant(level, 128), starts=1, warmup=8000).abs().max() < 5


@pytest.mark.parametrize(
    ("net", "inputs"),
    [
        (K0().double(), constant(1.0, 1, 1)),
        (KI().double(), constant(0.0, 1, 1)),
        (KII(), constant(-0.5, 1, 1)),
        (KIII(4), constant(-0.5)),
    ],
    ids=["K0", "KI", "KII", "KIII"],
)
def test_at_a_stable_fixed_point_the_exponent_is_the_leading_eigenvalue(net, inputs):
    points = analysis.fixed_points(net, inputs)
    rates = points.eigenvalues[points.stable, 0].real
    for exponent in analysis.lyapunov(net, inputs, starts=5, per_start=True)[0]:
        assert (exponent / rates - 1).abs().min() < 0.01


def test_the_perturbed_trajectory_has_the_same_noise():
    exponent = analysis.lyapunov(K0(noise=Noise(central=1.0)).double(), constant(0.0, 1, 1))
    assert exponent.item() == pytest.approx(-220, rel=0.01)


@pytest.mark.parametrize("interval", [10, 1000])
def test_the_interval_does_not_change_the_exponent(interval):
    damped, chaotic = analysis.lyapunov(
        KIII(4), torch.cat([constant(-0.5), constant(0.1)]), interval=interval
    )
    assert damped.item() == pytest.approx(-25.6, abs=0.1)
    assert 14 < chaotic < 24


def test_rows_that_converge_too_fast_for_the_interval_are_measured_again():
    rates = torch.tensor([0.002, 0.5, 0.02, 1.0])
    net = analysis.sweep(K0(params={"b": 2.0}), a=rates)
    exponents = analysis.lyapunov(net, constant(1.0, 1, 1), duration=400, interval=500, starts=3)
    torch.testing.assert_close(exponents, -1000 * rates, rtol=0.02, atol=0)


def test_the_median_ignores_a_rare_attractor_that_per_start_shows():
    inputs = torch.tensor([[0.09, 0.1, 0.11, 0.12]]).expand(10, -1)
    each = analysis.lyapunov(KIII(4), inputs, per_start=True)
    medians = analysis.lyapunov(KIII(4), inputs)
    assert each.min() < 1
    assert torch.equal(medians, each.median(1).values)
    assert ((medians > 14) & (medians < 24)).all()


def test_starts_that_run_in_turn_equal_starts_that_run_together(monkeypatch):
    def exponents():
        net = analysis.sweep(KIII(4, noise=Noise()), w_mg=[-2.0, -2.5])
        return analysis.lyapunov(
            net, constant(0.1), duration=50, warmup=50, starts=3, per_start=True
        )

    together = exponents()
    monkeypatch.setattr(analysis.exponents, "_BATCH_STATES", 1)
    assert torch.equal(exponents(), together)
    assert len(together.unique()) == 6


def test_an_exponent_depends_on_its_seed_and_not_on_later_rows():
    def exponents(batch, seed):
        return analysis.lyapunov(KIII(4), constant(0.1, batch), duration=200, warmup=100, seed=seed)

    assert torch.equal(exponents(2, 0), exponents(3, 0)[:2])
    assert not torch.equal(exponents(2, 0), exponents(2, 1))


def test_all_three_fixed_points_of_a_strong_ki_are_found():
    points = analysis.fixed_points(
        KI(params={"w_12": 2.0, "w_21": 2.0}).double(), constant(0.0, 2, 1)
    )
    assert points.row.tolist() == [0, 0, 0, 1, 1, 1]
    assert points.stable.tolist() == [True, True, False] * 2
    x, order = points.x[:3, 0].sort()
    assert x[1:].tolist() == pytest.approx([0, 10], abs=1e-8)
    assert x[0] == pytest.approx(10 * (1 - math.exp((1 - math.exp(x[0])) / 5)))
    assert points.stable[order].tolist() == [True, False, True]
    # At zero, (s + a) (s + b) = +-2 a b.
    roots = np.concatenate([np.roots([1, 0.94, 0.22 * 0.72 * (1 - w)]) for w in (2, -2)])
    np.testing.assert_allclose(points.eigenvalues[order[1]].real, np.sort(1000 * roots.real)[::-1])


def test_a_network_stays_at_its_fixed_points_with_learned_laterals():
    net, inputs = KII(3, plastic=True, backend="torchdiffeq").double(), torch.rand(1, 3)
    net.lateral.copy_(torch.rand(3, 3))
    x = analysis.fixed_points(net, inputs, starts=4).x
    state = net.initial_state(len(x))._replace(x=x)
    assert len(x)
    torch.testing.assert_close(net(inputs.expand(len(x), 1, 3), state)[1].x, x)


def test_a_bifurcation_diagram_shows_rest_and_then_a_limit_cycle():
    net = KI(params={"w_21": 1.0}, dt=0.25).double()
    name, values, peaks = analysis.bifurcation(net, w_12=[-4.0, -8.0])
    fine = KI(params={"w_12": -8.0, "w_21": 1.0}, dt=0.01).double()
    top = fine(torch.eye(200_000, 1)[None])[0][:, -5000:].max()
    assert name == "w_12"
    assert peaks[values == -4].abs().max() < 1e-9
    assert (values == -8).sum() > 20
    assert (peaks[values == -8] - top).abs().max() < 1e-3 * top


def test_a_bifurcation_diagram_leaves_unstable_symmetric_orbits():
    # At this input, rounding puts about one run in twelve on such an orbit.
    net, inputs, states = KIII(4), constant(0.5, 96), []
    net.register_forward_hook(lambda _, x, y: states.append(y[1]))
    analysis.bifurcation(net, input=inputs[:, 0])

    def least_gap(state):
        """Over 3 s, how far apart the two closest channels ever get."""
        m1 = KIII(4).present(inputs, 3000, state=state)
        gaps = (m1[..., None] - m1[..., None, :]).abs().amax(1)
        return (gaps + torch.eye(4)).amin((1, 2))

    last = states[-1]
    symmetric = least_gap(last) < 1e-3
    disturbed = least_gap(last._replace(x=last.x + 1e-5 * torch.randn_like(last.x)))
    assert symmetric.any()
    assert disturbed[symmetric].max() < 0.1


def test_a_trace_without_peaks_gives_its_level():
    diagram = analysis.bifurcation(K0(2).double(), input=[1.0, 2.0], pattern=[0, 0.5], channel=1)
    assert diagram.peaks.tolist() == pytest.approx([1.5, 2.5])


def test_a_regime_map_has_its_axes_in_order_and_a_dead_band():
    found = analysis.regime_map(KIII(4), input=[-0.5, 3.0, 0.1], w_mg=[-2.063] * 2)
    assert list(found.axes) == ["input", "w_mg"]
    names = [[analysis.REGIMES[i] for i in column] for column in found.regimes.T]
    assert names == [["damped", "periodic", "chaotic"]] * 2
    assert found.per_start.shape == (3, 2, 5)
    assert torch.equal(found.exponents, found.per_start.median(2).values)
    edges = found._replace(exponents=torch.tensor([-5.1, -4.9, 0, 4.9, 5.1]))
    assert edges.regimes.tolist() == [0, 1, 1, 1, 2]


def test_a_regime_map_keeps_no_trace_and_runs_under_twice_its_length():
    net, calls = KIII(4), []
    net.register_forward_hook(lambda _, x, y: calls.append((*x[0].shape[:2], y[0].shape[1])))
    analysis.regime_map(net, input=[0.0, 0.1], w_mg=[-2.0, -2.1, -2.2], starts=1)
    assert 6 * 2000 < sum(batch * frames for batch, frames, _ in calls) < 2 * 6 * 2000
    assert {kept for *_, kept in calls} == {1}


ANALYSES = {
    "sweep": lambda net: analysis.sweep(net, w_mg=[-1.0, -2.0]).w_mg,
    "lyapunov": lambda net: analysis.lyapunov(net, constant(0.1).to(net.a), duration=50, warmup=0),
    "fixed_points": lambda net: analysis.fixed_points(net, constant(-0.5).to(net.a), starts=2).x,
    "bifurcation": lambda net: analysis.bifurcation(net, a=[0.2], warmup=0).peaks,
    "regime_map": lambda net: analysis.regime_map(net, a=[0.2], b=[0.7], duration=50).exponents,
    "resting_spectrum": lambda net: analysis.resting_spectrum(net, 100).power,
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_repeats_and_changes_nothing(name, device):
    net = KIII(4, noise=Noise(), trainable=["w_gm"]).to(device)
    weights, generator = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    first, second = ANALYSES[name](net), ANALYSES[name](net)
    assert torch.equal(first, second)
    assert first.device.type == device
    assert not first.requires_grad
    assert torch.equal(generator, torch.get_rng_state())
    torch.testing.assert_close(net.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: analysis.lyapunov(net, torch.zeros(4)), "batch, channels"),
        (lambda net: analysis.lyapunov(net, constant(math.nan)), "NaN"),
        (lambda net: analysis.lyapunov(net, constant(1e4), duration=10), "double"),
        (lambda net: analysis.lyapunov(K0(4, dt=100), constant(1.0)), "shorter dt"),
        (lambda net: analysis.lyapunov(net, constant(0.0), starts=0), "starts"),
        (lambda net: analysis.lyapunov(net, constant(0.0), duration=0), "duration"),
        (lambda net: analysis.lyapunov(net, constant(0.0), duration=1e12), "duration"),
        (lambda net: analysis.lyapunov(analysis.sweep(net, a=[1, 2]), constant(0.0, 3)), "2 rows"),
        (lambda net: analysis.fixed_points(net, constant(0.0, 0)), "no rows"),
        (lambda net: analysis.fixed_points(KIII(500), constant(0.0, 1, 500)), "2,048"),
        (lambda net: analysis.sweep(net, a=[1, 2]).params, "sweep"),
        (lambda net: analysis.bifurcation(net, a=[1] * 9999, duration=1e5), "limit"),
        (lambda net: analysis.bifurcation(net), "exactly 1"),
        (lambda net: analysis.bifurcation(net, a=[0.2], node="E1", channel=1), "channel"),
        (lambda net: analysis.bifurcation(net, a=[0.2], node="Z"), "node"),
        (lambda net: analysis.regime_map(net, a=[1], b=[1], pattern=[1, 2]), "pattern"),
        (lambda net: analysis.regime_map(net, a=[1] * 9999, b=[1] * 9999), "points"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(KIII(4))
