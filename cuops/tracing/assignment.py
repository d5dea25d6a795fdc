"""Storing a value into an array. Under `jit` it is cast as the library casts, and under `fuse` as cuops does."""

import numpy as np

from cuops import dtypes
from cuops.dtypes import Casting, DType
from cuops.functions import copies
from cuops.runtime.arguments import describe
from cuops.tracing import views
from cuops.tracing.arrays import Stored, Traced, new_array
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import TracedNumber
from cuops.tracing.trace import Trace


def type_of(trace: Trace, value: object) -> dtypes.OperandType:
    """Return a dtype, or the class of a Python number."""
    sample = trace.numbers[value.slot] if isinstance(value, TracedNumber) else value
    return value.dtype if isinstance(value, Traced) else describe("the value", sample).type


def _prepared(trace: Trace, value: UsersObject, dtype: DType) -> UsersObject:
    """Return what cuops' unsafe cast takes to the elements that the library would store for `value`."""
    if not trace.is_a_replay:
        return value
    if isinstance(value, Traced) and (value.ndim or not trace.has_scalars):
        return value.astype(dtype, copy=False)
    source = type_of(trace, value)
    if source is float and dtype.kind in "iu" and trace.has_scalars:
        return value.through(int) if isinstance(value, TracedNumber) else int(value)
    # An array's integers wrap, but a number that does not fit may raise an error.
    casting: Casting = "safe" if dtype.kind in "iu" else "same_kind"
    if not (dtypes.can_cast(source, dtype, casting) or (dtype.kind == "b" and trace.has_scalars)):
        trace.leave_to_library(f"the library has its own way from {dtypes.type_name(source)} to {dtype}")
    return value


def as_assigned(trace: Trace, value: object, dtype: DType) -> Traced:
    """Return a new array of `dtype`."""
    prepared = _prepared(trace, value, dtype)
    if isinstance(prepared, Traced):
        return copies.astype(prepared, dtype)  # type: ignore[no-any-return]
    number = new_array(trace, trace.graph.copy(trace.graph.literal(0, dtype)))
    copies.copyto(number, prepared, "unsafe")
    return number


def assign(target: Traced, value: object, where: object = True) -> None:
    if target.size and any(extent > 1 and not stride for extent, stride in zip(*target._layout[:2], strict=True)):
        target.trace.leave_to_library("the target repeats its elements")
    if _is_copied_in_order(target, value):
        target.trace.leave_to_library("NumPy copies between these overlapping vectors element by element")
    copies.copyto(target, _prepared(target.trace, value, target.dtype), "unsafe", where)


def _is_copied_in_order(target: Traced, value: object) -> bool:
    """Elsewhere NumPy copies an overlapping source first, or goes the way in which that makes no difference."""
    if not (isinstance(target, Stored) and isinstance(value, Stored) and target.storage is value.storage):
        return False
    ours, theirs = target._layout, value._layout
    is_unlike = target.ndim == 1 and value.ndim and ours.strides[0] != theirs.strides[-1] and target.trace.has_scalars
    return bool(is_unlike) and ours.overlaps(target.itemsize, theirs, value.itemsize)


def as_filled(target: Traced, value: object) -> object:
    """Where CuPy assigns a zero of either sign to an array with no gaps, it clears the memory."""
    trace = target.trace
    is_cleared = trace.is_a_replay and not trace.has_scalars and views.is_in_c_order(target._layout, target.itemsize)
    if not is_cleared or isinstance(value, Traced) or not isinstance(value, float | complex | np.inexact):
        return value
    return value.through(_as_cleared) if isinstance(value, TracedNumber) else _as_cleared(value)


def _as_cleared(number: object) -> object:
    return number or type(number)()


def copyto(dst: Traced, src: object, casting: Casting = "same_kind", where: object = True) -> None:
    """The twin of `numpy.copyto`."""
    if not (isinstance(dst, Traced) and dst.trace.is_a_replay):
        copies.copyto(dst, src, casting, where)
        return
    source = type_of(dst.trace, src)
    is_plain = casting in ("same_kind", "unsafe") and dtypes.can_cast(source, dst.dtype, casting)
    if not is_plain or dst._is_scalar or (source is float and dst.dtype.kind != "f"):
        dst.trace.leave_to_library(f"the library has its own rules for copying {dtypes.type_name(source)} here")
    assign(dst, src, where)
