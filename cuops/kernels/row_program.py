"""The row family (cuda_src/kernels/row_program.cuh): any maps, with any number of reductions over the same axes."""

import dataclasses
import functools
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
    RowCut,
    cpu_short_line,
    index_bytes,
    length_class,
)
from cuops.kernels.source import Record
from cuops.kernels.spans import SPAN_UNIT, span_bytes
from cuops.kernels.view import agree_but_for_rounding, start_record
from cuops.layout import Strides

# What a thread may hold of its row in the largest block. In one of half or a quarter that size, it has more registers.
_BYTES_PER_THREAD, _MOST_BYTES_PER_THREAD = 128, 384
# Merging a row's states across a block takes a thread some 40 instructions, which moving this many bytes repays.
_BYTES_PER_REDUCTION = 64
# A shorter row would be mostly head and tail. One of two sectors or more that fills them has neither.
_LEAST_PEELED_BYTES, _LEAST_WHOLE_BYTES = 400, 2 * SECTOR_BYTES
# Blocks that wait at barriers for their spans, or whose threads hold sums too, overlap better if they are small.
_SMALL_BLOCK_SIZE = 128
# With fewer threads to a row, a warp's load would touch more than eight lines of the cache.
_LEAST_READERS = 4
# More lines would only lengthen the code.
_MOST_LINES = 64
# Two waves of resident blocks. Every block of a later pass merges all of its rows' partial states, so there is only one
# wave where a block has many rows, or where an element has few bytes to pay for that.
_RULE_BLOCKS = 8
# A CPU reads down the rows four cache lines of floats at a time.
_CPU_ACROSS_WIDTH = 64
# Interleaved lines are put together element by element, and should stay in registers.
_CPU_INTERLEAVED_WIDTH = 16
# Across rows, a thread keeps all states for each element of a line. More than a quarter of its registers would spill.
_MOST_STATE_BYTES = 256
# It also merges and finishes each of those states, so wider lines cost more than their fewer loads save.
_WIDEST_ACROSS = 4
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
    storing_pass: int
    scans: bool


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
    turns: int = 1
    # The lines of results that a block has, if its threads could take more than make whole rows of memory.
    slab_lines: int = 0
    # By slot, the bytes that a block moves at a time through shared memory.
    spans: tuple[int | None, ...] = ()

    @property
    def lines_in_block(self) -> int:
        return self.slab_lines or self.block_size // self.group


