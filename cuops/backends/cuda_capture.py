"""Capturing CUDA graphs, and the memory that their replays use.

A graph holds only addresses. Memory that is freed during a capture goes back to CuPy's pool, which hands it to another
array, and every replay then writes over that.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from cuops.backends.base import Array, CuPyObject

# The handle of the default stream that all threads share. CuPy may read 0 as the calling thread's own.
LEGACY_STREAM = 1

# What the user's graphs write to. CuPy tells neither when a graph dies, nor which capture is under way.
_HELD_FOR_USERS_GRAPHS: list[object] = []


class GraphSafeAllocator(NamedTuple):
    """This class marks an allocator that itself keeps what a graph uses from other arrays."""

    malloc: Callable[[int], CuPyObject]

    def __call__(self, size: int) -> CuPyObject:
        return self.malloc(size)


def is_capturing(stream: CuPyObject) -> bool:
    # The legacy stream cannot be captured, and asking it fails while another thread captures a blocking stream.
    return bool(stream.ptr > LEGACY_STREAM and stream.is_capturing())


def must_keep(cuda: CuPyObject, gpu: int | None) -> bool:
    return is_capturing(cuda.get_current_stream(gpu)) and not isinstance(cuda.get_allocator(), GraphSafeAllocator)


def keep(cuda: CuPyObject, temporary: Array) -> None:
    _hold(cuda, temporary.data, _HELD_FOR_USERS_GRAPHS)


def keeping_new_arrays(cuda: CuPyObject) -> AbstractContextManager[None]:
    return allocating_into(cuda, _HELD_FOR_USERS_GRAPHS)


@contextlib.contextmanager
def allocating_into(cuda: CuPyObject, held: list[object]) -> Iterator[None]:
    """The block's arrays reuse each other's memory, so that a loop takes no more than it does outside a capture."""
    usual = cuda.get_allocator()
    pool = cuda.MemoryPool(lambda size: _hold(cuda, usual(size), held))

    def malloc(size: int) -> CuPyObject:
        return pool.malloc(size) if is_capturing(cuda.get_current_stream()) else usual(size)

    try:
        with cuda.using_allocator(GraphSafeAllocator(malloc)):
            yield
    finally:
        pool.free_all_blocks()


def _hold(cuda: CuPyObject, pointer: CuPyObject, held: list[object]) -> CuPyObject:
    # CUDA records such an allocation in the graph, which cannot be launched twice unless it also frees it.
    if not isinstance(pointer.mem, cuda.MemoryAsync):
        held.append(pointer)
    return pointer


def captured(stream: CuPyObject, work: Callable[[], object]) -> CuPyObject:
    """Return the graph of what `work` launches. If that fails, its own error is raised, and the stream stays usable."""
    with stream:
        stream.begin_capture()
        try:
            work()
        except BaseException:
            with contextlib.suppress(RuntimeError):
                stream.end_capture()
            raise
        return stream.end_capture()
