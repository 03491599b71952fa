"""One step of a node's linear equation, multiplied out so that the kernel only adds products."""

from collections.abc import Sequence
from typing import NamedTuple

from kiii_torch.backends.cpu.simd import Value, constant, dot

# The 3/8 rule, which is torchdiffeq's "rk4": the weights of the earlier slopes in stages two to
# four, and in the end of the step.
_BUTCHER = ((1 / 3,), (-1 / 3, 1), (1, -1, 1), (1 / 8, 3 / 8, 3 / 8, 1 / 8))


Form = dict[int, Value]
"""The weights of a linear function of a step's variables.

Variable 0 is x' at the start of the step. Variable 1 + i is the drive in stage i, minus x at the
start of the step.
"""


def evaluate(form: Form, variables: Sequence[Value], start: Value | None = None) -> Value:
    """`start` plus the value of a form."""
    return dot(((weight, variables[variable]) for variable, weight in form.items()), start)


def _combine(*parts: tuple[Value, Form]) -> Form:
    variables = sorted({variable for _, form in parts for variable in form})
    return {c: dot((weight, form[c]) for weight, form in parts if c in form) for c in variables}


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
        accelerations = []
        for i, row in enumerate(_BUTCHER):
            accelerations.append(
                _combine((a * b, {1 + i: one}), (-a * b, shifts[i]), (-a - b, speeds[i]))
            )
            weights = [step * weight for weight in row]
            shifts.append(_combine(*zip(weights, speeds)))
            speeds.append(_combine((one, speeds[0]), *zip(weights, accelerations)))
        return Tableau(shifts, speeds, 1 / (a * b))

    @staticmethod
    def leapfrog(a: Value, b: Value, step: Value) -> "Tableau":
        """The one stage lies half a step ahead, and has the mean of the old and the new speed."""
        one, half = constant(1, a.kind), step / 2
        kick = step / (1 + half * (a + b))
        speed = {0: 1 - kick * (a + b + half * a * b), 1: kick * a * b}
        mean = _combine((one / 2, {0: one}), (one / 2, speed))
        return Tableau([{0: half}, _combine((step, mean))], [mean, speed], 1 / (a * b))
