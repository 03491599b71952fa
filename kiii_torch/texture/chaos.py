"""The logistic variables behind the weights and thresholds (Eq. 1 and 2)."""

from functools import lru_cache

import numpy as np

from kiii_torch.texture.circuit import PARAMETERS

# L(0) is drawn afresh after this many images. Skipping ahead then costs next to nothing, and a
# variable that rounding has trapped at 0 does not stay there.
ERA = 1000


def stream(seed: int, purpose: str, number: int) -> np.random.Generator:
    """Random numbers that are a hash of these three, and of nothing else."""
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
def _era(seed: int, rate: float, era: int, steps: int) -> np.ndarray:
    return orbit(stream(seed, "era", era), rate, steps)


def variables(seed: int, rate: float, number: int) -> np.ndarray:
    """The logistic variables of an image. They advance one step from each image to the next."""
    era, step = divmod(number, ERA)
    return _era(seed, rate, era, ERA if step else 1)[step].copy()
