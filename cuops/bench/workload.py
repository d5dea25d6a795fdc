"""A workload: one call on arrays of given layouts. Declaring one gets it tuned, timed and inspected."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from cuops import layout
from cuops.backends import Array, Backend, HostArray, get_backend
from cuops.dtypes import DType
from cuops.kernels import Kernel
from cuops.kernels.base import realistic_values
from cuops.runtime.plan import first_plan

# The targets of docs/performance.md hold from this many bytes moved.
LARGE_BYTES = 256 * 10**6


@dataclass(frozen=True)
class ArraySpec:
    """A view of a buffer of its own."""

    shape: layout.Shape
    dtype: DType
    steps: layout.Strides | None = None  # in elements, unless it is in C order with no gaps
    offset: int = 0  # in elements
    # From this spec and a generator to the values that are repeated to fill it, if any will not do.
    values: Callable[["ArraySpec", np.random.Generator], HostArray] | None = None

    @property
    def strides(self) -> layout.Strides:
        return tuple(self.dtype.itemsize * step for step in self.steps or layout.dense_strides(self.shape, 1))

    @property
    def buffer_bytes(self) -> int:
        return self.offset * self.dtype.itemsize + layout.ArrayType(self.dtype, self.shape, self.strides).reach.stop

    def random_buffer(self, rng: np.random.Generator) -> HostArray:
        values = self.values(self, rng).astype(self.dtype) if self.values else realistic_values(self.dtype, rng)
        return np.resize(values.view(np.uint8), self.buffer_bytes)

    def view(self, backend: Backend, buffer: Array) -> Array:
        return backend.view(buffer, self.offset * self.dtype.itemsize, self.shape, self.strides, self.dtype)


@dataclass(frozen=True)
class Limits:
    """What the machine code of a large workload is held to on sm_90. None: no limit applies."""

    instructions_per_element: float | None = None
    instructions_per_byte: float | None = None
    load_bits: int | None = 128
    store_bits: int | None = 128
    traffic: float | None = 1.25  # bytes of sectors moved, for each byte needed
    launches: int | None = None

    @property
    def counts_instructions(self) -> bool:
        return bool(self.instructions_per_element or self.instructions_per_byte)


@dataclass(frozen=True)
class Workload:
    op: str
    layout: str
    dtype: DType
    # The extent of the leading axis, which is all that changes with the size.
    rows: int
    # From `rows` and `dtype` to the arguments (ArraySpecs and numbers), and last the result's spec.
    specs: Callable[[int, DType], Sequence[Any]]
    function: Callable[..., Any]  # cuops', called with the arguments and ``out=``
    # The same for NumPy, CuPy or PyTorch: ``spelled(module, *arguments, out=...)``.
    spelled: Callable[..., Any]
    # Given host arguments and a result, raises AssertionError if that is wrong.
    check: Callable[["Workload", Sequence[Any], HostArray], None]
    limits: Limits = Limits()
    share_of_copy: float | None = None  # the target on an H100
    seconds: float | None = None  # the most that it is to take on an H100
    times_call_overhead: bool = False
    is_capturable: bool = True  # whether every contender can be timed as a graph
    # By peer: how many times as fast cuops is to be on an H100.
    speedups: Mapping[str, float] = dataclasses.field(default_factory=dict)
    peers: Collection[str] | None = None  # those that can run it; None for all
    # From the specs to the bytes moved, where that is not every array once.
    traffic: Callable[[Sequence[Any]], int] | None = None

    @property
    def arguments(self) -> Sequence[Any]:
        return self.specs(self.rows, self.dtype)[:-1]

    @property
    def result(self) -> ArraySpec:
        spec: ArraySpec = self.specs(self.rows, self.dtype)[-1]
        return spec

    @property
    def name(self) -> str:
        return f"{self.op} {self.layout} {self.dtype.name} {'x'.join(map(str, self._largest_shape))}"

    @property
    def _largest_shape(self) -> tuple[int, ...]:
        specs = reversed(self.specs(self.rows, self.dtype))
        return max((spec.shape for spec in specs if isinstance(spec, ArraySpec)), key=math.prod)

    @property
    def elements(self) -> int:
        """Of the largest array."""
        return math.prod(self._largest_shape)

    @property
    def bytes_moved(self) -> int:
        if self.traffic:
            return self.traffic(self.specs(self.rows, self.dtype))
        arrays = (spec for spec in self.specs(self.rows, self.dtype) if isinstance(spec, ArraySpec))
        return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in arrays)

    @property
    def is_large(self) -> bool:
        return self.bytes_moved >= LARGE_BYTES

    def at_most(self, size: int | None) -> "Workload":
        """With as many fewer rows as it takes to move about `size` bytes."""
        if size is None or self.bytes_moved <= size:
            return self
        rows = self.rows * size // self.bytes_moved
        # A multiple of 16 keeps the rows of a transposed operand aligned.
        return dataclasses.replace(self, rows=max(rows - rows % 16 if rows > 16 else rows, 2))

    def kernel(self) -> Kernel:
        """The kernel that does most of the work."""
        return self.kernels()[0]

    def kernels(self) -> list[Kernel]:
        """The kernels that the call gets, which are the same for every device."""
        cpu = get_backend("cpu")
        # NumPy aligns these to 16 bytes. They are never touched, so they take no memory.
        stand_ins = [
            spec.view(cpu, np.empty(spec.buffer_bytes, np.uint8)) if isinstance(spec, ArraySpec) else spec
            for spec in self.specs(self.rows, self.dtype)
        ]
        plan = first_plan(self.function, *stand_ins[:-1], out=stand_ins[-1])
        return [step.kernel for step in (plan, *plan.helpers) if step.kernel]


class TaskWorkload(Workload):
    """A workload that is more than a call on arrays, such as an epoch. Its `function` only names its kernels."""

    @classmethod
    def named(cls, op: str, layout: str, dtype: DType, rows: int, **more: Any) -> Self:
        def unused(*arguments: object) -> NoReturn:
            raise TypeError("a task has no arrays of its own")

        return cls(
            op, layout, dtype, rows, **{**dict.fromkeys(("specs", "function", "spelled", "check"), unused), **more}
        )

    def runs_on(self, backend: Backend) -> bool:
        return True

    def checked_call(self, contender: str, backend: Backend) -> Callable[[], object]:
        """Set up for a contender, run once, and raise AssertionError if the result is wrong."""
        raise NotImplementedError
