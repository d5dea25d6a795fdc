"""Selecting the best few of each row."""

import numpy as np

from cuops import dtypes
from cuops.dtypes import DType
from cuops.kernels import Kernel
from cuops.kernels.key_jobs import EmitKernel, EmitProblem
from cuops.kernels.reducer import SOFTMAX_SCALE_OF
from cuops.kernels.select import MAX_FILTERED_K, FilterSelectKernel, RadixSelectKernel, SelectProblem
from cuops.kernels.short_rows import ShortRowsKernel, ShortRowsProblem, are_short
from cuops.kernels.sort import SortKernel, SortProblem
from cuops.problems.program import Program
from cuops.problems.reduce import Elements, add_reduction
from cuops.runtime.arguments import Value

SELECT_KERNELS: dict[str, type[Kernel]] = {
    "filter": FilterSelectKernel,
    "radix": RadixSelectKernel,
    "sort": SortKernel,
    "emit": EmitKernel,
    "short_rows": ShortRowsKernel,
}


def _new_keys(program: Program, word: int, *shape: int) -> Value:
    return program.new((*shape, 2), np.dtype(f"u{word}"))


def _add_sort(program: Program, keys: Value) -> Value:
    """Return rows of keys sorted, best first."""
    rows, length, _ = keys.shape
    in_order = program.new(keys.shape, keys.dtype)
    program.add("sort", SortProblem(rows, length, keys.dtype.itemsize), keys, in_order)
    return in_order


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
    order: str = "Largest",
    what: str = "Values",
    excluded: tuple[Value, Value] | None = None,
    first_excluded: int = 0,
) -> None:
    """Write the values and positions of the k best of each contiguous row. `excluded` overwrites `rows`."""
    if what != "Numbers" and not excluded and are_short(rows.view, k):
        short = ShortRowsProblem(rows.view, k, order, results[0].dtype, is_softmax=what == "Probabilities")
        program.add("short_rows", short, rows, *results, main=True)
        return
    is_filtered, scale_dtype, scales = k <= MAX_FILTERED_K, None, program.unused()
    if what == "Probabilities":
        computed = dtypes.computed(results[0].dtype)
        scale_dtype = computed if is_filtered else None
        scales = program.new((rows.shape[0], 2), computed) if is_filtered else _add_row_scales(program, rows, computed)
    problem = SelectProblem(rows.view, k, order, bool(excluded), scale_dtype, first_excluded)
    keys = _new_keys(program, problem.word, rows.shape[0], k)
    operands = (rows, *(excluded or [program.unused()] * 2), keys, scales if scale_dtype else program.unused())
    program.add("filter" if is_filtered else "radix", problem, *operands, main=True)
    if not is_filtered:
        keys = _add_sort(program, keys)
    program.add("emit", EmitProblem(problem, what, results[0].dtype), rows, keys, scales, *results)
