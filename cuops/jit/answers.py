"""Where cuops' functions knowingly differ from NumPy's or CuPy's, a twin that gives the library's answer, or none."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import DType, like
from cuops.functions import comparison, copies, elementary, selection
from cuops.functions.factory import X1_X2, declarer
from cuops.jit.twins import OPERATORS, is_cuops
from cuops.jit.values import InternedType
from cuops.primitives.elementwise import ALL_KINDS, Elementwise
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import Traced
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import UnfusableError
from cuops.tracing.twins import Function, Twin


class Use:
    """A function's arguments, with types in place of arrays, and the dtype of its result."""

    def __init__(
        self, arguments: Sequence[UsersObject], keywords: dict[str, object], varying: Sequence[int], dtype: DType
    ) -> None:
        """`varying` has the positions of the arguments that are only samples."""
        self.arguments, self.keywords, self.varying, self.dtype = arguments, keywords, varying, dtype
        self.arrays = [argument for argument in (*arguments, *keywords.values()) if isinstance(argument, InternedType)]
        self.is_operator = False
        self.on_gpu = self.arrays[0].gpu is not None


def check_cast(source: DType, target: DType) -> None:
    if (source.kind in "fc" and target.kind in "iu") or (source.kind == "c" and target.kind != "c"):
        raise UnfusableError(f"the library has its own way from {source} to {target}")


def function_for(twin: Twin, use: Use) -> Function:
    if is_cuops(twin):
        return twin.function
    first, use.is_operator = use.arrays[0], twin in OPERATORS.values()
    if twin.kind in (Kind.REDUCTION, Kind.ROWS):
        if dtypes.FLOAT16 in (first.dtype, use.dtype):
            raise UnfusableError("the library rounds a float16 reduction in its own way")
        if "arg" not in twin.name and twin.name not in ("any", "all", "count_nonzero"):
            check_cast(first.dtype, use.dtype)
    elif twin.kind is Kind.MAP and "dtype" in use.keywords and twin.name in _ADAPTERS:
        raise UnfusableError("it is given a dtype")
    if "casting" in use.keywords or "where" in use.keywords:
        raise UnfusableError("it is given where or casting")
    return _ADAPTERS[twin.name](twin.function, use) if twin.name in _ADAPTERS else twin.function


def _left_to_the_library(applies: Callable[[Use], object], reason: str) -> Callable[[Function, Use], Function]:
    def adapt(function: Function, use: Use) -> Function:
        if applies(use):
            raise UnfusableError(reason)
        return function

    return adapt


_declare = declarer("as_numpy.cuh")
_FUSED_PRODUCT = _declare("multiply", "FusedProduct", like(np.multiply), X1_X2, kinds=ALL_KINDS)
_SCALED_MODULUS = _declare("abs", "ScaledModulus", like(np.absolute), cost="medium", kinds=ALL_KINDS)


@functools.cache
def _fuses_complex_products() -> bool:
    """NumPy fuses them where the processor can. An iteration such as Mandelbrot's magnifies that last bit."""
    z = np.full(8, complex(1 + 2**-30, 1 + 2**-30))
    return bool((z * z).real[0])


@functools.cache
def _ties_give_the_second() -> bool:
    """Whether NumPy's `maximum` gives the second of two zeros, as x86's instructions do."""
    return bool(np.signbit(np.maximum(np.zeros(8), -np.zeros(8))[0]))


def _multiply(function: Function, use: Use) -> Function:
    if use.dtype.kind == "c" and not use.on_gpu and _fuses_complex_products():
        return lambda a, b: _FUSED_PRODUCT.apply((a, b))
    return function


def _square(function: Function, use: Use) -> Function:
    multiply = _multiply(function, use)
    return function if multiply is function else lambda x: multiply(x, x)


def _abs(function: Function, use: Use) -> Function:
    if use.arrays[0].dtype.kind == "c" and not use.on_gpu and _fuses_complex_products():
        return lambda z: _SCALED_MODULUS.apply((z,))
    return function


# These keep to the bound of `power` at a tenth of its cost. ``x ** 0.5`` treats zeros and infinities as C's pow does.
_BY_ROOTS: dict[float, Function] = {
    -2: lambda x: elementary.square(1 / x),
    -1.5: lambda x: abs(1 / x) / x**0.5,
    -0.5: lambda x: 1 / x**0.5,
    1.5: lambda x: abs(x) * x**0.5,
}


