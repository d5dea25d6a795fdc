"""One row for each map outside the arithmetic group: its name, and what it should give, in NumPy's terms.

A reference gets long doubles if the function declares an error bound, and else the dtype that it computes in.
"""

import ctypes
import ctypes.util
import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import cuops
from cuops.functions import DECLARATIONS

_LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
PI = 4 * np.arctan(np.longdouble(1))


class _LongDouble(ctypes.c_longdouble):
    """ctypes would round its own class to a Python float."""


def _from_libm(name):
    function = _LIBM[name]
    function.restype, function.argtypes = _LongDouble, [_LongDouble]

    def on_array(x):
        given = (_LongDouble * x.size).from_buffer_copy(x.tobytes())
        return np.frombuffer(b"".join(map(bytes, map(function, given))), np.longdouble)

    return on_array


erf, erfc = _from_libm("erfl"), _from_libm("erfcl")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * erfc(-x / np.sqrt(np.longdouble(2))) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(np.sqrt(2 / PI) * (x + np.longdouble("0.044715") * x**3))) / 2


def softplus(x, beta=1, threshold=20):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def elu(x, alpha=1):
    return np.where(x > 0, x, alpha * np.expm1(x))


def selu(x):
    return np.longdouble("1.05070098735548049342") * elu(x, np.longdouble("1.67326324235437728482"))


def sinc(x):
    sine = np.sin(PI * (x - np.rint(x))) * np.where(np.rint(x) % 2, -1, 1)
    return np.where(x == 0, 1, np.where(sine == 0, 0, sine / (PI * x)))


def bessel_i0(x):
    """The mean of exp(x cos t) over a half turn, for which the midpoint rule converges exponentially."""
    cosines = np.cos((np.arange(150) + 0.5) * PI / 150)
    return np.where(
        np.abs(x) > 800, np.inf, sum(np.exp(np.abs(x) * (own - 1)) for own in cosines) * np.exp(np.abs(x)) / 150
    )


