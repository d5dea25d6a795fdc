"""Products, truth, reductions that skip NaN, and those of vectors."""

import warnings

import numpy as np
import pytest
from numpy import inf, nan

import cuops
from tests.closeness import assert_close, cases, normal, wide
from tests.values import BF16, assert_same

NAMES = ["prod", "any", "all", "count_nonzero", "nansum", "nanprod", "nanmean", "nanmax", "nanmin"]


def check(device, name, host, **options):
    with warnings.catch_warnings(action="ignore"):
        expected = np.asarray(getattr(np, name)(host.astype("f4") if host.dtype == BF16 else host, **options))
    actual = device.call(getattr(cuops, name), host, **options)
    if expected.dtype.kind in "biu":
        return assert_same(actual, expected)
    return assert_close(actual, wide(expected), BF16 if host.dtype == BF16 else expected.dtype)


def factors(dtype):
    """Their products and sums are exact."""
    host = np.random.default_rng(0).choice([1, 1, 1, -1, 2, 0.5, nan], (24, 40))
    host[0], host[1], host[2, 3], host[3], host[3, 5], host[4:9], host[:, 9] = nan, -0.0, 0, 1, inf, 1, nan
    return (
        np.nan_to_num(host, posinf=3).astype("i8").astype(dtype)
        if np.dtype(dtype).kind in "biu"
        else host.astype(dtype)
    )


@pytest.mark.parametrize(
    ("name", "dtype", "axis"),
    cases(
        [(name, "f4", 1) for name in NAMES],
        [(name, *rest) for name in NAMES for rest in (("f8", 0), ("i1", 1), (BF16, None))],
    ),
)
def test_against_numpy(device, name, dtype, axis):
    check(device, name, factors(dtype), axis=axis, keepdims=axis == 0)


@pytest.mark.parametrize("name", cases(["all"], ["prod", "any", "count_nonzero", "nansum", "nanmean"]))
def test_no_elements(device, name):
    check(device, name, np.ones((3, 0), "f4"), axis=1)


def test_truth_is_not_read_from_the_bits(device):
    assert device.call(cuops.any, np.array([-0.0, 0], "f4")).item() is False
    assert device.call(cuops.all, np.array([-0.0], "f4")).item() is False


@pytest.mark.parametrize(
    ("dtype", "order"), cases([("f2", 2)], [("c8", 2), ("i4", 1), *(("f4", own) for own in (0, inf, -inf, 3, -1.5))])
)
def test_vector_norm(device, dtype, order):
    host = (300 * normal("f8", 9, 50) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    actual = device.call(cuops.vector_norm, host, axis=1, ord=order)
    assert_close(
        actual, np.linalg.vector_norm(wide(host), axis=1, ord=order), {"c8": "f4", "i4": "f8"}.get(dtype, dtype)
    )


@pytest.mark.parametrize(("dtype", "axis"), cases([("c8", -1)], [("i1", 0), ("f2", -1), ("?", -1)]))
def test_vecdot(device, dtype, axis):
    first, second = (np.round(normal("f8", *shape)) * (1 + 2j if dtype == "c8" else 1) for shape in ((8, 5, 8), (8,)))
    first, second = first.astype(dtype), second.astype(dtype)
    np.testing.assert_array_equal(
        device.call(cuops.vecdot, first, second, axis=axis), np.vecdot(first, second, axis=axis), strict=True
    )


def test_bad_input():
    with pytest.raises(ValueError, match="x1 have 3 elements, and those of x2 1"):
        cuops.vecdot(np.ones(3), np.ones(1))
    with pytest.raises(TypeError, match="ord must be a real number"):
        cuops.vector_norm(np.ones(3), ord="fro")
    with pytest.raises(ValueError, match="nanmax: "):
        cuops.nanmax(np.ones(0))
