"""The network as the estimators use it, described by plain data."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import storable
from kiii_torch.networks import KIII, State
from kiii_torch.wiring import KIIIParams

_SETTLE = 300.0  # ms


@lru_cache(maxsize=32)
def _network(channels: int, circuit: "Circuit", dt: float, device: torch.device) -> KIII:
    net = KIII(channels, circuit.params, dt=dt, max_step=circuit.max_step)
    return net.to(device, torch.float64 if circuit.double else torch.float32)


@lru_cache(maxsize=32)
def _settled(net: KIII, rest: float) -> State:
    """The state of one sample after a long time at rest."""
    return net(net.initial_state(1).x.new_full((1, round(_SETTLE / net.dt), net.channels), rest))[1]


@storable
@dataclass(frozen=True)
class Circuit:
    """A KIII with uniform lateral weights, fed ``rest + gain * x`` for an x of unit scale.

    Attributes:
        params: Table I.
        rest: The receptor input for x = 0.
        gain: Its change for x = 1.
        max_step: The longest step of the integration, in ms.
        bypass: Leave the network out, as a control: its input stands for its output.
        double: Compute in float64.
    """

    params: KIIIParams
    rest: float
    gain: float
    max_step: float
    bypass: bool
    double: bool = False

    def receptors(self, x: Tensor) -> Tensor:
        """The receptor input."""
        return x.to(torch.float64 if self.double else torch.float32).mul(self.gain).add_(self.rest)

    def network(self, x: Tensor, dt: float) -> KIII:
        """A network with the channels of `x`, on its device. It is shared: do not change it."""
        return _network(x.shape[-1], self, dt, x.device)

    def stream(self, x: Tensor, dt: float, state: State | None) -> tuple[Tensor, State | None]:
        """M1 for (batch, time, channels) frames of `dt` ms, and the state to go on from.

        With no state, the network starts from where `rest` has left it.
        """
        if self.bypass:
            return self.receptors(x), None
        net = self.network(x, dt)
        if state is None:
            state = State(
                *(part.expand(len(x), *part.shape[1:]) for part in _settled(net, self.rest))
            )
        return net(self.receptors(x), state)


@storable
@dataclass(frozen=True)
class Response:
    """The mean of each channel's M1, read `readings` times while a row is held for `duration` ms."""

    circuit: Circuit
    duration: float
    readings: int

    def __call__(self, x: Tensor) -> Tensor:
        patterns = self.circuit.receptors(x)
        if self.circuit.bypass:
            return patterns.double()
        net = self.circuit.network(x, self.duration / self.readings)
        return net.present(patterns, self.duration).mean(1, dtype=torch.float64)
