"""Checks on the plain values that users pass."""

import math
from numbers import Integral, Real

import torch


def whole(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """`value` as an int, or an error unless it is a whole number in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = int(value)
    if not least <= number <= most:
        limit = f"at least {least}" if number < least else f"at most {most:,}"
        raise ValueError(f"{name} must be {limit}, not {number:,}.")
    return number


def real(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a float, or an error unless it is finite and in the range."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}.")
    if not least <= number <= most:
        limit = f"at least {least:g}" if most == math.inf else f"in [{least:g}, {most:g}]"
        raise ValueError(f"{name} must be {limit}, not {number:g}.")
    return number


def positive(name: str, value: object) -> float:
    """`value` as a float, or an error unless it is finite and above zero."""
    if (number := real(name, value)) <= 0:
        raise ValueError(f"{name} must be positive, not {number:g}.")
    return number


def real_tensor(x: object) -> None:
    """Raise an error unless an input is a tensor of real numbers."""
    if not isinstance(x, torch.Tensor) or x.is_complex():
        kind = x.dtype if isinstance(x, torch.Tensor) else type(x).__name__
        raise TypeError(f"The input must be a real tensor, not {kind}. Use torch.as_tensor().")


def device(name: str | torch.device | None) -> torch.device:
    """The device of that name, the CPU for None, or an error if this machine has no such device."""
    try:
        return torch.empty(0, dtype=torch.float32, device=name or "cpu").device
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Cannot use device {str(name)!r}; try 'cpu'. {reason}") from error
