"""cuops' functions on Dask arrays. They only add tasks to the graph, and chunks stay on the workers."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from cuops.backends import Array
from cuops.dask import fused, losses, reductions, rows, transfer
from cuops.dask.blocks import Rule, is_on_gpu, on_blocks, sample_of
from cuops.dtypes import BFLOAT16
from cuops.primitives import vectors
from cuops.primitives.composition import Composed
from cuops.primitives.elementwise import Elementwise
from cuops.primitives.primitive import AnyPrimitive, Kind, Options, Primitive, StandIn
from cuops.primitives.reduction import Reduction
from cuops.runtime.foreign import LazyArray, mapped_in_tuples
from cuops.runtime.trees import leaves_of
from cuops.tracing.fused import FlatCall, Fused

# The primitives that Dask takes in a way of their own. Any other is a map, a tree, or is laid out from its graph.
_RULES: dict[AnyPrimitive, Rule] = {**rows.RULES, **losses.RULES}


class Lazy(StandIn, LazyArray):
    """A Dask array on its way through a function, which takes over the primitive that the function ends in."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def bind(self, primitive: Primitive[Options], options: Options, operands: Sequence[Array], out: Array) -> Array:
        if out is not None:
            raise TypeError(
                f"{primitive.name}: a call on Dask arrays is lazy, so it cannot write to an array; use its result"
            )
        inputs = mapped_in_tuples(_unwrapped, tuple(operands))
        if isinstance(primitive, Elementwise):
            return on_blocks(_called, primitive, options, *inputs)
        rule: Rule | None = reductions.of_a_call if isinstance(primitive, Reduction) else _RULES.get(primitive)
        if rule is None:
            return _from_its_graph(primitive, options, inputs)
        if any(extent != extent for array in inputs for extent in getattr(array, "shape", ())):
            raise ValueError(f"{primitive.name} needs the sizes of the chunks; call compute_chunk_sizes() first")
        return rule(primitive, options, inputs, primitive.sample_results(options, [*map(sample_of, inputs)]))

    def __getitem__(self, index: tuple[Any, ...]) -> "Lazy":
        return Lazy(self.array[index])


def run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    results = _lay_out(function, args, kwargs)
    arrays = (value for value in leaves_of((results, args, kwargs)) if isinstance(value, da.Array))
    if any(array.dtype == BFLOAT16 and is_on_gpu(array) for array in arrays):
        transfer.teach_cluster()
    return results


def _lay_out(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, FlatCall):
        return fused.run(function, mapped_in_tuples(_unwrapped, args))
    return mapped_in_tuples(
        _unwrapped,
        function(
            *mapped_in_tuples(_wrapped, args), **{name: mapped_in_tuples(_wrapped, own) for name, own in kwargs.items()}
        ),
    )


def _from_its_graph(primitive: AnyPrimitive, options: Any, inputs: tuple[Array, ...]) -> Array:
    if not isinstance(primitive, Composed) or primitive.kind not in (Kind.REDUCTION, Kind.ROWS):
        raise TypeError(f"{primitive.name} does not take Dask arrays")
    if primitive is vectors.VECDOT:
        # A graph cannot be laid out with a transpose in it, so Dask moves the axis, once the call is checked.
        primitive.sample_results(options, [*map(sample_of, inputs)])
        inputs, options = tuple(np.moveaxis(array, options.axis, -1) for array in inputs), vectors.VecdotOptions(-1)
    return Fused(lambda *operands: primitive.call(options, *operands), primitive.name)(*inputs)


def _called(primitive: Primitive[Options], options: Options, *operands: Array) -> Array:
    return primitive.call(options, *operands)


def _wrapped(value: Any) -> Any:
    return Lazy(value) if isinstance(value, da.Array) else value


def _unwrapped(value: Any) -> Any:
    return value.array if isinstance(value, Lazy) else value