def _power(function: Function, use: Use) -> Function:
    base, exponent = use.arguments[:2]
    is_number = not isinstance(exponent, InternedType)
    if use.dtype.kind in "iub":
        if not is_number or exponent < 0 or (1 in use.varying and type(exponent) is not int):
            raise UnfusableError("an integer's exponent may be negative")
    elif use.dtype.kind == "c":
        if not (type(exponent) is int and exponent == 2 and base.dtype == use.dtype):
            raise UnfusableError("the library has its own complex powers")
        square = _square(elementary.square, use)
        return lambda z, _: square(z)
    elif not use.on_gpu and not is_number and exponent.size == 1:
        raise UnfusableError("NumPy may take this exponent for a number")
    elif type(exponent) in (int, float) and exponent in _BY_ROOTS and 1 not in use.varying:
        return lambda x, _: _BY_ROOTS[exponent](copies.astype(x, use.dtype, copy=False))
    elif is_number and exponent == 0.5:
        if use.dtype == dtypes.FLOAT16:
            raise UnfusableError("the library has its own float16 roots")
        return function if use.on_gpu and not use.is_operator else lambda x, _: elementary.sqrt(x, dtype=use.dtype)
    return function


_LARGER = _declare("maximum", "LargerOrSecond", like(np.maximum), X1_X2)
_CLIP_AS_CUPY = _declare("clip", "ClipAsCuPy", dtypes.common, ("x", "min", "max"))
_SMALLER = _declare("minimum", "SmallerOrSecond", like(np.minimum), X1_X2)


def _has_x86_ties(use: Use) -> bool:
    if use.dtype == dtypes.FLOAT16 and not use.on_gpu:
        raise UnfusableError("NumPy has its own order of float16 zeros")
    return use.dtype.kind == "f" and not use.on_gpu and _ties_give_the_second()


def _choosing(primitive: Elementwise) -> Callable[[Function, Use], Function]:
    return lambda function, use: (lambda a, b: primitive.apply((a, b))) if _has_x86_ties(use) else function


def _clip_as_cupy(function: Function, use: Use) -> Function:
    if use.dtype.kind != "f":
        bounds = (bound for bound in (*use.arguments, *use.keywords.values()) if type(bound) is int)
        if use.dtype.kind in "iu" and any(
            not np.iinfo(use.dtype).min <= bound <= np.iinfo(use.dtype).max for bound in bounds
        ):
            raise UnfusableError("a bound is out of range")
        return function

    def clip(
        x: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
    ) -> CallersArray:
        low, high = min if a_min is None else a_min, max if a_max is None else a_max
        return _CLIP_AS_CUPY.apply(
            (x, -np.inf if low is None else low, np.inf if high is None else high), dtype=use.dtype
        )

    return clip


def _clip(function: Function, use: Use) -> Function:
    if use.on_gpu:
        return _clip_as_cupy(function, use)
    if not _has_x86_ties(use):
        return function

    def clip(
        x: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
    ) -> CallersArray:
        low, high = min if a_min is None else a_min, max if a_max is None else a_max
        smaller, larger = (functools.partial(choice.apply, dtype=use.dtype) for choice in (_SMALLER, _LARGER))
        if low is None or high is None:
            return smaller((x, high)) if low is None else larger((x, low))
        # NumPy has a loop of its own for bounds that are numbers, in which a tie keeps the element.
        return smaller((high, larger((low, x)))) if len(use.arrays) == 1 else smaller((larger((x, low)), high))

    return clip


def _i0(function: Function, use: Use) -> Function:
    """NumPy divides ``exp(x)`` by a root. So it overflows a little early, and gives NaN for an infinity."""
    if use.on_gpu:
        return function
    if use.dtype == dtypes.FLOAT16:
        raise UnfusableError("NumPy rounds each step of a float16 i0")

    def i0(x: Traced) -> Traced:
        magnitude = abs(x.astype(use.dtype, copy=False))
        overflows = comparison.isinf(elementary.exp(magnitude))
        result: Traced = selection.where(overflows, np.inf, function(magnitude))
        result[comparison.isinf(magnitude)] = np.nan
        return result

    return i0


def _sinc(function: Function, use: Use) -> Function:
    """CuPy gives 1 for NaN. NumPy's never comes here, as it is fused through its source."""
    return lambda x: selection.where(comparison.isnan(x), 1, function(x))


