"""Where cuops' functions knowingly differ from NumPy's or CuPy's, a twin that gives the library's answer, or none."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import DType, like
from cuops.functions import arithmetic, comparison, copies, elementary, logic, rounding, selection
from cuops.functions.factory import X1_X2, declarer
from cuops.jit.twins import OPERATORS, is_cuops
from cuops.jit.values import InternedType
from cuops.primitives.elementwise import ALL_KINDS, Elementwise
from cuops.primitives.primitive import Kind
from cuops.tracing.arrays import Traced
from cuops.tracing.compounds import outer_by
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import UnfusableError
from cuops.tracing.twins import Function, Twin, find_twin

# A double holds the powers of 10 up to this one exactly.
_EXACT_DECIMALS = 22
# Along a row this short, NumPy spends longer on starting its loop than in it.
_SHORT_ROW = 16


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
    if twin.name.endswith(".outer") and (of_ufunc := find_twin(getattr(twin.original, "__self__", None))):
        return functools.partial(outer_by, function_for(of_ufunc, use))
    first, use.is_operator = use.arrays[0], twin in OPERATORS.values()
    if twin.kind in (Kind.REDUCTION, Kind.ROWS):
        if dtypes.FLOAT16 in (first.dtype, use.dtype):
            raise UnfusableError("the library rounds a float16 reduction in its own way")
        if "arg" not in twin.name and twin.name not in ("any", "all", "count_nonzero"):
            check_cast(first.dtype, use.dtype)
    elif twin.kind is Kind.MAP and "dtype" in use.keywords and twin.name in _ADAPTERS:
        if use.keywords.keys() != {"dtype"} or any(not _has_dtype(given, use.dtype) for given in use.arguments):
            raise UnfusableError("it is given a dtype")
        # The operands have that dtype already.
        adapted = _ADAPTERS[twin.name](twin.function, use)
        return lambda *operands, dtype: adapted(*operands)
    if twin.kind is Kind.MAP and use.keywords.keys() & {"casting", "where"}:
        raise UnfusableError("it is given casting, or where without out")
    return _ADAPTERS[twin.name](twin.function, use) if twin.name in _ADAPTERS else twin.function


def _has_dtype(argument: object, dtype: DType) -> bool:
    return isinstance(argument, InternedType) and argument.dtype == dtype


def _left_to_the_library(applies: Callable[[Use], object], reason: str) -> Callable[[Function, Use], Function]:
    def adapt(function: Function, use: Use) -> Function:
        if applies(use):
            raise UnfusableError(reason)
        return function

    return adapt


_declare = declarer("as_numpy.cuh")
_FUSED_PRODUCT = _declare("multiply", "FusedProduct", like(np.multiply), X1_X2, kinds=ALL_KINDS)
_NUMPYS_QUOTIENT, _CUPYS_QUOTIENT = (
    _declare("divide", functor, like(np.divide), X1_X2, cost="medium", kinds=ALL_KINDS)
    for functor in ("QuotientAsNumPy", "QuotientAsCuPy")
)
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


def _divide(function: Function, use: Use) -> Function:
    quotient = _CUPYS_QUOTIENT if use.on_gpu else _NUMPYS_QUOTIENT
    return (lambda a, b: quotient.apply((a, b))) if use.dtype.kind == "c" else function


def _floor_divide(function: Function, use: Use) -> Function:
    if not (use.on_gpu and use.dtype.kind == "f"):
        return function
    if use.dtype == dtypes.FLOAT16:
        raise UnfusableError("CuPy divides float16 in its own way")
    return lambda a, b: rounding.floor(arithmetic.divide(a, b))


def _shift(function: Function, use: Use) -> Function:
    """A GPU reads only 32 bits of the count."""
    if not use.on_gpu or use.dtype.itemsize < 8:
        return function
    return lambda a, b: function(a, logic.bitwise_and(b, 0xFFFFFFFF, dtype=use.dtype))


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


def _complex_power(use: Use) -> Function:
    base, exponent = use.arguments[:2]
    is_constant = 1 not in use.varying and type(exponent) in (int, float) and base.dtype == use.dtype
    if is_constant and type(exponent) is int and exponent == 2 and (use.is_operator or use.on_gpu):
        square = _square(elementary.square, use)
        return lambda z, _: square(z)
    if is_constant and exponent == 0.5 and use.is_operator:
        return lambda z, _: elementary.sqrt(z)
    # CuPy goes through a logarithm, whose error is more than the last bits.
    if use.on_gpu or not is_constant or abs(exponent) not in (1, 2, 3, 4):
        raise UnfusableError("the library has its own complex powers")

    def power(z: Traced, _: object) -> CallersArray:
        factors = {1: [z], 2: [z, z], 3: [z, z * z], 4: [(z * z) * (z * z)]}[abs(exponent)]
        # Beyond a reciprocal and a cube, NumPy's product starts from 1, which makes NaN of an infinite part.
        if (exponent == 4 or exponent < 0) and not (use.is_operator and exponent == -1 and type(exponent) is int):
            factors = [1, z * z] if exponent == -2 else [1, *factors]
        product = functools.reduce(arithmetic.multiply, factors)
        if exponent > 0:
            return selection.where(z == 0, 0, product)
        return selection.where(z == 0, complex(np.nan, np.nan), _NUMPYS_QUOTIENT.apply((1, product)))

    return power


def _power(function: Function, use: Use) -> Function:
    exponent = use.arguments[1]
    is_number = not isinstance(exponent, InternedType)
    if use.dtype.kind in "iub":
        if is_number:
            may_be_negative = exponent < 0 or (1 in use.varying and type(exponent) is not int)
        else:
            may_be_negative = exponent.dtype.kind == "i" and not use.on_gpu
        if may_be_negative:
            raise UnfusableError("an integer's exponent may be negative")
    elif use.dtype.kind == "c":
        return _complex_power(use)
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
# For two zeros, NumPy's `fmax` and `fmin` give the second, but in an array's last few elements either one.
_LARGER_NUMBER = _declare("fmax", "LargerNumberOrSecond", like(np.fmax), X1_X2)
_SMALLER_NUMBER = _declare("fmin", "SmallerNumberOrSecond", like(np.fmin), X1_X2)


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


def _option(use: Use, position: int, name: str, default: object = None) -> UsersObject:
    return use.arguments[position] if len(use.arguments) > position else use.keywords.get(name, default)


def _round(function: Function, use: Use) -> Function:
    decimals = _option(use, 1, "decimals", 0)
    if use.dtype.kind != "f" or use.arrays[0].dtype != use.dtype or len(use.arrays) > 1:
        raise UnfusableError("the library rounds in its own way")
    if not decimals:
        return function
    # NumPy's result is in C or Fortran order, whatever the operand's.
    if (
        use.dtype == dtypes.FLOAT16
        or abs(decimals) > _EXACT_DECIMALS
        or not (use.on_gpu or use.arrays[0].is_in_c_order)
    ):
        raise UnfusableError("the library rounds in its own way")
    scale, working = float(10 ** abs(int(decimals))), dtypes.FLOAT64 if use.on_gpu else use.dtype

    def round(x: Traced, *args: object, **kwargs: object) -> CallersArray:
        x = x.astype(working, copy=False)
        result = rounding.rint(x * scale) / scale if decimals > 0 else rounding.rint(x / scale) * scale
        return result.astype(use.dtype, copy=False)

    return round


def _prod(function: Function, use: Use) -> Function:
    """NumPy multiplies in order. In another order, a partial product could overflow where its own do not."""
    if use.on_gpu or use.dtype.kind not in "fc":
        return function
    (array, *_), axis = use.arrays, _option(use, 1, "axis")
    is_plain = len(use.arguments) < 3 and use.keywords.keys() <= {"axis"} and use.dtype.kind == "f"
    if not (is_plain and type(axis) is int and len(array.shape) > 1 and 1 < array.shape[axis] <= _SHORT_ROW):
        raise UnfusableError("NumPy multiplies in order")
    return lambda a, *args, **kwargs: functools.reduce(arithmetic.multiply, np.moveaxis(a, axis, 0))


def _has_long_rows(use: Use, axis: int | None) -> bool:
    """Whether NumPy would go along the memory, in runs that are long enough for its loop to pay."""
    array = use.arrays[0]
    is_long = axis is None or (array.strides[axis] == array.dtype.itemsize and array.shape[axis] > _SHORT_ROW)
    return is_long and not use.on_gpu


def _arg_extreme(function: Function, use: Use) -> Function:
    if _has_long_rows(use, _option(use, 1, "axis")):
        raise UnfusableError("NumPy's is as fast")
    if not (use.on_gpu or use.arrays[0].is_in_c_order or len(use.arrays[0].shape) <= 2):
        raise UnfusableError("the library chooses the order of this result")
    return function


def _is_not_along_cupys_rows(use: Use) -> bool:
    """Along another axis, CuPy's result has a memory order of its own."""
    axis = _option(use, 1, "axis", -1)
    is_plain = len(use.arguments) < 3 and use.keywords.keys() <= {"axis", "kind"}
    is_stable = use.keywords.get("kind") in (None, "stable")
    return not (use.on_gpu and is_plain and is_stable and axis in (-1, len(use.arrays[0].shape) - 1))


