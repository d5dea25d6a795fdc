"""Softmax and its logarithm."""

import functools
from collections.abc import Sequence
from typing import Any

from cuops import dtypes
from cuops.compiler import rewrites
from cuops.compiler.arithmetic import DIVIDE, MULTIPLY, SUBTRACT
from cuops.compiler.composition import composed
from cuops.compiler.graph import Graph, Node
from cuops.compiler.lower.reduce import Elements
from cuops.compiler.operation import Operation
from cuops.compiler.program import Program, float_for, require_array
from cuops.dtypes import DType
from cuops.kernels import Kernel, interleaved, row_program
from cuops.kernels import reducer as reducers
from cuops.kernels.softmax import SoftmaxKernel, SoftmaxProblem
from cuops.runtime import options
from cuops.runtime.arguments import Value


def _as_rows(value: Value, order: Sequence[int], axes: Sequence[int]) -> Value | None:
    """A view with one contiguous row for each softmax, if there is one. `order` has all the axes, slowest first."""
    outer, inner = ([axis for axis in order if (axis in axes) == is_inner] for is_inner in (False, True))
    rows = value.transposed([*outer, *inner]).merged(len(outer), len(inner))
    return rows if rows and rows.strides and rows.strides[1] == value.dtype.itemsize else None


def _suits_chip_kernel(rows: Value | None, dtype: DType) -> bool:
    """Rows that are too long, too short or too scattered for the kernel that only does softmax take the row kernel."""
    if rows is None:
        return False
    count, length = rows.shape
    is_too_short = length > 1 and interleaved.are_worth_turning(count, length, dtype.itemsize)
    return row_program.fits_on_chip(length, dtypes.computed(dtype), is_along=True) and not is_too_short


def _lower(program: Program, x: Value, axis: Any, *, logarithm: bool) -> None:
    require_array(x)
    axes, dtype = options.some_axes(axis, len(x.shape)), float_for(x.dtype)
    order, out = Elements.of(x, dtype).order, program.out
    takes_out = not out or out.dtype != dtype or (out.shape == x.shape and _as_rows(out, order, axes))
    if x.size and not (takes_out and _suits_chip_kernel(_as_rows(x, order, axes), dtype)):
        _IN_ROW_KERNEL.lower(program, x, axes, logarithm)
        return
    result = program.destination(x.shape, dtype, order, takes_any_layout=True, may_be_in_place=True)
    if x.size:
        source = x if x.dtype == dtype else program.copy(x, result)
        rows, result_rows = _as_rows(source, order, axes), _as_rows(result, order, axes)
        assert rows and result_rows
        program.add("on_chip", SoftmaxProblem(rows.view, result_rows.view, logarithm), rows, result_rows, main=True)


def _expand(graph: Graph, x: Node, axis: object, out: DType | None, *, logarithm: bool) -> tuple[Node]:
    require_array(Value("x", x.dtype, x.shape, x.layout.strides))
    axes, dtype = options.some_axes(axis, len(x.shape)), float_for(x.dtype)
    computed = dtypes.computed(dtype)
    x = graph.copy(x, computed)
    gaps = graph.apply(SUBTRACT.functor, computed, x, rewrites.shift_for_exponentials(graph, x, axes))
    if logarithm:
        log_sums = graph.apply(rewrites.LOG1P, computed, rewrites.excess_of_exponentials(graph, x, gaps, axes))
        return (graph.relabelled(graph.apply(SUBTRACT.functor, computed, gaps, log_sums), dtype),)
    weights = graph.apply(rewrites.EXP_OF_GAP, computed, gaps)
    sums = rewrites.reduced(graph, weights, reducers.SUM_OF.of(computed), axes, 1, computed)
    scales = graph.apply(DIVIDE.functor, computed, graph.literal(1, computed), sums)
    return (graph.relabelled(graph.apply(MULTIPLY.functor, computed, weights, scales), dtype),)


_IN_ROW_KERNEL = composed(
    "softmax", ("x",), lambda x, axes, logarithm: x.of(*_expand(x.graph, x.node, axes, None, logarithm=logarithm))
)


def _declare(name: str, *, logarithm: bool) -> Operation:
    kernels: dict[str, type[Kernel]] = {"on_chip": SoftmaxKernel, **_IN_ROW_KERNEL.kernels}
    lower, expand = functools.partial(_lower, logarithm=logarithm), functools.partial(_expand, logarithm=logarithm)
    return Operation(name, ("x",), lower, kernels, expand=expand)


SOFTMAX, LOG_SOFTMAX = _declare("softmax", logarithm=False), _declare("log_softmax", logarithm=True)
