"""An array as a kernel's problem describes it, and the template argument that says how to read it."""

import numpy as np

from cuops.backends import Array, Backend, Device, HostArray
from cuops.dtypes import DType
from cuops.kernels.access import Access
from cuops.kernels.base import Scratch, realistic_values
from cuops.kernels.source import SLOT_BYTES
from cuops.layout import ArrayType

# Comparing more than so many runs of so many elements on the host would take longer than timing a candidate.
_WINDOWS, _WINDOW = 16, 1 << 14


class View(ArrayType):
    """It adds no fields, only what a kernel asks of an array."""

    def stride(self, axis: int) -> int:
        return self.strides[axis] if self.strides and self.shape[axis] > 1 else 0

    def by_element(self, slot: int, device: Device, loop: DType | None = None) -> str:
        """The template argument for reading single elements."""
        access = Access.aligned("Strided", device, self.itemsize, self.phase, self._moves())
        return self.operand(slot, access if self.is_array else Access("Value"), loop)

    def lines(self, device: Device, width: int) -> Access:
        """How lines are read that start at multiples of `width` along the last axis, which is contiguous."""
        steps = self._moves() if width == 1 else self._moves()[:-1]
        return Access.aligned("Forward", device, width * self.itemsize, self.phase, steps)

    def operand(self, slot: int, access: Access, loop: DType | None = None) -> str:
        return access.operand(slot, self.dtype, loop or self.dtype)

    def input(self, rng: np.random.Generator, pattern: HostArray | None = None) -> Scratch | bytes:
        """A stand-in to tune on, filled with `pattern` or with ordinary values."""
        values = realistic_values(self.dtype, rng) if pattern is None else pattern.astype(self.dtype)
        return values[:1].tobytes() if self.strides is None else Scratch.spanning(self.reach, self.phase, values)

    def ids(self, rng: np.random.Generator, limit: int) -> Scratch | bytes:
        """A stand-in that holds random ids below `limit`."""
        return self.input(rng, rng.integers(0, max(min(limit, np.iinfo(self.dtype).max), 1), 1_000_003))

    def output(self) -> Scratch:
        return Scratch.spanning(self.reach, self.phase, None)

    def _moves(self) -> list[int]:
        return [self.stride(axis) for axis in range(len(self.shape))]


# The value of a slot that a kernel does not use.
UNUSED = bytes(SLOT_BYTES)


def absent(slot: int, dtype: DType) -> str:
    return Access("Absent").operand(slot, dtype, dtype)


def agree_but_for_rounding(expected: Array, actual: Array, backend: Backend, dtype: DType) -> bool:
    """Compare byte buffers of results whose sums were taken in different orders."""
    if backend.same_bytes(expected, actual):
        return True
    if dtype.kind in "biu":
        return False
    count = expected.size // dtype.itemsize
    starts = range(0, count, _WINDOW) if count <= _WINDOWS * _WINDOW else np.linspace(0, count - _WINDOW, _WINDOWS)
    # Outputs end where their buffers do.
    offsets = [expected.size % dtype.itemsize + int(start) * dtype.itemsize for start in starts]
    first, second = (
        np.concatenate([backend.to_host(raw[offset : offset + _WINDOW * dtype.itemsize]) for offset in offsets])
        .view(dtype)
        .astype(np.complex128 if dtype.kind == "c" else np.float64)
        for raw in (expected, actual)
    )
    tolerance = 2e-2 if dtype.itemsize == 2 else 1e-4
    typical = float(np.median(np.abs(first)))
    return bool(np.allclose(second, first, rtol=tolerance, atol=tolerance * typical, equal_nan=True))
