"""The arithmetic group: its declarations, and op classes for fixed shapes and dtype."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cuops import dtypes, layout
from cuops.backends import Array
from cuops.dtypes import DType, OperandType, like
from cuops.kernels import Functor, MapKernel
from cuops.ops.elementwise import ALL_KINDS, Bound, Elementwise
from cuops.ops.fixed import FixedMapOp

KernelMap: TypeAlias = Mapping[str, type[MapKernel]]


def _functor(name: str, cost: str = "light") -> Functor:
    return Functor(name, ("functors/arithmetic.cuh",), cost)


def _negative_exponent(dtype: DType, exponent: Any) -> str | None:
    return "integers cannot be raised to a negative power" if dtype.kind == "i" and exponent < 0 else None


def _lerp_types(operands: Sequence[OperandType], dtype: DType | None) -> tuple[DType, ...]:
    # Bools cannot be subtracted, so they count as NumPy counts them in a division or a power.
    return tuple(dtypes.INT8 if t == dtypes.BOOL and dtype is None else t for t in dtypes.common(operands, dtype))


ADD = Elementwise("add", _functor("Add"), like(np.add), kinds=ALL_KINDS)
SUBTRACT = Elementwise("subtract", _functor("Subtract"), like(np.subtract), kinds=ALL_KINDS)
ADD_SCALED = Elementwise("add", _functor("AddScaled"), like(np.add), options=("alpha",), kinds=ALL_KINDS)
SUBTRACT_SCALED = Elementwise(
    "subtract", _functor("SubtractScaled"), like(np.subtract), options=("alpha",), kinds=ALL_KINDS
)
MULTIPLY = Elementwise(
    "multiply", _functor("Multiply"), like(np.multiply), kinds=ALL_KINDS, bound=Bound(complex_ulps=3)
)
DIVIDE = Elementwise(
    "divide", _functor("Divide", "medium"), like(np.divide), kinds=ALL_KINDS, bound=Bound(complex_ulps=6)
)
TRUNC_DIVIDE = Elementwise("divide", _functor("TruncDivide", "medium"), like(np.floor_divide))
FLOOR_DIVIDE = Elementwise("floor_divide", _functor("FloorDivide", "heavy"), like(np.floor_divide))
REMAINDER = Elementwise("remainder", _functor("Remainder", "heavy"), like(np.remainder))
POWER = Elementwise(
    "power",
    _functor("Power", "heavy"),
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


class _BinaryFwdOp(FixedMapOp):
    """An op on two arrays of one dtype."""

    _declaration: Elementwise
    _second = "other"

    def __init__(
        self,
        a_shape: Sequence[int],
        b_shape: Sequence[int],
        dtype: Any,
        *,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
    ) -> None:
        name = type(self).__name__
        self.a_shape = layout.as_shape(a_shape, f"{name}: a_shape")
        self.b_shape = layout.as_shape(b_shape, f"{name}: b_shape")
        shapes = {"input": self.a_shape, self._second: self.b_shape}
        super().__init__(self._declaration, shapes, dtype, kernel_map=kernel_map, tune=tune)


class _InputOtherFwdOp(_BinaryFwdOp):
    def forward(self, input: Array, other: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((input, other, *self._numbers), out)

    def __call__(self, input: Array, other: Array, out: Array | None = None) -> Array:
        return self.forward(input, other, out)


class _ScaledFwdOp(_InputOtherFwdOp):
    _scaled: Elementwise

    def __init__(
        self,
        a_shape: Sequence[int],
        b_shape: Sequence[int],
        dtype: Any,
        *,
        alpha: float = 1,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
    ) -> None:
        self.alpha = alpha
        if not is_unscaled(alpha):
            self._declaration, self._numbers = self._scaled, (alpha,)
        super().__init__(a_shape, b_shape, dtype, kernel_map=kernel_map, tune=tune)


class AddFwdOp(_ScaledFwdOp):
    """``input + alpha * other``, broadcast."""

    _declaration, _scaled = ADD, ADD_SCALED


class SubFwdOp(_ScaledFwdOp):
    """``input - alpha * other``, broadcast."""

    _declaration, _scaled = SUBTRACT, SUBTRACT_SCALED


class MulFwdOp(_InputOtherFwdOp):
    """``input * other``, broadcast."""

    _declaration = MULTIPLY


class DivFwdOp(_InputOtherFwdOp):
    """``input / other``, broadcast, and rounded if `rounding_mode` is "trunc" or "floor"."""

    def __init__(
        self,
        a_shape: Sequence[int],
        b_shape: Sequence[int],
        dtype: Any,
        *,
        rounding_mode: str | None = None,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
    ) -> None:
        check_rounding_mode(type(self).__name__, rounding_mode)
        self.rounding_mode = rounding_mode
        self._declaration = DIVISIONS[rounding_mode]
        super().__init__(a_shape, b_shape, dtype, kernel_map=kernel_map, tune=tune)


class RemainderFwdOp(_InputOtherFwdOp):
    """``input % other``, broadcast, with the sign of `other`."""

    _declaration = REMAINDER


class FloorDivideFwdOp(_InputOtherFwdOp):
    """``input // other``, broadcast."""

    _declaration = FLOOR_DIVIDE


class MaximumFwdOp(_InputOtherFwdOp):
    """The larger of `input` and `other`, broadcast. NaN wins."""

    _declaration = MAXIMUM


class MinimumFwdOp(_InputOtherFwdOp):
    """The smaller of `input` and `other`, broadcast. NaN wins."""

    _declaration = MINIMUM


class PowFwdOp(_BinaryFwdOp):
    """``input ** exponent``, broadcast."""

    _declaration, _second = POWER, "exponent"

    def forward(self, input: Array, exponent: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((input, exponent), out)

    def __call__(self, input: Array, exponent: Array, out: Array | None = None) -> Array:
        return self.forward(input, exponent, out)


class LerpFwdOp(_BinaryFwdOp):
    """``input + weight * (end - input)``, broadcast, for a scalar `weight`."""

    _declaration, _second = LERP, "end"

    def __init__(
        self,
        a_shape: Sequence[int],
        b_shape: Sequence[int],
        dtype: Any,
        *,
        weight: float = 0.5,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
    ) -> None:
        self.weight = weight
        # As an option of the op, a NumPy scalar does not widen the result.
        self._numbers = (weight.item() if isinstance(weight, np.generic) else weight,)
        super().__init__(a_shape, b_shape, dtype, kernel_map=kernel_map, tune=tune)

    def forward(self, input: Array, end: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((input, end, *self._numbers), out)

    def __call__(self, input: Array, end: Array, out: Array | None = None) -> Array:
        return self.forward(input, end, out)


class LerpTensorFwdOp(FixedMapOp):
    """``input + weight * (end - input)`` for arrays of these three shapes, none expanded in memory."""

    def __init__(
        self,
        *,
        input: Sequence[int],
        end: Sequence[int],
        weight: Sequence[int],
        dtype: Any,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
    ) -> None:
        given = {"input": input, "end": end, "weight": weight}
        shapes = {name: layout.as_shape(shape, f"{type(self).__name__}: {name}") for name, shape in given.items()}
        super().__init__(LERP, shapes, dtype, kernel_map=kernel_map, tune=tune)

    def forward(self, input: Array, end: Array, weight: Array, out: Array | None = None) -> Array:
        """Return the result, written into `out` if that is given."""
        return self.run((input, end, weight), out)

    def __call__(self, input: Array, end: Array, weight: Array, out: Array | None = None) -> Array:
        return self.forward(input, end, weight, out)
