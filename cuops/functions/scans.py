"""Running sums and products, with NumPy's dtypes. 16-bit floats are accumulated in float32."""

from numpy.typing import DTypeLike

from cuops.backends import Array, CallersArray
from cuops.functions.factory import calls
from cuops.primitives.vectors import CUMPROD, CUMSUM, ScanOptions

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]


@calls(CUMSUM)
def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None) -> CallersArray:
    """Return the sum up to each element along `axis`; with None, over all elements in C order.

    Bools and integers are summed in 64 bits, unless `dtype` says otherwise.
    """
    return CUMSUM.call(ScanOptions(axis, dtype), a, out)


@calls(CUMPROD)
def cumprod(
    a: Array, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> CallersArray:
    """Return the product up to each element, as `cumsum` returns the sum."""
    return CUMPROD.call(ScanOptions(axis, dtype), a, out)


@calls(CUMSUM)
def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    include_initial: bool = False,
) -> CallersArray:
    """Return `cumsum`, after a 0 with `include_initial`. An array with several axes needs `axis`."""
    return CUMSUM.call(ScanOptions(axis, dtype, include_initial, needs_axis=True), x, out)


@calls(CUMPROD)
def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    include_initial: bool = False,
) -> CallersArray:
    """Return `cumprod`, after a 1 with `include_initial`. An array with several axes needs `axis`."""
    return CUMPROD.call(ScanOptions(axis, dtype, include_initial, needs_axis=True), x, out)
