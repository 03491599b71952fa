"""K0, KI and KII against their closed forms, and against the KIII that contains them."""

import math

import pytest
import torch

from kiii_torch import K0, KI, KII, KIII, KIIIParams, KSet, Link, Node, Wiring, analysis

A, B = 0.22, 0.72


def kicked(net, batch=1, speed=1.0):
    state = net.initial_state(batch)
    state.v[:, 0] = speed
    return state


def silence(batch=1, channels=1):
    return torch.zeros(batch, channels, dtype=torch.float64)


def test_the_impulse_response_of_a_k0_peaks_at_2_3712_ms():
    net = K0(dt=1e-4).double()
    x = net.present(silence(), 5, state=kicked(net))[0, :, 0]
    t = net.dt * torch.arange(1, len(x) + 1, dtype=torch.float64)
    torch.testing.assert_close(x, ((-A * t).exp() - (-B * t).exp()) / (B - A))
    assert t[x.argmax()].item() == pytest.approx(2.3712, abs=5e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ki_rests_at_zero_only_below_a_loop_gain_of_one(sign):
    net = analysis.sweep(KI().double(), w_12=[sign * 0.495, sign * 0.505], w_21=sign * 2.0)
    below, above = net.present(silence(2), 20_000, state=kicked(net, 2, 1e-4))[:, -1, 0].abs()
    assert below < 1e-9
    assert above > 1e-3


def test_an_excitatory_and_an_inhibitory_node_oscillate_from_a_gain_of_5_5783_at_63_34_hz():
    net = analysis.sweep(KI(max_step=1 / 16).double(), w_12=[-5.5782, -5.5784], w_21=1.0)
    traces = net.present(silence(2), 100_000, state=kicked(net, 2, 1e-6))
    early, late = traces[:, 1000:11_000].std(1), traces[:, -10_000:].std(1)
    assert late[0] < early[0]
    assert late[1] > early[1]
    assert analysis.spectrum(traces, segment=100_000).peak().flatten().tolist() == pytest.approx(
        [63.34, 63.34], abs=0.005
    )

    points = analysis.fixed_points(net, silence())
    assert points.stable.tolist() == [True, False]
    frequencies = points.eigenvalues[:, 0].imag.abs() / (2 * math.pi)
    assert frequencies.tolist() == pytest.approx([63.34, 63.34], abs=0.005)


def test_a_kii_layer_is_the_bulb_of_a_kiii():
    x = torch.rand(2, 20, 3)
    bulb = KIII(3, KIIIParams(k_mr=1.0, w_mp=0.0, w_gd1=0.0, w_gd4=0.0))
    torch.testing.assert_close(KII(3)(x)[0], bulb(x)[0])


@pytest.mark.parametrize("kind", [K0, KI])
def test_a_lateral_weight_couples_the_channels_of_a_layer(kind):
    x = silence(1, 3)
    x[0, 0] = 1
    apart = kind(3).double().present(x, 10)
    coupled = kind(3, {"w_l": 0.5}).double().present(x, 10)
    dense = kind(3, {"w_l": 0.5}, plastic=True, backend="torchdiffeq").double().present(x, 10)
    assert not apart[..., 1:].any()
    assert (coupled[:, -1, 1:] > 0.01).all()
    torch.testing.assert_close(dense, coupled)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("kind", "dtype"), [(K0, torch.float64), (KI, torch.float64), (KII, torch.float32)]
)
def test_the_fused_back_end_agrees_with_the_reference(kind, dtype, device):
    x = torch.rand(3, 10, 5, dtype=dtype, device=device)
    fused, reference = (kind(5, backend=b).to(device, dtype) for b in ("auto", "torchdiffeq"))
    torch.testing.assert_close(fused(x)[0], reference(x)[0])


def test_a_wiring_of_ones_own_runs_like_the_built_in_one():
    links = [Link("E", "R"), Link("E", "I", "w_ei"), Link("I", "E", 2.0)]
    wiring = Wiring([Node("E"), Node("I")], links, output="E")
    own = KSet(wiring, 2, {"a": A, "b": B, "q": 5.0, "w_ei": -3.0}, backend="torchdiffeq")
    x = torch.rand(1, 10, 2, dtype=torch.float64)
    torch.testing.assert_close(own.double()(x)[0], KI(2, {"w_12": -3, "w_21": 2}).double()(x)[0])


def test_wrong_parameters_are_refused():
    with pytest.raises(ValueError, match=r"no parameter 'w_mg'.*w_12"):
        KI(params={"w_mg": 1.0})
    with pytest.raises(TypeError, match="dict"):
        KII(params=KIIIParams())
