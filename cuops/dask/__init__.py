"""cuops' functions on Dask arrays. They only add tasks to the graph, and chunks stay on the workers."""

from collections.abc import Callable

import dask.array as da
import numpy as np

from cuops.backends import Array
from cuops.dask import fused, losses, reductions, rows, transfer
from cuops.dask.blocks import Rule, is_on_gpu, on_blocks, refuse_out, require_sizes, sample_of
from cuops.dtypes import BFLOAT16
from cuops.primitives.composition import Composed
from cuops.primitives.elementwise import Elementwise
from cuops.primitives.primitive import AnyPrimitive, Kind, Options, WithOptions
from cuops.primitives.reduction import Reduction
from cuops.primitives.vectors import VecdotOptions
from cuops.runtime.trees import leaves_of
from cuops.tracing.fused import FlatCall, Fused

# The primitives that Dask takes in a way of their own. Any other is a map, a tree, or is laid out from its graph.
_RULES: dict[AnyPrimitive, Rule] = {**rows.RULES, **losses.RULES}


def run(function: Callable[..., object], args: tuple[Array, ...], kwargs: dict[str, Array]) -> object:
    if isinstance(function, FlatCall):
        results = fused.run(function, args)
    elif isinstance(function, WithOptions):
        results = _lay_out(function, args[:-1], args[-1])
    else:
        # A public function comes back here with the primitive that it ends in.
        results = function(*args, **kwargs)
    arrays = (value for value in leaves_of((results, args, kwargs)) if isinstance(value, da.Array))
    if any(array.dtype == BFLOAT16 and is_on_gpu(array) for array in arrays):
        transfer.teach_cluster()
    return results


def _lay_out(call: WithOptions[Options], inputs: tuple[Array, ...], out: object) -> object:
    primitive, options = call.primitive, call.options
    if out is not None:
        refuse_out(primitive.name)
    if isinstance(primitive, Elementwise):
        return on_blocks(call, *inputs)
    rule: Rule | None = reductions.of_a_call if isinstance(primitive, Reduction) else _RULES.get(primitive)
    if rule is None:
        return _from_its_graph(primitive, options, inputs)
    require_sizes(primitive.name, inputs)
    return rule(primitive, options, primitive.sample_results(options, [*map(sample_of, inputs)])[0].dtype, *inputs)


def _from_its_graph(primitive: AnyPrimitive, options: tuple[object, ...], inputs: tuple[Array, ...]) -> object:
    if not isinstance(primitive, Composed) or primitive.kind not in (Kind.REDUCTION, Kind.ROWS):
        raise TypeError(f"{primitive.name} does not take Dask arrays")
    if isinstance(options, VecdotOptions):
        # A graph cannot be laid out with a transpose in it, so Dask moves the axis, once the call is checked.
        primitive.sample_results(options, [*map(sample_of, inputs)])
        inputs, options = tuple(np.moveaxis(array, options.axis, -1) for array in inputs), VecdotOptions(-1)
    return Fused(lambda *operands: primitive.call(options, *operands), primitive.name)(*inputs)
