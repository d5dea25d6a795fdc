"""Softmax and its logarithm."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuops import dtypes
from cuops.compiler import rewrites
from cuops.compiler.arithmetic import DIVIDE, MULTIPLY, SUBTRACT
from cuops.compiler.composition import composed
from cuops.compiler.graph import Graph, Node
from cuops.compiler.lower.reduce import REDUCE_KERNELS, Elements, add_reduction
from cuops.compiler.operation import Operation
from cuops.compiler.program import Program, float_for, require_array
from cuops.dtypes import DType
from cuops.kernels import Functor, Kernel, interleaved, row_program
from cuops.kernels import reducer as reducers
from cuops.kernels.softmax import SoftmaxKernel, SoftmaxProblem
from cuops.runtime import options
from cuops.runtime.arguments import Value


def add_row_scales(program: Program, x: Value, axes: Sequence[int], dtype: DType, logarithm: bool = False) -> Value:
    """Each row's maximum and scale, as the two parts of a complex number, with the reduced axes kept."""
    elements = Elements.of(x, dtype)
    shape, order = elements.result_layout(axes, keepdims=True)
    scales = program.new(shape, np.result_type(dtype, np.complex64), order)
    reducer = (reducers.LOG_SOFTMAX_SCALE_OF if logarithm else reducers.SOFTMAX_SCALE_OF).of(dtype)
    add_reduction(program, elements, axes, reducer, scales, main=True)
    return scales


def _as_rows(value: Value, outer: Sequence[int], axes: Sequence[int]) -> Value | None:
    rows = value.transposed([*outer, *axes]).merged(len(outer), len(axes))
    return rows if rows and rows.strides and rows.strides[1] == value.dtype.itemsize else None


def _fits_across(x: Value, axes: Sequence[int], computed: DType) -> bool:
    """Whether rows lie side by side in memory, and are short enough to be read only once."""
    steps = {axis: abs(step) for axis, step in enumerate(x.strides or ()) if step and x.shape[axis] > 1}
    is_across = bool(x.size and steps) and min(steps, key=steps.__getitem__) not in axes
    length = math.prod(x.shape[axis] for axis in axes)
    return is_across and length > 1 and row_program.fits_on_chip(length, computed, is_along=False)


def _misses_chip_kernel(x: Value, axes: Sequence[int], order: Sequence[int], dtype: DType) -> bool:
    """Whether rows are too long, too short or too scattered for the kernel that only does softmax."""
    if not x.size or (length := math.prod(x.shape[axis] for axis in axes)) == 1:
        return False
    rows = _as_rows(x, *([own for own in order if (own in axes) == is_inner] for is_inner in (False, True)))
    return (
        not rows
        or not row_program.fits_on_chip(length, dtypes.computed(dtype), is_along=True)
        or interleaved.are_worth_turning(rows.shape[0], length, dtype.itemsize)
    )


def _lower(program: Program, x: Value, axis: Any, *, logarithm: bool) -> None:
    require_array(x)
    axes, dtype = options.some_axes(axis, len(x.shape)), float_for(x.dtype)
    order, computed = Elements.of(x, dtype).order, dtypes.computed(dtype)
    is_usual = program.has_usual({"on_chip": SoftmaxKernel, **REDUCE_KERNELS})
    in_row_kernel = _fits_across(x, axes, computed) or (is_usual and _misses_chip_kernel(x, axes, order, dtype))
    if in_row_kernel and (not program.out or program.out.dtype == dtype):
        _IN_ROW_KERNEL.lower(program, x, axes, logarithm)
        return
    out = program.destination(x.shape, dtype, order, takes_any_layout=True, may_be_in_place=True)
    if not x.size:
        return
    if x.dtype != dtype:
        x = program.copy(x, out)
    outer, inner = ([own for own in order if (own in axes) == is_inner] for is_inner in (False, True))
    rows, out_rows = _as_rows(x, outer, inner), _as_rows(out, outer, inner)
    if rows and out_rows and row_program.fits_on_chip(rows.shape[1], computed, is_along=True):
        program.add("on_chip", SoftmaxProblem(rows.view, out_rows.view, logarithm), rows, out_rows, main=True)
        return
    scales = add_row_scales(program, x, axes, computed, logarithm)
    parts = (scales.viewed(scales.shape, scales.strides or (), offset, computed) for offset in (0, computed.itemsize))
    functor = Functor(
        "ShiftToLogProbability" if logarithm else "ScaleToProbability", ("functors/reduce.cuh",), "medium"
    )
    program.map(functor, [x, *parts], [out], computed)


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
