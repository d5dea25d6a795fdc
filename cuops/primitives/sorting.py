"""Sorting values."""

import functools
from typing import NamedTuple

import numpy as np

from cuops import layout
from cuops.dtypes import INT64
from cuops.kernels.radix_sort import RadixSortProblem
from cuops.kernels.select import Order
from cuops.kernels.short_rows import ShortRowsProblem, are_short
from cuops.primitives.primitive import Handwritten, Kind
from cuops.problems import roles
from cuops.problems.program import Program, require_array
from cuops.problems.roles import kernels_of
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
    values, positions = (None, made) if gives_positions else (made, None)
    if are_short(rows.view, x.shape[along]):
        by: Order = "Largest" if is_descending else "Smallest"
        short = ShortRowsProblem(rows.view, x.shape[along], by, dtype if values else None, gives_positions)
        program.add(roles.short_rows(short, rows=rows, values=values, positions=positions), main=True)
    else:
        problem = RadixSortProblem(rows.view, x.itemsize, is_descending, bool(values), INT64 if positions else None)
        program.add(roles.radix_sort(problem, rows=rows, values=values, positions=positions), main=True)
    if made is not result:
        program.copy(made, result)


_KERNELS = kernels_of(roles.radix_sort, roles.short_rows)
SORT, ARGSORT = (
    Handwritten[SortOptions](
        name, ("x",), functools.partial(_lower, name == "argsort"), kind=Kind.ROWS, kernels=_KERNELS, library_passes=16
    )
    for name in ("sort", "argsort")
)
