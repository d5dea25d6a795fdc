"""Softmax and its logarithm."""

import functools
from collections.abc import Sequence
from typing import Any

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph import functors
from cuops.graph.builder import Graph
from cuops.graph.nodes import Node
from cuops.kernels import Kernel, interleaved, row_program
from cuops.kernels.softmax import SoftmaxKernel, SoftmaxProblem
from cuops.primitives.composition import Expression, composed
from cuops.primitives.operation import Operation
from cuops.problems.program import Program, float_for, require_array
from cuops.problems.reduce import Elements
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


def _softmax(x: Expression, axis: object, logarithm: bool) -> Expression:
    axes, dtype = options.some_axes(axis, x.require().rank), float_for(x.dtype)
    x = x.of(x.graph.copy(x.node, dtypes.computed(dtype)))
    gaps = x - x.shift(axes)
    weights = gaps.apply(functors.EXP_OF_GAP)
    if logarithm:
        return (gaps - weights.excess_over_one(axes).apply(functors.LOG1P)).labelled(dtype)
    sums = weights.sum(axes)
    return (weights * (x.of(x.graph.literal(1, x.dtype)) / sums)).labelled(dtype)


def _expand(graph: Graph, x: Node, axis: object, out: DType | None, *, logarithm: bool) -> tuple[Node]:
    return (_softmax(Expression(graph, x, "x"), axis, logarithm).node,)


_IN_ROW_KERNEL = composed("softmax", ("x",), _softmax)


def _declare(name: str, *, logarithm: bool) -> Operation:
    kernels: dict[str, type[Kernel]] = {"on_chip": SoftmaxKernel, **_IN_ROW_KERNEL.kernels}
    lower, expand = functools.partial(_lower, logarithm=logarithm), functools.partial(_expand, logarithm=logarithm)
    return Operation(name, ("x",), lower, kernels, expand=expand)


SOFTMAX, LOG_SOFTMAX = _declare("softmax", logarithm=False), _declare("log_softmax", logarithm=True)
