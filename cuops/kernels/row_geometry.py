"""How the row kernel shares rows among threads and blocks, for a given config.

A *row* runs along the reduced axes. If the last kept axis is the fastest in memory instead, lines run *across* rows,
and the rows that lie side by side are a *slab*.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from cuops.backends import Device
from cuops.integers import ceil_divide, next_power_of_two, power_of_two_within
from cuops.kernels import interleaved
from cuops.kernels.access import Access
from cuops.kernels.base import Config
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, MapOperand, MapProblem
from cuops.kernels.rows import CACHE_LINE_BYTES, ON_CHIP_BYTES, SECTOR_BYTES, RowCut
from cuops.kernels.source import Grid
from cuops.kernels.spans import SPAN_UNIT, span_bytes

# A shorter row would be mostly head and tail. One of two sectors or more that fills them has neither.
LEAST_PEELED_BYTES, _LEAST_WHOLE_BYTES = 400, 2 * SECTOR_BYTES
# A thread takes turns until it has this much of a span. Three quarters of the usual will do, as it holds only one turn.
_LEAST_SPANNED_BYTES = BYTES_IN_FLIGHT_PER_THREAD * 3 // 4
# Whether rows lie close enough for a span is judged by so many, which a small block has.
_ROWS_IN_SPAN = 128
# A CPU puts interleaved lines together element by element, so a row of them should stay in registers.
_CPU_MOST_INTERLEAVED_BYTES = 128
# A CPU's rows are split until there are this many tasks, whatever its thread count, so that its results stay the same.
_CPU_TASKS, _CPU_LEAST_PART = 64, 1 << 16


class Geometry(NamedTuple):
    is_resident: bool
    across: int  # threads side by side, each with rows of its own
    group: int  # threads that share a row
    block_size: int
    unroll: int
    splits: int = 1
    turns: int = 1
    # The lines of results that a block has, if some of its threads stay idle so that those are whole slabs.
    slab_lines: int = 0
    # By slot, the bytes that a block moves at a time through shared memory.
    spans: tuple[int | None, ...] = ()

    @property
    def lines_in_block(self) -> int:
        return self.slab_lines or self.block_size // self.group


@dataclass
class Rows:
    """A problem's rows on one device."""

    device: Device
    elements: MapProblem
    kept_rank: int
    held_bytes: int  # by a thread, for each element
    state_bytes: int  # of all the reducers
    scans: bool
    summed_parts: int  # or 0, if nothing is summed down the columns

    def __post_init__(self) -> None:
        elements, rank = self.elements, self.kept_rank
        self.kept, self.reduced = elements.shape[:rank], elements.shape[rank:]
        self.length, self.itemsize = math.prod(self.reduced), elements.largest.itemsize
        self.is_across = elements.is_across(rank) and not self.summed_parts
        self.is_interleaved = self.device.kind == "cpu" and self._are_worth_interleaving()
        self.is_along = not (self.is_across or self.is_interleaved)
        # The extent of the axis that lines run along.
        self.inner = (self.reduced if self.is_along else self.kept)[-1]
        self._is_one_run = len(self.reduced) == 1 and not self.summed_parts and self.device.kind != "cpu"
        self.may_have_edges = self._is_one_run and self.is_along
        # The operand whose lines are aligned first. A store that is not costs more than such a load.
        self.aligned = next((out for out in elements.outputs if out.is_streamed), elements.largest)

    @functools.cached_property
    def want_spans(self) -> bool:
        """Whether the rows, or the slabs' widths, are so short that threads side by side would not fill sectors."""
        run, least = self.inner * self.itemsize, SECTOR_BYTES if self.is_across else _LEAST_WHOLE_BYTES
        is_short = self.length > 1 and run < LEAST_PEELED_BYTES and (run < least or run % SECTOR_BYTES > 0)
        return self._is_one_run and is_short and bool(self._span_bytes(self.aligned, _ROWS_IN_SPAN * self.length))

    def steps(self, width: int) -> int:
        """Count the lines that a row is taken in."""
        return max(self.length // width if self.is_along else self.length, 1)

    def lines(self, width: int) -> int:
        """Count the lines of results: one for each row, each `width` neighbouring rows, or each partial sum."""
        if self.is_along:
            return self.summed_parts or math.prod(self.kept)
        return math.prod(self.kept[:-1]) * ceil_divide(self.inner, width)

    def grid(self, geometry: Geometry, width: int) -> Grid:
        return Grid(ceil_divide(self.lines(width), geometry.lines_in_block) * geometry.splits, geometry.block_size)

    def length_per_split(self, geometry: Geometry, width: int) -> int:
        step = geometry.group * geometry.unroll * (width if self.is_along else 1)
        return max(ceil_divide(self.length, geometry.splits * step), 1) * step

    def cut(self, geometry: Geometry, width: int) -> RowCut | None:
        """Return None if rows have neither heads nor tails."""
        if geometry.spans or not self.may_have_edges:
            return None
        may_peel = self.aligned.steps[-1] == self.aligned.itemsize and self.length >= 2 * width
        return RowCut(self.aligned, width, self.device, may_peel)

    def access(self, operand: MapOperand, geometry: Geometry, width: int) -> Access:
        if cut := self.cut(geometry, width):
            return cut.along_row(operand)
        if self.is_interleaved and interleaved.is_packed(self.elements, self.kept_rank, operand):
            return interleaved.access(self.elements, operand, self.device, width)
        axis = len(self.elements.shape) if self.is_along else self.kept_rank
        return Access.along_axis(operand, axis - 1, self.device, width)

    def geometry(self, config: Config) -> Geometry:
        width, block_size = config["line_width"], config["block_size"]
        if self.device.kind == "cpu":
            return self._on_cpu(width)
        # So many threads could hold a row.
        group = next_power_of_two(ceil_divide(self.steps(width), config["unroll"]))
        if self.want_spans and (spanned := self._resident_spans(config, group)):
            return spanned
        if self.is_across:
            return self._across(config, group)
        if group <= self.device.max_block_size:
            return Geometry(True, 1, group, max(block_size, group), ceil_divide(self.steps(width), group))
        return self._split_to_fill(Geometry(False, 1, block_size, block_size, config["unroll"]), config)

    def _on_cpu(self, width: int) -> Geometry:
        if self.is_interleaved:
            return Geometry(True, 1, 1, 1, self.length)
        if self.is_along and self.length * self.held_bytes <= ON_CHIP_BYTES:
            # The stack has room for the longest row, so one kernel serves every length.
            return Geometry(True, 1, 1, 1, ON_CHIP_BYTES // (self.held_bytes * width))
        splits = min(_CPU_TASKS // self.lines(width), self.steps(width) * width // _CPU_LEAST_PART)
        return self._split(Geometry(False, 1, 1, 1, 1), splits, width)

    def _across(self, config: Config, group: int) -> Geometry:
        """A block takes a piece of a slab's width, all the way down."""
        device, width, block_size = self.device, config["line_width"], config["block_size"]
        lines, in_slab, line_bytes = self.lines(width), ceil_divide(self.inner, width), width * self.itemsize
        room_across = device.max_block_size // group
        if self.want_spans and in_slab > room_across and (spanned := self._streamed_spans(config)):
            return spanned
        # A piece that is not aligned wastes a sector, so it should be longer.
        is_aligned = self._pieces_are_aligned()
        good_bytes = SECTOR_BYTES if is_aligned else CACHE_LINE_BYTES
        most_bytes = CACHE_LINE_BYTES if is_aligned else 2 * CACHE_LINE_BYTES
        widest = min(next_power_of_two(lines), most_bytes // line_bytes, self._most_across())
        least = min(widest, ceil_divide(SECTOR_BYTES, line_bytes))
        # A scan that is not split reads its rows once, however long they are.
        unsplit = min(widest, power_of_two_within(lines // device.multiprocessors))
        streams = self.scans and lines >= device.multiprocessors and unsplit * line_bytes >= good_bytes
        if room_across >= (unsplit if streams and not is_aligned else least):
            across = max(min(widest, block_size // group if is_aligned else room_across), least)
            block_size = max(block_size, across * group)
            slab_lines = block_size // group // in_slab * in_slab if self.want_spans else 0
            unroll = ceil_divide(self.steps(width), group)
            return Geometry(True, across, group, block_size, unroll, slab_lines=slab_lines)
        across = unsplit if streams else widest
        geometry = Geometry(False, across, block_size // across, block_size, config["unroll"])
        return geometry if streams else self._split_to_fill(geometry, config)

    def _resident_spans(self, config: Config, group: int) -> Geometry | None:
        """A block has several rows or slabs. Along rows, all the threads of a warp have different ones."""
        width, steps = config["line_width"], self.steps(config["line_width"])
        in_slab = self.inner // width if self.is_across else 1
        side_by_side = next_power_of_two(in_slab) if self.is_across else self.device.warp_size
        block_size = max(config["block_size"], group * side_by_side)
        if block_size > self.device.max_block_size or self.inner % width:
            return None
        to_keep_busy = ceil_divide(_LEAST_SPANNED_BYTES, steps * width * self.itemsize)
        turns = min(ceil_divide(config["unroll"], steps), to_keep_busy) if group == 1 else 1
        across = 1 if group == 1 else min(block_size // group, self._most_across())
        lines = turns * block_size // group // in_slab * in_slab
        # An odd run keeps the threads of a scan out of each other's banks.
        unroll = ceil_divide(steps, group) | (self.is_across and group > 1 and self.scans)
        geometry = Geometry(True, across, group, block_size, unroll, turns=turns, slab_lines=lines)
        return self._with_spans(geometry, lines * (width if self.is_across else 1), self.length)

    def _streamed_spans(self, config: Config) -> Geometry | None:
        """A block has one slab, or a part of its length, and takes its whole width at each step. Runs are odd."""
        block_size, in_slab = config["block_size"], ceil_divide(self.inner, config["line_width"])
        across, unroll = next_power_of_two(in_slab), config["unroll"] - (config["unroll"] > 2)
        if across > self._most_across():
            return None
        geometry = Geometry(False, across, block_size // across, block_size, unroll, slab_lines=in_slab)
        spanned = self._with_spans(geometry, self.inner, geometry.group * unroll)
        return spanned and self._split_to_fill(spanned, config)

    def _with_spans(self, geometry: Geometry, rows: int, length: int) -> Geometry | None:
        """Add spans for a block that moves `length` elements of so many rows at a time, or return None if too large."""
        spans = [self._span_bytes(operand, rows * length) for operand in self.elements.operands]
        # Values of the row that were loaded turn by turn would leave too little in flight.
        for slot, operand in enumerate(self.elements.inputs if geometry.turns > 1 else ()):
            if not operand.steps[-1]:
                spans[slot] = span_bytes(operand, range(self.kept_rank), rows, allows_gaps=True)
        warps = geometry.block_size // self.device.warp_size * (geometry.group > 1)
        size = sum(span + SPAN_UNIT for span in spans if span) + warps * geometry.across * self.state_bytes
        return geometry._replace(spans=tuple(spans)) if any(spans) and size <= self.device.shared_bytes else None

    def _span_bytes(self, operand: MapOperand, count: int) -> int | None:
        rank = self.kept_rank
        order = [*range(rank - 1), rank, rank - 1] if self.is_across else range(rank + 1)
        is_input = any(operand is other for other in self.elements.inputs)
        return span_bytes(operand, order, count, allows_gaps=is_input) if operand.is_streamed else None

    def _pieces_are_aligned(self) -> bool:
        rank, streamed = self.kept_rank, (one for one in self.elements.operands if one.is_streamed)
        starts = (start for one in streamed for start in (one.phase, *one.steps[: rank - 1], *one.steps[rank:]))
        return all(start % SECTOR_BYTES == 0 for start in starts)

    def _most_across(self) -> int:
        """Each warp leaves the states of its rows in shared memory, which must hold them for the largest block."""
        device = self.device
        with_room = device.shared_bytes * device.warp_size // (device.max_block_size * self.state_bytes)
        return min(device.warp_size, power_of_two_within(with_room))

    def _split_to_fill(self, geometry: Geometry, config: Config) -> Geometry:
        width = config["line_width"]
        to_fill = config["blocks"] * self.device.multiprocessors // self.grid(geometry, width).blocks
        steps = self.steps(width) // (geometry.group * geometry.unroll)
        return self._split(geometry, min(to_fill, math.isqrt(self.length) // 4, steps), width)

    def _split(self, geometry: Geometry, splits: int, width: int) -> Geometry:
        part = self.length_per_split(geometry._replace(splits=max(splits, 1)), width)
        return geometry._replace(splits=max(ceil_divide(self.length, part), 1))

    def _are_worth_interleaving(self) -> bool:
        if self.summed_parts or not interleaved.is_packed(self.elements, self.kept_rank, self.elements.largest):
            return False
        is_small = self.length * max(self.held_bytes, self.itemsize) <= _CPU_MOST_INTERLEAVED_BYTES
        return is_small and interleaved.are_worth_turning(self.kept[-1], self.length, self.itemsize)
