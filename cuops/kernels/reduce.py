"""The reduce family (cuda_src/kernels/reduce.cuh): any functor's values, reduced over any axes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import C_NAMES, DType
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels import interleaved
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import add_axes, divisor, index_bytes
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE, MapOperand, MapProblem
from cuops.kernels.reducer import Reducer, merge_launch
from cuops.kernels.rows import (
    BLOCKS_PER_MULTIPROCESSOR_CHOICES,
    CPU_SHORT_COLUMN,
    MAX_CHAIN,
    MAX_LOADED_BYTES,
    RowCut,
    RowKernel,
    cpu_short_line,
    default_blocks,
    length_class,
    splits_of,
    threads_to_fill,
)
from cuops.kernels.source import Grid, Record
from cuops.kernels.spans import SPAN_UNIT
from cuops.kernels.view import View, agree_but_for_rounding
from cuops.layout import Shape, Strides

# A thread keeps a state for each element of a line.
_MAX_STATE_BYTES = 128
# Columns are read down the rows, so a CPU needs eight cache lines of floats at a time to prefetch well.
_CPU_COLUMN_WIDTH = 128
# Interleaved lines are put together element by element, and should stay in registers.
_CPU_INTERLEAVED_WIDTH = 16
# Lines that do not divide a row load their elements singly, but from one address. With four, a warp's load touches
# at most four lines of the cache. Shorter rows would repeat too much.
_LEAST_LINE_BYTES, _RAGGED_WIDTH, _LEAST_RAGGED = 8, 4, 10
# Partial states are written and read again. With this many bytes of input for each of theirs, that adds a tenth.
_BYTES_FOR_PARTIAL_BYTE = 20


@dataclass(frozen=True)
class ReduceProblem:
    """The kernel takes the map's inputs, and then the dense results."""

    # Over the kept axes and then the reduced ones, each coalesced. It has no outputs.
    elements: MapProblem
    kept_rank: int
    value_dtype: DType  # of the functor's first result
    reducer: Reducer
    result_dtype: DType
    divisor: float = 1
    positions: Strides | None = None  # what a step along each reduced axis adds to a reported position

    @property
    def kept(self) -> Shape:
        return self.elements.shape[: self.kept_rank]

    @property
    def reduced(self) -> Shape:
        return self.elements.shape[self.kept_rank :]

    @property
    def is_by_columns(self) -> bool:
        """Whether it takes the regime for columns, and not that for rows."""
        return self.elements.is_across(self.kept_rank) or self.is_interleaved

    @property
    def is_interleaved(self) -> bool:
        """Whether the rows are so short that the regime for columns is better."""
        is_packed = interleaved.is_packed(self.elements, self.kept_rank, self.elements.largest)
        return is_packed and interleaved.are_very_short(*self.elements.shape[-2:])


