"""Layer and RMS normalisation, and their backward passes."""

import functools
from collections.abc import Callable

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph.expression import Expression
from cuops.kernels import functors
from cuops.primitives.composition import Composed
from cuops.primitives.primitive import Kind, NoOptions
from cuops.problems.program import float_for


def _rows(x: Expression) -> tuple[Expression, tuple[int], DType]:
    """Return the rows in the dtype to compute in, with their axis and the result's dtype."""
    if not x.require().shape:
        raise ValueError(f"{x.name} must have an axis to normalise along, but is 0-d")
    return x.to(dtypes.computed(float_for(x.dtype))), (x.rank - 1,), float_for(x.dtype)


def _for_each_column(factor: Expression, x: Expression) -> Expression:
    return factor.require().require_shape(x.shape[-1:], "as the last axis of x has").to(x.dtype)


def _gaps_and_scale(x: Expression, row: tuple[int], eps: Expression, is_centred: bool) -> tuple[Expression, Expression]:
    gaps = x - x.mean(row) if is_centred else x
    return gaps, ((gaps * gaps).mean(row) + eps.require().require_shape((), "as a number has")).apply(functors.RSQRT)


def _forward(
    is_centred: bool,
    options: NoOptions,
    x: Expression,
    eps: Expression,
    weight: Expression | None,
    bias: Expression | None = None,
) -> Expression:
    x, row, dtype = _rows(x)
    gaps, scale = _gaps_and_scale(x, row, eps, is_centred)
    y = gaps * scale * _for_each_column(weight, x) if weight else gaps * scale
    return (y + _for_each_column(bias, x) if bias else y).labelled(dtype)


def _backward(
    is_centred: bool, options: NoOptions, dy: Expression, x: Expression, eps: Expression, weight: Expression | None
) -> tuple[Expression, ...]:
    x, row, dtype = _rows(x)
    dy = dy.require().require_shape(x.shape, "as x has").to(x.dtype)
    gaps, scale = _gaps_and_scale(x, row, eps, is_centred)
    y, slope = gaps * scale, dy * _for_each_column(weight, x) if weight else dy
    # The mean of `slope * y`, in the same pass as the variance.
    along = (slope * gaps).mean(row) * scale
    dx = ((slope - slope.mean(row) if is_centred else slope) - y * along) * scale
    sums, of_weight = (dy * y, dy) if is_centred else (dy * y,), float_for(weight.dtype) if weight else dtype
    return dx.labelled(dtype), *(terms.sum_of_rows().labelled(of_weight) for terms in sums)


def _declare(
    name: str, operands: tuple[str, ...], body: Callable[..., Expression | tuple[Expression, ...]]
) -> Composed[NoOptions]:
    is_centred = name.startswith("layer")
    return Composed(name, operands, functools.partial(body, is_centred), kind=Kind.ROWS, optional=("weight", "bias"))


LAYER_NORM = _declare("layer_norm", ("x", "eps", "weight", "bias"), _forward)
RMS_NORM = _declare("rms_norm", ("x", "eps", "weight"), _forward)
LAYER_NORM_BACKWARD = _declare("layer_norm_backward", ("dy", "x", "eps", "weight"), _backward)
RMS_NORM_BACKWARD = _declare("rms_norm_backward", ("dy", "x", "eps", "weight"), _backward)
