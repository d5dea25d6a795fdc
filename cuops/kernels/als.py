"""The ALS step (cuda_src/kernels/als_cg.cuh and als_cholesky.cuh), and the plan that both follow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuops import dtypes
from cuops.backends import Array, Backend, Device, HostArray, Launch
from cuops.dtypes import C_NAMES, INT32, INT64, DType
from cuops.integers import ceil_divide, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Scratch
from cuops.kernels.factors import FactorKernel, small_factors
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import UNUSED, View

# A warp needs about as long for this many entries as the whole GPU for a million in short rows.
_CG_PIECE = 1024
# A piece's matrix must be small beside the factors that the piece gathers.
_CHOLESKY_PIECE = 4096
_CHOLESKY_PIECE_PER_FACTOR = 16
# The rows that a thread holds may take half of its 255 registers.
_MAX_HELD_BYTES = 512
# Matrices that do not fit on chip may take this much together, which limits the blocks.
_MAX_MATRICES_BYTES = 256 << 20


def piece_length(solver: str, factors: int) -> int:
    """Rows longer than this are split."""
    return _CG_PIECE if solver == "cg" else max(_CHOLESKY_PIECE, _CHOLESKY_PIECE_PER_FACTOR * factors)


class TaskCounts(NamedTuple):
    whole_rows: int
    split_rows: int
    pieces: int


def plan_tasks(starts: HostArray, longest: int) -> tuple[HostArray, TaskCounts]:
    """The AlsTasks for a CSR matrix, with no piece longer than `longest`.

    Rows are binned by the number of bits in their length, longest first, and keep their order within a bin.
    """
    starts = starts.astype(np.int64)
    lengths = np.diff(starts)
    whole, split = np.flatnonzero(lengths <= longest), np.flatnonzero(lengths > longest)
    whole = whole[np.argsort(-np.frexp(lengths[whole])[1].astype(np.int8), kind="stable")]
    counts = -(-lengths[split] // longest)
    ends = np.cumsum(counts)
    owners = np.repeat(np.arange(split.size), counts)
    firsts = starts[split][owners] + longest * (np.arange(owners.size) - (ends - counts)[owners])
    lists = (
        (whole, starts[whole], starts[whole + 1]),
        (split, ends - counts, ends),
        (owners, firsts, np.minimum(firsts + longest, starts[split + 1][owners])),
    )
    tasks = np.concatenate([np.stack(columns, axis=1) for columns in lists])
    return tasks, TaskCounts(whole.size, split.size, owners.size)


@dataclass(frozen=True)
class AlsProblem:
    factors: View  # the other side's dense table
    entries: int
    rating_dtype: DType
    counts: TaskCounts
    has_start: bool = False
    steps: int = 0
    is_regularized: bool = True


class _AlsKernel(FactorKernel):
    flags_failures = False

    def __init__(self, problem: AlsProblem) -> None:
        super().__init__(problem.factors, problem.counts.whole_rows + problem.counts.split_rows)
        self.problem = problem
        self.bytes_moved = (problem.entries + self.count) * self.row_bytes + 8 * problem.entries
        self._epsilon = float(np.finfo(self.table.dtype).eps)

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, dtype, (whole, split, pieces) = self.problem, self.table.dtype, self.problem.counts
        bounds = np.sort(rng.integers(0, problem.entries + 1, whole + pieces + 1))
        first_pieces = np.linspace(0, pieces, split + 1).astype(int)
        owners = [np.arange(self.count), np.repeat(np.arange(split), np.diff(first_pieces))]
        firsts, ends = (
            [edges[:whole], piece_edges, edges[whole:]]
            for edges, piece_edges in ((bounds[:-1], first_pieces[:-1]), (bounds[1:], first_pieces[1:]))
        )
        tasks = np.stack([np.concatenate(column) for column in (owners, firsts, ends)], axis=1)
        rows = View.dense(dtype, self.count, self.factors)
        return [
            self.table.input(rng, small_factors(rng)),
            View.dense(dtype, self.factors, self.factors).input(rng, np.eye(self.factors).ravel()),
            rows.input(rng, small_factors(rng)) if problem.has_start else UNUSED,
            View.dense(INT32, problem.entries).ids(rng, self.table.shape[0]),
            View.dense(problem.rating_dtype, problem.entries).input(rng),
            View.dense(INT64, tasks.size).input(rng, tasks.ravel()),
            *[np.ones(1, dtype).tobytes()] * 2,
            rows.output(),
            View.dense(dtypes.BOOL, self.count).output() if self.flags_failures else UNUSED,
        ]

    def _launch(
        self, arguments: Sequence[object], grid: Grid, effort: int, tolerance: float, stage: int, round_number: int = 0
    ) -> Launch:
        problem = self.problem
        record = Record(True, True, problem.has_start, True, True, True, False, False, True, self.flags_failures, True)
        record.real("tolerance", tolerance)
        record.fields(8, **problem.counts._asdict(), stage=stage, round=round_number, rounds=problem.steps + 1)
        record.fields(8, blocks=grid.blocks, entries=problem.entries)
        return self.launch(record, (C_NAMES[problem.rating_dtype], *arguments), grid, effort)


class AlsConjugateGradientsKernel(_AlsKernel):
    """`unroll` is the number of entries whose rows are in flight together."""

    family, template = "als_cg", "AlsConjugateGradients"

    def config_space(self, device: Device) -> ConfigSpace:
        return {**super().config_space(device), "unroll": (1, 2, 4, 8)}

    def fits(self, config: Config, device: Device) -> bool:
        group = self.group(config, device)
        held = (config["unroll"] + 4) * ceil_divide(self.factors, group) * self.table.itemsize
        spread = self.block_size(config, device) // group * self.row_bytes
        in_registers = device.kind == "cpu" or held <= _MAX_HELD_BYTES
        return in_registers and spread <= device.shared_bytes and super().fits(config, device)

    def default_config(self, device: Device) -> Config:
        config: Config = {**super().default_config(device), "unroll": 4}
        # Narrower lines, so that no lane of the warp is idle.
        while config["line_width"] > 1 and self.factors // config["line_width"] < device.warp_size:
            config["line_width"] //= 2
        return self.shrunk_to_fit(config, device)

    def group(self, config: Config, device: Device) -> int:
        return max(super().group(config, device), device.warp_size)

    def block_size(self, config: Config, device: Device) -> int:
        group = self.group(config, device)
        return group if group > device.warp_size else config["block_size"]

    def workspace_bytes(self, config: Config, device: Device) -> int:
        _, split_rows, pieces = self.problem.counts
        return ((pieces + 3 * split_rows) * self.factors + 2 * split_rows) * self.table.itemsize

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, (whole_rows, split_rows, pieces) = self.problem, self.problem.counts
        row_bytes, rounds = self.row_bytes, problem.steps + 1
        # Each has its kind, its round, its groups and its effort.
        stages = [(0, 0, whole_rows, rounds * (self.bytes_moved + whole_rows * self.factors * row_bytes // 8))]
        for number in range(rounds):
            stages.append((1, number, pieces, pieces * _CG_PIECE * row_bytes))
            stages.append((2, number, split_rows, split_rows * self.factors * row_bytes // 8))
        arguments = (problem.has_start, *self.knobs(config, device), config["unroll"])
        return [
            self._launch(arguments, self.grid(groups, config, device), effort, self._epsilon**2, stage, number)
            for stage, number, groups, effort in stages
            if groups
        ]


class AlsCholeskyKernel(_AlsKernel):
    """A block takes a row. `unroll` is the number of entries that it stages at a time."""

    family, template, flags_failures = "als_cholesky", "AlsCholesky", True

    def config_space(self, device: Device) -> ConfigSpace:
        widths = powers_of_two(1, (4 if device.kind == "cpu" else 1) * device.word_bytes // self.table.itemsize)
        return {**super().config_space(device), "line_width": widths, "unroll": powers_of_two(1, 32)}

    def fits(self, config: Config, device: Device) -> bool:
        return self._staged_bytes(config) <= device.shared_bytes and config["block_size"] <= device.max_block_size

    def default_config(self, device: Device) -> Config:
        width = (2 if device.kind == "cpu" else 1) * device.word_bytes // self.table.itemsize
        return self.shrunk_to_fit({**super().default_config(device), "line_width": width, "unroll": 16}, device)

    def workspace_bytes(self, config: Config, device: Device) -> int:
        in_blocks = 0 if self._is_on_chip(config, device) else self._blocks(config, device)
        return (self.problem.counts.pieces + in_blocks) * self._matrix_bytes(config)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, block_size = self.problem, config["block_size"]
        arguments = (self.factors, self._is_on_chip(config, device), config["unroll"], block_size, config["line_width"])
        effort = (problem.entries + self.count * self.factors // 2) * self._matrix_bytes(config) // 16
        # With no regularization, what is left of a dependent column is the rounding of all the steps before.
        tolerance = self._epsilon * (2 if problem.is_regularized else 16 * math.sqrt(self.factors))
        return [
            self._launch(arguments, Grid(blocks, block_size), effort // (1 + stage), tolerance, stage)
            for stage, blocks in ((1, problem.counts.pieces), (0, self._blocks(config, device)))
            if blocks
        ]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        is_flags = expected.size == self.count
        return backend.same_bytes(expected, actual) if is_flags else super().outputs_agree(expected, actual, backend)

    def _pitch(self, config: Config) -> int:
        return ceil_divide(self.factors + 1, config["line_width"]) * config["line_width"]

    def _matrix_bytes(self, config: Config) -> int:
        return self.factors * self._pitch(config) * self.table.itemsize

    def _staged_bytes(self, config: Config) -> int:
        """The shared memory for staged entries and the least pivots, with room for each array's alignment."""
        return (config["unroll"] * (self.factors + self._pitch(config)) + self.factors) * self.table.itemsize + 128

    def _is_on_chip(self, config: Config, device: Device) -> bool:
        return self._matrix_bytes(config) + self._staged_bytes(config) <= device.shared_bytes

    def _blocks(self, config: Config, device: Device) -> int:
        if self._is_on_chip(config, device):
            return min(self.count, device.max_grid_size)
        return min(self.count, 4 * device.multiprocessors, _MAX_MATRICES_BYTES // self._matrix_bytes(config))
