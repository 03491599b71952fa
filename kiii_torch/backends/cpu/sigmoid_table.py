"""Q as a piecewise polynomial, which in float32 takes half the instructions of its formula.

Q is constant below one x and, to within rounding, above another. Between them, ``t = scale x +
offset`` is rounded to a whole number, which picks the coefficients of a polynomial in t. There are
only eight pieces, so that the coefficients of one power fit in an AVX2 register.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from kiii_torch.backends.cpu.memory import zeros

HEADER = 4
"""A table starts with this many rows: the least x, the greatest x, the scale and the offset."""

TERMS = (6, 7, 7)
"""The number of coefficients of Q / x, of dQ/dx, and of dQ/dq / x^2."""

# The t of each piece. Zero lies where Q bends most, so that no large terms cancel there.
_CENTRES = np.arange(-5, 3)
_SATURATION = 5e-7  # Q counts as constant once it is this close to q, relative to q.
_LEAST_Q, _GREATEST_Q = 0.1, 5.5  # Between these, Q is within 2e-6 of its value.


def _functions(x: np.ndarray, q: float) -> np.ndarray:
    """The three functions that a table holds, continued smoothly past the point where Q is -1."""
    x = np.where(abs(x) < 1e-7, 1e-7, x)
    ratio = np.expm1(x) / q
    rise, decay = -np.expm1(-ratio), np.exp(-ratio)
    return np.stack([q * rise / x, np.exp(x) * decay, (rise - ratio * decay) / x**2])


def _fit(function: Callable[[np.ndarray], np.ndarray], terms: int, relative: bool) -> np.ndarray:
    """The (terms, pieces) coefficients of near-minimax polynomials: a step of Remez's algorithm."""
    count = np.arange(terms + 1)
    t = _CENTRES[:, None] + np.cos(np.pi * count / terms) / 2
    values = function(t)[:, :, None]
    error = (-1.0) ** count[:, None] * (values if relative else np.ones_like(values))
    system = np.concatenate([t[:, :, None] ** np.arange(terms)[::-1], error], 2)
    exact = np.linalg.solve(system, values)[:, :terms, 0].T
    # High powers of t magnify the rounding of their coefficients, so the constant makes up for it.
    rounded = exact.astype(np.float32).astype(float)
    rounded[-1] += np.polyval(exact - rounded, _CENTRES)
    return rounded


@lru_cache(maxsize=256)
def sigmoid_table(q: float, lanes: int) -> np.ndarray | None:
    """The (rows, lanes) table of one q, or None if it would not be accurate.

    After the header come the coefficients of each function, highest power first. The piece for a
    rounded t is in column ``t % lanes``.
    """
    if not _LEAST_Q <= q <= _GREATEST_Q:
        return None
    low, high = np.log1p(-q * np.log1p(1 / q)), np.log1p(-q * np.log(_SATURATION))
    scale = np.float32((len(_CENTRES) - 1e-3) / (high - low))
    offset = np.float32(_CENTRES.mean() - scale * (low + high) / 2)

    def function(index: int, t: np.ndarray) -> np.ndarray:
        return _functions((t - offset) / scale, q)[index]

    fits = [_fit(partial(function, i), terms, relative=i == 0) for i, terms in enumerate(TERMS)]
    table = zeros((HEADER + sum(TERMS), lanes), np.dtype(np.float32))
    table[:HEADER] = np.array([low, high, scale, offset])[:, None]
    table[HEADER:, _CENTRES % lanes] = np.concatenate(fits)
    return table
