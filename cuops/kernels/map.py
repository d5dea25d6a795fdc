"""The map family: any functor over N inputs and M outputs. This is what its paths share."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from cuops.backends import Device, Launch
from cuops.dtypes import C_NAMES, INT64, DType
from cuops.kernels.base import Config, Kernel, Scratch, TuningKey, ceil_divide, realistic_values
from cuops.kernels.indexing import add_indexer
from cuops.kernels.source import Record
from cuops.layout import ArrayType, Shape, Strides

SLOT_BYTES = 16

# The dtype of 0, 1, 2 and so on as int64, an array that is in no memory: an element is worked out from its address.
COUNTER: DType = np.dtype([("index", np.int64)])
# The dtype of an array that gives each element's address as an int64, from which a functor reads where it likes.
ADDRESS: DType = np.dtype([("address", np.int64)])
STORED_NAMES = {**C_NAMES, COUNTER: "Counter", ADDRESS: "Address"}

# An H100 needs 32 KiB in flight on each multiprocessor to reach its bandwidth, and an H200 48 KiB
# (CUB's transform policy). This much gives 64 KiB even if registers halve the occupancy.
BYTES_IN_FLIGHT_PER_THREAD = 64
# Blocks of 128 and 256 threads are reported to differ by under 5%; CUB takes 256 on Hopper.
DEFAULT_BLOCK_SIZE = 256
# Small arrays get less work per thread until every multiprocessor has this many blocks.
BLOCKS_PER_MULTIPROCESSOR = 4

# A light functor takes a few instructions, a medium one a dozen or two, and a heavy one more.
Cost: TypeAlias = Literal["light", "medium", "heavy"]
# How many times slower than a copy a CPU core is, roughly, on each cost class.
_CPU_SLOWDOWN: dict[Cost, int] = {"light": 1, "medium": 4, "heavy": 16}


def counter_at(offset: int) -> bytes:
    """What a kernel is passed for a counter that starts `offset` bytes in."""
    return offset.to_bytes(8, "little", signed=True)


@dataclass(frozen=True)
class Functor:
    """A C++ function object that maps elements."""

    name: str  # its type, in the cuops namespace
    headers: tuple[str, ...]
    cost: Cost = "light"
    definition: str = ""  # source, if no header has it
    reads_signs: bool = False  # whether it tells a NaN from its negative
    # The operands whose values decide whether its float32 form takes a shortcut (core/traits.cuh).
    shortcut_operands: tuple[int, ...] = ()
    # The codes of the dtypes for which a CPU hands whole lines to its vector library (platform/cpu_simd_math.cuh).
    library_dtypes: str = ""


@dataclass(frozen=True, kw_only=True)
class MapOperand(ArrayType):
    """An operand over the shape of its problem."""

    loop_dtype: DType  # what an input is cast to, or an output is cast from
    # Inputs that are views of one array have the same number here, and start at these offsets into it.
    array: int | None = None
    offset: int = 0

    @property
    def is_pointer(self) -> bool:
        return self.strides is not None and self.dtype != COUNTER


@dataclass(frozen=True)
class MapProblem:
    """A map over a coalesced, non-empty shape. The last axis is the first output's fastest."""

    functor: Functor
    shape: Shape
    inputs: tuple[MapOperand, ...]
    outputs: tuple[MapOperand, ...]
    mask: MapOperand | None = None

    @property
    def sources(self) -> tuple[MapOperand, ...]:
        return self.inputs if self.mask is None else (*self.inputs, self.mask)

    @functools.cached_property
    def operands(self) -> tuple[MapOperand, ...]:
        """In the order of the record's slots."""
        return (*self.sources, *self.outputs)

    @functools.cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def reads_by_address(self) -> bool:
        return any(operand.dtype == ADDRESS for operand in self.inputs)

    @property
    def farthest_byte(self) -> int:
        """The greatest distance from an operand's first element that an offset must express."""
        return max(max(reach.stop, -reach.start) for reach in (operand.reach for operand in self.operands))

    def strides_of(self, operand: MapOperand) -> Strides:
        return operand.strides or (0,) * len(self.shape)

    def own_elements(self, operand: MapOperand) -> int:
        if operand.strides is None:
            return 0
        return math.prod(extent for extent, stride in zip(self.shape, operand.strides, strict=True) if stride)

    def is_streamed(self, operand: MapOperand) -> bool:
        """Whether the operand is an array that is not broadcast."""
        return self.own_elements(operand) == self.count

    @functools.cached_property
    def bytes_moved(self) -> int:
        apart = sum(
            self._own_bytes(operand) for operand in self.operands if operand.is_pointer and operand.array is None
        )
        views = {view.array: view for view in self.inputs if view.array is not None}.values()
        return apart + sum(min(len(self._span(view)), sum(map(self._own_bytes, self._views(view)))) for view in views)

    def _own_bytes(self, operand: MapOperand) -> int:
        return self.own_elements(operand) * operand.itemsize

    def _views(self, operand: MapOperand) -> Sequence[MapOperand]:
        return [operand] if operand.array is None else [view for view in self.inputs if view.array == operand.array]

    def _span(self, operand: MapOperand) -> range:
        """The bytes that the views of its array reach, counted from its own start."""
        reaches = [(view.offset - operand.offset, view.reach) for view in self._views(operand)]
        return range(min(at + reach.start for at, reach in reaches), max(at + reach.stop for at, reach in reaches))

    @property
    def item_sizes(self) -> str:
        """For a tuning key."""

        def sizes(operands: Sequence[MapOperand]) -> str:
            arrays = (operand for operand in operands if operand.strides is not None)
            return ",".join(sorted(f"{o.itemsize}{'' if self.is_streamed(o) else 'b'}" for o in arrays))

        return f"{sizes(self.sources)}>{sizes(self.outputs)}"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        values: list[Scratch | bytes] = []
        # Offsets of 0 keep a functor that reads by address within the scratch buffer.
        zeroed = (ADDRESS, INT64) if self.reads_by_address else ()
        for slot, operand in enumerate(self.operands):
            if operand.dtype == COUNTER:
                values.append(counter_at(-operand.reach.start))
                continue
            pattern = np.zeros(2, INT64) if operand.dtype in zeroed else realistic_values(operand.dtype, rng)
            if operand.strides is None:
                values.append(pattern[:1].tobytes())
                continue
            span = self._span(operand)
            span = range(span.start, span.stop + SLOT_BYTES * (operand.dtype == ADDRESS))
            values.append(Scratch.spanning(span, operand.phase, pattern if slot < len(self.sources) else None))
        return values


