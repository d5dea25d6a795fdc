"""Faults that other array libraries have had, and places where NumPy and PyTorch disagree."""

import functools

import numpy as np
import pytest
from numpy import inf, nan

import cuops
from tests.values import BF16, assert_same

trunc_divide = functools.partial(cuops.divide, rounding_mode="trunc")


def case(name, function, operands, expected):
    return pytest.param(function, operands, expected, id=name)


def of(dtype):
    return lambda *values: np.array(values, dtype)


b1, i8, u8, i16, i32, i64, u64, f16, bf16, f32, f64 = map(
    of, ("?", "i1", "u1", "i2", "i4", "i8", "u8", "f2", BF16, "f4", "f8")
)

CASES = [
    case("integers floor", cuops.floor_divide, (i32(-7, 7), i32(2, -2)), i32(-4, -4)),
    case("remainder has the divisor's sign", cuops.remainder, (i32(-7, 7), i32(2, -2)), i32(1, -1)),
    case("floor of the exact quotient", cuops.floor_divide, (f32(1), f32(0.1)), f32(9)),
    case("floor before narrowing", cuops.floor_divide, (bf16(604, 608), bf16(5, 3)), bf16(120, 202)),
    case("floor with zero and infinity", cuops.floor_divide, (f32(1, -1, inf), f32(0, inf, 2)), f32(inf, -1, nan)),
    case("exact remainder", cuops.remainder, (f32(1e9, 4, -4), f32(7, -2, 2)), f32(6, -0.0, 0)),
    case("half remainder stays finite", cuops.remainder, (f16(1000), f16(0.001)), f16(0.000806)),
    case("lowest over -1", cuops.floor_divide, (i32(-(2**31)), i32(-1)), i32(-(2**31))),
    case("lowest modulo -1", cuops.remainder, (i32(-(2**31)), i32(-1)), i32(0)),
    case("lowest over -1, truncating", trunc_divide, (i64(-(2**63)), i64(-1)), i64(-(2**63))),
    case("integer over zero", cuops.floor_divide, (i32(5, -5, 0), i32(0, 0, 0)), i32(0, 0, 0)),
    case("integer modulo zero", cuops.remainder, (i32(5, -5, 0), i32(0, 0, 0)), i32(0, 0, 0)),
    case("int64 power is exact", cuops.power, (i64(3), i64(39)), i64(4052555153018976267)),
    case("int32 power is exact", cuops.power, (i32(3), i32(17)), i32(129140163)),
    case("int8 power wraps", cuops.power, (i8(3), i8(5)), i8(-13)),
    case("negative exponents in an array", cuops.power, (i32(2, 1, -1), i32(-1, -1, -3)), i32(0, 1, -1)),
    case("power is not sqrt", cuops.power, (f32(-inf, -0.0), f32(0.5, 0.5)), f32(inf, 0)),
    case("scalar power is not sqrt", cuops.power, (f32(-inf, -0.0), 0.5), f32(inf, 0)),
    case("scalar power is not rsqrt", cuops.power, (f32(-inf, -0.0), -0.5), f32(0, inf)),
    case("maximum of zeros", cuops.maximum, (f32(-0.0, 0), f32(0, -0.0)), f32(0, 0)),
    case("minimum of zeros", cuops.minimum, (f32(-0.0, 0), f32(0, -0.0)), f32(-0.0, -0.0)),
    case("maximum keeps NaN", cuops.maximum, (f32(nan, 1), f32(1, nan)), f32(nan, nan)),
    case("maximum with a scalar", cuops.maximum, (f32(-1, 2), 0), f32(0, 2)),
    case("lerp reaches its end", cuops.lerp, (f32(1e8, 1), f32(1, inf), 1.0), f32(1, inf)),
    case("lerp promotes integers", cuops.lerp, (i32(0), i32(3), 0.5), f64(1.5)),
    case("lerp promotes mixed dtypes", cuops.lerp, (f16(0), f32(3), f16(0.5)), f32(1.5)),
    case("weight is not rounded to half", cuops.lerp, (f16(0), f16(3), 0.1), f16(0.30005)),
    case("scalar overflows in half", cuops.divide, (f16(1000), 1e5), f16(0)),
    case("scalar is rounded to half", cuops.multiply, (f16(3), 0.1), f16(0.2998)),
    case("alpha is applied in float32", functools.partial(cuops.add, alpha=2), (f16(-60000), f16(40000)), f16(20000)),
    case("alpha past half's range", functools.partial(cuops.add, alpha=1e5), (f16(0), f16(0.125)), f16(12500)),
    case("0-d operand promotes", cuops.add, (i8(1), np.array(1, "i8")), i64(2)),
    case("NumPy scalar promotes", cuops.add, (f32(1), np.float64(2**-30)), f64(1 + 2**-30)),
    case("integer over integer", cuops.divide, (i32(2**24 + 1), i32(1)), f64(2**24 + 1)),
    case("integer with a Python float", cuops.add, (i32(2**24 + 1), 0.0), f64(2**24 + 1)),
    case("int32 with half", cuops.add, (i32(2**24 + 1), f16(0)), f64(2**24 + 1)),
    case("int16 with bfloat16", cuops.add, (i16(257), bf16(0)), f32(257)),
    case("bfloat16 with half", cuops.add, (bf16(1), f16(2**-10)), f32(1 + 2**-10)),
    case("Python float is weak for bfloat16", cuops.add, (bf16(1), 0.5), bf16(1.5)),
    case("true division takes any integer", cuops.divide, (u8(150), 300), f64(0.5)),
    case("bools divide as int8", cuops.floor_divide, (b1(1, 0), b1(1, 1)), i8(1, 0)),
    case("bool minus a number", cuops.subtract, (b1(1, 0), 1), i64(0, -1)),
    case("int64 with uint64", cuops.add, (i64(-1), u64(2**63)), f64(2**63)),
    case("truncation of the rounded quotient", trunc_divide, (f32(1), f32(0.1)), f32(10)),
    case("truncation before narrowing", trunc_divide, (bf16(604), bf16(5)), bf16(120)),
    case("scalar first", cuops.subtract, (10, f32(1, 2)), f32(9, 8)),
]


