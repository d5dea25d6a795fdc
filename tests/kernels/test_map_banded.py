"""Stencils and short axes."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuops
from cuops.functions.arithmetic import LERP
from cuops.kernels import BandedMapKernel
from tests.closeness import slow
from tests.kernels.forcing import sampled_configs
from tests.values import assert_same


def whole_numbers(dtype, *shape):
    """Small enough that a weighted sum of them is exact in every dtype."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def weighted_neighbours(shifts, u):
    reach = np.max(shifts, axis=0)
    windows = [tuple(slice(own, own - far or None) for own, far in zip(s, reach.tolist(), strict=True)) for s in shifts]
    return sum(u[window] * (weight + 1) for weight, window in enumerate(windows))


STAR = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1)]
STENCILS = {
    "star": (STAR, lambda d: whole_numbers(d, 66, 130)),
    "ragged box": (list(itertools.product(range(3), repeat=2)), lambda d: whole_numbers(d, 77, 101)),
    "volume": ([(1, *own) for own in STAR] + [(0, 1, 1), (2, 1, 1)], lambda d: whole_numbers(d, 12, 23, 37)),
    "far apart": ([(0, 0), (1, 40), (20, 1), (21, 41)], lambda d: whole_numbers(d, 90, 131)),
    "upside down": (STAR, lambda d: whole_numbers(d, 70, 99)[::-1]),
    "column-major": (STAR, lambda d: whole_numbers(d, 70, 99).T),
    "narrow rows": ([(0, 0), (0, 12), (1, 0), (2, 12)], lambda d: whole_numbers(d, 400, 29)),
}


def check_stencil(device, shifts, u):
    body = functools.partial(weighted_neighbours, shifts)
    fused, mirrored = cuops.fuse(body), device.mirror(u)
    assert_same(device.host(fused(mirrored)), body(u))
    return cuops.explain(fused, mirrored).kernel


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["f4", *(pytest.param(own, marks=slow) for own in ("f2", "i2", "f8"))])
@pytest.mark.parametrize("name", STENCILS)
def test_stencil(device, name, dtype):
    shifts, make = STENCILS[name]
    assert type(check_stencil(device, shifts, make(dtype))) is BandedMapKernel


@slow
@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.integers(0, 10), st.integers(0, 18)), min_size=3, max_size=8, unique=True),
    st.integers(60, 90),
    st.integers(100, 140),
    st.sampled_from([1, -1, 2]),
)
def test_random_stencils(device, shifts, rows, columns, step):
    check_stencil(device, shifts, whole_numbers("f4", rows * abs(step), columns + 1)[::step, 1:])


def test_one_plan_serves_views_of_one_array_and_separate_arrays(device):
    fused = cuops.fuse(lambda a, b, c: a + 2 * b + 4 * c)
    u, v = whole_numbers("f4", 80, 100), whole_numbers("f4", 80, 100)[::-1].copy()

    def windows(u, v):
        return (u[:-2, 4:], u[1:-1, 4:], u[2:, 4:]), (u[:-2, 4:], v[1:-1, 4:], u[1:-1, 4:])

    for given_views, (a, b, c) in zip(windows(device.array(u), device.array(v)), windows(u, v), strict=True):
        assert_same(device.host(fused(*given_views)), a + 2 * b + 4 * c)


def test_views_of_one_array_count_its_bytes_once():
    u = whole_numbers("f4", 66, 130)
    plan = cuops.explain(cuops.fuse(functools.partial(weighted_neighbours, STAR)), u)
    assert 2 * 64 * 128 * 4 < plan.bytes_moved <= 2 * u.nbytes


SHORT_AXES = {
    "to planes": lambda d, n: (whole_numbers(d, 2, 1504, n).transpose(0, 2, 1), whole_numbers(d, n, 1)),
    "to odd planes": lambda d, n: (whole_numbers(d, 3, 1501, n).transpose(0, 2, 1), whole_numbers(d, 3, n, 1501)),
    "from planes": lambda d, n: (whole_numbers(d, 2, n, 1501).transpose(0, 2, 1), whole_numbers(d, n)),
    "per channel": lambda d, n: (whole_numbers(d, 3002, n)[1:], whole_numbers(d, n)),
}


def short_axes():
    for name, dtype, channels in itertools.product(SHORT_AXES, ("f4", "f2", "i1"), (2, 3, 8)):
        yield pytest.param(name, dtype, channels, marks=() if (dtype, channels) == ("f2", 3) else slow)


@pytest.mark.sanitize
@pytest.mark.parametrize(("name", "dtype", "channels"), list(short_axes()))
def test_short_axis(device, name, dtype, channels):
    a, b = SHORT_AXES[name](dtype, channels)
    arrays = device.mirror(a), device.mirror(b), device.empty(a.shape, dtype)
    assert type(cuops.explain(cuops.subtract, *arrays).kernel) is BandedMapKernel
    assert_same(device.host(cuops.subtract(*arrays)), a - b)


@slow
@pytest.mark.parametrize("name", [*SHORT_AXES, "stencil"])
def test_other_configs(device, name):
    u = whole_numbers("f4", 77, 101)
    a, b = (u[1:, 1:], u[:-1, :-1]) if name == "stencil" else SHORT_AXES[name]("f4", 3)
    weight = u[1:, :-1] if name == "stencil" else a
    if name == "stencil":
        whole = device.array(u)
        inputs = whole[1:, 1:], whole[:-1, :-1], whole[1:, :-1]
    else:
        inputs = device.mirror(a), device.mirror(b), device.mirror(weight)
    mask = device.array(np.ascontiguousarray(a > 0))
    kernel = cuops.explain(cuops.lerp, *inputs, out=device.empty(a.shape, "f4"), where=mask).kernel
    for config in sampled_configs(kernel, device, 6):
        forced = type("Forced", (BandedMapKernel,), {"default_config": lambda self, device, config=config: config})
        op, out = dataclasses.replace(LERP, kernels={"banded": forced}), device.array(np.full(a.shape, 9, "f4"))
        assert cuops.explain(op.apply, inputs, out, mask).config == config
        actual = device.host(op.apply(inputs, out, mask))
        np.testing.assert_array_equal(actual, np.where(a > 0, a + weight * (b - a), 9))
