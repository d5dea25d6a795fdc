"""Softmax, scans, top-k and sorting of Dask arrays. A row may span chunks."""

from cuops import dtypes
from cuops.backends import Array
from cuops.dask.blocks import (
    BlockInfo,
    DaskArray,
    Rule,
    meta_like,
    parts_of,
    rechunked,
    reshaped,
    with_whole_rows,
)
from cuops.dask.reductions import Axes, excess_over_one, scanned, tree, without_empty_chunks
from cuops.dtypes import INT64, DType
from cuops.functions import arithmetic, copies, elementary, indexing, ranking
from cuops.kernels import reducer as reducers
from cuops.primitives.primitive import AnyPrimitive, WithOptions
from cuops.primitives.softmax import LOG_SOFTMAX, SOFTMAX, SoftmaxOptions
from cuops.primitives.sorting import ARGSORT, SORT, SortOptions
from cuops.primitives.topk import SOFTMAX_TOPK, TOPK, TopKOptions
from cuops.primitives.vectors import CUMPROD, CUMSUM, ScanOptions
from cuops.runtime.options import one_axis, some_axes


def _most_and_terms(array: DaskArray, axes: Axes, dtype: DType) -> tuple[DaskArray, DaskArray]:
    """The rows' maxima, and the exponentials of the gaps to them."""
    most = copies.astype(tree(reducers.MAXIMUM_OF, array, axes, array.dtype), dtype)
    return most, elementary.exp(arithmetic.subtract(array, most, dtype=dtype))


def _softmax(primitive: AnyPrimitive, options: SoftmaxOptions, dtype: DType, array: DaskArray) -> DaskArray:
    axes, computed = some_axes(options.axis, array.ndim), dtypes.computed(dtype)
    if all(array.numblocks[axis] == 1 for axis in axes):
        return array.map_blocks(WithOptions(primitive, SoftmaxOptions(axes)), meta=meta_like(array, array.ndim, dtype))
    most, terms = _most_and_terms(array, axes, computed)
    if primitive is SOFTMAX:
        return copies.astype(arithmetic.divide(terms, tree(reducers.SUM_OF, terms, axes, computed)), dtype, copy=False)
    gaps, log_sum = arithmetic.subtract(array, most, dtype=computed), elementary.log1p(excess_over_one(terms, axes))
    return copies.astype(arithmetic.subtract(gaps, log_sum), dtype, copy=False)


def _best(array: DaskArray, k: int, axis: int, largest: bool) -> tuple[DaskArray, DaskArray]:
    """A tree of each chunk's best. They stay in the chunks' order, so ties still go to the lowest."""
    array = without_empty_chunks(array)

    def chunks(sizes: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
        return (*array.chunks[:axis], sizes, *array.chunks[axis + 1 :])

    meta, kinds = meta_like(array, array.ndim, array.dtype), (array.dtype, INT64)
    of_chunks = chunks(tuple(min(k, size) for size in array.chunks[axis]))
    values, positions = parts_of(array.map_blocks(_best_of_chunk, k, axis, largest, chunks=of_chunks, meta=meta), kinds)
    while values.numblocks[axis] > 1:
        # A merge takes a chunk's worth, but at least twice what it keeps.
        merged = {axis: max(array.chunksize[axis], 2 * k)}
        values, positions = rechunked(values, merged), rechunked(positions, merged)
        kept = chunks(tuple(min(k, size) for size in values.chunks[axis]))
        pairs = values.map_blocks(_best_of_best, positions, k, axis, largest, chunks=kept, meta=meta)
        values, positions = parts_of(pairs, kinds)
    return values, positions


def _best_of_chunk(block: Array, k: int, axis: int, largest: bool, block_info: BlockInfo) -> tuple[Array, Array]:
    values, positions = ranking.topk(block, min(k, block.shape[axis]), axis, largest=largest)
    return values, arithmetic.add(positions, int(block_info[0]["array-location"][axis][0]), out=positions)


def _best_of_best(values: Array, positions: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    best, chosen = ranking.topk(values.swapaxes(axis, -1), min(k, values.shape[axis]), largest=largest)
    found = indexing.take_along_axis(positions.swapaxes(axis, -1), chosen, check=False)
    return best.swapaxes(axis, -1), found.swapaxes(axis, -1)


def _topk(primitive: AnyPrimitive, options: TopKOptions, dtype: DType, array: DaskArray) -> tuple[DaskArray, DaskArray]:
    k, axis, largest = options
    return _best(array, int(k), one_axis(axis, array.ndim), bool(largest))


def _softmax_topk(
    primitive: AnyPrimitive, options: TopKOptions, dtype: DType, array: DaskArray
) -> tuple[DaskArray, DaskArray]:
    values, positions = _best(array, int(options.k), array.ndim - 1, True)
    most, terms = _most_and_terms(array, (array.ndim - 1,), dtypes.computed(dtype))
    total = tree(reducers.SUM_OF, terms, (array.ndim - 1,), most.dtype)
    chosen = elementary.exp(arithmetic.subtract(values, most, dtype=most.dtype))
    return copies.astype(arithmetic.divide(chosen, total), dtype, copy=False), positions


def _sort(primitive: AnyPrimitive, options: SortOptions, dtype: DType, array: DaskArray) -> DaskArray:
    """Each row is first brought into one chunk."""
    axis, descending = options
    array = reshaped(array, (array.size,)) if axis is None or not array.ndim else array
    axis = one_axis(axis or 0, array.ndim)
    sort = WithOptions(primitive, SortOptions(axis, descending))
    return with_whole_rows(array, (axis,)).map_blocks(sort, meta=meta_like(array, array.ndim, dtype))


def _scan(primitive: AnyPrimitive, options: ScanOptions, dtype: DType, array: DaskArray) -> DaskArray:
    axis, _, include_initial, _ = options
    if include_initial:
        raise TypeError(f"{primitive.name} does not take include_initial for Dask arrays")
    array = reshaped(array, (array.size,)) if axis is None or not array.ndim else array
    reducer = (reducers.RUNNING_SUM_OF if primitive is CUMSUM else reducers.PRODUCT_OF).of(dtypes.computed(dtype))
    terms = copies.astype(array, dtype, copy=False)
    return copies.astype(scanned(terms, reducer, one_axis(axis or 0, array.ndim)), dtype, copy=False)


RULES: dict[AnyPrimitive, Rule] = {
    SOFTMAX: _softmax,
    LOG_SOFTMAX: _softmax,
    CUMSUM: _scan,
    CUMPROD: _scan,
    SORT: _sort,
    ARGSORT: _sort,
    TOPK: _topk,
    SOFTMAX_TOPK: _softmax_topk,
}
