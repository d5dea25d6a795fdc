"""Reading and adding by index, as nodes."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes
from cuops.backends import Backend
from cuops.compiler.arithmetic import ADD, MULTIPLY
from cuops.compiler.graph import (
    Addresses,
    Call,
    Check,
    Formula,
    Graph,
    Input,
    Literal,
    Map,
    Node,
    Number,
    Reduce,
    Result,
    Scatter,
)
from cuops.compiler.lower.indices import complain_of_indices
from cuops.compiler.lower.reduce import add_check
from cuops.compiler.lower.sorting import add_sorted_ids, word_for_ids
from cuops.compiler.program import Program
from cuops.dtypes import BOOL, C_NAMES, INT64
from cuops.kernels import Functor
from cuops.kernels.reducer import MAXIMUM_OF
from cuops.layout import Layout, Shape
from cuops.runtime.arguments import Value

_HEADERS = ("functors/gather.cuh",)
FROM_END, _OFFSET_OF = Functor("FromEnd", _HEADERS), Functor("OffsetOf", _HEADERS)
_IS_OUTSIDE = Functor("IsOutside", ("functors/reduce.cuh",))
_DIFFERS = Formula(Functor("NotEqual", ("functors/comparison.cuh",)), (INT64, INT64), BOOL)
# A map of more arrays is stored and then read by index, as each of them would take a scattered read.
_MOST_FETCHES, _MOST_DEPTH = 4, 32


def placed(graph: Graph, node: Node, axes: Sequence[int], rank: int) -> Node:
    """A view with `rank` axes, among which the node's own are these."""
    own = dict(zip(axes, zip(node.shape, node.layout.strides, strict=True), strict=True))
    shape, strides = zip(*(own.get(axis, (1, 0)) for axis in range(rank)), strict=True) if rank else ((), ())
    return graph.view(node.base, node.dtype, Layout(shape, strides, node.layout.offset))


def gather(graph: Graph, source: Node, indices: Mapping[int, Node], kept: Mapping[int, int], shape: Shape) -> Node:
    """By the source's axes: `indices` has nodes that broadcast to `shape`, and `kept` the others' places in that.

    An index outside its axis counts as 0.
    """
    place = Layout.dense(shape, source.dtype.itemsize)
    if not (source.size and math.prod(shape)):
        return graph.copy(graph.literal(0, source.dtype), place=place)

    def fetched(node: Node, fetches: int, depth: int) -> Node:
        """Only the elements that are wanted of a map are computed."""
        if isinstance(node.base, Number | Literal):
            return node
        arrays = [own for own in node.operands if not isinstance(own.base, Number | Literal)]
        is_small = 0 < len(arrays) <= fetches and depth > 0 and not any(isinstance(own, Addresses) for own in arrays)
        is_cheap = isinstance(node, Map) and node.formula.functor.cost == "light" and len(arrays) == 1
        pays = is_small and (is_cheap or node.size >= math.prod(shape))
        # What was recorded before a write can no longer be computed after it.
        if isinstance(node, Map) and pays and node.serial > graph.last_write:
            operands = [fetched(own, fetches // len(arrays), depth - 1) for own in node.operands]
            return graph.map(node.formula, operands, shape)
        return _fetched(graph, graph.in_memory(node), source.shape, indices, kept, shape, node.dtype)

    return graph.copy(fetched(source, _MOST_FETCHES, _MOST_DEPTH), place=place)


def _fetched(
    graph: Graph,
    array: Node,
    whole: Shape,
    indices: Mapping[int, Node],
    kept: Mapping[int, int],
    shape: Shape,
    dtype: dtypes.DType,
) -> Node:
    """`array` is in memory, and broadcasts to `whole`."""
    strides = array.layout.spread(len(whole))
    along = {place: strides[axis] for axis, place in kept.items()}
    first = Layout(shape, tuple(along.get(axis, 0) for axis in range(len(shape))), array.layout.offset)
    offsets = [
        graph.apply(_OFFSET_OF, INT64, own, graph.passed(whole[axis], INT64), graph.passed(strides[axis], INT64))
        for axis, own in indices.items()
    ]
    phase = array.base.buffer.value.phase if isinstance(array.base.buffer, Input) else 0
    alignment = math.gcd(array.dtype.itemsize, phase + first.offset, *strides)
    fetch = Functor(f"Fetch<{C_NAMES[array.dtype]}, {alignment}>", _HEADERS, "medium")
    addresses = graph.node(Addresses, array.base, array.dtype, first, array.layout)
    offset = functools.reduce(functools.partial(graph.apply, ADD.functor, INT64), offsets)
    return graph.map(Formula(fetch, (INT64, INT64), dtype), [addresses, offset], shape)


def scatter_add(graph: Graph, target: Node, axis: int, indices: Node, values: Node) -> Node:
    """Return the next version of the target's buffer, which is in memory. An index outside the axis adds nothing.

    `values` broadcasts to the target's shape, with that of the indices in place of `axis`.
    """
    rows, shape = target.shape[axis], (*target.shape[:axis], *indices.shape, *target.shape[axis + 1 :])
    if not (target.size and indices.size):
        return target.base
    word, is_by_row = word_for_ids(indices.size, rows), rows <= indices.size

    def lower(program: Program, operands: Sequence[Value]) -> Sequence[Value]:
        return add_sorted_ids(program, program.merged(operands[0], len(indices.shape)), rows, is_by_row=is_by_row)

    sort = Call(lower, (graph.in_memory(indices),))
    lengths = (indices.size, rows + 1) if is_by_row else (indices.size,) * 3
    lists = [Result(sort, number, word, Layout.dense((own,), word.itemsize)) for number, own in enumerate(lengths)]
    terms = graph.copy(
        values, dtypes.computed(target.dtype), Layout.dense(shape, dtypes.computed(target.dtype).itemsize)
    )
    graph.count_step()
    scatter = Scatter(target, axis, terms, lists)
    graph.last_write = scatter.serial
    return scatter


def is_outside(graph: Graph, indices: Node, lowest: int, count: int) -> Node:
    bounds = graph.passed(0 if indices.dtype.kind == "u" else lowest, INT64), graph.passed(count - 1, INT64)
    return graph.map(Formula(_IS_OUTSIDE, (INT64,) * 3, BOOL), [indices, *bounds], indices.shape)


def record_index_check(
    graph: Graph, name: str, indices: Node, count: int, counted: str, *, lowest: int = 0, spared: int | None = None
) -> None:
    """Stop the call before any later write, unless each index is from `lowest` to below `count`, or is `spared`."""
    if not indices.size:
        return
    indices = graph.in_memory(indices)
    is_bad = is_outside(graph, indices, lowest, count)
    if spared is not None:
        differs = graph.map(_DIFFERS, [indices, graph.passed(spared, INT64)], indices.shape)
        is_bad = graph.apply(MULTIPLY.functor, BOOL, is_bad, differs)

    def complain(backend: Backend, arguments: Sequence[Any]) -> None:
        host = backend.to_host(arguments[0])
        complain_of_indices(name, host, ((host < lowest) | (host >= count)) & (host != spared), count, counted)

    def lower(program: Program, operands: Sequence[Value]) -> Sequence[Value]:
        add_check(program, operands[0], complain, operands[1:])
        return ()

    is_any_bad = graph.node(Reduce, is_bad, MAXIMUM_OF.of(BOOL), tuple(range(len(indices.shape))), 1, BOOL)
    graph.checks.append(Check(lower, (is_any_bad, indices)))
