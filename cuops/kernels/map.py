"""The map family: any functor over N inputs and M outputs. This is what its paths share."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from cuops.backends import Device, Launch
from cuops.dtypes import INT64, DType
from cuops.integers import ceil_divide
from cuops.kernels.access import ADDRESS, COUNTER, Access, counter_at
from cuops.kernels.base import Config, Kernel, Scratch, TuningKey, realistic_values
from cuops.kernels.indexing import add_indexer, index_bytes
from cuops.kernels.source import SLOT_BYTES, Grid, Record
from cuops.kernels.view import View
from cuops.layout import Shape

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


@dataclass(frozen=True)
class Functor:
    """A C++ function object that maps elements."""

    name: str  # its type, in the cuops namespace
    headers: tuple[str, ...]
    cost: Cost = "light"
    definition: str = ""  # source, if no header has it
    reads_signs: bool = False  # whether it tells a NaN from its negative
    # The operands whose values decide whether it takes a shortcut on floats (core/traits.cuh).
    shortcut_operands: tuple[int, ...] = ()
    # The codes of the dtypes for which a CPU gives it whole lines, as for its vector library (cpu_simd_math.cuh).
    library_dtypes: str = ""


@dataclass(frozen=True, kw_only=True)
class MapOperand(View):
    """An operand over the shape of its problem."""

    loop_dtype: DType  # what an input is cast to, or an output is cast from
    # Inputs that are views of one array have the same number here, and start at these offsets into it.
    array: int | None = None
    offset: int = 0

    @property
    def is_pointer(self) -> bool:
        return self.strides is not None and self.dtype != COUNTER

    @property
    def distinct_bytes(self) -> int:
        """Broadcast elements count once."""
        if self.strides is None:
            return 0
        return self.itemsize * math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def is_streamed(self) -> bool:
        """Whether it is an array that is not broadcast."""
        return self.distinct_bytes == self.nbytes

    def spelled(self, slot: int, access: Access) -> str:
        return access.operand(slot, self.dtype, self.loop_dtype)

    def sample(self, rng: np.random.Generator, span: range, *, is_input: bool, by_address: bool) -> Scratch | bytes:
        """A stand-in to tune on, which has the bytes `span`, counted from this operand's first element."""
        if self.dtype == COUNTER:
            return counter_at(-span.start)
        # Offsets of 0 keep a functor that reads by address within the scratch buffer.
        is_zeroed = by_address and self.dtype in (ADDRESS, INT64)
        pattern = np.zeros(2, INT64) if is_zeroed else realistic_values(self.dtype, rng)
        if self.strides is None:
            return pattern[:1].tobytes()
        span = range(span.start, span.stop + SLOT_BYTES * (self.dtype == ADDRESS))
        return Scratch.spanning(span, self.phase, pattern if is_input else None)


def span_of(views: Sequence[MapOperand], origin: int = 0) -> range:
    """The bytes that some views of one array reach, counted from the offset `origin`."""
    reaches = [(view.offset - origin, view.reach) for view in views]
    return range(min(at + reach.start for at, reach in reaches), max(at + reach.stop for at, reach in reaches))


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
        """All operands, in the order of the record's slots."""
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

    @functools.cached_property
    def largest(self) -> MapOperand:
        """The operand whose layout decides how a reduction walks the elements."""
        return max(self.operands, key=lambda operand: (operand.is_streamed, operand.distinct_bytes))

    @property
    def streamed_input_bytes(self) -> int:
        """The bytes that an element reads from arrays that are not broadcast."""
        return sum(operand.itemsize for operand in self.sources if operand.is_streamed)

    def is_across(self, kept_rank: int) -> bool:
        """Whether the largest operand lies closer along the last of the first `kept_rank` axes than along the last."""
        along_kept, along_reduced = (abs(self.largest.steps[axis]) or math.inf for axis in (kept_rank - 1, -1))
        return along_kept < along_reduced

    @functools.cached_property
    def bytes_moved(self) -> int:
        apart = [operand for operand in self.operands if operand.is_pointer and operand.array is None]
        arrays = {view.array: self._views(view) for view in self.inputs if view.array is not None}.values()
        shared = (min(len(span_of(views)), sum(view.distinct_bytes for view in views)) for views in arrays)
        return sum(operand.distinct_bytes for operand in apart) + sum(shared)

    def _views(self, operand: MapOperand) -> Sequence[MapOperand]:
        return [operand] if operand.array is None else [view for view in self.inputs if view.array == operand.array]

    @property
    def item_sizes(self) -> str:
        """The arrays' item sizes, as a tuning key spells them."""

        def sizes(operands: Sequence[MapOperand]) -> str:
            arrays = (operand for operand in operands if operand.strides is not None)
            return ",".join(sorted(f"{o.itemsize}{'' if o.is_streamed else 'b'}" for o in arrays))

        return f"{sizes(self.sources)}>{sizes(self.outputs)}"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        spans = (span_of(self._views(operand), operand.offset) for operand in self.operands)
        return [
            operand.sample(rng, span, is_input=slot < len(self.sources), by_address=self.reads_by_address)
            for slot, (operand, span) in enumerate(zip(self.operands, spans, strict=True))
        ]


