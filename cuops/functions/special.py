"""Less common ufuncs: angles, the parts of a float, whole-number arithmetic, and special functions."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cuops import dtypes
from cuops.backends import Array, CallersArray
from cuops.dtypes import DType, OperandType, like
from cuops.functions import arithmetic, copies
from cuops.functions.arithmetic import POWER
from cuops.functions.factory import X1_X2, BinaryFunction, Operand, UnaryFunction, binary, declarer, unary
from cuops.functions.rounding import trunc
from cuops.primitives.elementwise import ALL_KINDS, Bound
from cuops.runtime.arguments import kept_for_graph

__all__ = [
    "bitwise_count",
    "deg2rad",
    "degrees",
    "divmod",
    "fix",
    "float_power",
    "frexp",
    "gcd",
    "heaviside",
    "i0",
    "lcm",
    "ldexp",
    "logaddexp2",
    "modf",
    "rad2deg",
    "radians",
    "sinc",
]

_declare = declarer("special.cuh")
Outs = tuple[Array | None, Array | None] | None


def _floats_or_doubles(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    common = dtypes.common(operands, dtype)[0]
    return (common if dtypes.kind_of(common) in "fc" else dtypes.FLOAT64,) * 2


def _exponent_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    return like(np.exp)(operands, dtype)[0], dtypes.INT32


deg2rad = radians = unary(
    _declare("deg2rad", "ToRadians", like(np.deg2rad), bound=Bound(2)), "Return an angle in degrees in radians."
)
rad2deg = degrees = unary(
    _declare("rad2deg", "ToDegrees", like(np.rad2deg), bound=Bound(2)), "Return an angle in radians in degrees."
)
fix: UnaryFunction = trunc
heaviside = binary(
    _declare("heaviside", "Heaviside", like(np.heaviside), X1_X2),
    "Return 0 for a negative `x1`, 1 for a positive one, and `x2` for 0.",
)
float_power: BinaryFunction = binary(
    dataclasses.replace(POWER, name="float_power", types=like(np.float_power), kinds=ALL_KINDS),
    "Return ``x1 ** x2``, computed in float64 or complex128.",
)
logaddexp2 = binary(
    _declare("logaddexp2", "LogAddExp2", like(np.logaddexp2), X1_X2, cost="heavy", bound=Bound(4, 5e-7)),
    "Return ``log2(2**x1 + 2**x2)``, without overflow.",
)
ldexp = binary(_declare("ldexp", "ScaleByPowerOfTwo", like(np.ldexp), X1_X2, cost="medium"), "Return ``x1 * 2**x2``.")
gcd = binary(_declare("gcd", "Gcd", like(np.gcd), X1_X2, cost="heavy"), "Return the greatest common divisor.")
lcm = binary(_declare("lcm", "Lcm", like(np.lcm), X1_X2, cost="heavy"), "Return the least common multiple.")
bitwise_count = unary(
    _declare("bitwise_count", "BitCount", like(np.bitwise_count)),
    "Return how many bits of ``abs(x)`` are set, as uint8.",
)
sinc = unary(
    _declare("sinc", "Sinc", _floats_or_doubles, cost="heavy", kinds="f", bound=Bound(6)),
    "Return ``sin(pi * x) / (pi * x)``, and 1 for 0.",
)
i0 = unary(
    _declare("i0", "BesselI0", _floats_or_doubles, cost="heavy", kinds="f", bound=Bound(16)),
    "Return the modified Bessel function of the first kind and order 0.",
)

_FRACTION = _declare("modf", "Fraction", like(np.exp), kinds="f")
_WHOLE = _declare("modf", "WholePart", like(np.exp), kinds="f")
_MANTISSA = _declare("frexp", "Mantissa", like(np.exp), cost="medium", kinds="f")
_EXPONENT = _declare("frexp", "Exponent", _exponent_types, cost="medium", kinds="f")


def _delivered(results: tuple[Array, Array], out: Outs) -> tuple[CallersArray, CallersArray]:
    """Both were computed before either is written, as `out` may overlap an operand."""
    if out is not None and (type(out) is not tuple or len(out) != 2):
        raise TypeError("out must be a tuple of two arrays or None")
    first, second = (
        result if to is None else copies.copy(kept_for_graph(result), to)
        for result, to in zip(results, out or (None, None), strict=True)
    )
    return first, second


def divmod(x1: Operand, x2: Operand, /, *, out: Outs = None) -> tuple[CallersArray, CallersArray]:
    """Return ``(x1 // x2, x1 % x2)``."""
    return _delivered((arithmetic.floor_divide(x1, x2), arithmetic.remainder(x1, x2)), out)


def modf(x: Operand, /, *, out: Outs = None) -> tuple[CallersArray, CallersArray]:
    """Return the fractional and the whole part, both with the sign of `x`."""
    return _delivered((_FRACTION.apply((x,)), _WHOLE.apply((x,))), out)


def frexp(x: Operand, /, *, out: Outs = None) -> tuple[CallersArray, CallersArray]:
    """Return a mantissa from 0.5 to below 1 in size and an int32 exponent, with ``x = mantissa * 2**exponent``."""
    return _delivered((_MANTISSA.apply((x,)), _EXPONENT.apply((x,))), out)
