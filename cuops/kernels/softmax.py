"""Softmax of rows that fit on chip (cuda_src/kernels/softmax.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops import dtypes
from cuops.backends import Array, Backend, Device, Launch
from cuops.kernels.base import Config, ConfigSpace, Scratch, TuningKey, ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.rows import ON_CHIP_BYTES, SECTOR_BYTES, RowCut, RowKernel
from cuops.kernels.view import View, agree_but_for_rounding, start_record

_BYTES_PER_THREAD = 128
# Smaller blocks leave a thread twice the registers.
_MOST_BYTES_PER_THREAD = 256
# As QuACK does for short rows: threads enough for two or more of these blocks on every multiprocessor.
_RULE_BLOCK_SIZE = 128


@dataclass(frozen=True)
class SoftmaxProblem:
    """Two views of one dtype and shape, rows by length, with contiguous rows."""

    x: View
    out: View
    logarithm: bool


class SoftmaxKernel(RowKernel):
    """The threads of a row follow from its length, and from `unroll`, the lines that each holds."""

    stores_rows = True

    def __init__(self, problem: SoftmaxProblem) -> None:
        self.problem, self.lead = problem, problem.out
        self._held_size = dtypes.computed(problem.x.dtype).itemsize

    @property
    def shape(self) -> tuple[int, int]:
        return self.lead.shape[0], self.lead.shape[1]

    @property
    def bytes_moved(self) -> int:
        return 2 * self.lead.nbytes

    def tuning_key(self, device: Device) -> TuningKey:
        return self.key("softmax", "medium", str(self.lead.itemsize), self.layout_class(device))

    def config_space(self, device: Device) -> ConfigSpace:
        widths = super().config_space(device)["line_width"]
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": widths}
        return {"block_size": powers_of_two(64, 512), "line_width": widths, "unroll": powers_of_two(1, 32)}

    def fits(self, config: Config, device: Device) -> bool:
        if device.kind == "cpu":
            return True
        group, held = self.group(config), config["line_width"] * config["unroll"] * self._held_size
        return (
            group <= device.max_block_size
            and held <= (_BYTES_PER_THREAD if group > 512 else _MOST_BYTES_PER_THREAD)
            and self._grid_size(config) <= device.max_grid_size
        )

    def default_config(self, device: Device) -> Config:
        width = self.rule_width(device)
        if device.kind == "cpu":
            return {"block_size": 1, "line_width": width}
        lines = ceil_divide(self.shape[1], width)
        # Up to a warp a row, threads come before lines: they need no barrier, and fill whole sectors.
        unroll = min(_BYTES_PER_THREAD // (width * self._held_size), ceil_divide(lines, min(lines // 4, 32) or 1))
        unroll = min(unroll, ceil_divide(lines, ceil_divide(SECTOR_BYTES, width * self.lead.itemsize)))
        return {"block_size": _RULE_BLOCK_SIZE, "line_width": width, "unroll": next_power_of_two(unroll)}

    def group(self, config: Config) -> int:
        if "unroll" not in config:
            return 1
        return next_power_of_two(ceil_divide(self.shape[1] // config["line_width"], config["unroll"]))

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        x, out, width, group = self.problem.x, self.problem.out, config["line_width"], self.group(config)
        cut, block_size = RowCut(out, width, device), max(config["block_size"], group)
        # A CPU's stack has room for the longest row, so one kernel serves every length.
        unroll = config.get("unroll") or ON_CHIP_BYTES // (width * self._held_size)
        record = start_record(True, True)
        record.fields(8, rows=self.shape[0], length=self.shape[1], in_stride=x.stride(0), out_stride=out.stride(0))
        operands = (x.operand(0, cut.access(x)), out.operand(1, cut.access(out)))
        return [
            record.instantiate(
                "Softmax",
                (*operands, self.problem.logarithm, cut.edges, group, block_size, width, unroll),
                headers=("kernels/softmax.cuh",),
                grid_size=self._grid_size(config),
                block_size=block_size,
                effort=4 * self.bytes_moved,
            )
        ]

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        return [self.problem.x.input(rng), self.problem.out.output()]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        return agree_but_for_rounding(expected, actual, backend, self.lead.dtype)

    def _grid_size(self, config: Config) -> int:
        return ceil_divide(self.shape[0], max(config["block_size"] // self.group(config), 1))
