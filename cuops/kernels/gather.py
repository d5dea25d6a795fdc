"""Reading a table's rows by id: copies (cuda_src/kernels/gather.cuh) and sums (gather_sum.cuh)."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cuops import dtypes
from cuops.backends import Device, Launch
from cuops.dtypes import INT64, DType
from cuops.integers import ceil_divide, power_of_two_within, powers_of_two
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import divisor, index_bytes
from cuops.kernels.map import BLOCKS_PER_MULTIPROCESSOR, DEFAULT_BLOCK_SIZE
from cuops.kernels.rows import length_class
from cuops.kernels.segments import Segments
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import UNUSED, View, absent

# Eight AVX registers: a row of 64 floats is summed without leaving them.
_CPU_LINE_BYTES = 256
# A CPU's block copies `unroll` times so many rows, which repay reading its arguments.
_CPU_ROWS = 16
# With four elements to a line, a warp's single loads touch at most four lines of the cache.
_LEAST_LINE_BYTES, _RAGGED_WIDTH = 8, 4
# A thread that sums several segments has entries for about so many batches, which keeps the last from mattering.
_BATCHES, _MOST_TOGETHER = 2, 16
# Of the threads that a GPU can hold, this kernel's registers leave room for about so many.
_LEAST_SHARE_OF_THREADS = 0.5

# What becomes of a segment's sum (gather_sum.cuh).
SumInto: TypeAlias = Literal["Plain", "Mean", "Blend", "Update"]


class _TableKernel(Kernel):
    """A thread takes a line of a row of `table`, which has two axes."""

    def __init__(self, table: View, out: View) -> None:
        self.table, self._out, self.shape = table, out, out.shape

    def config_space(self, device: Device) -> ConfigSpace:
        size = self.table.itemsize
        if device.kind == "cpu":
            widths = powers_of_two(1, 2 * _CPU_LINE_BYTES // size)
            return {"block_size": (1,), "line_width": widths, "unroll": (1, 2, 4, 8)}
        widths = powers_of_two(1, device.word_bytes // size)
        return {"block_size": powers_of_two(64, 512), "line_width": widths, "unroll": powers_of_two(1, 16)}

    def fits(self, config: Config, device: Device) -> bool:
        width, table = config["line_width"], self.table
        has_lines = width == 1 or (table.stride(1) == table.itemsize and self._cuts_rows(width, device))
        return has_lines and self._grid(config).fits(device)

    def default_config(self, device: Device) -> Config:
        width = (_CPU_LINE_BYTES if device.kind == "cpu" else device.word_bytes) // self.table.itemsize
        config: Config = {
            "block_size": min(DEFAULT_BLOCK_SIZE, device.max_block_size),
            "line_width": width,
            "unroll": 4,
        }
        while config["line_width"] > 1 and not self.fits(config, device):
            config["line_width"] //= 2
        if device.kind != "cpu" and config["line_width"] * self.table.itemsize <= _LEAST_LINE_BYTES:
            config["unroll"] *= 2
        return config

    @abstractmethod
    def _cuts_rows(self, width: int, device: Device) -> bool:
        """Whether lines of this width serve. A last one that starts early would be misaligned."""

    @abstractmethod
    def _grid(self, config: Config) -> Grid: ...


@dataclass(frozen=True)
class GatherProblem:
    """The kernel takes these, and the dense result."""

    table: View
    ids: View  # one-dimensional
    counts_from_end: bool = False  # whether a negative id does


class GatherKernel(_TableKernel):
    def __init__(self, problem: GatherProblem) -> None:
        super().__init__(problem.table, View.dense(problem.table.dtype, problem.ids.shape[0], problem.table.shape[1]))
        self.problem, self.bytes_moved = problem, 2 * self._out.nbytes + problem.ids.nbytes

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key("gather", "light", str(self.table.itemsize), length_class(self.table.shape[1]))

    def default_config(self, device: Device) -> Config:
        config = super().default_config(device)
        while config["unroll"] > 1 and self._grid(config).blocks < BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors:
            config["unroll"] //= 2
        return config

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        table, ids, width = self.table, self.problem.ids, config["line_width"]
        # Lines that cross the rows' ends are counted in elements. A CPU counts whole rows.
        unit = 1 if table.shape[1] % width and device.kind != "cpu" else width
        lines_in_row = 1 if device.kind == "cpu" else table.shape[1] // unit
        size, access = index_bytes(ids.shape[0] * lines_in_row), table.lines(device, unit)
        record = Record(True, True, True)
        record.fields(8, row_stride=table.stride(0), line_stride=table.stride(1) * width, id_stride=ids.stride(0))
        record.fields(8, table_rows=table.shape[0], wrap=table.shape[0] * self.problem.counts_from_end)
        record.fields(8, row_bytes=table.shape[1] * table.itemsize)
        record.constants("lines_in_row", size, divisor(lines_in_row, 8 * size))
        record.fields(size, lines=ids.shape[0] * lines_in_row)
        knobs: tuple[int | str, ...] = (config["block_size"], width * table.itemsize, config["unroll"])
        if device.kind == "cpu":
            template, knobs = "GatherRowByRow", (_CPU_ROWS * config["unroll"], width * table.itemsize)
        elif unit == width:
            template = "GatherRows"
        else:
            template, knobs = "GatherAcrossRows", (f"u{8 * table.itemsize}", *knobs)
        ids_and_table = ids.by_element(1, device, INT64), f"Aligned<{access.modulus}, {access.skew}>"
        arguments, effort = (*ids_and_table, f"u{8 * size}", *knobs), 2 * self.bytes_moved
        return [
            record.instantiate(template, arguments, self._grid(config), headers=["kernels/gather.cuh"], effort=effort)
        ]

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        return [self.table.input(rng), self.problem.ids.ids(rng, self.table.shape[0]), self._out.output()]

    def _cuts_rows(self, width: int, device: Device) -> bool:
        columns = self.table.shape[1]
        is_narrow = math.gcd(columns, width) * self.table.itemsize <= 2
        return columns % width == 0 or (width < columns and (is_narrow or not device.needs_alignment))

    def _grid(self, config: Config) -> Grid:
        (rows, columns), block_size = self.shape, config["block_size"]
        if block_size == 1:
            return Grid(ceil_divide(rows, _CPU_ROWS * config["unroll"]), 1)
        return Grid(ceil_divide(rows * columns, config["line_width"] * block_size * config["unroll"]), block_size)


@dataclass(frozen=True)
class GatherSumProblem:
    """The kernel takes the first five views, a scale in the computed dtype, and the dense result."""

    table: View
    ids: View
    starts: View  # of the segments; the last one given ends where the ids do
    weights: View | None  # of each id
    # For "Blend", dense rows to add; for "Update", the dense row numbers of the result.
    other: View | None
    segments: int
    result_dtype: DType
    into: SumInto = "Plain"
    longest: int | None = None  # a bound on the segments' lengths, where one is known


class GatherSumKernel(_TableKernel):
    def __init__(self, problem: GatherSumProblem) -> None:
        super().__init__(problem.table, View.dense(problem.result_dtype, problem.segments, problem.table.shape[1]))
        self.problem, self._dtype, self._entries = problem, dtypes.computed(self.table.dtype), problem.ids.shape[0]
        gathered_bytes = self._entries * self.table.shape[1] * self.table.itemsize
        self.bytes_moved = gathered_bytes + problem.ids.nbytes + self._out.nbytes
        longest = self._entries if problem.longest is None else problem.longest
        self._segments = Segments(self._entries, problem.segments, problem.starts, self.table.shape[1], longest)

    def tuning_key(self, device: Device) -> TuningKey:
        layout = f"{length_class(self.table.shape[1])}_{self._segments.layout_class}"
        return self.key("gather_sum", "light", str(self.table.itemsize), layout)

    def workspace_bytes(self, config: Config, device: Device) -> int:
        return self._segments.workspace_elements(config) * self._dtype.itemsize

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem = self.problem
        starts = np.sort(np.append(rng.integers(0, self._entries + 1, problem.starts.shape[0] - 1), 0))
        rows = np.arange(problem.segments) if problem.into == "Update" else None
        return [
            self.table.input(rng),
            problem.ids.ids(rng, self.table.shape[0]),
            problem.starts.input(rng, starts),
            problem.weights.input(rng) if problem.weights else UNUSED,
            problem.other.input(rng, rows) if problem.other else UNUSED,
            np.ones(1, self._dtype).tobytes(),
            self._out.output(),
        ]

    def default_config(self, device: Device) -> Config:
        config = super().default_config(device)
        # An element that is loaded singly takes a register, however narrow it is.
        is_ragged = self.table.shape[1] % config["line_width"] > 0
        return config if device.kind == "cpu" else {**config, "unroll": 8 if is_ragged else 2 * config["unroll"]}

    def _segments_on(self, config: Config, device: Device) -> Segments:
        """A GPU thread takes enough short segments to fill its batch of loads, if there are threads to spare."""
        to_fill = ceil_divide(_BATCHES * config["unroll"] * self.problem.segments, max(self._entries, 1))
        threads = math.prod(self._grid(config))
        spare = int(threads / (_LEAST_SHARE_OF_THREADS * device.multiprocessors * device.threads_per_multiprocessor))
        together = power_of_two_within(min(to_fill, spare, _MOST_TOGETHER))
        return self._segments if device.kind == "cpu" else dataclasses.replace(self._segments, together=together)

    def _cuts_rows(self, width: int, device: Device) -> bool:
        # Lines that overlap would apply an update twice.
        columns = self.table.shape[1]
        if columns % width == 0 or self.problem.into == "Update":
            return columns % width == 0
        # A GPU loads such a line singly, but for one id. That repays only where whole lines would be narrow.
        is_narrow = math.gcd(columns, width) * self.table.itemsize < _LEAST_LINE_BYTES
        return width < columns and (not device.needs_alignment or (is_narrow and width <= _RAGGED_WIDTH))

    def _grid(self, config: Config) -> Grid:
        return self._segments.grid(config)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, table, width = self.problem, self.table, config["line_width"]
        ids, starts, weights, other = problem.ids, problem.starts, problem.weights, problem.other

        def lines(view: View) -> Access:
            return view.lines(device, 1 if device.needs_alignment and table.shape[1] % width else width)

        operands = (
            table.operand(0, lines(table)),
            ids.by_element(1, device, INT64),
            starts.by_element(2, device, INT64),
            weights.by_element(3, device, self._dtype) if weights else absent(3, self._dtype),
            other.operand(4, lines(other)) if other else absent(4, self._dtype),
            self._out.operand(6, lines(self._out)),
        )

        def add_constants(record: Record) -> None:
            record.fields(8, row_stride=table.stride(0), column_stride=table.stride(1), id_stride=ids.stride(0))
            record.fields(8, weight_stride=weights.stride(0) if weights else 0)
            record.fields(8, table_rows=table.shape[0], columns=table.shape[1])

        return self._segments_on(config, device).launches(
            f"GatherSum<{', '.join(operands)}, SumInto::{problem.into}, {width}>",
            (True, True, True, bool(weights), bool(other), False, True, True),
            add_constants,
            config,
            headers=("kernels/gather_sum.cuh",),
            effort=self.bytes_moved,
        )
