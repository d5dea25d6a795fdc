"""Declaring an elementwise operation, and resolving its types for a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from cuops import dtypes, scalars
from cuops.dtypes import Casting, DType, TypeRule
from cuops.kernels import Functor
from cuops.problems.maps import Loop
from cuops.problems.program import COPY_FUNCTOR
from cuops.runtime.arguments import Argument
from cuops.scalars import Encoder

ALL_KINDS = "biufc"


class MapDefinition(Protocol):
    """What an op of the map family computes."""

    @property
    def name(self) -> str: ...

    @property
    def input_names(self) -> Sequence[str]: ...

    def resolve(self, inputs: Sequence[Argument], dtype: DType | None, casting: Casting) -> Loop: ...


def by_value(scalar: Argument, loop_dtype: DType, label: str) -> tuple[DType, Encoder]:
    """How a scalar travels. A Python number is rounded on the host, where its range can be checked."""
    own = np.dtype(scalar.type)
    if not scalar.is_python_scalar:
        return own, scalars.as_stored
    dtype = loop_dtype if dtypes.can_cast(scalar.type, loop_dtype, "same_kind") else own
    return dtype, scalars.encoder(dtype, label)


@dataclass(frozen=True)
class Bound:
    """How far a result may be from the exact value. Without `ulps`, it is exact or correctly rounded."""

    ulps: float = 0  # in float32 and float64; a 16-bit result is then within 1
    absolute: float = 0  # allowed instead, up to float32; in float64 it is 2**29 times less
    complex_ulps: float = 0  # of the result's modulus
    note: str = ""


@dataclass(frozen=True)
class Elementwise:
    """The declaration of an operation with one result."""

    name: str
    functor: Functor
    types: TypeRule
    operands: tuple[str, ...] = ("x1", "x2")
    # Numbers that follow the operands. They take no part in promotion, and are not rounded to 16 bits.
    options: tuple[str, ...] = ()
    # Operands that promote as usual, but as Python numbers are not rounded to 16 bits either.
    unrounded: tuple[str, ...] = ()
    # By operand: given the loop's dtype and a scalar's value, returns what is wrong with it, if anything.
    guards: Mapping[str, Callable[[DType, Any], str | None]] = field(default_factory=dict)
    # By operand or option: given the loop's dtype and a scalar's value, returns the value to pass instead.
    adjusters: Mapping[str, Callable[[DType, Any], Any]] = field(default_factory=dict)
    # NumPy's kind letters of the dtypes that the functor takes.
    kinds: str = "biuf"
    bound: Bound = Bound()
    # Whether the result depends on the width of a 16-bit operand, which fusing must then not widen.
    needs_stored: bool = False

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.operands + self.options

    def resolve(self, inputs: Sequence[Argument], dtype: DType | None, casting: Casting) -> Loop:
        operands, options = inputs[: len(self.operands)], inputs[len(self.operands) :]
        try:
            *loop, result = self.types([operand.type for operand in operands], dtype)
            if any(dtypes.kind_of(own) not in self.kinds for own in loop):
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
        for option in options:
            travel[len(loop)] = self._option(option, dtypes.computed(loop[0]))
            loop.append(dtypes.computed(loop[0]))
        return Loop(self.functor, tuple(loop), (result,), travel)

    def _option(self, option: Argument, dtype: DType) -> tuple[DType, Encoder]:
        if option.is_array:
            raise TypeError(f"{option.name} must be a number, not an array")
        if dtypes.kind_of(option.type) not in "biu" and not dtypes.can_cast(option.type, dtype, "same_kind"):
            raise TypeError(f"{option.name} cannot be a {dtypes.type_name(option.type)} for operands of {dtype}")
        return dtype, self._adjusted(scalars.encoder(dtype, f"{self.name}: {option.name}"), option.name, dtype)

    def _adjusted(self, encode: Encoder, name: str, dtype: DType) -> Encoder:
        adjust = self.adjusters.get(name)
        return encode if adjust is None else lambda number: encode(adjust(dtype, number))

    def _guarded(self, encode: Encoder, operand: str, dtype: DType) -> Encoder:
        guard = self.guards.get(operand)
        if guard is None:
            return encode

        def encode_if_allowed(number: Any) -> bytes:
            encoded = encode(number)
            if fault := guard(dtype, number):
                raise ValueError(f"{self.name}: {operand} is {number}, but {fault}")
            return encoded

        return encode_if_allowed


COPY_DECLARATION = Elementwise("copy", COPY_FUNCTOR, dtypes.common, ("x",), kinds=ALL_KINDS)
