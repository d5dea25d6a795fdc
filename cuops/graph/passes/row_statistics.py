"""Passes that choose how a row's statistics are taken.

A row that fits on chip is cheap to go over twice, and each pass over it is simple. A longer one is read again each
time, so there a sum that depends on the row's maximum or mean is folded into one pass with that.
"""

import functools
from collections.abc import Sequence

from cuops import dtypes
from cuops.graph.builder import Graph
from cuops.graph.nodes import Map, Node, Reduce, Update, is_square, order_of
from cuops.graph.passes.reductions import reducing
from cuops.graph.passes.rewriting import Rewrite
from cuops.kernels import Functor, functors
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.kernels.row_program import fits_on_chip

_CENTRED = {reducers.VARIANCE_OF: reducers.CENTRED_VARIANCE_OF, reducers.DEVIATION_OF: reducers.CENTRED_DEVIATION_OF}


def centre_short_variances(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """The variance of a short row becomes a mean, and then a sum of squared gaps to it."""

    def centred(graph: Graph, node: Node) -> Node:
        assert isinstance(node, Reduce)
        (terms,), working = node.operands, node.reducer.dtype
        mean = graph.add(Reduce(terms, reducers.MEAN_OF.of(working), node.axes, node.dtype, divisor=node.length))
        gaps = graph.apply(functors.SUBTRACT, node.dtype, terms, mean)
        return reducing(graph, node, gaps, _CENTRED[node.reducer.template].of(working))

    return {
        node: centred
        for node in nodes
        if isinstance(node, Reduce) and node.reducer.template in _CENTRED and node.operands[0].dtype == node.dtype
        if _is_plain(node) and _is_short(node)
    }


def shift_long_rows_by_maximum(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """What is taken off a long row before its exponentials becomes the true maximum, which a sum can be folded into."""

    def maximum(graph: Graph, node: Node) -> Node:
        return reducing(graph, node, node.operands[0], reducers.MAXIMUM_OF.of(node.dtype))

    shifts = (node for node in nodes if isinstance(node, Reduce) and node.reducer.template == reducers.SHIFT_OF)
    return {node: maximum for node in shifts if not _is_short(node)}


def fold_long_rows(nodes: Sequence[Node]) -> dict[Node, Rewrite]:
    """A long row's sum of ``(x - mean(x)) ** 2`` or of ``exp(x - max(x))`` becomes one reduction of `x`."""

    def folded(reducer: Reducer, divisor: float, graph: Graph, node: Node) -> Node:
        return reducing(graph, node, node.operands[0].operands[0].operands[0], reducer, divisor)

    rewrites, last_write = dict[Node, Rewrite](), -1
    for node in nodes:
        if isinstance(node, Update):
            last_write = node.serial
        elif isinstance(node, Reduce) and (reducer := _folding_reducer(node, last_write)):
            divisor = node.divisor if node.reducer.template == reducers.MEAN_OF else 1
            rewrites[node] = functools.partial(folded, reducer.of(node.reducer.dtype), divisor)
    return rewrites


def _folding_reducer(node: Reduce, last_write: int) -> Reducer | None:
    (terms,), template = node.operands, node.reducer.template
    is_excess = template == reducers.EXCESS_OVER_ONE_OF
    if not (is_excess or template in (reducers.SUM_OF, reducers.MEAN_OF)) or not _is_plain(node) or _is_short(node):
        return None
    if _applies(terms, functors.EXP, functors.EXP_OF_GAP):
        centre, folding = reducers.MAXIMUM_OF, reducers.EXCESS_OF_EXP_OF if is_excess else reducers.SUM_OF_EXP_OF
    elif _is_squared(terms) and not is_excess:
        centre, folding = reducers.MEAN_OF, reducers.VARIANCE_OF
    else:
        return None
    return folding if _is_gap(terms.operands[0], centre.of(node.reducer.dtype), node.axes, last_write) else None


def _is_plain(node: Reduce) -> bool:
    """Whether it works on rows of several floats, in their own arithmetic."""
    (terms,), working = node.operands, node.reducer.dtype
    return working.kind == "f" and dtypes.computed(terms.dtype) == working and node.length > 1 and terms.size > 0


def _is_short(node: Reduce) -> bool:
    (terms,) = node.operands
    varying = [axis for axis in order_of([terms], len(terms.shape)) if terms.shape[axis] != 1]
    return not varying or fits_on_chip(node.length, node.reducer.dtype, is_along=varying[-1] in node.axes)


def _applies(node: Node, *choices: Functor) -> bool:
    """Whether it is a map of one of these functors, and casts nothing."""
    return isinstance(node, Map) and node.formula.functor in choices and node.operands[0].dtype == node.dtype


def _is_squared(node: Node) -> bool:
    is_product = _applies(node, functors.MULTIPLY, functors.SQUARE) and len(set(node.operands)) == 1
    return is_product or (_applies(node, functors.POWER) and is_square(node))


def _is_gap(node: Node, reducer: Reducer, axes: tuple[int, ...], last_write: int) -> bool:
    """Whether it is ``x - reducer(x)`` over these axes, and nothing was written since that reduction."""
    if not _applies(node, functors.SUBTRACT):
        return False
    row, taken_off = node.operands
    centre, rank = taken_off.base, len(row.shape)
    if not isinstance(centre, Reduce) or (centre.operands[0], centre.reducer, centre.axes) != (row, reducer, axes):
        return False
    is_aligned = len(taken_off.shape) <= rank and taken_off.layout.spread(rank) == centre.layout.spread(rank)
    return is_aligned and taken_off.layout.offset == 0 and centre.serial > last_write
