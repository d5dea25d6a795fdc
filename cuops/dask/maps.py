"""Maps and fused functions on Dask arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuops import dtypes, layout
from cuops.dask.blocks import is_chunked, on_blocks, sample_of
from cuops.functions import copies, reductions
from cuops.functions.fusion import Fused
from cuops.functions.fusion.reduced import Reduced
from cuops.functions.fusion.symbols import Temporary
from cuops.ops.map import MapOp


def run_op(op: MapOp, dtype: Any, casting: Any, where: Any, *inputs: Any) -> Any:
    return op.run(inputs, None, where, dtype, casting)


def fused(function: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Each chunk runs the function up to its reductions, and those then run over the chunks."""
    values, closings = (*args, *kwargs.values()), list[Any]()
    noting = Fused(functools.partial(_up_to_reductions, function, tuple(kwargs), closings.append), function.name)
    whole = noting.traced(*map(_untouched_sample_of, values))
    found, shapes = closings.copy(), {own[1] for own in closings}
    empty = noting.traced(*(np.empty((0,) * own.ndim, own.dtype) if is_chunked(own) else own for own in values))
    shapes.add(np.broadcast_shapes(*(sample_of(own).shape for own in values if is_chunked(own))))
    if whole.formula() is None or whole.formula() != empty.formula() or len(shapes) > 1:
        raise TypeError(
            f"{function.name} cannot run chunk by chunk: it writes to an argument, indexes one, uses a shape, "
            "or has a result of another shape than all its arguments"
        )
    samples = tuple(np.empty(0, own[2]) for own in found)
    results = on_blocks(
        Fused(functools.partial(_up_to_reductions, function, tuple(kwargs), None), function.name),
        *values,
        samples=samples,
    )
    finished = tuple(close(result) for (close, *_), result in zip(found, results, strict=True))
    return finished if found[0][3] else finished[0]


def _untouched_sample_of(value: Any) -> Any:
    """With strides that let a trace write to it. A trace reads no element, so none need exist."""
    if not is_chunked(value):
        return value
    sample = sample_of(value)
    return np.lib.stride_tricks.as_strided(sample, strides=layout.dense_strides(sample.shape, sample.itemsize))


def _up_to_reductions(
    function: Fused, keywords: tuple[str, ...], note: Callable[[Any], None] | None, *values: Any
) -> tuple[Any, ...]:
    """`note` gets, for each result: what finishes it, its shape and dtype until then, and whether it is in a tuple."""
    count = len(values) - len(keywords)
    returned = function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
    results = []
    for result in returned if isinstance(returned, tuple) else (returned,):
        close: Callable[[Any], Any] = _unchanged
        if isinstance(result, Reduced):
            close = functools.partial(_reduce, result.reduction.name, result.options, result.dtype)
            # A 16-bit intermediate is not rounded on its way into a reduction.
            result = copies.astype(Temporary(result.trace, result.node), dtypes.computed(result.node.dtype))
        if not hasattr(result, "read"):
            raise TypeError(f"{function.name} must return arrays to run on Dask arrays, which it cannot update")
        results.append(result)
        if note:
            note((close, result.shape, result.dtype, isinstance(returned, tuple)))
    return tuple(results)


def _unchanged(array: Any) -> Any:
    return array


def _reduce(name: str, options: tuple[Any, ...], dtype: Any, array: Any) -> Any:
    axis, working, keepdims, ddof = options
    given = {**({} if working is None else {"dtype": working}), **({"ddof": ddof} if ddof else {})}
    return copies.astype(getattr(reductions, name)(array, axis, keepdims=keepdims, **given), dtype, copy=False)
