"""The arithmetic group."""

from typing import Any, Literal

from cuops.backends import Array
from cuops.dtypes import Casting
from cuops.functions.factory import Operand, binary, elementwise
from cuops.ops.map import MapOp
from cuops.primitives import arithmetic as declared
from cuops.primitives.arithmetic import check_rounding_mode

__all__ = [
    "add",
    "div",
    "divide",
    "floor_divide",
    "lerp",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "multiply",
    "pow",
    "power",
    "remainder",
    "sub",
    "subtract",
    "true_divide",
]

_ADD, _ADD_SCALED = MapOp(declared.ADD), MapOp(declared.ADD_SCALED)
_SUBTRACT, _SUBTRACT_SCALED = MapOp(declared.SUBTRACT), MapOp(declared.SUBTRACT_SCALED)
_DIVISIONS = {mode: MapOp(declaration) for mode, declaration in declared.DIVISIONS.items()}
# As is_unscaled, without its call: Python keeps one object for each small integer.
_UNSCALED = 1
_LERP = MapOp(declared.LERP)


@elementwise(declared.ADD)
def add(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: Any = None,
    casting: Casting = "same_kind",
    alpha: float = 1,
) -> Array:
    """Return ``x1 + alpha * x2``, rounded once. Integer operands need an integer `alpha`."""
    if alpha is _UNSCALED:
        return _ADD.call((dtype, casting), x1, x2, where, out)
    return _ADD_SCALED.run((x1, x2, alpha), out, where, dtype, casting)


@elementwise(declared.SUBTRACT)
def subtract(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: Any = None,
    casting: Casting = "same_kind",
    alpha: float = 1,
) -> Array:
    """Return ``x1 - alpha * x2``, rounded once. Integer operands need an integer `alpha`."""
    if alpha is _UNSCALED:
        return _SUBTRACT.call((dtype, casting), x1, x2, where, out)
    return _SUBTRACT_SCALED.run((x1, x2, alpha), out, where, dtype, casting)


@elementwise(declared.DIVIDE)
def divide(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: Any = None,
    casting: Casting = "same_kind",
    rounding_mode: Literal["trunc", "floor"] | None = None,
) -> Array:
    """Return ``x1 / x2``, rounded toward zero or down if `rounding_mode` is "trunc" or "floor".

    Integers give float64 without a rounding mode, and stay exact integers with one.
    """
    if rounding_mode is not None:
        check_rounding_mode("divide", rounding_mode)
    return _DIVISIONS[rounding_mode].call((dtype, casting), x1, x2, where, out)


@elementwise(declared.LERP)
def lerp(
    start: Operand,
    end: Operand,
    weight: Operand,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: Any = None,
    casting: Casting = "same_kind",
) -> Array:
    """Return ``start + weight * (end - start)``. Weights 0 and 1 give that end exactly."""
    return _LERP.run((start, end, weight), out, where, dtype, casting)


multiply = binary(declared.MULTIPLY, "Return ``x1 * x2``.")
floor_divide = binary(declared.FLOOR_DIVIDE, "Return ``x1 // x2``. An integer over 0 gives 0.")
remainder = binary(declared.REMAINDER, "Return ``x1 % x2``, which has the sign of `x2`. An integer modulo 0 gives 0.")
power = binary(
    declared.POWER,
    """Return ``x1 ** x2``; for floats, C's ``pow``.

    For integers, a negative scalar exponent raises ValueError. One in an array gives 0, or +-1 for a base of +-1.""",
)
maximum = binary(declared.MAXIMUM, "Return the larger operand. NaN wins, and +0 is above -0.")
minimum = binary(declared.MINIMUM, "Return the smaller operand. NaN wins, and -0 is below +0.")

sub = subtract
mul = multiply
div = true_divide = divide
mod = remainder
pow = power
