"""The logistic variables behind the weights and thresholds (Eq. 1 and 2)."""

from functools import lru_cache

import numpy as np

from kiii_torch.texture.nodes import PARAMETERS

# L(0) is drawn afresh after this many images. Skipping ahead then costs next to nothing, and a
# variable that rounding has trapped at 0 does not stay there.
RESTART = 1000


def keyed_random(seed: int, purpose: str, number: int) -> np.random.Generator:
    """A random generator that depends on these three values and on nothing else."""
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), number))
    )


def orbit(random: np.random.Generator, rate: float, steps: int) -> np.ndarray:
    """L(1) to L(steps) from a uniform L(0), as (steps, variables), always in float64."""
    level, levels = random.random(PARAMETERS), np.empty((steps, PARAMETERS))
    for step in range(steps):
        level = levels[step] = rate * level * (1 - level)
    return levels


@lru_cache(maxsize=4)
def _cached_orbit(seed: int, rate: float, restarts: int, steps: int) -> np.ndarray:
    return orbit(keyed_random(seed, "era", restarts), rate, steps)


def variables_of(seed: int, rate: float, number: int) -> np.ndarray:
    """The logistic variables of an image. They advance one step from each image to the next."""
    restarts, step = divmod(number, RESTART)
    return _cached_orbit(seed, rate, restarts, RESTART if step else 1)[step].copy()
