"""Passes for reductions whose operands no kernel reads well."""

import functools
from collections.abc import Sequence

from cuops import dtypes
from cuops.graph.builder import Graph
from cuops.graph.nodes import Input, Map, Node, Reduce, Update, ViewNode, order_of
from cuops.graph.passes.rewriting import Rewrite
from cuops.kernels import functors
from cuops.kernels.reducer import MAXIMUM_OF, MEAN_OF, MINIMUM_OF, SUM_OF, Reducer
from cuops.layout import Layout

# By a reducer whose results can be reduced again, the one that makes those partial results.
_OF_RUNS = {SUM_OF: SUM_OF, MEAN_OF: SUM_OF, MAXIMUM_OF: MAXIMUM_OF, MINIMUM_OF: MINIMUM_OF}
# Below these, one more launch or one result for each run costs more than narrow lines do.
_LEAST_TO_SPLIT, _LEAST_RUN = 1 << 14, 32
# A launch costs a CPU far less, and a narrow line more.
_LEAST_TO_SPLIT_ON_CPU = 1 << 10
# By a reducer, the map that takes in one more term.
_STEPS = {SUM_OF: functors.ADD, MEAN_OF: functors.ADD, MAXIMUM_OF: functors.MAXIMUM, MINIMUM_OF: functors.MINIMUM}
# A lattice has up to 27 velocities. Each plane is one more array that a kernel reads, which only a large one repays.
_MOST_PLANES, _LEAST_PLANE = 27, 256
# The channels of a colour, or the components of a vector.
_MOST_CHANNELS = 4


def reducing(
    graph: Graph, node: Node, terms: Node, reducer: Reducer | None = None, divisor: float | None = None
) -> Node:
    """The reduction `node`, but of other terms, and perhaps by another reducer."""
    assert isinstance(node, Reduce)
    changed = node.with_operands(terms)
    changed.reducer, changed.divisor = reducer or node.reducer, node.divisor if divisor is None else divisor
    return graph.add(changed)


def unroll_sums_of_planes(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """A short reduction becomes maps, to which stores can be forwarded, or which join the maps that use it."""

    def as_maps(graph: Graph, node: Node) -> Node:
        assert isinstance(node, Reduce)
        (terms,), (axis,), template = node.operands, node.axes, node.reducer.template
        strides, offset = terms.layout.spread(len(terms.shape)), terms.layout.offset
        layouts = (Layout(node.shape, strides, offset + n * strides[axis]).over(node.shape) for n in range(node.length))
        planes = [graph.view(terms.base, terms.dtype, layout) for layout in layouts]
        # A sum starts from 0, and so is never -0.
        start = [graph.literal(0, node.dtype)] if _STEPS[template] == functors.ADD else []
        result = functools.reduce(functools.partial(graph.apply, _STEPS[template], node.dtype), [*start, *planes])
        if template == MEAN_OF:
            result = graph.apply(functors.DIVIDE, node.dtype, result, graph.literal(node.divisor, node.dtype))
        return graph.copy(result, layout=node.layout)

    updated, stored = {node.buffer for node in nodes if isinstance(node, Update)}, set[Node]()
    for node in nodes if updated else ():
        if node.buffer in updated or (isinstance(node, Map | ViewNode) and not stored.isdisjoint(node.operands)):
            stored.add(node)
    # A row kernel serves a map that goes over the rows again, if each row lies side by side.
    used: dict[Node, bool] = {}
    for node in nodes:
        for operand in (
            operand.base for operand in node.operands if isinstance(node, Map) and not node.formula.is_copy
        ):
            if isinstance(operand, Reduce) and 1 < operand.length <= _MOST_CHANNELS:
                used[operand] = used.get(operand, True) and (_is_of_planes(operand) or node.size == operand.size)
    reductions = [node for node in nodes if isinstance(node, Reduce)]
    chosen = {
        node
        for node in reductions
        if (node.operands[0] in stored or used.get(node)) and node.reducer.template in _STEPS
        if len(node.axes) == 1 and 1 < node.length <= _MOST_PLANES and node.size >= _LEAST_PLANE
        if node.dtype == node.operands[0].dtype == node.reducer.dtype and node.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    }
    # So does one that goes over the same rows anyway, as for the maximum of a softmax.
    in_row_kernels = {
        (node.operands[0].shape, node.axes) for node in reductions if node not in chosen and not _is_of_planes(node)
    }
    return {
        node: as_maps
        for node in reductions
        if node in chosen and (node.operands[0] in stored or (node.operands[0].shape, node.axes) not in in_row_kernels)
    }


def _is_of_planes(node: Reduce) -> bool:
    (terms,) = node.operands
    return bool(terms.shape) and order_of([terms], len(terms.shape))[-1] not in node.axes


def fill_empty_reductions(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """No kernel may touch an array that has no elements, so a constant takes its place."""

    def of_a_constant(graph: Graph, node: Node) -> Node:
        (terms,) = node.operands
        zeros = graph.copy(graph.literal(0, terms.dtype), layout=Layout.dense(terms.shape, terms.dtype.itemsize))
        return reducing(graph, node, zeros)

    return {node: of_a_constant for node in nodes if isinstance(node, Reduce) and not node.operands[0].size}


def split_ragged_reductions(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """A long reduction may run on across gaps, as over a stencil's inner points.

    Its lines could then be no wider than a divisor of the fastest axis, so that axis is reduced first, by itself.
    """

    def by_runs(reducer: Reducer, axis: int, graph: Graph, node: Node) -> Node:
        return reducing(graph, node, graph.add(Reduce(node.operands[0], reducer, (axis,), reducer.dtype)))

    is_on_gpu = any(isinstance(node, Input) and node.value.gpu is not None for node in nodes)
    least = _LEAST_TO_SPLIT if is_on_gpu else _LEAST_TO_SPLIT_ON_CPU
    return {
        node: functools.partial(by_runs, _OF_RUNS[node.reducer.template].of(node.reducer.dtype), axis)
        for node in nodes
        if isinstance(node, Reduce) and node.reducer.template in _OF_RUNS and node.operands[0].size >= least
        if (axis := _ragged_axis(node.operands[0], node.axes)) is not None
    }


def _ragged_axis(terms: Node, axes: tuple[int, ...]) -> int | None:
    varying = [axis for axis in order_of([terms], len(terms.shape)) if terms.shape[axis] > 1]
    if len(varying) < 2 or not set(varying[-2:]) <= set(axes):
        return None
    outer, inner = varying[-2:]
    if terms.shape[inner] < _LEAST_RUN or terms.shape[inner] % 16 == 0:
        return None
    remaining, seen = [terms], {terms}
    while remaining:
        node = remaining.pop()
        strides = node.layout.spread(len(terms.shape))
        if strides[outer] != strides[inner] * terms.shape[inner]:
            return inner
        remaining += (found := set(node.operands if isinstance(node, Map) else ()) - seen)
        seen |= found
    return None
