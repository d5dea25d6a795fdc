"""The twins that join, roll and pad arrays. Each fills a new array by slices, which a pass then forwards as pieces."""

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided

from cuops import dtypes
from cuops.backends import HostArray
from cuops.dtypes import Casting
from cuops.functions import copies
from cuops.runtime.options import Axes
from cuops.runtime.trees import leaves_of
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_array, empty_array, trace_among
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace

# Each piece is an operand of some kernel, and more than so many do not fuse with what follows.
_MOST_PIECES = 32
# For each mode that mirrors an array: whether it repeats the edge.
_MIRRORS = {"reflect": False, "symmetric": True}
# For each mode of padding, the one keyword that it takes.
_PAD_OPTIONS = {"constant": "constant_values", "edge": "", "wrap": "", **dict.fromkeys(_MIRRORS, "reflect_type")}


def _arrays(values: UsersObject) -> list[Traced]:
    if not hasattr(values, "__getitem__"):
        raise TypeError(f"the arrays to join must be a list or a tuple, not a {type(values).__name__}")
    trace = trace_among(leaves := leaves_of(values))
    if max(len(values), len(leaves)) > _MOST_PIECES:
        trace.leave_to_library(f"it joins more than {_MOST_PIECES} arrays or numbers")
    return [_array(trace, value) for value in values]


def _array(trace: Trace, value: object) -> Traced:
    if not (isinstance(value, Traced) or trace.has_scalars):
        trace.leave_to_library("CuPy has its own rules for joining what is not an array")
    if not isinstance(value, list | tuple):
        return as_array(trace, value)
    if not value:
        return empty_array(trace, (0,), dtypes.FLOAT64, [0])
    items = [_array(trace, item) for item in value]
    if len({item.dtype for item in items}) > 2:
        trace.leave_to_library("NumPy has its own way to find the dtype of a list")
    return _stack(items).copy()


def _order_in_numpy(arrays: Sequence[Traced], axis: int) -> list[int]:
    """Return the axes of the joined array, slowest first. NumPy joins small models whose strides compare alike."""
    models = []
    for array in arrays:
        sizes = sorted({0, *map(abs, array._layout.strides)})
        shape, strides = [min(n, 2) for n in array._shape], [sizes.index(abs(one)) for one in array._layout.strides]
        models.append(as_strided(np.empty(sum(strides) + 1, bool), shape, strides))
    result = np.concatenate(models, axis)
    return sorted(range(result.ndim), key=lambda axis: (-result.strides[axis], result.shape[axis] == 1))


def _along(axis: int, start: int, stop: int | None, step: int = 1) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop, step))


def _concatenate(
    arrays: UsersObject,
    /,
    axis: int | None = 0,
    out: Traced | None = None,
    *,
    dtype: object = None,
    casting: Casting = "same_kind",
) -> Traced:
    pieces = [piece.reshape(-1) if axis is None else piece for piece in _arrays(arrays)]
    first, trace, kinds = pieces[0], pieces[0].trace, {piece.dtype for piece in pieces}
    if not all(piece.ndim for piece in pieces):
        raise ValueError("concatenate: 0-d arrays cannot be joined")
    along = normalize_axis_index(0 if axis is None else axis, first.ndim)
    if len({(piece.ndim, piece.shape[:along], piece.shape[along + 1 :]) for piece in pieces}) > 1:
        raise ValueError(f"concatenate: shapes differ in more than axis {along}: {[piece.shape for piece in pieces]}")
    ends = [0, *itertools.accumulate(piece.shape[along] for piece in pieces)]
    shape = (*first.shape[:along], ends[-1], *first.shape[along + 1 :])
    if out is not None and out.shape != shape:
        raise ValueError(f"concatenate: out has shape {out.shape}, but the result has shape {shape}")
    has_numbers = axis is None and not all(isinstance(given, Traced | list | tuple) for given in arrays)
    if out is not None or casting != "same_kind" or isinstance(axis, bool):
        trace.leave_to_library("the library has its own rules for these options")
    wanted = dtype if out is None else out.dtype
    found = dtypes.common([*kinds], None)[0] if wanted is None else dtypes.supported(wanted, "dtype")
    is_mixed = dtypes.BFLOAT16 in {*kinds, found} and kinds != {found}
    if has_numbers or is_mixed or (len(kinds) > 2 and not trace.has_scalars):
        trace.leave_to_library("the library has its own way to promote these dtypes")

    order, full = list(range(first.ndim)), [piece for piece in pieces if piece.size]
    if trace.has_scalars and full:
        order = _order_in_numpy(full, along)
        if len(full) < len(pieces) and order != sorted(order):
            trace.leave_to_library("an empty array decides the order of the result")
    joined = empty_array(trace, shape, found, order)
    for piece, (start, end) in zip(pieces, itertools.pairwise(ends), strict=True):
        copies.copyto(joined[_along(along, start, end)], piece, casting)
    result: Traced = joined if out is None else copies.copy(joined, out)
    return result


