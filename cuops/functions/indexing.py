"""Taking elements by index, and summing by index.

With `check`, a call waits for the device, and a bad index raises IndexError before anything is written. Without it,
a call can be captured in a graph, and a bad index touches no foreign memory. Sums give the same bits on every run.
"""

from typing import Literal

from cuops.backends import Array, CallersArray
from cuops.functions import reductions
from cuops.functions.factory import Operand, calls, public
from cuops.primitives.by_index import (
    BINCOUNT,
    INDEX_ADD,
    SEGMENT_SUM,
    TAKE,
    TAKE_ALONG_AXIS,
    IndexOptions,
    SegmentOptions,
)
from cuops.primitives.primitive import stand_in_among
from cuops.runtime import options
from cuops.runtime.arguments import host_array, is_array

__all__ = ["bincount", "index_add", "segment_sum", "take", "take_along_axis"]


Mode = Literal["raise", "wrap", "clip"]


@calls(TAKE)
def take(
    x: Array,
    indices: Operand,
    axis: int | None = None,
    out: Array | None = None,
    mode: Mode = "raise",
    *,
    check: bool = True,
) -> CallersArray:
    """Return the elements at `indices` along `axis`; with None, among all elements in C order.

    A negative index counts from the end. One that is out of range raises IndexError, or by `mode` wraps around or is
    clipped. With ``check=False``, the call does not wait for the device, and such an index gives an arbitrary value.
    """
    return TAKE.call(IndexOptions(axis, mode, check), x, indices, out)


@calls(TAKE_ALONG_AXIS)
def take_along_axis(
    x: Array, indices: Array, axis: int | None = -1, *, mode: Mode = "raise", check: bool = True
) -> CallersArray:
    """Return for each row along `axis` its elements at that row of `indices`, as from `argsort`.

    The other axes broadcast. `mode` and `check` are as for `take`.
    """
    return TAKE_ALONG_AXIS.call(IndexOptions(axis, mode, check), x, indices)


@calls(INDEX_ADD)
def index_add(x: Array, indices: Array, values: Operand, axis: int = 0, *, check: bool = True) -> CallersArray:
    """Add ``values[i]`` to ``x[indices[i]]`` along `axis`, in place, and return `x`. Repeated indices are summed.

    `values` broadcasts to the shape of ``take(x, indices, axis)``. An index that is negative or too large raises
    IndexError. With ``check=False``, the call does not wait for the device, and such an index adds nothing.
    """
    return INDEX_ADD.call(IndexOptions(axis, None, check), x, indices, values)


@calls(SEGMENT_SUM)
def segment_sum(values: Array, segment_ids: Array, num_segments: int, *, check: bool = True) -> CallersArray:
    """Return for each id below `num_segments` the sum of the rows of `values` that have it, or 0.

    The ids may be in any order. Bools and integers are summed in 64 bits. `check` is as for `index_add`.
    """
    return SEGMENT_SUM.call(SegmentOptions(num_segments, check), values, segment_ids)


@calls(BINCOUNT)
@public
def bincount(x: Array, weights: Array | None = None, minlength: int = 0) -> CallersArray:
    """Return how often each number from 0 to the largest occurs in `x`, as int64, or its `weights` summed in float64.

    The result has at least `minlength` elements. To find its length, the call waits for the device. In a fused
    function the length is `minlength`, and a larger number raises IndexError.
    """
    with options.errors_of("bincount"):
        length = options.at_least(minlength, 0, "minlength")
    if stand_in_among((x, weights)) is not None:
        return BINCOUNT.call(SegmentOptions(length, True), x, weights)
    if is_array(x) and x.ndim == 1 and x.size and x.dtype.kind in "biu":
        ends = reductions.min(x), reductions.max(x)
        least, most = (int(host_array(end)) for end in ends)
        if least < 0:
            raise ValueError(f"bincount: x must have no negative element, but has {least}")
        length = max(length, most + 1)
    return BINCOUNT.call(SegmentOptions(length, False), x, weights)
