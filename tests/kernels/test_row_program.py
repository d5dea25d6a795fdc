"""The row kernel: any maps, with any reductions over the same axes."""

import numpy as np
import pytest

import cuops
from cuops.kernels.row_program import RowProgramKernel
from tests.closeness import cases, normal
from tests.values import assert_same


def layer_norm(x, axis):
    mean = x.mean(axis, keepdims=True)
    return (x - mean) / np.sqrt(((x - mean) ** 2).mean(axis, keepdims=True) + 1e-5) * 2 + 1


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def statistics(x, axis):
    gaps = abs(x - x.min(axis, keepdims=True))
    return gaps / x.std(axis, keepdims=True), gaps.sum(axis), (x * x).argmax(axis if isinstance(axis, int) else None)


SHAPES = cases(
    [((37, 12), -1), ((3, 2050), -1), ((2, 70001), -1), ((50, 36), 0), ((9001, 7), 0)],
    [
        ((5, 1), -1),
        ((70, 3), -1),
        ((2, 30000), -1),
        ((300000,), 0),
        ((4, 33, 8), 1),
        ((6, 5, 16), (0, 2)),
        ((700, 130), 0),
    ],
)


def check(device, body, x, axis, tolerance=2e-5):
    results, expected = device.call(cuops.fuse(body, static="axis"), x, axis), body(x.astype("f8"), axis)
    for actual, wanted in zip(*(own if isinstance(own, tuple) else (own,) for own in (results, expected)), strict=True):
        assert (actual.dtype, actual.shape) == (x.dtype if wanted.dtype.kind == "f" else wanted.dtype, wanted.shape)
        np.testing.assert_allclose(
            actual.astype("f8"), wanted, rtol=tolerance, atol=tolerance * abs(np.nan_to_num(wanted)).mean()
        )


@pytest.mark.sanitize
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_rows_of_any_length_along_any_axis(device, shape, axis):
    check(device, layer_norm, normal("f4", *shape) + 3, axis)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize(
    ("body", "dtype", "tolerance"), [(softmax, "f4", 2e-5), (statistics, "f8", 1e-12), (layer_norm, "f2", 2e-3)]
)
def test_other_bodies(device, shape, axis, body, dtype, tolerance):
    with np.errstate(all="ignore"):
        check(device, body, normal(dtype, *shape), axis, tolerance)


def whole_numbers(x, by_row, by_place, axis):
    """Its results are exact in any order."""
    most = x.max(axis, keepdims=True)
    return np.cumsum(x * by_place + by_row, axis), x - most + by_row, (x * by_place).sum(axis), x.argmin(axis)


def stored_and_summed(x, axis):
    total = (x * x).sum(axis)
    x += 1
    return total


# A dtype, a shape, an axis, and whether the array is a part of a larger one.
UNEVEN = cases(
    [("f2", (9, 317), 1, False), ("f4", (4001, 3), 0, True)],
    [
        ("f4", (37, 131), 1, True),
        ("f8", (5, 2051), 1, False),
        ("f4", (2, 70_003), 1, True),
        ("f4", (131, 43), 1, False),
        ("f2", (70, 113), 1, True),
        ("f4", (1300, 2), 1, True),
        ("f2", (41, 8, 14), 1, False),
        ("f4", (7, 150, 3), 1, True),
        ("f4", (2, 680, 23), 1, False),
        ("f4", (1, 30_011, 3), 1, False),
        ("f4", (2, 3001, 5), 1, False),
        ("f4", (333, 101), 0, True),
        ("f4", (5003, 37), 0, False),
    ],
)


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "shape", "axis", "is_sliced"), UNEVEN)
def test_heads_tails_and_spans(device, dtype, shape, axis, is_sliced):
    rng = np.random.default_rng(0)
    x = rng.integers(-1, 2, (*shape[:-1], shape[-1] + is_sliced * (shape[-1] > 8))).astype(dtype)
    x = x[..., 1:] if x.shape != shape else np.append(x, x.flat[:1])[is_sliced:][: x.size].reshape(shape)
    by_row = rng.integers(-1, 2, [1 if n == axis else extent for n, extent in enumerate(shape)]).astype(dtype)
    by_place = rng.integers(-1, 2, [extent if n == axis else 1 for n, extent in enumerate(shape)]).astype(dtype)
    arrays = [device.mirror(array) for array in (x, by_row, by_place)]
    results = cuops.fuse(whole_numbers, static="axis")(*arrays, axis)
    for actual, expected in zip(results, whole_numbers(x, by_row, by_place, axis), strict=True):
        np.testing.assert_array_equal(device.host(actual), expected)


