"""`out`, `where`, `dtype` and `casting`, and the errors that bad ones get."""

import inspect
import pickle

import numpy as np
import pytest

import cuops
from tests.values import BF16, FLOATS, INTEGERS, REALS, assert_same, random_values, special_values


@pytest.mark.sanitize
@pytest.mark.parametrize("mask_shape", [(40, 64), (64,), (40, 1), ()], ids=str)
def test_where_keeps_the_rest_of_out(device, mask_shape):
    a, old = random_values(np.dtype("f4"), (40, 64)), random_values(np.dtype("f4"), (40, 64), seed=1)
    mask = random_values(np.dtype(bool), mask_shape)
    assert_same(device.call(cuops.add, a, 1, out=old, where=mask), np.where(mask, a + 1, old))


def test_where_may_be_transposed_and_may_be_out(device):
    a, mask = random_values(np.dtype(bool), (48, 48)), random_values(np.dtype(bool), (48, 48), seed=1)
    out = device.array(mask)
    cuops.multiply(device.array(a), True, out=out, where=out.T)
    assert_same(device.host(out), np.where(mask.T, a, mask))


def test_where_without_out_leaves_zeros(device):
    assert device.call(cuops.add, np.ones(3), 1, where=np.array([True, False, True])).tolist() == [2, 0, 2]
    assert device.call(cuops.add, np.ones(3), 1, where=np.array([[True], [False]])).tolist() == [[2] * 3, [0] * 3]


@pytest.mark.parametrize(("where", "expected"), [(False, 7), (np.False_, 7), (np.True_, 2)])
def test_scalar_where(device, where, expected):
    assert device.call(cuops.add, np.ones(3), 1, out=np.full(3, 7.0), where=where).tolist() == [expected] * 3


def test_out_may_be_a_tuple(device):
    out = device.array([0.0, 0.0])
    assert cuops.add(device.array([1.0, 2.0]), 1, out=(out,)) is out
    assert device.host(out).tolist() == [2, 3]


def test_result_is_rounded_before_it_is_widened_into_out(device):
    a = np.array([2048, 1], "f2")
    assert_same(device.call(cuops.add, a, a[::-1].copy(), out=np.zeros(2, "f4")), np.array([2048, 2048], "f4"))
    assert_same(device.call(cuops.add, a, a[::-1].copy(), dtype="f4"), np.array([2049, 2049], "f4"))


def test_unsafe_casting(device):
    a = np.array([1.75, -1.75], "f4")
    assert_same(device.call(cuops.add, a, 2.5, dtype="i4", casting="unsafe"), np.array([3, 1], "i4"))
    assert_same(device.call(cuops.add, a, a, out=np.zeros(2, "i4"), casting="unsafe"), np.array([3, -3], "i4"))


def _exact_cast(value, dtype):
    """By exact arithmetic: floats round to nearest even, and saturate on their way to an integer."""
    if dtype.kind == "b":
        return value != 0
    if dtype in INTEGERS:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        if isinstance(value, float):
            return 0 if value != value else int(min(max(value, low), high))
        return (value - low) % (high - low + 1) + low
    if dtype == BF16 and value == value and 1e-30 < abs(value) < 1e38:
        below = np.array(float(value), "f4").view("u4") >> 16
        near = np.array([below - 1, below, below + 1], "u2")
        exact = [
            int(x) if isinstance(value, int) and x.is_integer() else x for x in near.view(BF16).astype(float).tolist()
        ]
        return min(zip(exact, near, strict=True), key=lambda pair: (abs(pair[0] - value), pair[1] % 2))[0]
    return value


