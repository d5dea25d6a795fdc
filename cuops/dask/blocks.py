"""Running a function on each block of some Dask arrays."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from cuops.backends import Array
from cuops.dtypes import DType
from cuops.layout import Shape
from cuops.runtime.arguments import Value, common_backend, describe, is_array

# From a primitive, its options, its operands and its results on samples of those, to the lazy result.
Rule: TypeAlias = Callable[[Any, Any, tuple[Any, ...], Sequence[Value]], Any]


def is_chunked(value: Any) -> bool:
    return isinstance(value, da.Array) or is_array(value)


def chunked(value: Any) -> Any:
    """An array that is in memory becomes one chunk, of its own kind."""
    return da.from_array(value, chunks=-1, asarray=False) if is_array(value) else value


def sample_of(value: Any) -> Any:
    """A NumPy array of the same shape and dtype that takes no memory, to check a call and settle its types."""
    if not is_chunked(value):
        return value
    return np.broadcast_to(
        np.zeros((), value.dtype), tuple(extent if extent == extent else 1 for extent in value.shape)
    )


def meta_like(array: Any, rank: int, dtype: DType) -> Any:
    """What Dask keeps to know the kind of an array's chunks."""
    return da.utils.meta_from_array(array, ndim=rank, dtype=dtype)


def is_on_gpu(array: Any) -> bool:
    return hasattr(type(da.utils.meta_from_array(array)), "__cuda_array_interface__")


def rechunked(array: Any, chunks: Any) -> Any:
    return _of_its_kind(array.rechunk(chunks), array)


def with_whole_rows(array: Any, axes: Sequence[int]) -> Any:
    """The other axes are cut finer, so that a chunk outgrows the given ones only if one row does."""
    if all(array.numblocks[axis] == 1 for axis in axes) or not array.size:
        return rechunked(array, dict.fromkeys(axes, -1))
    chunks = tuple(-1 if axis in axes else "auto" for axis in range(array.ndim))
    return array.rechunk(chunks, block_size_limit=math.prod(array.chunksize) * array.itemsize)


def beside(block: Array, host: Any) -> Array:
    """A host array, on the block's device."""
    return common_backend([describe("block", block)]).to_device(np.asarray(host))


def reshaped(array: Any, shape: Shape) -> Any:
    return _of_its_kind(array.reshape(shape), array)


def _of_its_kind(result: Any, source: Any) -> Any:
    """Dask makes a result with no elements out of nothing, and so out of NumPy's arrays."""
    if result.size:
        return result
    meta = meta_like(source, result.ndim, result.dtype)
    return da.map_blocks(
        functools.partial(_empty_block, type(meta)), chunks=result.chunks, dtype=result.dtype, meta=meta
    )


def _empty_block(kind: Callable[[Shape, DType], Array], block_info: Any = None) -> Array:
    return kind(block_info[None]["chunk-shape"], block_info[None]["dtype"])


def on_blocks(function: Callable[..., Any], *arguments: Any, samples: Any = None) -> Any:
    """An elementwise function of arrays, which broadcast, and other arguments. It returns an array or a flat tuple.

    `samples` has the results' dtypes. By default they come from a call on empty arrays, which checks the rest.
    """
    arrays = [chunked(value) for value in arguments if is_chunked(value)]
    if samples is None:
        samples = function(*(np.empty(0, value.dtype) if is_chunked(value) else value for value in arguments))
    np.broadcast_shapes(*(sample_of(array).shape for array in arrays))
    rank = max(array.ndim for array in arrays)
    remaining = iter(arrays)
    indexed = [
        (next(remaining), range(rank - value.ndim, rank)) if is_chunked(value) else (_Constant(value), None)
        for value in arguments
    ]
    first = samples[0] if isinstance(samples, tuple) else samples
    pairs = (part for value, axes in indexed for part in (value, axes if axes is None else tuple(axes)))
    results = da.blockwise(
        _call, tuple(range(rank)), function, None, *pairs, meta=meta_like(arrays[0], rank, first.dtype), token="cuops"
    )
    return parts_of(results, [own.dtype for own in samples]) if isinstance(samples, tuple) else results


def parts_of(tuples: Any, dtypes: Sequence[DType]) -> tuple[Any, ...]:
    """From an array whose chunks are really tuples of arrays to those arrays. Each tuple is computed once."""
    return tuple(
        tuples.map_blocks(operator.itemgetter(index), meta=meta_like(tuples, tuples.ndim, dtype))
        for index, dtype in enumerate(dtypes)
    )


class _Constant:
    """Keeps Dask from reading a string as a key, or a dtype as an array."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    # Dask hands over a NumPy scalar for a 0-d chunk, which cuops takes as it would the array.
    return function(*(own.value if isinstance(own, _Constant) else own for own in arguments))