class RowProgramKernel(Kernel):
    """`unroll` is the most lines that a thread holds. The threads of a row follow from that and its length."""

    def __init__(self, problem: RowProblem) -> None:
        self.problem = problem
        elements, rank = problem.elements, problem.kept_rank
        self._kept, self._reduced = elements.shape[:rank], elements.shape[rank:]
        self._lead = elements.largest
        self._is_across = elements.is_across(rank) and not problem.summed
        self._is_interleaved = self._interleaves()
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
        layout = length_class(self.shape[1]) + "_across" * self._is_across
        layout += "_interleaved" * (self._is_interleaved if device.kind == "cpu" else self._wants_spans)
        layout += "_summed" if self.problem.summed else ""
        return self.key("rows", elements.functor.cost, elements.item_sizes, f"{layout}_by{self._rule_width(device)}")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": (1, *powers_of_two(4, 64 if self._is_along(device) else 256))}
        return {
            "block_size": powers_of_two(64, 512),
            "line_width": powers_of_two(1, self._word_width(device)),
            "unroll": powers_of_two(1, _MOST_LINES),
            "blocks": BLOCKS_PER_MULTIPROCESSOR_CHOICES,
        }

    def fits(self, config: Config, device: Device) -> bool:
        width, inner, is_along = config["line_width"], self._inner(device), self._is_along(device)
        if device.kind == "cpu":
            return inner % width == 0 or (width < inner and not (is_along and len(self._reduced) > 1))
        geometry = self._geometry(config, device)
        most = min(_BYTES_PER_THREAD * device.max_block_size // geometry.block_size, _MOST_BYTES_PER_THREAD)
        return (
            geometry.block_size <= device.max_block_size
            and (inner % width == 0 or (self._may_have_edges and not geometry.spans and inner >= 2 * width))
            and (width * geometry.unroll * self._held_bytes <= most or width * geometry.unroll == 1)
            and (geometry.is_resident or not self.problem.summed)
            and self._grid_size(geometry, width, device) <= device.max_grid_size
        )

    def default_config(self, device: Device) -> Config:
        width, length = self._rule_width(device), self.shape[1]
        if device.kind == "cpu":
            if self._is_along(device) or length <= CPU_SHORT_COLUMN:
                width = cpu_short_line(width, self._lead.itemsize)
            return {"block_size": 1, "line_width": width}
        # Enough lines to keep memory busy, and more only if the row would not fit on chip otherwise.
        elements = self.problem.elements
        loaded = elements.streamed_input_bytes or self._lead.itemsize
        moved = loaded + sum(out.itemsize for out in elements.outputs if out.is_streamed)
        unroll = next_power_of_two(ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, width * loaded))
        usual, most = (
            min(power_of_two_within(size // (width * self._held_bytes)), _MOST_LINES)
            for size in (_BYTES_PER_THREAD, _MOST_BYTES_PER_THREAD)
        )
        block_size = _SMALL_BLOCK_SIZE if self.problem.summed else DEFAULT_BLOCK_SIZE
        blocks = _RULE_BLOCKS // 2 if self._is_across or moved < 4 else _RULE_BLOCKS
        config: Config = {"block_size": block_size, "line_width": width, "unroll": 1, "blocks": blocks}
        whole = min(max(unroll, next_power_of_two(self._steps(width, device))), most)
        if self._wants_spans and (spanned := self._config_with_spans({**config, "unroll": whole}, device)):
            return spanned
        # The threads of a row pay for each reduction together, which longer shares make up for.
        repaying = _BYTES_PER_REDUCTION * len(self.problem.reducers) // (moved * (1 if self._is_across else width))
        unroll = min(max(unroll, next_power_of_two(repaying)), most)
        if not self._is_across:
            # The threads of a row fill a sector together.
            least = ceil_divide(SECTOR_BYTES, width * self._lead.itemsize)
            if not any(out.steps[-1] for out in elements.outputs):
                least = min(least, _LEAST_READERS)
            unroll = min(unroll, next_power_of_two(ceil_divide(length // width, least)))
        choices: list[Config] = [{**config, "unroll": n} for n in powers_of_two(min(unroll, usual), max(unroll, usual))]
        found = [(choice, self._geometry(choice, device)) for choice in choices if self.fits(choice, device)]
        resident = [(choice, geometry) for choice, geometry in found if geometry.is_resident]
        small = (one for one, its in resident if its.block_size <= DEFAULT_BLOCK_SIZE and one["unroll"] >= unroll)
        return next(small, resident[-1][0] if resident else choices[0])

    def _config_with_spans(self, config: Config, device: Device) -> Config | None:
        """A thread takes a whole row if it can, and if the spans then leave room for several blocks."""
        for unroll, room in (
            (config["unroll"], device.shared_bytes // 2),
            (config["unroll"] // 2, device.shared_bytes),
        ):
            spanned: Config = {**config, "block_size": _SMALL_BLOCK_SIZE, "unroll": max(unroll, 1)}
            geometry = self._geometry(spanned, device)
            if geometry.is_resident and 0 < sum(filter(None, geometry.spans)) <= room and self.fits(spanned, device):
                return spanned
        return None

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
        is_along, cut = self._is_along(device), self._cut(geometry, width, device)
        types = [
            operand.spelled(slot, cut.along_row(operand) if cut else self._access(operand, device, width))
            for slot, operand in enumerate(elements.operands)
        ]
        lead = types[elements.operands.index(self._aligned)]
        for slot, span in ((slot, span) for slot, span in enumerate(geometry.spans) if span):
            types[slot] = f"Spanned<{types[slot]}, {span}, {str(slot >= len(elements.inputs)).lower()}>"
        arguments = (
            *(functor.name, f"List<{', '.join(types)}>", lead, f"u{8 * size}", len(self._kept), len(self._reduced)),
            *(len(problem.reducers), problem.passes, problem.resident.storing_pass, is_along),
            *(cut.edges if cut else "Edges::None", not cut and self._inner(device) % width > 0, geometry.is_resident),
            *(is_split, geometry.across, geometry.group, geometry.turns, geometry.block_size, width, geometry.unroll),
        )
        reducers = dict.fromkeys(reducer for reducer, _ in problem.reducers)
        definitions = "".join(dict.fromkeys(reducer.definition for reducer in reducers)) + functor.definition
        launches, effort = [], 4 * max(self.bytes_moved, 4 * elements.count)
        for number in range(problem.passes + 1 if is_split else 1):
            only_merges = number > problem.resident.storing_pass
            blocks = geometry._replace(splits=1) if only_merges else geometry
            launches.append(
                self._record(geometry, blocks.splits, width, number, device).instantiate(
                    "RowProgram",
                    arguments,
                    headers=("kernels/row_program.cuh", *functor.headers),
                    definitions=definitions + "".join(reducer.assertion(size) for reducer in reducers),
                    grid_size=self._grid_size(blocks, width, device),
                    block_size=geometry.block_size,
                    effort=self.workspace_bytes(config, device) if only_merges else effort,
                )
            )
        return launches

    def _further_parts(self) -> dict[int, int]:
        """By operand, the bytes of its partial sums after the first."""
        elements, (slots, parts) = self.problem.elements, self.problem.summed or ((), 1)
        first = len(elements.inputs)
        return {first + slot: (parts - 1) * self.shape[1] * elements.outputs[slot].itemsize for slot in slots}

    def _record(self, geometry: _Geometry, splits: int, width: int, number: int, device: Device) -> Record:
        problem, size, rank = self.problem, self._index_bytes, self.problem.kept_rank
        elements = problem.elements
        record = start_record(*(operand.is_pointer for operand in elements.operands), True)
        for index, count in enumerate([*(count for _, count in problem.reducers), 0]):
            record.real(f"divisors[{index}]", count)
        record.constants("partials", 8, self._partial_offsets(geometry))
        record.constants("splits", size, divisor(splits, 8 * size))
        record.constants("lines_in_row", size, divisor(max(ceil_divide(self._inner(device), width), 1), 8 * size))
        record.fields(size, lines=self._lines(width, device), lines_in_block=geometry.lines_in_block)
        part = self._length_per_split(geometry, geometry.splits, width, device)
        record.fields(size, length=self.shape[1], length_per_split=part, parts=geometry.splits)
        record.fields(size, **{"pass": number}, rows=self.shape[0])
        strides = [operand.steps for operand in elements.operands]
        add_axes(record, size, elements.shape, rank, strides, problem.positions)
        return record

    def _geometry(self, config: Config, device: Device) -> _Geometry:
        width = config["line_width"]
        if device.kind == "cpu":
            return self._geometry_on_cpu(width, device)
        steps = self._steps(width, device)
        group = next_power_of_two(ceil_divide(steps, config["unroll"]))
        if self._wants_spans and (spanned := self._resident_spans(config, group, device)):
            return spanned
        if self._is_across:
            return self._geometry_across(config, group, device)
        block_size = config["block_size"]
        if group <= device.max_block_size:
            return _Geometry(True, 1, group, max(block_size, group), ceil_divide(steps, group))
        return self._split_to_fill(_Geometry(False, 1, block_size, block_size, config["unroll"]), config, device)

    def _geometry_across(self, config: Config, group: int, device: Device) -> _Geometry:
        """A block takes a piece of each row of memory. `group` threads could hold a row of the problem."""
        width, block_size, is_aligned = config["line_width"], config["block_size"], self._fills_sectors()
        lines, in_slab, line_bytes = self._lines(width, device), self._kept[-1] // width, width * self._lead.itemsize
        # A piece that is not aligned wastes a sector, so it is as long as can be.
        piece = CACHE_LINE_BYTES * (1 if is_aligned else 2)
        widest = min(next_power_of_two(lines), piece // line_bytes, self._most_across(device))
        least = min(widest, ceil_divide(SECTOR_BYTES, line_bytes))
        # A scan that is not split reads its rows once, however long they are.
        unsplit = min(widest, power_of_two_within(lines // device.multiprocessors)) * self.problem.resident.scans
        streams = lines >= device.multiprocessors and unsplit * line_bytes >= (
            SECTOR_BYTES if is_aligned else piece // 2
        )
        needed = next_power_of_two(in_slab) if self._wants_spans else least if is_aligned or not streams else unsplit
        is_too_long = group * needed > device.max_block_size
        if is_too_long and self._wants_spans and (spanned := self._streamed_spans(config, device)):
            return spanned
        if group * (needed if streams else least) <= device.max_block_size:
            across = max(min(widest, (block_size if is_aligned else device.max_block_size) // group), least)
            block_size = max(block_size, across * group)
            slabs = block_size // group // in_slab * self._wants_spans
            unroll = ceil_divide(self.shape[1], group)
            return _Geometry(True, across, group, block_size, unroll, slab_lines=slabs * in_slab)
        across = unsplit if streams else widest
        geometry = _Geometry(False, across, block_size // across, block_size, config["unroll"])
        return geometry if streams else self._split_to_fill(geometry, config, device)

    def _geometry_on_cpu(self, width: int, device: Device) -> _Geometry:
        length, held = self.shape[1], self._held_bytes
        if self._is_interleaved:
            return _Geometry(True, 1, 1, 1, length)
        if not self._is_across and length * held <= ON_CHIP_BYTES:
            # The stack has room for the longest row, so one kernel serves every length.
            return _Geometry(True, 1, 1, 1, ON_CHIP_BYTES // (held * width))
        splits = min(_CPU_TASKS // self._lines(width, device), self._steps(width, device) * width // _CPU_LEAST_PART)
        return self._split(_Geometry(False, 1, 1, 1, 1), splits, width, device)

    def _resident_spans(self, config: Config, group: int, device: Device) -> _Geometry | None:
        """A block has several rows, or across them several slabs. A warp's threads all have different rows."""
        width, block_size = config["line_width"], config["block_size"]
        steps, in_slab = self._steps(width, device), self._inner(device) // width if self._is_across else 1
        block_size = max(block_size, group * (next_power_of_two(in_slab) if self._is_across else device.warp_size))
        if block_size > device.max_block_size or self._inner(device) % width:
            return None
        to_keep_busy = ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, steps * width * self._lead.itemsize)
        turns = min(ceil_divide(config["unroll"], steps), to_keep_busy) if group == 1 else 1
        across = 1 if group == 1 else min(block_size // group, self._most_across(device))
        lines = turns * block_size // group // in_slab * in_slab
        # An odd run keeps the threads of a scan out of each other's banks.
        unroll = ceil_divide(steps, group) | (self._is_across and group > 1 and self.problem.resident.scans)
        geometry = _Geometry(True, across, group, block_size, unroll, turns=turns, slab_lines=lines)
        return self._with_spans(geometry, lines * (width if self._is_across else 1), self.shape[1], device)

    def _streamed_spans(self, config: Config, device: Device) -> _Geometry | None:
        """A block has one slab, or a part of it, and takes some whole rows of memory at each step."""
        block_size, in_slab = config["block_size"], self._inner(device) // config["line_width"]
        across, unroll = next_power_of_two(in_slab), config["unroll"] - (config["unroll"] > 2)
        if not self._is_across or across > self._most_across(device):
            return None
        geometry = _Geometry(False, across, block_size // across, block_size, unroll, slab_lines=in_slab)
        spanned = self._with_spans(geometry, self._inner(device), geometry.group * unroll, device)
        return spanned and self._split_to_fill(spanned, config, device)

    def _with_spans(self, geometry: _Geometry, rows: int, length: int, device: Device) -> _Geometry | None:
        """For a block that moves `length` elements of each of these rows at a time. None if there is no room."""
        elements, rank = self.problem.elements, self.problem.kept_rank
        spans = [self._span_bytes(operand, rows * length) for operand in elements.operands]
        # Values of the row that were loaded turn by turn would leave too little in flight.
        for slot, operand in enumerate(elements.inputs if geometry.turns > 1 else ()):
            if not operand.steps[-1]:
                spans[slot] = span_bytes(operand, range(rank), rows, allows_gaps=True)
        exchanged = geometry.block_size // device.warp_size * geometry.across * self._state_bytes * (geometry.group > 1)
        has_room = sum(span + SPAN_UNIT for span in spans if span) + exchanged <= device.shared_bytes
        return geometry._replace(spans=tuple(spans)) if has_room and any(spans) else None

    def _span_bytes(self, operand: MapOperand, count: int) -> int | None:
        rank = self.problem.kept_rank
        order = [*range(rank - 1), rank, rank - 1] if self._is_across else range(rank + 1)
        is_input = any(operand is other for other in self.problem.elements.inputs)
        return span_bytes(operand, order, count, allows_gaps=is_input) if operand.is_streamed else None

    @functools.cached_property
    def _wants_spans(self) -> bool:
        """Whether the rows of memory are so short that threads side by side would not fill sectors."""
        if len(self._reduced) > 1 or self.problem.summed or self.shape[1] < 2:
            return False
        run = (self._kept if self._is_across else self._reduced)[-1] * self._lead.itemsize
        least = SECTOR_BYTES if self._is_across else _LEAST_WHOLE_BYTES
        is_short = run < _LEAST_PEELED_BYTES and (run < least or run % SECTOR_BYTES > 0)
        return is_short and self._span_bytes(self._aligned, _SMALL_BLOCK_SIZE * self.shape[1]) is not None

    @functools.cached_property
    def _aligned(self) -> MapOperand:
        """The operand whose lines are aligned first. A store that is not costs more than such a load."""
        return next((out for out in self.problem.elements.outputs if out.is_streamed), self._lead)

    @property
    def _may_have_edges(self) -> bool:
        return not self._is_across and len(self._reduced) == 1 and not self.problem.summed

    def _cut(self, geometry: _Geometry, width: int, device: Device) -> RowCut | None:
        if device.kind == "cpu" or geometry.spans or not self._may_have_edges:
            return None
        is_run = self._aligned.steps[-1] == self._aligned.itemsize
        return RowCut(self._aligned, width, device, may_peel=is_run and self.shape[1] >= 2 * width)

    def _fills_sectors(self) -> bool:
        """Whether pieces across the rows start at the edge of a sector."""
        rank, streamed = self.problem.kept_rank, (one for one in self.problem.elements.operands if one.is_streamed)
        starts = (start for one in streamed for start in (one.phase, *one.steps[: rank - 1], *one.steps[rank:]))
        return all(start % SECTOR_BYTES == 0 for start in starts)

    def _most_across(self, device: Device) -> int:
        """Each warp leaves the states of its rows in shared memory, which must hold them for the largest block."""
        with_room = device.shared_bytes * device.warp_size // (device.max_block_size * self._state_bytes)
        return min(device.warp_size, power_of_two_within(with_room))

    def _split_to_fill(self, geometry: _Geometry, config: Config, device: Device) -> _Geometry:
        width = config["line_width"]
        to_fill = config["blocks"] * device.multiprocessors // self._grid_size(geometry, width, device)
        steps = self._steps(width, device) // (geometry.group * geometry.unroll)
        return self._split(geometry, min(to_fill, math.isqrt(self.shape[1]) // 4, steps), width, device)

    def _split(self, geometry: _Geometry, splits: int, width: int, device: Device) -> _Geometry:
        part = self._length_per_split(geometry, max(splits, 1), width, device)
        return geometry._replace(splits=max(ceil_divide(self.shape[1], part), 1))

    def _length_per_split(self, geometry: _Geometry, splits: int, width: int, device: Device) -> int:
        step = geometry.group * geometry.unroll * (width if self._is_along(device) else 1)
        return max(ceil_divide(self.shape[1], splits * step), 1) * step

    def _is_along(self, device: Device) -> bool:
        return not self._is_across and not (device.kind == "cpu" and self._is_interleaved)

    def _inner(self, device: Device) -> int:
        """The extent of the axis that lines run along."""
        return (self._reduced if self._is_along(device) else self._kept)[-1]

    def _steps(self, width: int, device: Device) -> int:
        """The lines that a row is taken in."""
        return max(self.shape[1] // width if self._is_along(device) else self.shape[1], 1)

    def _lines(self, width: int, device: Device) -> int:
        """Count the lines of results: one for each row, each `width` neighbouring rows, or each partial sum."""
        if self.problem.summed:
            return self.problem.summed.parts
        if self._is_along(device):
            return self.shape[0]
        return math.prod(self._kept[:-1]) * ceil_divide(self._kept[-1], width)

    def _grid_size(self, geometry: _Geometry, width: int, device: Device) -> int:
        return ceil_divide(self._lines(width, device), geometry.lines_in_block) * geometry.splits

    def _partial_offsets(self, geometry: _Geometry) -> list[int]:
        """Where each reducer's states start in the workspace, and last its size."""
        offsets = [0]
        for reducer, _ in self.problem.reducers:
            size = self.shape[0] * geometry.splits * reducer.state_bytes(self._index_bytes) * (geometry.splits > 1)
            offsets.append(offsets[-1] + ceil_divide(size, 16) * 16)
        return offsets

    def _interleaves(self) -> bool:
        """Whether a CPU takes these rows across."""
        elements = self.problem.elements
        if self.problem.summed or not interleaved.is_packed(elements, self.problem.kept_rank, self._lead):
            return False
        rows, length = elements.shape[-2:]
        row_bytes = length * max(self.problem.resident.held_bytes, self._lead.itemsize)
        return interleaved.are_worth_turning(rows, length, self._lead.itemsize) and row_bytes <= _BYTES_PER_THREAD

    def _access(self, operand: MapOperand, device: Device, width: int) -> Access:
        elements, rank = self.problem.elements, self.problem.kept_rank
        if device.kind == "cpu" and self._is_interleaved and interleaved.is_packed(elements, rank, operand):
            return interleaved.access(elements, operand, device, width)
        return Access.along_axis(operand, (len(elements.shape) if self._is_along(device) else rank) - 1, device, width)

    def _word_width(self, device: Device) -> int:
        return max(device.word_bytes // self._lead.itemsize, 1)

    def _rule_width(self, device: Device) -> int:
        inner = self._inner(device)
        if device.kind != "cpu":
            most = _BYTES_PER_THREAD // self._held_bytes
            most = min(most, _MOST_STATE_BYTES // self._state_bytes, _WIDEST_ACROSS) if self._is_across else most
            width = min(self._word_width(device), power_of_two_within(most))
            is_long = inner * self._lead.itemsize >= _LEAST_PEELED_BYTES
            return width if is_long and self._may_have_edges else math.gcd(width, inner)
        if self._is_interleaved:
            return _CPU_INTERLEAVED_WIDTH
        if self._is_across:
            return min(_CPU_ACROSS_WIDTH, 1 << inner.bit_length() - 1) if inner >= 4 else 1
        width = 32 if inner >= 96 or (inner and inner % 32 == 0) else min(1 << max(inner.bit_length() - 1, 0), 8)
        width = math.gcd(width, inner) if len(self._reduced) > 1 else width
        return width if width >= 4 else 1
