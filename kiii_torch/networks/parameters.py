"""The parameters of a K-set as tensors of a module."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from kiii_torch.backends.checks import STABLE_RATE_STEP
from kiii_torch.backends.system import System, scales

_LEAST = 1e-4  # The least value that training can give a rate or a q


class Parameters(nn.Module):
    """Holds each parameter under its own name: a buffer, or an ``nn.Parameter`` if trainable."""

    lateral: Tensor

    def __init__(self, system: System, params: Mapping[str, float], trainable: Iterable[str]):
        super().__init__()
        wiring = system.wiring
        wiring.check(params)
        if missing := sorted(set(wiring.parameters) - set(params)):
            raise ValueError(f"params has no value for {', '.join(missing)}.")
        self.system, self._names = system, wiring.parameters
        self._times = len(wiring.time_constants)
        self._initial = {name: float(params[name]) for name in self._names}
        self.trainable = (trainable,) if isinstance(trainable, str) else tuple(trainable)
        self._ranges = {
            name: self._range(name) for name in self.trainable if name in wiring.positive
        }
        if system.dense:
            self._initial["lateral"] = self._spread(params)
        for name in self.trainable:
            self.check_variable(name)
        for name in self._initial:
            if hasattr(self, name):
                raise ValueError(
                    f"A parameter cannot be called {name!r}, as a module attribute is."
                )
            tensor = self._initial_tensor(name, torch.empty(()))
            if name in self.trainable:
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)

    @property
    def uniform_lateral(self) -> float:
        """The weight that every entry of `lateral` off its diagonal starts from."""
        return self._spread(self._buffers)

    def _spread(self, values: Mapping[str, Any]) -> float:
        weight = self.system.dense.weight if self.system.dense else 0.0
        total = float(values[weight]) if isinstance(weight, str) else weight
        return total * scales(self.system.channels)["others"]

    @property
    def rows(self) -> int:
        """The number of batch rows that have their own parameter values: 1 outside a sweep."""
        return max(getattr(self, name).numel() for name in self._names)

    def check_variable(self, name: str) -> None:
        """Raise an error unless `name` is a parameter that training or a sweep could vary."""
        system = self.system
        if name == "lateral" and not system.dense:
            raise ValueError("'lateral' exists only in a network built with plastic=True.")
        if name not in self._initial:
            raise ValueError(
                f"There is no parameter {name!r}. Choose from {', '.join(self._initial)}."
            )
        in_use = {"lateral", *system.wiring.positive, *(term.weight for term in system.terms)}
        if name not in in_use:
            raise ValueError(
                f"With plastic=True, {name} only sets the start of 'lateral'. Vary that instead."
            )

    def _range(self, name: str) -> tuple[float, float]:
        """The values of a positive parameter for which the step is stable."""
        wiring, fastest = self.system.wiring, STABLE_RATE_STEP / self.system.step
        low, high = _LEAST, fastest if name in wiring.rates else 1 / _LEAST
        if name in wiring.time_constants:
            low, high = 1 / high, 1 / low
        if not low <= self._initial[name] <= high:
            raise ValueError(
                f"A trainable {name} must start in [{low:g}, {high:g}] with this max_step, "
                f"not at {self._initial[name]:g}."
            )
        return low, high

    def _initial_tensor(self, name: str, like: Tensor) -> Tensor:
        if name == "lateral":
            n = self.system.channels
            return like.new_full((n, n), self._initial[name]).fill_diagonal_(0)
        return like.new_full((), self._initial[name])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert as any module does, but let `double()` give untouched values all their digits."""
        before = {name: getattr(self, name).data for name in self._initial}
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = getattr(self, name).data
            widened = new.dtype.itemsize > old.dtype.itemsize and not (old.is_meta or new.is_meta)
            if widened and torch.equal(old, self._initial_tensor(name, old)):
                new.copy_(self._initial_tensor(name, new))
        return self

    def value(self, name: str) -> Tensor:
        """The value in force of a parameter: a scalar or, in a sweep, one for each batch row.

        A trainable rate or q counts by its magnitude, within the range that keeps the step stable.
        """
        tensor = getattr(self, name)
        if name in self._ranges:
            return tensor.abs().clamp(*self._ranges[name])
        return tensor

    def packed_values(self) -> Tensor:
        """All parameters as `Run.values`."""
        columns = torch.broadcast_tensors(*[self.value(name) for name in self._names])
        values = torch.stack(columns, -1).view(-1, len(columns))
        if values.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"The network needs float32 or float64 parameters, not {values.dtype}. Convert it "
                "with .float(), and use torch.autocast for the layers around it."
            )
        others, times = values.split_with_sizes([len(columns) - self._times, self._times], 1)
        return torch.cat([others, times.reciprocal()], 1)

    def dense_lateral(self) -> Tensor:
        """`lateral` without its diagonal, which therefore gets no gradient."""
        dense = self.lateral.clone()
        dense.diagonal().zero_()
        return dense
