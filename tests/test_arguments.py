"""The checks on plain values."""

import math

import numpy as np
import pytest

from kiii_torch import arguments


def test_the_ends_of_a_range_are_allowed_and_numpy_numbers_become_pythons():
    found = [arguments.whole("n", np.int8(n), 2, 5) for n in (2, 5)]
    found += [arguments.real("x", np.float32(x), 2, 5) for x in (2, 5)]
    assert list(map(repr, found)) == ["2", "5", "2.0", "5.0"]


@pytest.mark.parametrize("check", [arguments.whole, arguments.real])
@pytest.mark.parametrize(
    ("value", "error"),
    [(True, TypeError), ("3", TypeError), (None, TypeError), (0, ValueError), (6, ValueError)],
)
def test_a_wrong_value_is_refused_by_name(check, value, error):
    with pytest.raises(error, match="size must be"):
        check("size", value, 1, 5)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
def test_a_positive_value_is_finite_and_above_zero(value):
    with pytest.raises(ValueError, match="dt must be"):
        arguments.positive("dt", value)
