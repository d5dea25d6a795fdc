"""NumPy's and CuPy's functions that view, join and make arrays, for traced ones. Each takes NumPy's arguments."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.dtypes import Casting, DType
from cuops.functions import arithmetic, copies
from cuops.graph.nodes import Fresh, order_of
from cuops.layout import Layout, Shape
from cuops.primitives.products import DOT, MATMUL
from cuops.tracing.arrays import Traced, as_array, new_array
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol
from cuops.tracing.trace import Trace
from cuops.tracing.views import Phantom


def _arrays(values: Sequence[object]) -> list[Traced]:
    trace = next(value.trace for value in values if isinstance(value, Symbol))
    return [as_array(trace, value) for value in values]


def as_a_view(function: Callable[..., Phantom]) -> Callable[..., Traced]:
    """The twin of a function of NumPy's that never copies."""
    return lambda a, *args, **kwargs: _arrays([a])[0].viewed(lambda array: function(array, *args, **kwargs))


def as_the_method(name: str) -> Callable[..., CallersArray]:
    return lambda a, *args, **kwargs: getattr(_arrays([a])[0], name)(*args, **kwargs)


def transpose(a: Traced, axes: Sequence[int] | None = None) -> Traced:
    return a.transpose(axes)


def reshape(a: Traced, shape: object = None, order: str = "C", *, newshape: object = None) -> Traced:
    return _arrays([a])[0].reshape(newshape if shape is None else shape, order=order)


def flip(m: Traced, axis: int | Sequence[int] | None = None) -> Traced:
    return m.viewed(lambda array: np.flip(array[..., None], _axes(axis, m.ndim))[..., 0])


def _axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def asarray(a: Traced, dtype: DTypeLike | None = None) -> Traced:
    array: Traced = _arrays([a])[0][...]
    return array if dtype is None else array.astype(dtype, copy=False)


def _empty(trace: Trace, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Traced:
    return new_array(trace, trace.graph.add(Fresh(dtype, Layout.dense(shape, dtype.itemsize, order))))


def empty_like(a: Symbol, dtype: object = None, order: str = "K", subok: bool = True, shape: object = None) -> Traced:
    (array,) = _arrays([a])
    extents = array._shape if shape is None else layout.as_shape(shape, "shape")
    if order not in ("K", "C", "F"):
        a.trace.refuse(f"a new array with order={order!r} cannot be fused", 'use "K", "C" or "F"')
    axes = list(range(len(extents)))[:: -1 if order == "F" else 1]
    if order == "K" and len(extents) == array.ndim:
        axes = order_of([array.read()], array.ndim)
    return _empty(a.trace, extents, array.dtype if dtype is None else dtypes.supported(dtype, "dtype"), axes)


def full_like(a: Symbol, fill_value: object, *args: UsersObject, **kwargs: UsersObject) -> Traced:
    array = empty_like(a, *args, **kwargs)
    array[...] = fill_value
    return array


def filled_like(number: bool) -> Callable[..., Traced]:
    return lambda a, *args, **kwargs: full_like(a, number, *args, **kwargs)


def full(
    like: Symbol, shape: object, fill_value: object, dtype: object = None, order: str = "C", device: None = None
) -> Traced:
    wanted = getattr(fill_value, "dtype", type(fill_value)) if dtype is None else dtype
    return full_like(like, fill_value, wanted, order, shape=shape)


def filled(number: float) -> Callable[..., Traced]:
    return lambda like, shape, dtype=None, order="C", device=None: full(like, shape, number, dtype, order)


def concatenate(
    arrays: Sequence[object],
    axis: int | None = 0,
    out: Traced | None = None,
    *,
    dtype: object = None,
    casting: Casting = "same_kind",
) -> Traced:
    pieces = [piece.reshape(-1) if axis is None else piece for piece in _arrays(list(arrays))]
    first = pieces[0]
    if not first.ndim:
        raise ValueError("concatenate: 0-d arrays cannot be joined")
    along = normalize_axis_index(axis or 0, first.ndim)
    if len({(piece.ndim, piece.shape[:along], piece.shape[along + 1 :]) for piece in pieces}) > 1:
        raise ValueError(f"concatenate: shapes differ in more than axis {along}: {[piece.shape for piece in pieces]}")
    ends = [0, *itertools.accumulate(piece.shape[along] for piece in pieces)]
    shape = (*first.shape[:along], ends[-1], *first.shape[along + 1 :])
    if out is not None and out.shape != shape:
        raise ValueError(f"concatenate: out has shape {out.shape}, but the result has shape {shape}")
    wanted = dtype if out is None else out.dtype
    joined_dtype = (
        dtypes.common([piece.dtype for piece in pieces], None)[0]
        if wanted is None
        else dtypes.supported(wanted, "dtype")
    )
    joined = _empty(first.trace, shape, joined_dtype, order_of([piece.read() for piece in pieces], first.ndim))
    for piece, (start, end) in zip(pieces, itertools.pairwise(ends), strict=True):
        copies.copyto(joined[(*[slice(None)] * along, slice(start, end))], piece, casting)
    result: Traced = joined if out is None else copies.copy(joined, out)
    return result


def stack(arrays: Sequence[object], axis: int = 0, out: Traced | None = None, **options: UsersObject) -> Traced:
    pieces = _arrays(list(arrays))
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError(f"stack: the arrays must have one shape, not {[piece.shape for piece in pieces]}")
    return concatenate(
        [piece.viewed(lambda array: np.expand_dims(array, axis)) for piece in pieces], axis, out, **options
    )


def hstack(tup: Sequence[object], **options: UsersObject) -> Traced:
    pieces = [piece.viewed(np.atleast_1d) for piece in _arrays(list(tup))]
    return concatenate(pieces, min(pieces[0].ndim - 1, 1), **options)


def vstack(tup: Sequence[object], **options: UsersObject) -> Traced:
    return concatenate([piece.viewed(np.atleast_2d) for piece in _arrays(list(tup))], **options)


def roll(a: Traced, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Traced:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts = [0] * a.ndim
    for by, along in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        shifts[along] += int(by)
    # Each axis has its pieces as pairs of a source and a target.
    moves = [
        [(slice(-by), slice(by, None)), (slice(-by, None), slice(by))]
        if (by := total % max(extent, 1))
        else [(slice(None),) * 2]
        for total, extent in zip(shifts, a.shape, strict=True)
    ]
    rolled = empty_like(a)
    for move in itertools.product(*moves):
        rolled[tuple(target for _, target in move)] = a[tuple(source for source, _ in move)]
    return rolled


def outer(a: object, b: object, out: object = None) -> CallersArray:
    first, second = _arrays([a, b])
    return arithmetic.multiply(first.reshape(-1, 1), second.reshape(1, -1), out)


def matmul(a: object, b: object, out: object = None) -> CallersArray:
    return MATMUL.call((), a, b, out)


def dot(a: object, b: object, out: object = None) -> CallersArray:
    first, second = _arrays([a, b])
    if not (first.ndim and second.ndim):
        return arithmetic.multiply(first, second, out)
    return (DOT if second.ndim > 2 else MATMUL).call((), first, second, out)