def _stack(arrays: object, axis: int = 0, out: Traced | None = None, **options: UsersObject) -> Traced:
    pieces = _arrays(arrays)
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError(f"stack: the arrays must have one shape, not {[piece.shape for piece in pieces]}")
    along = normalize_axis_index(axis, pieces[0].ndim + 1)
    return _concatenate([piece[(*[slice(None)] * along, None, ...)] for piece in pieces], along, out, **options)


def _hstack(tup: object, **options: UsersObject) -> Traced:
    pieces = [piece.viewed(np.atleast_1d) for piece in _arrays(tup)]
    return _concatenate(pieces, min(pieces[0].ndim - 1, 1), None, **options)


def _vstack(tup: object, **options: UsersObject) -> Traced:
    return _concatenate([piece.viewed(np.atleast_2d) for piece in _arrays(tup)], 0, None, **options)


def _dstack(tup: object) -> Traced:
    return _concatenate([piece.viewed(np.atleast_3d) for piece in _arrays(tup)], 2)


def _column_stack(tup: object) -> Traced:
    pieces = _arrays(tup)
    if not pieces[0].trace.has_scalars and any(piece.ndim not in (1, 2) for piece in pieces):
        raise ValueError("column_stack: CuPy takes only vectors and matrices")
    return _concatenate([piece.viewed(np.atleast_2d).T if piece.ndim < 2 else piece for piece in pieces], 1)


def _append(arr: object, values: object, axis: int | None = None) -> Traced:
    return _concatenate(_arrays([arr, values]), axis)


