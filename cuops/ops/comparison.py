"""Comparing integer arrays with Python integers of any size, as NumPy 2 does."""

import math
from typing import Any

import numpy as np

from cuops.dtypes import DType, supported
from cuops.ops.map import MapOp
from cuops.primitives.elementwise import MapDefinition


def comparable(number: int, other: DType) -> float:
    """`number`, or if no value of `other` reaches it, the infinity that compares with them all alike."""
    if other.kind not in "biu":
        return number
    limits = np.iinfo(np.int64 if other.kind == "b" else other)
    return number if limits.min <= number <= limits.max else math.inf if number > 0 else -math.inf


class ComparisonOp(MapOp):
    def __init__(self, definition: MapDefinition) -> None:
        super().__init__(definition)
        in_range = self.call

        def call(options: tuple[Any, ...], x1: Any, x2: Any, where: Any, out: Any) -> Any:
            try:
                return in_range(options, x1, x2, where, out)
            except OverflowError:
                x1, x2 = (
                    comparable(own, supported(other.dtype, "x"))
                    if isinstance(own, int) and hasattr(other, "dtype")
                    else own
                    for own, other in ((x1, x2), (x2, x1))
                )
            return in_range(options, x1, x2, where, out)

        self.call = call
