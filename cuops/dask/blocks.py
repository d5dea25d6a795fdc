"""Running a function on each block of some Dask arrays."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from cuops.backends import Array, CallersArray
from cuops.dtypes import DType
from cuops.functions.factory import Operand
from cuops.layout import Shape
from cuops.runtime.arguments import common_backend, describe, is_array

DaskArray: TypeAlias = da.Array
# What Dask tells a function about its block: by the number of each input, and under None for the result.
BlockInfo: TypeAlias = Any
# It takes a primitive, its options, the dtype of its first result and its operands, and returns the lazy results.
Rule: TypeAlias = Callable[..., object]


def refuse_out(name: str) -> NoReturn:
    raise TypeError(f"{name}: a call on Dask arrays is lazy, so it cannot write to an array; use its result")


def require_sizes(name: str, values: Sequence[object]) -> None:
    if any(math.isnan(extent) for value in values if isinstance(value, da.Array) for extent in value.shape):
        raise ValueError(f"{name} needs the sizes of the chunks; call compute_chunk_sizes() first")


def is_chunked(value: object) -> bool:
    return isinstance(value, da.Array) or is_array(value)


def chunked(value: Operand) -> DaskArray:
    """An array that is in memory becomes one chunk, of its own kind."""
    return da.from_array(value, chunks=-1, asarray=False) if is_array(value) else value


def sample_of(value: Array) -> Array:
    """A NumPy array of the same shape and dtype that takes no memory, to check a call and settle its types."""
    if not is_chunked(value):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), [1 if math.isnan(n) else n for n in value.shape])


def meta_like(array: DaskArray, rank: int, dtype: DType) -> DaskArray:
    """What Dask keeps to know the kind of an array's chunks."""
    return da.utils.meta_from_array(array, ndim=rank, dtype=dtype)


def is_on_gpu(array: DaskArray) -> bool:
    return hasattr(type(da.utils.meta_from_array(array)), "__cuda_array_interface__")


def rechunked(array: DaskArray, chunks: object) -> DaskArray:
    return _of_its_kind(array.rechunk(chunks), array)


def with_whole_rows(array: DaskArray, axes: Sequence[int]) -> DaskArray:
    """The other axes are cut finer, so that a chunk outgrows the given ones only if one row does."""
    if all(array.numblocks[axis] == 1 for axis in axes) or not array.size:
        return rechunked(array, dict.fromkeys(axes, -1))
    chunks = tuple(-1 if axis in axes else "auto" for axis in range(array.ndim))
    return array.rechunk(chunks, block_size_limit=math.prod(array.chunksize) * array.itemsize)


def beside(block: Array, host: ArrayLike) -> Array:
    """A host array, on the block's device."""
    return common_backend([describe("block", block)]).to_device(np.asarray(host))


def reshaped(array: DaskArray, shape: Shape) -> DaskArray:
    return _of_its_kind(array.reshape(shape), array)


def _of_its_kind(result: DaskArray, source: DaskArray) -> DaskArray:
    """Dask makes a result with no elements out of nothing, and so out of NumPy's arrays."""
    if result.size:
        return result
    meta = meta_like(source, result.ndim, result.dtype)
    empty = functools.partial(_empty_block, type(meta))
    return da.map_blocks(empty, chunks=result.chunks, dtype=result.dtype, meta=meta)


def _empty_block(kind: Callable[[Shape, DType], Array], block_info: BlockInfo) -> Array:
    return kind(block_info[None]["chunk-shape"], block_info[None]["dtype"])


def on_blocks(function: Callable[..., CallersArray], *arguments: DaskArray, samples: Array | None = None) -> DaskArray:
    """An elementwise function of arrays, which broadcast, and other arguments. It returns an array or a flat tuple.

    `samples` has the results' dtypes. By default they come from a call on empty arrays, which checks the rest.
    """
    arrays = [chunked(value) for value in arguments if is_chunked(value)]
    if samples is None:
        samples = function(*(np.empty(0, value.dtype) if is_chunked(value) else value for value in arguments))
    np.broadcast_shapes(*(sample_of(array).shape for array in arrays))
    rank = max(array.ndim for array in arrays)
    meta = meta_like(arrays[0], rank, (samples[0] if isinstance(samples, tuple) else samples).dtype)
    pairs: list[object] = []
    for value in arguments:
        pairs += (
            (arrays.pop(0), tuple(range(rank - value.ndim, rank))) if is_chunked(value) else (_Constant(value), None)
        )
    results = da.blockwise(_call, tuple(range(rank)), function, None, *pairs, meta=meta, token="cuops")
    return parts_of(results, [sample.dtype for sample in samples]) if isinstance(samples, tuple) else results


def parts_of(tuples: DaskArray, dtypes: Sequence[DType]) -> tuple[DaskArray, ...]:
    """Split an array whose chunks are really tuples of arrays. Each tuple is computed once."""
    return tuple(
        tuples.map_blocks(operator.itemgetter(index), meta=meta_like(tuples, tuples.ndim, dtype))
        for index, dtype in enumerate(dtypes)
    )


class _Constant:
    """The wrapper keeps Dask from reading a string as a key, or a dtype as an array."""

    def __init__(self, value: object) -> None:
        self.value = value


def _call(function: Callable[..., object], *arguments: object) -> object:
    # Dask hands over a NumPy scalar for a 0-d chunk, which cuops takes as it would the array.
    return function(*(argument.value if isinstance(argument, _Constant) else argument for argument in arguments))
