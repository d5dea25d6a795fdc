"""The CPU back end: the same templates, built by the system's C++ compiler, on NumPy arrays."""

import ctypes
import functools
import math
import re
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from cuops.backends import cpu_build, cpu_threads
from cuops.backends.base import Array, Device, HostArray, Launch, ListLauncher, Progress, SparseMatrix, joined_records
from cuops.backends.cpu_info import host_processor
from cuops.backends.loaded import LoadedKernels
from cuops.dtypes import DType
from cuops.layout import Shape, Strides, dense_strides

# Waking a thread takes some 50 microseconds, in which one core moves about this much.
_BYTES_PER_THREAD = 1 << 20
# Blocks of sparse rows differ in cost, so a long launch is handed out in parts of a millisecond or more.
_BYTES_PER_PART = 16 << 20
_MAX_PARTS_PER_THREAD = 32
# NumPy sorts an array in about the time of so many copies.
_SORT_SLOWDOWN = 8

_FUSED_NAME = re.compile(r"\b(?:cuops_)?Fused_\w*")

# NumPy's C interface fixes that the pointer to an array's data follows the header of the object. Objects are aligned
# to 8 bytes, so that pointer is an item of this.
_DATA_FIELDS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))


def address(array: Array) -> int:
    """The address of a NumPy array's first element, twenty times faster than by `array.ctypes`."""
    pointer: int = _DATA_FIELDS[id(array) >> 3]
    return pointer


# glibc's limit for the threshold below is 32 MiB, with the block's header.
_LARGEST_KEPT_BLOCK = 31 << 20
# It then keeps twice the block, which is room for the sixteen arrays that a long formula may return or pass on.
_ARRAYS_IN_KEPT_BLOCK = 8

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p


def _keep_freed_memory_for(array_bytes: int) -> None:
    """Spare each call the page faults of its results, which took up to half of a fused formula's time.

    glibc returns free memory to the system once there is more than twice the largest block that was ever freed (see
    M_MMAP_THRESHOLD in mallopt(3)). So a few arrays that are freed together come back as new pages. Freeing one larger
    block, which is never touched, raises that threshold as any large array would.
    """
    size = ctypes.c_size_t(min(_ARRAYS_IN_KEPT_BLOCK * array_bytes, _LARGEST_KEPT_BLOCK))
    _libc.free(ctypes.c_void_p(_libc.malloc(size)))


class _Loaded(NamedTuple):
    entry: int  # the kernel's address
    # Every library has `cuops_run_list` (platform/cpu_launch.cuh). The function keeps its library loaded.
    run_list: Callable[[bytes, bytes, object], None]


def _load(launch: Launch) -> _Loaded:
    # Fused functions' names are replaced by numbers, so that kernels which differ only in those share a build.
    numbers: dict[str, int] = {}
    source, entry = (
        _FUSED_NAME.sub(lambda name: f"cuops_fused{numbers.setdefault(name[0], len(numbers))}", text)
        for text in (launch.source, launch.entry)
    )
    library = cpu_build.load_library(source)
    run_list = library["cuops_run_list"]
    run_list.restype = None
    return _Loaded(ctypes.cast(library[entry], ctypes.c_void_p).value or 0, run_list)


