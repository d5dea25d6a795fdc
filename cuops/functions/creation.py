"""Making arrays."""

import math
import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.graph.expression import Expression
from cuops.graph.nodes import Index
from cuops.primitives.composition import composed

__all__ = ["arange"]


class _RangeOptions(NamedTuple):
    start: float
    stop: float
    step: float
    dtype: DTypeLike | None


def _arange(chosen: _RangeOptions, like: Expression) -> Expression:
    start, stop, step, dtype = chosen
    for name, number in {"start": start, "stop": stop, "step": step}.items():
        if not isinstance(number, numbers.Real):
            raise TypeError(f"{name} must be a real number, not {number!r}")
        if not math.isfinite(number):
            raise ValueError(f"{name} must be finite, not {number}")
    if step == 0:
        raise ValueError("step must not be 0")
    wanted = np.result_type(np.int64, *map(np.asarray, (start, stop, step))) if dtype is None else dtype
    result = dtypes.supported(wanted, "dtype")
    if dtypes.kind_of(result) not in "iuf":
        raise TypeError(f"not defined for dtype={result}")
    start, stop, step = (int(n) if isinstance(n, numbers.Integral) else float(n) for n in (start, stop, step))
    count = max(
        int(-((start - stop) // step)) if isinstance(stop - start + step, int) else math.ceil((stop - start) / step), 0
    )
    # As in NumPy, the step is the gap between the first two elements once they are rounded.
    first, second = (np.array([start, start + step * (count > 1)], result)).astype(working := dtypes.computed(result))
    with np.errstate(over="ignore"):
        gap = second - first
    steps: Expression = like.of(like.graph.add(Index(count))).to(working) * gap + first
    return steps.to(result)


_ARANGE = composed("arange", ("like",), _arange)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    like: Array | None = None,
) -> CallersArray:
    """Return the numbers from `start` up to `stop`, `step` apart; with one number, from 0 up to that.

    The result is on the device of the array `like`, or else a NumPy array. In a fused function, pass `like`: the
    numbers are then worked out where they are used, and take no memory.
    """
    start, stop = (0, start) if stop is None else (start, stop)
    return _ARANGE.call(_RangeOptions(start, stop, step, dtype), False if like is None else like)
