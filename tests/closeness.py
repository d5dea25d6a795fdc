"""Comparing results that were summed in some order with a reference in double precision."""

import ml_dtypes
import numpy as np
import pytest

from tests.values import BF16

slow = pytest.mark.slow


def cases(quick, rest=()):
    """Parameters, of which only the first lot run in the quick suite."""

    def param(value, marks):
        values = value if isinstance(value, tuple) else (value,)
        return pytest.param(*values, marks=marks, id="-".join(str(getattr(v, "__name__", v)) for v in values))

    return [*(param(value, ()) for value in quick), *(param(value, slow) for value in rest)]


def normal(dtype, *shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def assert_close(actual, exact, dtype, scale=None, steps=8):
    """Within one rounding to `dtype`, plus `steps` roundings of `scale` in the dtype that sums are taken in."""
    dtype, exact = np.dtype(dtype), np.asarray(exact)
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    limits = ml_dtypes.finfo(dtype)
    working = float(np.finfo("f4").eps if dtype in (BF16, np.float16) else limits.eps)
    with np.errstate(invalid="ignore"):
        size = np.abs(exact)
        allowed = float(limits.eps) * np.maximum(size, float(limits.tiny)) + steps * working * (
            size if scale is None else scale
        )
        right = np.where(np.isfinite(exact), np.abs(wide(actual) - exact) <= allowed, wide(actual) == exact)
    wrong = ~np.where(np.isnan(exact), np.isnan(wide(actual)), right)
    assert not wrong.any(), (
        f"{wrong.sum()} wrong, first at {np.argwhere(wrong)[0]}: {actual[wrong][:4]} for {exact[wrong][:4]}"
    )
