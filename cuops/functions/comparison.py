"""Comparisons, and tests of a number's class."""

from collections.abc import Sequence

import numpy as np

from cuops import dtypes
from cuops.dtypes import DType, OperandType, like
from cuops.functions.factory import BinaryFunction, binary, declarer, unary
from cuops.kernels import Functor, functors
from cuops.primitives.elementwise import ALL_KINDS, Comparison

__all__ = ["equal", "greater", "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal", "not_equal"]

_declare = declarer("comparison.cuh")
_like_equal = like(np.equal)


def _types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    # NumPy compares two Python integers as objects.
    return _like_equal(list(map(np.dtype, operands)) if all(map(dtypes.is_weak, operands)) else operands, dtype)


def _comparison(name: str, functor: Functor | str, symbol: str, kinds: str = "biuf") -> BinaryFunction:
    doc = f"Return ``x1 {symbol} x2``. Integers compare exactly, whatever their signs and sizes."
    return binary(Comparison(name, _declare(name, functor, _types).functor, _types, kinds=kinds), doc)


equal = _comparison("equal", functors.EQUAL, "==", ALL_KINDS)
not_equal = _comparison("not_equal", functors.NOT_EQUAL, "!=", ALL_KINDS)
less = _comparison("less", "Less", "<")
less_equal = _comparison("less_equal", "LessEqual", "<=")
greater = _comparison("greater", functors.GREATER, ">")
greater_equal = _comparison("greater_equal", "GreaterEqual", ">=")

isnan = unary(_declare("isnan", "IsNan", like(np.isnan), kinds=ALL_KINDS), "Return whether `x` is NaN.")
isinf = unary(_declare("isinf", "IsInf", like(np.isinf), kinds=ALL_KINDS), "Return whether `x` is infinite.")
isfinite = unary(
    _declare("isfinite", "IsFinite", like(np.isfinite), kinds=ALL_KINDS),
    "Return whether `x` is neither infinite nor NaN.",
)
