"""Choosing how a row's statistics are taken. Only the order of sums differs.

A row that fits on chip is cheap to go over twice, and each pass is simple. A longer one is read again for each
pass, so there a sum that depends on the row's maximum or mean is folded into one pass with it.
"""

import math

import numpy as np

from cuops import dtypes
from cuops.compiler.arithmetic import MULTIPLY, POWER, SUBTRACT
from cuops.compiler.graph import Graph, Literal, Map, Node, Reduce, order_of
from cuops.dtypes import DType
from cuops.kernels import Functor
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.kernels.row_program import fits_on_chip
from cuops.layout import Layout

EXP = Functor("Exp", ("functors/elementary.cuh",), "medium", library_dtypes="d")
EXP_OF_GAP = Functor("ExpOfGap", ("functors/reduce.cuh",), "medium", library_dtypes="d")
LOG1P = Functor("Log1p", ("functors/elementary.cuh",), "medium", library_dtypes="fd")
SQUARE = Functor("Square", ("functors/elementary.cuh",))
_CENTRED = {reducers.VARIANCE_OF: reducers.CENTRED_VARIANCE_OF, reducers.DEVIATION_OF: reducers.CENTRED_DEVIATION_OF}

# By a reducer whose results can be reduced again, the one that makes those partial results.
_OF_PARTS = {
    **{own: own for own in (reducers.SUM_OF, reducers.MAXIMUM_OF, reducers.MINIMUM_OF)},
    reducers.MEAN_OF: reducers.SUM_OF,
}
# Below these, one more launch or one result for each run costs more than narrow lines do.
_LEAST_TO_SPLIT, _LEAST_RUN = 1 << 14, 32


def reduced(graph: Graph, terms: Node, reducer: Reducer, axes: tuple[int, ...], divisor: float, dtype: DType) -> Node:
    length, working = math.prod(terms.shape[axis] for axis in axes), reducer.dtype
    template = reducer.template
    if not terms.size and graph.rewrites_rows:
        # No kernel may touch an array that has no elements.
        terms = graph.copy(graph.literal(0, terms.dtype), place=Layout.dense(terms.shape, terms.dtype.itemsize))
    elif graph.rewrites_rows and length > 1 and working.kind == "f":
        if _is_short(terms, axes, working):
            if template in _CENTRED and dtypes.computed(terms.dtype) == working and terms.dtype == dtype:
                mean = graph.node(Reduce, terms, reducers.MEAN_OF.of(working), axes, length, dtype)
                terms, reducer = graph.apply(SUBTRACT.functor, dtype, terms, mean), _CENTRED[template].of(working)
        elif dtypes.computed(terms.dtype) == working and template in (reducers.SUM_OF, reducers.MEAN_OF):
            divisor = divisor if template == reducers.MEAN_OF else 1
            if row := _row_of(graph, _squared(terms), reducers.MEAN_OF.of(working), axes):
                terms, reducer = row, reducers.VARIANCE_OF.of(working)
            elif row := _row_of(graph, _exponent(terms), reducers.MAXIMUM_OF.of(working), axes):
                terms, reducer = row, reducers.SUM_OF_EXP_OF.of(working)
    if graph.rewrites_rows and reducer.template in _OF_PARTS and (inner := _ragged_axis(terms, axes)) is not None:
        terms = graph.node(Reduce, terms, _OF_PARTS[reducer.template].of(working), (inner,), 1, working)
    return graph.node(Reduce, terms, reducer, axes, divisor, dtype)


def shift_for_exponentials(graph: Graph, x: Node, axes: tuple[int, ...]) -> Node:
    """The maximum. A long row's stays one that `reduced` can fold a sum into."""
    reducer = reducers.SHIFT_OF if graph.rewrites_rows and _is_short(x, axes, x.dtype) else reducers.MAXIMUM_OF
    return reduced(graph, x, reducer.of(x.dtype), axes, 1, x.dtype)


def excess_of_exponentials(graph: Graph, x: Node, gaps: Node, axes: tuple[int, ...]) -> Node:
    """``sum(exp(gaps)) - 1``, where the gaps are ``x - max(x)``. Terms that are tiny beside that 1 are kept."""
    dtype = gaps.dtype
    if graph.rewrites_rows and not _is_short(x, axes, dtype):
        return reduced(graph, x, reducers.EXCESS_OF_EXP_OF.of(dtype), axes, 1, dtype)
    return reduced(graph, graph.apply(EXP_OF_GAP, dtype, gaps), reducers.EXCESS_OVER_ONE_OF.of(dtype), axes, 1, dtype)


def _is_short(terms: Node, axes: tuple[int, ...], working: DType) -> bool:
    varying = [axis for axis in order_of([terms], len(terms.shape)) if terms.shape[axis] != 1]
    length = math.prod(terms.shape[axis] for axis in axes)
    return not varying or fits_on_chip(length, working, is_along=varying[-1] in axes)


def _ragged_axis(terms: Node, axes: tuple[int, ...]) -> int | None:
    """The fastest axis, if a long reduction runs on from it across gaps, as over a stencil's inner points.

    Lines could then be no wider than a divisor of its extent, so it is reduced first, by itself.
    """
    varying = [axis for axis in order_of([terms], len(terms.shape)) if terms.shape[axis] > 1]
    if len(varying) < 2 or not set(varying[-2:]) <= set(axes) or terms.size < _LEAST_TO_SPLIT:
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


def is_square(node: Node) -> bool:
    if not isinstance(node, Map) or node.formula.functor != POWER.functor:
        return False
    exponent = node.operands[1]
    return isinstance(exponent, Literal) and bool(np.frombuffer(exponent.stored, exponent.dtype) == 2)


def _operands_if(node: Node | None, *functors: Functor) -> tuple[Node, ...]:
    """Of a map that casts nothing."""
    if isinstance(node, Map) and node.formula.functor in functors and node.operands[0].dtype == node.dtype:
        return node.operands
    return ()


def _squared(node: Node) -> Node | None:
    operands = _operands_if(node, MULTIPLY.functor, SQUARE, POWER.functor)
    return operands[0] if operands and (is_square(node) or (len(set(operands)) == 1 and not _is_power(node))) else None


def _is_power(node: Node) -> bool:
    return bool(_operands_if(node, POWER.functor))


def _exponent(node: Node) -> Node | None:
    return next(iter(_operands_if(node, EXP, EXP_OF_GAP)), None)


def _row_of(graph: Graph, gap: Node | None, reducer: Reducer, axes: tuple[int, ...]) -> Node | None:
    """`x`, if the gap is ``x - reducer(x)`` over these axes, and nothing was written since."""
    if not (operands := _operands_if(gap, SUBTRACT.functor)):
        return None
    row, centre = operands[0], operands[1].base
    rank = len(row.shape)
    if not isinstance(centre, Reduce) or (centre.operands[0], centre.reducer, centre.axes) != (row, reducer, axes):
        return None
    is_aligned = len(operands[1].shape) <= rank and operands[1].layout.spread(rank) == centre.layout.spread(rank)
    return row if is_aligned and operands[1].layout.offset == 0 and centre.serial > graph.last_write else None
