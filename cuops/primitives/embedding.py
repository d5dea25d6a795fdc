"""Embedding lookups, bags and gradients."""

from typing import Any

from cuops.kernels.gather import GatherKernel, GatherProblem, GatherSumKernel, GatherSumProblem
from cuops.primitives.operation import Operation
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, require_array
from cuops.problems.reduce import REDUCE_KERNELS
from cuops.problems.sorted_ids import ID_KERNELS, add_sorted_ids
from cuops.runtime import options
from cuops.runtime.arguments import Value


def add_gather_sum(
    program: Program,
    table: Value,
    ids: Value,
    starts: Value,
    out: Value,
    *,
    segments: int,
    weights: Value | None = None,
    into: str = "Plain",
    other: Value | None = None,
    scale: Value | None = None,
    longest: int | None = None,
) -> None:
    """Sum rows of a table with two axes over segments of `ids`, into the dense `out`."""
    views = (table.view, ids.view, starts.view, weights.view if weights else None, other.view if other else None)
    optional = (value or program.unused() for value in (weights, other, scale))
    problem = GatherSumProblem(*views, segments, out.dtype, into, longest)
    program.add("gather_sum", problem, table, ids, starts, *optional, out, main=True)


def _rows_of(program: Program, table: Value) -> Value:
    return program.merged(table, 1, len(table.shape) - 1)


def _require_table(table: Value, kinds: str) -> None:
    require_array(table, kinds)
    if not table.shape:
        raise ValueError("table must have an axis of rows, but is 0-d")


def _lookup(program: Program, table: Value, indices: Value, check: Any) -> None:
    _require_table(table, "biufc")
    require_array(indices, "iu")
    shape = indices.shape + table.shape[1:]
    out = program.destination(shape, table.dtype, range(len(shape)))
    check_indices(program, check, (indices, table.shape[0], "rows"))
    if out.size:
        rows, ids = _rows_of(program, table), program.merged(indices, len(indices.shape))
        program.add("gather", GatherProblem(rows.view, ids.view), rows, ids, out, main=True)


def _bag(
    program: Program, table: Value, indices: Value, offsets: Value, weights: Value | None, mode: Any, check: Any
) -> None:
    _require_table(table, "f")
    require_array(indices, "iu", rank=1)
    require_array(offsets, "iu", rank=1)
    into = "Mean" if options.choice(mode, ("sum", "mean"), "mode") == "mean" else "Plain"
    if weights:
        require_array(weights)
        if weights.shape != indices.shape:
            raise ValueError(f"weights has shape {weights.shape}, but indices has shape {indices.shape}")
    shape = offsets.shape + table.shape[1:]
    out = program.destination(shape, table.dtype, range(len(shape)))
    check_indices(program, check, (indices, table.shape[0], "rows"), offsets=(offsets, indices.size))
    if out.size:
        add_gather_sum(
            program, _rows_of(program, table), indices, offsets, out, segments=offsets.size, weights=weights, into=into
        )


def _backward(program: Program, dy: Value, indices: Value, num_rows: Any, check: Any) -> None:
    require_array(dy, "f")
    require_array(indices, "iu")
    rows, rank = options.at_least(num_rows, 0, "num_rows"), len(indices.shape)
    if dy.shape[:rank] != indices.shape:
        raise ValueError(f"the shape of dy, {dy.shape}, must begin with that of indices, {indices.shape}")
    shape = (rows, *dy.shape[rank:])
    out = program.destination(shape, dy.dtype, range(len(shape)))
    check_indices(program, check, (indices, rows, "rows"))
    if not (out.size and indices.size):
        program.fill(out, 0)
        return
    positions, starts = add_sorted_ids(program, program.merged(indices, rank), rows, is_by_row=True)
    add_gather_sum(program, program.merged(dy, rank, len(dy.shape) - rank), positions, starts, out, segments=rows)


LOOKUP = Operation("embedding_lookup", ("table", "indices"), _lookup, {"gather": GatherKernel, **REDUCE_KERNELS})
BAG = Operation(
    "embedding_bag",
    ("table", "indices", "offsets", "weights"),
    _bag,
    {"gather_sum": GatherSumKernel, **REDUCE_KERNELS},
    optional=("weights",),
)
BACKWARD = Operation(
    "embedding_backward",
    ("dy", "indices"),
    _backward,
    {"gather_sum": GatherSumKernel, **ID_KERNELS, **REDUCE_KERNELS},
)
