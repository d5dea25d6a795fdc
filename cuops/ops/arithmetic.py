"""The op classes of the arithmetic group."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cuops import layout
from cuops.backends import Array
from cuops.kernels import MapKernel
from cuops.ops.fixed import FixedMapOp
from cuops.primitives.arithmetic import (
    ADD,
    ADD_SCALED,
    DIVISIONS,
    FLOOR_DIVIDE,
    LERP,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    POWER,
    REMAINDER,
    SUBTRACT,
    SUBTRACT_SCALED,
    check_rounding_mode,
    is_unscaled,
)
from cuops.primitives.elementwise import Elementwise

KernelMap: TypeAlias = Mapping[str, type[MapKernel]]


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
