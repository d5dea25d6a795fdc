"""Twins of the functions that search a sorted table. They are maps that read it by address, and so fuse."""

from collections.abc import Callable, Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import C_NAMES, FLOAT32, FLOAT64, INT64, DType
from cuops.functions import comparison, copies, reductions, selection
from cuops.graph.builder import Graph
from cuops.graph.nodes import Addresses, Formula, Input, Node
from cuops.kernels import Functor
from cuops.layout import Layout
from cuops.primitives.indexing import record_check, record_order_check
from cuops.runtime import options
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_arrays, as_scalar, new_array
from cuops.tracing.assignment import as_assigned

_HEADERS = ("functors/search.cuh",)


def _operands(name: str, *given: object) -> list[Traced]:
    """Return the keys, and the tables that follow them, as arrays."""
    keys, *tables = as_arrays(*given)
    trace = keys.trace
    if any(table.ndim != 1 or table._shape != tables[0]._shape for table in tables):
        raise ValueError(f"{name}: a table has one axis, of one length, not {[table._shape for table in tables]}")
    if any(array.dtype.kind == "c" for array in (keys, *tables)):
        trace.refuse(f"{name} of complex numbers cannot be fused", "call it outside")
    common, kinds = dtypes.common([keys.dtype, tables[0].dtype], None)[0], {keys.dtype.kind, tables[0].dtype.kind}
    if not trace.has_scalars and len(kinds) > 1 and (common.kind != "f" or common not in (keys.dtype, tables[0].dtype)):
        trace.leave_to_library("CuPy compares these dtypes as C++ does")
    if trace.has_scalars and trace.is_a_replay:
        if tables[0].size > keys.size:
            trace.leave_to_library("checking the table would take longer than searching it")
        # Each of NumPy's searches starts from the last one, which shows if the table is not sorted.
        record_order_check(tables[0].expression())
    return [keys, *tables]


def _searched(
    name: str, arguments: Sequence[object], tables: Sequence[Traced], keys: Traced, dtype: DType, result: DType
) -> Node:
    """Apply a functor that takes the tables' addresses, their length less their number, and each key as `dtype`."""
    graph, shape = keys.trace.graph, keys._shape
    keys.trace.note_line()
    arrays = [_without_gaps(graph, table.read()) for table in tables]
    starts = [
        graph.add(Addresses(one.base, one.dtype, Layout(shape, (0,) * len(shape), one.layout.offset), one.layout))
        for one in arrays
    ]
    spelled = ", ".join([*(C_NAMES[one.dtype] for one in arrays), *(str(one).lower() for one in arguments)])
    functor = Functor(f"{name}<{spelled}>", _HEADERS, "heavy", library_dtypes=result.char)
    operands = [*starts, graph.passed(arrays[0].size - len(tables), INT64)]
    return graph.map(Formula(functor, (*[INT64] * len(operands), dtype), result), [*operands, keys.read()], shape)


def _without_gaps(graph: Graph, table: Node) -> Node:
    """Return the vector in memory, with its elements aligned and side by side."""
    array = graph.in_memory(table)
    phase = array.base.buffer.value.phase if isinstance(array.base.buffer, Input) else 0
    is_plain = (
        array.layout.strides == (array.dtype.itemsize,) and not (phase + array.layout.offset) % array.dtype.itemsize
    )
    return array if is_plain else graph.fresh(array)


def _positions(table: Traced, keys: Traced, *, right: bool) -> Traced:
    """Return how many entries are below each key, or with `right` not above it, in C order."""
    graph, common = keys.trace.graph, dtypes.computed(dtypes.common([table.dtype, keys.dtype], None)[0])
    dtype = common if common.kind == "f" or common == dtypes.UINT64 else INT64
    node = graph.literal(0, INT64)
    if table.size and keys.size:
        node = _searched("Search", (C_NAMES[dtype], right), [table], keys, dtype, INT64)
    return new_array(keys.trace, graph.copy(node, layout=Layout.dense(keys._shape, INT64.itemsize)))


def _searchsorted(a: Traced, v: object, side: str = "left", sorter: Traced | None = None) -> CallersArray:
    if sorter is not None:
        a.trace.leave_to_library("it is given a sorter")
        a = a[sorter]
    keys, table = _operands("searchsorted", v, a)
    return as_scalar(_positions(table, keys, right=options.choice(side, ("left", "right"), "side") == "right"))


def _digitize(x: object, bins: Traced, right: bool = False) -> CallersArray:
    keys, table = _operands("digitize", x, bins)
    trace = table.trace
    if table.size < 2 or (trace.has_scalars and trace.is_a_replay):
        return as_scalar(_positions(table, keys, right=not right))
    rises = (table[0] <= table[-1]) | (comparison.isnan(table[-1]) > comparison.isnan(table[0]))
    rising = selection.where(rises, table, table[::-1])
    if trace.has_scalars:
        record_check(reductions.any(rising[1:] < rising[:-1]).expression(), "digitize: bins must rise or fall")
    positions = _positions(rising, keys, right=not right)
    return as_scalar(selection.where(rises, positions, table.size - positions))


def _interp(
    x: object, xp: Traced, fp: Traced, left: object = None, right: object = None, period: object = None
) -> CallersArray:
    keys, knots, values = _operands("interp", x, xp, fp)
    trace = keys.trace
    if period is not None:
        trace.refuse("interp with a period cannot be fused", "take x modulo the period, and extend the table")
    if not knots.size:
        raise ValueError("interp: the table is empty")
    is_cupys = values.dtype in (FLOAT32, FLOAT64) and views.is_in_c_order(keys._layout, keys.itemsize)
    if knots.size < 2 or not (trace.has_scalars or is_cupys):
        trace.leave_to_library("the library has its own rules for these arrays")
    if any(getattr(end, "ndim", 0) for end in (left, right)):
        raise ValueError("interp: left and right must be numbers")
    if knots.size > 1 and keys.size:
        node = _searched("Interpolate", [not trace.has_scalars], [knots, values], keys, FLOAT64, FLOAT64)
        result = new_array(trace, node)
    else:
        result = copies.astype(values[:1].reshape(()), FLOAT64).viewed(lambda one: np.broadcast_to(one, keys._shape))
    x = copies.astype(keys, FLOAT64)
    for end, is_beyond in ((left, x < knots[0, ...]), (right, x > knots[-1, ...])):
        if end is not None:
            # CuPy rounds it to the dtype of `fp`.
            stored = FLOAT32 if values.dtype == FLOAT32 and not trace.has_scalars else FLOAT64
            result = selection.where(is_beyond, as_assigned(trace, end, stored), result)
    return as_scalar(result.copied(in_c_order=True))


# By name: the twin, how many of its arguments are operands, and the library's passes. A search is worth several.
SEARCHES: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "searchsorted": (_searchsorted, 2, 4),
    "digitize": (_digitize, 1, 4),
    "interp": (_interp, 1, 4),
}
