"""The functors that passes and composed functions name. Their elementwise functions take them from here too."""

from cuops.kernels import Functor

_ARITHMETIC, _ELEMENTARY = ("functors/arithmetic.cuh",), ("functors/elementary.cuh",)
_COMPARISON, _GATHER = ("functors/comparison.cuh",), ("functors/gather.cuh",)

ADD, SUBTRACT = Functor("Add", _ARITHMETIC), Functor("Subtract", _ARITHMETIC)
MULTIPLY, DIVIDE = Functor("Multiply", _ARITHMETIC), Functor("Divide", _ARITHMETIC, "medium")
POWER = Functor("Power", _ARITHMETIC, "heavy", shortcut_operands=(1,), library_dtypes="d")
EXP, SQUARE = Functor("Exp", _ELEMENTARY, "medium", library_dtypes="d"), Functor("Square", _ELEMENTARY)
# The exponential of a number that is not above 0.
EXP_OF_GAP = Functor("ExpOfGap", ("functors/reduce.cuh",), "medium", library_dtypes="d")
LOG1P = Functor("Log1p", _ELEMENTARY, "medium", library_dtypes="fd")
WHERE = Functor("Where", ("functors/selection.cuh",))
EQUAL, GREATER = Functor("Equal", _COMPARISON), Functor("Greater", _COMPARISON)
FROM_END, OFFSET_OF = Functor("FromEnd", _GATHER), Functor("OffsetOf", _GATHER)


def fetch(c_type: str, alignment: int) -> Functor:
    """It reads the element that lies at an offset from an address."""
    return Functor(f"Fetch<{c_type}, {alignment}>", _GATHER, "medium")
