"""The arithmetic group."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType, OperandType, like
from cuops.functions.factory import Operand, binary, elementwise
from cuops.kernels import Functor, functors
from cuops.kernels.map import Cost
from cuops.primitives.elementwise import ALL_KINDS, Bound, Elementwise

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


def _functor(name: str, cost: Cost = "light") -> Functor:
    return Functor(name, ("functors/arithmetic.cuh",), cost)


def _negative_exponent(dtype: DType, exponent: float) -> str | None:
    return "integers cannot be raised to a negative power" if dtype.kind == "i" and exponent < 0 else None


def _lerp_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    # Bools cannot be subtracted, so they count as NumPy counts them in a division or a power.
    return tuple(dtypes.INT8 if t == dtypes.BOOL and dtype is None else t for t in dtypes.common(operands, dtype))


ADD = Elementwise("add", functors.ADD, like(np.add), kinds=ALL_KINDS)
SUBTRACT = Elementwise("subtract", functors.SUBTRACT, like(np.subtract), kinds=ALL_KINDS)
ADD_SCALED = Elementwise(
    "add",
    _functor("AddScaled"),
    like(np.add),
    numbers=("alpha",),
    kinds=ALL_KINDS,
    in_numpy=lambda x1, x2, alpha: x1 + alpha * x2,
)
SUBTRACT_SCALED = dataclasses.replace(
    ADD_SCALED,
    name="subtract",
    functor=_functor("SubtractScaled"),
    types=like(np.subtract),
    in_numpy=lambda x1, x2, alpha: x1 - alpha * x2,
)
MULTIPLY = Elementwise("multiply", functors.MULTIPLY, like(np.multiply), kinds=ALL_KINDS, bound=Bound(complex_ulps=3))
DIVIDE = Elementwise("divide", functors.DIVIDE, like(np.divide), kinds=ALL_KINDS, bound=Bound(complex_ulps=6))
TRUNC_DIVIDE = Elementwise(
    "divide", _functor("TruncDivide", "medium"), like(np.floor_divide), in_numpy=lambda x1, x2: np.trunc(x1 / x2)
)
FLOOR_DIVIDE = Elementwise(
    "floor_divide",
    dataclasses.replace(functors.REMAINDER, name="FloorDivide"),
    like(np.floor_divide),
    in_numpy=np.floor_divide,
)
REMAINDER = Elementwise("remainder", functors.REMAINDER, like(np.remainder))
POWER = Elementwise(
    "power",
    functors.POWER,
    like(np.power),
    guards={"x2": _negative_exponent},
    kinds=ALL_KINDS,
    bound=Bound(4.5, complex_ulps=16, note="the complex bound is times 1 + abs(x2 * log(x1)) + abs(x2)"),
)
MAXIMUM = Elementwise("maximum", functors.MAXIMUM, like(np.maximum))
MINIMUM = Elementwise("minimum", functors.MINIMUM, like(np.minimum))
LERP = Elementwise(
    "lerp",
    _functor("Lerp"),
    _lerp_types,
    ("start", "end", "weight"),
    unrounded=("weight",),
    bound=Bound(2, note="in ulps of the larger end, for a weight from 0 to 1"),
    in_numpy=lambda start, end, weight: start + weight * (end - start),
)

DIVISIONS = {None: DIVIDE, "trunc": TRUNC_DIVIDE, "floor": dataclasses.replace(FLOOR_DIVIDE, name="divide")}


def check_rounding_mode(caller: str, mode: object) -> None:
    if not (mode is None or (isinstance(mode, str) and mode in DIVISIONS)):
        raise ValueError(f"{caller}: rounding_mode must be None, 'trunc' or 'floor', not {mode!r}")


# The default `alpha`, which is told by identity: 1.0 is not it, as integers refuse any float.
_UNSCALED = 1


@elementwise(ADD)
def add(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    alpha: float = 1,
) -> CallersArray:
    """Return ``x1 + alpha * x2``, rounded once. Integer operands need an integer `alpha`."""
    if alpha is _UNSCALED:
        return ADD.call((dtype, casting), x1, x2, where, out)
    return ADD_SCALED.apply((x1, x2, alpha), out, where, dtype, casting)


@elementwise(SUBTRACT)
def subtract(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    alpha: float = 1,
) -> CallersArray:
    """Return ``x1 - alpha * x2``, rounded once. Integer operands need an integer `alpha`."""
    if alpha is _UNSCALED:
        return SUBTRACT.call((dtype, casting), x1, x2, where, out)
    return SUBTRACT_SCALED.apply((x1, x2, alpha), out, where, dtype, casting)


@elementwise(DIVIDE)
def divide(
    x1: Operand,
    x2: Operand,
    /,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
    rounding_mode: Literal["trunc", "floor"] | None = None,
) -> CallersArray:
    """Return ``x1 / x2``, rounded toward zero or down if `rounding_mode` is "trunc" or "floor".

    Integers give float64 without a rounding mode, and stay exact integers with one.
    """
    if rounding_mode is not None:
        check_rounding_mode("divide", rounding_mode)
    return DIVISIONS[rounding_mode].call((dtype, casting), x1, x2, where, out)


@elementwise(LERP)
def lerp(
    start: Operand,
    end: Operand,
    weight: Operand,
    out: Array | None = None,
    *,
    where: Operand = True,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> CallersArray:
    """Return ``start + weight * (end - start)``. Weights 0 and 1 give that end exactly."""
    return LERP.apply((start, end, weight), out, where, dtype, casting)


multiply = binary(MULTIPLY, "Return ``x1 * x2``.")
floor_divide = binary(FLOOR_DIVIDE, "Return ``x1 // x2``. An integer over 0 gives 0.")
remainder = binary(REMAINDER, "Return ``x1 % x2``, which has the sign of `x2`. An integer modulo 0 gives 0.")
power = binary(
    POWER,
    """Return ``x1 ** x2``; for floats, C's ``pow``.

    For integers, a negative scalar exponent raises ValueError. One in an array gives 0, or +-1 for a base of +-1.""",
)
maximum = binary(MAXIMUM, "Return the larger operand. NaN wins, and +0 is above -0.")
minimum = binary(MINIMUM, "Return the smaller operand. NaN wins, and -0 is below +0.")

sub = subtract
mul = multiply
div = true_divide = divide
mod = remainder
pow = power
