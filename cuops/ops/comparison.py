"""Comparing integer arrays with Python integers of any size, as NumPy 2 does."""

import math
from typing import Any

import numpy as np

from cuops.dtypes import DType
from cuops.ops.map import MapOp


def comparable(number: int, other: DType) -> float:
    """`number`, or if no value of `other` reaches it, the infinity that compares with them all alike."""
    if other.kind not in "biu":
        return number
    limits = np.iinfo(np.int64 if other.kind == "b" else other)
    return number if limits.min <= number <= limits.max else math.inf if number > 0 else -math.inf


class ComparisonOp(MapOp):
    def run(
        self, inputs: tuple[Any, ...], out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        try:
            return super().run(inputs, out, where, dtype, casting)
        except OverflowError:
            inputs = tuple(
                comparable(own, other.dtype) if isinstance(own, int) and hasattr(other, "dtype") else own
                for own, other in zip(inputs, inputs[::-1], strict=True)
            )
        return super().run(inputs, out, where, dtype, casting)
