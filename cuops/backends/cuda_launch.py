"""Launching loaded kernels on the calling thread's current stream."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import starmap

import numpy as np

from cuops.backends import cupy_internals
from cuops.backends.base import CuPyObject, Launch, ListLauncher, Progress, joined_records


def launcher(
    cupy: CuPyObject, gpu: int | None, functions: Sequence[CuPyObject], launches: Sequence[Launch]
) -> ListLauncher:
    """CuPy's call of a kernel spends 2 microseconds on its arguments, so this goes to its binding of the driver."""
    driver, (records, starts) = cupy_internals.driver(cupy), joined_records(launches)
    launch_kernel, current_stream, pack_into = driver.launch_kernel, cupy.cuda.get_current_stream, records.pack_into
    # Each has a stream's handle, a buffer, and the driver's arguments for the two. One is taken out while it is in use,
    # so that threads never share a buffer.
    spare: list[tuple[int, bytearray, list[tuple[int, ...]]]] = []

    def prepared_for(stream: int) -> tuple[int, bytearray, list[tuple[int, ...]]]:
        # The driver takes a list of a kernel's arguments' addresses. Those lists follow the records.
        buffer, calls = bytearray(records.size + 8 * len(launches)), list[tuple[int, ...]]()
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        struct.pack_into(f"{len(starts)}P", buffer, records.size, *(address + start for start in starts))
        for number, (function, launch) in enumerate(zip(functions, launches, strict=True)):
            grid, block, arguments = (launch.grid_size, 1, 1), (launch.block_size, 1, 1), records.size + 8 * number
            calls.append((cupy_internals.handle_of(function), *grid, *block, 0, stream, address + arguments, 0))
        return stream, buffer, calls

    def through_driver(progress: Progress | None, *fields: int | bytes) -> None:
        stream = current_stream(gpu).ptr
        try:
            taken = spare.pop()
        except IndexError:
            taken = prepared_for(stream)
        if taken[0] != stream:
            taken = prepared_for(stream)
        pack_into(taken[1], 0, *fields)
        launching = starmap(launch_kernel, taken[2])
        if progress is not None:
            progress.parts_done += 1
        try:
            # The loop is native, so Ctrl-C cannot come between two launches. Each returns None.
            any(launching)
        except driver.error:
            if driver.current_context():
                raise
            # The thread has not used the GPU yet, and CuPy's own call sets it up.
            first, record = launches[0], np.void(bytes(taken[1][: launches[0].record.size]))
            functions[0]((first.grid_size, 1, 1), (first.block_size, 1, 1), (record,))
            any(launching)
        spare.append(taken)

    return through_driver
