"""Launching a loaded kernel on the calling thread's current stream."""

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from cuops.backends import cupy_internals
from cuops.backends.base import CuPyObject, Launch, Launcher

# The driver takes a list of the arguments' addresses. The only argument, the record, follows that list.
_RECORD_OFFSET = 16


def launcher(cupy: CuPyObject, gpu: int | None, function: CuPyObject, launch: Launch) -> Launcher:
    """CuPy's call of a kernel spends 2 microseconds on its arguments, so this goes to its binding of the driver."""
    grid, block, constants, record = launch.grid_size, launch.block_size, launch.constants, launch.record
    driver, handle = cupy_internals.driver(cupy), cupy_internals.handle_of(function)
    start, current_stream = driver.launch_kernel, cupy.cuda.get_current_stream
    pack_into = record.pack_into
    # A buffer is taken out while it is in use, so that threads never share one.
    spare: list[tuple[bytearray, int]] = []

    def through_driver(values: Sequence[int | bytes]) -> None:
        try:
            taken = buffer, address = spare.pop()
        except IndexError:
            taken = buffer, address = _new_buffer(record.size)
        pack_into(buffer, _RECORD_OFFSET, *values, constants)
        try:
            start(handle, grid, 1, 1, block, 1, 1, 0, current_stream(gpu).ptr, address, 0)
        except driver.error:
            if driver.current_context():
                raise
            # The thread has not used the GPU yet, and CuPy's own call sets it up.
            function((grid, 1, 1), (block, 1, 1), (np.void(record.pack(*values, constants)),))
        spare.append(taken)

    return through_driver


def _new_buffer(size: int) -> tuple[bytearray, int]:
    buffer = bytearray(_RECORD_OFFSET + size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    struct.pack_into("P", buffer, 0, address + _RECORD_OFFSET)
    return buffer, address
