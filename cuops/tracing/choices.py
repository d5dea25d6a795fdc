"""Twins of the functions that choose elements, by index or by condition."""

import functools
import operator
from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.functions import copies, indexing, selection
from cuops.graph.nodes import order_of
from cuops.primitives import by_index
from cuops.primitives.indexing import record_index_check
from cuops.runtime.trees import leaves_of
from cuops.tracing import assignment
from cuops.tracing.arrays import Traced, as_array, as_scalar, new_array, trace_among
from cuops.tracing.origins import UsersObject
from cuops.tracing.subscripts import library_mode
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace

# Under `jit`, a longer chain of choices reads more than the library does.
_MOST_CHOICES = 16


def _trace_of(*arguments: object) -> Trace:
    return trace_among(leaves_of(arguments))


def _delivered(result: Traced, out: Traced | None) -> CallersArray:
    if out is None:
        return as_scalar(result.copied(in_c_order=True))
    if (out.dtype, out._shape) != (result.dtype, result._shape):
        result.trace.leave_to_library("out has another dtype or shape than the result")
    return copies.copy(result, out)


def _take(
    a: object,
    indices: UsersObject,
    axis: int | None = None,
    out: Traced | None = None,
    mode: indexing.Mode | None = None,
) -> CallersArray:
    trace = _trace_of(a, indices)
    array, (usual, check) = as_array(trace, a), library_mode(trace)
    if not isinstance(a, Traced) or (mode and not trace.has_scalars) or not array.size:
        trace.leave_to_library("the library has its own rules for these arguments")
    if isinstance(indices, Symbol) or mode not in (None, "raise") or (type(indices) is int and not trace.is_a_replay):
        chosen = mode or usual
        return _delivered(indexing.take(array, indices, axis, mode=chosen, check=check or chosen == "raise"), out)
    array = array.reshape(-1) if axis is None else array
    before = [slice(None)] * normalize_axis_index(axis or 0, array.ndim)
    return _delivered(array[(*before, indices if np.ndim(indices) else operator.index(indices), ...)], out)


def _take_along_axis(arr: Traced, indices: Traced, axis: int | EllipsisType | None = ...) -> Traced:
    trace = _trace_of(arr, indices)
    if axis is ... and (not trace.has_scalars or np.lib.NumpyVersion(np.__version__) < "2.3.0"):
        trace.leave_to_library("the library needs an axis")
    mode, check = library_mode(trace)
    result: Traced = indexing.take_along_axis(arr, indices, -1 if axis is ... else axis, mode=mode, check=check)
    return result.arranged(order_of([indices.read()] if trace.has_scalars else [], result.ndim))


def _choose(a: object, choices: Sequence[object], out: Traced | None = None, mode: str = "raise") -> CallersArray:
    trace = _trace_of(a, choices)
    if not trace.has_scalars or not 0 < len(choices) <= _MOST_CHOICES:
        trace.leave_to_library("the library has its own rules for these choices")
    indices, choices = as_array(trace, a), list(choices)
    if indices.dtype == dtypes.UINT64:
        trace.leave_to_library("NumPy refuses indices of uint64")
    is_bool = indices.dtype == dtypes.BOOL
    given = (copies.astype(indices, dtypes.INT64) if is_bool else indices).expression("a")
    if mode == "raise" and not (is_bool and len(choices) > 1):
        record_index_check(given, len(choices), "choices")
    indices = new_array(trace, by_index.within(given, len(choices), mode, False).node)
    return _delivered(_chosen([indices == number for number in range(len(choices))], [*choices, choices[0]]), out)


def _chosen(conditions: Sequence[Traced], choices: Sequence[object], dtype: dtypes.DType | None = None) -> Traced:
    """Each element comes from the first choice whose condition holds, or else from the last."""
    trace = conditions[0].trace
    types = [assignment.type_of(trace, choice) for choice in choices]
    common = dtypes.common(types, None)[0] if dtype is None else dtype
    *others, result = (assignment.as_assigned(trace, choice, common) for choice in choices)
    for condition, choice in reversed(list(zip(conditions, others, strict=True))):
        result = selection.where(condition, choice, result)
    return result


