"""The row family (cuda_src/kernels/row_program.cuh): any maps, with any number of reductions over the same axes."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import DType, kind_of
from cuops.kernels import interleaved
from cuops.kernels.access import Access
from cuops.kernels.base import (
    Config,
    ConfigSpace,
    Kernel,
    Scratch,
    TuningKey,
    ceil_divide,
    next_power_of_two,
    power_of_two_within,
    powers_of_two,
)
from cuops.kernels.indexing import add_axes, divisor
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE, Functor, MapOperand, MapProblem
from cuops.kernels.reducer import Reducer
from cuops.kernels.rows import (
    BLOCKS_PER_MULTIPROCESSOR_CHOICES,
    CACHE_LINE_BYTES,
    CPU_SHORT_COLUMN,
    ON_CHIP_BYTES,
    SECTOR_BYTES,
    cpu_short_line,
    index_bytes,
    length_class,
)
from cuops.kernels.source import Record
from cuops.kernels.view import agree_but_for_rounding, start_record
from cuops.layout import Strides

_BYTES_PER_THREAD = 128
# Merging a row's states across a block takes a thread some 40 instructions.
_ELEMENTS_PER_REDUCTION = 8
# With fewer threads to a row, a warp's load would touch more than eight lines of the cache.
_LEAST_READERS = 4
# Two waves of resident blocks. Every block of a later pass merges all of its row's partial states, so fewer are better.
_RULE_BLOCKS = 8
# A CPU reads down the rows four cache lines of floats at a time.
_CPU_ACROSS_WIDTH = 64
# Interleaved lines are put together element by element, and should stay in registers.
_CPU_INTERLEAVED_WIDTH = 16
# Each such array may be turned in shared memory, which must hold them all for the smallest block.
_MOST_INTERLEAVED = 4
# Across rows, a thread keeps all states for each element of a line. More than a quarter of its registers would spill.
_MOST_STATE_BYTES = 256
# A CPU's rows are split until there are this many tasks, whatever its thread count, so that its results stay the same.
_CPU_TASKS, _CPU_LEAST_PART = 64, 1 << 16
# Rows that are also summed down their columns: two inputs and two sums must fit on chip.
_LONGEST_SUMMED_BYTES = ON_CHIP_BYTES // 4
# With 16 rows to each partial sum, those add a sixth to a 16-bit norm's traffic. An H100 holds about 2**20 elements.
_FEWEST_TURNS, _MOST_TURNS, _ELEMENTS_AT_ONCE = 16, 64, 1 << 20


def fits_on_chip(length: int, dtype: DType, *, is_along: bool) -> bool:
    """Across rows, a block must hold a sector's worth of them."""
    return length * (dtype.itemsize if is_along else SECTOR_BYTES) <= ON_CHIP_BYTES


class RowBody(NamedTuple):
    functor: Functor
    held_bytes: int  # the most that an element of the row takes in registers between passes


