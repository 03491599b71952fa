"""The parameters of a K-set as tensors of a module."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from kiii_torch import torch_private
from kiii_torch.backends.checks import unreadable
from kiii_torch.backends.system import STABLE_RATE_STEP, System, scales

_LEAST = 1e-4  # The least value that training can give a rate or a q


def names(given: str | Iterable[str], argument: str = "trainable") -> tuple[str, ...]:
    """One parameter name, or several, as a tuple without repeats."""
    if not isinstance(given, Iterable):
        raise TypeError(
            f"{argument} takes the names of parameters, as in {argument}=['a', 'b'], not "
            f"{given!r}. For a recurrent layer that trains as nn.LSTM does, use BulbRNN."
        )
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))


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
        self._times = tuple(sorted(wiring.time_constants))
        self._has_central = any(node.central for node in wiring.nodes)
        self._initial = {name: float(params[name]) for name in self._names}
        self._trainable, self._per_channel = names(trainable), system.per_channel
        self._ranges = {
            name: self._range(name) for name in self.trainable if name in wiring.positive
        }
        if system.dense:
            self._initial["lateral"] = self._spread(self._initial.__getitem__)
        for name in (*self.trainable, *system.per_channel):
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
        # The weight that a dense matrix replaces, unless another link has the same one
        self._replaced = next((name for name in self._names if name not in self._in_use()), None)
        self.register_state_dict_post_hook(_save_ranges)
        self.register_load_state_dict_pre_hook(_load_values_in_force)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self.__dict__.get("_replaced"):
            self.check_variable(name)
        super().__setattr__(name, value)

    @property
    def trainable(self) -> tuple[str, ...]:
        """The parameters that are ``nn.Parameter``s."""
        return self._trainable

    @property
    def per_channel(self) -> tuple[str, ...]:
        """The parameters that have a value for each channel."""
        return self._per_channel

    @property
    def uniform_lateral(self) -> float:
        """The weight that every entry of `lateral` off its diagonal starts from."""
        return self._spread(lambda name: getattr(self, name).item())

    def _spread(self, value_of: Callable[[str], float]) -> float:
        weight = self.system.dense.weight if self.system.dense else 0.0
        total = value_of(weight) if isinstance(weight, str) else weight
        return total * scales(self.system.channels)["others"]

    @property
    def rows(self) -> int:
        """The number of batch rows that have their own parameter values: 1 outside a sweep."""
        return max(map(self.rows_of, self._names))

    def rows_of(self, name: str) -> int:
        """The number of batch rows that have their own value of one parameter."""
        shape = getattr(self, name).shape
        return (shape[:-1] if name in self._per_channel else shape).numel()

    def check_variable(self, name: str) -> None:
        """Raise an error unless `name` is a parameter that training or a sweep could vary."""
        system = self.system
        if name == "lateral" and not system.dense:
            raise ValueError("'lateral' exists only in a network built with plastic=True.")
        if name not in self._initial:
            raise ValueError(
                f"There is no parameter {name!r}. Choose from {', '.join(self._initial)}."
            )
        if name not in self._in_use():
            raise ValueError(
                f"With plastic=True, {name} only sets the start of 'lateral'. Vary that instead."
            )

    def _in_use(self) -> set[str | float]:
        system = self.system
        return {"lateral", *system.wiring.positive, *(term.weight for term in system.terms)}

    def _stable_range(self, name: str) -> tuple[float, float]:
        """The values of a positive parameter for which the step is stable."""
        wiring, fastest = self.system.wiring, STABLE_RATE_STEP / self.system.step
        low, high = _LEAST, fastest if name in wiring.rates else 1 / _LEAST
        return (1 / high, 1 / low) if name in wiring.time_constants else (low, high)

    def _range(self, name: str) -> tuple[float, float]:
        """The stable range of a trainable parameter, which must contain its first value."""
        low, high = self._stable_range(name)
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
        shape = (self.system.channels,) if name in self._per_channel else ()
        return like.new_full(shape, self._initial[name])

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
        """The value in force of a parameter: a scalar, or (channels,) if it is per channel.

        In a sweep it has one more axis in front, for the batch rows. A trainable rate or q counts
        by its magnitude, within the range that keeps the step stable.
        """
        tensor = getattr(self, name)
        if name in self._ranges:
            return tensor.abs().clamp(*self._ranges[name])
        return tensor

    def packed_values(self) -> Tensor:
        """All parameters as the one tensor that a back end takes."""
        names, varied, means = self._names, self._per_channel, {}
        if varied:
            channels = torch.stack(torch.broadcast_tensors(*map(self._channel_value, varied)), -2)
            mean = (channels if self._has_central else channels.detach()).mean(-1)
            means = dict(zip(varied, mean.unbind(-1)))
        known = {**torch_private.own_buffers(self), **means}
        columns = [known[name] if name in known else self.value(name) for name in names]
        if any(map(Tensor.dim, columns)):  # Only a sweep needs this, which is slow.
            columns = torch.broadcast_tensors(*columns)
        values = torch.stack(columns, -1).view(-1, len(names))
        if values.dtype not in (torch.float32, torch.float64):
            raise TypeError(
                f"The network needs float32 or float64 parameters, not {values.dtype}. Convert it "
                "with .float(), and use torch.autocast for the layers around it."
            )
        others, times = values.split_with_sizes(
            [len(names) - len(self._times), len(self._times)], 1
        )
        parts = [others, times.reciprocal()] if self._times else [values]
        if any(name in self._times for name in varied):
            rows = zip(varied, channels.unbind(-2))
            channels = torch.stack([1 / row if n in self._times else row for n, row in rows], -2)
        if varied:
            parts.append(channels.flatten(-2).expand(len(values), -1))
        return torch.cat(parts, 1)

    def _channel_value(self, name: str) -> Tensor:
        value, n = self.value(name), self.system.channels
        if value.ndim not in (1, 2) or value.shape[-1] != n:
            raise ValueError(
                f"{name} is per channel, so it needs the shape ({n},), not {tuple(value.shape)}."
            )
        return value

    def dense_lateral(self) -> Tensor:
        """`lateral` without its diagonal, which therefore gets no gradient."""
        lateral = self.lateral
        self._check_replaced(lateral)
        dense = lateral.clone()
        dense.diagonal().zero_()
        return dense

    def _check_replaced(self, lateral: Tensor) -> None:
        """Raise an error if the replaced weight was changed in place, and `lateral` was not."""
        name, traced = self._replaced, torch.compiler.is_compiling()
        if traced or torch_private.torch_func_active() or name is None or unreadable(lateral):
            return
        changed = not math.isclose(getattr(self, name).item(), self._initial[name], rel_tol=1e-5)
        if changed and torch.equal(lateral, self._initial_tensor("lateral", lateral)):
            self.check_variable(name)


def _save_ranges(net: Parameters, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    metadata["ranges"] = dict(net._ranges)


def _load_values_in_force(
    net: Parameters, state: dict[str, Tensor], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """Give a parameter that was trained, but is not trainable here, the value that was in force.

    A checkpoint without metadata does not say what was trained, but only training makes a rate or
    a q zero or less.
    """
    for name in net._names:
        if (saved := state.get(prefix + name)) is None:
            continue
        if saved.numel() > 1 and not getattr(net, name).ndim:  # Older torch takes the first value.
            raise ValueError(
                f"The checkpoint has {saved.numel()} values of {name}, and this network has one. "
                "Build it with the same per_channel, or the same sweep."
            )
        if name in net.system.wiring.positive and name not in net.trainable and not saved.is_meta:
            bounds = metadata.get("ranges", {}).get(name)
            if bounds or (saved <= 0).any():
                state[prefix + name] = saved.abs().clamp(*bounds or net._stable_range(name))