class ReduceKernel(Kernel):
    """What the two regimes share."""

    shape: tuple[int, int]

    def __init__(self, problem: ReduceProblem) -> None:
        self.problem, elements = problem, problem.elements
        self.shape = self.results, self.length = math.prod(problem.kept), math.prod(problem.reduced)
        self.bytes_moved = elements.bytes_moved + self.results * problem.result_dtype.itemsize
        self.generated_source = elements.functor.definition
        self._index_bytes = index_bytes(self.results, elements.count, elements.farthest_byte)
        self._state_bytes = problem.reducer.state_bytes(self._index_bytes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.problem.reducer.name}, {self.problem.kept} by {self.problem.reduced})"

    @abstractmethod
    def layout_class(self, device: Device) -> str: ...

    @abstractmethod
    def splits(self, config: Config, device: Device) -> int: ...

    def tuning_key(self, device: Device) -> TuningKey:
        elements, reducer = self.problem.elements, self.problem.reducer
        cost = "medium" if reducer.fields > 1 and elements.functor.cost == "light" else elements.functor.cost
        inputs = ",".join(sorted(str(operand.itemsize) for operand in elements.inputs if operand.is_streamed))
        # Tuning files count at most three of a state's numbers.
        state = self._state_bytes // reducer.fields * min(reducer.fields, 3)
        return self.key("reduce", cost, f"{inputs}>>{state}", self.layout_class(device))

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem = self.problem
        return [*problem.elements.sample_values(rng), View.dense(problem.result_dtype, self.results).output()]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        return agree_but_for_rounding(expected, actual, backend, self.problem.result_dtype)

    def workspace_bytes(self, config: Config, device: Device) -> int:
        splits = self.splits(config, device)
        return self.results * splits * self._state_bytes * (splits > 1)

    def loaded_bytes(self) -> int:
        return self.problem.elements.streamed_input_bytes

    def unroll(self, config: Config) -> int:
        return config["unroll"]

    def _holds_states(self, config: Config, device: Device) -> bool:
        return device.kind == "cpu" or config["line_width"] * self._state_bytes <= _MAX_STATE_BYTES

    def _start_record(self) -> Record:
        record = Record(*(operand.is_pointer for operand in self.problem.elements.inputs), True, True)
        record.real("divisor", self.problem.divisor)
        return record

    def _launches(
        self,
        record: Record,
        template: str,
        shaping: Sequence[object],
        access_of: Callable[[MapOperand], Access],
        grid: Grid,
        partial_steps: tuple[int, int],
        config: Config,
        device: Device,
    ) -> list[Launch]:
        problem, elements, size = self.problem, self.problem.elements, self._index_bytes
        functor, reducer, rank, result = elements.functor, problem.reducer, problem.kept_rank, len(elements.inputs)
        strides = [*(operand.steps for operand in elements.inputs), (0,) * len(elements.shape)]
        positions = problem.positions or (0,) * len(problem.reduced)
        add_axes(record, size, elements.shape, rank, strides, positions)

        types = [operand.spelled(slot, access_of(operand)) for slot, operand in enumerate(elements.inputs)]
        lead = types[elements.inputs.index(elements.largest)]
        fed = Access("Absent").operand(result, reducer.dtype, problem.value_dtype)
        operation = f"Map<{functor.name}, List<{', '.join(types)}>, List<{fed}>>"
        defined = reducer.definition and reducer.definition + reducer.assertion(size)
        arguments = (
            *(operation, reducer.instance(size), C_NAMES[problem.result_dtype], result, f"u{8 * size}"),
            *(rank, len(problem.reduced), *(lead if part == "Lead" else part for part in shaping)),
            *(config["block_size"], config["line_width"], self.unroll(config)),
        )
        headers, definitions = ("kernels/reduce.cuh", *functor.headers), functor.definition + defined
        effort = max(self.bytes_moved, 4 * elements.count) * (1 if self.tuning_key(device).cost == "light" else 4)
        first = record.instantiate(template, arguments, grid, headers=headers, effort=effort, definitions=definitions)
        splits = self.splits(config, device)
        if splits == 1:
            return [first]
        slots, counts, merging = (result + 2, result), (self.results, splits), reducer.instance(size)
        record = self._start_record()
        merge = merge_launch(record, merging, problem.result_dtype, slots, counts, partial_steps, device, defined)
        return [first, merge]


class RowReduceKernel(ReduceKernel, RowKernel):
    """A reduced axis is the fastest in memory: a group of threads takes each result."""

    def __init__(self, problem: ReduceProblem) -> None:
        super().__init__(problem)
        self.lead = problem.elements.largest
        self.merging_cost = 1 + (problem.reducer.fields > 1)

    def layout_class(self, device: Device) -> str:
        return RowKernel.layout_class(self, device)

    def splits(self, config: Config, device: Device) -> int:
        return self.tasks(config, device).splits

    def rule_width(self, device: Device) -> int:
        width = super().rule_width(device)
        if len(self.problem.reduced) > 1:
            width = math.gcd(width, self.problem.reduced[-1])
        return width if width in self.config_space(device)["line_width"] else 1

    def fits(self, config: Config, device: Device) -> bool:
        # Only one run of elements can have edges.
        is_whole = len(self.problem.reduced) == 1 or self.problem.reduced[-1] % config["line_width"] == 0
        return is_whole and self._holds_states(config, device) and super().fits(config, device)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, width, tasks = self.problem, config["line_width"], self.tasks(config, device)
        is_run = len(problem.reduced) == 1 and self.lead.stride(-1) == self.lead.itemsize
        cut = RowCut(self.lead, width, device, may_peel=is_run)
        record = self._start_record()
        tasks.add_to(record, self._index_bytes)
        shaping, grid = ("Lead", cut.edges, tasks.group), tasks.grid(config["block_size"])
        return self._launches(record, "RowReduce", shaping, cut.along_row, grid, (tasks.splits, 1), config, device)


