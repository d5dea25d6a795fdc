"""The host's half of cuda_src/core/row.cuh, and what kernels that stream rows have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from cuops.backends import Device
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace, Kernel
from cuops.kernels.indexing import divisor
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import View

SECTOR_BYTES = 32
# Half of a multiprocessor's registers: 1,024 threads with 32 each for the rows.
ON_CHIP_BYTES = 128 << 10
# Threads that read side by side should fill one of these.
CACHE_LINE_BYTES = 128
# An accumulator takes this many values at most, one after another. A sum of equal float32 terms is then
# off by about 2e-6, and partial results add under 1% to the traffic.
MAX_CHAIN = 256
BLOCKS_PER_MULTIPROCESSOR_CHOICES = powers_of_two(2, 64)
# With fewer steps in a thread, a second launch costs more than it saves.
_LEAST_STEPS_TO_SPLIT = 8
# Merging the states of a row's threads costs each of them about as much as 16 elements do.
_ELEMENTS_TO_REPAY_MERGING = 96
# Of a thread's 255 registers, loaded lines may take a quarter; the rest of these kernels needs more than a map.
MAX_LOADED_BYTES = 256


# Across rows, a wide line prefetches better, but only a walk down more rows than this repays its states in memory.
CPU_SHORT_COLUMN = 32


def cpu_short_line(width: int, itemsize: int) -> int:
    """Narrow a CPU's line to what GCC keeps in registers. Lines of 32 doubles took two to three times as long as 16."""
    return min(width, 16 if itemsize >= 8 else 32)


def length_class(length: int) -> str:
    """Rows within a factor of two share a config."""
    return f"row{next_power_of_two(length)}"


