"""A pass that lets a kernel which works along rows sum their columns too, so that they are read only once."""

import functools
import math
from collections.abc import Sequence

from cuops.graph.builder import Graph
from cuops.graph.nodes import Map, Node, PartialSums, Reduce, order_of
from cuops.graph.passes.reductions import reducing
from cuops.graph.passes.rewriting import Rewrite
from cuops.kernels.reducer import SUM_OF
from cuops.kernels.row_program import parts_for_sums
from cuops.layout import Shape


def sum_columns_with_rows(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """A sum over all rows becomes a few partial sums, and a small sum of those.

    It does so if the terms need a statistic of their row, as in the gradient of a norm's weight. The other such sums
    over that shape then come along, as the kernel runs anyway.
    """
    sums = {node: parts for node in nodes if isinstance(node, Reduce) and (parts := _parts_for(node))}
    # For each node, the shapes along whose rows it needs a reduction.
    row_shapes: dict[Node, frozenset[Shape]] = {}
    for node in nodes if sums else ():
        if isinstance(node, Reduce) and node.axes == (len(node.shape) - 1,):
            row_shapes[node] = frozenset([node.operands[0].shape])
        elif isinstance(node, Map):
            row_shapes[node] = frozenset[Shape]().union(*(row_shapes.get(one.base, ()) for one in node.operands))
    shapes = {terms.shape for node in sums for terms in node.operands if terms.shape in row_shapes.get(terms, ())}
    return {
        node: functools.partial(_in_parts, parts) for node, parts in sums.items() if node.operands[0].shape in shapes
    }


def _parts_for(node: Reduce) -> int | None:
    (terms,), last = node.operands, len(node.shape) - 1
    is_over_rows = last > 0 and node.axes == tuple(range(last)) and order_of([terms], last + 1)[-1] == last
    is_plain_sum = node.reducer == SUM_OF.of(terms.dtype) and terms.dtype.kind == "f"
    return (
        parts_for_sums(math.prod(terms.shape[:-1]), terms.shape[-1], terms.dtype)
        if is_over_rows and is_plain_sum
        else None
    )


def _in_parts(parts: int, graph: Graph, node: Node) -> Node:
    assert isinstance(node, Reduce)
    rank, partial_sums = len(node.shape), graph.add(PartialSums(node.operands[0], node.reducer, parts))
    return reducing(graph, node, graph.among_axes(partial_sums, (rank - 2, rank - 1), rank))
