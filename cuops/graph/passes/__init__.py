"""The passes, which rewrite a finished graph in turn. They change only its speed, and the order of sums."""

from collections.abc import Sequence

from cuops.graph.nodes import Node, Roots, needed_for
from cuops.graph.passes.gathers import gathers_to_maps
from cuops.graph.passes.partial_sums import sum_columns_with_rows
from cuops.graph.passes.reductions import fill_empty_reductions, split_ragged_reductions, unroll_sums_of_planes
from cuops.graph.passes.rewriting import Pass, rewritten
from cuops.graph.passes.row_statistics import centre_short_variances, fold_long_rows, shift_long_rows_by_maximum
from cuops.graph.passes.stores import forward_stores

PASSES: tuple[Pass, ...] = (
    unroll_sums_of_planes,
    # This comes early, as the later passes stop at a write.
    forward_stores,
    gathers_to_maps,
    fill_empty_reductions,
    centre_short_variances,
    shift_long_rows_by_maximum,
    fold_long_rows,
    sum_columns_with_rows,
    split_ragged_reductions,
)


def optimised(roots: Sequence[Node], passes: Sequence[Pass] = PASSES) -> list[Node]:
    """Return what takes the place of each root."""
    nodes = needed_for([Roots(roots)])
    for find_rewrites in passes:
        if rewrites := find_rewrites(nodes):
            nodes = needed_for(rewritten(nodes, nodes[-1:], rewrites))
    return list(nodes[-1].operands)
