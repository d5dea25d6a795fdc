"""What NumPy's reductions have beyond cuops' own: masks, `initial`, and the methods of ufuncs.

An element that a mask leaves out is replaced by one that changes nothing, so none is gathered.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import DType
from cuops.functions import FUNCTIONS, copies, elementary, reductions, selection
from cuops.primitives.composition import Composed
from cuops.primitives.vectors import CUMPROD, CUMSUM, RUNNING_MAX, RUNNING_MIN, ScanOptions
from cuops.runtime.options import Axes
from cuops.tracing.arrays import Traced, as_array, as_arrays
from cuops.tracing.assignment import as_assigned
from cuops.tracing.origins import UsersObject

AVERAGES, EXTREMES = ("mean", "var", "std"), ("max", "min", "nanmax", "nanmin")
_NEUTRAL = {
    **dict.fromkeys(("sum", "nansum", "any", "count_nonzero"), False),
    **dict.fromkeys(("prod", "nanprod", "all"), True),
}
# The reduction that each ufunc's `reduce` is.
OF_UFUNCS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_or": "any",
    "logical_and": "all",
}
# The ufunc that merges a reduction's result with `initial`.
_MERGING = {name: ufunc for ufunc, name in OF_UFUNCS.items() if name not in ("any", "all")}
_MERGING |= {"nansum": "add", "nanprod": "multiply", "nanmax": "fmax", "nanmin": "fmin"}

MASKED_REDUCTIONS = (*_NEUTRAL, *AVERAGES, *EXTREMES)


def _neutral(name: str, dtype: DType) -> object:
    if name in _NEUTRAL:
        return _NEUTRAL[name]
    is_lowest = name.endswith("max")
    if dtype.kind in "biu":
        return not is_lowest if dtype.kind == "b" else np.iinfo(dtype).min if is_lowest else np.iinfo(dtype).max
    return math.nan if name.startswith("nan") else -math.inf if is_lowest else math.inf


def reduce_where(name: str, a: Traced, mask: Traced, *args: UsersObject, **kwargs: UsersObject) -> CallersArray:
    """Return cuops' reduction `name` of the elements where `mask`, which broadcasts to `a`, is true."""
    if mask.dtype != dtypes.BOOL:
        raise TypeError(f"{name}: where must be bool, not {mask.dtype}")
    mask = mask.viewed(lambda array: np.broadcast_to(array, a._shape))
    if name in AVERAGES:
        return _average(name, a, mask, *args, **kwargs)
    return FUNCTIONS[name](selection.where(mask, a, _neutral(name, a.dtype)), *args, **kwargs)


def _average(
    name: str,
    a: Traced,
    mask: Traced,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    ddof: float = 0,
) -> CallersArray:
    # The plain call checks the arguments. Nothing uses its result, so that is never computed.
    result_dtype = FUNCTIONS[name](a, axis, dtype, keepdims=keepdims).dtype
    if result_dtype.kind in "biu":
        a.trace.refuse(f"a masked {name} cannot be taken in {result_dtype}", "leave the dtype out")
    a = a.astype(dtypes.computed(result_dtype), copy=False)
    # Counts as wide as the terms keep a CPU's lines in SIMD.
    counting = np.int32 if a.itemsize == 4 and a.size < 2**31 else np.int64
    count = reductions.sum(selection.where(mask, counting(1), counting(0)), axis, counting, keepdims=True)
    mean = reductions.sum(selection.where(mask, a, 0), axis, keepdims=True)
    mean = _divided(mean, count)
    result = mean
    if name != "mean":
        squares = reductions.sum(selection.where(mask, elementary.square(a - mean), 0), axis, keepdims=True)
        result = _divided(squares, selection.clip(count - ddof, 0))
    result = copies.astype(elementary.sqrt(result) if name == "std" else result, result_dtype, copy=False)
    return result if keepdims else result.viewed(lambda array: array.squeeze(axis))


def _divided(total: Traced, count: Traced) -> CallersArray:
    return total / copies.astype(count, dtypes.real_part(total.dtype))


def _of_arrays(name: str, given: Sequence[object]) -> Traced:
    """Masks are often joined as in ``logical_and.reduce([a, b, c])``."""
    arrays = as_arrays(*given)
    if len({array._shape for array in arrays}) > 1:
        raise ValueError(f"{name}: the arrays must have one shape, not {[array._shape for array in arrays]}")
    if not arrays[0].trace.has_scalars:
        arrays[0].trace.leave_to_library("CuPy takes no list of arrays")
    join: Callable[..., CallersArray] = FUNCTIONS["logical_and" if name == "all" else "logical_or"]
    joined: Traced = functools.reduce(join, arrays)
    return joined.arranged(range(joined.ndim), dtypes.BOOL)


def taking_where(name: str) -> Callable[..., CallersArray]:
    """Return cuops' reduction with NumPy's `where` and `initial`."""

    def reduce(a: object, *args: object, **kwargs: UsersObject) -> CallersArray:
        if name in ("any", "all") and isinstance(a, list | tuple) and [*args, *kwargs.items()] in ([0], [("axis", 0)]):
            return _of_arrays(name, a)
        if name == "count_nonzero" or not kwargs.keys() & {"where", "initial"}:
            return FUNCTIONS[name](a, *args, **kwargs)
        where, initial = kwargs.pop("where", True), kwargs.pop("initial", None)
        trace = (a if hasattr(a, "trace") else where).trace
        if not trace.has_scalars:
            trace.leave_to_library("CuPy's reductions take no where or initial")
        if name in (*AVERAGES, "nanmax", "nanmin"):
            trace.leave_to_library("NumPy may warn of a row with no number")
        if initial is None and name in EXTREMES and where is not True:
            raise ValueError(f"{name}: with where, initial must be given, as a row may have no element")
        if initial is not None and (name not in _MERGING or getattr(initial, "ndim", 0) > 0):
            raise TypeError(f"{name} cannot start from this initial")
        result = reduce_where(name, as_array(trace, a), as_array(trace, where), *args, **kwargs)
        if initial is None:
            return result
        return FUNCTIONS[_MERGING[name]](as_assigned(trace, initial, result.dtype), result, result)

    return reduce


def _accumulation(scan: Composed[ScanOptions], *, widens: bool) -> Callable[..., CallersArray]:
    def accumulate(array: Traced, axis: int, dtype: DTypeLike | None = None, out: object = None) -> CallersArray:
        if not array.ndim or axis is None:
            raise ValueError("accumulate needs an axis")
        working = array.dtype if dtype is None and not widens else dtype
        return scan.call(ScanOptions(axis, working), array, *out if isinstance(out, tuple) else [out])

    return accumulate


# The name and the twin of each ufunc's `accumulate`.
SCANS = {
    ufunc: (scan.name, _accumulation(scan, widens=ufunc in (np.add, np.multiply)))
    for ufunc, scan in ((np.add, CUMSUM), (np.multiply, CUMPROD), (np.maximum, RUNNING_MAX), (np.minimum, RUNNING_MIN))
}
