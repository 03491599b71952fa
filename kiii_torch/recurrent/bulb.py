"""A K-set whose channels resonate at many time scales."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.networks import KSet
from kiii_torch.wiring import Wiring
from kiii_torch.wiring.bulb import BULB_DEFAULTS, BULB_PERIOD, BULB_WIRING

MAX_PERIOD = 2000.0

_FASTEST = 2.0  # The largest factor on the rates at which one step a frame keeps the KII stable
_SLOWEST = 1e-7
_SUM_WEIGHT = 3.0  # A P that adds up its input starts with this many times the weight into Y.
_SCALED = ("a", "b", "a_p")
_GAINS = ("k", "k_p")
_READ_OUT_SD = {"w_ym1": 2.0, "w_ym2": 2.0, "w_yg1": 2.0, "w_yg2": 2.0, "w_yp": 1.0, "w_yr": 1.0}


def integrating(channels: int) -> Tensor:
    """Which channels' P adds up its input instead of averaging it: the slowest quarter."""
    return torch.arange(channels) >= channels - channels // 4


class Bulb(KSet):
    """The K-set in each layer of a `BulbRNN`. One frame is one leapfrog step.

    Each channel has a KII that resonates, a slow node P that averages the input, and a fast linear
    node Y, the output, that takes a weighted sum of those five and the input. The channels'
    periods are spaced geometrically, from about 7 frames in the first to `max_period` in the last.

    Training changes each channel's input gains, its weights into Y, and its ``log_scale``, whose
    exponential multiplies the rates a, b and a_p.

    Args:
        channels: The number of KIIs.
        max_period: The period of the slowest KII before training, from 8 to 1e6 frames.
        wiring: A variant of ``wiring.BULB_WIRING``, to study what a node or a link adds.
        params: Changes to ``wiring.BULB_DEFAULTS``, and the values of a variant's new parameters.
        trainable: More parameters to train, each with a value for every channel.
        **options: Other keywords of `KSet`, such as `backend`.

    Example:
        >>> y, state = Bulb(8)(torch.randn(2, 100, 8))
        >>> y.shape
        torch.Size([2, 100, 8])
    """

    k_p_unit: Tensor

    def __init__(
        self,
        channels: int,
        max_period: float = MAX_PERIOD,
        *,
        wiring: Wiring = BULB_WIRING,
        params: Mapping[str, float] | None = None,
        trainable: tuple[str, ...] = (),
        **options: Any,
    ) -> None:
        def present(*names: str) -> list[str]:
            return [name for name in names if name in wiring.parameters]

        values = {name: BULB_DEFAULTS[name] for name in present(*BULB_DEFAULTS)} | {
            **(params or {})
        }
        trained = [*present(*_GAINS, *_READ_OUT_SD), *trainable]
        options = {"max_step": 1.0, "method": "leapfrog", **options}
        varied = [*present(*_SCALED), *trained]
        super().__init__(wiring, channels, values, trainable=trained, per_channel=varied, **options)
        self.max_period = arguments.real("max_period", max_period, 8, 1e6)
        self.log_scale = nn.Parameter(torch.empty(self.channels))
        self.register_buffer("k_p_unit", torch.empty(self.channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Spread the time scales out again, and draw new weights into Y."""
        ends = math.log2(_FASTEST), math.log2(BULB_PERIOD / self.max_period)
        scales = torch.logspace(*ends, self.channels, base=2).to(self.log_scale.device)
        self.log_scale.zero_()
        summing = integrating(self.channels).to(scales.device)
        for name in self._initial:
            tensor = getattr(self, name)
            tensor.copy_(self._initial_tensor(name, tensor))
            if name in _SCALED:
                tensor.mul_(scales)
            elif name in _READ_OUT_SD:
                tensor.normal_(0, _READ_OUT_SD[name])
            if name == "w_yp":
                tensor.mul_(torch.where(summing, _SUM_WEIGHT, 1))
        self.k_p_unit.copy_(torch.where(summing, 1 / (self._initial.get("a_p", 1) * scales), 1))

    def value(self, name: str) -> Tensor:
        """The value in force of a parameter, with ``log_scale`` applied to the rates.

        In the slowest quarter of the channels, k_p counts in units of 1 / a_p. There a pulse of 1
        raises P by about k_p, however slow P is.
        """
        value = super().value(name)
        if name == "k_p":
            return value * self.k_p_unit
        if name in _SCALED:
            start, scale = self._initial[name], self.log_scale.clamp(max=30).exp()
            return (value * scale).clamp(_SLOWEST * start, _FASTEST * start)
        return value

    def extra_repr(self) -> str:
        return f"{self.channels}, max_period={self.max_period:g}"
