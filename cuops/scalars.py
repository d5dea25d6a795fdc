"""Turning Python and NumPy scalars into the bytes that a kernel takes by value."""

import math
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from cuops.dtypes import BFLOAT16, BOOL, DType, real_part

# It takes one of Python's or NumPy's numbers, of a kind that follows from the dtype that it was made for.
Encoder: TypeAlias = Callable[[Any], bytes]


def encoder(dtype: DType, label: str) -> Encoder:
    """Return a function that rounds a number to `dtype`. Its errors start with `label`."""
    if dtype == BOOL:
        return _integer_encoder(dtype, 0, 1, label)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return _integer_encoder(dtype, limits.min, limits.max, label)
    if dtype.kind == "c":
        encode_part = _float_encoder(real_part(dtype), label)
        return lambda number: encode_part(number.real) + encode_part(number.imag)
    return _float_encoder(dtype, label)


def as_stored(scalar: np.generic) -> bytes:
    """The encoder of a NumPy scalar, which travels in its own dtype and is cast like an array."""
    return scalar.tobytes()


def _describe(number: object) -> str:
    # Python refuses to print integers of thousands of digits.
    if isinstance(number, int) and number.bit_length() > 256:
        return f"an integer of {number.bit_length()} bits"
    return repr(number)


def _integer_encoder(dtype: DType, lowest: int, highest: int, label: str) -> Encoder:
    pack = struct.Struct(dtype.char).pack

    def encode(number: float) -> bytes:
        if not lowest <= number <= highest:
            raise OverflowError(f"{label} is {_describe(number)}, which is out of range for {dtype.name}")
        return pack(int(number))

    return encode


def _float_encoder(dtype: DType, label: str) -> Encoder:
    pack = _pack_bfloat16 if dtype == BFLOAT16 else struct.Struct("<" + dtype.char).pack

    def encode(number: float) -> bytes:
        try:
            value = float(number)
        except OverflowError:
            raise OverflowError(f"{label} is {_describe(number)}, which is too large for a float") from None
        try:
            return pack(value)
        except OverflowError:
            return pack(math.copysign(math.inf, value))

    return encode


def _pack_bfloat16(value: float) -> bytes:
    if math.isfinite(value):
        # Eight significant bits, down to the subnormals' fixed spacing. round() takes ties to even.
        spacing = max(math.frexp(value)[1] - 8, -133)
        value = math.copysign(math.ldexp(round(math.ldexp(value, -spacing)), spacing), value)
    return struct.pack("<f", value)[2:]
