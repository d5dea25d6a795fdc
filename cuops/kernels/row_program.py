"""The row family (cuda_src/kernels/row_program.cuh): any maps, with any number of reductions over the same axes."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import DType, kind_of
from cuops.integers import ceil_divide, next_power_of_two, power_of_two_within, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import add_axes, divisor, index_bytes
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE, Functor, MapProblem
from cuops.kernels.reducer import Reducer
from cuops.kernels.row_geometry import LEAST_PEELED_BYTES, Geometry, Rows
from cuops.kernels.rows import (
    BLOCKS_PER_MULTIPROCESSOR_CHOICES,
    CPU_SHORT_COLUMN,
    ON_CHIP_BYTES,
    SECTOR_BYTES,
    cpu_short_line,
    length_class,
)
from cuops.kernels.source import Record
from cuops.kernels.view import agree_but_for_rounding
from cuops.layout import Strides

# What a thread may hold of its row in the largest block. In one of half or a quarter that size, it has more registers.
_BYTES_PER_THREAD, _MOST_BYTES_PER_THREAD = 128, 384
# Merging a row's states across a block takes a thread some 40 instructions, which moving this many bytes repays.
_BYTES_PER_REDUCTION = 64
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


class RowProgramKernel(Kernel):
    """`unroll` is the most lines that a thread holds. The threads of a row follow from that and its length."""

    def __init__(self, problem: RowProblem) -> None:
        self.problem = problem
        elements, rank = problem.elements, problem.kept_rank
        self._kept, self._reduced = elements.shape[:rank], elements.shape[rank:]
        self.shape = math.prod(self._kept), math.prod(self._reduced)
        self.bytes_moved = elements.bytes_moved + sum(self._further_parts().values())
        self.generated_source = elements.functor.definition
        self._itemsize = elements.largest.itemsize
        self._rows_on: dict[Device, Rows] = {}
        # Sums need the row on chip, so a row that is too long for that spills.
        most_held = ON_CHIP_BYTES // next_power_of_two(self.shape[1]) if problem.summed else math.inf
        self._held_bytes = int(min(problem.resident.held_bytes, most_held))
        self._index_bytes = index_bytes(self.shape[0], elements.count, elements.farthest_byte)
        self._state_bytes = max(sum(reducer.state_bytes(self._index_bytes) for reducer, _ in problem.reducers), 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem.elements.functor.name}, {self._kept} by {self._reduced})"

    def tuning_key(self, device: Device) -> TuningKey:
        elements, rows = self.problem.elements, self._rows(device)
        layout = length_class(self.shape[1]) + "_across" * rows.is_across
        layout += "_interleaved" * (rows.is_interleaved or rows.want_spans)
        layout += "_summed" if self.problem.summed else ""
        return self.key("rows", elements.functor.cost, elements.item_sizes, f"{layout}_by{self._rule_width(device)}")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            widest = 64 if self._rows(device).is_along else 256
            return {"block_size": (1,), "line_width": (1, *powers_of_two(4, widest))}
        return {
            "block_size": powers_of_two(64, 512),
            "line_width": powers_of_two(1, device.word_width(self._itemsize)),
            "unroll": powers_of_two(1, _MOST_LINES),
            "blocks": BLOCKS_PER_MULTIPROCESSOR_CHOICES,
        }

    def fits(self, config: Config, device: Device) -> bool:
        rows = self._rows(device)
        width, inner = config["line_width"], rows.inner
        if device.kind == "cpu":
            return inner % width == 0 or (width < inner and not (rows.is_along and len(self._reduced) > 1))
        geometry = rows.geometry(config)
        most = min(_BYTES_PER_THREAD * device.max_block_size // geometry.block_size, _MOST_BYTES_PER_THREAD)
        return (
            (inner % width == 0 or (rows.may_have_edges and not geometry.spans and inner >= 2 * width))
            and (width * geometry.unroll * self._held_bytes <= most or width * geometry.unroll == 1)
            and (geometry.is_resident or not self.problem.summed)
            and rows.grid(geometry, width).fits(device)
        )

    def default_config(self, device: Device) -> Config:
        width, length, rows = self._rule_width(device), self.shape[1], self._rows(device)
        if device.kind == "cpu":
            if rows.is_along or length <= CPU_SHORT_COLUMN:
                width = cpu_short_line(width, self._itemsize)
            return {"block_size": 1, "line_width": width}
        # Enough lines to keep memory busy, and more only if the row would not fit on chip otherwise.
        elements = self.problem.elements
        loaded = elements.streamed_input_bytes or self._itemsize
        moved = loaded + sum(out.itemsize for out in elements.outputs if out.is_streamed)
        unroll = next_power_of_two(ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, width * loaded))
        usual, most = (
            min(power_of_two_within(size // (width * self._held_bytes)), _MOST_LINES)
            for size in (_BYTES_PER_THREAD, _MOST_BYTES_PER_THREAD)
        )
        block_size = _SMALL_BLOCK_SIZE if self.problem.summed else DEFAULT_BLOCK_SIZE
        blocks = _RULE_BLOCKS // 2 if rows.is_across or moved < 4 else _RULE_BLOCKS
        config: Config = {"block_size": block_size, "line_width": width, "unroll": 1, "blocks": blocks}
        whole = min(max(unroll, next_power_of_two(rows.steps(width))), most)
        if rows.want_spans and (spanned := self._config_with_spans({**config, "unroll": whole}, device)):
            return spanned
        # The threads of a row pay for each reduction together, which longer shares make up for.
        repaying = _BYTES_PER_REDUCTION * len(self.problem.reducers) // (moved * (1 if rows.is_across else width))
        unroll = min(max(unroll, next_power_of_two(repaying)), most)
        if not rows.is_across:
            # The threads of a row fill a sector together.
            least = ceil_divide(SECTOR_BYTES, width * self._itemsize)
            if not any(out.steps[-1] for out in elements.outputs):
                least = min(least, _LEAST_READERS)
            unroll = min(unroll, next_power_of_two(ceil_divide(length // width, least)))
        choices: list[Config] = [{**config, "unroll": n} for n in powers_of_two(min(unroll, usual), max(unroll, usual))]
        found = [(choice, rows.geometry(choice)) for choice in choices if self.fits(choice, device)]
        resident = [(choice, geometry) for choice, geometry in found if geometry.is_resident]
        small = (one for one, its in resident if its.block_size <= DEFAULT_BLOCK_SIZE and one["unroll"] >= unroll)
        return next(small, resident[-1][0] if resident else choices[0])

    def _config_with_spans(self, config: Config, device: Device) -> Config | None:
        """A thread takes a whole row if it can, and if the spans then leave room for several blocks."""
        whole, shared_bytes = config["unroll"], device.shared_bytes
        for unroll, room in ((whole, shared_bytes // 2), (whole // 2, shared_bytes)):
            spanned: Config = {**config, "block_size": _SMALL_BLOCK_SIZE, "unroll": max(unroll, 1)}
            geometry = self._rows(device).geometry(spanned)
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
        return self._partial_offsets(self._rows(device).geometry(config))[-1]

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, width, rows = self.problem, config["line_width"], self._rows(device)
        geometry = rows.geometry(config)
        elements, size, is_split = problem.elements, self._index_bytes, geometry.splits > 1
        functor = problem.resident.functor if geometry.is_resident else elements.functor
        types = [
            operand.spelled(slot, rows.access(operand, geometry, width))
            for slot, operand in enumerate(elements.operands)
        ]
        lead, cut = types[elements.operands.index(rows.aligned)], rows.cut(geometry, width)
        for slot, span in ((slot, span) for slot, span in enumerate(geometry.spans) if span):
            is_output, pitch = str(slot >= len(elements.inputs)).lower(), elements.operands[slot].steps[-1]
            types[slot] = f"Spanned<{types[slot]}, {span}, {is_output}, {pitch}>"
        arguments = (
            *(functor.name, f"List<{', '.join(types)}>", lead, f"u{8 * size}", len(self._kept), len(self._reduced)),
            *(len(problem.reducers), problem.passes, problem.resident.storing_pass, rows.is_along),
            *(cut.edges if cut else "Edges::None", not cut and rows.inner % width > 0, geometry.is_resident),
            *(is_split, geometry.across, geometry.group, geometry.turns, geometry.block_size, width, geometry.unroll),
        )
        reducers = dict.fromkeys(reducer for reducer, _ in problem.reducers)
        source = "".join(dict.fromkeys(reducer.definition for reducer in reducers)) + functor.definition
        source += "".join(reducer.assertion(size) for reducer in reducers)
        launches, headers = [], ("kernels/row_program.cuh", *functor.headers)
        of_pass = 4 * max(self.bytes_moved, 4 * elements.count)
        for number in range(problem.passes + 1 if is_split else 1):
            only_merges = number > problem.resident.storing_pass
            blocks = geometry._replace(splits=1) if only_merges else geometry
            record, grid = self._record(rows, geometry, blocks.splits, width, number), rows.grid(blocks, width)
            effort = self.workspace_bytes(config, device) if only_merges else of_pass
            launches.append(
                record.instantiate("RowProgram", arguments, grid, headers=headers, effort=effort, definitions=source)
            )
        return launches

    def _further_parts(self) -> dict[int, int]:
        """By operand, the bytes of its partial sums after the first."""
        elements, (slots, parts) = self.problem.elements, self.problem.summed or ((), 1)
        first = len(elements.inputs)
        return {first + slot: (parts - 1) * self.shape[1] * elements.outputs[slot].itemsize for slot in slots}

    def _record(self, rows: Rows, geometry: Geometry, splits: int, width: int, number: int) -> Record:
        problem, size, rank = self.problem, self._index_bytes, self.problem.kept_rank
        elements = problem.elements
        record = Record(*(operand.is_pointer for operand in elements.operands), True)
        for index, count in enumerate([*(count for _, count in problem.reducers), 0]):
            record.real(f"divisors[{index}]", count)
        record.constants("partials", 8, self._partial_offsets(geometry))
        record.constants("splits", size, divisor(splits, 8 * size))
        record.constants("lines_in_row", size, divisor(max(ceil_divide(rows.inner, width), 1), 8 * size))
        record.fields(size, lines=rows.lines(width), lines_in_block=geometry.lines_in_block)
        part = rows.length_per_split(geometry, width)
        record.fields(size, length=self.shape[1], length_per_split=part, parts=geometry.splits)
        record.fields(size, **{"pass": number}, rows=self.shape[0])
        strides = [operand.steps for operand in elements.operands]
        add_axes(record, size, elements.shape, rank, strides, problem.positions)
        return record

    def _rows(self, device: Device) -> Rows:
        if device not in self._rows_on:
            problem, sizes = self.problem, (self._held_bytes, self._state_bytes)
            scans, parts = problem.resident.scans, problem.summed.parts if problem.summed else 0
            self._rows_on[device] = Rows(device, problem.elements, problem.kept_rank, *sizes, scans, parts)
        return self._rows_on[device]

    def _partial_offsets(self, geometry: Geometry) -> list[int]:
        """Where each reducer's states start in the workspace, and last its size."""
        offsets = [0]
        for reducer, _ in self.problem.reducers:
            size = self.shape[0] * geometry.splits * reducer.state_bytes(self._index_bytes) * (geometry.splits > 1)
            offsets.append(offsets[-1] + ceil_divide(size, 16) * 16)
        return offsets

    def _rule_width(self, device: Device) -> int:
        rows = self._rows(device)
        inner = rows.inner
        if device.kind != "cpu":
            most = _BYTES_PER_THREAD // self._held_bytes
            most = min(most, _MOST_STATE_BYTES // self._state_bytes, _WIDEST_ACROSS) if rows.is_across else most
            width = min(device.word_width(self._itemsize), power_of_two_within(most))
            is_long = inner * self._itemsize >= LEAST_PEELED_BYTES
            return width if is_long and rows.may_have_edges else math.gcd(width, inner)
        if rows.is_interleaved:
            return _CPU_INTERLEAVED_WIDTH
        if rows.is_across:
            return min(_CPU_ACROSS_WIDTH, 1 << inner.bit_length() - 1) if inner >= 4 else 1
        width = 32 if inner >= 96 or (inner and inner % 32 == 0) else min(1 << max(inner.bit_length() - 1, 0), 8)
        width = math.gcd(width, inner) if len(self._reduced) > 1 else width
        return width if width >= 4 else 1
