"""Functions whose result is one of their operands."""

import dataclasses
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType, OperandType, common, like
from cuops.functions.arithmetic import MAXIMUM, MINIMUM
from cuops.functions.factory import X1_X2, Operand, binary, declarer, elementwise, public
from cuops.kernels import functors
from cuops.primitives.elementwise import ALL_KINDS, COPY_DECLARATION, Elementwise
from cuops.runtime.arguments import is_array

__all__ = ["clip", "fmax", "fmin", "masked_fill", "nan_to_num", "where"]

_declare = declarer("selection.cuh")
_LARGEST = {dtype: float(ml_dtypes.finfo(dtype).max) for dtype in dtypes.FLOATS}


def _where_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    return (np.dtype(operands[0]), *common(operands[1:], dtype))


def _masked_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    kept, _ = common(operands[:1], dtype)
    return kept, dtypes.BOOL, kept, kept


def _as_the_first(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    return common(operands[:1], dtype)[:1] * (len(operands) + 1)


def _filled(x: Array, mask: Array, value: Operand) -> Array:
    return np.where(mask, value, x).astype(x.dtype, copy=False)


# As in NumPy, a Python integer that no element can pass is no bound at all.
_LOOSE_BOUNDS: dict[str, Callable[[DType, float], float]] = {
    "min": lambda dtype, bound: max(bound, np.iinfo(dtype).min) if dtype.kind in "iu" else bound,
    "max": lambda dtype, bound: min(bound, np.iinfo(dtype).max) if dtype.kind in "iu" else bound,
}


def _as_clip(declaration: Elementwise, *bounds: str) -> Elementwise:
    return dataclasses.replace(declaration, name="clip", operands=("x", *bounds), adjusters=_LOOSE_BOUNDS, kinds="biuf")


_WHERE = _declare("where", functors.WHERE, _where_types, ("condition", "x1", "x2"), kinds=ALL_KINDS)
_MASKED_FILL = _declare(
    "masked_fill", "MaskedFill", _masked_types, ("x", "mask", "value"), kinds=ALL_KINDS, in_numpy=_filled
)
_CLIP = _declare("clip", functors.CLIP, common, ("x", "min", "max"), adjusters=_LOOSE_BOUNDS)
_NAN_TO_NUM = _declare("nan_to_num", "NanToNum", common, numbers=("nan", "posinf", "neginf"), library_passes=6)

_CLIP_BELOW, _CLIP_ABOVE, _CLIP_NOTHING = _as_clip(MAXIMUM, "min"), _as_clip(MINIMUM, "max"), _as_clip(COPY_DECLARATION)
_REPLACE_FROM_ARRAYS = dataclasses.replace(
    _NAN_TO_NUM, types=_as_the_first, operands=_NAN_TO_NUM.input_names, numbers=(), kinds="f"
)
_KEEP_INTEGERS = dataclasses.replace(COPY_DECLARATION, name="nan_to_num", kinds="biu")


@elementwise(_WHERE)
def where(
    condition: Operand,
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x1` where `condition` is not 0, and `x2` elsewhere."""
    return _WHERE.apply((condition, x1, x2), out, where, dtype, casting)


@elementwise(_MASKED_FILL)
def masked_fill(
    x: Operand,
    mask: Operand,
    value: Operand,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` with `value`, cast to its dtype, wherever the bool `mask` is true."""
    return _MASKED_FILL.apply((x, mask, value), out, where, dtype, casting)


@elementwise(_CLIP)
def clip(
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return ``minimum(maximum(x, min), max)``. Either bound may be None."""
    if min is None:
        primitive, inputs = (_CLIP_NOTHING, (x,)) if max is None else (_CLIP_ABOVE, (x, max))
        return primitive.apply(inputs, out, where, dtype, casting)
    if max is None:
        return _CLIP_BELOW.apply((x, min), out, where, dtype, casting)
    return _CLIP.apply((x, min, max), out, where, dtype, casting)


@elementwise(_NAN_TO_NUM)
@public
def nan_to_num(
    x: Operand,
    /,
    out: Array | None = None,
    *,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` with NaN and the infinities replaced; the latter, by default, with the dtype's limits.

    The replacements are numbers, or arrays that broadcast against `x`.
    """
    working = getattr(x, "dtype", np.dtype(type(x))) if dtype is None else dtypes.supported(dtype, "nan_to_num: dtype")
    largest = _LARGEST.get(working)
    if largest is None:
        return _KEEP_INTEGERS.apply((x,), out, where, dtype, casting)
    inputs = (x, nan, largest if posinf is None else posinf, -largest if neginf is None else neginf)
    primitive = (
        _REPLACE_FROM_ARRAYS
        if any(getattr(value, "ndim", 0) or is_array(value) for value in inputs[1:])
        else _NAN_TO_NUM
    )
    return primitive.apply(inputs, out, where, dtype, casting)


fmax = binary(_declare("fmax", "MaximumOfNumbers", like(np.fmax), X1_X2), "Return the larger operand. NaN loses.")
fmin = binary(_declare("fmin", "MinimumOfNumbers", like(np.fmin), X1_X2), "Return the smaller operand. NaN loses.")
