"""Embedding lookups, bags and gradients."""

from typing import NamedTuple

from cuops.kernels.gather import GatherProblem, SumInto
from cuops.primitives.primitive import Checked, Handwritten
from cuops.problems import roles
from cuops.problems.gather_sum import add_gather_sum
from cuops.problems.indices import check_indices
from cuops.problems.program import Program, require_array
from cuops.problems.roles import ID_KERNELS, REDUCE_KERNELS, kernels_of
from cuops.problems.sorted_ids import add_sorted_ids
from cuops.runtime import options
from cuops.runtime.arguments import Value


class BagOptions(NamedTuple):
    mode: str
    check: bool


class BackwardOptions(NamedTuple):
    num_rows: int
    check: bool


def _rows_of(program: Program, table: Value) -> Value:
    return program.merged(table, 1, len(table.shape) - 1)


def _require_table(table: Value, kinds: str) -> None:
    require_array(table, kinds)
    if not table.shape:
        raise ValueError("table must have an axis of rows, but is 0-d")


def _lookup(program: Program, chosen: Checked, table: Value, indices: Value) -> None:
    _require_table(table, "biufc")
    require_array(indices, "iu")
    shape = indices.shape + table.shape[1:]
    out = program.destination(shape, table.dtype, range(len(shape)))
    check_indices(program, chosen.check, (indices, table.shape[0], "rows"))
    if out.size:
        rows, ids = _rows_of(program, table), program.merged(indices, len(indices.shape))
        program.add(roles.gather(GatherProblem(rows.view, ids.view), table=rows, ids=ids, out=out), main=True)


def _bag(
    program: Program, chosen: BagOptions, table: Value, indices: Value, offsets: Value, weights: Value | None
) -> None:
    _require_table(table, "f")
    require_array(indices, "iu", rank=1)
    require_array(offsets, "iu", rank=1)
    into: SumInto = "Mean" if options.choice(chosen.mode, ("sum", "mean"), "mode") == "mean" else "Plain"
    if weights:
        require_array(weights)
        if weights.shape != indices.shape:
            raise ValueError(f"weights has shape {weights.shape}, but indices has shape {indices.shape}")
    shape = offsets.shape + table.shape[1:]
    out = program.destination(shape, table.dtype, range(len(shape)))
    check_indices(program, chosen.check, (indices, table.shape[0], "rows"), offsets=(offsets, indices.size))
    if out.size:
        add_gather_sum(
            program, _rows_of(program, table), indices, offsets, out, segments=offsets.size, weights=weights, into=into
        )


def _backward(program: Program, chosen: BackwardOptions, dy: Value, indices: Value) -> None:
    require_array(dy, "f")
    require_array(indices, "iu")
    rows, rank = options.at_least(chosen.num_rows, 0, "num_rows"), len(indices.shape)
    if dy.shape[:rank] != indices.shape:
        raise ValueError(f"the shape of dy, {dy.shape}, must begin with that of indices, {indices.shape}")
    shape = (rows, *dy.shape[rank:])
    out = program.destination(shape, dy.dtype, range(len(shape)))
    check_indices(program, chosen.check, (indices, rows, "rows"))
    if not (out.size and indices.size):
        program.fill(out, 0)
        return
    positions, starts = add_sorted_ids(program, program.merged(indices, rank), rows, is_by_row=True)
    add_gather_sum(program, program.merged(dy, rank, len(dy.shape) - rank), positions, starts, out, segments=rows)


LOOKUP = Handwritten(
    "embedding_lookup", ("table", "indices"), _lookup, kernels=kernels_of(roles.gather) | REDUCE_KERNELS
)
BAG = Handwritten(
    "embedding_bag",
    ("table", "indices", "offsets", "weights"),
    _bag,
    kernels=kernels_of(roles.gather_sum) | REDUCE_KERNELS,
    optional=("weights",),
)
BACKWARD = Handwritten(
    "embedding_backward",
    ("dy", "indices"),
    _backward,
    kernels=kernels_of(roles.gather_sum) | ID_KERNELS | REDUCE_KERNELS,
)