def _has_decimals(use: Use) -> object:
    return use.dtype.kind != "f" or any((*use.arguments[1:], *use.keywords.values()))


def _is_not_along_cupys_rows(use: Use) -> bool:
    """Along another axis, CuPy's result has a memory order of its own."""
    axis = use.arguments[1] if len(use.arguments) > 1 else use.keywords.get("axis", -1)
    is_plain = len(use.arguments) < 3 and use.keywords.keys() <= {"axis", "kind"}
    is_stable = use.keywords.get("kind") in (None, "stable")
    return not (use.on_gpu and is_plain and is_stable and axis in (-1, len(use.arrays[0].shape) - 1))


_LIBRARY_SORT = _left_to_the_library(_is_not_along_cupys_rows, "only CuPy's sorts along the last axis are fused")
_LIBRARY_TAKE = _left_to_the_library(
    lambda use: not use.on_gpu or len(use.arrays) != 2, "the library checks the indices"
)
_LIBRARY_ZEROS = _left_to_the_library(lambda use: use.dtype.kind == "f", "the library has its own order of zeros")
_LIBRARY_ROUNDING = _left_to_the_library(_has_decimals, "the library rounds in its own way")
_LIBRARY_DIVISION = _left_to_the_library(
    lambda use: use.on_gpu and use.dtype.kind == "f", "CuPy divides in its own way"
)
_LIBRARY_FMOD = _left_to_the_library(lambda use: use.on_gpu and use.dtype.kind != "f", "CuPy goes through floats")
_LIBRARY_QUOTIENT = _left_to_the_library(
    lambda use: use.on_gpu and use.dtype.kind == "c", "CuPy has its own infinities"
)
_LIBRARY_SHIFT = _left_to_the_library(lambda use: use.on_gpu, "CuPy has its own answer for a long shift")
_IN_ORDER = _left_to_the_library(lambda use: not use.on_gpu and use.dtype.kind in "fc", "NumPy multiplies in order")
_LIBRARY_ORDER = _left_to_the_library(
    lambda use: use.on_gpu or not all(array.is_in_c_order for array in use.arrays),
    "the library chooses the order of this result",
)
_WARNS_OF_NAN = _left_to_the_library(
    lambda use: use.arrays[0].dtype.kind in "fc", "the library may warn of a row that has only NaN"
)
_SLOWER = _left_to_the_library(lambda use: not use.on_gpu, "NumPy's is as fast")

_ADAPTERS: dict[str, Callable[[Function, Use], Function]] = {
    "multiply": _multiply,
    "square": _square,
    "abs": _abs,
    "power": _power,
    "maximum": _choosing(_LARGER),
    "minimum": _choosing(_SMALLER),
    "clip": _clip,
    "i0": _i0,
    "sinc": _sinc,
    "fmod": _LIBRARY_FMOD,
    "angle": _left_to_the_library(
        lambda use: use.on_gpu and use.arrays[0].dtype.kind != "c", "CuPy has its own for NaN"
    ),
    "float_power": _left_to_the_library(lambda use: use.dtype.kind == "c", "the library has its own complex powers"),
    **dict.fromkeys(("prod", "nanprod", "cumprod"), _IN_ORDER),
    **dict.fromkeys(("sort", "argsort"), _LIBRARY_SORT),
    **dict.fromkeys(("take", "take_along_axis"), _LIBRARY_TAKE),
    "divide": _LIBRARY_QUOTIENT,
    **dict.fromkeys(("fmax", "fmin", "nextafter"), _LIBRARY_ZEROS),
    "round": _LIBRARY_ROUNDING,
    **dict.fromkeys(("cumulative_sum", "vector_norm", "vecdot"), _LIBRARY_ORDER),
    "cumulative_prod": lambda function, use: _IN_ORDER(_LIBRARY_ORDER(function, use), use),
    **dict.fromkeys(("floor_divide", "remainder"), _LIBRARY_DIVISION),
    **dict.fromkeys(("bitwise_left_shift", "bitwise_right_shift"), _LIBRARY_SHIFT),
    **dict.fromkeys(("argmax", "argmin"), _SLOWER),
    **dict.fromkeys(("nanmean", "nanmax", "nanmin"), _WARNS_OF_NAN),
    "reciprocal": _left_to_the_library(lambda use: use.dtype.kind != "f", "the library has its own reciprocal of 0"),
}
