"""The op classes of elementwise functions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes, layout
from cuops.backends import Array, CallersArray
from cuops.functions import arithmetic
from cuops.ops.base import Extents, Op, Scalar, as_value_error, op_class
from cuops.primitives.elementwise import USUAL_OPTIONS, Elementwise
from cuops.primitives.primitive import AnyPrimitive, Options, Primitive
from cuops.problems.program import KernelMap
from cuops.tracing.arrays import Traced, empty_array
from cuops.tracing.record import Recording


class MapOp(Op):
    """An elementwise op on arrays of one dtype, which broadcast. It returns its result, or writes it into `out`."""

    def _fix_map(self, primitive: Elementwise, shapes: Mapping[str, Extents], *numbers: object) -> None:
        """The arrays go by the op's names for them. `numbers` follow them in every call."""
        operands = (*shapes, *primitive.operands[len(shapes) :])
        primitive = dataclasses.replace(primitive, operands=operands, declared=primitive)
        scalars = zip(primitive.input_names[len(shapes) :], map(Scalar, numbers), strict=True)
        self._fix(primitive, USUAL_OPTIONS, **shapes, **dict(scalars))
        self._rest = (*numbers, True)


@op_class
class _BinaryFwdOp(MapOp):
    _declared: ClassVar[Elementwise]
    a_shape: Extents
    b_shape: Extents
    dtype: DTypeLike

    def _fix_binary(self, primitive: Elementwise, second: str, *numbers: object) -> None:
        with as_value_error(self):
            self.a_shape = layout.as_shape(self.a_shape, "a_shape")
            self.b_shape = layout.as_shape(self.b_shape, "b_shape")
        self._fix_map(primitive, {"input": self.a_shape, second: self.b_shape}, *numbers)


@op_class
class _InputOtherFwdOp(_BinaryFwdOp):
    def __post_init__(self) -> None:
        self._fix_binary(self._declared, "other")

    def forward(self, input: Array, other: Array, out: Array | None = None) -> CallersArray:
        return self._call(input, other, *self._rest, out)


@op_class
class _ScaledFwdOp(_InputOtherFwdOp):
    _scaled: ClassVar[Elementwise]
    _: KW_ONLY
    alpha: float = 1

    def __post_init__(self) -> None:
        # As in the functions, 1.0 is not the default: like any float, integers refuse it.
        if type(self.alpha) is int and self.alpha == 1:
            self._fix_binary(self._declared, "other")
        else:
            self._fix_binary(self._scaled, "other", self.alpha)


class AddFwdOp(_ScaledFwdOp):
    """``input + alpha * other``, broadcast."""

    _declared, _scaled = arithmetic.ADD, arithmetic.ADD_SCALED


class SubFwdOp(_ScaledFwdOp):
    """``input - alpha * other``, broadcast."""

    _declared, _scaled = arithmetic.SUBTRACT, arithmetic.SUBTRACT_SCALED


class MulFwdOp(_InputOtherFwdOp):
    """``input * other``, broadcast."""

    _declared = arithmetic.MULTIPLY


@op_class
class DivFwdOp(_InputOtherFwdOp):
    """``input / other``, broadcast, and rounded if `rounding_mode` is "trunc" or "floor"."""

    _: KW_ONLY
    rounding_mode: str | None = None

    def __post_init__(self) -> None:
        arithmetic.check_rounding_mode(self.name, self.rounding_mode)
        self._fix_binary(arithmetic.DIVISIONS[self.rounding_mode], "other")


class RemainderFwdOp(_InputOtherFwdOp):
    """``input % other``, broadcast, with the sign of `other`."""

    _declared = arithmetic.REMAINDER


class FloorDivideFwdOp(_InputOtherFwdOp):
    """``input // other``, broadcast."""

    _declared = arithmetic.FLOOR_DIVIDE


class MaximumFwdOp(_InputOtherFwdOp):
    """The larger of `input` and `other`, broadcast. NaN wins."""

    _declared = arithmetic.MAXIMUM


