"""Reductions over any axes, with NumPy's arguments and results.

16-bit floats are accumulated in float32. No float is added atomically, so a call always gives the same bits.
"""

from typing import Any, TypeAlias

from cuops.backends import Array
from cuops.compiler import reduction as declared
from cuops.ops.program_op import ProgramOp

__all__ = ["argmax", "argmin", "logsumexp", "max", "mean", "min", "std", "sum", "var"]

Axes: TypeAlias = int | tuple[int, ...] | None

_SUM, _MEAN = ProgramOp(declared.SUM.operation), ProgramOp(declared.MEAN.operation)
_VAR, _STD = ProgramOp(declared.VAR.operation), ProgramOp(declared.STD.operation)
_MAX, _MIN = ProgramOp(declared.MAX.operation), ProgramOp(declared.MIN.operation)
_ARGMAX, _ARGMIN = ProgramOp(declared.ARGMAX.operation), ProgramOp(declared.ARGMIN.operation)
_LOGSUMEXP = ProgramOp(declared.LOGSUMEXP.operation)


def sum(a: Array, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the sum over `axis`. Bools and integers are summed in 64 bits, unless `dtype` says otherwise."""
    return _SUM.run((a,), (axis, dtype, keepdims, 0), out)


def mean(a: Array, axis: Axes = None, dtype: Any = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the mean over `axis`: float64 for bools and integers, and NaN where there are no elements."""
    return _MEAN.run((a,), (axis, dtype, keepdims, 0), out)


def var(
    a: Array, axis: Axes = None, dtype: Any = None, out: Array | None = None, ddof: float = 0, keepdims: bool = False
) -> Array:
    """Return the squared deviations from the mean over `axis`, summed and divided by ``count - ddof``."""
    return _VAR.run((a,), (axis, dtype, keepdims, ddof), out)


def std(
    a: Array, axis: Axes = None, dtype: Any = None, out: Array | None = None, ddof: float = 0, keepdims: bool = False
) -> Array:
    """Return the square root of `var`."""
    return _STD.run((a,), (axis, dtype, keepdims, ddof), out)


def max(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the largest element over `axis`, which must not be empty. NaN wins, and +0 is above -0."""
    return _MAX.run((a,), (axis, None, keepdims, 0), out)


def min(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the smallest element over `axis`, which must not be empty. NaN wins, and -0 is below +0."""
    return _MIN.run((a,), (axis, None, keepdims, 0), out)


def argmax(a: Array, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    """Return the int64 index of the first largest element, or of the first NaN.

    Over several axes, the index counts their elements in C order.
    """
    return _ARGMAX.run((a,), (axis, None, keepdims, 0), out)


def argmin(a: Array, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
    """Return the int64 index of the first smallest element, or of the first NaN.

    Over several axes, the index counts their elements in C order.
    """
    return _ARGMIN.run((a,), (axis, None, keepdims, 0), out)


def logsumexp(
    a: Array, axis: Axes = None, *, dtype: Any = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    """Return ``log(sum(exp(a)))`` over `axis`, from one read and without overflow; -inf where there are no elements."""
    return _LOGSUMEXP.run((a,), (axis, dtype, keepdims, 0), out)
