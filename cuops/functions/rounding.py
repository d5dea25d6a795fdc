"""Rounding, and the step to a neighbouring float."""

import math
import sys
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType, OperandType, like
from cuops.functions.factory import X1_X2, Operand, binary, declarer, elementwise, unary
from cuops.primitives.elementwise import Elementwise

__all__ = ["around", "ceil", "floor", "nextafter", "rint", "round", "trunc"]

_declare = declarer("rounding.cuh")
# Past any float's digits, and short of a power that takes long to compute.
_MOST_DECIMALS = 400


def _round_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    return tuple(dtypes.FLOAT16 if t == dtypes.BOOL else t for t in dtypes.common(operands, dtype))


def _fitted_scale(dtype: DType, scale: float) -> float:
    return 1 if dtype.kind in "iu" else scale if scale < sys.float_info.max else math.inf


def _fitted_step(dtype: DType, step: float) -> float:
    return step if dtype.kind in "iu" else _fitted_scale(dtype, step)


def _scaled_round(functor: str, number: str, adjuster: Callable[[DType, float], float]) -> Elementwise:
    return _declare("round", functor, _round_types, cost="heavy", numbers=(number,), adjusters={number: adjuster})


_ROUND = _declare("round", "Round", _round_types)
_TO_FRACTION = _scaled_round("RoundToFraction", "10 ** decimals", _fitted_scale)
_TO_MULTIPLE = _scaled_round("RoundToMultiple", "10 ** -decimals", _fitted_step)


@elementwise(_ROUND)
def round(
    x: Operand,
    /,
    decimals: int = 0,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return `x` rounded to `decimals` places, ties to even. Like NumPy, it scales floats by a power of 10."""
    if not issubclass(type(decimals), int | np.integer):
        raise TypeError(f"round: decimals must be an integer, not {decimals!r}")
    if decimals == 0:
        return _ROUND.apply((x,), out, where, dtype, casting)
    power = 10 ** min(abs(int(decimals)), _MOST_DECIMALS)
    return (_TO_FRACTION if decimals > 0 else _TO_MULTIPLE).apply((x, power), out, where, dtype, casting)


around = round
rint = unary(_declare("rint", "Round", like(np.rint)), "Return the nearest whole number as a float, ties to even.")
ceil = unary(_declare("ceil", "Ceil", like(np.ceil)), "Return `x` rounded up. Integers stay integers.")
floor = unary(_declare("floor", "Floor", like(np.floor)), "Return `x` rounded down. Integers stay integers.")
trunc = unary(_declare("trunc", "Trunc", like(np.trunc)), "Return `x` rounded toward zero. Integers stay integers.")
nextafter = binary(
    _declare("nextafter", "NextAfter", like(np.nextafter), X1_X2, cost="medium", needs_stored=True),
    "Return the float next to `x1` in the direction of `x2`.",
)