class ColumnReduceKernel(ReduceKernel):
    """A kept axis is the fastest in memory: a thread takes a line of results."""

    def layout_class(self, device: Device) -> str:
        if self.problem.is_interleaved:
            return f"{length_class(self.length)}_interleaved"
        return f"{length_class(min(self.length, 1024))}_across{next_power_of_two(min(self.results, 4096))}"

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": powers_of_two(1, 512), "unroll": (1, 2, 4)}
        return {
            "block_size": powers_of_two(64, 512),
            "line_width": powers_of_two(1, device.word_width(self.problem.elements.largest.itemsize)),
            "unroll": powers_of_two(1, 32),
            "blocks": BLOCKS_PER_MULTIPROCESSOR_CHOICES,
        }

    def fits(self, config: Config, device: Device) -> bool:
        width, row = config["line_width"], self.problem.kept[-1]
        if device.kind == "cpu":
            return width <= row
        # A thread takes the whole of an interleaved row, whatever the config.
        is_least = width == 1 and (self.problem.is_interleaved or config["unroll"] == 1)
        return (
            width <= row
            and (is_least or width * self.unroll(config) * self.loaded_bytes() <= MAX_LOADED_BYTES)
            and self._holds_states(config, device)
            and self._shared_bytes(config, device) <= device.shared_bytes
            and self._grid(config, device).fits(device)
        )

    def default_config(self, device: Device) -> Config:
        row = self.problem.kept[-1]
        if device.kind == "cpu":
            most = _CPU_INTERLEAVED_WIDTH if self.problem.is_interleaved else _CPU_COLUMN_WIDTH
            if self.length <= CPU_SHORT_COLUMN:
                most = cpu_short_line(most, self.problem.elements.largest.itemsize)
            return {"block_size": 1, "line_width": min(most, 1 << row.bit_length() - 1), "unroll": 1}
        widest = self.config_space(device)["line_width"][-1]
        width = widest if self.problem.is_interleaved else math.gcd(widest, row)
        if width * self.problem.elements.largest.itemsize < _LEAST_LINE_BYTES and row >= _LEAST_RAGGED:
            width = _RAGGED_WIDTH
        wanted = ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, width * max(self.loaded_bytes(), 1))
        config: Config = {
            "block_size": DEFAULT_BLOCK_SIZE,
            "line_width": width,
            "unroll": next_power_of_two(min(wanted, self.length, 32)),
            "blocks": default_blocks(device),
        }
        return self.shrunk_to_fit(config, device)

    def splits(self, config: Config, device: Device) -> int:
        return max(ceil_divide(self.length, self._length_per_split(config, device)), 1)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, width, size = self.problem, config["line_width"], self._index_bytes
        across, is_ragged = self._blocks_across(config, device), problem.kept[-1] % width > 0

        def access_of(operand: MapOperand) -> Access:
            if problem.is_interleaved and interleaved.is_packed(problem.elements, problem.kept_rank, operand):
                return interleaved.access(problem.elements, operand, device, width)
            return Access.along_axis(operand, problem.kept_rank - 1, device, width, is_ragged)

        record = self._start_record()
        record.constants("blocks_across", size, divisor(across, 8 * size))
        record.constants("lines_in_row", size, divisor(ceil_divide(problem.kept[-1], width), 8 * size))
        record.fields(size, lines=self._lines(config), results=self.results, length=self.length)
        record.fields(size, length_per_split=self._length_per_split(config, device))
        shaping, grid = (is_ragged, self._group(config, device)), self._grid(config, device)
        return self._launches(record, "ColumnReduce", shaping, access_of, grid, (1, self.results), config, device)

    def _shared_bytes(self, config: Config, device: Device) -> int:
        """Shared memory holds the states that a line's threads merge, and the span of the results."""
        states, group = config["block_size"] * config["line_width"], self._group(config, device)
        result_bytes = states // group * self.problem.result_dtype.itemsize
        return states * self._state_bytes * (group > 1) + result_bytes + SPAN_UNIT

    def _grid(self, config: Config, device: Device) -> Grid:
        return Grid(self._blocks_across(config, device) * self.splits(config, device), config["block_size"])

    def _lines(self, config: Config) -> int:
        return math.prod(self.problem.kept[:-1]) * ceil_divide(self.problem.kept[-1], config["line_width"])

    def unroll(self, config: Config) -> int:
        return self.length if self.problem.is_interleaved else config["unroll"]

    def _group(self, config: Config, device: Device) -> int:
        """The threads that share a line: all that a block has left once a warp lies across the lines."""
        across = min(next_power_of_two(self._lines(config)), device.warp_size)
        group = min(config["block_size"] // across, next_power_of_two(ceil_divide(self.length, self.unroll(config))))
        # Fewer share it where lines abound, as merging their states takes a barrier for each halving.
        while group > 1 and self._lines(config) * group >= threads_to_fill(config, device) and self.length < group * 32:
            group //= 2
        return group

    def _blocks_across(self, config: Config, device: Device) -> int:
        return ceil_divide(self._lines(config) * self._group(config, device), config["block_size"])

    def _length_per_split(self, config: Config, device: Device) -> int:
        unroll = self.unroll(config)
        step = self._group(config, device) * unroll
        steps, blocks = max(ceil_divide(self.length, step), 1), self._blocks_across(config, device)
        repaid = self.length * self.loaded_bytes() // (_BYTES_FOR_PARTIAL_BYTE * self._state_bytes)
        most = max(repaid, ceil_divide(2 * device.multiprocessors, blocks), ceil_divide(steps * unroll, MAX_CHAIN))
        return ceil_divide(steps, min(splits_of(steps, unroll, blocks, config, device), most)) * step
