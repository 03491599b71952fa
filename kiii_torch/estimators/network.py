"""The network of an estimator, and the middle step of those for tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from kiii_torch import arguments
from kiii_torch.estimators.modelfile import stored
from kiii_torch.estimators.scalers import Scaler
from kiii_torch.networks import KIII, KSet, State
from kiii_torch.wiring import KIII_WIRING, KIIIParams, Wiring

MAX_DURATION, MIN_STEP = 10_000, 0.001  # In ms
_STATES_AT_ONCE = 2**16  # The states of so many rows x channels stay in one core's cache.


@stored("network", "wiring params rest gain max_step")
@dataclass(frozen=True)
class NetworkSpec:
    """A K-set for any number of channels, whose receptors get ``rest + gain * signal``.

    Attributes:
        wiring: Its nodes and links. With None the network is bypassed: the receptor input takes the
            place of its output.
        params: The value of each of the wiring's parameters.
        rest: The receptor input for a signal of 0.
        gain: The change of that input for a signal of 1.
        max_step: The longest step of the integration, in ms.
    """

    wiring: Wiring | None = field(hash=False)
    params: dict[str, float] = field(hash=False)
    rest: float
    gain: float
    max_step: float

    def __post_init__(self) -> None:
        arguments.real("rest", self.rest)
        arguments.positive("gain", self.gain)
        arguments.real("max_step", self.max_step, MIN_STEP)
        if self.wiring is not None:
            self.wiring.check(self.params)
            cached_kset(self, 1, self.max_step, "cpu", torch.float32)  # This checks the parameters.
            if self.wiring.output in self.wiring.central:
                raise ValueError("The wiring's output must be a node that every channel has.")

    def receptors(self, signals: Tensor) -> Tensor:
        """The receptor input for signals of about unit size."""
        return signals.mul(self.gain).add_(self.rest)

    def build(self, channels: int, dt: float, **options: Any) -> KSet:
        """A new K-set with frames of `dt` ms."""
        if self.wiring is None:
            raise ValueError("This model was fitted with bypass=True, so it has no network.")
        options |= {"dt": dt, "max_step": self.max_step}
        if self.wiring == KIII_WIRING:
            return KIII(channels, KIIIParams(**self.params), **options)
        return KSet(self.wiring, channels, self.params, **options)

    def present(self, signals: Tensor, duration: float, readings: int) -> Tensor:
        """The output, (rows, readings, channels), while each row is held for `duration` ms."""
        if self.wiring is None:
            return self.receptors(signals)[:, None]
        net = cached_kset(
            self, signals.shape[1], duration / readings, signals.device, signals.dtype
        )
        return net.present(self.receptors(signals), duration)

    def stream(
        self, signals: Tensor, dt: float, speeds: tuple[float, ...], state: State | None
    ) -> tuple[list[Tensor], State | None]:
        """Each node's trace and last the input, for (samples, time, channels) frames of `dt` ms.

        Each channel's rates are multiplied by its speed. The state after the frames comes too.
        """
        x = signals if (self.rest, self.gain) == (0, 1) else self.receptors(signals)
        if self.wiring is None:
            return [x], None
        nodes = [node.name for node in self.wiring.nodes if not node.central]
        nodes.sort(key=self.wiring.output.__ne__)  # The output comes first.
        traces, state = _cached_units(self, speeds, dt, x.device)(x, state, record=nodes)
        return [*traces.values(), x], state


@lru_cache(maxsize=32)
def cached_kset(
    network: NetworkSpec, channels: int, dt: float, device: torch.device, dtype: torch.dtype
) -> KSet:
    """The K-set for these settings. All callers share it, so none may change it."""
    return network.build(channels, dt).to(device, dtype)


@lru_cache(maxsize=64)
def _cached_units(
    network: NetworkSpec, speeds: tuple[float, ...], dt: float, device: torch.device
) -> KSet:
    """A shared K-set with a channel for each speed, which multiplies that channel's rates."""
    nodes = network.wiring.nodes if network.wiring else ()
    rates = sorted({name for n in nodes if not (n.central or n.delay) for name in n.rates})
    net = network.build(len(speeds), dt, method="leapfrog", per_channel=rates).float()
    for name in rates:
        getattr(net, name).mul_(torch.tensor(speeds, dtype=torch.float32))
    return net.to(device)


@stored("held response", "network duration readings pooled scales")
@dataclass(frozen=True)
class TableNetwork:
    """From the views of a table to features: each channel's mean output while a row is held.

    Attributes:
        network: Each view runs through its own copy of it.
        duration: How long a row is held, in ms.
        readings: How often the output is read in that time.
        pooled: Unless 0, the features are this many order statistics over the channels. They are
            computed in float64, so that the order of the channels leaves no rounding error.
        scales: For each view, what brings the mean variance of its features to 1.
    """

    network: NetworkSpec
    duration: float
    readings: int = 4
    pooled: int = 0
    scales: Sequence[Scaler] = ()

    def __post_init__(self) -> None:
        arguments.real("duration", self.duration, 1, MAX_DURATION)
        arguments.whole("readings", self.readings, 1, MAX_DURATION)

    def fit_scales(self, responses: Sequence[Tensor]) -> tuple[Self, Tensor]:
        """This step with scales that are fitted to each view's `response`, and those features."""
        scales = [Scaler.jointly(x, widest=False, limit=100.0) for x in responses]
        return replace(self, scales=scales), torch.cat([s(x) for s, x in zip(scales, responses)], 1)

    def __call__(self, views: Sequence[Tensor]) -> Tensor:
        """The features of all views, side by side."""
        return torch.cat([s(self.response(v)) for s, v in zip(self.scales, views, strict=True)], 1)

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(len(scale.centre) for scale in self.scales)

    def response(self, signals: Tensor) -> Tensor:
        """The features of one view, before they are scaled."""
        signals = signals.double() if self.pooled else signals.float()
        rows = _STATES_AT_ONCE * torch.get_num_threads() // signals.shape[1] // 32 * 32
        parts = signals.split(max(32, rows)) if signals.is_cpu else [signals]
        traces = (self.network.present(part, self.duration, self.readings) for part in parts)
        means = torch.cat([trace.double().mean(1) for trace in traces])
        if not self.pooled:
            return means
        count = min(means.shape[1], self.pooled)
        ranks = torch.linspace(0, means.shape[1] - 1, count, dtype=torch.float32).round().long()
        return means.sort(1).values[:, ranks]
