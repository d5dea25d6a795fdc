"""Float powers across their whole range. Random pairs of floats nearly all overflow, underflow or give NaN."""

import math

import numpy as np
import pytest

import cuops
from tests.values import BF16, assert_same, assert_within_ulps, flushed, special_values


def exact_power(base, exponent):
    with np.errstate(all="ignore"):
        return np.power(base.astype(np.float64), np.asarray(exponent).astype(np.float64))


def pairs_with_results_in_range(bases):
    """Exponents that spread the results from under the subnormals to past the largest float32."""
    bases = bases[bases != 1]
    return bases, (np.random.default_rng(1).uniform(-155, 133, len(bases)) / np.log2(bases.astype("f8"))).astype("f4")


_rng = np.random.default_rng(0)
BASES = {
    "any": _rng.integers(1, 0x7F800000, 4000, dtype="u4").view("f4"),
    "subnormal": _rng.integers(1, 0x800000, 4000, dtype="u4").view("f4"),
    "within a factor of 2 of 1": _rng.uniform(0.5, 2, 4000).astype("f4"),
    "next to 1": (0x3F800000 + np.arange(-2000, 2000)).astype("u4").view("f4"),
}


@pytest.mark.parametrize("bases", BASES)
def test_float32_results_of_every_size(device, bases):
    a, b = pairs_with_results_in_range(BASES[bases])
    exact = exact_power(flushed(a) if device.flushes else a, b)
    for actual in device.in_body_and_tail(cuops.power, a, b):
        assert_within_ulps(actual, exact, 1 if device.name == "cpu" else 4, a, b, flushes=device.flushes)


def test_float64_results_of_every_size(device):
    # Bases near the square root of 2 are the hardest for the logarithm's series.
    near_one = [_rng.uniform(0.5, 2, 3000), _rng.uniform(1.39, 1.43, 3000), 1 + _rng.uniform(-1e-9, 1e-9, 500)]
    a = np.concatenate([*near_one, *(_rng.integers(1, end << 52, 2000).view("f8") for end in (1, 0x7FF))])
    b = np.random.default_rng(1).uniform(-1080, 1030, len(a)) / np.log2(a)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.longdouble), b)
    for actual in device.in_body_and_tail(cuops.power, a, b):
        assert_within_ulps(actual, exact, 2 if device.name == "cpu" else 4, a, b)


def test_a_negative_base_takes_its_sign_from_a_whole_exponent(device):
    whole = [1, 3, 4, 127, 2**23 - 1, 2**23, 2**23 + 1, 2**24 - 1, 2**24, 2**31, 2**32, 2**64]
    exponents = np.array([*whole, 0.5, 1.5, 2**22 + 0.5, 2**23 - 0.5, np.inf], "f4")
    bases = -np.array([0, 0.5, 1 - 2**-24, 1, 1 + 2**-23, 3, np.inf], "f4")
    a, b = (grid.ravel() for grid in np.meshgrid(bases, np.concatenate([exponents, -exponents])))
    for actual in device.in_body_and_tail(cuops.power, a, b):
        assert_within_ulps(actual, exact_power(a, b), 4, a, b, flushes=device.flushes)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16, np.dtype("f4")], ids=str)
def test_one_other_exponent_in_a_line_of_squares(device, dtype):
    # A period of 67 puts the cube at every place in a line, and leaves some lines without one.
    b = np.where(np.arange(67 * 64) % 67 == 0, 3, 2).astype(dtype)
    a = np.resize(np.concatenate([special_values(dtype), np.linspace(-9, 9, 50).astype(dtype)]), b.shape)
    actual = device.call(cuops.power, a, b)
    assert_within_ulps(actual, exact_power(a, b), 1 if dtype.itemsize == 2 else 4, a, b, flushes=device.flushes)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
@pytest.mark.parametrize("exponent", [-1, -0.0, 0, 0.5, 1, 2])
def test_common_exponents_round_once_whatever_their_neighbours(device, dtype, exponent):
    specials = special_values(dtype)
    specials = specials[~np.isfinite(specials) | (specials == 0)]
    bases = np.concatenate([specials, np.random.default_rng(2).uniform(-9, 99, 3000).astype(dtype)])
    with np.errstate(all="ignore"):
        by_exponent = {-1: 1 / bases, 0: np.ones_like(bases), 0.5: np.sqrt(bases), 1: bases, 2: bases * bases}
    expected = by_exponent[exponent].copy()
    if exponent == 0.5:
        expected[: len(specials)] = [math.pow(base, 0.5) for base in specials]
    assert_same(device.call(cuops.power, bases, exponent), expected, bases)
    among_others = np.resize(np.array([exponent, 1.7], dtype), 2 * len(bases))
    assert_same(device.call(cuops.power, bases.repeat(2), among_others)[::2], expected, bases)


def test_on_the_cpu_a_power_that_float32_holds_is_exact():
    rows = [(base, n, base**n) for base in range(-300, 4097) for n in range(25) if abs(base**n) <= 2**24]
    rows += [(base * base, 0.5, base) for base in range(4097)]
    rows += [(base * base, 1.5, base**3) for base in range(257)]
    rows += [(2, n, 2.0**n) for n in range(-149, 128)]
    a, b, expected = np.array(rows, "f4").T.copy()
    assert_same(cuops.power(a, b), expected)
    assert_same(cuops.power(BASES["any"], 1), BASES["any"])


def test_on_the_cpu_powers_roots_and_logarithms_that_float64_holds_are_exact():
    rows = [(base, n, base**n) for base in range(-300, 4097) for n in range(54) if abs(base**n) <= 2**53]
    rows += [(10, n, 10**n) for n in range(23)] + [(2, n, 2.0**n) for n in range(-1074, 1024)]
    a, b, expected = np.array([*rows, *((base * base, 1.5, base**3) for base in range(9999))], "f8").T.copy()
    assert_same(cuops.power(a, b), expected)
    whole = np.arange(-200_000.0, 200_000, 7)
    assert_same(cuops.cbrt(whole * whole * whole), whole)
    assert_same(cuops.log10(np.array([float(f"1e{n}") for n in range(-300, 301)])), np.arange(-300.0, 301))
