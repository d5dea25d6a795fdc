"""Softmax, top-k and sorting."""

from cuops.backends import Array, CallersArray
from cuops.functions.factory import calls
from cuops.primitives.softmax import LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD, SOFTMAX, SOFTMAX_BACKWARD, SoftmaxOptions
from cuops.primitives.sorting import ARGSORT, SORT, SortOptions
from cuops.primitives.topk import SOFTMAX_TOPK, TOPK, TopKOptions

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


@calls(SOFTMAX)
def softmax(x: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None) -> CallersArray:
    """Return ``exp(x)`` over its sum along `axis`. Integers give float64.

    Entries of -inf get probability 0, but a row with no finite maximum is all NaN. `out` may be `x`.
    """
    return SOFTMAX.call(SoftmaxOptions(axis), x, out)


@calls(LOG_SOFTMAX)
def log_softmax(x: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None) -> CallersArray:
    """Return the logarithm of `softmax`, which stays finite where that would round to 0."""
    return LOG_SOFTMAX.call(SoftmaxOptions(axis), x, out)


@calls(SOFTMAX_BACKWARD)
def softmax_backward(
    dy: Array, y: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None
) -> CallersArray:
    """Return the gradient of the input of `softmax`, given its result `y` and that result's gradient `dy`."""
    return SOFTMAX_BACKWARD.call(SoftmaxOptions(axis), dy, y, out)


@calls(LOG_SOFTMAX_BACKWARD)
def log_softmax_backward(
    dy: Array, y: Array, axis: int | tuple[int, ...] | None = -1, *, out: Array | None = None
) -> CallersArray:
    """Return the gradient of the input of `log_softmax`, given its result `y` and that result's gradient `dy`."""
    return LOG_SOFTMAX_BACKWARD.call(SoftmaxOptions(axis), dy, y, out)


@calls(SORT)
def sort(x: Array, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> CallersArray:
    """Return a copy that is sorted along `axis`; with None, of all elements. NaN counts as the largest value.

    Equal values, such as 0 and -0, keep their order in either direction, whatever `stable` says.
    """
    return SORT.call(SortOptions(axis, descending), x)


@calls(ARGSORT)
def argsort(x: Array, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> CallersArray:
    """Return the int64 indices along `axis` of the elements of `sort`."""
    return ARGSORT.call(SortOptions(axis, descending), x)


@calls(TOPK)
def topk(x: Array, k: int, axis: int = -1, *, largest: bool = True) -> tuple[CallersArray, CallersArray]:
    """Return ``(values, indices)`` of the `k` largest or smallest elements along `axis`, best first.

    Indices are int64. Equal values come lowest index first, and NaN counts as the largest value.
    `k` is from 0 to the axis's length.
    """
    values, indices = TOPK.call(TopKOptions(k, axis, largest), x)
    return values, indices


@calls(SOFTMAX_TOPK)
def softmax_topk(logits: Array, k: int) -> tuple[CallersArray, CallersArray]:
    """Return ``(probabilities, indices)`` of the `k` largest logits along the last axis, as `topk` orders them.

    The probabilities are those of a softmax over the whole row, which is never written out.
    """
    probabilities, indices = SOFTMAX_TOPK.call(TopKOptions(k), logits)
    return probabilities, indices
