"""The mathematics of one node, on vectors: Q, and one step of its linear part."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from numpy.polynomial import Chebyshev, Polynomial

from kiii_torch.backends.cpu.simd import Operand, Value, constant, dot, fma, maximum, minimum, where
from kiii_torch.backends.system import X_MAX

LOG2_E = math.log2(math.e)
_UNDERFLOW = 40.0  # exp(-40) - 1 rounds to -1, in float64 too.

# Element type -> (bits, mantissa bits, exponent bias, polynomial terms)
_FORMATS = {"f32": (32, 23, 127, 5), "f64": (64, 52, 1023, 11)}

# The 3/8 rule, which is torchdiffeq's "rk4": the weights of the earlier slopes in stages two to
# four, and in the end of the step.
_BUTCHER = ((1 / 3,), (-1 / 3, 1), (1, -1, 1), (1 / 8, 3 / 8, 3 / 8, 1 / 8))


@cache
def _coefficients(terms: int) -> list[float]:
    """A near-minimax polynomial for (2^r - 1) / r on [-1/2, 1/2], highest power first."""
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = taylor.convert(kind=Chebyshev, domain=[-0.5, 0.5]).truncate(terms)
    return list(short.convert(kind=Polynomial).coef[::-1])


def _exp2m1(xs: Sequence[Value], gains: Sequence[Operand]) -> list[Value]:
    """``2^(gain x) - 1`` for each x, a line for all at a time so that their latencies overlap."""
    bits, mantissa, bias, terms = _FORMATS[xs[0].kind.element.intrinsic_name]
    magic = 1.5 * 2**mantissa + bias  # Adding this leaves round(gain x) + bias in the low bits.
    rounded = [fma(x, gain, magic) for x, gain in zip(xs, gains)]
    rests = [fma(x, gain, -(k - magic)) for x, gain, k in zip(xs, gains, rounded)]
    first, *others = _coefficients(terms)
    series = [constant(first, x.kind) for x in xs]
    for coefficient in others:
        series = [fma(s, r, coefficient) for s, r in zip(series, rests)]
    series = [s * r for s, r in zip(series, rests)]
    powers = [k.shift_bits(mantissa, bits) for k in rounded]
    return [fma(power, s, power - 1) for power, s in zip(powers, series)]


class Shape(NamedTuple):
    """A sigmoid's q, in the forms in which Q uses it."""

    minus_q: Value
    gain: Value
    limit: Value
    floor: Value  # Q is -1 at this x already. Below it, a small q would overflow the exponential.

    @staticmethod
    def of(q: Value) -> "Shape":
        floor = -_UNDERFLOW * where(q < 0.02, q, 1)
        return Shape(-q, -LOG2_E / q, _UNDERFLOW * q, floor)


class Response(NamedTuple):
    """A node's output and its derivatives by x and by q. Unused ones are compiled away."""

    out: Value
    by_x: Value
    by_q: Value


def sigmoids(xs: Sequence[Value], shapes: Sequence[Shape]) -> list[Response]:
    """Q at each x."""
    if not xs:
        return []
    clamped = [maximum(minimum(x, X_MAX), shape.floor) for x, shape in zip(xs, shapes)]
    inner = _exp2m1(clamped, [LOG2_E] * len(xs))
    inner = [minimum(u, shape.limit) for u, shape in zip(inner, shapes)]
    outer = _exp2m1(inner, [shape.gain for shape in shapes])
    responses = []
    for x, u, w, shape in zip(xs, inner, outer, shapes):
        out = w * shape.minus_q
        by_x = where((out > -1) & (x < X_MAX), (u + 1) * (w + 1), 0)
        by_q = where(out > -1, u * shape.gain * (w + 1) * (1 / LOG2_E) - w, 0)
        responses.append(Response(maximum(out, -1), by_x, by_q))
    return responses


Form = dict[int, Value]
"""A linear function of a step's causes: cause 0 is v, and cause 1 + i is stage i's drive less x."""


def evaluate(form: Form, causes: Sequence[Value], start: Value | None = None) -> Value:
    """`start` plus the value of a form."""
    return dot(((weight, causes[cause]) for cause, weight in form.items()), start)


def _combine(*parts: tuple[Value, Form]) -> Form:
    causes = sorted({cause for _, form in parts for cause in form})
    return {c: dot((weight, form[c]) for weight, form in parts if c in form) for c in causes}


class Tableau(NamedTuple):
    """One step of ``x'' = a b (drive - x) - (a + b) x'``, multiplied out.

    ``shifts[i]`` is x at stage i less x at the start, and ``speeds[i]`` is x' there. The last entry
    of each is for the end of the step. `inertia` is 1 / (a b).
    """

    shifts: list[Form]
    speeds: list[Form]
    inertia: Value

    @staticmethod
    def rk4(a: Value, b: Value, step: Value) -> "Tableau":
        """A drive takes two stages to reach x, so stages 0 and 1 share a pass, as do 2 and 3."""
        one = constant(1, a.kind)
        shifts: list[Form] = [{}]
        speeds: list[Form] = [{0: one}]
        pulls = []
        for i, row in enumerate(_BUTCHER):
            pulls.append(_combine((a * b, {1 + i: one}), (-a * b, shifts[i]), (-a - b, speeds[i])))
            weights = [step * weight for weight in row]
            shifts.append(_combine(*zip(weights, speeds)))
            speeds.append(_combine((one, speeds[0]), *zip(weights, pulls)))
        return Tableau(shifts, speeds, 1 / (a * b))

    @staticmethod
    def leapfrog(a: Value, b: Value, step: Value) -> "Tableau":
        """The one stage lies half a step ahead, and has the mean of the old and the new speed."""
        one, half = constant(1, a.kind), step / 2
        kick = step / (1 + half * (a + b))
        speed = {0: 1 - kick * (a + b + half * a * b), 1: kick * a * b}
        mean = _combine((one / 2, {0: one}), (one / 2, speed))
        return Tableau([{0: half}, _combine((step, mean))], [mean, speed], 1 / (a * b))
