"""Taking elements by index, and summing them by index."""

from collections.abc import Sequence
from typing import NamedTuple

from cuops import dtypes, layout
from cuops.dtypes import FLOAT64, INT64
from cuops.graph.expression import Expression
from cuops.kernels import functors
from cuops.kernels.gather import GatherProblem
from cuops.layout import Layout, Shape
from cuops.primitives import indexing
from cuops.primitives.composition import Composed, composed
from cuops.primitives.embedding import LOOKUP
from cuops.primitives.primitive import Kind
from cuops.problems import roles
from cuops.problems.indices import check_indices
from cuops.problems.program import Program
from cuops.problems.roles import GRAPH_KERNELS
from cuops.runtime import options
from cuops.runtime.arguments import Value

MODES = ("raise", "wrap", "clip")
# Shorter rows gain nothing from being copied in whole words.
_LEAST_ROW_BYTES = 16


class IndexOptions(NamedTuple):
    axis: int | None
    # One of NumPy's modes. To `index_add`, None means that a negative index is out of range.
    mode: str | None
    check: bool


class SegmentOptions(NamedTuple):
    num_segments: int
    check: bool


def within(indices: Expression, count: int, mode: object, check: object) -> Expression:
    """Bring the indices into range(count), by one of NumPy's modes."""
    mode, is_checked = options.choice(mode, MODES, "mode"), options.flag(check, "check")
    if is_checked and (mode == "raise" or not count):
        indexing.record_index_check(indices.require("iu"), count, "elements", lowest=-count)
    wide = indices.require("iu").to(INT64)
    if mode == "clip":
        return wide.apply(functors.CLIP, 0, wide.passed(count - 1))
    return wide.apply(functors.REMAINDER if mode == "wrap" else functors.FROM_END, wide.passed(count))


def _take(chosen: IndexOptions, x: Expression, indices: Expression) -> Expression:
    axis, mode, check = chosen
    x = x.flattened() if axis is None or not x.shape else x
    along, count = options.one_axis(0 if axis is None else axis, x.rank), indices.rank
    shape = (*x.shape[:along], *indices.shape, *x.shape[along + 1 :])
    positions = within(indices, x.shape[along], mode, check).among_axes(range(along, along + count), len(shape))
    kept = {other: other + (count - 1) * (other > along) for other in range(x.rank) if other != along}
    return x.gathered({along: positions}, kept, shape)


def _take_along_axis(chosen: IndexOptions, x: Expression, indices: Expression) -> Expression:
    axis, mode, check = chosen
    x = x.flattened() if axis is None else x
    if indices.rank != x.rank or not x.rank:
        raise ValueError(
            f"indices must have as many axes as x, at least 1, but the shapes are {indices.shape} and {x.shape}"
        )
    along = options.one_axis(0 if axis is None else axis, x.rank)
    others = tuple(1 if other == along else extent for other, extent in enumerate(x.shape))
    shape = layout.broadcast_shapes([("the other axes of x", others), ("indices", indices.shape)])
    kept = {other: other for other in range(x.rank) if other != along}
    return x.gathered({along: within(indices, x.shape[along], mode, check)}, kept, shape)


def subscript(x: Expression, indices: Sequence[Expression], start: int) -> Expression:
    """Index the first axes by arrays that are within them. Their axes go before the `start`th of the others."""
    common, others = layout.broadcast_shapes([("", index.shape) for index in indices]), x.shape[len(indices) :]
    shape, end = (*others[:start], *common, *others[start:]), start + len(common)
    positions = {axis: index.among_axes(range(end - index.rank, end), len(shape)) for axis, index in enumerate(indices)}
    return x.gathered(positions, {len(indices) + n: n + len(common) * (n >= start) for n in range(len(others))}, shape)


def flat_index(indices: Sequence[Expression], counts: Shape) -> Expression:
    """Return the C-order positions among `counts` of indices that are within those, along one axis."""
    flat = indices[0]
    for index, count in zip(indices[1:], counts[1:], strict=True):
        flat = flat * flat.passed(count) + index
    return flat.flattened()


def last_entries(ids: Expression, count: int) -> Expression:
    """Return for each number below `count` the last position at which `ids` has it, or -1."""
    graph = ids.graph
    positions, starts = indexing.sorted_ids(graph, ids.node, count, is_by_row=True)
    step = starts.dtype.itemsize
    begins, ends = (ids.of(graph.view(starts, starts.dtype, Layout((count,), (step,), at))) for at in (0, step))
    last = ids.of(positions).gathered({0: ends.to(INT64) - 1}, {}, (count,))
    return ends.exceeds(begins).choose(last.to(INT64), -1)


