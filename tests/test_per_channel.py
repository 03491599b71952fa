"""Parameters with a value for each channel, against networks that have one value of each."""

import pytest
import torch

from kiii_torch import KII, KIII, KIIIParams, KSet, Link, Node, Wiring, analysis

UNCOUPLED = {"w_mml": 0.0, "w_ggl": 0.0}
VARIED = ["a", "b", "q", "k", "w_mm", "w_mg", "w_gm", "w_gg"]


def varied(net):
    for name in net.per_channel:
        getattr(net, name).data.mul_(0.7 + 0.6 * torch.rand(net.channels))
    return net.double()


def one_channel(net, i):
    return KII(1, UNCOUPLED | {name: net.value(name)[i].item() for name in VARIED}).double()


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
def test_uncoupled_channels_equal_separate_networks(backend):
    net = varied(KII(3, UNCOUPLED, per_channel=VARIED, backend=backend))
    x = torch.randn(2, 20, 3)
    alone = [one_channel(net, i)(x[:, :, [i]])[0] for i in range(3)]
    torch.testing.assert_close(net(x)[0], torch.cat(alone, 2), rtol=0, atol=1e-12)


def test_a_weight_belongs_to_the_channel_that_receives():
    net = varied(KII(4, per_channel=["w_mml"]))
    dense = KII(4, plastic=True).double()
    dense.lateral.copy_(net.w_mml[:, None].expand(4, 4) / 3)
    x = torch.randn(2, 20, 4)
    torch.testing.assert_close(net(x)[0], dense(x)[0], rtol=0, atol=1e-12)


def test_central_nodes_take_the_mean():
    names = ["w_em", "q_aon", "t1_s", "w_ab"]
    net = varied(KIII(4, per_channel=names))
    plain = KIII(4, KIIIParams(**{name: net.value(name).mean().item() for name in names})).double()
    x = torch.rand(2, 20, 4)
    torch.testing.assert_close(net(x)[0], plain(x)[0], rtol=0, atol=1e-11)


def test_time_constants_by_channel():
    wiring = Wiring([Node("D", None, rates=("s", "t"), delay=True)], [Link("D", "R")], "D")
    net = KSet(wiring, 2, {"s": 1.0, "t": 3.0}, per_channel=["s"], max_step=0.05).double()
    net.s[1] = s = 8
    time = torch.arange(1, 11, dtype=torch.float64)
    exact = 1 - (s * (-time / s).exp() - 3 * (-time / 3).exp()) / (s - 3)
    torch.testing.assert_close(net.present(torch.ones(1, 2), 10)[0, :, 1], exact, rtol=0, atol=1e-8)


def test_each_channel_trains_its_own_value():
    teacher = varied(KII(3, UNCOUPLED, per_channel=["a"]))
    net = KII(3, UNCOUPLED, per_channel=["a"], trainable=["a"]).double()
    x, optimiser = torch.randn(4, 10, 3) - 2, torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        (net(x)[0] - teacher(x)[0]).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(net.value("a"), teacher.a, rtol=0, atol=1e-3)


def test_sweeps():
    net, x = varied(KII(3, per_channel=["a"])), torch.randn(2, 10, 3)
    assert net.rows == 1
    rates = torch.tensor([[0.1, 0.2, 0.3], [0.25, 0.15, 0.2]], dtype=torch.float64)
    for values in ({"w_mg": [-2.0, -1.0]}, {"a": [0.1, 0.3]}, {"a": rates}):
        found = analysis.sweep(net, **values)(x)[0]
        for row in range(2):
            alone = analysis.sweep(net)
            for name, given in values.items():
                getattr(alone, name)[...] = given[row]
            assert torch.equal(found[row], alone(x)[0][row])
    with pytest.raises(ValueError, match=r"\(rows, 3\)"):
        analysis.sweep(net, a=torch.ones(2, 4))


def test_analyses():
    net, held = varied(KII(2, UNCOUPLED, per_channel=VARIED)), torch.full((1, 2), -2.0)
    slowest = [analysis.fixed_points(one_channel(net, i), held[:, :1]) for i in range(2)]
    rate = max(points.eigenvalues[0, 0].real.item() for points in slowest)
    assert analysis.fixed_points(net, held).eigenvalues[0, 0].real.item() == pytest.approx(rate)
    swept = analysis.sweep(net, w_mml=[0.0, 0.0, 0.0])
    exponents = analysis.lyapunov(swept, held, duration=1000, warmup=500)
    assert exponents.tolist() == pytest.approx(3 * [rate], rel=0.05)


def test_a_wrong_shape_is_named():
    net = KII(3, per_channel=["a"])
    net.a = torch.ones(4)
    with pytest.raises(ValueError, match=r"a is per channel, so it needs the shape \(3,\)"):
        net(torch.zeros(1, 2, 3))
