"""The passes, which rewrite a finished graph in turn. They change only its speed, and the order of sums."""

from collections.abc import Sequence

from cuops.graph.nodes import Node, needed_for
from cuops.graph.passes.gathers import gathers_to_maps
from cuops.graph.passes.partial_sums import sum_columns_with_rows
from cuops.graph.passes.reductions import fill_empty_reductions, split_ragged_reductions
from cuops.graph.passes.rewriting import Pass, rewritten
from cuops.graph.passes.row_statistics import centre_short_variances, fold_long_rows, shift_long_rows_by_maximum

PASSES: tuple[Pass, ...] = (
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
    nodes = needed_for(roots)
    for find_rewrites in passes:
        if rewrites := find_rewrites(nodes):
            roots = rewritten(nodes, roots, rewrites)
            nodes = needed_for(roots)
    return list(roots)
