"""Softmax, its logarithm, and their backward passes."""

import functools
import math
from typing import NamedTuple

from cuops import dtypes
from cuops.graph.expression import Expression
from cuops.kernels import functors
from cuops.primitives.composition import Composed, composed
from cuops.primitives.primitive import Kind
from cuops.problems.program import float_for
from cuops.runtime import options
from cuops.runtime.options import Axes

# It is above log(1 / 2), so at most one class of a row exceeds it.
_LEADING_LOG_PROBABILITY = -0.5


class SoftmaxOptions(NamedTuple):
    axis: Axes


def _softmax(logarithm: bool, chosen: SoftmaxOptions, x: Expression) -> Expression:
    axes, dtype = options.some_axes(chosen.axis, x.require().rank), float_for(x.dtype)
    x = x.of(x.graph.copy(x.node, dtypes.computed(dtype)))
    gaps = x - x.shift(axes)
    weights = gaps.apply(functors.EXP_OF_GAP)
    if logarithm:
        return (gaps - weights.excess_over_one(axes).apply(functors.LOG1P)).labelled(dtype)
    sums = weights.sum(axes)
    return (weights * (x.constant(1) / sums)).labelled(dtype)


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
    return (
        composed(name, ("x",), functools.partial(_softmax, logarithm), kind=Kind.ROWS),
        composed(f"{name}_backward", ("dy", "y"), functools.partial(_softmax_backward, logarithm), kind=Kind.ROWS),
    )


SOFTMAX, SOFTMAX_BACKWARD = _declare("softmax", logarithm=False)
LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD = _declare("log_softmax", logarithm=True)