class MapKernel(Kernel):
    """The base of the map family's paths."""

    path: ClassVar[str]
    header: ClassVar[str]

    def __init__(self, problem: MapProblem) -> None:
        self.problem, self.shape = problem, problem.shape
        self.bytes_moved, self.generated_source = problem.bytes_moved, problem.functor.definition

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem.functor.name}, shape={self.problem.shape})"

    @abstractmethod
    def layout_class(self, device: Device) -> str: ...

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key("map", self.problem.functor.cost, self.problem.item_sizes, self.layout_class(device))

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        return self.problem.sample_values(rng)

    def _streamed_sizes(self) -> list[int]:
        return [operand.itemsize for operand in self.problem.operands if operand.is_streamed]

    def _word_width(self, device: Device) -> int:
        """The line width at which the widest streamed operand fills a word."""
        return device.word_width(max(self._streamed_sizes(), default=1))

    def _loaded_bytes(self) -> int:
        """The bytes that an element holds in registers between its loads and its store."""
        return sum(operand.itemsize for operand in self.problem.sources if operand.strides is not None)

    def _unroll_for_bandwidth(self, line_width: int) -> int:
        """The lines that a GPU thread needs in flight."""
        streamed = self.problem.streamed_input_bytes or self.problem.outputs[0].itemsize
        return ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, line_width * streamed)

    def index_bytes(self) -> int:
        """Offsets are in bytes, so the width follows the span of memory as well as the count."""
        problem = self.problem
        reaches = (
            sum([abs(stride) * (extent - 1) for extent, stride in zip(problem.shape, strides, strict=True)])
            for strides in {operand.strides for operand in problem.operands if operand.strides}
        )
        return index_bytes(problem.count, max(reaches, default=0) + SLOT_BYTES)

    def _start_record(self) -> Record:
        return Record(*(operand.is_pointer for operand in self.problem.operands))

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
        problem, size = self.problem, self.index_bytes()
        strides = [self._x_y_rest(operand.steps, axes) for operand in problem.operands]
        record.fields(size, extent_x=problem.shape[axes[0]], extent_y=problem.shape[axes[1]])
        record.constants("strides", size, (stride for x_y_rest in strides for stride in x_y_rest[:2]))
        steps = [(x * tile[0], y * tile[1], *rest) for x, y, *rest in strides]
        add_indexer(record, member, size, self._tile_counts(axes, tile), steps)

    def _launch(
        self,
        record: Record,
        template: str,
        shaping: str,
        accesses: Sequence[Access],
        config: Config,
        blocks: int,
        header: str = "",
    ) -> Launch:
        """Instantiate ``template<Operation, Index, Rank, shaping, block size, line width, unroll>``."""
        problem, functor = self.problem, self.problem.functor
        types = [
            f"\n    {operand.spelled(slot, access)}"
            for slot, (operand, access) in enumerate(zip(problem.operands, accesses, strict=True))
        ]
        inputs, sources = len(problem.inputs), len(problem.sources)
        lists = [f"List<{','.join(types[:inputs])}>", f"List<{','.join(types[sources:])}>", *types[inputs:sources]]
        knobs = f"{config['block_size']}, {config['line_width']}, {config['unroll']}"
        index = f"u{8 * self.index_bytes()}"
        definitions = (
            f"{functor.definition}using Operation = Map<{functor.name}, {', '.join(lists)}>;\n"
            f"using Kernel = {template}<Operation, {index}, {len(problem.shape)}, {shaping}, {knobs}>;"
        )
        entry, headers = f"cuops_{functor.name}_{self.path}", (header or self.header, *functor.headers)
        effort = max(self.bytes_moved, 4 * problem.count) * _CPU_SLOWDOWN[functor.cost]
        return record.launch(entry, definitions, Grid(blocks, config["block_size"]), headers=headers, effort=effort)
