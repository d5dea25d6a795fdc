"""Reading and adding by index, as nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from cuops import dtypes
from cuops.backends import Array, Backend, HostArray
from cuops.dtypes import BOOL, INT64
from cuops.graph.builder import Graph
from cuops.graph.expression import Expression
from cuops.graph.nodes import Check, Node, Scatter
from cuops.kernels import functors
from cuops.kernels.reducer import MAXIMUM_OF
from cuops.layout import Layout
from cuops.primitives.primitive import Handwritten, Options
from cuops.problems.indices import complain_of_indices
from cuops.problems.program import Program
from cuops.problems.reduce import add_check
from cuops.problems.roles import ID_KERNELS
from cuops.problems.sorted_ids import add_sorted_ids
from cuops.runtime.arguments import Value
from cuops.runtime.steps import HostStep


class _SortedIdsOptions(NamedTuple):
    rows: int
    is_by_row: bool


class _CheckOptions(NamedTuple):
    name: str
    limit: int
    counted: str
    lowest: int
    spared: int | None

    def obstacle(self, indices: HostArray) -> str:
        """`jit` makes this test on the host, in place of the check. It spares no index."""
        return "" if indices.min() >= self.lowest and indices.max() < self.limit else "an index is out of range"


class _OrderOptions(NamedTuple):
    def obstacle(self, table: HostArray) -> str:
        return "" if (table[:-1] <= table[1:]).all() else "the table is not sorted, or has NaN"


def _sort_ids(program: Program, chosen: _SortedIdsOptions, ids: Value) -> None:
    flat = program.merged(ids, len(ids.shape))
    program.results = tuple(add_sorted_ids(program, flat, chosen.rows, is_by_row=chosen.is_by_row))


def _check(program: Program, chosen: _CheckOptions, is_any_bad: Value, indices: Value) -> None:
    name, limit, counted, lowest, spared = chosen

    def complain(backend: Backend, arguments: Sequence[Array]) -> None:
        host = backend.to_host(arguments[0])
        complain_of_indices(name, host, ((host < lowest) | (host >= limit)) & (host != spared), limit, counted)

    add_check(program, is_any_bad, complain, [indices])


def _fail(program: Program, chosen: tuple[str], is_bad: Value) -> None:
    def complain(backend: Backend, arguments: Sequence[Array]) -> None:
        raise ValueError(*chosen)

    add_check(program, is_bad, complain, [])


def _check_order(program: Program, chosen: _OrderOptions, table: Value) -> None:
    def check(backend: Backend, array: Array) -> None:
        if obstacle := chosen.obstacle(backend.to_host(array)):
            raise ValueError(obstacle)

    program.steps.append(HostStep("a check of a table's order", check, (table,)))


_FAIL, _CHECK_ORDER = Handwritten("check", ("is_bad",), _fail), Handwritten("check_order", ("table",), _check_order)
_SORT_IDS = Handwritten("sort_ids", ("ids",), _sort_ids, kernels=ID_KERNELS)
_CHECK = Handwritten("check_indices", ("is_any_bad", "indices"), _check)


def sorted_ids(graph: Graph, ids: Node, rows: int, *, is_by_row: bool) -> list[Node]:
    """The nodes of the lists that `add_sorted_ids` describes."""
    return _SORT_IDS.expand(graph, _SortedIdsOptions(rows, is_by_row), [graph.in_memory(ids)], None)


def scatter_add(graph: Graph, target: Node, axis: int, indices: Node, values: Node) -> Node:
    """Return the next version of the target's buffer, which is in memory. An index outside the axis adds nothing.

    `values` broadcasts to the target's shape, with that of the indices in place of `axis`.
    """
    rows, shape = target.shape[axis], (*target.shape[:axis], *indices.shape, *target.shape[axis + 1 :])
    if not (target.size and indices.size):
        return target.base
    lists = sorted_ids(graph, indices, rows, is_by_row=rows <= indices.size)
    terms = graph.copy(
        values, dtypes.computed(target.dtype), Layout.dense(shape, dtypes.computed(target.dtype).itemsize)
    )
    return graph.add(Scatter(target, axis, terms, lists))


def is_outside(indices: Expression, lowest: int, count: int) -> Expression:
    bounds = (_int64(indices, bound) for bound in (0 if indices.dtype.kind == "u" else lowest, count - 1))
    return indices.apply(functors.IS_OUTSIDE, *bounds, working=INT64, result=BOOL)


def _int64(beside: Expression, number: int) -> Expression:
    return beside.of(beside.graph.passed(number, INT64))


def record_index_check(
    indices: Expression, count: int, counted: str, *, lowest: int = 0, spared: int | None = None
) -> None:
    """Stop the call before any later write, unless each index is from `lowest` to below `count`, or is `spared`."""
    if not indices.node.size:
        return
    indices = indices.in_memory()
    is_bad = is_outside(indices, lowest, count)
    if spared is not None:
        is_bad *= indices.apply(functors.NOT_EQUAL, _int64(indices, spared), working=INT64, result=BOOL)
    is_any_bad = is_bad.reduced(MAXIMUM_OF, range(indices.rank))
    _record(_CHECK, _CheckOptions(indices.name, count, counted, lowest, spared), is_any_bad, indices)


def record_check(is_bad: Expression, message: str) -> None:
    """Stop the call with a ValueError before any later write, if this bool is true."""
    _record(_FAIL, (message,), is_bad.in_memory())


def record_order_check(table: Expression) -> None:
    """Stop the call before any later write, unless this vector is sorted and has no NaN."""
    _record(_CHECK_ORDER, _OrderOptions(), table.in_memory())


def _record(check: Handwritten[Options], options: Options, *operands: Expression) -> None:
    graph, nodes = operands[0].graph, [operand.node for operand in operands]
    graph.checks.append(graph.add(Check(check, options, check.described_nodes(nodes), (), nodes)))
