"""Reductions of Dask arrays: a tree over the chunks, in the dtype that sums are taken in."""

import functools
import math
from typing import NamedTuple

import dask.array as da
import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.dask.blocks import BlockInfo, DaskArray, meta_like, rechunked, reshaped, with_whole_rows
from cuops.dtypes import INT64, DType
from cuops.functions import arithmetic, comparison, copies, elementary, logic, scans, selection
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.primitives.primitive import Handwritten
from cuops.primitives.reduction import ReduceOptions, Reduction, Settled, add_array_reduction
from cuops.problems.program import Program
from cuops.problems.reduce import reduced_shape
from cuops.problems.roles import REDUCE_KERNELS
from cuops.runtime.arguments import Value

Axes = tuple[int, ...]

_EXTREMES = {reducers.POSITION_OF_MAXIMUM: reducers.MAXIMUM_OF, reducers.POSITION_OF_MINIMUM: reducers.MINIMUM_OF}
SCANS = {
    reducers.RUNNING_SUM_OF: (scans.cumulative_sum, arithmetic.add),
    reducers.PRODUCT_OF: (scans.cumulative_prod, arithmetic.multiply),
}


def without_empty_chunks(array: DaskArray) -> DaskArray:
    return rechunked(array, [tuple(filter(None, sizes)) or (0,) for sizes in array.chunks])


def tree(reducer: Reducer, array: DaskArray, axes: Axes, dtype: DType) -> DaskArray:
    """The reducer must say what merges the results of parts. The axes are kept."""
    merging = reducer.of_parts if isinstance(reducer.of_parts, Reducer) else reducer
    of_chunk, of_parts = (
        functools.partial(_reduce_block, step.of(dtypes.computed(dtype)), 1, dtype) for step in (reducer, merging)
    )
    meta = meta_like(array, array.ndim, dtype)
    if not axes:
        return array.map_blocks(of_chunk, axes, meta=meta)
    array = without_empty_chunks(array)
    return da.reduction(array, of_chunk, of_parts, axes, True, dtype, name="cuops-reduce", meta=meta)


def _reduce_block(
    reducer: Reducer,
    divisor: float,
    result: DType,
    block: Array,
    axis: Axes,
    keepdims: bool = True,
    computing_meta: bool = False,
) -> Array:
    return block if computing_meta else _REDUCE_BLOCK.call(_BlockOptions(reducer, axis, divisor, result), block)


class _BlockOptions(NamedTuple):
    reducer: Reducer
    axes: Axes
    divisor: float
    dtype: DType


def _lower(program: Program, options: _BlockOptions, block: Value) -> None:
    reducer, axes, divisor, dtype = options
    add_array_reduction(program, block, reducer, Settled(axes, True, reducer.dtype, dtype, divisor))


_REDUCE_BLOCK = Handwritten("reduce", ("block",), _lower, kernels=REDUCE_KERNELS)


def _in_each_chunk(reducer: Reducer, array: DaskArray, axes: Axes, divisor: float, dtype: DType) -> DaskArray:
    chunks = tuple((1,) * len(sizes) if axis in axes else sizes for axis, sizes in enumerate(array.chunks))
    reduce = functools.partial(_reduce_block, reducer, divisor, dtype)
    return array.map_blocks(reduce, axes, chunks=chunks, meta=meta_like(array, array.ndim, dtype))


def _mean(array: DaskArray, axes: Axes, dtype: DType, divisor: float) -> DaskArray:
    return arithmetic.divide(tree(reducers.SUM_OF, array, axes, dtype), divisor)


def _variance(array: DaskArray, axes: Axes, dtype: DType, divisor: float) -> DaskArray:
    if array.size:
        # From one of the values, the mean neither overflows nor loses the digits in which they differ.
        origin = array[tuple(slice(1) if axis in axes else slice(None) for axis in range(array.ndim))]
        array = arithmetic.subtract(array, origin, dtype=dtype, casting="unsafe")
    mean = _mean(array, axes, dtype, math.prod(array.shape[axis] for axis in axes))
    gaps = arithmetic.subtract(array, mean, dtype=dtype, casting="unsafe")
    return _mean(elementary.square(gaps), axes, dtype, divisor)


def excess_over_one(terms: DaskArray, axes: Axes) -> DaskArray:
    """The sum of the terms, less 1. Terms of exactly 1 are counted apart, as tiny ones would be lost beside them."""
    are_ones = comparison.equal(terms, 1)
    rest = tree(reducers.SUM_OF, arithmetic.subtract(terms, are_ones), axes, terms.dtype)
    return arithmetic.add(rest, arithmetic.subtract(tree(reducers.SUM_OF, are_ones, axes, terms.dtype), 1))


