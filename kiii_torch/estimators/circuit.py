"""The network as the estimators use it, described by plain data."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from kiii_torch.estimators.modelfile import storable
from kiii_torch.networks import KIII, State
from kiii_torch.wiring import KIIIParams


@lru_cache(maxsize=32)
def _network(channels: int, circuit: "Circuit", dt: float, device: torch.device) -> KIII:
    net = KIII(channels, circuit.params, dt=dt, max_step=circuit.max_step)
    return net.to(device, torch.float64 if circuit.double else torch.float32)


@lru_cache(maxsize=32)
def _settled(net: KIII, rest: float, duration: float) -> State:
    """The state of one sample after `duration` ms of a steady input."""
    shape = 1, round(duration / net.dt), net.channels
    return net(net.initial_state(1).x.new_full(shape, rest))[1]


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
        settle: How long it rests before a stream begins, in ms.
    """

    params: KIIIParams
    rest: float
    gain: float
    max_step: float
    bypass: bool
    double: bool = False
    settle: float = 300.0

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
            one = _settled(net, self.rest, self.settle)
            state = State(*(part.expand(len(x), *part.shape[1:]) for part in one))
        return net(self.receptors(x), state)


@storable
@dataclass(frozen=True)
class Response:
    """Each channel's mean M1, from `readings` made while a row is held for `duration` ms."""

    circuit: Circuit
    duration: float
    readings: int

    def __call__(self, x: Tensor) -> Tensor:
        patterns = self.circuit.receptors(x)
        if self.circuit.bypass:
            return patterns.double()
        net = self.circuit.network(x, self.duration / self.readings)
        return net.present(patterns, self.duration).mean(1, dtype=torch.float64)
