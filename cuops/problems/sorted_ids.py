"""Sorting ids into runs, for sums by index that are the same on every call."""

from collections.abc import Sequence

import numpy as np

from cuops.dtypes import DType
from cuops.kernels.key_jobs import IdsProblem
from cuops.kernels.radix_sort import RadixSortProblem
from cuops.kernels.select import word_bytes
from cuops.problems import roles
from cuops.problems.program import Program
from cuops.runtime.arguments import Value


def word_for_ids(count: int, limit: int) -> DType:
    return np.dtype(f"u{word_bytes(max(count, limit))}")


def add_sorted_ids(program: Program, ids: Value, limit: int, *, is_by_row: bool, second: int = 0) -> Sequence[Value]:
    """Return the positions of the ids in sorted order, and the starts of segments of those. Bad ids count as `limit`.

    With `is_by_row`, each id up to the limit has a segment. Otherwise each entry has one, which is empty unless it is
    the first of its id, and a third array has its id, less `second` if it reaches that.
    """
    problem, word = IdsProblem(ids.view, limit, second), word_for_ids(ids.size, limit)
    keys, in_order, positions = (program.new(ids.shape, word) for _ in range(3))
    program.add(roles.keys_of_ids(problem, ids=ids, keys=keys))
    passes = max(-(-limit.bit_length() // 8), 1)
    sort = RadixSortProblem(program.merged(keys, 0, 1).view, passes, positions=word)
    program.add(roles.radix_sort(sort, rows=keys, values=in_order, positions=positions))
    starts = program.new((limit + 1,) if is_by_row else ids.shape, word)
    if is_by_row:
        program.add(roles.runs_of_ids(problem, sorted_keys=in_order, starts=starts))
        return positions, starts
    rows = program.new(ids.shape, word)
    program.add(roles.segments_of_ids(problem, sorted_keys=in_order, starts=starts, rows=rows))
    return positions, starts, rows
