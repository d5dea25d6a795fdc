"""Reductions of Dask arrays: a tree over the chunks, in the dtype that sums are taken in."""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from cuops import dtypes, layout
from cuops.dask.blocks import meta_like, rechunked, reshaped
from cuops.dtypes import INT64, DType
from cuops.functions import arithmetic, comparison, copies, elementary, logic, reductions, selection
from cuops.ops.program_op import ProgramOp
from cuops.ops.reduce_layout import reduced_shape
from cuops.ops.reductions import REDUCTIONS
from cuops.runtime.options import some_axes

Axes = tuple[int, ...]


def without_empty_chunks(array: Any) -> Any:
    return rechunked(array, [tuple(filter(None, sizes)) or (0,) for sizes in array.chunks])


def tree(name: str, array: Any, axes: Axes, dtype: DType) -> Any:
    """For a reduction that gives the same when applied to its own results. The axes are kept."""
    options = {} if name in ("max", "min") else {"dtype": dtype}
    reduce = functools.partial(_reduce_block, name, options)
    if not axes:
        return array.map_blocks(reduce, axes, True, meta=meta_like(array, array.ndim, dtype))
    meta = meta_like(array, array.ndim, dtype)
    return da.reduction(without_empty_chunks(array), reduce, reduce, axes, True, dtype, name=f"cuops-{name}", meta=meta)


def _reduce_block(
    name: str, options: dict[str, Any], block: Any, axis: Axes, keepdims: bool, computing_meta: bool = False
) -> Any:
    return block if computing_meta else getattr(reductions, name)(block, axis, keepdims=keepdims, **options)


def _mean(array: Any, axes: Axes, dtype: DType, ddof: float = 0) -> Any:
    return arithmetic.divide(
        tree("sum", array, axes, dtype), max(math.prod(array.shape[axis] for axis in axes) - ddof, 0)
    )


def _variance(array: Any, axes: Axes, dtype: DType, ddof: float) -> Any:
    if array.size:
        # From one of the values, the mean neither overflows nor loses the digits in which they differ.
        origin = array[tuple(slice(1) if axis in axes else slice(None) for axis in range(array.ndim))]
        array = arithmetic.subtract(array, origin, dtype=dtype, casting="unsafe")
    gaps = arithmetic.subtract(array, _mean(array, axes, dtype), dtype=dtype, casting="unsafe")
    return _mean(elementary.square(gaps), axes, dtype, ddof)


def _place(name: str, array: Any, axes: Axes) -> Any:
    """The lowest place among the chunks whose best is the best of all."""
    array, extreme = without_empty_chunks(array), name.removeprefix("arg")
    chunks = tuple((1,) * len(sizes) if axis in axes else sizes for axis, sizes in enumerate(array.chunks))
    bests = array.map_blocks(
        functools.partial(_reduce_block, extreme, {}),
        axes,
        True,
        chunks=chunks,
        meta=meta_like(array, array.ndim, array.dtype),
    )
    places = array.map_blocks(_place_in_whole, name, axes, chunks=chunks, meta=meta_like(array, array.ndim, INT64))
    wins = logic.logical_or(
        comparison.equal(bests, tree(extreme, bests, axes, array.dtype)), comparison.not_equal(bests, bests)
    )
    return tree("min", selection.where(wins, places, np.iinfo(INT64).max), axes, INT64)


def _place_in_whole(block: Any, name: str, axes: Axes, block_info: Any = None) -> Any:
    rest, place = getattr(reductions, name)(block, axes, keepdims=True), 0
    whole, location = block_info[0]["shape"], block_info[0]["array-location"]
    for axis, step in reversed(
        list(zip(axes, layout.dense_strides(tuple(whole[own] for own in axes), 1), strict=True))
    ):
        along = arithmetic.add(arithmetic.remainder(rest, block.shape[axis]), int(location[axis][0]))
        place, rest = arithmetic.add(place, along, alpha=int(step)), arithmetic.floor_divide(rest, block.shape[axis])
    return place if axes else rest


def _reduce(op: ProgramOp, inputs: tuple[Any, ...], options: tuple[Any, ...], samples: Any) -> Any:
    (array,), (axis, dtype, keepdims, ddof), name = inputs, options, op.name
    axes, working = some_axes(axis, array.ndim), dtypes.computed(REDUCTIONS[name].working_dtype(array.dtype, dtype))
    if name in ("argmax", "argmin"):
        kept = _place(name, array, axes)
    elif name in ("var", "std"):
        kept = _variance(array, axes, working, ddof)
        kept = elementary.sqrt(kept) if name == "std" else kept
    elif name == "mean":
        kept = _mean(array, axes, working)
    else:
        kept = tree(name, array, axes, array.dtype if name in ("max", "min") else working)
    return reshaped(copies.astype(kept, samples[0].dtype, copy=False), reduced_shape(array.shape, axes, keepdims))


RULES: dict[str, Callable[..., Any]] = dict.fromkeys(REDUCTIONS, _reduce)
