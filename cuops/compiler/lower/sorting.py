"""Sorting values, and sorting ids into runs."""

import functools
from collections.abc import Sequence

import numpy as np

from cuops import layout
from cuops.compiler.operation import Operation
from cuops.compiler.program import Program, require_array
from cuops.dtypes import INT64, DType
from cuops.kernels import Kernel
from cuops.kernels.key_jobs import IdsProblem, KeysOfIdsKernel, RunsOfIdsKernel, SegmentsOfIdsKernel
from cuops.kernels.radix_sort import RadixSortKernel, RadixSortProblem
from cuops.kernels.select import word_bytes
from cuops.kernels.short_rows import ShortRowsKernel, ShortRowsProblem, are_short
from cuops.runtime import options
from cuops.runtime.arguments import Value

ID_KERNELS: dict[str, type[Kernel]] = {
    "keys_of_ids": KeysOfIdsKernel,
    "sort": RadixSortKernel,
    "runs_of_ids": RunsOfIdsKernel,
    "segments_of_ids": SegmentsOfIdsKernel,
}


def word_for_ids(count: int, limit: int) -> DType:
    return np.dtype(f"u{word_bytes(max(count, limit))}")


def add_sorted_ids(program: Program, ids: Value, limit: int, *, is_by_row: bool, second: int = 0) -> Sequence[Value]:
    """Return the positions of the ids in sorted order, and the starts of segments of those. Bad ids count as `limit`.

    With `is_by_row`, each id up to the limit has a segment. Otherwise each entry has one, which is empty unless it is
    the first of its id, and a third array has its id, less `second` if it reaches that.
    """
    problem, word = IdsProblem(ids.view, limit, second), word_for_ids(ids.size, limit)
    keys, in_order, positions = (program.new(ids.shape, word) for _ in range(3))
    program.add("keys_of_ids", problem, ids, keys)
    passes = max(-(-limit.bit_length() // 8), 1)
    program.add(
        "sort", RadixSortProblem(program.merged(keys, 0, 1).view, passes, positions=word), keys, in_order, positions
    )
    lists = [program.new((limit + 1,), word)] if is_by_row else [program.new(ids.shape, word) for _ in range(2)]
    program.add("runs_of_ids" if is_by_row else "segments_of_ids", problem, in_order, *lists)
    return positions, *lists


def _lower(program: Program, x: Value, axis: object, descending: object, *, gives_positions: bool) -> None:
    require_array(x)
    is_descending = options.flag(descending, "descending")
    if axis is None or (gives_positions and not x.shape):
        x, axis = program.merged(x, len(x.shape)) if x.size else x.viewed((0,), (0,)), -1 if axis is None else axis
    elif not x.shape:
        raise np.exceptions.AxisError(f"axis {axis} is out of bounds for an array with 0 axes")
    rank, along, dtype = len(x.shape), options.one_axis(axis, len(x.shape)), INT64 if gives_positions else x.dtype
    # As in NumPy, values keep the memory order that they had.
    order = list(range(rank)) if gives_positions else layout.memory_order([x.spread(rank)], rank)
    result = program.new(x.shape, dtype, order)
    program.results = (result,)
    if not x.size:
        return
    axes = [*(other for other in order if other != along), along]
    rows = program.merged(x.transposed(axes), rank - 1, 1, contiguous=True)
    made = result if result.is_dense(axes) else program.new(x.shape, dtype, axes)
    outputs = (program.unused(), made) if gives_positions else (made, program.unused())
    if are_short(rows.view, x.shape[along]):
        values, by = None if gives_positions else dtype, "Largest" if is_descending else "Smallest"
        short = ShortRowsProblem(rows.view, x.shape[along], by, values, gives_positions)
        program.add("short_rows", short, rows, *outputs, main=True)
    else:
        positions = INT64 if gives_positions else None
        problem = RadixSortProblem(rows.view, x.dtype.itemsize, is_descending, not gives_positions, positions)
        program.add("sort", problem, rows, *outputs, main=True)
    if made is not result:
        program.copy(made, result)


_KERNELS: dict[str, type[Kernel]] = {"sort": RadixSortKernel, "short_rows": ShortRowsKernel}
SORT = Operation("sort", ("x",), functools.partial(_lower, gives_positions=False), _KERNELS)
ARGSORT = Operation("argsort", ("x",), functools.partial(_lower, gives_positions=True), _KERNELS)
