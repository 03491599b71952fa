"""Every back end against the equations of the model page, as literal_kiii.py writes them."""

import literal_kiii
import numpy as np
import pytest
import torch

from kiii_torch import KIII, Noise


def assert_follows_the_equations(backend, channels, plastic, frames, device="cpu"):
    """From a random state, so that every term of every drive counts from the first step on."""
    noise = Noise(receptor=0, central=0, central_mean=0.3)
    net = KIII(channels, plastic=plastic, noise=noise, backend=backend).double()
    w = torch.rand(channels, channels).double().fill_diagonal_(0) if plastic else None
    if plastic:
        net.lateral.copy_(w)
    inputs, rest = 3 * torch.rand(1, frames, channels).double() - 1, net.initial_state(1)
    start = rest._replace(x=2 * torch.randn_like(rest.x), v=torch.randn_like(rest.v) / 4)

    x, v = ({n: part[0, span].numpy() for n, span in net.columns.items()} for part in start[:2])
    expected = literal_kiii.simulate(inputs[0].numpy(), x, v, w if w is None else w.numpy(), 0.3)
    start = start._make(field.to(device) for field in start)
    traces, _ = net.to(device)(inputs.to(device), start, record=list(net.columns))
    assert traces.keys() == expected.keys()
    for name, trace in traces.items():
        np.testing.assert_allclose(trace[0].cpu(), expected[name], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(("channels", "plastic"), [(1, False), (5, False), (5, True)])
@pytest.mark.parametrize(
    ("backend", "device"),
    [
        ("torchdiffeq", "cpu"),
        ("numba", "cpu"),
        pytest.param("triton", "cuda", marks=pytest.mark.cuda),
    ],
)
def test_a_back_end_follows_the_equations(backend, device, channels, plastic):
    assert_follows_the_equations(backend, channels, plastic, 15, device)


def test_the_literal_kiii_gives_the_values_of_scipys_dop853():
    rest = {name: np.zeros(4) for name in literal_kiii.IN_EACH_CHANNEL}
    rest |= {name: np.zeros(1) for name in literal_kiii.CENTRAL}
    traces = literal_kiii.simulate(np.tile([5.1, 3.5, 1.4, 0.2], (10, 1)), rest, rest, steps=32)
    found = np.concatenate([traces[name][-1] for name in ("M1", "E1", "A1", "C", "D4")])
    expected = [12.57022, 8.86586, 4.64149, 3.56046, 1.93779, 0.13599, -2.35220, -0.00534]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