def _added_row_lookup(program: Program, chosen: IndexOptions, x: Value, indices: Value) -> bool:
    """Whole rows are copied by the kernel of embeddings, which is measurably faster."""
    axis, mode, check = chosen
    is_first_axis = axis is not None and len(x.shape) > 1 and options.one_axis(axis, len(x.shape)) == 0
    rows = x.merged(1, len(x.shape) - 1) if is_first_axis and x.size and indices.size and mode == "raise" else None
    is_contiguous = rows and rows.view.stride(1) == x.dtype.itemsize and indices.is_array and indices.dtype.kind in "iu"
    if not (rows and is_contiguous and rows.shape[1] * x.dtype.itemsize >= _LEAST_ROW_BYTES):
        return False
    shape = indices.shape + x.shape[1:]
    out, ids = program.destination(shape, x.dtype, range(len(shape))), program.merged(indices, len(indices.shape))
    check_indices(program, check, (indices, x.shape[0], "elements"), counts_from_end=indices.dtype.kind == "i")
    problem = GatherProblem(rows.view, ids.view, counts_from_end=True)
    program.add(roles.gather(problem, table=rows, ids=ids, out=out), main=True)
    return True


def _index_add(chosen: IndexOptions, x: Expression, indices: Expression, values: Expression) -> Expression:
    axis, mode, check = chosen
    if not x.shape:
        raise ValueError("x must be an array with an axis to index")
    along = options.one_axis(axis, x.rank)
    shape = (*x.shape[:along], *indices.require("iu").shape, *x.shape[along + 1 :])
    if values.rank > len(shape) or any(
        extent not in (1, n) for extent, n in zip(values.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"values has shape {values.shape}, which does not broadcast to {shape}")
    is_whole_number = not values.shape and values.dtype.kind in "iu" and x.dtype.kind in "iu"
    if not (is_whole_number or dtypes.can_cast(values.dtype, x.dtype, "same_kind")):
        raise TypeError(f"cannot add values of {values.dtype} to x of {x.dtype}")
    if mode is not None:
        indices = within(indices, x.shape[along], mode, check)
    elif options.flag(check, "check"):
        indexing.record_index_check(indices, x.shape[along], "rows")
    return x.of(indexing.scatter_add(x.graph, x.node, along, indices.node, values.node))


def _segment_sum(chosen: SegmentOptions, values: Expression, ids: Expression) -> Expression:
    num_segments, check = chosen
    if values.shape[: ids.require("iu").rank] != ids.shape:
        raise ValueError(f"the shape of values, {values.shape}, must begin with that of {ids.name}, {ids.shape}")
    graph, count = values.graph, options.at_least(num_segments, 0, "num_segments")
    dtype = dtypes.widened(values.dtype)
    if options.flag(check, "check"):
        indexing.record_index_check(ids, count, "segments")
    dense = Layout.dense((count, *values.shape[ids.rank :]), dtype.itemsize)
    sums = indexing.scatter_add(graph, graph.fresh(graph.literal(0, dtype), dense), 0, ids.node, values.node)
    return values.of(graph.view(sums, dtype, dense))


def _bincount(chosen: SegmentOptions, x: Expression, weights: Expression | None) -> Expression:
    x = (x.to(INT64) if x.dtype.kind == "b" else x).require("iu", rank=1)
    if weights:
        return _segment_sum(chosen, weights.require().require_shape(x.shape, "as x has").to(FLOAT64), x)
    return _segment_sum(chosen, x.of(x.graph.literal(1, INT64)).broadcast_to(x.shape), x)


TAKE = Composed(
    "take",
    ("x", "indices"),
    _take,
    kind=Kind.GATHER,
    kernels={**GRAPH_KERNELS, **LOOKUP.kernels},
    shortcut=_added_row_lookup,
)
TAKE_ALONG_AXIS = composed("take_along_axis", ("x", "indices"), _take_along_axis, kind=Kind.GATHER)
INDEX_ADD = composed("index_add", ("x", "indices", "values"), _index_add, updates_first=True)
SEGMENT_SUM = composed("segment_sum", ("values", "segment_ids"), _segment_sum)
BINCOUNT = composed("bincount", ("x", "weights"), _bincount, optional=("weights",))
