"""NumPy's and CuPy's functions that join and roll arrays, for traced ones."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from cuops import dtypes
from cuops.dtypes import Casting
from cuops.functions import copies
from cuops.graph.nodes import Fresh, order_of
from cuops.layout import Layout
from cuops.tracing.arrays import Traced, as_array, new_array
from cuops.tracing.origins import UsersObject
from cuops.tracing.symbols import Symbol


def _arrays(values: Sequence[object]) -> list[Traced]:
    trace = next(value.trace for value in values if isinstance(value, Symbol))
    return [as_array(trace, value) for value in values]


def _empty(like: Traced, shape: tuple[int, ...], dtype: dtypes.DType, order: Sequence[int]) -> Traced:
    return new_array(like.trace, like.trace.graph.add(Fresh(dtype, Layout.dense(shape, dtype.itemsize, order))))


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
    joined = _empty(first, shape, joined_dtype, order_of([piece.read() for piece in pieces], first.ndim))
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
    rolled = _empty(a, a.shape, a.dtype, order_of([a.read()], a.ndim))
    for move in itertools.product(*moves):
        rolled[tuple(target for _, target in move)] = a[tuple(source for source, _ in move)]
    return rolled


JOINING = {function.__name__: function for function in (concatenate, stack, hstack, vstack, roll)}