def ordered(pick, zero_is_negative):
    """NumPy leaves a tie of zeros open."""

    def reference(a, b):
        if a.dtype.kind != "f":
            return pick(a, b)
        zero = np.where(zero_is_negative(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(a.dtype)
        return np.where((a == 0) & (b == 0), zero, pick(a, b))

    return reference


larger, smaller = ordered(np.maximum, np.logical_and), ordered(np.minimum, np.logical_or)


def reciprocal(x):
    return 1 / x if x.dtype.kind == "f" else np.where((x == 1) | (x == -1), x, 0).astype(x.dtype)


def round_to(decimals):
    def reference(x):
        if x.dtype.kind == "f":
            rounded = np.round(x, decimals)
            return np.where(np.isfinite(x * 10.0**decimals), rounded, x)
        exact = [round(number, decimals) % 2 ** (8 * x.itemsize) for number in x.tolist()]
        return np.array(exact, f"u{x.itemsize}").view(x.dtype)

    return reference


def masked_fill(x, mask, value):
    return cuops.masked_fill(x, cuops.not_equal(mask, 0), value)


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    reference: Callable
    arity: int = 1
    options: dict = field(default_factory=dict)
    # For a reference that must see 16-bit operands as they are.
    narrow: bool = False
    # In place of the function itself, to make the operands that it needs out of plain ones.
    caller: Callable | None = None

    def __str__(self):
        return "-".join([self.name, *(f"{option}={value}" for option, value in self.options.items())])

    def __call__(self, *operands):
        return (self.caller or getattr(cuops, self.name))(*operands[: self.arity], **self.options)

    @property
    def declaration(self):
        return DECLARATIONS[self.name]

    def result_dtype(self, dtype):
        """None unless the function computes in `dtype` itself. Other operands are only cast on their way in."""
        try:
            *loop, result = self.declaration.types([dtype] * len(self.declaration.operands), None)
        except TypeError:
            return None
        kind = "f" if dtype.kind == "V" else dtype.kind
        return result if loop[0] == dtype and kind in self.declaration.kinds else None


def like_numpy(*names):
    return [Row(name, ufunc, ufunc.nin) for name in names for ufunc in [getattr(np, name)]]


ROWS = [
    *like_numpy("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp"),
    *like_numpy("sqrt", "cbrt", "hypot", "square", "fmod"),
    *like_numpy("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *like_numpy("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    Row("rsqrt", lambda x: 1 / np.sqrt(x)),
    Row("reciprocal", reciprocal),
    Row("erf", erf),
    Row("erfc", erfc),
    *like_numpy("negative", "positive", "abs", "fabs", "sign", "signbit", "copysign", "conj"),
    Row("real", np.real),
    Row("imag", np.imag),
    Row("angle", np.angle),
    *like_numpy("ceil", "floor", "trunc", "rint"),
    Row("round", np.round),
    Row("round", round_to(2), options={"decimals": 2}),
    Row("round", round_to(-1), options={"decimals": -1}),
    # From one zero to the other, C gives the second. So does NumPy, but for float16.
    Row("nextafter", lambda a, b: np.where(a == b, b, np.nextafter(a, b)), 2, narrow=True),
    *like_numpy("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite"),
    *like_numpy("logical_and", "logical_or", "logical_xor", "logical_not"),
    *like_numpy("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert"),
    *like_numpy("bitwise_left_shift", "bitwise_right_shift"),
    Row("copy", np.copy),
    Row("where", np.where, 3),
    Row("masked_fill", lambda x, mask, value: np.where(mask, value, x), 3, caller=masked_fill),
    Row("clip", lambda x, low, high: smaller(larger(x, low), high), 3),
    Row("fmax", ordered(np.fmax, np.logical_and), 2),
    Row("fmin", ordered(np.fmin, np.logical_or), 2),
    Row("nan_to_num", lambda x: np.nan_to_num(x, nan=1, posinf=2, neginf=3), 1, {"nan": 1, "posinf": 2, "neginf": 3}),
    *like_numpy("deg2rad", "rad2deg", "heaviside", "logaddexp2", "gcd", "lcm", "bitwise_count"),
    Row("sinc", sinc),
    Row("i0", bessel_i0),
    Row("relu", lambda x: larger(x, np.zeros_like(x))),
    Row("sigmoid", sigmoid),
    Row("silu", lambda x: x * sigmoid(x)),
    Row("gelu", gelu),
    Row("gelu", gelu_tanh, options={"approximate": "tanh"}),
    Row("mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
    Row("elu", elu),
    Row("elu", lambda x: elu(x, 2.5), options={"alpha": 2.5}),
    Row("selu", selu),
    Row("leaky_relu", lambda x: np.where(x > 0, x, x * np.longdouble("0.01"))),
    Row("prelu", lambda x, weight: np.where(x > 0, x, x * weight), 2),
    Row("hardtanh", lambda x: np.clip(x, -1, 1)),
    Row("hardtanh", lambda x: np.clip(x, 0.5, 6), options={"min_val": 0.5, "max_val": 6}),
    Row("hardsigmoid", lambda x: np.clip(x + 3, 0, 6) / 6),
    Row("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    Row("softplus", softplus),
    Row("softplus", lambda x: softplus(x, 2, 400), options={"beta": 2, "threshold": 400}),
]


@functools.cache
def batches(dtype):
    """The rows that compute in `dtype`: the unary ones, and the rest."""
    rows = [row for row in ROWS if row.result_dtype(dtype) is not None]
    return tuple(row for row in rows if row.arity == 1), tuple(row for row in rows if row.arity > 1)


@functools.cache
def fused(rows):
    """All in one kernel, which compiles far sooner than one for each."""
    return cuops.fuse(lambda a, b, c: tuple(row(a, b, c) for row in rows), kernel_name="rows")