_LIBRARY_SORT = _left_to_the_library(_is_not_along_cupys_rows, "only CuPy's sorts along the last axis are fused")
_IN_ORDER = _left_to_the_library(lambda use: not use.on_gpu and use.dtype.kind in "fc", "NumPy multiplies in order")
_LIBRARY_ORDER = _left_to_the_library(
    lambda use: use.on_gpu or not all(array.is_in_c_order for array in use.arrays),
    "the library chooses the order of this result",
)
_WARNS_OF_NAN = _left_to_the_library(
    lambda use: use.arrays[0].dtype.kind in "fc", "the library may warn of a row that has only NaN"
)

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
    "divide": _divide,
    "floor_divide": _floor_divide,
    "round": _round,
    "prod": _prod,
    "fmax": _choosing(_LARGER_NUMBER),
    "fmin": _choosing(_SMALLER_NUMBER),
    **dict.fromkeys(("bitwise_left_shift", "bitwise_right_shift"), _shift),
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    "remainder": _left_to_the_library(
        lambda use: use.on_gpu and use.dtype.kind == "f", "CuPy's compiler chooses how to round it"
    ),
    "fmod": _left_to_the_library(
        lambda use: use.on_gpu and use.dtype.kind != "f" and use.dtype.itemsize == 8, "CuPy goes through floats"
    ),
    "nextafter": _left_to_the_library(lambda use: use.dtype.kind == "f", "the library has its own order of zeros"),
    "angle": _left_to_the_library(
        lambda use: use.on_gpu and use.arrays[0].dtype.kind != "c", "CuPy has its own for NaN"
    ),
    "float_power": _left_to_the_library(lambda use: use.dtype.kind == "c", "the library has its own complex powers"),
    "reciprocal": _left_to_the_library(
        lambda use: use.dtype.kind != "f" and not use.on_gpu, "NumPy has its own reciprocal of 0"
    ),
    **dict.fromkeys(("nanprod", "cumprod"), _IN_ORDER),
    **dict.fromkeys(("sort", "argsort"), _LIBRARY_SORT),
    **dict.fromkeys(("cumulative_sum", "vector_norm", "vecdot"), _LIBRARY_ORDER),
    "cumulative_prod": lambda function, use: _IN_ORDER(_LIBRARY_ORDER(function, use), use),
    **dict.fromkeys(("nanmax", "nanmin"), _WARNS_OF_NAN),
    "nanmean": lambda function, use: function if use.on_gpu else _WARNS_OF_NAN(function, use),
    **dict.fromkeys(
        ("maximum.accumulate", "minimum.accumulate"),
        _left_to_the_library(lambda use: _has_long_rows(use, _option(use, 1, "axis", 0)), "NumPy's is faster"),
    ),
}