class MinimumFwdOp(_InputOtherFwdOp):
    """The smaller of `input` and `other`, broadcast. NaN wins."""

    _declared = arithmetic.MINIMUM


@op_class
class PowFwdOp(_BinaryFwdOp):
    """``input ** exponent``, broadcast."""

    def __post_init__(self) -> None:
        self._fix_binary(arithmetic.POWER, "exponent")

    def forward(self, input: Array, exponent: Array, out: Array | None = None) -> CallersArray:
        return self._call(input, exponent, *self._rest, out)


@op_class
class LerpFwdOp(_BinaryFwdOp):
    """``input + weight * (end - input)``, broadcast, for a scalar `weight`."""

    _: KW_ONLY
    weight: float = 0.5

    def __post_init__(self) -> None:
        # As an option of the op, a NumPy scalar does not widen the result.
        weight = self.weight.item() if isinstance(self.weight, np.generic) else self.weight
        self._fix_binary(arithmetic.LERP, "end", weight)

    def forward(self, input: Array, end: Array, out: Array | None = None) -> CallersArray:
        return self._call(input, end, *self._rest, out)


@op_class
class LerpTensorFwdOp(MapOp):
    """``input + weight * (end - input)`` for arrays of these three shapes, none expanded in memory."""

    _: KW_ONLY
    input: Extents
    end: Extents
    weight: Extents
    dtype: DTypeLike

    def __post_init__(self) -> None:
        self._fix_map(arithmetic.LERP, {"input": self.input, "end": self.end, "weight": self.weight})

    def forward(self, input: Array, end: Array, weight: Array, out: Array | None = None) -> CallersArray:
        return self._call(input, end, weight, *self._rest, out)


class UnaryFwdOp(MapOp):
    """``function(input, **options)``, for a function of one array such as `cuops.exp` or `cuops.gelu`."""

    def __init__(
        self,
        function: Callable[..., Array],
        shape: Extents,
        dtype: DTypeLike,
        *,
        kernel_map: KernelMap | None = None,
        tune: bool = False,
        **options: object,
    ) -> None:
        super().__init__(kernel_map=kernel_map, tune=tune)
        self.function, self.shape, self.dtype = function, layout.as_shape(shape, f"{self.name}: shape"), dtype
        try:
            primitive, numbers = _map_called_by(functools.partial(function, **options), self.shape, dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.name}: cannot run {getattr(function, '__name__', function)!r}: {error}") from None
        self._fix_map(primitive, {"input": self.shape}, *numbers)

    def forward(self, input: Array, out: Array | None = None) -> CallersArray:
        return self._call(input, *self._rest, out)


class _CallList(Recording):
    """A trace that only lists the calls, each of which gives back its first operand."""

    calls: tuple[tuple[AnyPrimitive, tuple[object, ...], Sequence[Array], Array], ...] = ()

    def record(self, primitive: Primitive[Options], options: Options, operands: Sequence[Array], out: Array) -> Array:
        self.calls += ((primitive, options, operands, out),)
        return operands[0]

    def twin_of(self, original: object) -> NoReturn:
        raise TypeError("it is not a cuops function")


def _map_called_by(
    function: Callable[[Traced], object], shape: layout.Shape, dtype: DTypeLike
) -> tuple[Elementwise, Sequence[object]]:
    """Return the primitive that a function's options choose, and the numbers that it passes after the array."""
    trace = _CallList("the op", [], np.ndarray)
    x = empty_array(trace, shape, dtypes.supported(dtype, "dtype"))
    result = function(x)
    if len(trace.calls) != 1:
        raise TypeError("it is not a cuops function")
    ((primitive, options, (first, *others), out),) = trace.calls
    if not isinstance(primitive, Elementwise):
        raise TypeError(f"{primitive.name} is not an elementwise function")
    if out is not None or others[-1] is not True or options[0] is not None:
        raise TypeError("out, where and dtype are not options of the op")
    if not (result is first is x):
        raise TypeError("its result has another shape than its input")
    return primitive, others[:-1]