@pytest.mark.parametrize(("function", "operands", "expected"), CASES)
def test_in_the_body_and_the_tail(device, function, operands, expected):
    for repeats in (2, 2048):
        tiled = [np.tile(operand, repeats) if np.ndim(operand) else operand for operand in operands]
        assert_same(device.call(function, *tiled), np.tile(expected, repeats))


def test_float32_subnormals_are_flushed_on_a_gpu_only(device):
    product = device.call(cuops.multiply, f32(2**-126, 2**-140), f32(0.25, 2**20))
    assert_same(product, f32(0, 0) if device.flushes else f32(2**-128, 2**-120))
    assert_same(device.call(cuops.multiply, f64(2**-1022, 1), f64(0.25, 1)), f64(2**-1024, 1))
    assert_same(device.call(cuops.multiply, f16(2**-14, 1), f16(0.25, 1)), f16(2**-16, 1))


def test_out_aliases_a_transposed_input(device):
    x = device.array([[1, 2], [3, 4]], "f4")
    assert cuops.add(x, x.T, out=x) is x
    assert device.host(x).tolist() == [[2, 5], [5, 8]]


def test_odd_offset(device):
    x = device.array(np.arange(10), "f2")
    assert device.host(cuops.add(x[1:], x[:-1])).tolist() == list(range(1, 18, 2))


def test_negative_stride(device):
    assert device.host(cuops.add(device.array([1, 2, 3])[::-1], device.array([10, 20, 30]))).tolist() == [13, 22, 31]


def test_small_view_with_a_huge_span(device):
    x = device.empty((2**31 + 1,), "u1")
    view = x[:: 2**30]
    cuops.add(device.array([0, 0, 7], "u1"), 0, out=view)
    assert device.host(cuops.add(view, 1)).tolist() == [1, 1, 8]
    assert device.host(cuops.add(view[::-1], 1)).tolist() == [8, 1, 1]
    assert device.host(x[2**31 :]).tolist() == [7]


def test_empty_shapes(device):
    assert_same(device.call(cuops.add, np.ones((0, 3)), np.ones((1, 3))), np.ones((0, 3)))
    assert_same(device.call(cuops.add, np.ones((0, 3)), 1.0, out=np.ones((0, 3))), np.ones((0, 3)))
    with pytest.raises(ValueError, match=r"x1 \(0,\), x2 \(2,\)"):
        device.call(cuops.add, np.ones(0), np.ones(2))


def test_axes_pair_from_the_right(device):
    assert device.call(cuops.add, np.zeros((2, 3)), f64(1, 2, 3)).tolist() == [[1, 2, 3]] * 2


def test_zero_dimensional_result_is_an_array(device):
    result = cuops.add(device.array(1.5), device.array(2.0))
    assert not isinstance(result, np.generic)
    assert_same(device.host(result), np.array(3.5))


def test_only_scalars_run_on_the_cpu():
    assert_same(cuops.add(1, 2.5), np.array(3.5))


def test_inputs_broadcast_up_to_out(device):
    assert device.call(cuops.add, f32(1, 2), 1, out=np.zeros((2, 2), "f4")).tolist() == [[2, 3]] * 2


def test_any_non_zero_byte_is_true(device):
    odd = u8(2, 4, 0, 255).view(bool)
    assert device.call(cuops.multiply, odd, odd[::-1].copy()).view("u1").tolist() == [1, 0, 0, 1]


def test_the_sign_of_a_half_nan_survives_casts(device):
    nan = np.array([0xFE00, 0x7E00] * 20, "u2").view("f2")
    ones = np.ones(40, "f4")
    for signed in (
        device.call(cuops.copysign, ones, nan),
        device.call(cuops.astype, nan, "f8"),
        device.call(cuops.astype, np.copysign(np.float32("nan"), nan), "f2"),
        device.call(cuops.fuse(lambda x: cuops.copysign(x, x)), nan),
        device.call(cuops.fuse(lambda x, y: cuops.copysign(x, y.astype("f2"))), ones, nan.astype("f8")),
    ):
        assert np.signbit(signed).tolist() == [True, False] * 20
    assert device.call(cuops.fuse(cuops.signbit), nan).tolist() == [True, False] * 20
