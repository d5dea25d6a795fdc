"""The functions of cuops.functions.special that the table in rows.py cannot describe."""

import numpy as np
import pytest

import cuops
from tests.closeness import assert_close, cases
from tests.values import assert_same, operand_grid


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        [("modf", "f4"), ("frexp", "f4"), ("divmod", "i4")],
        [(name, dtype) for name in ("modf", "frexp", "divmod") for dtype in ("f2", "f8", "u1")],
    ),
)
def test_two_results(device, name, dtype):
    operands = operand_grid(np.dtype(dtype), getattr(np, name).nin)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
    for actual, wanted in zip(device.call(getattr(cuops, name), *operands), expected, strict=True):
        assert_same(actual, wanted, *operands)


def test_both_results_may_replace_the_operands(device):
    first, second = device.array([7, -7], "i4"), device.array([2, 2], "i4")
    results = cuops.divmod(first, second, out=(first, second))
    assert results[0] is first
    assert [device.host(own).tolist() for own in (first, second)] == [[3, -4], [1, 1]]


def test_ldexp_and_float_power(device):
    x, exponents = np.array([1.5, -3, 0, np.inf, 1, 1], "f4"), np.array([3, -2, 9, -1, 2**40, -(2**40)])
    assert_same(device.call(cuops.ldexp, x, exponents), np.array([12, -0.75, 0, np.inf, np.inf, 0], "f4"))
    assert_close(device.call(cuops.float_power, np.array([2, 100], "i1"), np.array([-1, 30], "i1")), [0.5, 1e60], "f8")
    assert_close(device.call(cuops.float_power, np.array([2j], "c8"), 3), [-8j], "c16")


def test_nan_to_num_takes_arrays(device):
    x, others = np.array([np.nan, 1, np.nan, np.inf], "f4"), np.array([7.0, 8, 9, 10])
    assert_same(device.call(cuops.nan_to_num, x, nan=others, posinf=-others), np.array([7, 1, 9, -10], "f4"))
