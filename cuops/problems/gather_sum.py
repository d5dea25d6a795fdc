"""Summing rows of a table over segments of ids."""

from cuops.kernels.gather import GatherSumProblem, SumInto
from cuops.problems import roles
from cuops.problems.program import Program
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
    into: SumInto = "Plain",
    other: Value | None = None,
    scale: Value | None = None,
    longest: int | None = None,
) -> None:
    """Sum rows of a table with two axes over segments of `ids`, into the dense `out`."""
    views = (table.view, ids.view, starts.view, weights.view if weights else None, other.view if other else None)
    problem = GatherSumProblem(*views, segments, out.dtype, into, longest)
    call = roles.gather_sum(
        problem, table=table, ids=ids, starts=starts, weights=weights, other=other, scale=scale, out=out
    )
    program.add(call, main=True)
