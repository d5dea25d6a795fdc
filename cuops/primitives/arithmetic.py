"""The declarations of the arithmetic group."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuops import dtypes
from cuops.dtypes import DType, OperandType, like
from cuops.graph import functors
from cuops.kernels import Functor
from cuops.primitives.elementwise import ALL_KINDS, Bound, Elementwise


def _functor(name: str, cost: str = "light", shortcut_operands: tuple[int, ...] = ()) -> Functor:
    return Functor(name, ("functors/arithmetic.cuh",), cost, shortcut_operands=shortcut_operands)


def _negative_exponent(dtype: DType, exponent: Any) -> str | None:
    return "integers cannot be raised to a negative power" if dtype.kind == "i" and exponent < 0 else None


def _lerp_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    # Bools cannot be subtracted, so they count as NumPy counts them in a division or a power.
    return tuple(dtypes.INT8 if t == dtypes.BOOL and dtype is None else t for t in dtypes.common(operands, dtype))


ADD = Elementwise("add", functors.ADD, like(np.add), kinds=ALL_KINDS)
SUBTRACT = Elementwise("subtract", functors.SUBTRACT, like(np.subtract), kinds=ALL_KINDS)
ADD_SCALED = Elementwise("add", _functor("AddScaled"), like(np.add), options=("alpha",), kinds=ALL_KINDS)
SUBTRACT_SCALED = Elementwise(
    "subtract", _functor("SubtractScaled"), like(np.subtract), options=("alpha",), kinds=ALL_KINDS
)
MULTIPLY = Elementwise("multiply", functors.MULTIPLY, like(np.multiply), kinds=ALL_KINDS, bound=Bound(complex_ulps=3))
DIVIDE = Elementwise("divide", functors.DIVIDE, like(np.divide), kinds=ALL_KINDS, bound=Bound(complex_ulps=6))
TRUNC_DIVIDE = Elementwise("divide", _functor("TruncDivide", "medium"), like(np.floor_divide))
FLOOR_DIVIDE = Elementwise("floor_divide", _functor("FloorDivide", "heavy"), like(np.floor_divide))
REMAINDER = Elementwise("remainder", _functor("Remainder", "heavy", (0, 1)), like(np.remainder))
POWER = Elementwise(
    "power",
    functors.POWER,
    like(np.power),
    guards={"x2": _negative_exponent},
    kinds=ALL_KINDS,
    bound=Bound(4.5, complex_ulps=16, note="the complex bound is times 1 + abs(x2 * log(x1)) + abs(x2)"),
)
MAXIMUM = Elementwise("maximum", _functor("Maximum"), like(np.maximum))
MINIMUM = Elementwise("minimum", _functor("Minimum"), like(np.minimum))
LERP = Elementwise(
    "lerp",
    _functor("Lerp"),
    _lerp_types,
    ("start", "end", "weight"),
    unrounded=("weight",),
    bound=Bound(2, note="in ulps of the larger end, for a weight from 0 to 1"),
)

DIVISIONS = {None: DIVIDE, "trunc": TRUNC_DIVIDE, "floor": dataclasses.replace(FLOOR_DIVIDE, name="divide")}


def check_rounding_mode(caller: str, mode: Any) -> None:
    if not (mode is None or (isinstance(mode, str) and mode in DIVISIONS)):
        raise ValueError(f"{caller}: rounding_mode must be None, 'trunc' or 'floor', not {mode!r}")


def is_unscaled(alpha: Any) -> bool:
    """Whether `alpha` is the default. 1.0 is not: like any float, integers refuse it."""
    return type(alpha) is int and alpha == 1