@dataclass(frozen=True)
class Access:
    """The template arguments that say how an operand is read or written (core/operand.cuh)."""

    how: str
    modulus: int = 1
    skew: int = 0
    period: int = 1

    @classmethod
    def aligned(cls, how: str, device: Device, word: int, phase: int, strides: Sequence[int]) -> "Access":
        """An access of `word` bytes at `phase` plus any multiples of `strides`."""
        if not device.needs_alignment:
            return cls(how, word)
        modulus = math.gcd(word, device.word_bytes, *strides)
        # Only the lowest set bit of the phase is kept: it gives most of the gain from few kernels.
        skew = math.gcd(phase, modulus) % modulus
        return cls(how, 2 * skew, skew) if skew else cls(how, modulus)

    @classmethod
    def along_row(cls, operand: MapOperand, device: Device, width: int, first: int, strides: Sequence[int]) -> "Access":
        """For lines along the last axis, which start at element `first` plus multiples of `strides` in bytes."""
        if operand.strides is None:
            return cls("Value")
        size, step = operand.itemsize, operand.strides[-1]
        if step == size:
            return cls.aligned("Forward", device, width * size, operand.phase + first * size, strides)
        if step == -size:
            return cls.aligned("Backward", device, width * size, operand.phase - (first + width - 1) * size, strides)
        how = "Strided" if step else "Repeated" if any(operand.strides) else "Constant"
        return cls.aligned(how, device, size, operand.phase, operand.strides)

    @classmethod
    def along_axis(cls, operand: MapOperand, axis: int, device: Device, width: int) -> "Access":
        """For lines that start at multiples of `width` along any axis."""
        if operand.strides is None:
            return cls("Value")
        others = (*operand.strides[:axis], *operand.strides[axis + 1 :])
        return cls.along_row(replace(operand, strides=(*others, operand.strides[axis])), device, width, 0, others)

    def operand(self, slot: int, stored: DType, loop: DType) -> str:
        types = f"{STORED_NAMES[stored]}, {C_NAMES[loop]}"
        return f"Operand<{slot}, {types}, Access::{self.how}, {self.modulus}, {self.skew}, {self.period}>"


