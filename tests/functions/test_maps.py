"""What the maps do besides computing: their dtypes, scalars, options, copies and errors."""

import inspect
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.backends import get_backend
from cuops.commands import warmup
from cuops.functions import DECLARATIONS, arithmetic
from cuops.ops.maps import UnaryFwdOp
from tests.test_dtypes import NUMPY_DTYPES, numpy_dtype, planned_dtype
from tests.values import BF16, COMPLEXES, assert_same, random_values

F32 = np.dtype("f4")
STANDARD = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert bitwise_or
    bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor floor_divide greater
    greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logical_and logical_not
    logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive pow real reciprocal remainder
    round sign signbit sin sinh square sqrt subtract tan tanh trunc where
"""


def test_the_standards_names_and_numpys():
    for name in STANDARD.split():
        synonyms = [other for other, value in vars(np).items() if value is getattr(np, name)]
        assert {getattr(cuops, other) for other in synonyms} == {getattr(cuops, name)}


def test_every_public_function_has_a_signature_and_a_docstring():
    functions = [getattr(module, name) for module in (cuops, cuops.tile) for name in module.__all__]
    for function in filter(inspect.isfunction, functions):
        assert function.__doc__
        parameters = inspect.signature(function).parameters.values()
        is_forwarding = function in (cuops.explain, cuops.vjp)
        assert is_forwarding or all(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


@pytest.mark.parametrize(
    "name", [name for name in DECLARATIONS if hasattr(np, name) and name not in arithmetic.__all__]
)
@np.errstate(all="ignore")
def test_result_dtypes_are_numpys(name):
    declaration = DECLARATIONS[name]
    dtypes = [*NUMPY_DTYPES, *(COMPLEXES if "c" in declaration.kinds else ())]
    for dtype in dtypes:
        x = np.ones(2, dtype)
        others = [x, np.ones(2, "i2"), np.ones(2, "u8"), np.float32(1), 1, 1.0]
        for rest in itertools.product(others, repeat=len(declaration.operands) - 1):
            # NumPy's angle goes through a Python 0, which makes bools int64.
            expected = "float16" if (name, dtype) == ("angle", bool) else numpy_dtype(getattr(np, name), x, *rest)
            assert str(planned_dtype(getattr(cuops, name), x, *rest)) == str(expected), (x, *rest)


def test_integers_reach_float_functions_as_in_numpy(device):
    assert_same(device.call(cuops.exp, np.array([0, 12], "i1")), np.array([1, inf], "f2"))
    assert_same(device.call(cuops.sigmoid, np.array([0, 99], "i4")), np.array([0.5, 1]))


@pytest.mark.parametrize("name", ["less", "greater_equal", "equal"])
def test_comparisons_with_python_integers_of_any_size(device, name):
    for dtype in ("u1", "i8"):
        x = np.array([np.iinfo(dtype).min, 0, np.iinfo(dtype).max], dtype)
        for number in (255, 256, -1, 2**63 - 1, 2**63, -(2**63) - 1, 10**400):
            assert_same(device.call(getattr(cuops, name), x, number), getattr(np, name)(x, number))
    assert cuops.less(-1, np.zeros(2, "u1")).all()


def test_signed_and_unsigned_64_bit_integers_compare_exactly(device):
    signed, unsigned = np.array([[-1], [0], [2**63 - 1], [2**53 + 1]]), np.array([0, 2**64 - 1, 2**63 - 1, 2**53], "u8")
    function = cuops.fuse(lambda a, b: (a < b, a <= b, a == b, a != b, a > b, a >= b, b == a))
    for actual, expected in zip(
        device.call(function, signed, unsigned), function.function(signed, unsigned), strict=True
    ):
        assert_same(actual, expected)


def test_clip_with_missing_and_loose_bounds(device):
    x = np.array([0, 5, 255], "u1")
    for bounds in ((None, 9), (3, None), (None, None), (-1, 300), (3, 2**70), (9, 3)):
        assert_same(device.call(cuops.clip, x, *bounds), np.clip(x, *bounds))
    with pytest.raises(OverflowError, match="clip: min is 300, which is out of range for uint8"):
        device.call(cuops.clip, x, min=300)


@pytest.mark.parametrize(("dtype", "largest"), [("f2", 65504), (BF16, 255 * 2.0**120), ("f8", np.finfo("f8").max)])
def test_nan_to_num_defaults_to_the_dtypes_limits(device, dtype, largest):
    actual = device.call(cuops.nan_to_num, np.array([nan, inf, -inf, 2], dtype))
    assert_same(actual, np.array([0, largest, -largest, 2], dtype))


def test_nan_to_num_and_round_leave_integers_alone():
    x = np.array([2**62 + 1, -7])
    assert_same(cuops.nan_to_num(x), x)
    assert_same(cuops.round(x, 30), x)


def test_round_with_decimals_past_the_dtypes_range():
    x = np.array([1.5, -3e38, inf], F32)
    assert_same(cuops.round(x, 10**9), x)
    assert_same(cuops.round(x, -(10**9)), np.array([0, -0.0, inf], F32))


def test_prelu_weighs_axis_1(device):
    x, weight = random_values(F32, (2, 3, 3)), np.array([0.25, 0.5, 2], F32)
    assert_same(device.call(cuops.prelu, x, weight), np.where(x > 0, x, x * weight[:, None]))
    assert_same(cuops.prelu(np.array(-4, F32), weight[:1]), np.array(-1, F32))


@pytest.mark.parametrize("dtype", [BF16, np.dtype("f2"), F32], ids=str)
def test_copies_and_selections_keep_every_bit(device, dtype):
    bits = np.arange(2**16, dtype=f"u{dtype.itemsize}") * (65537 if dtype == F32 else 1)
    x = bits.view(dtype)
    assert_same(device.call(cuops.copy, x).view(bits.dtype), bits)
    assert_same(device.call(cuops.where, np.ones(x.size, bool), x, 0).view(bits.dtype), bits)


@pytest.mark.sanitize
def test_copyto_broadcasts_casts_masks_and_overlaps(device):
    host = np.arange(12.0).reshape(3, 4)
    dst, src, mask = device.array(host), np.array([[[5, 6, 7, 8]]], "i2"), host % 3 == 0
    assert cuops.copyto(dst, device.array(src), where=device.array(mask)) is None
    np.copyto(host, src, where=mask)
    cuops.copyto(dst[1:], dst[:-1])
    np.copyto(host[1:], host[:-1])
    assert_same(device.host(dst), host)


def test_fill(device):
    x = device.array(np.zeros(6, "i2"))
    view = x[::2]
    assert cuops.fill(view, 2.9) is view
    cuops.fill(x[3:4], device.array(1e9))
    assert device.host(x).tolist() == [2, 0, 2, 32767, 2, 0]


def test_astype(device):
    x = device.array([[1.5, -1e10], [nan, 300]], "f4").T
    assert cuops.astype(x, "f4", copy=False) is x
    assert cuops.astype(x, "f4") is not x
    cast = cuops.astype(x, np.int8)
    assert (cast.flags.f_contiguous, device.host(cast).tolist()) == (True, [[1, 0], [-128, 127]])


def test_masked_fill_keeps_the_dtype(device):
    actual = device.call(cuops.masked_fill, np.ones((2, 2), "f2"), np.array([True, False]), np.float64(-1e9))
    assert_same(actual, np.array([[-inf, 1]] * 2, "f2"))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "copyto: cannot cast src from float64 to int32", lambda x: cuops.copyto(x, np.ones(4))),
        (TypeError, "copyto: dst must be a CuPy array or a NumPy array, not NoneType", lambda x: cuops.copyto(None, x)),
        (
            ValueError,
            r"copyto: dst has shape \(4,\), but the result has shape \(4, 4\)",
            lambda x: cuops.copyto(x, x[:, None]),
        ),
        (OverflowError, "fill: value is 4294967296, which is out of range for int32", lambda x: cuops.fill(x, 2**32)),
        (ValueError, "fill: value must be a number or a 0-d array", lambda x: cuops.fill(x, x)),
        (TypeError, "astype: dtype must be a dtype, not None", lambda x: cuops.astype(x, None)),
        (TypeError, "masked_fill: cannot cast mask from int32 to bool", lambda x: cuops.masked_fill(x, x, 0, x)),
        (TypeError, "masked_fill: cannot cast value from Python float", lambda x: cuops.masked_fill(x, x > 0, 0.5, x)),
        (TypeError, "exp: cannot cast the result from float64 to out of int32", lambda x: cuops.exp(x, x)),
        (TypeError, "round: decimals must be an integer, not 0.5", lambda x: cuops.round(x, 0.5)),
        (OverflowError, r"round: 10 \*\* -decimals is 10000000000, which is out of", lambda x: cuops.round(x, -10, x)),
        (ValueError, "gelu: approximate must be 'none' or 'tanh', not True", lambda x: cuops.gelu(x, approximate=True)),
        (ValueError, "hardtanh: min_val is 2, which is above max_val, 1.0", lambda x: cuops.hardtanh(x, min_val=2)),
        (TypeError, "elu: alpha must be a number, not an array", lambda x: cuops.elu(x, alpha=x)),
        (ValueError, r"prelu: weight has 4 values, but x \(4,\) has 1 channel", lambda x: cuops.prelu(x, x)),
        (
            ValueError,
            r"silu_and_mul: x must have a last axis of even length.*\(3,\)",
            lambda x: cuops.silu_and_mul(x[1:]),
        ),
        (
            TypeError,
            "gelu_and_mul: x must be a CuPy array or a NumPy array, not float",
            lambda x: cuops.gelu_and_mul(1.0),
        ),
        (TypeError, "nan_to_num: x must be a CuPy array, a NumPy array or a number", lambda x: cuops.nan_to_num([1.0])),
    ],
    ids=lambda value: value[:32] if isinstance(value, str) else "",
)
def test_a_bad_call_writes_nothing(error, message, call):
    x = np.arange(4, dtype="i4")
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [0, 1, 2, 3]


def test_the_unary_op_class(device):
    x = random_values(F32, (5, 8))
    op = UnaryFwdOp(cuops.leaky_relu, (5, 8), "f4", negative_slope=0.5)
    assert (op.out_shape, op.N_total, type(op.kernel).__name__) == ((5, 8), 40, "ContiguousMapKernel")
    assert_same(device.call(op, x), np.where(x > 0, x, x / 2))
    assert_same(device.call(cuops.fuse(lambda x: op(x) + 1), x), np.where(x > 0, x, x / 2) + 1)
    with pytest.raises(ValueError, match=r"input has shape \(8,\), but the op was built for \(5, 8\)"):
        device.call(op, x[0])


@pytest.mark.parametrize(
    ("function", "dtype", "options"),
    [
        (cuops.add, "f4", {}),
        (cuops.silu_and_mul, "f4", {}),
        (cuops.sin, "c8", {}),
        (cuops.gelu, "f4", {"approximate": "fast"}),
        (cuops.exp, "f4", {"where": False}),
        (np.exp, "f4", {}),
    ],
)
def test_the_unary_op_class_refuses(function, dtype, options):
    with pytest.raises(ValueError, match=r"^UnaryFwdOp: "):
        UnaryFwdOp(function, (4,), dtype, **options)


def test_warmup_makes_up_masks_and_bounds(capsys):
    compiled = []
    backend = SimpleNamespace(
        is_loaded=lambda launch: True,
        device=get_backend("cpu").device,
        compile=lambda launch: compiled.append(launch.entry),
    )
    warmup.run(backend, ["where", "masked_fill", "clip", "prelu", "silu_and_mul", "round"], ["float16"])
    assert "skipped" not in capsys.readouterr().out
    functors = {entry.split("_")[1] for entry in compiled}
    assert functors == {"Where", "MaskedFill", "Clip", "LeakyRelu", "SiluAndMul", "Round"}