@pytest.mark.parametrize(("shape", "axis"), cases([((2, 70_003), 1)], [((37, 131), 1), ((30_011, 3), 0)]))
def test_a_map_is_stored_in_the_pass_that_reduces_it(device, shape, axis):
    host = np.random.default_rng(0).integers(-3, 3, shape).astype("f4")
    array = device.array(host)
    fused = cuops.fuse(stored_and_summed, static="axis")
    assert [type(step.kernel) for step in cuops.explain(fused, array, axis).sequence] == [RowProgramKernel]
    assert_same(device.host(fused(array, axis)), (host * host).sum(axis))
    assert_same(device.host(array), host + 1)


@pytest.mark.parametrize("length", cases([40], [50000]))
def test_values_that_are_not_finite_and_far_from_zero(device, length):
    x = normal("f4", 5, length)
    x[0, 3], x[1, 3], x[2, 3], x[3], x[4] = np.inf, -np.inf, np.nan, -np.inf, x[4] + 1000
    function = cuops.fuse(lambda x: (softmax(x, -1), cuops.softmax(x), cuops.log_softmax(x), x.var(-1)))
    with np.errstate(all="ignore"):
        wide = x.astype("f8")
        expected = softmax(wide, -1), softmax(wide, -1), np.log(softmax(wide, -1)), wide.var(-1)
    for actual, wanted in zip(device.call(function, x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=2e-5)


def test_division_by_a_value_of_the_row_is_correctly_rounded(device):
    rng = np.random.default_rng(0)
    x = np.ldexp(
        rng.uniform(-2, 2, (400, 256)), rng.integers(-3, 3, (400, 256)) * rng.integers(0, 20, (400, 1))
    ).astype("f4")
    x[:4, 0], x[4, 0] = [0, -0.0, -np.inf, np.nan], np.inf
    with np.errstate(all="ignore"):
        assert_same(device.call(cuops.fuse(lambda x: x / x.max(1, keepdims=True)), x), x / x.max(1, keepdims=True))


def test_division_by_a_value_of_the_row_at_the_ends_of_the_range(device):
    rng = np.random.default_rng(0)
    exponents = np.clip(rng.integers(-124, 128, (600, 1)) + rng.integers(-2, 3, (600, 64)), -125, 127)
    x = np.ldexp(rng.uniform(1, 1.999, (600, 64)), exponents).astype("f4")
    divisors = np.ldexp(rng.uniform(-1.999, -1, (600, 64)), rng.integers(-70, 70, (600, 1))).astype("f4")
    with np.errstate(all="ignore"):
        expected = x / divisors.max(1, keepdims=True)
    # A GPU flushes subnormal quotients.
    is_normal = abs(expected) >= np.finfo("f4").tiny
    actual = device.call(cuops.fuse(lambda x, divisors: x / divisors.max(1, keepdims=True)), x, divisors)
    assert_same(actual[is_normal], expected[is_normal])


@pytest.mark.parametrize("body", [layer_norm, softmax])
@pytest.mark.parametrize(
    ("shape", "axis", "launches"), [((512, 768), -1, 1), ((512, 768), 0, 1), ((2, 1 << 20), -1, 2)]
)
def test_launches(simulator, body, shape, axis, launches):
    import cupy

    plan = cuops.explain(cuops.fuse(body, static="axis"), cupy.empty(shape, "f4"), axis)
    assert (type(plan.kernel), plan.helpers, plan.temporaries, len(plan.launches)) == (
        RowProgramKernel,
        (),
        (),
        launches,
    )
