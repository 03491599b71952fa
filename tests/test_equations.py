"""The public forms of Q and of the vector field."""

import math

import pytest
import torch
from torchdiffeq import odeint

from kiii_torch import KIII, lattice, sigmoid, vector_field


@pytest.mark.parametrize("q", [0.5, 1.824, 5.0])
def test_the_sigmoid_runs_from_minus_one_to_q_and_is_steepest_at_ln_q(q):
    x = torch.linspace(-8, 8, 16_001, dtype=torch.float64, requires_grad=True)
    y = sigmoid(x, q)
    (slope,) = torch.autograd.grad(y.sum(), x)
    assert [y[0].item(), y[8000].item(), slope[8000].item(), y[-1].item()] == pytest.approx(
        [-1, 0, 1, q], abs=1e-9
    )
    floor = math.log(1 - q * math.log(1 + 1 / q))
    assert x[slope.argmax()].item() == pytest.approx(max(math.log(q), floor), abs=2e-3)


def test_another_solver_on_the_vector_field_gives_the_networks_run():
    net = KIII(4, plastic=True, coupling={"w_ggl": lattice(2, 2)}).double()
    pattern, rest = torch.rand(2, 4, dtype=torch.float64), net.initial_state(2)
    times = torch.arange(21, dtype=torch.float64) / 2
    x, v = odeint(lambda _, y: vector_field(net, *y, pattern), rest[:2], times, method="rk4")
    _, state = net(pattern[:, None].expand(-1, 10, -1))
    torch.testing.assert_close((x[-1], v[-1]), state[:2], rtol=0, atol=1e-10)
    with pytest.raises(ValueError, match=r"must be \(batch, 33\)"):
        vector_field(net, pattern, pattern, pattern)
