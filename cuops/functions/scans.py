"""Running sums and products, with NumPy's dtypes. 16-bit floats are accumulated in float32."""

from cuops.backends import Array
from cuops.ops.program_op import ProgramOp
from cuops.primitives.vectors import CUMPROD, CUMSUM

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]

_CUMSUM, _CUMPROD = ProgramOp(CUMSUM), ProgramOp(CUMPROD)


def cumsum(a: Array, axis: int | None = None, dtype: object = None, out: Array | None = None) -> Array:
    """Return the sum up to each element along `axis`; with None, over all elements in C order.

    Bools and integers are summed in 64 bits, unless `dtype` says otherwise.
    """
    return _CUMSUM.run((a,), (axis, dtype, False, False), out)


def cumprod(a: Array, axis: int | None = None, dtype: object = None, out: Array | None = None) -> Array:
    """Return the product up to each element, as `cumsum` returns the sum."""
    return _CUMPROD.run((a,), (axis, dtype, False, False), out)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: object = None,
    out: Array | None = None,
    include_initial: bool = False,
) -> Array:
    """Return `cumsum`, after a 0 with `include_initial`. An array with several axes needs `axis`."""
    return _CUMSUM.run((x,), (axis, dtype, include_initial, True), out)


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: object = None,
    out: Array | None = None,
    include_initial: bool = False,
) -> Array:
    """Return `cumprod`, after a 1 with `include_initial`. An array with several axes needs `axis`."""
    return _CUMPROD.run((x,), (axis, dtype, include_initial, True), out)
