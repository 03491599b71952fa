"""Minimise a noisy function with many local minima, evaluating a batch of points at a time.

Gradients explode under chaos, so the method is CMA-ES (Hansen and Ostermeier 2001), which needs
none. A single run tends to find the widest minimum and not the lowest. So one run starts from the
centre, and others from the best points of a random search.
"""

import math
from collections.abc import Callable

import numpy as np
from tqdm import trange

FINAL_RUNS = 32
"""The number of simulations over which the loss of each of the last few points is averaged."""

_SEARCHES, _POPULATION, _FIRST_STEP = 4, 16, 0.15
_RANDOM_POINTS = 32  # The random search has this many points for each generation of CMA-ES.


def minimise(
    loss: Callable[[np.ndarray, int], np.ndarray],
    dimensions: int,
    generations: int,
    seed: int,
    progress: bool,
) -> np.ndarray:
    """The best point found in the cube from -1 to 1.

    `loss` takes (points, dimensions), and the number of runs to average for each point.
    """
    import cma

    def best(points: np.ndarray, runs: int, count: int) -> np.ndarray:
        return points[loss(points, runs).argsort()[:count]]

    generator = np.random.default_rng(seed)
    random_points = generator.uniform(-1, 1, (_RANDOM_POINTS * generations, dimensions))
    centre = np.zeros(dimensions)
    origins = [centre, *best(best(random_points, 1, 8 * _SEARCHES), 8, _SEARCHES - 1)]

    options = {"popsize": _POPULATION, "bounds": [-1, 1], "verbose": -9, "seed": math.nan}
    options["maxstd"] = math.inf  # In one dimension, pycma's own cap on the step size crashes.
    options["randn"] = lambda *shape: generator.standard_normal(shape)
    searches = [cma.CMAEvolutionStrategy(origin, _FIRST_STEP, options) for origin in origins]
    candidates = origins[1:]
    for _ in trange(generations, disable=None if progress else True, leave=False):
        asked = np.array([search.ask() for search in searches])
        losses = loss(asked.reshape(-1, dimensions), 2).reshape(_SEARCHES, _POPULATION)
        for search, points, values in zip(searches, asked, losses):
            search.tell(list(points), values.tolist())
            candidates.append(points[values.argmin()])

    # The best point of a generation may owe its loss to noise, so each is measured again.
    return best(np.array([centre, *best(np.array(candidates), 4, 7)]), FINAL_RUNS, 1)[0]
