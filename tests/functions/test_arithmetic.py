"""Every arithmetic functor on every dtype, against NumPy or exact arithmetic."""

import functools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import cuops
from tests.values import (
    BF16,
    FLOATS,
    INTEGERS,
    REALS,
    assert_same,
    assert_within_ulps,
    flushed,
    operand_grid,
    random_values,
)

# Widths and signs between these add little, and are left to the full sweep.
_QUICK = [np.dtype(name) for name in ("bool", "i1", "i8", "u2", "f2", "f4", "f8")] + [BF16]


def dtypes(choices):
    return pytest.mark.parametrize(
        "dtype", [pytest.param(d, id=d.name, marks=() if d in _QUICK else pytest.mark.slow) for d in choices]
    )


def wrapped(numbers, dtype):
    return np.array([number % 2 ** (8 * dtype.itemsize) for number in numbers], f"u{dtype.itemsize}").view(dtype)


def in_float32(ufunc, a, b):
    with np.errstate(all="ignore"):
        if a.dtype == BF16:
            return ufunc(a.astype(np.float32), b.astype(np.float32)).astype(BF16)
        return ufunc(a, b)


def check(device, function, operands, expected):
    for actual in device.in_body_and_tail(function, *operands):
        assert_same(actual, flushed(expected) if device.flushes else expected, *operands)


@dtypes(REALS)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "floor_divide", "remainder"])
def test_matches_numpy_exactly(device, name, dtype):
    a, b = operand_grid(dtype, 2)
    if (name, dtype) == ("subtract", bool):
        with pytest.raises(TypeError, match="subtract: not defined for x1 of bool, x2 of bool"):
            device.call(cuops.subtract, a, b)
    else:
        check(device, getattr(cuops, name), (a, b), in_float32(getattr(np, name), a, b))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_quotients_that_are_nearly_whole(device, name, dtype):
    rng = np.random.default_rng(0)
    b = random_values(np.dtype(dtype), 20_000)
    whole = np.floor(2 ** rng.uniform(0, 30, b.size)) * rng.choice([-1, 1], b.size)
    a = (b * whole).astype(dtype)
    a = np.where(rng.random(b.size) < 0.5, a, np.nextafter(a, rng.choice([-np.inf, np.inf], b.size).astype(dtype)))
    assert_same(device.call(getattr(cuops, name), a, b), getattr(np, name)(a, b), a, b)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16, np.dtype("f4")], ids=str)
@pytest.mark.parametrize("name", ["remainder", "fmod"])
def test_whole_lines_of_modest_quotients(device, name, dtype):
    rng = np.random.default_rng(0)
    b = (2 ** rng.uniform(-10, -7, 20_000) * rng.choice([-1, 1], 20_000)).astype(dtype)
    whole = np.floor(2 ** rng.uniform(-1, 21.9, b.size)) * rng.choice([-1, 1], b.size)
    a = (b.astype("f8") * whole).astype(dtype)
    # Some lines, and every place in a line, get one quotient that is too large for the short way.
    a[::131] = 60_000
    assert_same(device.call(getattr(cuops, name), a, b), in_float32(getattr(np, name), a, b), a, b)


@dtypes(INTEGERS)
def test_whole_lines_of_integers_that_nearly_divide(device, dtype):
    """Each row has dividends of one magnitude, so some lines lie on either side of what a double can hold."""
    rng, width = np.random.default_rng(0), 8 * dtype.itemsize
    rows = [
        [(int(rng.integers(1 << bits - 1, 1 << bits, dtype="u8")), 1 << int(rng.integers(bits))) for _ in range(64)]
        for bits in range(1, width + 1)
    ]
    pairs = [(a, b + int(rng.integers(b, dtype="u8"))) for row in rows for a, b in row]
    signs = rng.choice([1, -1] if dtype.kind == "i" else [1], (len(pairs), 2)).tolist()
    a = wrapped([(a - a % b - k % 2) * s for k, ((a, b), (s, _)) in enumerate(zip(pairs, signs, strict=True))], dtype)
    b = wrapped([b * s for (_, b), (_, s) in zip(pairs, signs, strict=True)], dtype)
    with np.errstate(all="ignore"):
        for name in ("floor_divide", "remainder", "fmod"):
            assert_same(device.call(getattr(cuops, name), a, b), getattr(np, name)(a, b))


@dtypes(REALS)
@pytest.mark.parametrize(("name", "zero_tie"), [("maximum", np.logical_and), ("minimum", np.logical_or)])
def test_maximum_and_minimum(device, name, zero_tie, dtype):
    a, b = operand_grid(dtype, 2)
    expected = in_float32(getattr(np, name), a, b)
    if dtype in FLOATS:
        zeros = (a == 0) & (b == 0)
        expected[zeros] = np.where(zero_tie(np.signbit(a), np.signbit(b)), -0.0, 0.0)[zeros]
    check(device, getattr(cuops, name), (a, b), expected)


@dtypes(REALS)
def test_truncating_division(device, dtype):
    a, b = operand_grid(dtype, 2)
    if dtype in FLOATS:
        wide = np.float64 if dtype == np.float64 else np.float32
        with np.errstate(all="ignore"):
            expected = np.trunc(a.astype(wide) / b.astype(wide)).astype(dtype)
    else:
        exact = [int(Fraction(int(x), int(y))) if y else 0 for x, y in zip(a, b, strict=True)]
        expected = wrapped(exact, np.dtype("i1") if dtype.kind == "b" else dtype)
    check(device, functools.partial(cuops.divide, rounding_mode="trunc"), (a, b), expected)