def _select(condlist: Sequence[object], choicelist: Sequence[object], default: object = 0) -> Traced:
    trace = _trace_of(condlist, choicelist, default)
    conditions = [as_array(trace, condition) for condition in condlist]
    if len(conditions) != len(choicelist) or not conditions:
        raise ValueError(f"select: there are {len(conditions)} conditions for {len(choicelist)} choices")
    if any(condition.dtype != dtypes.BOOL for condition in conditions):
        raise TypeError(f"select: the conditions must be bool, not {[str(one.dtype) for one in conditions]}")
    dtype = None
    if not trace.has_scalars:
        # CuPy's default takes no part in promotion.
        dtype = dtypes.common([assignment.type_of(trace, choice) for choice in choicelist], None)[0]
        if not all(isinstance(one, Traced) for one in (*condlist, *choicelist)) or isinstance(default, Traced):
            trace.leave_to_library("CuPy takes only arrays as choices, and a number as the default")
    result = _chosen(conditions, [*choicelist, default], dtype)
    if result.dtype.kind == "u" and any(assignment.type_of(trace, choice) is int for choice in choicelist):
        trace.leave_to_library("NumPy refuses a Python integer as an unsigned choice")
    return result.copied(in_c_order=True)


def _piecewise(x: Traced, condlist: UsersObject, funclist: Sequence[object], *args: object, **kwargs: object) -> Traced:
    trace = _trace_of(x, condlist)
    is_single = isinstance(condlist, Traced) and condlist.ndim == x.ndim == 1
    conditions = [copies.astype(as_array(trace, one), bool) for one in ([condlist] if is_single else condlist)]
    if len(funclist) - len(conditions) not in (0, 1) or any(one._shape != x._shape for one in conditions):
        raise ValueError("piecewise: each condition must have the shape of x, and one function; one more may follow")
    is_plain = trace.has_scalars or (not is_single and all(one.dtype == dtypes.BOOL for one in condlist))
    if not is_plain or args or kwargs or any(callable(piece) or isinstance(piece, Traced) for piece in funclist):
        trace.leave_to_library("a piece is no number")
    result: Traced = trace.twin_named("zeros_like")(x, order="K" if trace.has_scalars else "C")
    for condition, piece in zip([*conditions, ~functools.reduce(operator.or_, conditions)], funclist, strict=False):
        result[condition] = piece(x[condition], *args, **kwargs) if callable(piece) else piece
    return result


def _putmask(a: Traced, /, mask: Traced, values: object) -> None:
    if not isinstance(mask, Traced) or mask._shape != a._shape or getattr(values, "_shape", ()) not in ((), a._shape):
        a.trace.refuse("putmask is fused only if the arrays have one shape", "use cuops.where")
    if not dtypes.can_cast(source := assignment.type_of(a.trace, values), a.dtype, "safe"):
        raise TypeError(f"cannot safely cast the values from {dtypes.type_name(source)} to {a.dtype}")
    if isinstance(values, Traced) and values.ndim and getattr(values, "storage", None) is getattr(a, "storage", None):
        a.trace.leave_to_library("the values may overlap the array")
    assignment.assign(a, values, copies.astype(mask, bool))


def _place(arr: Traced, mask: Traced, vals: object) -> None:
    if getattr(vals, "ndim", 0):
        arr.trace.refuse("place is fused only for a single value", "use cuops.where")
    _putmask(arr, mask, vals)


# By name: the twin, how many of its arguments are operands, and the library's passes.
CHOICES: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "take": (_take, 1, 1),
    "take_along_axis": (_take_along_axis, 2, 2),
    "choose": (_choose, 1, 4),
    "select": (_select, 3, 4),
    "piecewise": (_piecewise, 1, 4),
    "copyto": (assignment.copyto, 2, 1),
    "putmask": (_putmask, 3, 2),
    "place": (_place, 3, 2),
}
