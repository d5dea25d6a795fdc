"""Device memory, which is host memory that the runtime knows the bounds of."""

import ctypes
import weakref
from types import SimpleNamespace

import cupy
import numpy as np

from tests.simulator import build

# As CuPy's pool aligns. It is also a gap after each allocation, where an overrun is sure to land.
_ALIGNMENT = 512
# Larger allocations are for tests that touch little of them, so they stay unmapped.
_MAX_POISONED_BYTES = 64 << 20


def allocate(size, device):
    owner = np.empty(size + 2 * _ALIGNMENT, np.uint8)
    start = -(-owner.ctypes.data // _ALIGNMENT) * _ALIGNMENT
    if size <= _MAX_POISONED_BYTES:
        # All ones is NaN in every float type.
        ctypes.memset(start, 0xFF, size)
    runtime = build.runtime()
    runtime.sim_allocate(start, size, device)
    weakref.finalize(owner, runtime.sim_free, start)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(start, size, owner, device), 0)


class Pool:
    """Its memory stays mapped for as long as it lives."""

    def __init__(self, allocate):
        self._allocate, self._held = allocate, []

    def malloc(self, size):
        self._held.append(self._allocate(size))
        return self._held[-1]

    def free_all_blocks(self):
        self._held.clear()


def host_view(array):
    """A NumPy array over the same memory."""
    if array.size == 0:
        return np.empty(array.shape, array.dtype)
    interface = {
        "version": 3,
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
        "data": (array.data.ptr, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)
