"""From static patterns to features, through a network."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.features import inputs
from kiii_torch.features.statistics import mean_and_sd
from kiii_torch.networks import KIII, KSet


def _rows_at_once(values_per_row: int, device: torch.device) -> int:
    """How many samples to run together: enough to fill the machine, few enough for its cache."""
    if device.type != "cpu":
        return max(1, 2**27 // values_per_row)
    threads = torch.get_num_threads()
    rows = max(1, 2**20 // values_per_row)
    return threads * (rows - rows % 16 if rows > 16 else rows)


def summarise(
    net: KSet, patterns: Tensor, summary: Callable[[Tensor], Tensor], duration: float = 300.0
) -> Tensor:
    """``summary(net.present(patterns, duration))``, without ever holding all of the traces.

    Args:
        net: The network.
        patterns: (batch, channels): the inputs, each of which is held constant.
        summary: A function from (batch, time, channels) traces to a result for each sample, such as
            a `SegmentSD`. It is called on a block of the batch at a time.
        duration: How long each pattern is held, in ms.

    Example:
        >>> summarise(KIII(4), torch.rand(100, 4), SegmentSD(), duration=50).shape
        torch.Size([100, 4])
    """
    if torch.compiler.is_compiling() or not isinstance(patterns, Tensor) or patterns.ndim != 2:
        return summary(net.present(patterns, duration))
    frames = max(1, round(arguments.positive("duration", duration) / net.dt))
    rows = _rows_at_once(frames * net.channels, patterns.device)
    if len(patterns) <= rows or net.rows > 1:
        return summary(net.present(patterns, duration))

    first_key, parts = net.initial_state(1).key, []
    for index, part in enumerate(patterns.split(rows)):
        rest = net.initial_state(len(part))
        keys = first_key + index * rows + torch.arange(len(part), device=part.device)
        state = rest._replace(key=keys)
        try:
            parts.append(summary(net.present(part, duration, state=state)))
        except ValueError as error:
            raise ValueError(f"Counting samples from row {index * rows}: {error}") from error
    return torch.cat(parts)


class KIIIFeatures(nn.Module):
    """A KIII as a feed-forward layer: (batch, channels) to (batch, ``out_features``).

    A sigmoid maps activations of about unit scale to receptor inputs between -1 and 0, where the
    network is damped and its gradients do not explode. The features are the mean of each channel's
    M1 and then its SD, shifted and scaled to be of about unit size.

    Args:
        channels: The number of inputs.
        duration: How long each pattern is held, in ms.
        **options: The keywords of `KIII`, such as `plastic` and `trainable`.

    Attributes:
        net: The network.
        out_features: The number of features, which is twice `channels`.

    Example:
        >>> torch.nn.Sequential(KIIIFeatures(8), torch.nn.Linear(16, 3))(torch.randn(5, 8)).shape
        torch.Size([5, 3])
    """

    def __init__(self, channels: int, duration: float = 100.0, **options: Any) -> None:
        super().__init__()
        self.net = KIII(channels, **options)
        self.duration = arguments.real("duration", duration, least=2 * self.net.dt)
        self.out_features = 2 * self.net.channels

    def forward(self, x: Tensor) -> Tensor:
        x = inputs.floating(x)
        # x - x is zero unless x is infinite, which the sigmoid alone would hide from the checks.
        patterns = torch.sigmoid(x) - 1 + (x - x).detach()
        return summarise(self.net, patterns, _standard_moments, self.duration)

    def extra_repr(self) -> str:
        return f"duration={self.duration}, out_features={self.out_features}"


def _standard_moments(m1: Tensor) -> Tensor:
    mean, sd = mean_and_sd(m1)
    # These are the centre and the spread of each, with Table I, for standard normal activations.
    return torch.cat([(mean + 2.53) / 0.53, (sd - 0.44) / 0.09], 1)
