"""The twins that give views of arrays, the very arrays, or copies, as the library would."""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import DType
from cuops.runtime.trees import leaves_of
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_array, as_arrays, trace_among
from cuops.tracing.origins import UsersObject
from cuops.tracing.trace import Trace

# The wrappers for the array API pass these members of an enum of NumPy's.
_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


def _traced(value: object) -> Traced:
    return as_arrays(value)[0]


def _as_a_view(name: str, count: int | None = 1) -> Callable[..., CallersArray]:
    """The library's own function runs on phantoms of the first `count` arguments, or of all.

    It gives a view of each, or several of the only one.
    """

    def twin(*args: object, **kwargs: object) -> CallersArray:
        arrays = as_arrays(*args[:count])
        trace = arrays[0].trace
        trace.has_shown_a_shape = True
        phantoms = [views.phantom_of(array._layout, trace.library) for array in arrays]
        found = getattr(trace.library, name)(*phantoms, *args[len(arrays) :], **kwargs)
        if not isinstance(found, tuple | list):
            return arrays[0].standing_for(found, phantoms[0])
        return type(found)(map(Traced.standing_for, itertools.cycle(arrays), found, itertools.cycle(phantoms)))

    return twin


def _as_the_method(name: str) -> Callable[..., CallersArray]:
    return lambda a, *args, **kwargs: getattr(_traced(a), name)(*args, **kwargs)


def _flip(m: object, axis: int | Sequence[int] | None = None) -> CallersArray:
    array = _traced(m)
    return _as_a_view("flip")(array, axis) if array.ndim or axis is not None else array[()]


def _unstack(x: Traced, /, *, axis: int = 0) -> tuple[Traced, ...]:
    return tuple(x.viewed(lambda phantom: np.moveaxis(phantom, axis, 0)))


def _sliding_window_view(
    x: Traced, window_shape: UsersObject, axis: UsersObject = None, *, subok: bool = False, writeable: bool = False
) -> Traced:
    if not x.trace.has_scalars:
        # `jit` would take the array for dropped, as CuPy's windows refer only to its memory.
        x.trace.leave_to_library("CuPy's windows need their array in memory")
    return x.viewed(lambda phantom: sliding_window_view(phantom, window_shape, axis))


def check_options(trace: Trace, subok: object = None, device: object = None) -> None:
    """Neither option changes a plain NumPy array, and CuPy takes neither."""
    if device not in (None, "cpu"):
        raise ValueError(f'device must be "cpu" or None, not {device!r}')
    if not trace.has_scalars and (subok is not None or device):
        trace.leave_to_library("CuPy takes neither subok nor device")


def _array(
    object: object,
    dtype: object = None,
    *,
    copy: bool | enum.Enum | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Traced:
    trace, letter = trace_among(leaves_of(object)), views.order_letter(order, "CFAK", "K")
    check_options(trace, subok or None)
    if isinstance(copy, enum.Enum) and trace.has_scalars:
        copy = _COPY_MODES[copy.name]
    if not isinstance(copy, bool | None) or letter == "A":
        trace.leave_to_library("the library has its own rules for these options")
    wanted = None if dtype is None else dtypes.supported(dtype, "dtype")
    if isinstance(object, list | tuple):
        _check_items(trace, leaves_of(object), wanted)
        source, letter = _stacked(trace, object, wanted), "F" if letter == "F" else "C"
    else:
        source = as_array(trace, object)
    result = source.converted(
        source.dtype if wanted is None else wanted, letter, copy=source is object and bool(copy or source._is_scalar)
    )
    if copy is False and result is not object:
        raise ValueError("copy is False, but this conversion takes a copy")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _check_items(trace: Trace, items: Sequence[object], dtype: DType | None) -> None:
    arrays = [as_array(trace, item) for item in items] if trace.has_scalars else as_arrays(*items)
    kinds = len({array.dtype for array in arrays})
    casts_a_number = dtype is not None and any(
        not x.ndim and not np.can_cast(x.dtype, dtype, "same_kind") for x in arrays
    )
    narrows_a_number = dtype is not None and dtype.kind in "iu" and any(not x.ndim and x.dtype != dtype for x in arrays)
    if kinds > 2 or casts_a_number or narrows_a_number or (kinds > 1 and dtype is not None and not trace.has_scalars):
        trace.leave_to_library("the library has its own way to cast the items of a list")


def _stacked(trace: Trace, item: object, dtype: DType | None) -> Traced:
    if isinstance(item, list | tuple):
        stack: Traced = trace.twin_named("stack")([_stacked(trace, inner, dtype) for inner in item])
        return stack
    array = as_array(trace, item)
    return array if dtype is None else array.converted(dtype, "K", copy=False)


def _asarray(
    a: object, dtype: object = None, order: str | None = None, *, device: object = None, copy: bool | None = None
) -> Traced:
    check_options(trace_among(leaves_of(a)), device=device)
    return _array(a, dtype, copy=copy, order=order)


def _as_numbers_of(dtype: DType, x: Traced, /) -> Traced:
    """A class such as `numpy.float64` converts arrays too."""
    if x.size == 1 or not x.trace.has_scalars:
        x.trace.leave_to_library("it may give a number, and takes no CuPy array")
    return _array(x, dtype, copy=None)


def _astype(x: object, dtype: object, /, *, copy: bool = True, device: object = None) -> CallersArray:
    array = _traced(x)
    check_options(array.trace, device=device)
    return array.astype(dtype, copy=copy)


def _reshape(
    a: object, /, shape: object = None, order: str = "C", *, newshape: object = None, copy: bool | None = None
) -> Traced:
    array = _traced(a)
    if shape is None:
        array.trace.leave_to_library("the libraries differ in what they call the shape")
    return array.reshape(newshape if shape is None else shape, order=order, copy=copy)


_Table = dict[str, Callable[..., CallersArray]]

VIEWS: _Table = {
    "real": lambda val: val.real,
    "imag": lambda val: val.imag,
    "flip": _flip,
    "sliding_window_view": _sliding_window_view,
    "view": _as_the_method("view"),
    **{
        name: _as_a_view(name)
        for name in (
            *("transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze", "expand_dims"),
            *("broadcast_to", "diagonal", "fliplr", "flipud", "rot90"),
            *("split", "array_split", "hsplit", "vsplit", "dsplit"),
        )
    },
    **{name: _as_a_view(name, None) for name in ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays")},
}
CONVERSIONS: _Table = {
    "array": _array,
    "asarray": _asarray,
    "asanyarray": _asarray,
    "ascontiguousarray": lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1),
    "asfortranarray": lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1),
    "astype": _astype,
    "copy": lambda a, order="K", subok=False: _array(a, order=order, subok=subok),
    "reshape": _reshape,
    "ravel": _as_the_method("ravel"),
    "flatten": _as_the_method("flatten"),
    "unstack": _unstack,
    **{dtype.name: functools.partial(_as_numbers_of, dtype) for dtype in dtypes.C_NAMES},
}
