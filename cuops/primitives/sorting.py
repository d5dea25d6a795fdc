"""Sorting values."""

import functools
from typing import NamedTuple

import numpy as np

from cuops import layout
from cuops.dtypes import INT64
from cuops.kernels import Kernel
from cuops.kernels.radix_sort import RadixSortKernel, RadixSortProblem
from cuops.kernels.short_rows import ShortRowsKernel, ShortRowsProblem, are_short
from cuops.primitives.primitive import Handwritten, Kind
from cuops.problems.program import Program, require_array
from cuops.runtime import options
from cuops.runtime.arguments import Value


class SortOptions(NamedTuple):
    axis: int | None
    descending: bool


def _lower(gives_positions: bool, program: Program, chosen: SortOptions, x: Value) -> None:
    axis, descending = chosen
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
SORT, ARGSORT = (
    Handwritten[SortOptions](
        name, ("x",), functools.partial(_lower, name == "argsort"), kind=Kind.ROWS, kernels=_KERNELS, library_passes=16
    )
    for name in ("sort", "argsort")
)