def default_blocks(device: Device) -> int:
    """A multiprocessor gets twice the blocks that are resident, so that the last wave is a small part of the whole."""
    return next_power_of_two(2 * device.threads_per_multiprocessor // DEFAULT_BLOCK_SIZE)


def threads_to_fill(config: Config, device: Device) -> int:
    return config.get("blocks", 0) * config["block_size"] * device.multiprocessors


def splits_of(steps: int, unroll: int, blocks: int, config: Config, device: Device) -> int:
    """How many parts to cut a reduction in, which would take `steps` in each thread of `blocks` blocks."""
    # A CPU is served by the limit on a chain alone, so its results do not depend on the thread count.
    is_worth_it = device.kind == "cuda" and steps >= _LEAST_STEPS_TO_SPLIT
    to_fill = min(config["blocks"] * device.multiprocessors // blocks, steps // 2) if is_worth_it else 1
    return max(to_fill, ceil_divide(steps * unroll, MAX_CHAIN), 1)


@dataclass(frozen=True)
class RowTasks:
    rows: int
    length: int
    group: int = 1
    splits: int = 1
    lines_per_split: int = 0

    @classmethod
    def cut(cls, rows: int, length: int, group: int, splits: int, config: Config) -> "RowTasks":
        """Cut each row into about `splits` parts, each of whole steps of the group."""
        lines, step = max(length // config["line_width"], 1), group * config["unroll"]
        lines_per_split = ceil_divide(lines, step * splits) * step
        return cls(rows, length, group, ceil_divide(lines, lines_per_split), lines_per_split)

    @property
    def count(self) -> int:
        return self.rows * self.splits

    def grid(self, block_size: int) -> Grid:
        return Grid(ceil_divide(self.count * self.group, block_size), block_size)

    def add_to(self, record: Record, size: int) -> None:
        record.constants("tasks.splits", size, divisor(self.splits, 8 * size))
        record.fields(size, "tasks.", count=self.count, lines_per_split=self.lines_per_split, length=self.length)


@dataclass(frozen=True)
class RowCut:
    """How rows are cut into lines of `width`, so that those of `lead` are aligned."""

    lead: View
    width: int
    device: Device
    may_peel: bool = True  # which takes rows that are one contiguous run

    @property
    def edges(self) -> str:
        is_shifted = self.width > 1 and self._is_aligned(self.lead.itemsize) and not self._is_aligned(self._word)
        if self.may_peel and is_shifted:
            return "Edges::HeadAndTail"
        return "Edges::Tail" if self.lead.shape[-1] % self.width else "Edges::None"

    @property
    def has_heads(self) -> bool:
        return self.edges == "Edges::HeadAndTail"

    def access(self, view: View) -> Access:
        """The access for a view of the same shape, whose last axis is contiguous."""
        if not self.has_heads:
            return view.lines(self.device, self.width)
        pairs = zip(self._starts(view), self._starts(self.lead), strict=True)
        if view.itemsize == self.lead.itemsize and all((ours - theirs) % self._word == 0 for ours, theirs in pairs):
            return Access("Forward", self._word)
        return Access.aligned("Forward", self.device, view.itemsize, view.phase, self._starts(view)[1:])

    def along_row(self, operand: View) -> Access:
        """The access for any operand of the same shape."""
        if self.has_heads and operand.steps[-1] == operand.itemsize:
            return self.access(operand)
        starts = operand.steps if self.has_heads else operand.steps[:-1]
        return Access.along_row(operand, self.device, self.width, 0, starts)

    @property
    def _word(self) -> int:
        return min(self.width * self.lead.itemsize, self.device.word_bytes)

    def _is_aligned(self, size: int) -> bool:
        return not self.device.needs_alignment or all(start % size == 0 for start in self._starts(self.lead))

    @staticmethod
    def _starts(view: View) -> Sequence[int]:
        return [view.phase, *map(view.stride, range(len(view.shape) - 1))]


class RowKernel(Kernel):
    """A kernel in which a group of threads streams each row, or each part of a long one."""

    shape: tuple[int, int]  # the number of rows, and their length
    # The rows that lines are aligned to. The last axis is the row.
    lead: View
    # Whether threads store along the row as well, which is slow unless neighbours fill a sector.
    stores_rows = False
    # How many times as much it takes to merge the threads' states as to add their sums.
    merging_cost = 1

    def layout_class(self, device: Device) -> str:
        is_ragged = RowCut(self.lead, self.rule_width(device), device).edges != "Edges::None"
        return length_class(self.shape[1]) + "_ragged" * is_ragged

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": (1, *powers_of_two(4, 64)), "unroll": (1, 2, 4)}
        return {
            "block_size": powers_of_two(64, 512),
            "line_width": powers_of_two(1, device.word_width(self.lead.itemsize)),
            "unroll": powers_of_two(1, 16),
            "blocks": BLOCKS_PER_MULTIPROCESSOR_CHOICES,
        }

    def fits(self, config: Config, device: Device) -> bool:
        elements = config["line_width"] * config["unroll"]
        in_registers = device.kind == "cpu" or elements == 1 or elements * self.loaded_bytes() <= MAX_LOADED_BYTES
        return in_registers and self.tasks(config, device).grid(config["block_size"]).fits(device)

    def default_config(self, device: Device) -> Config:
        width = self.rule_width(device)
        if device.kind == "cpu":
            width = cpu_short_line(width, self.lead.itemsize)
            return self.shrunk_to_fit({"block_size": 1, "line_width": width, "unroll": 1}, device)
        wanted = ceil_divide(BYTES_IN_FLIGHT_PER_THREAD, width * max(self.loaded_bytes(), 1))
        lines_each = ceil_divide(ceil_divide(self.shape[1], width), self._least_group(width))
        config: Config = {
            "block_size": DEFAULT_BLOCK_SIZE,
            "line_width": width,
            "unroll": next_power_of_two(min(wanted * self.merging_cost, lines_each, 16)),
            "blocks": default_blocks(device),
        }
        return self.shrunk_to_fit(config, device)

    def loaded_bytes(self) -> int:
        """The bytes that a thread loads for each element of a row."""
        return self.lead.itemsize

    def rule_width(self, device: Device) -> int:
        length = self.shape[1]
        if device.kind == "cpu":
            return 32 if length >= 256 or (length and length % 32 == 0) else 8 if length >= 8 else 1
        width = device.word_width(self.lead.itemsize)
        # A short row that is cut unevenly would be mostly edges.
        while length < 16 * width and RowCut(self.lead, width, device).edges != "Edges::None":
            width //= 2
        return width

    def group(self, config: Config) -> int:
        """The threads that share a row: enough to take it in one step, if a block has them."""
        lines = max(self.shape[1] // config["line_width"], 1)
        wanted = max(ceil_divide(lines, config["unroll"]), min(self._least_group(config["line_width"]), lines))
        return min(next_power_of_two(wanted), config["block_size"])

    def tasks(self, config: Config, device: Device) -> RowTasks:
        (rows, length), group = self.shape, self.group(config)
        # Where rows abound, fewer threads share each, and so fewer states are merged.
        line_bytes = config["line_width"] * self.lead.itemsize
        while (
            group * line_bytes > max(CACHE_LINE_BYTES // self.merging_cost, line_bytes)
            and rows * group >= threads_to_fill(config, device)
            and length < group * _ELEMENTS_TO_REPAY_MERGING
        ):
            group //= 2
        steps = ceil_divide(length // config["line_width"], group * config["unroll"])
        splits = splits_of(steps, config["unroll"], ceil_divide(rows * group, config["block_size"]), config, device)
        return RowTasks.cut(rows, length, group, splits, config)

    def _least_group(self, width: int) -> int:
        return ceil_divide(SECTOR_BYTES, width * self.lead.itemsize) if self.stores_rows else 1