def _best_position(reducer: Reducer, array: DaskArray, axes: Axes) -> DaskArray:
    """The lowest position among the chunks whose best is the best of all."""
    array, extreme = without_empty_chunks(array), _EXTREMES[reducer.template].of(reducer.dtype)
    bests = _in_each_chunk(extreme, array, axes, 1, array.dtype)
    meta = meta_like(array, array.ndim, INT64)
    positions = array.map_blocks(functools.partial(_position_in_whole, reducer), axes, chunks=bests.chunks, meta=meta)
    is_best = comparison.equal(bests, tree(extreme, bests, axes, array.dtype))
    wins = logic.logical_or(is_best, comparison.not_equal(bests, bests))
    return tree(reducers.MINIMUM_OF, selection.where(wins, positions, np.iinfo(INT64).max), axes, INT64)


def _position_in_whole(reducer: Reducer, block: Array, axes: Axes, block_info: BlockInfo) -> object:
    rest, position = _reduce_block(reducer, 1, INT64, block, axes), 0
    whole, location = block_info[0]["shape"], block_info[0]["array-location"]
    steps = layout.dense_strides(tuple(whole[axis] for axis in axes), 1)
    for axis, step in zip(axes[::-1], steps[::-1], strict=True):
        along = arithmetic.add(arithmetic.remainder(rest, block.shape[axis]), int(location[axis][0]))
        position = arithmetic.add(position, along, alpha=int(step))
        rest = arithmetic.floor_divide(rest, block.shape[axis])
    return position if axes else rest


def reduced(array: DaskArray, reducer: Reducer, axes: Axes, divisor: float, dtype: DType) -> DaskArray:
    """The axes are kept. A reducer that has no rule here gets whole rows in a chunk."""
    template, working = reducer.template, reducer.dtype
    if template in _EXTREMES:
        kept = _best_position(reducer, array, axes)
    elif template in (reducers.VARIANCE_OF, reducers.DEVIATION_OF):
        kept = _variance(array, axes, working, divisor)
        kept = elementary.sqrt(kept) if template == reducers.DEVIATION_OF else kept
    elif template == reducers.MEAN_OF:
        kept = _mean(array, axes, working, int(divisor))
    elif template == reducers.MEAN_OF_NUMBERS:
        counts = tree(reducers.SUM_OF, comparison.equal(array, array), axes, INT64)
        sums = tree(reducers.SUM_OF_NUMBERS, array, axes, working)
        kept = arithmetic.divide(sums, counts, dtype=working, casting="unsafe")
    elif template == reducers.EXCESS_OVER_ONE_OF:
        kept = excess_over_one(array, axes)
    elif reducer.summary and axes:
        row = da.concatenate([tree(part, array, axes, working) for part in reducer.summary], axes[0])
        kept = _in_each_chunk(reducer, rechunked(row, {axes[0]: -1}), axes, divisor, dtype)
    elif reducer.of_parts:
        kept = tree(reducer, array, axes, working)
    else:
        kept = _in_each_chunk(reducer, with_whole_rows(array, axes), axes, divisor, dtype)
    return copies.astype(kept, dtype, copy=False)


def scanned(array: DaskArray, reducer: Reducer, axis: int) -> DaskArray:
    """Each chunk's own scan, merged with the totals of the chunks before it. It is in the reducer's dtype."""
    scan, merge = SCANS[reducer.template]
    array, dtype = without_empty_chunks(array), reducer.dtype
    meta = meta_like(array, array.ndim, dtype)
    within = array.map_blocks(functools.partial(scan, axis=axis, dtype=dtype), meta=meta)
    if array.numblocks[axis] == 1 or not array.size:
        return within
    leading, first = (slice(None),) * axis, array.chunks[axis][0]
    totals = _in_each_chunk(reducer, array, (axis,), 1, dtype)[(*leading, slice(-1))]
    # The totals of thin chunks are as large as the array, so they are scanned in chunks too.
    before = scanned(rechunked(totals, {axis: max(array.chunksize[axis], 2)}), reducer, axis)
    later = within[(*leading, slice(first, None))]
    later = da.map_blocks(merge, rechunked(before, {axis: 1}), later, chunks=later.chunks, meta=meta)
    return da.concatenate([within[(*leading, slice(first))], later], axis)


def of_a_call(reduction: Reduction, options: ReduceOptions, dtype: DType, array: DaskArray) -> DaskArray:
    call = reduction.settle(array.dtype, array.shape, options)
    kept = reduced(array, reduction.reducer.of(dtypes.computed(call.working)), call.axes, call.divisor, dtype)
    return reshaped(kept, reduced_shape(array.shape, call.axes, call.keepdims))
