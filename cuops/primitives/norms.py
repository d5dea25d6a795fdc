"""Layer and RMS normalisation, and the backward passes of those and of softmax."""

import functools
import math

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph import functors
from cuops.kernels import Functor
from cuops.primitives.composition import Expression, composed
from cuops.problems.program import float_for
from cuops.runtime import options

_RSQRT = Functor("Rsqrt", ("functors/elementary.cuh",))
_EXPM1 = Functor("Expm1", ("functors/elementary.cuh",), "medium", library_dtypes="d")
# It is above log(1 / 2), so at most one class of a row exceeds it.
_LEADING_LOG_PROBABILITY = -0.5


def _rows(x: Expression) -> tuple[Expression, tuple[int], DType]:
    """In the dtype to compute in, with their axis and the result's dtype."""
    if not x.require().shape:
        raise ValueError(f"{x.name} must have an axis to normalise along, but is 0-d")
    return x.to(dtypes.computed(float_for(x.dtype))), (x.rank - 1,), float_for(x.dtype)


def _for_each_column(factor: Expression, x: Expression) -> Expression:
    return factor.require().require_shape(x.shape[-1:], "as the last axis of x has").to(x.dtype)


def _gaps_and_scale(x: Expression, row: tuple[int], eps: Expression, is_centred: bool) -> tuple[Expression, Expression]:
    gaps = x - x.mean(row) if is_centred else x
    return gaps, ((gaps * gaps).mean(row) + eps.require().require_shape((), "as a number has")).apply(_RSQRT)


def _forward(
    is_centred: bool, x: Expression, eps: Expression, weight: Expression | None, bias: Expression | None = None
) -> Expression:
    x, row, dtype = _rows(x)
    gaps, scale = _gaps_and_scale(x, row, eps, is_centred)
    y = gaps * scale * _for_each_column(weight, x) if weight else gaps * scale
    return (y + _for_each_column(bias, x) if bias else y).labelled(dtype)


def _backward(
    is_centred: bool, dy: Expression, x: Expression, eps: Expression, weight: Expression | None
) -> tuple[Expression, ...]:
    x, row, dtype = _rows(x)
    dy = dy.require().require_shape(x.shape, "as x has").to(x.dtype)
    gaps, scale = _gaps_and_scale(x, row, eps, is_centred)
    y, slope = gaps * scale, dy * _for_each_column(weight, x) if weight else dy
    # The mean of `slope * y`, in the same pass as the variance.
    along = (slope * gaps).mean(row) * scale
    dx = ((slope - slope.mean(row) if is_centred else slope) - y * along) * scale
    sums, of_weight = (dy * y, dy) if is_centred else (dy * y,), float_for(weight.dtype) if weight else dtype
    return dx.labelled(dtype), *(own.sum_of_rows().labelled(of_weight) for own in sums)


def _softmax_backward(is_logarithm: bool, dy: Expression, y: Expression, axis: object) -> Expression:
    dtype, axes = float_for(y.require().dtype), options.some_axes(axis, y.rank)
    y = y.to(dtypes.computed(dtype))
    dy = dy.require().require_shape(y.shape, "as y has").to(y.dtype)
    return (_log_softmax_slopes(dy, y, axes) if is_logarithm else y * (dy - (dy * y).sum(axes))).labelled(dtype)


def _log_softmax_slopes(dy: Expression, y: Expression, axes: tuple[int, ...]) -> Expression:
    """``dy - exp(y) * sum(dy)``. Where a probability is near 1, the 1 cancels exactly, before the small terms come."""
    is_leading, most = y.exceeds(_LEADING_LOG_PROBABILITY), y.shift(axes)
    leading, others = is_leading.choose(dy, 0).sum(axes), is_leading.choose(0, dy).sum(axes)
    total = leading + others
    near_one = (dy - leading) - (others + most.apply(_EXPM1) * total)
    top = most.exceeds(_LEADING_LOG_PROBABILITY).choose(most, math.nan)
    return y.equals(top).choose(near_one, dy - y.apply(functors.EXP) * total)


_OPTIONAL = ("weight", "bias")
LAYER_NORM = composed("layer_norm", ("x", "eps", *_OPTIONAL), functools.partial(_forward, True), optional=_OPTIONAL)
RMS_NORM = composed("rms_norm", ("x", "eps", "weight"), functools.partial(_forward, False), optional=_OPTIONAL)
LAYER_NORM_BACKWARD, RMS_NORM_BACKWARD = (
    composed(name, ("dy", "x", "eps", "weight"), functools.partial(_backward, is_centred), optional=_OPTIONAL)
    for name, is_centred in (("layer_norm_backward", True), ("rms_norm_backward", False))
)
SOFTMAX_BACKWARD = composed("softmax_backward", ("dy", "y"), functools.partial(_softmax_backward, False))
LOG_SOFTMAX_BACKWARD = composed("log_softmax_backward", ("dy", "y"), functools.partial(_softmax_backward, True))
