"""The program of one side of a LightGCN layer."""

from cuops.kernels.gather import GatherSumKernel
from cuops.primitives.embedding import add_gather_sum
from cuops.primitives.operation import Operation
from cuops.problems.program import Program
from cuops.runtime.arguments import Value


def _build(
    program: Program,
    table: Value,
    starts: Value,
    neighbours: Value,
    weights: Value,
    own: Value | None,
    scale: Value,
    longest: int,
) -> None:
    """Each node's weighted sum of its neighbours' rows; with `own`, plus its row of that, and times `scale`."""
    dtype, nodes = weights.dtype, starts.size - 1
    out = program.destination((nodes, table.shape[1]), dtype, (0, 1))
    if not out.size:
        return
    rows, added = program.dense(table, dtype), own and program.dense(own, dtype)
    add_gather_sum(
        program,
        *(rows, neighbours, starts, out),
        segments=nodes,
        weights=weights,
        into="Blend" if own else "Plain",
        other=added,
        scale=program.number(scale, dtype),
        longest=longest,
    )


PROPAGATE = Operation(
    "lightgcn_propagate",
    ("embeddings", "interactions", "neighbours", "weights", "own", "scale"),
    _build,
    {"gather_sum": GatherSumKernel},
    optional=("own",),
)
