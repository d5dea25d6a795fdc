"""Softmax, its logarithm, and their backward passes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from cuops import dtypes
from cuops.dtypes import DType
from cuops.kernels import functors, interleaved, row_program
from cuops.kernels.softmax import SoftmaxProblem
from cuops.primitives.composition import Composed, Expression, composed
from cuops.primitives.primitive import Kind
from cuops.problems import roles
from cuops.problems.program import Program, float_for, require_array
from cuops.problems.reduce import Elements
from cuops.problems.roles import GRAPH_KERNELS, kernels_of
from cuops.runtime import options
from cuops.runtime.arguments import Value
from cuops.runtime.options import Axes

# It is above log(1 / 2), so at most one class of a row exceeds it.
_LEADING_LOG_PROBABILITY = -0.5


class SoftmaxOptions(NamedTuple):
    axis: Axes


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


def _added_chip_kernel(logarithm: bool, program: Program, chosen: SoftmaxOptions, x: Value) -> bool:
    require_array(x)
    axes, dtype = options.some_axes(chosen.axis, len(x.shape)), float_for(x.dtype)
    order, out = Elements.of(x, dtype).order, program.out
    takes_out = not out or out.dtype != dtype or (out.shape == x.shape and _as_rows(out, order, axes))
    if x.size and not (takes_out and _suits_chip_kernel(_as_rows(x, order, axes), dtype)):
        return False
    result = program.destination(x.shape, dtype, order, takes_any_layout=True, may_be_in_place=True)
    if x.size:
        source = x if x.dtype == dtype else program.copy(x, result)
        rows, result_rows = _as_rows(source, order, axes), _as_rows(result, order, axes)
        assert rows and result_rows
        problem = SoftmaxProblem(rows.view, result_rows.view, logarithm)
        program.add(roles.softmax(problem, x=rows, out=result_rows), main=True)
    return True


def _softmax(logarithm: bool, chosen: SoftmaxOptions, x: Expression) -> Expression:
    axes, dtype = options.some_axes(chosen.axis, x.require().rank), float_for(x.dtype)
    x = x.of(x.graph.copy(x.node, dtypes.computed(dtype)))
    gaps = x - x.shift(axes)
    weights = gaps.apply(functors.EXP_OF_GAP)
    if logarithm:
        return (gaps - weights.excess_over_one(axes).apply(functors.LOG1P)).labelled(dtype)
    sums = weights.sum(axes)
    return (weights * (x.of(x.graph.literal(1, x.dtype)) / sums)).labelled(dtype)


def _softmax_backward(logarithm: bool, chosen: SoftmaxOptions, dy: Expression, y: Expression) -> Expression:
    dtype, axes = float_for(y.require().dtype), options.some_axes(chosen.axis, y.rank)
    y = y.to(dtypes.computed(dtype))
    dy = dy.require().require_shape(y.shape, "as y has").to(y.dtype)
    return (_log_softmax_slopes(dy, y, axes) if logarithm else y * (dy - (dy * y).sum(axes))).labelled(dtype)


def _log_softmax_slopes(dy: Expression, y: Expression, axes: tuple[int, ...]) -> Expression:
    """``dy - exp(y) * sum(dy)``. Where a probability is near 1, the 1 cancels exactly, before the small terms come."""
    is_leading, most = y.exceeds(_LEADING_LOG_PROBABILITY), y.shift(axes)
    leading, others = is_leading.choose(dy, 0).sum(axes), is_leading.choose(0, dy).sum(axes)
    total = leading + others
    near_one = (dy - leading) - (others + most.apply(functors.EXPM1) * total)
    top = most.exceeds(_LEADING_LOG_PROBABILITY).choose(most, math.nan)
    return y.equals(top).choose(near_one, dy - y.apply(functors.EXP) * total)


def _declare(name: str, *, logarithm: bool) -> tuple[Composed[SoftmaxOptions], Composed[SoftmaxOptions]]:
    forward, shortcut = functools.partial(_softmax, logarithm), functools.partial(_added_chip_kernel, logarithm)
    kernels = kernels_of(roles.softmax) | GRAPH_KERNELS
    return (
        Composed(name, ("x",), forward, kind=Kind.ROWS, kernels=kernels, shortcut=shortcut),
        composed(f"{name}_backward", ("dy", "y"), functools.partial(_softmax_backward, logarithm), kind=Kind.ROWS),
    )


SOFTMAX, SOFTMAX_BACKWARD = _declare("softmax", logarithm=False)
LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD = _declare("log_softmax", logarithm=True)
