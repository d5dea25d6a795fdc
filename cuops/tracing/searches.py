"""Twins of the functions that search a sorted table. They are maps that read it by address, and so fuse."""

import math
from collections.abc import Callable

from cuops import dtypes
from cuops.backends import CallersArray
from cuops.dtypes import C_NAMES, FLOAT32, FLOAT64, INT64
from cuops.functions import comparison, copies, indexing, reductions, selection
from cuops.graph.nodes import Addresses, Formula, Input
from cuops.kernels import Functor, functors
from cuops.layout import Layout
from cuops.primitives.indexing import record_check, record_order_check
from cuops.runtime import options
from cuops.tracing import views
from cuops.tracing.arrays import Traced, as_array, as_scalar, new_array
from cuops.tracing.assignment import as_assigned
from cuops.tracing.symbols import Symbol

_HEADERS = ("functors/search.cuh",)
_FLOAT_BITS = Functor("FloatBits", _HEADERS)


def _operands(name: str, *given: object) -> list[Traced]:
    """Return the keys, and the tables that follow them, as arrays."""
    trace = next(value.trace for value in given if isinstance(value, Symbol))
    if not all(isinstance(value, Traced) for value in given):
        trace.leave_to_library("an operand is no array")
    keys, *tables = (as_array(trace, value) for value in given)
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
        record_order_check(trace.graph, tables[0].read())
    return [keys, *tables]


def _positions(table: Traced, keys: Traced, *, right: bool) -> Traced:
    """Return how many entries are below each key, or with `right` not above it, in C order."""
    trace, graph, shape = table.trace, table.trace.graph, keys._shape
    trace.note_line()
    dense = Layout.dense(shape, INT64.itemsize)
    if not (table.size and keys.size):
        return new_array(trace, graph.copy(graph.literal(0, INT64), layout=dense))
    common, bits = dtypes.computed(dtypes.common([table.dtype, keys.dtype], None)[0]), keys.read()
    if common.kind == "f":
        bits = graph.map(Formula(_FLOAT_BITS, (common,), INT64), [bits], shape)
    key_type = C_NAMES[common if common.kind == "f" or common == dtypes.UINT64 else INT64]
    array = graph.in_memory(table.read())
    (count,), (stride,), offset = array.layout
    phase = array.base.buffer.value.phase if isinstance(array.base.buffer, Input) else 0
    arguments = (
        C_NAMES[array.dtype],
        math.gcd(array.dtype.itemsize, phase + offset, stride),
        key_type,
        str(right).lower(),
    )
    search = Functor(f"Search<{', '.join(map(str, arguments))}>", _HEADERS, "heavy", library_dtypes=INT64.char)
    first = graph.add(Addresses(array.base, array.dtype, Layout(shape, (0,) * len(shape), offset), array.layout))
    operands = [first, graph.passed(count, INT64), graph.passed(stride, INT64), bits]
    return new_array(trace, graph.copy(graph.map(Formula(search, (INT64,) * 4, INT64), operands, shape), layout=dense))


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
        record_check(trace.graph, reductions.any(rising[1:] < rising[:-1]).read(), "digitize: bins must rise or fall")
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
    # CuPy rounds the rise, and the values beyond the ends, to the dtype of `fp`.
    stored = FLOAT64 if trace.has_scalars or values.dtype != FLOAT32 else FLOAT32
    x = copies.astype(keys, FLOAT64)
    count = _positions(knots, x if trace.has_scalars else keys, right=True)
    before = selection.clip(count - 1, 0, _passed(knots, max(knots.size - 2, 0)))
    x0, x1, y0, y1 = (
        copies.astype(indexing.take(table[min(step, knots.size - 1) :], before, check=False), dtype)
        for table, dtype in ((knots, FLOAT64), (values, stored))
        for step in (0, 1)
    )
    slope = (y1 - y0) / (x1 - x0)
    result = _multiply_add(slope, x - x0, y0)
    from_the_right = _multiply_add(slope, x - x1, y1)
    from_the_right = selection.where(comparison.isnan(from_the_right) & (y0 == y1), y0, from_the_right)
    result = selection.where(x == x0, y0, selection.where(comparison.isnan(result), from_the_right, result))
    below, above = (y if end is None else as_assigned(trace, end, stored) for y, end in ((y0, left), (y1, right)))
    result = selection.where(count == _passed(knots, knots.size), selection.where(x == x1, y1, above), result)
    result = selection.where(comparison.isnan(x), x, selection.where(count == 0, below, result))
    return as_scalar(result.copied(in_c_order=True))


def _passed(like: Traced, number: int) -> Traced:
    """A table of another length then needs no other kernel."""
    graph = like.trace.graph
    return new_array(like.trace, graph.copy(graph.passed(number, INT64)))


def _multiply_add(a: Traced, b: Traced, c: Traced) -> CallersArray:
    """CuPy's compiler rounds it once."""
    trace = a.trace
    if trace.has_scalars:
        return a * b + c
    return new_array(
        trace, trace.graph.apply(Functor("AddScaled", functors.ADD.headers), FLOAT64, c.read(), a.read(), b.read())
    )


# By name: the twin, how many of its arguments are operands, and the library's passes. A search is worth several.
SEARCHES: dict[str, tuple[Callable[..., CallersArray], int, int]] = {
    "searchsorted": (_searchsorted, 2, 4),
    "digitize": (_digitize, 1, 4),
    "interp": (_interp, 1, 4),
}
