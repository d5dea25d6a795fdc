"""Operands that a block moves through shared memory (cuda_src/core/span.cuh)."""

import math
from collections.abc import Sequence

from cuops.integers import ceil_divide
from cuops.kernels.access import ADDRESS, COUNTER
from cuops.kernels.map import MapOperand

# An input's gaps are read too, and may add this much to its traffic.
_MOST_GAPS = 0.25
# Sizes are rounded up to this, so that similar shapes share a kernel. It also leaves room to align a copy.
SPAN_UNIT = 256


def span_bytes(operand: MapOperand, order: Sequence[int], count: int, *, allows_gaps: bool) -> int | None:
    """The most bytes that `count` successive elements cover, if the axes go in `order`, slowest first.

    None if they do not lie in that order, or not close enough together.
    """
    if operand.strides is None or operand.dtype in (ADDRESS, COUNTER) or operand.phase % operand.itemsize:
        return None
    size = run = operand.itemsize
    gaps, elements = 0, 1
    for axis in (axis for axis in reversed(order) if operand.shape[axis] > 1):
        gap = operand.strides[axis] - run
        if gap < 0 or gap % size:
            return None
        gaps += gap * ceil_divide(count - 1, elements)
        run, elements = operand.strides[axis] * operand.shape[axis], elements * operand.shape[axis]
    if gaps > allows_gaps * _MOST_GAPS * count * size:
        return None
    return math.ceil((count * size + gaps) / SPAN_UNIT) * SPAN_UNIT
