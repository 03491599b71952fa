"""Q and its derivatives on vectors: by two exponentials for any q, or from a table of one q."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Protocol

from numpy.polynomial import Chebyshev, Polynomial

from kiii_torch.backends.cpu import sigmoid_table
from kiii_torch.backends.cpu.simd import (
    Array,
    Operand,
    Value,
    constant,
    fma,
    in_step,
    look_up,
    maximum,
    minimum,
    where,
)
from kiii_torch.backends.system import X_MAX

LOG2_E = math.log2(math.e)
_UNDERFLOW = 40.0  # exp(-40) - 1 rounds to -1, in float64 too.

# Element type -> (bits, mantissa bits, exponent bias, polynomial terms)
_FORMATS = {"f32": (32, 23, 127, 5), "f64": (64, 52, 1023, 11)}


@cache
def _coefficients(terms: int) -> list[float]:
    """A near-minimax polynomial for (2^r - 1) / r on [-1/2, 1/2], highest power first."""
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = taylor.convert(kind=Chebyshev, domain=[-0.5, 0.5]).truncate(terms)
    return list(short.convert(kind=Polynomial).coef[::-1])


def _exp2m1(xs: Sequence[Value], gain: Operand) -> list[Value]:
    """``2^(gain x) - 1`` for each x. Their instructions alternate, to overlap the latencies."""
    bits, mantissa, bias, terms = _FORMATS[xs[0].kind.element.intrinsic_name]
    magic = 1.5 * 2**mantissa + bias  # Adding this leaves round(gain x) + bias in the low bits.
    rounded = [fma(x, gain, magic) for x in xs]
    rests = [fma(x, gain, -(k - magic)) for x, k in zip(xs, rounded)]
    first, *others = _coefficients(terms)
    series = [constant(first, x.kind) for x in xs]
    for coefficient in others:
        series = [fma(s, r, coefficient) for s, r in zip(series, rests)]
    series = [s * r for s, r in zip(series, rests)]
    powers = [k.shift_bits(mantissa, bits) for k in rounded]
    return [fma(power, s, power - 1) for power, s in zip(powers, series)]


class Output(NamedTuple):
    """A node's output and its derivatives by x and by q. The compiler drops those not in use."""

    out: Value
    by_x: Value
    by_q: Value


class Sigmoid(Protocol):
    """Q with a given q, for several vectors at a time."""

    def __call__(self, xs: Sequence[Value]) -> list[Output]: ...


class ExactSigmoid(NamedTuple):
    """Q by its formula. Each lane can have its own q."""

    minus_q: Value
    gain: Value
    limit: Value
    floor: Value  # Q is -1 at this x already. Below it, a small q would overflow the exponential.

    @staticmethod
    def of(q: Value) -> "ExactSigmoid":
        floor = -_UNDERFLOW * where(q < 0.02, q, 1)
        return ExactSigmoid(-q, -LOG2_E / q, _UNDERFLOW * q, floor)

    def __call__(self, xs: Sequence[Value]) -> list[Output]:
        inner = _exp2m1([maximum(minimum(x, X_MAX), self.floor) for x in xs], LOG2_E)
        inner = [minimum(u, self.limit) for u in inner]
        outputs = []
        for x, u, w in zip(xs, inner, _exp2m1(inner, self.gain)):
            out = w * self.minus_q
            by_x = where((out > -1) & (x < X_MAX), (u + 1) * (w + 1), 0)
            by_q = where(out > -1, u * self.gain * (w + 1) * (1 / LOG2_E) - w, 0)
            outputs.append(Output(maximum(out, -1), by_x, by_q))
        return outputs


class TabulatedSigmoid(NamedTuple):
    """Q from the table of `sigmoid_table`, whose rows are read here as vectors."""

    table: Array

    def __call__(self, xs: Sequence[Value]) -> list[Output]:
        if len(xs) > (most := xs[0].kind.count // 2):  # More would not fit in the registers.
            return self(xs[:most]) + self(xs[most:])
        low, high, scale, offset = (self.table[row] for row in range(sigmoid_table.HEADER))
        clamped = in_step([maximum(minimum(x, high), low) for x in xs])
        ts = [fma(x, scale, offset) for x in clamped]
        pieces = in_step([t + 1.5 * 2**23 for t in ts])  # This leaves round(t) in the low bits.

        row, polynomials = sigmoid_table.HEADER, []
        for count in sigmoid_table.TERMS:
            sums: list[Value] = []
            for power in range(count):
                entries = self.table[row + power]
                found = [look_up(entries, piece) for piece in pieces]
                sums = (
                    in_step([fma(s, t, c) for s, t, c in zip(sums, ts, found)]) if power else found
                )
            polynomials.append(sums)
            row += count
        return [
            Output(c * ratio, where(c.equals(x), by_x, 0), where(x > low, c * c * by_q, 0))
            for x, c, ratio, by_x, by_q in zip(xs, clamped, *polynomials)
        ]
