"""Selecting the best few of each row."""

import numpy as np

from cuops import dtypes
from cuops.dtypes import INT64, DType
from cuops.integers import ceil_divide
from cuops.kernels.key_jobs import EmitProblem, Emitted, ReorderProblem
from cuops.kernels.radix_sort import RadixSortProblem
from cuops.kernels.reducer import SOFTMAX_SCALE_OF
from cuops.kernels.select import MAX_FILTERED_K, Order, SelectProblem
from cuops.kernels.short_rows import ShortRowsProblem, are_short
from cuops.problems import roles
from cuops.problems.program import Program
from cuops.problems.reduce import Elements, add_reduction
from cuops.runtime.arguments import Value

_LONGEST_WORD = np.dtype("u8")


def _add_sort(program: Program, keys: Value, row_length: int) -> Value:
    """Return rows of keys sorted, best first."""
    (rows, k, _), size = keys.shape, 2 * keys.itemsize
    if size == _LONGEST_WORD.itemsize:
        whole = keys.viewed((rows, k), (k * size, size), dtype=_LONGEST_WORD)
        in_order, problem = program.new(keys.shape, keys.dtype), RadixSortProblem(whole.view, size, descending=True)
        program.add(roles.radix_sort(problem, rows=whole, values=in_order, positions=None))
        return in_order
    # A wider key takes a stable sort by each half: first the position, and then the rank.
    for offset, passes in ((0, ceil_divide((row_length - 1).bit_length(), 8)), (keys.itemsize, keys.itemsize)):
        halves = program.dense(keys.viewed((rows, k), (k * size, size), offset))
        order, in_order = program.new((rows, k), INT64), program.new(keys.shape, keys.dtype)
        problem = RadixSortProblem(halves.view, passes, descending=True, gives_keys=False, positions=INT64)
        program.add(roles.radix_sort(problem, rows=halves, values=None, positions=order))
        program.add(roles.reorder(ReorderProblem(rows, k), keys=keys, positions=order, out=in_order))
        keys = in_order
    return keys


def _add_row_scales(program: Program, rows: Value, dtype: DType) -> Value:
    """Return each row's maximum and the reciprocal of its sum of exponentials, as the parts of a complex number."""
    scales = program.new(rows.shape[:1], np.result_type(dtype, np.complex64))
    add_reduction(program, Elements.of(rows, dtype), (1,), SOFTMAX_SCALE_OF.of(dtype), scales, main=True)
    return scales


def add_selection(
    program: Program,
    rows: Value,
    k: int,
    results: tuple[Value, Value],
    *,
    order: Order = "Largest",
    what: Emitted = "Values",
    excluded: tuple[Value, Value] | None = None,
    first_excluded: int = 0,
) -> None:
    """Write the values and positions of the k best of each contiguous row. `excluded` overwrites `rows`."""
    values, positions = results
    if what != "Numbers" and not excluded and are_short(rows.view, k):
        short = ShortRowsProblem(rows.view, k, order, values.dtype, is_softmax=what == "Probabilities")
        program.add(roles.short_rows(short, rows=rows, values=values, positions=positions), main=True)
        return
    is_filtered, scale_dtype, scales = k <= MAX_FILTERED_K, None, None
    if what == "Probabilities":
        computed = dtypes.computed(values.dtype)
        scale_dtype = computed if is_filtered else None
        scales = program.new((rows.shape[0], 2), computed) if is_filtered else _add_row_scales(program, rows, computed)
    problem = SelectProblem(rows.view, k, order, bool(excluded), scale_dtype, first_excluded)
    keys = program.new((rows.shape[0], k, 2), np.dtype(f"u{problem.word}"))
    select = roles.filter_select if is_filtered else roles.radix_select
    program.add(
        select(problem, rows=rows, excluded=excluded, keys=keys, scales=scales if is_filtered else None), main=True
    )
    if not is_filtered:
        keys = _add_sort(program, keys, rows.shape[1])
    emitted = EmitProblem(problem, what, values.dtype)
    program.add(roles.emit(emitted, rows=rows, keys=keys, scales=scales, values=values, positions=positions))
