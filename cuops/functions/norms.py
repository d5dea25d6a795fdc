"""Normalising along the last axis. 16-bit floats are computed in float32, and integers give float64."""

from cuops.backends import Array
from cuops.ops.program_op import ProgramOp
from cuops.primitives.norms import LAYER_NORM, LAYER_NORM_BACKWARD, RMS_NORM, RMS_NORM_BACKWARD

__all__ = ["layer_norm", "layer_norm_backward", "rms_norm", "rms_norm_backward"]

_LAYER_NORM, _LAYER_NORM_BACKWARD = ProgramOp(LAYER_NORM), ProgramOp(LAYER_NORM_BACKWARD)
_RMS_NORM, _RMS_NORM_BACKWARD = ProgramOp(RMS_NORM), ProgramOp(RMS_NORM_BACKWARD)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5, out: Array | None = None
) -> Array:
    """Return ``(x - mean) / sqrt(var + eps) * weight + bias``, with the mean and variance of each row.

    `weight` and `bias` have an element for each of a row's. The result has the dtype of `x`, whatever theirs.
    """
    return _LAYER_NORM.run((x, eps, weight, bias), (), out)


def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6, out: Array | None = None) -> Array:
    """Return ``x / sqrt(mean(x ** 2) + eps) * weight``, with the mean of each row."""
    return _RMS_NORM.run((x, eps, weight), (), out)


def layer_norm_backward(
    dy: Array, x: Array, weight: Array | None = None, *, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """Return ``(dx, dweight, dbias)``, given the gradient `dy` of `layer_norm`. No weight counts as ones."""
    dx, dweight, dbias = _LAYER_NORM_BACKWARD.run((dy, x, eps, weight))
    return dx, dweight, dbias


def rms_norm_backward(dy: Array, x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> tuple[Array, Array]:
    """Return ``(dx, dweight)``, given the gradient `dy` of `rms_norm`. No weight counts as ones."""
    dx, dweight = _RMS_NORM_BACKWARD.run((dy, x, eps, weight))
    return dx, dweight
