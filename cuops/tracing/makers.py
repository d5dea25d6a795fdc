"""The twins that make new arrays. Most are maps of an index or of a number, and so take no memory."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.dtypes import FLOAT64, INT32, INT64, DType
from cuops.functions import copies, rounding, selection
from cuops.graph.nodes import Index
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_arrays, empty_array, multiply_add, new_array
from cuops.tracing.conversions import check_options
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol, TracedNumber
from cuops.tracing.trace import Trace

_Table = dict[str, Callable[..., CallersArray]]

# Up to this size, the libraries' floats count a range's elements exactly.
_EXACT_INTEGERS = 2**53


def _empty(trace: Trace, shape: object, dtype: object = None, order: str = "C", *, device: object = None) -> Traced:
    check_options(trace, device=device)
    extents = layout.as_shape(shape, "shape")
    axes = range(len(extents))[:: -1 if views.order_letter(order, "CF", "C") == "F" else 1]
    return empty_array(trace, extents, FLOAT64 if dtype is None else dtypes.supported(dtype, "dtype"), axes)


def _empty_like(
    a: object,
    /,
    dtype: object = None,
    order: str = "K",
    subok: object = None,
    shape: object = None,
    *,
    device: object = None,
) -> Traced:
    (array,) = as_arrays(a)
    trace, letter = array.trace, views.order_letter(order, "CFAK", "K")
    check_options(trace, subok, device)
    wanted = array.dtype if dtype is None else dtypes.supported(dtype, "dtype")
    extents = array._shape if shape is None else layout.as_shape(shape, "shape")
    if extents != array._shape and (1 in array._shape or letter == "A" or not extents):
        trace.leave_to_library("the library chooses the order of this array")
    if len(extents) != array.ndim:
        return _empty(trace, extents, wanted, "F" if letter == "F" else "C")
    return empty_array(trace, extents, wanted, views.axes_of_copy(array._layout, array.itemsize, letter))


def _filled(array: Traced, value: UsersObject) -> Traced:
    is_bit = not isinstance(value, Symbol | complex | np.complexfloating) and value in (0, 1)
    kind = value.__class__ if isinstance(value, TracedNumber) else type(value)
    if not (
        is_bit or dtypes.can_cast(kind if kind in (int, float, complex) else value.dtype, array.dtype, "same_kind")
    ):
        array.trace.leave_to_library(f"the library has its own way to cast this value to {array.dtype}")
    copies.copyto(array, value, "unsafe")
    return array


def _filling(make: Callable[..., Traced], value: bool) -> Callable[..., Traced]:
    return lambda *args, **kwargs: _filled(make(*args, **kwargs), value)


def _full(
    trace: Trace, shape: object, fill_value: object, dtype: object = None, order: str = "C", *, device: object = None
) -> Traced:
    wanted = getattr(fill_value, "dtype", type(fill_value)) if dtype is None else dtype
    return _filled(_empty(trace, shape, wanted, order, device=device), fill_value)


def _full_like(a: object, fill_value: object, *args: UsersObject, **kwargs: UsersObject) -> Traced:
    return _filled(_empty_like(a, *args, **kwargs), fill_value)


def _index(trace: Trace, count: int) -> Traced:
    """It has 32 bits if it can, as both processors compare and convert those faster."""
    trace.note_line()
    (extent,) = layout.as_shape(operator.index(count), "the number of elements")
    return new_array(trace, trace.graph.copy(trace.graph.add(Index(extent)), INT32 if extent < 2**30 else INT64))


def _passed(trace: Trace, number: complex, dtype: DType) -> Traced:
    """Other bounds or steps then need no other kernel."""
    return new_array(trace, trace.graph.copy(trace.graph.passed(number, dtype)))


def _check_plain(trace: Trace, *numbers: UsersObject) -> None:
    for number in numbers:
        if isinstance(number, Symbol):
            # A stand-in refuses this.
            float(number)
        is_integer = type(number) in (int, np.int64)
        if not (abs(number) < _EXACT_INTEGERS if is_integer else isinstance(number, float) and math.isfinite(number)):
            trace.leave_to_library(f"the library has its own rules for a range to or by {number!r}")


def _evenly_spaced(index: Traced, first: float, gap: float, dtype: DType, *, rounds_once: bool) -> Traced:
    trace, steps = index.trace, index.converted(dtype, "C")
    if first == 0 and gap == 1:
        return steps
    start, step = _passed(trace, first, dtype), _passed(trace, gap, dtype)
    if rounds_once and dtype.kind == "f":
        return multiply_add(steps, step, start)
    spaced: Traced = steps * step + start
    return spaced


@functools.cache
def _numpys_ranges_round_once() -> bool:
    """Its compiler fuses the product with the sum on some processors."""
    return not np.array_equal(found := np.arange(0.1, 100, 0.7), np.arange(len(found)) * (found[1] - 0.1) + 0.1)


def _arange(
    trace: Trace,
    start: float = 0,
    stop: float | None = None,
    step: float | None = None,
    dtype: object = None,
    *,
    device: object = None,
) -> Traced:
    check_options(trace, device=device)
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    _check_plain(trace, start, stop, step)
    if step == 0:
        raise ValueError("arange: step must not be 0")
    wanted = dtypes.supported(np.result_type(INT64, start, stop, step) if dtype is None else dtype, "arange: dtype")
    working, count = dtypes.computed(wanted), max(math.ceil((stop - start) / step), 0)
    if wanted.kind in "bc":
        raise TypeError(f"arange: not defined for dtype={wanted}")
    with np.errstate(all="ignore"):
        first, second = np.array([start, start + step * (count > 1)], wanted).astype(working)
        # NumPy's step is the gap between its first two elements, which it sets by themselves.
        gap = second - first if trace.has_scalars else working.type(step)
        is_exact = np.isfinite(gap) and not (first == 0 and np.signbit(first))
        is_exact &= first + gap == second or not trace.has_scalars
    if working != wanted or not is_exact:
        trace.leave_to_library("the library rounds this range in its own way")
    rounds_once = not trace.has_scalars or _numpys_ranges_round_once()
    spaced = _evenly_spaced(_index(trace, count), first, gap, working, rounds_once=rounds_once)
    return spaced.converted(wanted, "C", copy=False)


def _linspace(
    trace: Trace,
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: object = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Traced | tuple[Traced, float]:
    check_options(trace, device=device)
    _check_plain(trace, start, stop)
    np.lib.array_utils.normalize_axis_index(axis, 1)
    index, gaps, first = _index(trace, num), num - bool(endpoint), float(start)
    step = (float(stop) - first) / gaps if gaps > 0 else math.nan
    if retstep or not step or not math.isfinite(step):
        trace.leave_to_library("the library has its own rules for this range")
    spaced = _evenly_spaced(index, first, step if gaps > 0 else 0, FLOAT64, rounds_once=not trace.has_scalars)
    if endpoint and gaps > 0:
        spaced = selection.where(index == _passed(trace, gaps, index.dtype), _passed(trace, stop, FLOAT64), spaced)
    wanted = FLOAT64 if dtype is None else dtypes.supported(dtype, "linspace: dtype")
    spaced = (rounding.floor(spaced) if wanted.kind in "iu" else spaced).astype(wanted, copy=False)
    return (spaced, step) if retstep else spaced


def _along_axes(vectors: Sequence[Traced], axes: Sequence[int], *, sparse: bool) -> tuple[Traced, ...]:
    """Return a view of each vector that runs along its axis. Unless `sparse`, they repeat along the other axes."""
    lines = [
        vector[tuple(slice(None) if other == axis else None for other in range(len(axes)))]
        for vector, axis in zip(vectors, axes, strict=True)
    ]
    return tuple(lines if sparse else lines[0].trace.twin_named("broadcast_arrays")(*lines))


def _stacked_grids(lines: Sequence[Traced]) -> Traced:
    twin_named = lines[0].trace.twin_named
    grids: Traced = twin_named("stack")(twin_named("broadcast_arrays")(*lines))
    return grids.converted(grids.dtype, "C", copy=False)


def _indices(trace: Trace, dimensions: Sequence[int], dtype: object = int, sparse: bool = False) -> CallersArray:
    if sparse and not trace.has_scalars:
        trace.leave_to_library("CuPy has no sparse indices")
    vectors = [_arange(trace, extent, dtype=dtype) for extent in layout.as_shape(tuple(dimensions), "dimensions")]
    lines = _along_axes(vectors, range(len(vectors)), sparse=True)
    return lines if sparse else _stacked_grids(lines)


def grid_at(trace: Trace, grid: UsersObject, index: UsersObject) -> CallersArray:
    """The twin of ``mgrid[index]`` and ``ogrid[index]``."""

    def line(part: slice, dtype: DType | None) -> Traced:
        start, stop, step = part.start or 0, part.stop, 1 if part.step is None else part.step
        if not isinstance(step, complex) and dtype is None:
            return _arange(trace, start, stop, step)
        count = int(abs(step)) if isinstance(step, complex) else math.ceil((stop - start) / step)
        if isinstance(step, complex):
            if abs(step) != count or count < 2:
                trace.leave_to_library("the libraries differ in the step of this grid")
            step = (stop - start) / max(count - 1, 1)
        return _evenly_spaced(_index(trace, count), start, step, dtype or FLOAT64, rounds_once=False)

    parts = index if isinstance(index, tuple) else (index,)
    numbers = [abs(n) if isinstance(n, complex) else n for p in parts for n in (p.start or 0, p.stop, p.step or 1)]
    _check_plain(trace, *numbers)
    if not isinstance(index, tuple):
        return line(index, None)
    dtype = np.result_type(INT64, *numbers)
    lines = _along_axes([line(part, dtype) for part in parts], range(len(parts)), sparse=True)
    return (lines if trace.has_scalars else list(lines)) if grid.sparse else _stacked_grids(lines)


def _meshgrid(*xi: object, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Traced, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", not {indexing!r}')
    arrays, axes = as_arrays(*xi), list(range(len(xi)))
    trace = arrays[0].trace
    if not copy or not (trace.has_scalars or (len(xi) > 1 and all(array.ndim == 1 for array in arrays))):
        trace.leave_to_library("the library has its own rules for these grids")
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = _along_axes([array.reshape(-1) for array in arrays], axes, sparse=sparse)
    return tuple(grid.copy() for grid in grids) if copy else grids


def _diagonals(trace: Trace, rows: int, columns: int | None, k: int) -> tuple[Traced, Traced]:
    """Return each element's column, and the column in which its row meets the `k`-th diagonal."""
    down, across = _index(trace, rows), _index(trace, rows if columns is None else columns)
    shift = min(max(operator.index(k), -len(down) - 1), len(across))
    return across, down[:, None] + _passed(trace, shift, across.dtype if shift > 0 else down.dtype)


