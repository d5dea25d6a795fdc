"""Test inputs, and strict ways to compare results."""

import itertools

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(name) for name in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]
COMPLEXES = [np.dtype("c8"), np.dtype("c16")]


def complex_of(real, imag):
    """Unlike ``real + 1j * imag``, it keeps infinities and the signs of zeros."""
    real, imag = np.broadcast_arrays(real, imag)
    values = np.empty(real.shape, np.result_type(real, 1j))
    values.real, values.imag = real, imag
    return values


def special_values(dtype):
    """Without subnormals, which a GPU flushes."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array(
            sorted({v for v in (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 39, high - 1, high) if v >= low}), dtype
        )
    if dtype in COMPLEXES:
        parts = np.array([0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan], np.finfo(dtype).dtype)
        return complex_of(parts[:, None], parts).ravel()
    limits = ml_dtypes.finfo(dtype)
    positive = [0, float(limits.tiny), 0.1, 0.5, 1, 2, 2.5, 3, 7, 604, float(limits.max), np.inf]
    return np.array([*positive, *(-float(value) for value in positive), np.nan]).astype(dtype)


def random_values(dtype, shape, seed=0):
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        whole_range = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.asarray(whole_range >> rng.integers(0, 8 * dtype.itemsize, shape).astype(dtype))
    if dtype in COMPLEXES:
        return complex_of(*(random_values(np.finfo(dtype).dtype, shape, (seed, part)) for part in (1, 2)))
    return np.asarray(rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)).astype(dtype)


def operand_grid(dtype, arity, samples=300):
    """Every combination of special values, then seeded samples; one array for each operand."""
    specials = special_values(dtype)
    picks = np.array(list(itertools.product(range(len(specials)), repeat=arity)))
    return [np.concatenate([specials[picks[:, i]], random_values(dtype, samples, seed=i)]) for i in range(arity)]


def flushed(values):
    """What a GPU makes of float32 and bfloat16 subnormals."""
    if values.dtype not in (BF16, np.float32):
        return values
    wide = values.astype(np.float32)
    return np.where(np.abs(wide) < np.finfo(np.float32).tiny, np.copysign(0, wide), wide).astype(values.dtype)


def _report(wrong, actual, expected, operands):
    places = [tuple(place) for place in np.argwhere(wrong)[:8]]
    shown = [
        f"at {tuple(map(int, place))}: {[np.broadcast_to(o, wrong.shape)[place].item() for o in operands]} "
        f"gave {actual[place].item()!r}, not {expected[place].item()!r}"
        for place in places
    ]
    return f"{wrong.sum()} of {wrong.size} are wrong\n" + "\n".join(shown)


def assert_same(actual, expected, *operands):
    """The same dtype, shape and values. Zeros keep their sign, and any NaN matches any other."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype in COMPLEXES:
        assert_same(actual.real, expected.real, *operands)
        assert_same(actual.imag, expected.imag, *operands)
        return
    if actual.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        wrong = ~(((ours == theirs) & (np.signbit(ours) == np.signbit(theirs))) | (np.isnan(ours) & np.isnan(theirs)))
    else:
        wrong = actual != expected
    assert not wrong.any(), _report(wrong, actual, expected, operands)


def assert_within_ulps(actual, exact, ulps, *operands, absolute=0.0, flushes=False):
    """`exact` is in a wider float. NaN, infinities and the signs of exact zeros must match."""
    limits = ml_dtypes.finfo(actual.dtype)
    assert actual.shape == exact.shape
    with np.errstate(all="ignore"):
        ours, exact = actual.astype(np.float64).astype(np.longdouble), exact.astype(np.longdouble)
        largest, tiny = np.longdouble(float(limits.max)), np.longdouble(float(limits.tiny))
        binade = np.ldexp(np.longdouble(0.5), np.frexp(np.clip(np.abs(exact), tiny, largest))[1])
        ulp = binade * float(limits.eps)
        # Infinity counts as one step past the largest value.
        distance = np.abs(np.clip(ours, -largest - ulp, largest + ulp) - np.clip(exact, -largest - ulp, largest + ulp))
        right = distance <= np.maximum(ulps * ulp, absolute)
        if flushes and actual.dtype in (BF16, np.float32):
            right |= (ours == 0) & (np.abs(exact) < tiny + ulps * ulp)
        right &= ~np.isinf(exact) | (ours == exact)
        if not np.any(absolute):
            right &= (exact != 0) | ((ours == 0) & (np.signbit(ours) == np.signbit(exact)))
        right = np.where(np.isnan(exact), np.isnan(ours), right)
    assert right.all(), _report(~right, actual, exact, operands)
