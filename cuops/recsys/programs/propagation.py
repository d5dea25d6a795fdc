"""The program of one side of a LightGCN layer."""

from typing import NamedTuple

from cuops.primitives.primitive import Handwritten
from cuops.problems import roles
from cuops.problems.gather_sum import add_gather_sum
from cuops.problems.program import Program
from cuops.problems.roles import kernels_of
from cuops.runtime.arguments import Value


class PropagateOptions(NamedTuple):
    longest: int  # the most neighbours that a node has


def _build(
    program: Program,
    chosen: PropagateOptions,
    table: Value,
    starts: Value,
    neighbours: Value,
    weights: Value,
    residual: Value | None,
    scale: Value,
) -> None:
    """Each node's weighted sum of its neighbours' rows; with `residual`, plus its row of that, and times `scale`."""
    dtype, nodes = weights.dtype, starts.size - 1
    out = program.destination((nodes, table.shape[1]), dtype, (0, 1))
    if not out.size:
        return
    rows, added = program.dense(table, dtype), residual and program.dense(residual, dtype)
    add_gather_sum(
        program,
        *(rows, neighbours, starts, out),
        segments=nodes,
        weights=weights,
        into="Blend" if residual else "Plain",
        other=added,
        scale=program.number(scale, dtype),
        longest=chosen.longest,
    )


PROPAGATE = Handwritten(
    "lightgcn_propagate",
    ("embeddings", "interactions", "neighbours", "weights", "residual", "scale"),
    _build,
    kernels=kernels_of(roles.gather_sum),
    optional=("residual",),
)