def _eye(
    trace: Trace,
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: object = float,
    order: str = "C",
    *,
    device: object = None,
) -> Traced:
    check_options(trace, device=device)
    ones: Traced = operator.eq(*_diagonals(trace, N, M, k))
    return ones.converted(FLOAT64 if dtype is None else dtype, views.order_letter(order, "CF", "C"))


def _tri(trace: Trace, N: int, M: int | None = None, k: int = 0, dtype: object = float) -> Traced:
    ones: Traced = operator.le(*_diagonals(trace, N, M, k))
    return ones.converted(FLOAT64 if dtype is None else dtype, "C")


# These take the trace first.
MAKERS: _Table = {
    "empty": _empty,
    "zeros": _filling(_empty, False),
    "ones": _filling(_empty, True),
    "full": _full,
    "arange": _arange,
    "linspace": _linspace,
    "indices": _indices,
    "eye": _eye,
    "identity": lambda trace, n, dtype=None: _eye(trace, n, dtype=dtype),
    "tri": _tri,
}
MAKERS_FROM_ARRAYS: _Table = {
    "empty_like": _empty_like,
    "zeros_like": _filling(_empty_like, False),
    "ones_like": _filling(_empty_like, True),
    "full_like": _full_like,
    "meshgrid": _meshgrid,
}
