"""Reading and adding by index, as nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from cuops import dtypes
from cuops.backends import Backend
from cuops.dtypes import BOOL, INT64
from cuops.graph import functors
from cuops.graph.builder import Graph
from cuops.graph.nodes import (
    Call,
    Check,
    Formula,
    Gather,
    Node,
    Reduce,
    Result,
    Scatter,
)
from cuops.kernels import Functor
from cuops.kernels.reducer import MAXIMUM_OF
from cuops.layout import Layout, Shape
from cuops.problems.indices import complain_of_indices
from cuops.problems.program import Program
from cuops.problems.reduce import add_check
from cuops.problems.sorted_ids import add_sorted_ids, word_for_ids
from cuops.runtime.arguments import Value

_IS_OUTSIDE = Functor("IsOutside", ("functors/reduce.cuh",))
_DIFFERS = Formula(Functor("NotEqual", ("functors/comparison.cuh",)), (INT64, INT64), BOOL)


def gather(graph: Graph, source: Node, indices: Mapping[int, Node], kept: Mapping[int, int], shape: Shape) -> Node:
    """By the source's axes: `indices` has nodes that broadcast to `shape`, and `kept` the others' axes in that."""
    return graph.copy(graph.add(Gather(source, indices, kept, shape)))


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

    sort = graph.add(Call("sort", lower, [graph.in_memory(indices)]))
    lengths = (indices.size, rows + 1) if is_by_row else (indices.size,) * 3
    lists = [graph.add(Result(sort, n, word, Layout.dense((size,), word.itemsize))) for n, size in enumerate(lengths)]
    terms = graph.copy(
        values, dtypes.computed(target.dtype), Layout.dense(shape, dtypes.computed(target.dtype).itemsize)
    )
    return graph.add(Scatter(target, axis, terms, lists))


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
        is_bad = graph.apply(functors.MULTIPLY, BOOL, is_bad, differs)

    def complain(backend: Backend, arguments: Sequence[Any]) -> None:
        host = backend.to_host(arguments[0])
        complain_of_indices(name, host, ((host < lowest) | (host >= count)) & (host != spared), count, counted)

    def lower(program: Program, operands: Sequence[Value]) -> Sequence[Value]:
        add_check(program, operands[0], complain, operands[1:])
        return ()

    is_any_bad = graph.add(Reduce(is_bad, MAXIMUM_OF.of(BOOL), tuple(range(len(indices.shape))), BOOL))
    graph.checks.append(graph.add(Check("check", lower, [is_any_bad, indices])))
