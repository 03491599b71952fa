"""The two generators that Zhang, Li and Freeman (2008) compare theirs with.

The paper gives each one line, so these are our reading. Both are a 3-19-1 network, which has as
many sine nodes as the olfactory model, on the input (0.2 x, 0.2 y, grey) with x and y in pixels.
Each yields an endless series of (H, W) images in [0, 1].
"""

import torch

HIDDEN = 19


def _triples(image):
    y, x = torch.meshgrid(*(0.2 * torch.arange(n) for n in image.shape[1:]), indexing="ij")
    return torch.stack([x, y, image[0]]).flatten(1)


def _network(parameters, triples):
    first, thresholds, second, last = parameters.split([3 * HIDDEN, HIDDEN, HIDDEN, 1])
    hidden = torch.addmm(-thresholds[:, None], first.view(HIDDEN, 3), triples).sin()
    return (second @ hidden - last).sin() / 2 + 0.5


def _uniform(seed):
    random = torch.Generator().manual_seed(seed)
    return torch.rand(5 * HIDDEN + 1, generator=random, dtype=torch.float64)


def back_propagation(image, seed, learning_rate):
    """After each image, the weights take one step of Adam towards copying the seed image."""
    triples, parameters = _triples(image), (3 * _uniform(seed) - 2).float().requires_grad_()
    optimiser = torch.optim.Adam([parameters], learning_rate)
    while True:
        output = _network(parameters, triples)
        optimiser.zero_grad()
        (output - triples[2]).square().mean().backward()
        optimiser.step()
        yield output.detach().view(image.shape[1:])


def chaotic_weights(image, seed):
    """After each image, each weight takes one step of its logistic map."""
    triples, level = _triples(image), _uniform(seed)
    while True:
        level = 4 * level * (1 - level)
        yield _network((3 * level - 2).float(), triples).view(image.shape[1:])
