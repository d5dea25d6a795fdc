"""What the layers above need from a device."""

import itertools
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol, TypeAlias

import numpy as np

from cuops.dtypes import DType
from cuops.layout import Shape, Strides

HostArray: TypeAlias = np.ndarray[Any, Any]
# CuPy is optional and has no type stubs, so a use of an `Array` is checked against NumPy's class.
CuPyArray: TypeAlias = Any
# Any other thing of CuPy's: one of its modules, a stream, a graph, a pointer or a loaded kernel.
CuPyObject: TypeAlias = Any
Array: TypeAlias = HostArray | CuPyArray
# What a public function returns: an array of the caller's library, be that NumPy, CuPy, PyTorch or Dask.
CallersArray: TypeAlias = Any
# A matrix of `scipy.sparse` or `cupyx.scipy.sparse`, which have no type stubs.
SparseMatrix: TypeAlias = Any
# A launcher takes what varies between calls, in the record's order: addresses, and the bytes of scalars.
Launcher: TypeAlias = Callable[[Sequence[int | bytes]], None]


class Progress:
    """How far one call has come. Whoever must know that after an exception passes a new one."""

    # Each counts a list of launches as one part. Parts that come before any write to an argument are left out.
    parts = 0
    parts_done = 0
    # The arrays that the call fills and returns. They are set before it starts.
    results: tuple[Array, ...] = ()

    @property
    def has_started(self) -> bool:
        return self.parts_done > 0

    @property
    def has_finished(self) -> bool:
        return 0 < self.parts == self.parts_done


# It takes a `Progress` or None, and then the fields of each launch's record in turn, with its `constants`. Ctrl-C
# leaves all the launches done and counted as one part, or none: Python delivers it only at a call or a loop's end, so
# it cannot come between the count and the native code that follows.
ListLauncher: TypeAlias = Callable[..., None]


class CompileError(RuntimeError):
    """A kernel could not be built: the compiler is missing, or it refused the source."""


@dataclass(frozen=True)
class Device:
    """The properties that configs are chosen from."""

    kind: str  # "cuda" or "cpu"
    name: str
    architecture: str
    multiprocessors: int
    threads_per_multiprocessor: int  # that can be resident together
    warp_size: int
    max_block_size: int
    max_grid_size: int
    shared_bytes: int  # static shared memory of a block
    word_bytes: int  # the widest load
    needs_alignment: bool  # whether a word must be aligned to its size
    cache_bytes: int  # the last-level cache

    def word_width(self, itemsize: int) -> int:
        """How many elements of this size the widest load takes."""
        return max(self.word_bytes // itemsize, 1)


@dataclass(frozen=True)
class Launch:
    """One kernel launch, complete but for what varies between calls."""

    source: str
    entry: str
    grid_size: int
    block_size: int
    # Roughly, the bytes that a copy moves in the same time. It tells how many CPU threads pay off.
    effort: int
    # The argument record: a field for each varying value, then `constants` as one field.
    record: struct.Struct
    constants: bytes


def joined_records(launches: Sequence[Launch]) -> tuple[struct.Struct, list[int]]:
    """Return the layout of the records one after another, and where each starts."""
    starts = itertools.accumulate((launch.record.size for launch in launches[:-1]), initial=0)
    return struct.Struct("<" + "".join(launch.record.format.lstrip("<") for launch in launches)), list(starts)


class Backend(Protocol):
    """One device. Allocation, launches and timing need it to be the current one."""

    device: Device
    gpu: int | None  # its number; None for the CPU

    @property
    def library(self) -> ModuleType:
        """NumPy or CuPy."""

    # Returns the number of the calling thread's GPU.
    current_gpu: Callable[[], int | None]

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's current device for a while."""

    def is_capturing(self) -> bool:
        """Whether work is being recorded into a graph instead of run."""

    def compile(self, launch: Launch) -> object:
        """Build and load the launch's kernel, once. Safe to call from any thread."""

    def is_loaded(self, launch: Launch) -> bool: ...

    def launcher(self, launches: Sequence[Launch]) -> ListLauncher:
        """Compile, and return a function that runs the launches in order."""

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], Array]:
        """Return a maker of new arrays whose axes lie in `order`, slowest first."""

    def must_keep_for_graph(self) -> bool:
        """Whether a graph is being recorded, and nothing keeps the memory of new arrays for it yet."""

    def keep_for_graph(self, temporary: Array) -> Array:
        """Return a call's temporary array. If a graph is being recorded, its memory is never reused."""

    def keeping_for_graph(self) -> AbstractContextManager[None]:
        """If a graph is being recorded, what the block allocates is reused only within the block."""

    def repeated(self, step: Callable[[], object]) -> Callable[[], object]:
        """Return a function that does what `step` does. After its first call, a GPU replays the launches as a graph.

        So `step` must only launch kernels, with the same numbers on the same arrays each time.
        """

    def address(self, array: Array) -> int: ...

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Strides, dtype: DType) -> Array:
        """View memory from `offset` bytes past an array's first element. `strides` count bytes too."""

    def to_device(self, host: HostArray) -> Array:
        """Return a C-ordered copy on the device."""

    def to_host(self, array: Array) -> HostArray: ...

    def copy_bytes(self, destination: Array, source: Array) -> None:
        """The platform's own copy, between contiguous byte arrays."""

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        """The platform's own product of C- or F-ordered matrices, into a C-ordered one. A graph cannot capture it."""

    def sort_rows(self, address: int, shape: Shape, dtype: DType, k: int) -> None:
        """The platform's own sort, in place, of the dense rows at `address`. Only the `k` smallest need be in order."""

    def sparse_to_device(self, host: SparseMatrix) -> SparseMatrix:
        """Copy a SciPy CSR matrix into one of this device's own library."""

    def same_bytes(self, first: Array, second: Array) -> bool: ...

    def synchronize(self) -> None:
        """Wait for the whole device. That breaks a graph capture in any thread."""

    def wait_for_stream(self) -> None:
        """Wait for the calling thread's work on this device."""

    def release_memory(self) -> None:
        """Hand unused pooled memory back to the device."""

    def timer(self, calls: Sequence[Callable[[], object]], capture: bool = True) -> Callable[[], float]:
        """Return a function that runs all of `calls` and gives the device's seconds for each.

        With `capture`, a GPU replays them as a graph, which leaves Python out; they must then not wait for it.
        """

    def versions(self) -> dict[str, str]:
        """The software that builds and runs kernels."""
