"""Twins of NumPy's and SciPy's elementwise functions that are a few of cuops' own."""

import math
from collections.abc import Callable

import numpy as np

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import FLOAT64
from cuops.functions import FUNCTIONS, comparison, copies, parts, selection
from cuops.functions.arithmetic import minimum
from cuops.functions.elementary import erfc, exp, expm1, log, log1p
from cuops.runtime.trees import leaves_of
from cuops.tracing.arrays import Traced, as_scalar, trace_among
from cuops.tracing.assignment import as_assigned, type_of
from cuops.tracing.origins import UsersObject

_where = selection.where


def _times(x: Traced, y: Traced, logarithm: Traced) -> CallersArray:
    return _where((x == 0) & ~comparison.isnan(y), 0, x * logarithm)


def _rel_entr(x: Traced, y: Traced) -> CallersArray:
    ratio = x / y
    # The ratio keeps few digits of its logarithm near 1, and none if it overflows or vanishes.
    far = _where((ratio > np.finfo(x.dtype).tiny) & (ratio < math.inf), log(ratio), log(x) - log(y))
    inside = x * _where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far)
    is_outside = ((x <= 0) | (y <= 0)) & ~(comparison.isnan(x) | comparison.isnan(y))
    return _where((x == 0) & (y >= 0), 0, _where(is_outside, math.inf, inside))


def _ndtr(x: Traced) -> CallersArray:
    """The tail magnifies the rounding of the argument, so that is taken in float64, as SciPy takes it."""
    return copies.astype(0.5 * erfc(copies.astype(x, FLOAT64) * -math.sqrt(0.5)), x.dtype)


# By their names in `scipy.special`. They take arrays of the result's dtype.
_SPECIAL: dict[str, Callable[..., CallersArray]] = {
    "xlogy": lambda x, y: _times(x, y, log(y)),
    "xlog1py": lambda x, y: _times(x, y, log1p(y)),
    "entr": lambda x: _where(x < 0, -math.inf, _where(x == 0, 0, -x * log(x))),
    "rel_entr": _rel_entr,
    "logit": lambda x: _where(x < 0.3, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x))),
    "log_expit": lambda x: -(log1p(exp(-abs(x))) - minimum(x, 0)),
    "exprel": lambda x: _where(x == 0, 1, _where(x == math.inf, x, expm1(x) / x)),
    "ndtr": _ndtr,
}
# CuPy's others differ from SciPy's for NaN or infinity, or by more than the last bits.
_ALIKE_IN_CUPY = ("xlogy", "entr", "log_expit")


def _as_a_ufunc(name: str, formula: Callable[..., CallersArray]) -> Callable[..., CallersArray]:
    count = formula.__code__.co_argcount

    def function(*operands: object, dtype: dtypes.DType, **options: object) -> CallersArray:
        trace = trace_among(operands)
        if dtype.kind != "f":
            trace.refuse(f"{name} of {dtype} cannot be fused", "call it outside")
        if not trace.has_scalars and name not in _ALIKE_IN_CUPY:
            trace.leave_to_library(f"CuPy has its own {name}")
        result = formula(*(as_assigned(trace, operand, dtypes.computed(dtype)) for operand in operands[:count]))
        return FUNCTIONS["positive"](result, *operands[count:], dtype=dtype, **options)

    return function


# Each takes the `dtype` of the library's loop.
SPECIAL: dict[str, Callable[..., CallersArray]] = {
    **{name: FUNCTIONS[name] for name in ("cbrt", "erf", "erfc", "exp2", "expm1", "log1p")},
    "expit": FUNCTIONS["sigmoid"],
    **{name: _as_a_ufunc(name, formula) for name, formula in _SPECIAL.items()},
}


def in_its_own_dtype(ufunc: UsersObject, function: Callable[..., CallersArray]) -> Callable[..., CallersArray]:
    """A special function has few loops, and so gives wider results than cuops' own."""

    def call(*args: UsersObject, **kwargs: object) -> CallersArray:
        trace = trace_among((*args, *leaves_of(kwargs)))
        types = [type_of(trace, operand) for operand in args[: ufunc.nin]]
        types = [dtypes.FLOAT32 if given == dtypes.BFLOAT16 else given for given in types]
        common = dtypes.common(types, None)[0]
        if isinstance(ufunc, np.ufunc):
            loop = ufunc.resolve_dtypes((*(types if len(types) > 1 else [common]), None))[-1]
        else:
            loop = next((np.dtype(kinds[-1]) for kinds in ufunc.types if np.can_cast(common, kinds[0])), common)
        return function(*args, **{"dtype": loop, **kwargs})

    return call


def _is_infinity(sign: int) -> Callable[..., CallersArray]:
    def function(x: Traced, out: Traced | None = None) -> CallersArray:
        if not x.trace.has_scalars or out is not None:
            x.trace.leave_to_library("the library has its own rules for these arguments")
        result = FUNCTIONS["logical_and"](comparison.isinf(x), parts.signbit(x) == (sign < 0), out)
        return as_scalar(result) if out is None else out

    return function


def _with_two_results(name: str) -> Callable[..., CallersArray]:
    def function(*operands: object, **options: object) -> CallersArray:
        trace = trace_among(operands)
        if options or not trace.has_scalars:
            trace.leave_to_library("the library has its own rules for these arguments")
        results = FUNCTIONS[name](*operands, **options)
        return results if options else tuple(map(as_scalar, results))

    return function


# By name: the twin, how many of its arguments are operands, and the library's passes.
FORMULAS: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "isposinf": (_is_infinity(1), 1, 4),
    "isneginf": (_is_infinity(-1), 1, 3),
    "divmod": (_with_two_results("divmod"), 2, 1),
    "modf": (_with_two_results("modf"), 1, 1),
    "frexp": (_with_two_results("frexp"), 1, 1),
}
