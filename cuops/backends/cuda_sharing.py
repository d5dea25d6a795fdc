"""Working on a GPU with another library's arrays, stream and memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import SimpleNamespace

from cuops.backends.base import CallersArray, CuPyArray, CuPyObject
from cuops.backends.cuda import import_cupy
from cuops.backends.cuda_capture import LEGACY_STREAM, GraphSafeAllocator


def from_dlpack(array: object) -> CuPyArray:
    """A view. The producer orders its work before that of CuPy's current stream on the array's GPU."""
    return import_cupy().from_dlpack(array)


@contextlib.contextmanager
def on_foreign_stream(gpu: int, pointer: int) -> Iterator[None]:
    """Make another library's stream the current one."""
    cuda = import_cupy().cuda
    foreign = SimpleNamespace(__cuda_stream__=lambda: (0, pointer or LEGACY_STREAM))
    with cuda.Device(gpu), cuda.Stream.from_external(foreign):
        yield


def with_foreign_memory(gpu: int, allocate: Callable[[int], tuple[int, object]]) -> AbstractContextManager[None]:
    """Take this thread's new arrays from `allocate`, which turns a size into an address and the object that owns it."""
    cuda = import_cupy().cuda

    def lend(size: int) -> CuPyObject:
        address, lender = allocate(size)
        memory = _lent_memory()(address, size, lender, gpu)
        memory.lender = lender
        return cuda.MemoryPointer(memory, 0)

    # That library's own graphs keep its memory.
    context: AbstractContextManager[None] = cuda.using_allocator(GraphSafeAllocator(lend))
    return context


def lender_of(array: CuPyArray) -> CallersArray:
    """The owner of an array's memory, if it was made under `with_foreign_memory`; else None."""
    return getattr(array.data.mem, "lender", None)


@functools.cache
def _lent_memory() -> type:
    """CuPy's own class takes no attributes, and does not tell its owner."""
    return type("LentMemory", (import_cupy().cuda.UnownedMemory,), {})
