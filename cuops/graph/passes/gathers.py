"""A pass that turns each gather into maps, which read at an offset from an address and so fuse like any others."""

import functools
import math
from collections.abc import Sequence

from cuops.dtypes import C_NAMES, INT64
from cuops.graph.builder import Graph
from cuops.graph.nodes import Addresses, Formula, Gather, Input, Literal, Map, Node, Parameter
from cuops.graph.passes.rewriting import Rewrite
from cuops.kernels import functors
from cuops.layout import Layout

# A map of more arrays is stored and then read by index, as each of them would take a scattered read.
_MOST_FETCHES, _MOST_DEPTH = 4, 32


def gathers_to_maps(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """Of a source that is a small map, only the elements that are wanted are computed."""
    return {node: _as_maps for node in nodes if isinstance(node, Gather)}


def _as_maps(graph: Graph, gather: Node) -> Node:
    assert isinstance(gather, Gather)

    def gathered(node: Node, fetches: int, depth: int) -> Node:
        if isinstance(node.base, Parameter | Literal):
            return node
        arrays = [operand for operand in node.operands if not isinstance(operand.base, Parameter | Literal)]
        is_small = 0 < len(arrays) <= fetches and depth > 0 and not any(isinstance(one, Addresses) for one in arrays)
        is_cheap = isinstance(node, Map) and node.formula.functor.cost == "light" and len(arrays) == 1
        # What was recorded before a write can no longer be computed after it.
        if (
            isinstance(node, Map)
            and is_small
            and (is_cheap or node.size >= gather.size)
            and node.serial > graph.last_write
        ):
            operands = [gathered(operand, fetches // len(arrays), depth - 1) for operand in node.operands]
            return graph.map(node.formula, operands, gather.shape)
        return _fetched(graph, gather, node)

    source = gather.operands[0]
    elements = (
        gathered(source, _MOST_FETCHES, _MOST_DEPTH) if source.size and gather.size else graph.literal(0, source.dtype)
    )
    return graph.copy(elements, layout=gather.layout)


def _fetched(graph: Graph, gather: Gather, node: Node) -> Node:
    """The gather's elements of a node that broadcasts to its source."""
    array, (source, *indices), shape = graph.in_memory(node), gather.operands, gather.shape
    strides = array.layout.spread(len(source.shape))
    along = {result_axis: strides[axis] for axis, result_axis in gather.kept}
    first = Layout(shape, tuple(along.get(axis, 0) for axis in range(len(shape))), array.layout.offset)
    offsets = [
        graph.apply(
            functors.OFFSET_OF,
            INT64,
            index,
            graph.passed(source.shape[axis], INT64),
            graph.passed(strides[axis], INT64),
        )
        for axis, index in zip(gather.indexed, indices, strict=True)
    ]
    phase = array.base.buffer.value.phase if isinstance(array.base.buffer, Input) else 0
    fetch = functors.fetch(C_NAMES[array.dtype], math.gcd(array.dtype.itemsize, phase + first.offset, *strides))
    addresses = graph.add(Addresses(array.base, array.dtype, first, array.layout))
    offset = functools.reduce(functools.partial(graph.apply, functors.ADD, INT64), offsets)
    return graph.map(Formula(fetch, (INT64, INT64), node.dtype), [addresses, offset], shape)
