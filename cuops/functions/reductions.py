"""Reductions over any axes, with NumPy's arguments and results.

16-bit floats are accumulated in float32. No float is added atomically, so a call always gives the same bits.
"""

from typing import Any, TypeAlias

from cuops.backends import Array
from cuops.ops.program_op import ProgramOp
from cuops.primitives import reduction as declared
from cuops.primitives.vectors import COUNT_NONZERO, VECDOT, VECTOR_NORM

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "logsumexp",
    "max",
    "mean",
    "min",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nansum",
    "prod",
    "std",
    "sum",
    "var",
    "vecdot",
    "vector_norm",
]

Axes: TypeAlias = int | tuple[int, ...] | None

_SUM, _MEAN = ProgramOp(declared.SUM.operation), ProgramOp(declared.MEAN.operation)
_VAR, _STD = ProgramOp(declared.VAR.operation), ProgramOp(declared.STD.operation)
_MAX, _MIN = ProgramOp(declared.MAX.operation), ProgramOp(declared.MIN.operation)
_ARGMAX, _ARGMIN = ProgramOp(declared.ARGMAX.operation), ProgramOp(declared.ARGMIN.operation)
_LOGSUMEXP, _PROD = ProgramOp(declared.LOGSUMEXP.operation), ProgramOp(declared.PROD.operation)
_ANY, _ALL = ProgramOp(declared.ANY.operation), ProgramOp(declared.ALL.operation)
_NANSUM, _NANPROD = ProgramOp(declared.NANSUM.operation), ProgramOp(declared.NANPROD.operation)
_NANMAX, _NANMIN = ProgramOp(declared.NANMAX.operation), ProgramOp(declared.NANMIN.operation)
_NANMEAN, _COUNT_NONZERO = ProgramOp(declared.NANMEAN.operation), ProgramOp(COUNT_NONZERO)
_VECTOR_NORM, _VECDOT = ProgramOp(VECTOR_NORM), ProgramOp(VECDOT)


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


def prod(a: Array, axis: Axes = None, dtype: object = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the product over `axis`. Bools and integers are multiplied in 64 bits, unless `dtype` says otherwise."""
    return _PROD.run((a,), (axis, dtype, keepdims, 0), out)


def any(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return whether some element over `axis` is not 0."""
    return _ANY.run((a,), (axis, None, keepdims, 0), out)


def all(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return whether no element over `axis` is 0."""
    return _ALL.run((a,), (axis, None, keepdims, 0), out)


def nansum(
    a: Array, axis: Axes = None, dtype: object = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    """Return `sum`, with NaN taken for 0."""
    return _NANSUM.run((a,), (axis, dtype, keepdims, 0), out)


def nanprod(
    a: Array, axis: Axes = None, dtype: object = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    """Return `prod`, with NaN taken for 1."""
    return _NANPROD.run((a,), (axis, dtype, keepdims, 0), out)


def nanmean(
    a: Array, axis: Axes = None, dtype: object = None, out: Array | None = None, keepdims: bool = False
) -> Array:
    """Return the mean of the elements that are not NaN, or NaN if there are none."""
    return _NANMEAN.run((a,), (axis, dtype, keepdims, 0), out)


def nanmax(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the largest element that is not NaN, or NaN if there is none. `axis` must not be empty."""
    return _NANMAX.run((a,), (axis, None, keepdims, 0), out)


def nanmin(a: Array, axis: Axes = None, out: Array | None = None, keepdims: bool = False) -> Array:
    """Return the smallest element that is not NaN, or NaN if there is none. `axis` must not be empty."""
    return _NANMIN.run((a,), (axis, None, keepdims, 0), out)


def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return how many elements over `axis` are not 0, as int64."""
    return _COUNT_NONZERO.run((a,), (axis, keepdims))


def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """Return ``sum(abs(x) ** ord) ** (1 / ord)`` over `axis`.

    An `ord` of 0 counts the elements that are not 0, and one of inf or -inf gives the largest or smallest ``abs(x)``.
    """
    return _VECTOR_NORM.run((x,), (axis, keepdims, ord))


def vecdot(x1: Array, x2: Array, /, out: Array | None = None, *, axis: int = -1) -> Array:
    """Return ``sum(conj(x1) * x2)`` along `axis`. The other axes broadcast."""
    return _VECDOT.run((x1, x2), (axis,), out)