class MapKernel(Kernel):
    """The base of the map family's paths."""

    path: ClassVar[str]
    header: ClassVar[str]

    def __init__(self, problem: MapProblem) -> None:
        self.problem = problem

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem.functor.name}, shape={self.problem.shape})"

    @property
    def shape(self) -> Shape:
        return self.problem.shape

    @property
    def generated_source(self) -> str:
        return self.problem.functor.definition

    @abstractmethod
    def layout_class(self, device: Device) -> str: ...

    @property
    def bytes_moved(self) -> int:
        return self.problem.bytes_moved

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key("map", self.problem.functor.cost, self.problem.item_sizes, self.layout_class(device))

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        return self.problem.sample_values(rng)

    def _streamed_sizes(self) -> list[int]:
        return [operand.itemsize for operand in self.problem.operands if self.problem.is_streamed(operand)]

    def _word_width(self, device: Device) -> int:
        """The line width at which the widest streamed operand fills a word."""
        return max(device.word_bytes // max(self._streamed_sizes(), default=1), 1)

    def _loaded_bytes(self) -> int:
        """The bytes that an element holds in registers between its loads and its store."""
        return sum(operand.itemsize for operand in self.problem.sources if operand.strides is not None)

    def _unroll_for_bandwidth(self, line_width: int) -> int:
        """The lines that a GPU thread needs in flight."""
        problem = self.problem
        streamed = sum(operand.itemsize for operand in problem.sources if problem.is_streamed(operand))
        return -(-BYTES_IN_FLIGHT_PER_THREAD // (line_width * (streamed or problem.outputs[0].itemsize)))

    def _index_bytes(self) -> int:
        """Offsets are in bytes, so the width follows the span of memory as well as the count."""
        problem = self.problem
        reaches = (
            sum([abs(stride) * (extent - 1) for extent, stride in zip(problem.shape, strides, strict=True)])
            for strides in {operand.strides for operand in problem.operands if operand.strides}
        )
        reach = max(problem.count, max(reaches, default=0) + SLOT_BYTES)
        # The margin covers the threads of a last block that lie past the end.
        return 4 if reach < 2**31 - 2**20 else 8

    def _start_record(self) -> Record:
        record = Record()
        for slot, operand in enumerate(self.problem.operands):
            if operand.is_pointer:
                record.pointer(f"slots[{slot}].pointer", SLOT_BYTES)
            else:
                record.value(f"slots[{slot}].value", SLOT_BYTES)
        return record

    @staticmethod
    def _x_y_rest(values: Sequence[int], axes: tuple[int, int]) -> list[int]:
        """The entries of two axes, and then the others, fastest first."""
        rest = [value for axis, value in enumerate(values) if axis not in axes]
        return [*(values[axis] for axis in axes), *reversed(rest)]

    def _tile_counts(self, axes: tuple[int, int], tile: tuple[int, int]) -> list[int]:
        x, y, *rest = self._x_y_rest(self.problem.shape, axes)
        return [ceil_divide(x, tile[0]), ceil_divide(y, tile[1]), *rest]

    def _add_tiles(self, record: Record, member: str, axes: tuple[int, int], tile: tuple[int, int]) -> None:
        """The extents and strides of two axes, and the indexer of the tiles that they are cut into."""
        problem, size = self.problem, self._index_bytes()
        strides = [self._x_y_rest(problem.strides_of(operand), axes) for operand in problem.operands]
        record.fields(size, extent_x=problem.shape[axes[0]], extent_y=problem.shape[axes[1]])
        record.constants("strides", size, (stride for steps in strides for stride in steps[:2]))
        steps = [(x * tile[0], y * tile[1], *rest) for x, y, *rest in strides]
        add_indexer(record, member, size, self._tile_counts(axes, tile), steps)

    def _launch(
        self,
        record: Record,
        template: str,
        shaping: str,
        accesses: Sequence[Access],
        config: Config,
        grid_size: int,
        header: str = "",
    ) -> Launch:
        """Instantiate ``template<Operation, Index, Rank, shaping, block size, line width, unroll>``."""
        problem, functor = self.problem, self.problem.functor
        types = [
            f"\n    {access.operand(slot, operand.dtype, operand.loop_dtype)}"
            for slot, (operand, access) in enumerate(zip(problem.operands, accesses, strict=True))
        ]
        inputs, sources = len(problem.inputs), len(problem.sources)
        lists = [f"List<{','.join(types[:inputs])}>", f"List<{','.join(types[sources:])}>", *types[inputs:sources]]
        knobs = f"{config['block_size']}, {config['line_width']}, {config['unroll']}"
        index = f"u{8 * self._index_bytes()}"
        return record.launch(
            entry=f"cuops_{functor.name}_{self.path}",
            headers=(header or self.header, *functor.headers),
            definitions=(
                f"{functor.definition}using Operation = Map<{functor.name}, {', '.join(lists)}>;\n"
                f"using Kernel = {template}<Operation, {index}, {len(problem.shape)}, {shaping}, {knobs}>;"
            ),
            grid_size=grid_size,
            block_size=config["block_size"],
            effort=max(self.bytes_moved, 4 * problem.count) * _CPU_SLOWDOWN[functor.cost],
        )
