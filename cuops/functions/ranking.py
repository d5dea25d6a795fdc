"""Softmax, top-k and sorting."""

from cuops.backends import Array
from cuops.ops.program_op import ProgramOp
from cuops.primitives.norms import LOG_SOFTMAX_BACKWARD, SOFTMAX_BACKWARD
from cuops.primitives.softmax import LOG_SOFTMAX, SOFTMAX
from cuops.primitives.sorting import ARGSORT, SORT
from cuops.primitives.topk import SOFTMAX_TOPK, TOPK

__all__ = [
    "argsort",
    "log_softmax",
    "log_softmax_backward",
    "softmax",
    "softmax_backward",
    "softmax_topk",
    "sort",
    "topk",
]

_SOFTMAX, _LOG_SOFTMAX = ProgramOp(SOFTMAX), ProgramOp(LOG_SOFTMAX)
_SOFTMAX_BACKWARD, _LOG_SOFTMAX_BACKWARD = ProgramOp(SOFTMAX_BACKWARD), ProgramOp(LOG_SOFTMAX_BACKWARD)
_SORT, _ARGSORT = ProgramOp(SORT), ProgramOp(ARGSORT)
_TOPK, _SOFTMAX_TOPK = ProgramOp(TOPK), ProgramOp(SOFTMAX_TOPK)


def softmax(x: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None) -> Array:
    """Return ``exp(x)`` over its sum along `axis`. Integers give float64.

    Entries of -inf get probability 0, but a row with no finite maximum is all NaN. `out` may be `x`.
    """
    return _SOFTMAX.run((x,), (axis,), out)


def log_softmax(x: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None) -> Array:
    """Return the logarithm of `softmax`, which stays finite where that would round to 0."""
    return _LOG_SOFTMAX.run((x,), (axis,), out)


def softmax_backward(
    dy: Array, y: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None
) -> Array:
    """Return the gradient of the input of `softmax`, given its result `y` and that result's gradient `dy`."""
    return _SOFTMAX_BACKWARD.run((dy, y), (axis,), out)


def log_softmax_backward(
    dy: Array, y: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None
) -> Array:
    """Return the gradient of the input of `log_softmax`, given its result `y` and that result's gradient `dy`."""
    return _LOG_SOFTMAX_BACKWARD.run((dy, y), (axis,), out)


def sort(x: Array, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """Return a copy that is sorted along `axis`; with None, of all elements. NaN counts as the largest value.

    Equal values, such as 0 and -0, keep their order in either direction, whatever `stable` says.
    """
    return _SORT.run((x,), (axis, descending))


def argsort(x: Array, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """Return the int64 indices along `axis` of the elements of `sort`."""
    return _ARGSORT.run((x,), (axis, descending))


def topk(x: Array, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    """Return ``(values, indices)`` of the `k` largest or smallest elements along `axis`, best first.

    Indices are int64. Equal values come lowest index first, and NaN counts as the largest value.
    `k` is from 0 to the axis's length.
    """
    values, indices = _TOPK.run((x,), (k, axis, largest))
    return values, indices


def softmax_topk(logits: Array, k: int) -> tuple[Array, Array]:
    """Return ``(probabilities, indices)`` of the `k` largest logits along the last axis, as `topk` orders them.

    The probabilities are those of a softmax over the whole row, which is never written out.
    """
    probabilities, indices = _SOFTMAX_TOPK.run((logits,), (k,))
    return probabilities, indices