def _roll(a: object, shift: int | Sequence[int], axis: Axes = None) -> Traced:
    (array,) = _arrays([a])
    trace, shifts = array.trace, [0] * array.ndim
    if axis is None:
        return _roll(array.reshape(-1), shift, 0).reshape(array.shape)
    pairs = np.broadcast(shift, normalize_axis_tuple(axis, array.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError("roll: shift and axis must be numbers or flat sequences")
    if not (pairs.size and array.size):
        trace.leave_to_library("it rolls no elements, or along no axis")
    for by, along in pairs:
        shifts[along] += operator.index(by)
    # Each axis has its pieces as pairs of a source and a target.
    moves = [
        [(slice(-by), slice(by, None)), (slice(-by, None), slice(by))]
        if (by := total % max(extent, 1))
        else [(slice(None),) * 2]
        for total, extent in zip(shifts, array.shape, strict=True)
    ]
    rolled: Traced = trace.twin_named("empty_like")(array)
    for move in itertools.product(*moves):
        rolled[(*(target for _, target in move), ...)] = array[(*(source for source, _ in move), ...)]
    return rolled


def _shifting_halves(sign: int) -> Callable[..., Traced]:
    def twin(x: object, axes: Axes = None) -> Traced:
        (array,) = _arrays([x])
        along = range(array.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
        return _roll(array, [sign * (array.shape[axis] // 2) for axis in along], tuple(along))

    return twin


def _pad(array: object, pad_width: object, mode: object = "constant", **options: object) -> Traced:
    (source,) = _arrays([array])
    trace, widths = source.trace, np.asarray(pad_width)
    if mode not in _PAD_OPTIONS or options.get("reflect_type", "even") != "even":
        trace.refuse(f"pad can be fused only in the modes {', '.join(_PAD_OPTIONS)}, and evenly", "call it outside")
    if unknown := set(options) - {_PAD_OPTIONS[mode]}:
        raise ValueError(f"pad: mode {mode!r} takes no {', '.join(sorted(unknown))}")
    if widths.dtype.kind != "i":
        raise TypeError(f"pad: pad_width must have integers, not {pad_width!r}")
    if (widths < 0).any():
        raise ValueError(f"pad: pad_width is negative: {pad_width!r}")
    pairs = _pairs(source, widths).tolist()
    shape = tuple(before + extent + after for extent, (before, after) in zip(source.shape, pairs, strict=True))
    padded = empty_array(trace, shape, source.dtype, views.axes_of_copy(source._layout, source.itemsize, "A"))
    inner = [slice(before, before + extent) for extent, (before, _) in zip(source.shape, pairs, strict=True)]
    padded[(*inner, ...)] = source
    values = _constants(source, options.get("constant_values", 0)) if mode == "constant" else None
    for axis, (before, after) in enumerate(pairs):
        # The earlier axes are already padded, and so the corners come from the last axis that pads them.
        rows, extent = padded[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])], source.shape[axis]
        if values is not None:
            rows[_along(axis, 0, before)], rows[_along(axis, before + extent, None)] = values[axis]
        elif before or after:
            _extend(rows.swapaxes(0, axis), before, extent, mode)
    return padded


def _pairs(array: Traced, given: HostArray) -> HostArray:
    """Return a pair for each axis, for before and after it."""
    if not array.ndim or (given.size > 1 and given.shape[-1] == 1 and not array.trace.has_scalars):
        array.trace.leave_to_library("the library has its own rules for this shape")
    return np.broadcast_to(given, (array.ndim, 2))


def _constants(array: Traced, given: object) -> Sequence[Sequence[object]]:
    if isinstance(given, Symbol):
        if given.ndim:
            array.trace.refuse("pad cannot be fused with an array of constants", "give it numbers")
        if given.dtype != array.dtype or not array.trace.has_scalars:
            array.trace.leave_to_library("the library has its own way to cast these constants")
        return [(given, given)] * array.ndim
    values = np.array(given)
    if values.dtype.kind not in "biufc" or (values.dtype.kind == "c" and array.dtype.kind != "c"):
        raise TypeError(f"pad: cannot pad an array of {array.dtype} with {given!r}")
    with np.errstate(all="ignore"):
        cast = values.astype(array.dtype)
    is_lost = (np.isinf(cast) != np.isinf(values)) if array.dtype.kind in "fc" else cast != values
    if is_lost.any():
        array.trace.leave_to_library(f"the library has its own way to cast {given!r} to {array.dtype}")
    return [tuple(pair) for pair in _pairs(array, cast)]


def _extend(rows: Traced, start: int, extent: int, mode: str) -> None:
    """Fill the first axis on both sides of its `extent` rows from `start`."""
    end, length = start + extent, len(rows)
    if not extent:
        raise ValueError(f"pad: an empty axis cannot be extended in mode {mode!r}")
    if mode == "edge" or extent == 1:
        rows[:start], rows[end:] = rows[start : start + 1], rows[end - 1 : end]
        return
    skipped = int(not _MIRRORS.get(mode, True))
    if max(start, length - end) > extent - skipped and not rows.trace.has_scalars:
        rows.trace.leave_to_library("CuPy has its own way to pad by more than an axis's length")
    period = 2 * (extent - skipped) if mode in _MIRRORS else extent
    if mode in _MIRRORS:
        before, after = min(start, extent - skipped), min(length - end, extent - skipped)
        rows[start - before : start] = rows[start + skipped : start + skipped + before][::-1]
        rows[end : end + after] = rows[end - skipped - after : end - skipped][::-1]
        start, end = start - before, end + after
    while start or end < length:
        # Whole periods are copied, and more of them each time.
        step = (end - start) // period * period
        before, after = min(start, step), min(length - end, step)
        rows[start - before : start] = rows[start - before + step : start + step]
        rows[end : end + after] = rows[end - step : end - step + after]
        start, end = start - before, end + after


# Each has its count of operands, and of the library's passes.
JOINING: dict[str, tuple[Callable[..., Traced], int, int]] = {
    "append": (_append, 2, 1),
    "fftshift": (_shifting_halves(1), 1, 1),
    "ifftshift": (_shifting_halves(-1), 1, 1),
    **{
        function.__name__.removeprefix("_"): (function, 1, 1)
        for function in (_concatenate, _stack, _hstack, _vstack, _dstack, _column_stack, _roll, _pad)
    },
}