def parts_for_sums(rows: int, length: int, dtype: DType) -> int | None:
    """Into how many partial sums a row kernel should add its rows. None if a kernel of their own is better."""
    if rows < 2 * _FEWEST_TURNS or not 1 < length <= _LONGEST_SUMMED_BYTES // dtype.itemsize:
        return None
    return ceil_divide(rows, min(max(rows * length // _ELEMENTS_AT_ONCE, _FEWEST_TURNS), _MOST_TURNS))


class SummedOutputs(NamedTuple):
    """Each of these outputs is the first of `parts` dense rows. Row p gets the sum of every `parts`-th row from p."""

    slots: tuple[int, ...]  # among the outputs
    parts: int


@dataclass(frozen=True)
class RowProblem:
    """The kernel takes the inputs of `elements`, and then its outputs."""

    # Over the kept axes and then the reduced ones, each coalesced. Its functor is for rows that are read again.
    elements: MapProblem
    kept_rank: int
    resident: RowBody  # the body for rows that stay on chip
    reducers: tuple[tuple[Reducer, float], ...]  # with their divisors
    passes: int  # that end in a reduction
    positions: Strides  # what a step along each reduced axis adds to a reported position
    summed: SummedOutputs | None = None


class _Geometry(NamedTuple):
    is_resident: bool
    across: int  # threads side by side, each with rows of its own
    group: int  # threads that share a row
    block_size: int
    unroll: int
    splits: int = 1


class RowProgramKernel(Kernel):
    """`unroll` is the most lines that a thread holds. The threads of a row follow from that and its length."""

    def __init__(self, problem: RowProblem) -> None:
        self.problem = problem
        elements, rank = problem.elements, problem.kept_rank
        self._kept, self._reduced = elements.shape[:rank], elements.shape[rank:]
        self._lead = elements.largest
        self._row_bytes = self.shape[1] * max(problem.resident.held_bytes, self._lead.itemsize)
        self._is_interleaved = self._interleaves()
        self._is_along = not (elements.is_across(rank) or self._is_interleaved) or problem.summed is not None
        self._inner = (self._reduced if self._is_along else self._kept)[-1]
        # Sums need the row on chip, so a row that is too long for that spills.
        most_held = ON_CHIP_BYTES // next_power_of_two(self.shape[1]) if problem.summed else math.inf
        self._held_bytes = int(min(problem.resident.held_bytes, most_held))
        self._index_bytes = index_bytes(self.shape[0], elements.count, elements.farthest_byte)
        self._state_bytes = max(sum(reducer.state_bytes(self._index_bytes) for reducer, _ in problem.reducers), 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem.elements.functor.name}, {self._kept} by {self._reduced})"

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self._kept), math.prod(self._reduced)

    @property
    def generated_source(self) -> str:
        return self.problem.elements.functor.definition

    @property
    def bytes_moved(self) -> int:
        return self.problem.elements.bytes_moved + sum(self._further_parts().values())

    def tuning_key(self, device: Device) -> TuningKey:
        elements = self.problem.elements
        layout = length_class(self.shape[1]) + (
            "" if self._is_along else "_interleaved" if self._is_interleaved else "_across"
        )
        layout += "_summed" if self.problem.summed else ""
        return self.key("rows", elements.functor.cost, elements.item_sizes, f"{layout}_by{self._rule_width(device)}")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": (1, *powers_of_two(4, 64 if self._is_along else 256))}
        return {
            "block_size": powers_of_two(64, 512),
            "line_width": powers_of_two(1, self._word_width(device)),
            "unroll": powers_of_two(1, 32),
            "blocks": BLOCKS_PER_MULTIPROCESSOR_CHOICES,
        }

    def fits(self, config: Config, device: Device) -> bool:
        width, geometry = config["line_width"], self._geometry(config, device)
        if device.kind == "cpu":
            return self._inner % width == 0 or (width < self._inner and not (self._is_along and len(self._reduced) > 1))
        held = width * geometry.unroll * self._held_bytes
        return (
            (self._inner % width == 0 or self._is_interleaved)
            and self._shared_bytes(geometry, width) <= device.shared_bytes
            and (held <= _BYTES_PER_THREAD or width * geometry.unroll == 1)
            and (geometry.is_resident or not self.problem.summed)
            and geometry.block_size <= device.max_block_size
            and self._grid_size(geometry, width) <= device.max_grid_size
        )

    def default_config(self, device: Device) -> Config:
        width, length = self._rule_width(device), self.shape[1]
        if device.kind == "cpu":
            if self._is_along or length <= CPU_SHORT_COLUMN:
                width = cpu_short_line(width, self._lead.itemsize)
            return {"block_size": 1, "line_width": width}
        if self._is_interleaved:
            config: Config = {"block_size": 128, "line_width": width, "unroll": 1, "blocks": _RULE_BLOCKS}
            return config if self.fits(config, device) else {**config, "block_size": 64}
        most = power_of_two_within(_BYTES_PER_THREAD // (width * self._held_bytes))
        # Enough lines to keep memory busy, and more only if the row would not fit on chip otherwise.
        loaded = self.problem.elements.streamed_input_bytes or self._lead.itemsize
        unroll = min(next_power_of_two(ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, width * loaded)), most)
        # The threads of a row pay for each reduction together, which longer shares make up for.
        unroll = min(
            max(unroll, next_power_of_two(_ELEMENTS_PER_REDUCTION * len(self.problem.reducers) // width)), most
        )
        if self._is_along:
            # The threads of a row fill a sector together.
            least = ceil_divide(SECTOR_BYTES, width * self._lead.itemsize)
            if not any(out.steps[-1] for out in self.problem.elements.outputs):
                least = min(least, _LEAST_READERS)
            unroll = min(unroll, next_power_of_two(ceil_divide(length // width, least)))
        config = {"block_size": DEFAULT_BLOCK_SIZE, "line_width": width, "unroll": unroll, "blocks": _RULE_BLOCKS}
        longer = ({**config, "unroll": lines} for lines in powers_of_two(unroll, most))
        resident = [(choice, found) for choice in longer if (found := self._geometry(choice, device)).is_resident]
        small = (choice for choice, geometry in resident if geometry.block_size <= DEFAULT_BLOCK_SIZE)
        return next(small, resident[-1][0] if resident else config)

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        values = self.problem.elements.sample_values(rng)
        for slot, size in self._further_parts().items():
            if isinstance(buffer := values[slot], Scratch):
                values[slot] = dataclasses.replace(buffer, size=buffer.size + size)
        return values

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        floats = {operand.dtype for operand in self.problem.elements.outputs if kind_of(operand.dtype) in "fc"}
        # The buffer does not say which output it is.
        return backend.same_bytes(expected, actual) or any(
            agree_but_for_rounding(expected, actual, backend, dtype) for dtype in floats
        )

    def workspace_bytes(self, config: Config, device: Device) -> int:
        return self._partial_offsets(self._geometry(config, device))[-1]

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, width, geometry = self.problem, config["line_width"], self._geometry(config, device)
        elements, size, is_split = problem.elements, self._index_bytes, geometry.splits > 1
        functor = problem.resident.functor if geometry.is_resident else elements.functor
        types = [
            operand.spelled(slot, self._access(operand, device, width))
            for slot, operand in enumerate(elements.operands)
        ]
        arguments = (
            *(functor.name, f"List<{', '.join(types)}>", f"u{8 * size}", len(self._kept), len(self._reduced)),
            *(len(problem.reducers), problem.passes, self._is_along, self._inner % width > 0, geometry.is_resident),
            *(is_split, geometry.across, geometry.group, geometry.block_size, width, geometry.unroll),
        )
        reducers = dict.fromkeys(reducer for reducer, _ in problem.reducers)
        definitions = "".join(dict.fromkeys(reducer.definition for reducer in reducers)) + functor.definition
        return [
            self._record(geometry, width, number).instantiate(
                "RowProgram",
                arguments,
                headers=("kernels/row_program.cuh", *functor.headers),
                definitions=definitions + "".join(reducer.assertion(size) for reducer in reducers),
                grid_size=self._grid_size(geometry, width),
                block_size=geometry.block_size,
                effort=4 * max(self.bytes_moved, 4 * elements.count),
            )
            for number in range(problem.passes + 1 if is_split else 1)
        ]

    def _further_parts(self) -> dict[int, int]:
        """By operand, the bytes of its partial sums after the first."""
        elements, (slots, parts) = self.problem.elements, self.problem.summed or ((), 1)
        first = len(elements.inputs)
        return {first + slot: (parts - 1) * self.shape[1] * elements.outputs[slot].itemsize for slot in slots}

    def _record(self, geometry: _Geometry, width: int, number: int) -> Record:
        problem, size, rank = self.problem, self._index_bytes, self.problem.kept_rank
        elements = problem.elements
        record = start_record(*(operand.is_pointer for operand in elements.operands), True)
        for index, count in enumerate([*(count for _, count in problem.reducers), 0]):
            record.real(f"divisors[{index}]", count)
        record.constants("partials", 8, self._partial_offsets(geometry))
        record.constants("splits", size, divisor(geometry.splits, 8 * size))
        record.constants("lines_in_row", size, divisor(max(ceil_divide(self._inner, width), 1), 8 * size))
        part = self._length_per_split(geometry, geometry.splits, width)
        record.fields(size, lines=self._lines(width), length=self.shape[1], length_per_split=part, **{"pass": number})
        record.fields(size, rows=self.shape[0])
        strides = [operand.steps for operand in elements.operands]
        add_axes(record, size, elements.shape, rank, strides, problem.positions)
        return record

    def _geometry(self, config: Config, device: Device) -> _Geometry:
        width, length, held = config["line_width"], self.shape[1], self._held_bytes
        steps, lines = max(length // width if self._is_along else length, 1), self._lines(width)
        if self._is_interleaved:
            return _Geometry(True, 1, 1, config["block_size"], length)
        if device.kind == "cpu":
            if self._is_along and length * held <= ON_CHIP_BYTES:
                # The stack has room for the choice row, so one kernel serves every length.
                return _Geometry(True, 1, 1, 1, ON_CHIP_BYTES // (held * width))
            return self._split(
                _Geometry(False, 1, 1, 1, 1), min(_CPU_TASKS // lines, steps * width // _CPU_LEAST_PART), width
            )
        line_bytes, group = width * self._lead.itemsize, next_power_of_two(ceil_divide(steps, config["unroll"]))
        # Each warp leaves the states of its rows in shared memory, which must hold them for the largest block.
        with_room = device.shared_bytes * device.warp_size // (device.max_block_size * self._state_bytes)
        widest = min(next_power_of_two(lines), CACHE_LINE_BYTES // line_bytes, device.warp_size)
        widest = 1 if self._is_along else min(widest, power_of_two_within(with_room))
        least = min(widest, ceil_divide(SECTOR_BYTES, line_bytes))
        if group * least <= device.max_block_size:
            across = max(min(widest, config["block_size"] // group), least)
            return _Geometry(True, across, group, max(config["block_size"], across * group), ceil_divide(steps, group))
        streaming = _Geometry(False, widest, config["block_size"] // widest, config["block_size"], config["unroll"])
        to_fill = config["blocks"] * device.multiprocessors // ceil_divide(lines, widest)
        return self._split(
            streaming, min(to_fill, math.isqrt(length) // 4, steps // (streaming.group * streaming.unroll)), width
        )

    def _split(self, geometry: _Geometry, splits: int, width: int) -> _Geometry:
        part = self._length_per_split(geometry, max(splits, 1), width)
        return geometry._replace(splits=max(ceil_divide(self.shape[1], part), 1))

    def _length_per_split(self, geometry: _Geometry, splits: int, width: int) -> int:
        step = geometry.group * geometry.unroll * (width if self._is_along else 1)
        return max(ceil_divide(self.shape[1], splits * step), 1) * step

    def _lines(self, width: int) -> int:
        """Count the lines of results: one for each row, each `width` neighbouring rows, or each partial sum."""
        if self.problem.summed:
            return self.problem.summed.parts
        return self.shape[0] if self._is_along else math.prod(self._kept[:-1]) * ceil_divide(self._inner, width)

    def _grid_size(self, geometry: _Geometry, width: int) -> int:
        tasks = ceil_divide(self._lines(width), geometry.across) * geometry.splits
        return ceil_divide(tasks * geometry.across * geometry.group, geometry.block_size)

    def _partial_offsets(self, geometry: _Geometry) -> list[int]:
        """Where each reducer's states start in the workspace, and last its size."""
        offsets = [0]
        for reducer, _ in self.problem.reducers:
            size = self.shape[0] * geometry.splits * reducer.state_bytes(self._index_bytes) * (geometry.splits > 1)
            offsets.append(offsets[-1] + ceil_divide(size, 16) * 16)
        return offsets

    def _interleaves(self) -> bool:
        elements, rank = self.problem.elements, self.problem.kept_rank
        packed = [operand for operand in elements.operands if interleaved.is_packed(elements, rank, operand)]
        if self._lead not in packed or len(packed) > _MOST_INTERLEAVED or self.problem.summed:
            return False
        rows, length = elements.shape[-2:]
        return interleaved.are_worth_turning(rows, length, self._lead.itemsize) and self._row_bytes <= _BYTES_PER_THREAD

    def _has_interleaved(self, operand: MapOperand) -> bool:
        return self._is_interleaved and interleaved.is_packed(self.problem.elements, self.problem.kept_rank, operand)

    def _shared_bytes(self, geometry: _Geometry, width: int) -> int:
        elements = self.problem.elements
        turned = filter(self._has_interleaved, elements.outputs if width > 1 else elements.operands)
        sizes = (width * geometry.unroll * operand.itemsize + max(operand.itemsize, 4) + 9 for operand in turned)
        return geometry.block_size * sum(sizes)

    def _access(self, operand: MapOperand, device: Device, width: int) -> Access:
        if self._has_interleaved(operand):
            return interleaved.access(self.problem.elements, operand, device, width)
        axis = len(self.problem.elements.shape) if self._is_along else self.problem.kept_rank
        return Access.along_axis(operand, axis - 1, device, width)

    def _word_width(self, device: Device) -> int:
        return max(device.word_bytes // self._lead.itemsize, 1)

    def _rule_width(self, device: Device) -> int:
        inner = self._inner
        if device.kind != "cpu":
            if self._is_interleaved:
                most = _BYTES_PER_THREAD // self._row_bytes if interleaved.are_very_short(inner, self.shape[1]) else 1
                return min(self._word_width(device), power_of_two_within(most))
            most = _BYTES_PER_THREAD // self._held_bytes
            most = most if self._is_along else min(most, _MOST_STATE_BYTES // self._state_bytes)
            return math.gcd(self._word_width(device), inner, power_of_two_within(most))
        if self._is_interleaved:
            return _CPU_INTERLEAVED_WIDTH
        if not self._is_along:
            return min(_CPU_ACROSS_WIDTH, 1 << inner.bit_length() - 1) if inner >= 4 else 1
        width = 32 if inner >= 96 or (inner and inner % 32 == 0) else min(1 << max(inner.bit_length() - 1, 0), 8)
        width = math.gcd(width, inner) if len(self._reduced) > 1 else width
        return width if width >= 4 else 1
