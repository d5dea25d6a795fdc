"""NumPy's and CuPy's functions that view, join and make arrays, for traced ones. Each takes NumPy's arguments."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.backends import CallersArray
from cuops.dtypes import DType
from cuops.functions import arithmetic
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
