"""The oracle for `jit` is the undecorated function: all that a caller can see of the two must agree."""

import itertools
import re
import warnings

import numpy as np
import pytest

import cuops

# The simulator runs only cuops' kernels, and these tests need CuPy's own too.
ON_REAL_LIBRARIES = pytest.mark.only_on("cpu", "cuda")
# Enough elements for NumPy's arrays to be recorded.
LARGE = 2500


def host(array):
    return array.get() if hasattr(array, "get") else array


def counts(function):
    """Of the last call: fused operations, launches, kernels and unfused operations."""
    first = function.report().partition("\n")[0].partition(":")[2]
    return tuple(int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", first)) or (0, 0, 0, None)


def assert_agrees(function, make_arguments, *, calls=1, ulps=0, fuses=False):
    """Returns the decorated function."""
    jitted = cuops.jit(function)
    for call in range(calls):
        expected, actual = (_outcome(variant, make_arguments()) for variant in (function, jitted))
        assert_alike(actual, expected, ulps)
        assert call or not fuses or counts(jitted)[0], jitted.report()
    return jitted


def assert_alike(actual, expected, ulps=0):
    pairs = list(zip(_parts(actual), _parts(expected), strict=True))
    arrays = []
    for found, wanted in pairs:
        assert type(found) is type(wanted), (found, wanted)
        if not hasattr(wanted, "dtype"):
            assert repr(found) == repr(wanted)
            continue
        _assert_same_elements(np.asanyarray(host(found)), np.asanyarray(host(wanted)), ulps)
        assert _order(found) == _order(wanted)
        assert getattr(found.flags, "writeable", None) == getattr(wanted.flags, "writeable", None)
        if not isinstance(wanted, np.generic):
            arrays.append((found, wanted))
    for (a, wanted_a), (b, wanted_b) in itertools.combinations(arrays, 2):
        assert (a is b, _distance(a, b)) == (wanted_a is wanted_b, _distance(wanted_a, wanted_b))


def _outcome(function, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments), arguments
        except Exception as error:
            return (type(error), str(error)), arguments


def _parts(value):
    if isinstance(value, list | tuple | dict):
        yield type(value), len(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)
    elif type(value).__module__.startswith(("tests.", "types")) and not hasattr(value, "dtype"):
        yield from _parts(getattr(value, "__dict__", None))
    elif not callable(value) and not isinstance(value, np.random.Generator):
        yield value


def _order(array):
    return [stride for extent, stride in zip(array.shape, array.strides, strict=True) if extent > 1 and array.size]


def _distance(first, second):
    """Between two views of one buffer."""
    if type(first) is not type(second):
        return None
    if isinstance(first, np.ndarray):
        return first.ctypes.data - second.ctypes.data if np.may_share_memory(first, second) else None
    return first.data.ptr - second.data.ptr if first.data.mem is second.data.mem and first.size * second.size else None


def _assert_same_elements(actual, expected, ulps):
    if expected.dtype.kind not in "fc" or not ulps:
        np.testing.assert_array_equal(actual, expected, strict=True)
        if expected.dtype.kind == "f":
            np.testing.assert_array_equal(*(np.signbit(array) & (expected == 0) for array in (actual, expected)))
        return
    limits = np.finfo(expected.dtype)
    tolerances = {"rtol": ulps * float(limits.eps), "atol": float(limits.smallest_normal)}
    np.testing.assert_allclose(actual, expected, strict=True, **tolerances)
