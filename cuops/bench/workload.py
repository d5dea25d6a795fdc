"""A workload: one call on arrays of given layouts. Declaring one gets it tuned, timed and inspected."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from cuops.backends import Backend, get_backend
from cuops.bench.checks import Check, check_rows
from cuops.bench.inputs import ArraySpec, Specs
from cuops.bench.spellings import ArrayFunction
from cuops.dtypes import DType
from cuops.kernels import Kernel
from cuops.runtime.plan import first_plan

# The targets of docs/performance.md hold from this many bytes moved.
LARGE_BYTES = 256 * 10**6


def check_names(names: Sequence[str] | None, known: Collection[str], complaint: str) -> None:
    for name in names or ():
        if name not in known:
            raise ValueError(f"{complaint} {name!r}; choose from {', '.join(known)}")


@dataclass(frozen=True)
class Limits:
    """What the machine code of a large workload is held to on sm_90. None means that no limit applies."""

    instructions_per_element: float | None = None
    instructions_per_byte: float | None = None
    load_bits: int | None = 128
    store_bits: int | None = 128
    traffic: float | None = 1.25  # bytes of sectors moved, for each byte needed
    launches: int | None = None

    @property
    def counts_instructions(self) -> bool:
        return bool(self.instructions_per_element or self.instructions_per_byte)


# The limits of a kernel that does little for each byte, and stores about as much as it loads.
MAPPING = Limits(instructions_per_byte=7)
# These leave the width of stores free, and the second the instructions too.
STREAMING, ANY_STORES = Limits(instructions_per_byte=7, store_bits=None), Limits(store_bits=None)


@dataclass(frozen=True)
class Workload:
    op: str
    layout: str
    dtype: DType
    # The extent of the leading axis, which is all that changes with the size.
    rows: int
    specs: Callable[[int, DType], Specs]  # of `rows` and `dtype`
    function: ArrayFunction  # cuops', called with the arguments and ``out=``
    # The same for NumPy, CuPy or PyTorch: ``spelled(module, *arguments, out=...)``.
    spelled: ArrayFunction
    check: Check = check_rows
    limits: Limits = Limits()
    share_of_copy: float | None = None  # the target on an H100
    seconds: float | None = None  # the most that it is to take on an H100
    times_call_overhead: bool = False
    is_capturable: bool = True  # whether every contender can be timed as a graph
    # On an H100, cuops is to be so many times as fast as each of these peers.
    speedups: Mapping[str, float] = dataclasses.field(default_factory=dict)
    peers: Collection[str] | None = None  # those that can run it; None for all
    # It takes `rows` and returns the bytes moved, where that is not every array once.
    traffic: Callable[[int], int] | None = None

    @property
    def arguments(self) -> Specs:
        return self.specs(self.rows, self.dtype)[:-1]

    @property
    def result(self) -> ArraySpec:
        return self._arrays[-1]

    @property
    def _arrays(self) -> list[ArraySpec]:
        return [spec for spec in self.specs(self.rows, self.dtype) if isinstance(spec, ArraySpec)]

    @property
    def name(self) -> str:
        return f"{self.op} {self.layout} {self.dtype.name} {'x'.join(map(str, self._largest_shape))}"

    @property
    def _largest_shape(self) -> tuple[int, ...]:
        return max((spec.shape for spec in reversed(self._arrays)), key=math.prod)

    @property
    def elements(self) -> int:
        """The size of the largest array."""
        return math.prod(self._largest_shape)

    @property
    def bytes_moved(self) -> int:
        if self.traffic:
            return self.traffic(self.rows)
        return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in self._arrays)

    @property
    def is_large(self) -> bool:
        return self.bytes_moved >= LARGE_BYTES

    def at_most(self, size: int | None) -> "Workload":
        """A copy with as many fewer rows as it takes to move about `size` bytes."""
        if size is None or self.bytes_moved <= size:
            return self
        rows = self.rows * size // self.bytes_moved
        # A multiple of 16 keeps the rows of a transposed operand aligned.
        return dataclasses.replace(self, rows=max(rows - rows % 16 if rows > 16 else rows, 2))

    def runs_on(self, backend: Backend) -> bool:
        return True

    def kernel(self) -> Kernel:
        """The kernel that does most of the work."""
        return self.kernels()[0]

    def kernels(self) -> list[Kernel]:
        """The kernels that the call gets, which are the same for every device."""
        plan = first_plan(self.sample_call())
        return [step.kernel for step in (plan, *plan.helpers) if step.kernel]

    def sample_call(self) -> Callable[[], object]:
        """A call on host arrays, which is only planned."""
        cpu = get_backend("cpu")
        # NumPy aligns these to 16 bytes. They are never touched, so they take no memory.
        *arguments, out = (
            spec.view(cpu, np.empty(spec.buffer_bytes, np.uint8)) if isinstance(spec, ArraySpec) else spec
            for spec in self.specs(self.rows, self.dtype)
        )
        return lambda: self.function(*arguments, out=out)


def _no_arrays(*arguments: object) -> NoReturn:
    raise TypeError("a task has no arrays of its own")


@dataclass(frozen=True)
class TaskWorkload(Workload):
    """A workload that is more than a call on arrays, such as an epoch. Its `sample_call` only names its kernels."""

    specs: Callable[[int, DType], Specs] = _no_arrays
    function: ArrayFunction = _no_arrays
    spelled: ArrayFunction = _no_arrays

    def checked_call(self, contender: str, backend: Backend) -> Callable[[], object]:
        """Set up for a contender, run once, and raise AssertionError if the result is wrong."""
        raise NotImplementedError
