"""How a kernel reads or writes an operand: the host's half of cuda_src/core/operand.cuh."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuops.backends import Device
from cuops.dtypes import C_NAMES, DType
from cuops.layout import ArrayType

# The dtype of 0, 1, 2 and so on as int64, an array that is in no memory: an element is worked out from its address.
COUNTER: DType = np.dtype([("index", np.int64)])
# The dtype of an array that gives each element's address as an int64, from which a functor reads where it likes.
ADDRESS: DType = np.dtype([("address", np.int64)])
STORED_NAMES = {**C_NAMES, COUNTER: "Counter", ADDRESS: "Address"}


def counter_at(offset: int) -> bytes:
    """What a kernel is passed for a counter that starts `offset` bytes in."""
    return offset.to_bytes(8, "little", signed=True)


@dataclass(frozen=True)
class Access:
    """The template arguments that say how an operand is read or written."""

    how: str
    modulus: int = 1
    skew: int = 0
    period: int = 1

    @classmethod
    def aligned(cls, how: str, device: Device, word: int, phase: int, strides: Sequence[int]) -> "Access":
        """An access of `word` bytes at `phase` plus any multiples of `strides`."""
        if not device.needs_alignment:
            return cls(how, word)
        modulus = math.gcd(word, device.word_bytes, *strides)
        # Only the lowest set bit of the phase is kept: it gives most of the gain from few kernels.
        skew = math.gcd(phase, modulus) % modulus
        return cls(how, 2 * skew, skew) if skew else cls(how, modulus)

    @classmethod
    def along_row(cls, operand: ArrayType, device: Device, width: int, first: int, strides: Sequence[int]) -> "Access":
        """The access for lines along the last axis that start at element `first`, plus multiples of `strides`."""
        if operand.strides is None:
            return cls("Value")
        size, step = operand.itemsize, operand.strides[-1]
        if step == size:
            return cls.aligned("Forward", device, width * size, operand.phase + first * size, strides)
        if step == -size:
            return cls.aligned("Backward", device, width * size, operand.phase - (first + width - 1) * size, strides)
        how = "Strided" if step else "Repeated" if any(operand.strides) else "Constant"
        return cls.aligned(how, device, size, operand.phase, operand.strides)

    @classmethod
    def along_axis(cls, operand: ArrayType, axis: int, device: Device, width: int, is_ragged: bool = False) -> "Access":
        """The access for lines that start at multiples of `width` along any axis. A ragged last one starts anywhere."""
        if operand.strides is None:
            return cls("Value")
        others = (*operand.strides[:axis], *operand.strides[axis + 1 :])
        turned = replace(operand, strides=(*others, operand.strides[axis]))
        return cls.along_row(turned, device, width, 0, (*others, operand.itemsize * is_ragged))

    def operand(self, slot: int, stored: DType, loop: DType) -> str:
        types = f"{STORED_NAMES[stored]}, {C_NAMES[loop]}"
        return f"Operand<{slot}, {types}, Access::{self.how}, {self.modulus}, {self.skew}, {self.period}>"
