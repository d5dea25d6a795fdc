"""cuops' functions on Dask arrays. They only add tasks to the graph, and chunks stay on the workers."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from cuops.dask import fused, losses, reductions, rows, transfer
from cuops.dask.blocks import is_on_gpu, on_blocks, sample_of
from cuops.dtypes import BFLOAT16
from cuops.ops.base import StandIn
from cuops.ops.map import MapOp
from cuops.ops.program_op import ProgramOp
from cuops.primitives import norms, vectors
from cuops.primitives.reduction import ReduceOperation
from cuops.runtime.foreign import LazyArray, mapped_in_tuples
from cuops.runtime.trees import leaves_of
from cuops.tracing.fused import FlatCall, Fused

# By operation: from its op, the Dask arrays, its options, and its result on samples of them, to the lazy result.
_RULES = {**rows.RULES, **losses.RULES}
# These are laid out from their graphs, as fused functions are.
_TRACED = {
    *(norms.LAYER_NORM, norms.RMS_NORM, norms.LAYER_NORM_BACKWARD, norms.RMS_NORM_BACKWARD),
    *(norms.SOFTMAX_BACKWARD, norms.LOG_SOFTMAX_BACKWARD),
    *(vectors.COUNT_NONZERO, vectors.VECTOR_NORM, vectors.VECDOT),
}


class Lazy(StandIn, LazyArray):
    """A Dask array on its way through a function, which takes over the op that the function ends in."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def run_map(self, op: MapOp, inputs: tuple[Any, ...], out: Any, where: Any, dtype: Any, casting: Any) -> Any:
        _refuse_out(op.name, out)
        return on_blocks(_run_map, op, dtype, casting, *mapped_in_tuples(_unwrapped, (where, *inputs)))

    def run_program(self, op: ProgramOp, inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
        _refuse_out(op.name, out)
        rule = reductions.of_a_call if isinstance(op.operation, ReduceOperation) else _RULES.get(op.operation)
        inputs = mapped_in_tuples(_unwrapped, inputs)
        if op.operation is vectors.VECDOT:
            # A graph cannot be laid out with a transpose in it, so Dask moves the axis, once the call is checked.
            op.sample_results(tuple(map(sample_of, inputs)), options)
            inputs, options = tuple(np.moveaxis(array, options[0], -1) for array in inputs), (-1,)
        if op.operation in _TRACED:
            return _as_fused(op, options)(*inputs)
        if rule is None:
            raise TypeError(f"{op.name} does not take Dask arrays")
        if any(extent != extent for array in inputs for extent in getattr(array, "shape", ())):
            raise ValueError(f"{op.name} needs the sizes of the chunks; call compute_chunk_sizes() first")
        return rule(op, inputs, options, op.sample_results(tuple(map(sample_of, inputs)), options))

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


def _as_fused(op: ProgramOp, options: tuple[Any, ...]) -> Fused[..., Any]:
    return Fused(lambda *inputs: op.run(inputs, options), op.name)


def _run_map(op: MapOp, dtype: Any, casting: Any, where: Any, *inputs: Any) -> Any:
    return op.run(inputs, None, where, dtype, casting)


def _wrapped(value: Any) -> Any:
    return Lazy(value) if isinstance(value, da.Array) else value


def _unwrapped(value: Any) -> Any:
    return value.array if isinstance(value, Lazy) else value


def _refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise TypeError(f"{name}: a call on Dask arrays is lazy, so it cannot write to an array; use its result")
