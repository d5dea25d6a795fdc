"""The tiled path of the map family (cuda_src/kernels/map_tiled.cuh)."""

import math
from collections.abc import Sequence

from cuops.backends import Device, Launch
from cuops.integers import next_power_of_two, powers_of_two
from cuops.kernels.access import ADDRESS, Access
from cuops.kernels.base import Config, ConfigSpace
from cuops.kernels.map import DEFAULT_BLOCK_SIZE, MapOperand, MapProblem
from cuops.kernels.map_flat import FlatMapKernel
from cuops.kernels.source import Grid

# Below these, neighbouring threads of the strided path already share cache lines.
_MIN_ROW = 16
_MIN_PLANE = 1024
# Staged inputs may take this many bytes an element, so that a 32 x 32 tile always fits.
_MAX_STAGED_BYTES = 32
# As in the flat paths: half of a thread's registers.
_MAX_LOADED_BYTES = 512
# A 64 x 64 tile of each operand stays in a core's cache.
_CPU_TILE_ELEMENTS = 4096
# A cache line of floats.
_CPU_LINE_WIDTH = 16
# Elements that lie a multiple of this apart fall into a few sets of a CPU's cache, and push each other out. Only then
# does staging pay there: at other strides it took three times as long as reading across the rows.
_CPU_CONFLICT_BYTES = 1024


def transposed_axis(problem: MapProblem) -> int | None:
    """The axis to tile beside the last, if some large input is contiguous along it instead."""
    for operand in problem.sources:
        if operand.strides and operand.dtype != ADDRESS and abs(operand.strides[-1]) > operand.itemsize:
            for axis, stride in enumerate(operand.strides[:-1]):
                row = problem.shape[-1]
                if stride == operand.itemsize and row >= _MIN_ROW and row * problem.shape[axis] >= _MIN_PLANE:
                    return axis
    return None


class TiledMapKernel(FlatMapKernel):
    """Turns inputs that disagree with the output on the fastest axis in shared memory. A CPU mostly needs no tiles."""

    path = "tiled"
    header = "kernels/map_tiled.cuh"

    def __init__(self, problem: MapProblem) -> None:
        super().__init__(problem)
        y_axis = transposed_axis(problem)
        if y_axis is None:
            raise ValueError("the tiled kernel needs an input that is transposed against the output")
        self._axes = len(problem.shape) - 1, y_axis
        self._extent_x, self._extent_y = problem.shape[-1], problem.shape[y_axis]
        self._staged: dict[int, int] = {}  # item size by slot
        for slot, operand in enumerate(problem.sources):
            strides, size = operand.steps, operand.itemsize
            is_turned = operand.dtype != ADDRESS and strides[y_axis] == size < abs(strides[-1])
            if is_turned and sum(self._staged.values()) + size <= _MAX_STAGED_BYTES:
                self._staged[slot] = size

    def _is_tiled(self, device: Device) -> bool:
        strides = (self.problem.sources[slot].steps[-1] for slot in self._staged)
        return device.kind != "cpu" or any(stride % _CPU_CONFLICT_BYTES == 0 for stride in strides)

    def layout_class(self, device: Device) -> str:
        if not self._is_tiled(device):
            return super().layout_class(device)
        return "transposed_ragged" if self._is_ragged(self._word_width(device)) else "transposed"

    def config_space(self, device: Device) -> ConfigSpace:
        if not self._is_tiled(device):
            return super().config_space(device)
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": powers_of_two(2, 32), "unroll": powers_of_two(64, 4096)}
        widths = powers_of_two(1, self._word_width(device))
        return {"block_size": powers_of_two(128, 512), "line_width": widths, "unroll": powers_of_two(1, 16)}

    def fits(self, config: Config, device: Device) -> bool:
        if not self._is_tiled(device):
            return super().fits(config, device)
        width = config["line_width"]
        lines = config["block_size"] * config["unroll"]
        held = width * config["unroll"] * self._loaded_bytes()
        most_held = device.shared_bytes * 4 if device.kind == "cpu" else max(_MAX_LOADED_BYTES, self._loaded_bytes())
        staged = lines * width * sum(self._staged.values())
        return staged <= device.shared_bytes and held <= most_held and self._grid(config).fits(device)

    def default_config(self, device: Device) -> Config:
        if not self._is_tiled(device):
            return super().default_config(device)
        width = self._tile_width(device)
        unrolls = self.config_space(device)["unroll"]
        if device.kind == "cpu":
            config: Config = {"block_size": 1, "line_width": width, "unroll": _CPU_TILE_ELEMENTS // width}
        else:
            is_narrow = width * self.problem.outputs[0].itemsize <= 2
            most = 2 if self.problem.functor.cost == "heavy" else 16 if is_narrow else 8
            unroll = min(next_power_of_two(self._unroll_for_bandwidth(width)), most)
            config = {"block_size": DEFAULT_BLOCK_SIZE, "line_width": width, "unroll": unroll}
        plane = next_power_of_two(self._extent_x) * next_power_of_two(self._extent_y)
        while config["unroll"] > unrolls[0] and (
            math.prod(self._tile(config)) > plane or self._grid(config).blocks < device.multiprocessors
        ):
            config["unroll"] //= 2
        return self.shrunk_to_fit(config, device)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        if not self._is_tiled(device):
            return [self._along_rows(config["line_width"], device, self._axes[1])]
        problem, width, tile = self.problem, config["line_width"], self._tile(config)
        record = self._start_record()
        self._add_tiles(record, "tiles", self._axes, tile)
        accesses = [self._access_in_tile(slot, operand, device, width) for slot, operand in enumerate(problem.operands)]
        shaping = f"{tile[0] // width}, {str(self._is_ragged(width)).lower()}"
        return [self._launch(record, "TiledMap", shaping, accesses, config, self._grid(config).blocks)]

    def _is_ragged(self, width: int) -> bool:
        return bool(self._extent_x % width or self._extent_y % width)

    def _tile_width(self, device: Device) -> int:
        if device.kind == "cpu":
            return min(_CPU_LINE_WIDTH, next_power_of_two(self._extent_y))
        # Rows that cut lines short are rarely aligned, and a split store touches each sector several times.
        return math.gcd(self._word_width(device), self._extent_x, self._extent_y)

    def _tile(self, config: Config) -> tuple[int, int]:
        """A tile's extents: as square as powers of two and the problem's own extents allow."""
        width = config["line_width"]
        elements = config["block_size"] * config["unroll"] * width
        tile_x = 1 << (elements.bit_length() - 1) // 2
        tile_x = max(tile_x, elements // next_power_of_two(self._extent_y))
        tile_x = max(min(tile_x, next_power_of_two(self._extent_x), elements // width), width)
        return tile_x, elements // tile_x

    def _grid(self, config: Config) -> Grid:
        return Grid(math.prod(self._tile_counts(self._axes, self._tile(config))), config["block_size"])

    def _access_in_tile(self, slot: int, operand: MapOperand, device: Device, width: int) -> Access:
        strides = operand.steps
        if slot in self._staged:
            others = [stride for axis, stride in enumerate(strides) if axis != self._axes[1]]
            return Access.aligned("Staged", device, width * operand.itemsize, operand.phase, others)
        return Access.along_row(operand, device, width, 0, strides[:-1])
