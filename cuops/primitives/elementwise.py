"""Declaring an elementwise operation, and resolving its types for a call."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Concatenate, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cuops import dtypes, scalars
from cuops.backends import Array, CallersArray
from cuops.dtypes import Casting, DType, TypeRule
from cuops.kernels import Functor
from cuops.primitives.primitive import Dispatcher, Kind, Primitive
from cuops.problems.maps import Loop, lay_out
from cuops.problems.program import COPY_FUNCTOR, Program
from cuops.runtime.arguments import Value
from cuops.scalars import Encoder

ALL_KINDS = "biufc"

# The dtype to compute in, and which casts are allowed. It is a plain tuple, as a warm call has no time to build more.
MapOptions: TypeAlias = tuple[DTypeLike | None, Casting]
USUAL_OPTIONS: MapOptions = None, "same_kind"


def by_value(scalar: Value, loop_dtype: DType, label: str) -> tuple[DType, Encoder]:
    """How a scalar travels. A Python number is rounded on the host, where its range can be checked."""
    given = np.dtype(scalar.type)
    if not scalar.is_python_scalar:
        return given, scalars.as_stored
    dtype = loop_dtype if dtypes.can_cast(scalar.type, loop_dtype, "same_kind") else given
    return dtype, scalars.encoder(dtype, label)


@dataclass(frozen=True)
class Bound:
    """How far a result may be from the exact value. Without `ulps`, it is exact or correctly rounded."""

    ulps: float = 0  # in float32 and float64; a 16-bit result is then within 1
    absolute: float = 0  # allowed instead, up to float32; in float64 it is 2**29 times less
    complex_ulps: float = 0  # of the result's modulus
    note: str = ""


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive[MapOptions]):
    """A primitive that maps each element by itself. A call passes the inputs, and then the mask `where`."""

    TELLS_OPTIONS_BY_TYPE = False

    functor: Functor
    types: TypeRule
    operands: tuple[str, ...] = ("x1", "x2")
    # Numbers that follow the operands. They take no part in promotion, and are not rounded to 16 bits.
    numbers: tuple[str, ...] = ()
    # Operands that promote as usual, but as Python numbers are not rounded to 16 bits either.
    unrounded: tuple[str, ...] = ()
    # By operand: given the loop's dtype and a scalar's value, returns what is wrong with it, if anything.
    guards: Mapping[str, Callable[[DType, float], str | None]] = field(default_factory=dict)
    # By operand or number: given the loop's dtype and a scalar's value, returns the value to pass instead.
    adjusters: Mapping[str, Callable[[DType, float], object]] = field(default_factory=dict)
    # NumPy's kind letters of the dtypes that the functor takes.
    kinds: str = "biuf"
    bound: Bound = Bound()
    # Whether the result depends on the width of a 16-bit operand, which fusing must then not widen.
    needs_stored: bool = False
    # The same function of the operands and numbers, in NumPy's operations. `grad` follows this to get the derivative.
    # A function that has its namesake's slopes needs none.
    in_numpy: Callable[..., CallersArray] | None = None
    kind: Kind = field(default=Kind.MAP, kw_only=True)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.operands + self.numbers

    @property
    def operand_names(self) -> tuple[str, ...]:
        return *self.input_names, "where"

    def apply(
        self,
        inputs: tuple[Array, ...],
        out: Array | None = None,
        where: Array = True,
        dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> Array:
        """Call it with the arguments of NumPy's ufuncs."""
        return self.call((dtype, casting), *inputs, where, out)

    def lower(self, program: Program, options: MapOptions, operands: Sequence[Value | None]) -> None:
        inputs, mask, out = [value for value in operands[:-1] if value], operands[-1], program.out
        loop = self.resolve(inputs, *options)
        if mask and not mask.is_array:
            by_value = {len(inputs): (dtypes.BOOL, scalars.encoder(dtypes.BOOL, "where"))}
            loop = dataclasses.replace(loop, scalars={**loop.scalars, **by_value})
        laid_out = lay_out(loop, inputs, mask, [out], options[1])
        given = (value for value in operands if value)
        sources = [value if value.is_array else program.encoded(value, *loop.scalars[value.slot]) for value in given]
        result = out or program.new(laid_out.shape, loop.outputs[0], laid_out.order)
        if out:
            program.written[out.slot] = True
        elif mask:
            # Where a mask leaves a new array unwritten, it holds 0 and not what the memory held before.
            program.fill(result, 0)
        program.results = (result,)
        program.add_map(laid_out, [*sources, result], main=True)

    def resolve(self, inputs: Sequence[Value], wanted: DTypeLike | None, casting: Casting) -> Loop:
        """Check the inputs and the options, and settle the types."""
        dtypes.check_casting(casting)
        dtype = None if wanted is None else dtypes.supported(wanted, "dtype")
        key = casting, dtype, *[(one.name, one.dtype, one.python_type, one.is_array) for one in inputs]
        return self._loops.get(key) or self._loops.setdefault(key, self._loop_for(inputs, dtype, casting))

    @functools.cached_property
    def _loops(self) -> dict[Hashable, Loop]:
        """A new shape needs no new loop."""
        return {}

    def _loop_for(self, inputs: Sequence[Value], dtype: DType | None, casting: Casting) -> Loop:
        operands, numbers = inputs[: len(self.operands)], inputs[len(self.operands) :]
        try:
            *loop, result = self.types([operand.type for operand in operands], dtype)
            if any(dtypes.kind_of(one) not in self.kinds for one in loop):
                raise TypeError
        except TypeError:
            given = ", ".join(f"{operand.name} of {dtypes.type_name(operand.type)}" for operand in operands)
            raise TypeError(
                f"not defined for {given}" + (f" with dtype={dtype}" if dtype is not None else "")
            ) from None
        travel: dict[int, tuple[DType, Encoder]] = {}
        for index, operand in enumerate(operands):
            if not dtypes.can_cast(operand.type, loop[index], casting):
                source = dtypes.type_name(operand.type)
                raise TypeError(f"cannot cast {operand.name} from {source} to {loop[index]} with casting={casting!r}")
            if operand.is_python_scalar and operand.name in self.unrounded:
                loop[index] = dtypes.computed(loop[index])
            if not operand.is_array:
                stored, encode = by_value(operand, loop[index], f"{self.name}: {operand.name}")
                if operand.is_python_scalar:
                    encode = self._adjusted(encode, operand.name, loop[index])
                travel[index] = stored, self._guarded(encode, operand.name, loop[index])
        for number in numbers:
            travel[len(loop)] = self._number(number, dtypes.computed(loop[0]))
            loop.append(dtypes.computed(loop[0]))
        return Loop(self.functor, tuple(loop), (result,), travel)

    @property
    def _identity(self) -> Hashable:
        return self.name, self.functor.name, self.operands

    def _is_left_out(self, name: str, argument: object) -> bool:
        return argument is True if name == "where" else super()._is_left_out(name, argument)

    def _number(self, number: Value, dtype: DType) -> tuple[DType, Encoder]:
        if number.is_array:
            raise TypeError(f"{number.name} must be a number, not an array")
        if dtypes.kind_of(number.type) not in "biu" and not dtypes.can_cast(number.type, dtype, "same_kind"):
            raise TypeError(f"{number.name} cannot be a {dtypes.type_name(number.type)} for operands of {dtype}")
        return dtype, self._adjusted(scalars.encoder(dtype, f"{self.name}: {number.name}"), number.name, dtype)

    def _adjusted(self, encode: Encoder, name: str, dtype: DType) -> Encoder:
        adjust = self.adjusters.get(name)
        return encode if adjust is None else lambda number: encode(adjust(dtype, number))

    def _guarded(self, encode: Encoder, operand: str, dtype: DType) -> Encoder:
        guard = self.guards.get(operand)
        if guard is None:
            return encode

        def encode_if_allowed(number: float) -> bytes:
            encoded = encode(number)
            if fault := guard(dtype, number):
                raise ValueError(f"{self.name}: {operand} is {number}, but {fault}")
            return encoded

        return encode_if_allowed


class Comparison(Elementwise):
    """It compares integer arrays with Python integers of any size, as NumPy 2 does."""

    @functools.cached_property
    def call(self) -> Callable[Concatenate[MapOptions, ...], Array]:
        in_range = Dispatcher(self).call

        def call(options: MapOptions, x1: Array, x2: Array, where: Array, out: Array | None = None) -> Array:
            try:
                return in_range(options, x1, x2, where, out)
            except OverflowError:
                x1, x2 = (
                    comparable(x, dtypes.supported(other.dtype, "x"))
                    if isinstance(x, int) and hasattr(other, "dtype")
                    else x
                    for x, other in ((x1, x2), (x2, x1))
                )
            return in_range(options, x1, x2, where, out)

        return call


def comparable(number: int, other: DType) -> float:
    """`number`, or if no value of `other` reaches it, the infinity that compares with them all alike."""
    if other.kind not in "biu":
        return number
    limits = np.iinfo(np.int64 if other.kind == "b" else other)
    return number if limits.min <= number <= limits.max else math.inf if number > 0 else -math.inf


COPY_DECLARATION = Elementwise("copy", COPY_FUNCTOR, dtypes.common, ("x",), kinds=ALL_KINDS)
