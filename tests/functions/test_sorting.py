import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.primitives.sorting import ARGSORT, SortOptions
from tests.closeness import cases, slow
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, REALS, assert_same, random_values, special_values

F32 = np.dtype("f4")


def stable_order(host, axis, descending):
    keys = host.astype("f4") if host.dtype == BF16 else host
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    keys, axis = (keys.ravel(), 0) if axis is None else (keys, axis)
    return keys.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)


def check(device, host, axis=-1, descending=False):
    array, order = device.mirror(host), stable_order(host, axis, descending)
    assert_same(device.host(cuops.argsort(array, axis, descending=descending)), order)
    assert_same(device.host(cuops.sort(array, axis, descending=descending)), np.take_along_axis(host, order, axis))


def with_ties(dtype, *shape):
    dtype = np.dtype(dtype)
    return np.random.default_rng(0).choice(np.concatenate([special_values(dtype), random_values(dtype, 300)]), shape)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("rows", "length"),
    cases(
        [(700, 3), (5, 1000), (9, 1000), (2, 9001)],
        [(1, 1), (300, 1), (70, 33), (2, 4096), (1, 4097), (1, 8193), (1, 300_001)],
    ),
)
def test_row_lengths(device, rows, length):
    check(device, with_ties(F32, rows, length))


@pytest.mark.parametrize(
    ("dtype", "length"), cases([("int8", 100)], [(d.name, n) for d in REALS for n in (101, 102, 9001)])
)
def test_dtypes(device, dtype, length):
    check(device, with_ties(dtype, 9 if length == 102 else 2, length), descending=length == 101)


@pytest.mark.parametrize("descending", [False, True])
def test_nan_of_either_sign_is_largest_and_zeros_tie(device, descending):
    check(device, np.array([1, -nan, -inf, nan, 0, 1, -0.0, 1, 0], "f4"), descending=descending)


def test_subnormals_keep_their_order(device):
    check(device, np.array([2e-45, 0, -2e-45, 1e-40, -1e-40], "f4"))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_views_and_axes(device, axis):
    check(device, with_ties(F32, 6, 20, 10)[::-1, 1:, ::2].transpose(2, 0, 1), axis)


def test_nothing_to_sort(device):
    check(device, np.ones((3, 0), "f4"))
    check(device, np.ones((0, 3), "f4"), None)


@slow
@pytest.mark.parametrize("shape", [(5, 70), (2, 17_001)])
def test_other_configs(device, shape):
    host = with_ties("f2", *shape)
    array = device.array(host)
    for config in sampled_configs(cuops.explain(cuops.argsort, array).kernel, device, 4):
        actual = with_configs(ARGSORT, sort=config).call(SortOptions(-1, False), array)
        assert_same(device.host(actual), stable_order(host, -1, False))


def test_bad_input():
    with pytest.raises(TypeError, match=r"sort: .*complex64"):
        cuops.sort(np.ones(3, "c8"))
    with pytest.raises(np.exceptions.AxisError, match="argsort: axis 1"):
        cuops.argsort(np.ones(3), 1)
