"""Minimise a rugged and noisy function of a few parameters, a batch of points at a time.

Gradients explode under chaos, so the search is CMA-ES (Hansen and Ostermeier 2001). On its own it
would settle in the widest valley, so one search starts from the centre, and others from the best
points of a survey.
"""

import math
from collections.abc import Callable

import numpy as np
from tqdm import trange

MOST_RUNS = 32
"""Over how many runs the last few points are measured."""

_SEARCHES, _POPULATION, _FIRST_STEP = 4, 16, 0.15
_SURVEY = 32  # Points of the survey for each generation of the search


def minimise(
    loss: Callable[[np.ndarray, int], np.ndarray],
    dimensions: int,
    generations: int,
    seed: int,
    progress: bool,
) -> np.ndarray:
    """The best point found in the cube from -1 to 1.

    `loss` takes (points, dimensions), and the number of runs over which to measure each point.
    """
    import cma

    def best(points: np.ndarray, runs: int, count: int) -> np.ndarray:
        return points[loss(points, runs).argsort()[:count]]

    generator = np.random.default_rng(seed)
    survey = generator.uniform(-1, 1, (_SURVEY * generations, dimensions))
    centre = np.zeros(dimensions)
    origins = [centre, *best(best(survey, 1, 8 * _SEARCHES), 8, _SEARCHES - 1)]

    options = {"popsize": _POPULATION, "bounds": [-1, 1], "verbose": -9, "seed": math.nan}
    options["maxstd"] = math.inf  # In one dimension, pycma's own cap on the step size crashes.
    options["randn"] = lambda *shape: generator.standard_normal(shape)
    searches = [cma.CMAEvolutionStrategy(origin, _FIRST_STEP, options) for origin in origins]
    finalists = origins[1:]
    for _ in trange(generations, disable=None if progress else True, leave=False):
        asked = np.array([search.ask() for search in searches])
        losses = loss(asked.reshape(-1, dimensions), 2).reshape(_SEARCHES, _POPULATION)
        for search, points, values in zip(searches, asked, losses):
            search.tell(list(points), values.tolist())
            finalists.append(points[values.argmin()])

    # A generation's winner may only have been lucky, so all of them meet again.
    return best(np.array([centre, *best(np.array(finalists), 4, 7)]), MOST_RUNS, 1)[0]
