"""Every function of complex arrays, against NumPy in long double."""

import functools

import numpy as np
import pytest

import cuops
from cuops.functions import DECLARATIONS
from tests.functions.rows import ROWS, Row, fused
from tests.values import BF16, COMPLEXES, assert_same, complex_of, operand_grid, random_values

C64, C128 = COMPLEXES
ARITHMETIC = [Row(name, getattr(np, name), 2) for name in ("add", "subtract", "multiply", "divide", "power")]
COMPLEX_ROWS = (*ARITHMETIC, *(row for row in ROWS if row.result_dtype(C64) is not None))
# C defines these at infinities and NaN. For the others NumPy's own loops are the reference there.
LIKE_C = ("sqrt", "exp", "log", "abs", "angle")
both_dtypes = pytest.mark.parametrize("dtype", COMPLEXES, ids=str)


@functools.cache
def samples(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    columns = []
    for grid in operand_grid(dtype, 2, samples=2000):
        turns = np.exp(1j * rng.uniform(-np.pi, np.pi, 500))
        near_circle = turns * (1 + 10 ** rng.uniform(-9, 0, 500))
        extreme = turns * 2 ** rng.uniform(limits.minexp + 14, limits.maxexp - 0.01, 500)
        huge = turns * limits.max * rng.uniform(0.5, 1, 500)
        overflowing_exp = complex_of(np.log(limits.max) + rng.uniform(-1, 0.3, 500), rng.uniform(0.7, 0.9, 500))
        whole = rng.integers(-12, 12, 500)
        columns.append(np.concatenate([grid, near_circle, extreme, huge, overflowing_exp, whole]).astype(dtype))
    a, b = columns
    return np.concatenate([a, a[-3000:]]), np.concatenate([b, b[-3000:][::-1]]), np.resize(a[::-1], a.size + 3000)


def check(row, operands, actual):
    dtype, operands = operands[0].dtype, operands[: row.arity]
    ulps = row.declaration.bound.complex_ulps
    assert actual.dtype == row.result_dtype(dtype)
    with np.errstate(all="ignore"):
        in_numpy = row.reference(*operands)
        if not ulps:
            assert_same(actual, in_numpy, *operands)
            return
        wide = [operand.astype(np.clongdouble) for operand in operands]
        exact, limits = row.reference(*wide), np.finfo(dtype)
        are_finite = np.logical_and.reduce([np.isfinite(operand) for operand in operands])
        ordinary = are_finite & (np.maximum(abs(exact.real), abs(exact.imag)) < limits.max * 0.99)
        if row.name == "power":
            ulps = ulps * (1 + abs(wide[1] * np.log(np.where(wide[0] == 0, 1, wide[0]))) + abs(wide[1]))
            # Past this, no digit of the result is left, and it may overflow where it should not.
            ordinary &= ulps * limits.eps < 0.01
        if row.name in ("multiply", "square", "power"):
            ordinary &= abs(exact) < limits.max / 2
        ulp = np.ldexp(np.longdouble(limits.eps), np.frexp(abs(exact))[1] - 1) * (exact != 0)
        # A GPU flushes each subnormal part and product.
        wrong = ordinary & ~(abs(actual - exact) <= np.maximum(ulps * ulp, 4 * limits.tiny))
        assert ordinary.sum() > 1000
        assert not wrong.any(), ([operand[wrong][:4] for operand in operands], actual[wrong][:4], exact[wrong][:4])

        special = ~are_finite | (operands[-1] == 0)
        if row.name == "power":
            special = (operands[0] == 0) & are_finite | (operands[1] == 0)
        for part in (np.real, np.imag):
            ours, theirs = part(actual)[special], part(in_numpy)[special]
            if row.name in LIKE_C:
                # Where the other part is not finite either, C leaves some signs open.
                signed = ~np.isnan(theirs) & np.isfinite(operands[0][special].imag)
                assert (np.signbit(ours) == np.signbit(theirs))[signed].all()
                ours, theirs = np.where(signed, ours, abs(ours)), np.where(signed, theirs, abs(theirs))
            np.testing.assert_allclose(ours, theirs, rtol=8 * limits.eps)


@functools.cache
def batch_results(device, dtype):
    return dict(zip(COMPLEX_ROWS, device.call(fused(COMPLEX_ROWS), *samples(dtype)), strict=True))


@pytest.mark.parametrize("row", COMPLEX_ROWS, ids=str)
@both_dtypes
def test_within_its_bound(device, dtype, row):
    check(row, samples(dtype), batch_results(device, dtype)[row])


@pytest.mark.slow
@pytest.mark.parametrize("row", COMPLEX_ROWS, ids=str)
def test_public_call_has_the_bits_of_the_fused_one(device, row):
    assert_same(device.call(row, *samples(C64)), batch_results(device, C64)[row])


def test_every_complex_function_is_covered():
    # float_power is power, in complex128.
    assert {"float_power", *(row.name for row in COMPLEX_ROWS)} == {
        name for name, d in DECLARATIONS.items() if "c" in d.kinds
    }


@both_dtypes
def test_no_product_is_contracted(device, dtype):
    """GCC 12.2 would fuse products into a sum and a difference that lie side by side, whatever its options say."""

    def in_parts(z, a, b):
        z.real[...], z.imag[...] = a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real
        return z

    def interleaved(z, a, b):
        z.real[...], z.imag[...] = a.real * b.real - z.real, a.imag * b.imag + z.imag
        return z

    z, a, b = (random_values(dtype, 2079, seed) for seed in range(3))
    assert_same(device.call(cuops.multiply, a, b), in_parts(z.copy(), a, b))
    for body in (in_parts, interleaved):
        assert_same(device.call(cuops.fuse(body), z.copy(), a, b), body(z.copy(), a, b))


def test_whole_powers_are_exact(device):
    base, exponent = np.array([1j, 1 + 1j, 2j, np.inf], C64), np.array([2, 8, -2, 1], C64)
    assert device.call(cuops.power, base, exponent).tolist() == [-1, 16, -0.25, np.inf]


@both_dtypes
def test_scalars_and_alpha(device, dtype):
    z = random_values(dtype, 99)
    assert_same(device.call(cuops.subtract, z, 0.1 - 2j, alpha=1j), z - 1j * dtype.type(0.1 - 2j))


def test_a_python_complex_is_weak(device):
    assert_same(device.call(cuops.add, np.ones(2, BF16), 1j), np.full(2, 1 + 1j, C64))
    assert_same(device.call(cuops.add, np.ones(2, "i4"), 1j), np.full(2, 1 + 1j, C128))


@pytest.mark.sanitize
@both_dtypes
def test_transposed_and_misaligned(device, dtype):
    z = random_values(dtype, (48, 48))
    # Aligned to a part only, as a view of a real array may be.
    shifted = random_values(z.real.dtype, 2 * z.size + 1)[1:].view(dtype).reshape(z.shape)
    assert_same(device.host(cuops.add(device.mirror(shifted), device.array(z).T)), shifted + z.T)


@pytest.mark.parametrize(
    ("source", "values", "target", "expected"),
    [
        (C128, [0.1 + 0.2j, 1e300j], C64, [0.1 + 0.2j, complex(0, np.inf)]),
        (C64, [1j, 0, 2], "?", [True, False, True]),
        (C64, [-2.5 + 1j, 1e30, np.nan], "i2", [-2, 32767, 0]),
        ("u8", [2**64 - 1, 3], C128, [2.0**64, 3]),
    ],
)
def test_casts(device, source, values, target, expected):
    assert_same(device.call(cuops.astype, np.array(values, source), target), np.array(expected, target))


@pytest.mark.parametrize("name", [name for name, declaration in DECLARATIONS.items() if "c" not in declaration.kinds])
def test_the_rest_refuse_complex_arrays(name):
    operands = [np.ones((2, 2), C64)] * (1 if name.endswith("and_mul") else len(DECLARATIONS[name].operands))
    with pytest.raises(TypeError, match=f"{name}: not defined for .* of complex64"):
        getattr(cuops, name)(*operands)
