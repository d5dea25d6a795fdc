"""Reductions over any axes, with NumPy's arguments and results.

16-bit floats are accumulated in float32. No float is added atomically, so a call always gives the same bits.
"""

from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.functions.factory import accumulation, calls, choice
from cuops.kernels import reducer as reducers
from cuops.primitives.reduction import ReduceOptions, Reduction
from cuops.primitives.vectors import COUNT_NONZERO, VECDOT, VECTOR_NORM, CountOptions, NormOptions, VecdotOptions
from cuops.runtime.options import Axes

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


sum = accumulation(
    Reduction("sum", reducers.SUM_OF, "biufc", "widened"),
    "Return the sum over `axis`. Bools and integers are summed in 64 bits, unless `dtype` says otherwise.",
)
mean = accumulation(
    Reduction("mean", reducers.MEAN_OF, "iufc", "float"),
    "Return the mean over `axis`: float64 for bools and integers, and NaN where there are no elements.",
)
prod = accumulation(
    Reduction("prod", reducers.PRODUCT_OF, "biufc", "widened"),
    "Return the product over `axis`. Bools and integers are multiplied in 64 bits, unless `dtype` says otherwise.",
)
nansum = accumulation(
    Reduction("nansum", reducers.SUM_OF_NUMBERS, "biufc", "widened", library_passes=4),
    "Return `sum`, with NaN taken for 0.",
)
nanprod = accumulation(
    Reduction("nanprod", reducers.PRODUCT_OF_NUMBERS, "biufc", "widened", library_passes=4),
    "Return `prod`, with NaN taken for 1.",
)
nanmean = accumulation(
    Reduction("nanmean", reducers.MEAN_OF_NUMBERS, "fc", "float"),
    "Return the mean of the elements that are not NaN, or NaN if there are none.",
)
max = choice(
    Reduction("max", reducers.MAXIMUM_OF, "biuf", needs_elements=True),
    "Return the largest element over `axis`, which must not be empty. NaN wins, and +0 is above -0.",
)
min = choice(
    Reduction("min", reducers.MINIMUM_OF, "biuf", needs_elements=True),
    "Return the smallest element over `axis`, which must not be empty. NaN wins, and -0 is below +0.",
)
any = choice(Reduction("any", reducers.MAXIMUM_OF, "b", "truth"), "Return whether some element over `axis` is not 0.")
all = choice(Reduction("all", reducers.MINIMUM_OF, "b", "truth"), "Return whether no element over `axis` is 0.")
nanmax = choice(
    Reduction("nanmax", reducers.LARGEST_NUMBER_OF, "biuf", needs_elements=True),
    "Return the largest element that is not NaN, or NaN if there is none. `axis` must not be empty.",
)
nanmin = choice(
    Reduction("nanmin", reducers.SMALLEST_NUMBER_OF, "biuf", needs_elements=True),
    "Return the smallest element that is not NaN, or NaN if there is none. `axis` must not be empty.",
)

_VAR = Reduction("var", reducers.VARIANCE_OF, "f", "float", library_passes=4)
_STD = Reduction("std", reducers.DEVIATION_OF, "f", "float", library_passes=4)
_ARGMAX = Reduction("argmax", reducers.POSITION_OF_MAXIMUM, "biuf", needs_elements=True)
_ARGMIN = Reduction("argmin", reducers.POSITION_OF_MINIMUM, "biuf", needs_elements=True)
_LOGSUMEXP = Reduction("logsumexp", reducers.LOG_SUM_EXP_OF, "f", "float")


@calls(_VAR)
def var(
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> CallersArray:
    """Return the squared deviations from the mean over `axis`, summed and divided by ``count - ddof``."""
    return _VAR.call(ReduceOptions(axis, dtype, keepdims, ddof), a, out)


@calls(_STD)
def std(
    a: Array,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> CallersArray:
    """Return the square root of `var`."""
    return _STD.call(ReduceOptions(axis, dtype, keepdims, ddof), a, out)


@calls(_ARGMAX)
def argmax(a: Array, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False) -> CallersArray:
    """Return the int64 index of the first largest element, or of the first NaN.

    Over several axes, the index counts their elements in C order.
    """
    return _ARGMAX.call(ReduceOptions(axis, None, keepdims), a, out)


@calls(_ARGMIN)
def argmin(a: Array, axis: Axes = None, out: Array | None = None, *, keepdims: bool = False) -> CallersArray:
    """Return the int64 index of the first smallest element, or of the first NaN.

    Over several axes, the index counts their elements in C order.
    """
    return _ARGMIN.call(ReduceOptions(axis, None, keepdims), a, out)


@calls(_LOGSUMEXP)
def logsumexp(
    a: Array, axis: Axes = None, *, dtype: DTypeLike | None = None, out: Array | None = None, keepdims: bool = False
) -> CallersArray:
    """Return ``log(sum(exp(a)))`` over `axis`, from one read and without overflow; -inf where there are no elements."""
    return _LOGSUMEXP.call(ReduceOptions(axis, dtype, keepdims), a, out)


@calls(COUNT_NONZERO)
def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> CallersArray:
    """Return how many elements over `axis` are not 0, as int64."""
    return COUNT_NONZERO.call(CountOptions(axis, keepdims), a)


@calls(VECTOR_NORM)
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> CallersArray:
    """Return ``sum(abs(x) ** ord) ** (1 / ord)`` over `axis`.

    An `ord` of 0 counts the elements that are not 0, and one of inf or -inf gives the largest or smallest ``abs(x)``.
    """
    return VECTOR_NORM.call(NormOptions(axis, keepdims, ord), x)


@calls(VECDOT)
def vecdot(x1: Array, x2: Array, /, out: Array | None = None, *, axis: int = -1) -> CallersArray:
    """Return ``sum(conj(x1) * x2)`` along `axis`. The other axes broadcast."""
    return VECDOT.call(VecdotOptions(axis), x1, x2, out)
