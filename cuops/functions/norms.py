"""Normalising along the last axis. 16-bit floats are computed in float32, and integers give float64."""

from cuops.backends import Array, CallersArray
from cuops.functions.factory import calls
from cuops.primitives.norms import LAYER_NORM, LAYER_NORM_BACKWARD, RMS_NORM, RMS_NORM_BACKWARD

__all__ = ["layer_norm", "layer_norm_backward", "rms_norm", "rms_norm_backward"]


@calls(LAYER_NORM)
def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5, out: Array | None = None
) -> CallersArray:
    """Return ``(x - mean) / sqrt(var + eps) * weight + bias``, with the mean and variance of each row.

    `weight` and `bias` have an element for each of a row's. The result has the dtype of `x`, whatever theirs.
    """
    return LAYER_NORM.call((), x, eps, weight, bias, out)


@calls(RMS_NORM)
def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6, out: Array | None = None) -> CallersArray:
    """Return ``x / sqrt(mean(x ** 2) + eps) * weight``, with the mean of each row."""
    return RMS_NORM.call((), x, eps, weight, out)


@calls(LAYER_NORM_BACKWARD)
def layer_norm_backward(
    dy: Array, x: Array, weight: Array | None = None, *, eps: float = 1e-5
) -> tuple[CallersArray, CallersArray, CallersArray]:
    """Return ``(dx, dweight, dbias)``, given the gradient `dy` of `layer_norm`. No weight counts as ones."""
    dx, dweight, dbias = LAYER_NORM_BACKWARD.call((), dy, x, eps, weight)
    return dx, dweight, dbias


@calls(RMS_NORM_BACKWARD)
def rms_norm_backward(
    dy: Array, x: Array, weight: Array | None = None, *, eps: float = 1e-6
) -> tuple[CallersArray, CallersArray]:
    """Return ``(dx, dweight)``, given the gradient `dy` of `rms_norm`. No weight counts as ones."""
    dx, dweight = RMS_NORM_BACKWARD.call((), dy, x, eps, weight)
    return dx, dweight