@dtypes([np.dtype("i1"), np.dtype("f4")])
def test_flooring_division(device, dtype):
    a, b = operand_grid(dtype, 2)
    check(device, functools.partial(cuops.divide, rounding_mode="floor"), (a, b), in_float32(np.floor_divide, a, b))


@dtypes([np.dtype(bool), *INTEGERS])
def test_integer_power(device, dtype):
    a, b = operand_grid(dtype, 2)
    exact = [
        pow(x, y, 2**64) if y >= 0 else x ** (y % 2) if abs(x) == 1 else 0
        for x, y in zip(map(int, a), map(int, b), strict=True)
    ]
    check(device, cuops.power, (a, b), wrapped(exact, np.dtype("i1") if dtype.kind == "b" else dtype))


@dtypes(FLOATS)
def test_float_power(device, dtype):
    a, b = operand_grid(dtype, 2)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.float64).astype(np.longdouble), b.astype(np.float64).astype(np.longdouble))
    for actual in device.in_body_and_tail(cuops.power, a, b):
        assert actual.dtype == dtype
        assert_within_ulps(actual, exact, 1 if dtype.itemsize == 2 else 4, a, b, flushes=device.flushes)


@dtypes(INTEGERS)
@pytest.mark.parametrize(("function", "sign"), [(cuops.add, 1), (cuops.subtract, -1)], ids=["add", "subtract"])
def test_integer_alpha(device, function, sign, dtype):
    a, b = operand_grid(dtype, 2)
    exact = [int(x) + sign * 101 * int(y) for x, y in zip(a, b, strict=True)]
    check(device, functools.partial(function, alpha=101), (a, b), wrapped(exact, dtype))


def test_bool_alpha(device):
    a, b = operand_grid(np.dtype(bool), 2)
    check(device, functools.partial(cuops.add, alpha=True), (a, b), a | b)
    check(device, functools.partial(cuops.add, alpha=0), (a, b), a)


def as_longdouble(fractions):
    return np.array([np.longdouble(float(f)) + float(f - Fraction(float(f))) for f in fractions])


@dtypes(FLOATS)
@pytest.mark.parametrize(("function", "sign"), [(cuops.add, 1), (cuops.subtract, -1)], ids=["add", "subtract"])
def test_float_alpha_rounds_once(device, function, sign, dtype):
    alpha = 0.3 if dtype == np.float64 else float(np.float32(0.3))
    b = random_values(dtype, 500)
    # Nearly all of the product cancels, which shows a product that was rounded.
    a = (-sign * alpha * b.astype(np.float64)).astype(dtype)
    exact = as_longdouble(
        Fraction(float(x)) + sign * Fraction(alpha) * Fraction(float(y)) for x, y in zip(a, b, strict=True)
    )
    for actual in device.in_body_and_tail(function, a, b, alpha=0.3):
        assert actual.dtype == dtype
        assert_within_ulps(actual, exact, 0.501, a, b)


@dtypes(FLOATS)
def test_lerp_is_within_its_bound(device, dtype):
    start, end = random_values(dtype, 600, seed=1), random_values(dtype, 600, seed=2)
    weight = np.random.default_rng(3).uniform(0, 1, 600).astype(dtype)
    triples = [[Fraction(float(value)) for value in triple] for triple in zip(start, end, weight, strict=True)]
    exact = as_longdouble((1 - w) * s + w * e for s, e, w in triples)
    larger_end = np.maximum(np.abs(start.astype(np.float64)), np.abs(end.astype(np.float64)))
    for actual in device.in_body_and_tail(cuops.lerp, start, end, weight):
        assert actual.dtype == dtype
        assert (np.abs(actual.astype(np.float64) - exact) <= float(ml_dtypes.finfo(dtype).eps) * larger_end).all()


@dtypes(FLOATS)
def test_lerp_returns_its_ends(device, dtype):
    start, end = operand_grid(dtype, 2)
    check(device, cuops.lerp, (start, end, np.zeros_like(start)), start)
    check(device, cuops.lerp, (start, end, np.ones_like(start)), end)
    assert np.isnan(device.call(cuops.lerp, start, end, np.full_like(start, np.nan)).astype(np.float64)).all()


@dtypes([np.dtype(bool), *INTEGERS])
def test_lerp_of_integers_promotes_as_numpy(device, dtype):
    start, end, weight = (random_values(dtype, 300, seed) for seed in range(3))
    exact = [int(s) + int(w) * (int(e) - int(s)) for s, e, w in zip(start, end, weight, strict=True)]
    check(device, cuops.lerp, (start, end, weight), wrapped(exact, np.dtype("i1") if dtype.kind == "b" else dtype))


def test_aliases():
    assert (cuops.sub, cuops.mul, cuops.mod, cuops.pow) == (
        cuops.subtract,
        cuops.multiply,
        cuops.remainder,
        cuops.power,
    )
    assert cuops.div is cuops.true_divide is cuops.divide
