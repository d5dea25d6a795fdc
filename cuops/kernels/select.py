"""Selecting the k best keys of each row (cuda_src/kernels/select_filter.cuh and select_radix.cuh)."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import INT32, INT64, DType
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Scratch, TuningKey
from cuops.kernels.indexing import index_bytes
from cuops.kernels.library_sort import LibrarySort, SortingKernel
from cuops.kernels.reducer import SOFTMAX_SCALE_OF
from cuops.kernels.rows import RowCut, RowKernel, RowTasks
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import UNUSED, View, agree_but_for_rounding

# Above this, the keys that a block collects would not fit in its shared memory twice over.
MAX_FILTERED_K = 1024
_MAX_COLLECTED_BYTES = 32 << 10
# Each time the collection is cut down to k, the share of the row seen grows by this factor.
_CAPACITY_PER_K = 4
_LEAST_CAPACITY = 256
# So few keys are sorted sooner than they are selected from.
_LEAST_SORTED = 32
# A part of a split row is at least this many times k, so that the k tiles that are read again are a quarter of it.
_LEAST_PART_PER_K = 64
_LEAST_PART = 8192
# One wave: every block pays for raising its own floor.
_RULE_BLOCKS_PER_MULTIPROCESSOR = 4
# The words of RadixSelect::Progress.
_PROGRESS_WORDS = 782
_KEYS_SLOT, _WORKSPACE_SLOT = 3, 5

# Which keys are the best (core/keys.cuh).
Order: TypeAlias = Literal["Largest", "Smallest", "LargestNumber"]


def word_bytes(largest: int, value_bytes: int = 4) -> int:
    """Half of a key, for positions and ids up to `largest`."""
    return max(index_bytes(largest), value_bytes)


def keys_view(word: int, *shape: int) -> View:
    """Keys, as pairs of words."""
    return View.dense(np.dtype(f"u{word}"), *shape, 2)


@dataclass(frozen=True)
class SelectProblem:
    """The kernel takes `x`, the starts and positions of the exclusions, the keys and the scales."""

    x: View  # rows by length, with contiguous rows
    k: int
    order: Order = "Largest"
    excludes: bool = False
    scale_dtype: DType | None = None  # if the rows' softmax scales are wanted too, in pairs of this
    first_excluded: int = 0  # the number, in the exclusions, of a row's first position

    @property
    def word(self) -> int:
        rows, length = self.x.shape
        return word_bytes(max(length, rows * ceil_divide(length, _LEAST_PART)), self.x.itemsize)


class SelectKernel(SortingKernel, RowKernel):
    """A block takes a row, or a part of one."""

    family: str  # also the name of its header
    template: str

    def __init__(self, problem: SelectProblem) -> None:
        self.problem, self.lead, self.shape = problem, problem.x, (problem.x.shape[0], problem.x.shape[1])
        self._keys = keys_view(problem.word, self.shape[0], problem.k)
        self.bytes_moved = self.lead.nbytes + self._keys.nbytes
        is_descending, word = problem.order == "Largest", np.dtype(f"u{problem.word}")
        self._library = LibrarySort(problem.x, problem.k, is_descending, False, word, True, _KEYS_SLOT, _WORKSPACE_SLOT)

    def tuning_key(self, device: Device) -> TuningKey:
        layout = f"{self.layout_class(device)}_k{next_power_of_two(self.problem.k)}"
        return self.key(self.family, "medium" if self.problem.scale_dtype else "light", str(self.lead.itemsize), layout)

    def config_space(self, device: Device) -> ConfigSpace:
        space = super().config_space(device)
        if device.kind == "cpu":
            return {**space, "library": (0, 1)}
        return {**space, "block_size": powers_of_two(32, 512), "unroll": (1, 2, 4, 8)}

    def fits(self, config: Config, device: Device) -> bool:
        if config.get("library"):
            problem = self.problem
            is_plain = not problem.excludes and problem.scale_dtype is None and problem.order != "LargestNumber"
            return is_plain and self._library.is_offered(device)
        # Each element that a thread holds is a bit of a 32-bit mask.
        return config["line_width"] * config["unroll"] <= 32 and super().fits(config, device)

    def default_config(self, device: Device) -> Config:
        config = super().default_config(device)
        if device.kind == "cpu":
            moves, threads = self.shape[0] * self._moves_in_row(), self.tasks(config, device).count
            library = self.fits({"library": 1}, device) and self._library.is_faster_than(moves, threads, device)
            return {**config, "library": int(library)}
        lines = ceil_divide(self.shape[1], config["line_width"])
        block_size = min(max(next_power_of_two(ceil_divide(lines, 8)), device.warp_size), config["block_size"])
        unroll = min(config["unroll"], next_power_of_two(ceil_divide(lines, block_size)))
        return {**config, "block_size": block_size, "unroll": unroll, "blocks": _RULE_BLOCKS_PER_MULTIPROCESSOR}

    def tasks(self, config: Config, device: Device) -> RowTasks:
        rows, length = self.shape
        to_fill = config.get("blocks", _RULE_BLOCKS_PER_MULTIPROCESSOR) * device.multiprocessors // rows
        splits = max(min(to_fill, length // self._least_part), 1)
        return RowTasks.cut(rows, length, config["block_size"], splits, config)

    @abstractmethod
    def _moves_in_row(self) -> int:
        """The work of a CPU, in moves of single keys."""

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, rows = self.problem, self.shape[0]
        nothing = np.zeros(1)
        exclusions = (View.dense(INT64, rows + 1).input(rng, nothing), View.dense(INT32, 1).input(rng, nothing))
        return [
            problem.x.input(rng, 30 * np.abs(rng.standard_normal(1_000_003))),
            *(exclusions if problem.excludes else (UNUSED, UNUSED)),
            self._keys.output(),
            View.dense(problem.scale_dtype, rows, 2).output() if problem.scale_dtype else UNUSED,
        ]

    @property
    def _least_part(self) -> int:
        return _LEAST_PART

    def _rows_of_x(self, config: Config, device: Device) -> str:
        problem, cut = self.problem, RowCut(self.lead, config["line_width"], device)
        x, excludes = problem.x.operand(0, cut.access(problem.x)), str(problem.excludes).lower()
        knobs = f"{config['block_size']}, {config['line_width']}, {config['unroll']}"
        return f"SelectFrom<{x}, u{8 * problem.word}, Order::{problem.order}, {excludes}, {cut.edges}, {knobs}>"

    def _launch(self, arguments: Sequence[object], tasks: RowTasks, effort: int, **constants: int) -> Launch:
        problem = self.problem
        record = Record(True, problem.excludes, problem.excludes, True, bool(problem.scale_dtype), True)
        usual = {"stride": self.lead.stride(0), "k": problem.k, "first_excluded": problem.first_excluded}
        record.fields(8, **{**usual, "states_offset": 0, "states_per_row": 0, "round": 0, "rounds": 0, **constants})
        tasks.add_to(record, problem.word)
        grid, headers = Grid(tasks.count, tasks.group), [f"kernels/{self.family}.cuh"]
        return record.instantiate(self.template, arguments, grid, headers=headers, effort=effort)


class FilterSelectKernel(SelectKernel):
    """One read, for k up to MAX_FILTERED_K. The keys come out sorted."""

    family, template = "select_filter", "FilterSelect"

    def _moves_in_row(self) -> int:
        """Most keys are dismissed a vector at a time. The work is in the sorting network for those that are kept."""
        return self.problem.k * (self.problem.k - 1).bit_length() ** 2

    def _own_workspace(self, config: Config, device: Device) -> int:
        tasks = self.tasks(config, device)
        return (self._keys.nbytes * tasks.splits + 16 * tasks.count) * (tasks.splits > 1)

    def _own_launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, tasks, key_bytes = self.problem, self.tasks(config, device), 2 * self.problem.word
        wanted = max(_CAPACITY_PER_K * next_power_of_two(problem.k), _LEAST_CAPACITY)
        capacity = min(wanted, _MAX_COLLECTED_BYTES // key_bytes)
        scale = SOFTMAX_SCALE_OF.of(problem.scale_dtype).instance(4) if problem.scale_dtype else "void"
        states = {"states_offset": self._keys.nbytes * tasks.splits, "states_per_row": tasks.splits}
        sizes = max(next_power_of_two(problem.k), _LEAST_SORTED), capacity
        arguments = (self._rows_of_x(config, device), scale, *sizes)
        launches = [self._launch(arguments, tasks, 4 * self.bytes_moved, **states)]
        if tasks.splits > 1:
            key, length = f"Key<u{8 * problem.word}>", tasks.splits * problem.k
            keys = f"Operand<{_WORKSPACE_SLOT}, {key}, {key}, Access::Forward, {key_bytes}>"
            source = f"SelectFrom<{keys}, u{8 * problem.word}, Order::Largest, false, Edges::None, {tasks.group}, 1, 4>"
            whole_rows = RowTasks(tasks.rows, length, tasks.group, 1, length)
            stride, arguments = length * key_bytes, (source, scale, *sizes)
            launches.append(self._launch(arguments, whole_rows, 16 * tasks.rows * stride, stride=stride, **states))
        return launches

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        dtype = self.problem.scale_dtype
        if dtype is None or backend.same_bytes(expected, actual):
            return backend.same_bytes(expected, actual)
        is_scales = expected.size == 2 * self.shape[0] * dtype.itemsize
        return is_scales and agree_but_for_rounding(expected, actual, backend, dtype)

    @property
    def _least_part(self) -> int:
        return max(_LEAST_PART, _LEAST_PART_PER_K * self.problem.k)


class RadixSelectKernel(SelectKernel):
    """A few reads, for any k. The keys come out in no order."""

    family, template = "select_radix", "RadixSelect"

    def _moves_in_row(self) -> int:
        """Each key is counted, and then tested again. Unlike NumPy's, the best still need a pass for each byte."""
        return 2 * self.shape[1] + self.problem.k * 2 * self.problem.word

    def default_config(self, device: Device) -> Config:
        config = super().default_config(device)
        # Keys of two 64-bit words leave room for fewer threads, so each loads more.
        return {**config, "unroll": 8} if device.kind != "cpu" and self.lead.itemsize == 8 else config

    def tasks(self, config: Config, device: Device) -> RowTasks:
        # A split costs a launch for each round, which only idle multiprocessors repay.
        is_filled = self.shape[0] >= device.multiprocessors
        return super().tasks({**config, "blocks": 0} if is_filled else config, device)

    def _own_workspace(self, config: Config, device: Device) -> int:
        return self.shape[0] * _PROGRESS_WORDS * self.problem.word * (self.tasks(config, device).splits > 1)

    def _own_launches(self, config: Config, device: Device) -> Sequence[Launch]:
        tasks, source = self.tasks(config, device), (self._rows_of_x(config, device),)
        rounds = self.lead.itemsize + ceil_divide((tasks.length - 1).bit_length(), 8)
        if tasks.splits == 1:
            return [self._launch(source, tasks, 32 * self.bytes_moved, round=1, rounds=rounds)]
        return [
            self._launch(source, RowTasks(tasks.rows, tasks.length, tasks.group), 0, rounds=rounds),
            *(
                self._launch(source, tasks, 8 * self.bytes_moved, round=number, rounds=rounds)
                for number in range(1, rounds + 2)
            ),
        ]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        first, second = (
            backend.to_host(raw).view(self._keys.dtype).reshape(self._keys.shape) for raw in (expected, actual)
        )
        return np.array_equal(np.sort(first[..., 0]), np.sort(second[..., 0]))
