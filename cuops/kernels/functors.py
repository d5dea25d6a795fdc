"""The functors that passes and composed functions name. Their elementwise functions take them from here too."""

from cuops.kernels.map import Functor

_ARITHMETIC, _ELEMENTARY = ("functors/arithmetic.cuh",), ("functors/elementary.cuh",)
_COMPARISON, _GATHER = ("functors/comparison.cuh",), ("functors/gather.cuh",)
_PARTS, _SELECTION = ("functors/parts.cuh",), ("functors/selection.cuh",)
_AS_NUMPY = ("functors/as_numpy.cuh",)

ADD, SUBTRACT = Functor("Add", _ARITHMETIC), Functor("Subtract", _ARITHMETIC)
MULTIPLY, DIVIDE = Functor("Multiply", _ARITHMETIC), Functor("Divide", _ARITHMETIC, "medium")
MULTIPLY_ADD = Functor("MultiplyAdd", _AS_NUMPY)
POWER = Functor("Power", _ARITHMETIC, "heavy", shortcut_operands=(1,), library_dtypes="d")
REMAINDER = Functor("Remainder", _ARITHMETIC, "heavy", shortcut_operands=(0, 1))
MAXIMUM, MINIMUM = Functor("Maximum", _ARITHMETIC), Functor("Minimum", _ARITHMETIC)
EXP, SQUARE = Functor("Exp", _ELEMENTARY, "medium", library_dtypes="FD"), Functor("Square", _ELEMENTARY)
# The exponential of a number that is not above 0.
EXP_OF_GAP = Functor("ExpOfGap", ("functors/reduce.cuh",), "medium")
LOG1P = Functor("Log1p", _ELEMENTARY, "medium", library_dtypes="fd")
EXPM1 = Functor("Expm1", _ELEMENTARY, "medium", library_dtypes="d")
SQRT, RSQRT = Functor("Sqrt", _ELEMENTARY, "medium"), Functor("Rsqrt", _ELEMENTARY)
ABS, CONJ = Functor("Abs", _PARTS), Functor("Conj", _PARTS)
WHERE, CLIP = Functor("Where", _SELECTION), Functor("Clip", _SELECTION)
LOGICAL_OR, NOT_EQUAL = Functor("LogicalOr", ("functors/logic.cuh",)), Functor("NotEqual", _COMPARISON)
HINGE, HINGE_SLOPE = Functor("Hinge", ("functors/loss.cuh",)), Functor("HingeSlope", ("functors/loss.cuh",))
IS_OUTSIDE = Functor("IsOutside", ("functors/reduce.cuh",))
EQUAL, GREATER = Functor("Equal", _COMPARISON), Functor("Greater", _COMPARISON)
FROM_END, OFFSET_OF = Functor("FromEnd", _GATHER), Functor("OffsetOf", _GATHER)


def fetch(c_type: str, alignment: int) -> Functor:
    """It reads the element that lies at an offset from an address."""
    # A CPU reads element by element. In a loop of its own, that leaves the rest of a formula to SIMD.
    apart = {"float": "f", "double": "d"}.get(c_type, "")
    return Functor(f"Fetch<{c_type}, {alignment}>", _GATHER, "medium", library_dtypes=apart)


def truncated_or_lowest(c_type: str) -> Functor:
    """It casts a float to an integer of 32 or 64 bits as x86 does."""
    return Functor(f"TruncatedOrLowest<{c_type}>", _AS_NUMPY)