_QUICK_CASTS = {
    ("float32", "int32"),
    ("float64", "uint64"),
    ("float64", "float16"),
    ("int64", "bfloat16"),
    ("float16", "int8"),
}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(s, t, id=f"{s}-{t}", marks=() if (s.name, t.name) in _QUICK_CASTS else pytest.mark.slow)
        for s in REALS
        for t in REALS
        if s != t and (s in FLOATS or t in FLOATS or s.itemsize * t.itemsize == 8)
    ],
)
def test_casts_round_once_and_saturate(device, source, target):
    # Just past a tie of a narrower float, and just around the integers' limits.
    awkward = [
        1 + 2**-11 + 2**-40,
        1 + 2**-8 + 2**-40,
        65519.99,
        2**31,
        2**31 - 128,
        2**32,
        2**63,
        2**64,
        -(2**31) - 256,
    ]
    with np.errstate(all="ignore"):
        extra = np.array(awkward if source in FLOATS else [2**62 + 2**54 + 1, 2**30 + 2**22 + 1]).astype(source)
        values = np.concatenate([special_values(source), extra, random_values(source, 100)])
        if device.flushes and source == np.float64:
            values = values[~((values != 0) & (np.abs(values) < 1e-37))]
        numbers = (values.astype(np.float64) if source in FLOATS else values).tolist()
        exact = [_exact_cast(number, target) for number in numbers]
        expected = (
            values.astype(target)
            if target in FLOATS and target != BF16
            else np.array(exact, "f8" if target == BF16 else target).astype(target)
        )

    def cast(x):
        return cuops.maximum(x, x, out=device.empty(x.shape, target), casting="unsafe")

    for actual in device.in_body_and_tail(cast, values):
        assert_same(actual, expected, values)


def bad(error, message, change):
    return pytest.param(error, message, change, id=message[:40])


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        bad(ValueError, r"add: shapes do not broadcast together: x1 \(4,\), x2 \(3,\)", {"x2": np.ones(3, "u1")}),
        bad(ValueError, r"add: out has shape \(4,\), but the result has shape \(2, 4\)", {"x2": np.ones((2, 4), "u1")}),
        bad(ValueError, r"shapes do not broadcast together: .*where \(3,\)", {"where": np.ones(3, bool)}),
        bad(TypeError, "add: cannot cast the result from int32 to out of uint8", {"x2": np.ones(4, "i4")}),
        bad(TypeError, "add: cannot cast the result from float64 to out of uint8", {"x2": 0.5}),
        bad(TypeError, "add: cannot cast x2 from float32 to uint8", {"x2": np.ones(4, "f4"), "dtype": "u1"}),
        bad(
            TypeError,
            "add: cannot cast x1 from uint8 to uint16 with casting='no'",
            {"x2": np.ones(4, "u2"), "casting": "no"},
        ),
        bad(TypeError, "add: x2 must be a CuPy array, a NumPy array or a number, not list", {"x2": [1, 2, 3, 4]}),
        bad(TypeError, "x2 must be .* not NoneType", {"x2": None}),
        bad(TypeError, "x2 must be .* not str", {"x2": "1"}),
        bad(TypeError, "add: x2 has the unsupported dtype datetime64.*bfloat16", {"x2": np.datetime64(1, "s")}),
        bad(TypeError, "add: dtype must be a dtype, not 'nonsense'", {"dtype": "nonsense"}),
        bad(TypeError, r"add: dtype must be a dtype, not \[1\]", {"dtype": [1]}),
        bad(TypeError, "add: where must be of bool, not uint8", {"where": np.ones(4, "u1")}),
        bad(TypeError, "add: where must be of bool, not Python int", {"where": 1}),
        bad(ValueError, "add: casting must be one of .*, not 'any'", {"casting": "any"}),
        bad(OverflowError, "add: x2 is 300, which is out of range for uint8", {"x2": 300}),
        bad(OverflowError, "add: x2 is -1, which is out of range", {"x2": -1}),
        bad(OverflowError, "add: x2 is an integer of 33220 bits", {"x2": 10**10_000}),
        bad(OverflowError, "add: alpha is 256, which is out of range", {"alpha": 256}),
        bad(TypeError, "add: alpha cannot be a Python float for operands of uint8", {"alpha": 0.5}),
        bad(TypeError, "alpha cannot be a Python float", {"alpha": 1.0}),
        bad(TypeError, "add: alpha must be a number, not an array", {"alpha": np.ones(4, "u1")}),
    ],
)
def test_bad_call_leaves_out_alone(device, error, message, change):
    options = {name: device.array(value) if isinstance(value, np.ndarray) else value for name, value in change.items()}
    x, out = device.array([1, 2, 3, 4], "u1"), device.array([9, 9, 9, 9], "u1")
    with pytest.raises(error, match=message):
        cuops.add(x, options.pop("x2", x), out, **options)
    assert device.host(out).tolist() == [9, 9, 9, 9]


