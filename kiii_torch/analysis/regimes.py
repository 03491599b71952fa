"""Regime maps: where a network is damped, periodic or chaotic, on a grid of two parameters."""

from typing import NamedTuple

from torch import Tensor

from kiii_torch import arguments
from kiii_torch.analysis.exponents import lyapunov
from kiii_torch.analysis.sweeps import Values, grid_sweep
from kiii_torch.networks import KSet

REGIMES = ("damped", "periodic", "chaotic")
"""The names of the numbers in `RegimeMap.regimes`."""

_INTERVAL = 50.0  # In ms. Renormalising this seldom costs little beside the integration.


class RegimeMap(NamedTuple):
    """The result of `regime_map`: the largest Lyapunov exponent at each point of a grid.

    Attributes:
        axes: The values along each of the grid's two axes, by name.
        exponents: The median exponent over the starts, in 1/s. Entry [i, j] is for value i of the
            first axis and value j of the second.
        dead_band: Exponents whose size is at most this count as zero.
        per_start: The exponent from each start, on a third axis. Where they differ widely,
            attractors coexist. Leave it out if you build a map from exponents of your own.
    """

    axes: dict[str, Tensor]
    exponents: Tensor
    dead_band: float
    per_start: Tensor | None = None

    @property
    def regimes(self) -> Tensor:
        """0 (damped) below the dead band, 1 (periodic) within it, and 2 (chaotic) above it."""
        return (self.exponents >= -self.dead_band).long() + (self.exponents > self.dead_band)


def regime_map(
    net: KSet,
    /,
    *,
    pattern: Values = 0.0,
    duration: float = 1200.0,
    warmup: float = 800.0,
    dead_band: float = 5.0,
    starts: int = 5,
    seed: int = 0,
    **axes: Values,
) -> RegimeMap:
    """Classify each point of a two-dimensional grid as damped, periodic or chaotic.

    The class follows from the largest Lyapunov exponent. Attractors can coexist, so each point's
    exponent is the median over several random starts. No trace is kept in memory.

    Args:
        net: Any K-set.
        pattern: The constant input: one number, or one for each channel.
        duration: The time over which each exponent is measured, in ms.
        warmup: The time before the measurement, in ms.
        dead_band: The largest size of an exponent that counts as zero, in 1/s. A periodic orbit's
            exponent is zero, but a short run measures a little more or less. Quasi-periodic
            orbits and barely stable fixed points also count as periodic.
        starts: The number of random starts at each point. The cost is proportional to it.
        seed: The seed of the starting states and of the noise.
        **axes: The values of two parameters. One of them may be ``input``, a level that is added
            to `pattern` on every channel.

    Example:
        >>> found = analysis.regime_map(KIII(4), input=[-0.5, 3.0], w_mg=[-2.0, -2.1, -2.2])
        >>> found.exponents.shape
        torch.Size([2, 3])
        >>> [analysis.REGIMES[number] for number in found.regimes[:, 0]]
        ['damped', 'periodic']
    """
    dead_band = arguments.real("dead_band", dead_band, least=0)
    swept, inputs, ticks = grid_sweep(net, pattern, axes, 2)
    per_start = lyapunov(
        swept,
        inputs,
        duration=duration,
        warmup=warmup,
        interval=_INTERVAL,
        starts=starts,
        per_start=True,
        seed=seed,
    ).unflatten(0, [len(values) for values in ticks.values()])
    return RegimeMap(ticks, per_start.median(2).values, dead_band, per_start)
