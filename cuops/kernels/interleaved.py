"""Very short rows, of which a thread takes several (cuda_src/core/interleaved.cuh)."""

import dataclasses
import math

from cuops.backends import Device
from cuops.kernels.access import ADDRESS, COUNTER, Access
from cuops.kernels.map import MapOperand, MapProblem

# A longer row gives a thread enough to load by itself, if its start is aligned to 16 bytes.
_LONGEST, _LONGEST_UNALIGNED = 8, 31
# With fewer rows side by side, the last line would repeat too many.
_FEWEST_ROWS = 16


def are_very_short(rows: int, length: int) -> bool:
    return rows >= _FEWEST_ROWS and 1 < length <= _LONGEST


def are_worth_turning(rows: int, length: int, itemsize: int) -> bool:
    return rows >= _FEWEST_ROWS and 1 < length <= (_LONGEST_UNALIGNED if length * itemsize % 16 else _LONGEST)


def is_packed(elements: MapProblem, kept_rank: int, operand: MapOperand) -> bool:
    """Whether its rows, along the one axis after the kept ones, lie one after another."""
    if operand.strides is None or operand.dtype in (ADDRESS, COUNTER) or len(elements.shape) != kept_rank + 1:
        return False
    return operand.strides[-2:] == (elements.shape[-1] * operand.itemsize, operand.itemsize)


def access(elements: MapProblem, operand: MapOperand, device: Device, width: int) -> Access:
    """The access for lines across `width` packed rows."""
    rows, length = elements.shape[-2:]
    word = math.gcd((1 if rows % width else width) * length * operand.itemsize, 16)
    found = Access.aligned("Interleaved", device, word, operand.phase, operand.steps[:-2])
    return dataclasses.replace(found, period=length)