def test_bad_out(device):
    x = device.array([1.0, 2.0])
    with pytest.raises(TypeError, match="add: out must be an array, not a scalar"):
        cuops.add(x, x, out=1.0)
    for out in ((), (x, x)):
        with pytest.raises(ValueError, match="add: out must hold 1 array"):
            cuops.add(x, x, out=out)
    assert device.host(x).tolist() == [1, 2]


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (6, 4), (8, 2)], ids=str)
def test_self_overlapping_out_is_refused(device, strides):
    buffer = device.array(np.zeros(16, "f4"))
    with pytest.raises(ValueError, match="add: out overlaps itself"):
        cuops.add(
            device.array(np.ones((2, 3), "f4")), 1, out=device.backend.view(buffer, 0, (2, 3), strides, buffer.dtype)
        )
    assert not device.host(buffer).any()


def test_interleaved_out_that_does_not_overlap_itself(device):
    buffer = device.array(np.zeros(8, "f4"))
    out = device.backend.view(buffer, 0, (2, 3), (12, 8), buffer.dtype)
    cuops.add(device.array([[1, 2, 3], [4, 5, 6]], "f4"), 0, out=out)
    assert device.host(buffer).tolist() == [1, 0, 2, 4, 3, 5, 0, 6]


def test_bad_rounding_mode():
    for mode in ("round", 1, []):
        with pytest.raises(ValueError, match="divide: rounding_mode must be None, 'trunc' or 'floor', not"):
            cuops.divide(np.ones(2), 2, rounding_mode=mode)


@pytest.mark.parametrize("exponent", [-1, np.int32(-1)])
def test_negative_scalar_exponent(device, exponent):
    x = device.array([2, 3], "i4")
    assert device.host(cuops.power(x, -exponent)).tolist() == [2, 3]
    with pytest.raises(ValueError, match="power: x2 is -1, but integers cannot be raised to a negative power"):
        cuops.power(x, exponent, out=x)
    assert device.host(x).tolist() == [2, 3]


def test_arrays_that_cuops_would_misread_are_refused():
    with pytest.raises(TypeError, match="x1 has the unsupported dtype >f4"):
        cuops.add(np.ones(2, ">f4"), 1)
    with pytest.raises(TypeError, match=r"x1 must be .* not MaskedArray"):
        cuops.add(np.ma.array([1.0, 2.0], mask=[True, False]), 1)


@pytest.mark.only_on("simulator", "cuda")
def test_numpy_and_cupy_arrays_do_not_mix(device):
    on_gpu = device.array([1.0, 2.0])
    with pytest.raises(TypeError, match=r"add: x1 is a CuPy array on GPU \d+ but x2 is a NumPy array"):
        cuops.add(on_gpu, np.array(1.0))
    with pytest.raises(TypeError, match="but out is a NumPy array"):
        cuops.add(on_gpu, 1, out=np.zeros(2))


@pytest.mark.parametrize("name", cuops.functions.ELEMENTWISE)
def test_functions_describe_themselves(name):
    function = getattr(cuops, name)
    assert function.__name__ == name
    assert function.__doc__.startswith("Return")
    assert {"out", "where", "dtype", "casting"} <= inspect.signature(function).parameters.keys()
    assert pickle.loads(pickle.dumps(function)) is function
