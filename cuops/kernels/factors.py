"""Kernels in which a group holds a row of factors (cuda_src/core/factors.cuh): their base, and pair_dot.cuh."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import C_NAMES, INT64
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import add_indexer
from cuops.kernels.map import DEFAULT_BLOCK_SIZE
from cuops.kernels.rows import length_class
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import View, agree_but_for_rounding

MAX_FACTORS = 1024
# Several rows are held at once, so a wide row is spread over more than a warp.
_MOST_PER_LANE = 8


def small_factors(rng: np.random.Generator) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    """Values like a model's: with larger ones, the gradient of a sigmoid would vanish."""
    return rng.normal(0, 0.1, 65_537)


class FactorKernel(Kernel):
    family: ClassVar[str]  # also the name of its header
    template: ClassVar[str]

    def __init__(self, table: View, count: int) -> None:
        """`table` is a dense table of factors, and `count` the number of groups."""
        self.table, self.count, self.factors = table, count, table.shape[1]
        self.shape, self.row_bytes = (count, self.factors), self.factors * table.itemsize

    def variant(self) -> str:
        """What else sets kernels of this family apart in their tuning."""
        return "plain"

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key(self.family, self.variant(), str(self.table.itemsize), length_class(self.factors))

    def config_space(self, device: Device) -> ConfigSpace:
        widths = powers_of_two(1, device.word_bytes // self.table.itemsize)
        return {"block_size": (1,) if device.kind == "cpu" else powers_of_two(64, 512), "line_width": widths}

    def fits(self, config: Config, device: Device) -> bool:
        return self.factors % config["line_width"] == 0 and self.grid(self.count, config, device).fits(device)

    def default_config(self, device: Device) -> Config:
        width = math.gcd(self.factors, device.word_bytes // self.table.itemsize)
        return {"block_size": min(DEFAULT_BLOCK_SIZE, device.max_block_size), "line_width": width}

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        return agree_but_for_rounding(expected, actual, backend, self.table.dtype)

    def group(self, config: Config, device: Device) -> int:
        lines = min(self.factors // config["line_width"], device.warp_size)
        return min(next_power_of_two(max(lines, ceil_divide(self.factors, _MOST_PER_LANE))), device.max_block_size)

    def block_size(self, config: Config, device: Device) -> int:
        return max(config["block_size"], self.group(config, device))

    def grid(self, groups: int, config: Config, device: Device) -> Grid:
        block_size = self.block_size(config, device)
        return Grid(ceil_divide(groups * self.group(config, device), block_size), block_size)

    def knobs(self, config: Config, device: Device) -> tuple[int, ...]:
        """The template arguments D, W, BlockSize and LineWidth."""
        return self.factors, self.group(config, device), self.block_size(config, device), config["line_width"]

    def launch(self, record: Record, arguments: Sequence[object], grid: Grid, effort: int) -> Launch:
        """The launch of ``template<dtype, arguments>``."""
        arguments, headers = (C_NAMES[self.table.dtype], *arguments), [f"kernels/{self.family}.cuh"]
        return record.instantiate(self.template, arguments, grid, headers=headers, effort=effort)


@dataclass(frozen=True)
class PairDotProblem:
    """The kernel takes these, and the dense scores. The tables are dense, and the ids have two axes of one shape."""

    user_factors: View
    item_factors: View
    users: View
    items: View


class PairDotKernel(FactorKernel):
    family, template = "pair_dot", "PairDot"

    def __init__(self, problem: PairDotProblem) -> None:
        super().__init__(problem.user_factors, problem.users.size)
        self.problem, self.bytes_moved = problem, self.count * (2 * self.row_bytes + self.table.itemsize)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, ids = self.problem, (self.problem.users, self.problem.items)
        record = Record(*[True] * 5)
        record.fields(8, count=self.count, user_count=self.table.shape[0], item_count=problem.item_factors.shape[0])
        add_indexer(record, "ids", 8, problem.users.shape[::-1], [(view.stride(1), view.stride(0)) for view in ids])
        operands = (view.by_element(slot, device, INT64) for slot, view in enumerate(ids, 2))
        grid = self.grid(self.count, config, device)
        return [self.launch(record, (*operands, *self.knobs(config, device)), grid, self.bytes_moved)]

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem = self.problem
        return [
            *(table.input(rng) for table in (problem.user_factors, problem.item_factors)),
            problem.users.ids(rng, problem.user_factors.shape[0]),
            problem.items.ids(rng, problem.item_factors.shape[0]),
            View.dense(self.table.dtype, self.count).output(),
        ]
