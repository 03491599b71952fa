"""Compare a fused back end with torchdiffeq: traces, final state and every gradient."""

import torch

from kiii_torch import KIII, KSet, Noise, State
from kiii_torch.wiring import NOISE, RECEPTOR, Link, Node, Wiring

# Small, so that Triton's interpreter can take it past a checkpoint, but with every kind of link.
ODD_WIRING = Wiring(
    [Node("Z", central=True), Node("U"), Node("W", None, rates=("s", "t"), delay=True)],
    [
        Link("U", RECEPTOR, 0.7),
        Link("W", "U", "p", "plastic"),
        Link("U", "W", "g", "lateral"),
        Link("U", "Z", "g"),
        Link("Z", "W", "h"),
        Link("Z", RECEPTOR, "h"),
        Link("W", NOISE, 2.0),
    ],
    output="W",
)
ODD_PARAMS = {"a": 0.3, "b": 0.6, "q": 3.0, "s": 2.0, "t": 4.0, "p": 1.1, "g": -0.9, "h": 0.8}


def kiii(channels, plastic=False, **options):
    return KIII(channels, plastic=plastic, noise=Noise(seed=1), **options)


def odd(channels, plastic=False, **options):
    options |= {"plastic": plastic, "noise": Noise(seed=1), "max_step": 0.4}
    return KSet(ODD_WIRING, channels, ODD_PARAMS, **options)


def assert_agree(net, backend, batch, frames, tolerance=1e-9, ragged=False, swept=False, stride=1):
    """Run `net` from a random state with every tensor open to gradients."""
    like = net.a
    if net.system.plastic:
        net.lateral.mul_(2 * torch.rand_like(net.lateral))
    for name in net.per_channel:
        getattr(net, name).mul_(1 + torch.rand(net.channels).to(like) / 4)
    if swept:
        net.b = net.b * (1 + torch.rand(batch, *net.b.shape).to(like) / 4)
    x = (3 * torch.rand(net.channels, frames, batch).to(like) - 1).permute(2, 1, 0)
    x = x.contiguous() if frames % 2 else x  # The CPU kernel copies each layout in its own way.
    rest = net.initial_state(batch)
    elapsed = torch.randint_like(rest.frame, 100)
    state = State(torch.randn_like(rest.x), torch.randn_like(rest.v) / 4, rest.key, elapsed)
    lengths = torch.randint(frames + 1, (batch,)) if ragged else None
    leaves = {"x": x, "state.x": state.x, "state.v": state.v}
    leaves |= {name: buffer for name, buffer in net.named_buffers() if buffer.is_floating_point()}
    for leaf in leaves.values():
        leaf.requires_grad_()

    results = []
    for net.backend in (backend, "torchdiffeq"):
        record = list(net.columns)[::-1]
        traces, final = net(x, state, lengths=lengths, record=record, stride=stride)
        outputs = {**traces, "final.x": final.x, "final.v": final.v}
        loss = sum(output.sin().sum() for output in outputs.values())
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        results.append((outputs, dict(zip(leaves, gradients))))

    (outputs, gradients), (expected, expected_gradients) = results
    torch.testing.assert_close(outputs, expected, rtol=0, atol=tolerance)
    for name, gradient in expected_gradients.items():
        atol = tolerance * max(1, gradient.abs().max().item() if gradient.numel() else 0)
        torch.testing.assert_close(gradients[name], gradient, rtol=0, atol=atol, msg=name)
