"""A stable sort of rows (cuda_src/kernels/radix_sort.cuh)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Device, Launch
from cuops.backends.rates import estimated_rates
from cuops.dtypes import C_NAMES, DType
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Scratch, TuningKey
from cuops.kernels.indexing import divisor, index_bytes
from cuops.kernels.library_sort import MOVE_BYTES, LibrarySort, SortingKernel
from cuops.kernels.rows import length_class
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import UNUSED, View

_DIGITS = 256
_INPUT, _KEYS, _POSITIONS, _WORKSPACE = range(4)
# A block that moves keys sums so many counts by itself, in less than a launch would take.
_FEW_CHUNKS = 128
# A block counts its way through a chunk in a signed int.
_LONGEST_CHUNK = 1 << 27
_CPU_TILE = 8192

# A slot, and an offset into it.
_Located = tuple[int, int]


@dataclass(frozen=True)
class RadixSortProblem:
    """Its keys and positions are written densely."""

    rows: View  # two axes, of which the last is contiguous
    passes: int  # the low bytes in which keys may differ
    descending: bool = False
    gives_keys: bool = True
    positions: DType | None = None


class RadixSortKernel(SortingKernel):
    """A block's tile has `unroll` keys for each thread. The template explains `votes`."""

    def __init__(self, problem: RadixSortProblem) -> None:
        self.problem, self.shape = problem, problem.rows.shape
        self._rows, self._length = self.shape
        self._word, given = index_bytes(self._length), (problem.gives_keys, problem.positions)
        self._library = LibrarySort(problem.rows, self._length, problem.descending, *given)
        self.bytes_moved = problem.rows.nbytes + sum(view.nbytes for view in self._outputs() if view)

    def tuning_key(self, device: Device) -> TuningKey:
        sizes = ",".join(str(view.itemsize if view else 0) for view in self._outputs())
        sizes = f"{self.problem.rows.itemsize}>{sizes}"
        return self.key("radix_sort", "heavy", sizes, f"{length_class(self._length)}_by{self.problem.passes}")

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "unroll": powers_of_two(1024, 16384), "blocks": (2,), "library": (0, 1)}
        return {
            "block_size": powers_of_two(128, 512),
            "unroll": powers_of_two(2, 16),
            "blocks": (2, 3, 4, 8, 16),
            "votes": (0, 1),
            "library": (0, 1),
        }

    def fits(self, config: Config, device: Device) -> bool:
        if config.get("library"):
            return self._library.is_offered(device)
        problem, counters = self.problem, config["block_size"] // device.warp_size * _DIGITS * 2 * self._word
        moves_words = self._length <= _tile(config) and problem.positions is None and problem.rows.itemsize < 8
        # The counters and the keys that move take turns in the same memory.
        needed = max(counters, _tile(config) * (4 if moves_words else 8)) + 2 * _DIGITS * self._word
        return needed <= device.shared_bytes and config["block_size"] <= device.max_block_size

    def default_config(self, device: Device) -> Config:
        library = int(self._library.is_offered(device) and (device.kind != "cpu" or self._is_numpy_faster(device)))
        if device.kind == "cpu":
            return {"block_size": 1, "unroll": _CPU_TILE, "blocks": 2, "library": library}
        # Smaller tiles keep a small sort from running on a few blocks.
        unroll = min(max(next_power_of_two(self._rows * self._length // (256 * _FEW_CHUNKS)), 4), 16)
        shapes = [(256, unroll), (256, 8), (256, 16), (512, 16)]
        # Three blocks fit on a multiprocessor, and so run as one wave.
        configs: list[Config] = [{"block_size": b, "unroll": u, "blocks": 3, "votes": 0} for b, u in shapes]
        fitting = (config for config in configs if self._length <= _tile(config) and self.fits(config, device))
        return {**next(fitting, configs[0]), "library": library}

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        rows = self.problem.rows
        keys = rng.integers(0, 256, (1_000_003, rows.itemsize), np.uint8)
        keys[:, self.problem.passes :] = 0
        values = keys.view(rows.dtype).ravel()
        if rows.dtype.kind == "f":
            # A GPU's library keeps the order of zeros, which the tuner so checks, but not the bits of NaNs.
            values[np.isnan(values)] = np.resize([0.0, -0.0], np.isnan(values).sum())
        return [rows.input(rng, values), *(v.output() if v else UNUSED for v in self._outputs())]

    def _own_workspace(self, config: Config, device: Device) -> int:
        return self._workspace(config, device)[-1] if self._length > _tile(config) else 0

    def _own_launches(self, config: Config, device: Device) -> Sequence[Launch]:
        if self._length <= _tile(config):
            return [self._on_chip(config, device)]
        problem, count = self.problem, self.problem.passes
        _, *buffers, _ = ((_WORKSPACE, offset) for offset in self._workspace(config, device))
        spare = (_KEYS, 0) if problem.gives_keys else buffers[1]
        keys = [(_INPUT, 0), *_alternating(count, (_KEYS, 0), buffers[0], spare)]
        positions = [(_INPUT, 0), *_alternating(count, (_POSITIONS, 0), buffers[2], buffers[3])]
        arrays = ((*keys[number : number + 2], *positions[number : number + 2]) for number in range(count))
        return [launch for number, used in enumerate(arrays) for launch in self._pass(number, used, config, device)]

    def _is_numpy_faster(self, device: Device) -> bool:
        problem, rates, has_positions = self.problem, estimated_rates(device), self.problem.positions is not None
        # A pass reads a key to count it, reads it again and writes it. A position adds a read and a write.
        moves = problem.rows.size * problem.passes * (5 / 3 if has_positions else 1)
        # Its writes are scattered, so they wait for memory once a row and its copy outgrow the cache.
        row_bytes = 2 * self._length * (problem.rows.itemsize + self._word * has_positions)
        slowdown = rates.of_moving(row_bytes, device) / (row_bytes * rates.cached_byte)
        threads = device.multiprocessors if self._length > _CPU_TILE else self._rows
        return self._library.is_faster_than(moves * slowdown, threads, device)

    def _outputs(self) -> tuple[View | None, View | None]:
        problem = self.problem
        return (
            View.dense(problem.rows.dtype, *self.shape) if problem.gives_keys else None,
            None if problem.positions is None else View.dense(problem.positions, *self.shape),
        )

    def _start_record(self, row_stride: int) -> Record:
        record = Record(True, *map(bool, self._outputs()), True, member="all.slots")
        record.fields(8, "all.", row_stride=row_stride, rows=self._rows, length=self._length)
        return record

    def _ordering(self, rows: View, device: Device) -> tuple[str, str]:
        return rows.by_element(0, device), f"Order::{'Smallest' if self.problem.descending else 'Largest'}"

    def _position(self) -> str:
        return "void" if self.problem.positions is None else C_NAMES[self.problem.positions]

    def _launch(self, record: Record, template: str, arguments: Sequence[object], grid: Grid, passes: float) -> Launch:
        effort = int(passes * self._rows * self._length * MOVE_BYTES)
        return record.instantiate(template, arguments, grid, headers=["kernels/radix_sort.cuh"], effort=effort)

    def _on_chip(self, config: Config, device: Device) -> Launch:
        problem, record = self.problem, self._start_record(self.problem.rows.stride(0))
        record.fields(4, passes=problem.passes)
        if device.kind != "cpu":
            # A GPU thread works on all of its items, so there are hardly more than the row needs.
            threads = ceil_divide(self._length, config["unroll"] * device.warp_size) * device.warp_size
            config = {**config, "block_size": threads, "unroll": 2 * ceil_divide(self._length, 2 * threads)}
        arguments = (*self._ordering(problem.rows, device), problem.gives_keys, self._position(), *_knobs(config))
        return self._launch(record, "SortOnChip", arguments, Grid(self._rows, config["block_size"]), problem.passes)

    def _chunk_length(self, config: Config, device: Device) -> int:
        tile = _tile(config)
        to_fill = config["blocks"] * device.multiprocessors // self._rows
        chunks = max(to_fill, ceil_divide(self._length, _LONGEST_CHUNK))
        # A second tile for each block takes no longer than a launch for the sums.
        chunks = min(chunks, _FEW_CHUNKS) if self._length <= 2 * tile * _FEW_CHUNKS else chunks
        return ceil_divide(self._length, chunks * tile) * tile

    def _workspace(self, config: Config, device: Device) -> list[int]:
        """Where the counts, two arrays of keys and two of positions start, and last the size."""
        problem, count = self.problem, self._rows * self._length
        chunks = ceil_divide(self._length, self._chunk_length(config, device))
        keys, positions = count * problem.rows.itemsize, count * self._word * (problem.positions is not None)
        first, second = problem.passes > 1, problem.passes > 2
        counts = self._rows * _DIGITS * (chunks if chunks > 1 else problem.passes) * self._word
        sizes = counts, keys * first, keys * second * (not problem.gives_keys), positions * first, positions * second
        return [0, *itertools.accumulate(ceil_divide(size, 16) * 16 for size in sizes)]

    def _pass(self, number: int, arrays: Sequence[_Located], config: Config, device: Device) -> list[Launch]:
        problem, word, is_last = self.problem, f"u{8 * self._word}", number + 1 == self.problem.passes
        rows = View.dense(problem.rows.dtype, *self.shape) if number else problem.rows
        chunk_length = self._chunk_length(config, device)
        chunks, ordering = ceil_divide(self._length, chunk_length), self._ordering(rows, device)
        counts = (_WORKSPACE, number * self._rows * _DIGITS * self._word * (chunks == 1))

        def launch(template: str, arguments: Sequence[object], blocks: int, passes: float) -> Launch:
            record = self._start_record(rows.stride(0))
            record.fields(8, shift=8 * number, chunk_length=chunk_length, are_summed=int(chunks > _FEW_CHUNKS))
            record.constants("chunks", 8, divisor(chunks, 64))
            record.constants("counts", 8, itertools.chain(counts, *arrays))
            return self._launch(record, template, arguments, Grid(blocks, config["block_size"]), passes)

        position = self._position() if is_last or problem.positions is None else word
        is_first = number == 0 and problem.positions is not None
        moving = (*ordering, word, is_first, problem.gives_keys or not is_last, position, *_knobs(config))
        summing_blocks = self._rows * _DIGITS * device.warp_size // config["block_size"]
        counting = (*ordering, word, 1 if chunks > 1 else problem.passes, *_knobs(config)[:2])
        return [
            *[launch("CountDigits", counting, self._rows * chunks, 1 / 4)] * (chunks > 1 or number == 0),
            *[launch("SumCounts", (word, config["block_size"]), summing_blocks, 0)] * (chunks > _FEW_CHUNKS),
            launch("MoveByDigit", moving, self._rows * chunks, 1),
        ]


def _knobs(config: Config) -> tuple[int, int, bool]:
    return config["block_size"], config["unroll"], bool(config.get("votes", 1))


def _tile(config: Config) -> int:
    return config["block_size"] * config["unroll"]


def _alternating(passes: int, result: _Located, first: _Located, second: _Located) -> list[_Located]:
    """Where each pass writes. The one before the last writes to `first`."""
    return [*(first if later % 2 else second for later in range(passes - 1, 0, -1)), result]