class CpuBackend:
    gpu: int | None = None

    def __init__(self) -> None:
        processor = host_processor()
        self.current_gpu: Callable[[], int | None] = lambda: None
        self._loaded = LoadedKernels(_load)
        self.device = Device(
            kind="cpu",
            name=processor.name,
            architecture=processor.architecture,
            multiprocessors=cpu_threads.thread_count(),
            threads_per_multiprocessor=1,
            warp_size=1,
            max_block_size=1,
            max_grid_size=2**63 - 1,
            shared_bytes=256 << 10,
            word_bytes=32,
            needs_alignment=False,
            cache_bytes=processor.cache_bytes,
        )

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def is_capturing(self) -> bool:
        return False

    def compile(self, launch: Launch) -> _Loaded:
        return self._loaded[launch]

    def is_loaded(self, launch: Launch) -> bool:
        return launch in self._loaded

    def launcher(self, launches: Sequence[Launch]) -> ListLauncher:
        loaded, (records, starts) = [self.compile(launch) for launch in launches], joined_records(launches)
        table, most_threads, pack = struct.pack("Q", len(launches)), 1, records.pack
        for launch, kernel, start in zip(launches, loaded, starts, strict=True):
            threads = max(min(self.device.multiprocessors, launch.effort // _BYTES_PER_THREAD, launch.grid_size), 1)
            parts = min(launch.effort // _BYTES_PER_PART, _MAX_PARTS_PER_THREAD * threads, launch.grid_size)
            table += struct.pack("4Q", kernel.entry, start, launch.grid_size, max(parts, threads) if threads > 1 else 1)
            most_threads = max(most_threads, threads)

        # Both name `loaded`, which keeps all the kernels in memory.
        def on_this_thread(progress: Progress | None, *fields: int | bytes) -> None:
            packed = pack(*fields)
            if progress is not None:
                progress.parts_done += 1
            loaded[0].run_list(table, packed, None)

        def on_several_threads(progress: Progress | None, *fields: int | bytes) -> None:
            take_part = functools.partial(loaded[0].run_list, table, pack(*fields), (ctypes.c_uint64 * 2)())
            try:
                if progress is not None:
                    progress.parts_done += 1
                cpu_threads.spread(lambda *_: take_part(), most_threads, most_threads)
            except BaseException:
                # This runs the list if no thread had begun it. One that has begun always ends it.
                take_part()
                raise

        return on_several_threads if most_threads > 1 else on_this_thread

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], Array]:
        _keep_freed_memory_for(math.prod(shape) * dtype.itemsize)
        if list(order) == sorted(order):
            return functools.partial(np.empty, shape, dtype)
        return functools.partial(
            self.library.ndarray, shape, dtype, None, 0, dense_strides(shape, dtype.itemsize, order)
        )

    def must_keep_for_graph(self) -> bool:
        return False

    def keep_for_graph(self, temporary: Array) -> Array:
        return temporary

    def keeping_for_graph(self) -> AbstractContextManager[None]:
        return nullcontext()

    def repeated(self, step: Callable[[], object]) -> Callable[[], object]:
        return step

    address = staticmethod(address)

    @property
    def library(self) -> ModuleType:
        return np

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Strides, dtype: DType) -> Array:
        if buffer.flags.c_contiguous and buffer.size and 0 not in shape:
            return np.ndarray(shape, dtype, buffer.reshape(-1).view(np.uint8), offset, strides)
        data = (address(buffer) + offset, not buffer.flags.writeable)
        interface = {"version": 3, "shape": shape, "strides": strides, "typestr": f"|V{dtype.itemsize}", "data": data}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=buffer)).view(dtype)

    def to_device(self, host: HostArray) -> Array:
        return np.array(host, order="C")

    def to_host(self, array: Array) -> HostArray:
        return np.asarray(array)

    def copy_bytes(self, destination: Array, source: Array) -> None:
        def copy(first: int, last: int) -> None:
            np.copyto(destination[first:last], source[first:last])

        threads = min(self.device.multiprocessors, 2 * source.size // _BYTES_PER_THREAD)
        cpu_threads.spread(copy, source.size, max(threads, 1))

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        if not b.flags.aligned and a.T.__array_interface__ == b.__array_interface__:
            # NumPy would copy each, and then sum in another order than for a matrix and its own transpose.
            b = b.copy(order="K")
            a = b.T
        with np.errstate(all="ignore"):
            np.matmul(a, b, out=out)

    def sort_rows(self, address: int, shape: Shape, dtype: DType, k: int) -> None:
        interface = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (address, False)}
        rows = np.asarray(SimpleNamespace(__array_interface__=interface))

        def sort(first: int, last: int) -> None:
            if k < shape[1]:
                rows[first:last].partition(k - 1)
            rows[first:last, :k].sort()

        threads = min(self.device.multiprocessors, shape[0], _SORT_SLOWDOWN * rows.nbytes // _BYTES_PER_THREAD)
        if threads > 1:
            cpu_threads.spread(sort, shape[0], threads)
        else:
            sort(0, shape[0])

    def sparse_to_device(self, host: SparseMatrix) -> SparseMatrix:
        return host.copy()

    def same_bytes(self, first: Array, second: Array) -> bool:
        return np.array_equal(first, second)

    def synchronize(self) -> None:
        """Launches return when they are done."""

    def wait_for_stream(self) -> None:
        pass

    def release_memory(self) -> None:
        """NumPy keeps no pool."""

    def timer(self, calls: Sequence[Callable[[], object]], capture: bool = True) -> Callable[[], float]:
        def measure() -> float:
            start = time.perf_counter()
            for call in calls:
                call()
            return (time.perf_counter() - start) / len(calls)

        measure()
        return measure

    def versions(self) -> dict[str, str]:
        return {"compiler": cpu_build.compiler_version()}
