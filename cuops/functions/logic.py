"""Logic on truth values, and on the bits of integers."""

from collections.abc import Sequence

import numpy as np

from cuops import dtypes
from cuops.dtypes import DType, OperandType, like
from cuops.functions.factory import X1_X2, binary, declarer, unary
from cuops.kernels import functors

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "invert",
    "left_shift",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "right_shift",
]

_declare = declarer("logic.cuh")


def _truths(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    """Each operand is compared with 0 in its own dtype."""
    if dtype is not None and dtype != dtypes.BOOL:
        raise TypeError
    return (*map(np.dtype, operands), dtypes.BOOL)


logical_and = binary(_declare("logical_and", "LogicalAnd", _truths, X1_X2), "Return whether neither operand is 0.")
logical_or = binary(
    _declare("logical_or", functors.LOGICAL_OR, _truths, X1_X2), "Return whether either operand is not 0."
)
logical_xor = binary(_declare("logical_xor", "LogicalXor", _truths, X1_X2), "Return whether just one operand is 0.")
logical_not = unary(_declare("logical_not", "LogicalNot", _truths), "Return whether `x` is 0.")

bitwise_and = binary(_declare("bitwise_and", "BitwiseAnd", like(np.bitwise_and), X1_X2), "Return ``x1 & x2``.")
bitwise_or = binary(_declare("bitwise_or", "BitwiseOr", like(np.bitwise_or), X1_X2), "Return ``x1 | x2``.")
bitwise_xor = binary(_declare("bitwise_xor", "BitwiseXor", like(np.bitwise_xor), X1_X2), "Return ``x1 ^ x2``.")
bitwise_invert = bitwise_not = invert = unary(
    _declare("bitwise_invert", "BitwiseInvert", like(np.invert)), "Return ``~x``."
)
bitwise_left_shift = left_shift = binary(
    _declare("bitwise_left_shift", "LeftShift", like(np.left_shift), X1_X2),
    "Return ``x1 << x2``. A negative count, or one of the width or more, gives 0.",
)
bitwise_right_shift = right_shift = binary(
    _declare("bitwise_right_shift", "RightShift", like(np.right_shift), X1_X2),
    "Return ``x1 >> x2``. A negative count, or one of the width or more, gives 0, or -1 for a negative `x1`.",
)
