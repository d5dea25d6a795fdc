"""The banded path of the map family (cuda_src/kernels/map_banded.cuh), for stencils and for short axes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cuops.backends import Device, Launch
from cuops.dtypes import DType
from cuops.integers import ceil_divide, power_of_two_within, powers_of_two
from cuops.kernels.access import ADDRESS, Access
from cuops.kernels.base import Config, ConfigSpace
from cuops.kernels.map import DEFAULT_BLOCK_SIZE, MapOperand, MapProblem
from cuops.kernels.map_flat import StridedMapKernel
from cuops.kernels.map_tiled import transposed_axis
from cuops.kernels.source import Grid

# A short axis is a template argument, and a thread holds all of it.
_MOST_CHANNELS = 8
# A smaller problem would not repay a kernel of its own.
_LEAST_ELEMENTS = 1 << 12
# Below these, most bands would be cut short, or a warp would span several.
_LEAST_ROWS, _LEAST_COLUMNS = 8, 16
# Fewer views of the same strides have little to share.
_LEAST_VIEWS = 3
# How many rows and elements apart two views may start and share a pointer. Each distance is compiled in.
_MOST_DOWN, _MOST_RIGHT = 8, 15
# Of a thread's 255 registers, loaded values may take these, which leaves 512 threads or more on a multiprocessor.
_MOST_LOADS = 96
# As the flat paths bound the code of a thread.
_MOST_ROWS = {"light": 8, "medium": 8, "heavy": 4}
_CPU_LINE_WIDTH = 16
# A band's lines are put together element by element. Sixty of them took GCC over four seconds.
_CPU_MOST_LINES = 24


class Bands(NamedTuple):
    x_axis: int
    y_axis: int
    is_stencil: bool = False  # or else y is short, and a band is all of it


def bands_of(problem: MapProblem) -> Bands | None:
    shape, last = problem.shape, len(problem.shape) - 1
    if last == 0 or problem.count < _LEAST_ELEMENTS:
        return None
    if (turned := transposed_axis(problem)) is not None:
        return Bands(last, turned) if shape[turned] <= _MOST_CHANNELS else None
    if shape[last] <= _MOST_CHANNELS:
        return Bands(last - 1, last) if shape[last - 1] >= _LEAST_COLUMNS else None
    views = Counter(operand.strides for operand in problem.inputs if operand.is_streamed and _is_forward(operand))
    is_large = shape[last] >= _LEAST_COLUMNS and shape[last - 1] >= _LEAST_ROWS
    return Bands(last, last - 1, True) if is_large and max(views.values(), default=0) >= _LEAST_VIEWS else None


def _is_forward(operand: MapOperand) -> bool:
    return operand.is_pointer and operand.dtype != ADDRESS and (operand.strides or (0,))[-1] == operand.itemsize


class _Position(NamedTuple):
    """Where a view starts, in rows and elements from the operand whose pointer it shares: the arguments of `Placed`."""

    guide: int
    anchor: int
    down: int = 0
    right: int = 0


@dataclass(frozen=True, kw_only=True)
class _PlacedAccess(Access):
    position: _Position

    def operand(self, slot: int, stored: DType, loop: DType) -> str:
        return f"Placed<{super().operand(slot, stored, loop)}, {', '.join(map(str, self.position))}>"


class BandedMapKernel(StridedMapKernel):
    """`unroll` is a stencil's rows in a band, or else a thread's bands. Where they gain nothing, it is strided."""

    def __init__(self, problem: MapProblem) -> None:
        super().__init__(problem)
        bands = bands_of(problem)
        if bands is None:
            raise ValueError("the banded kernel needs a stencil or a short axis")
        self._axes, self._is_stencil = bands[:2], bands.is_stencil
        self._extent_x, self._extent_y = (problem.shape[axis] for axis in self._axes)
        self._positions: list[_Position] = []
        for slot in range(len(problem.operands)):
            self._positions.append(self._position_of(slot))

    def layout_class(self, device: Device) -> str:
        if not self._is_banded(device):
            return super().layout_class(device)
        return "stencil" if self._is_stencil else f"channels{self._extent_y}"

    def config_space(self, device: Device) -> ConfigSpace:
        space = super().config_space(device)
        if not self._is_banded(device):
            return space
        if self._is_stencil:
            # Neighbouring threads take neighbouring elements, so that views of any alignment fill their sectors.
            return {**space, "line_width": powers_of_two(1, self._stencil_width()), "unroll": powers_of_two(1, 16)}
        return {**space, "unroll": (1,) if device.kind == "cpu" else powers_of_two(1, 16)}

    def fits(self, config: Config, device: Device) -> bool:
        if not self._is_banded(device):
            return super().fits(config, device)
        is_small = config["line_width"] * config["unroll"] == 1 or self._registers(config) <= _MOST_LOADS
        is_whole = self._bands(config) == 1 or self._extent_x % config["line_width"] == 0
        return (device.kind == "cpu" or is_small) and is_whole and self._grid(config).fits(device)

    def default_config(self, device: Device) -> Config:
        if not self._is_banded(device):
            return super().default_config(device)
        if device.kind == "cpu":
            return {"block_size": 1, "line_width": _CPU_LINE_WIDTH, "unroll": 1}
        most = _MOST_ROWS[self.problem.functor.cost]
        if self._is_stencil:
            # Single elements of 16 bits take a larger band to pay for its index.
            width = self._stencil_width()
            unroll = most * (2 if self.problem.outputs[0].itemsize * width <= 2 else 1)
        else:
            width = math.gcd(self._word_width(device), self._extent_x)
            wanted = ceil_divide(self._unroll_for_bandwidth(width), self._extent_y)
            unroll = min(power_of_two_within(wanted), 2 * most)
        return self.shrunk_to_fit({"block_size": DEFAULT_BLOCK_SIZE, "line_width": width, "unroll": unroll}, device)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        if not self._is_banded(device):
            return super().launches(config, device)
        width, rows, counts = config["line_width"], self._rows(config), self._counts(config)
        record = self._start_record()
        record.fields(self.index_bytes(), count=math.prod(counts))
        self._add_tiles(record, "bands", self._axes, (width, rows))
        is_ragged = str(bool(self._extent_x % width or self._extent_y % rows)).lower()
        accesses = [
            _PlacedAccess(**vars(self._access_of_band(operand, device, width)), position=position)
            for operand, position in zip(self.problem.operands, self._positions, strict=True)
        ]
        shaping, knobs = f"{is_ragged}, {self._bands(config)}", {**config, "unroll": rows}
        header = "kernels/map_banded.cuh"
        return [self._launch(record, "BandedMap", shaping, accesses, knobs, self._grid(config).blocks, header)]

    def _stencil_width(self) -> int:
        """Elements of 16 bits go in pairs if those are aligned, so that a warp's store wastes less of its sectors."""
        out = self.problem.outputs[0]
        starts = (out.phase, *out.steps[:-1], self._extent_x * out.itemsize)
        return 2 if out.itemsize == out.steps[-1] == 2 and all(start % 4 == 0 for start in starts) else 1

    def _bands(self, config: Config) -> int:
        return 1 if self._is_stencil else config["unroll"]

    def _grid(self, config: Config) -> Grid:
        block_size = config["block_size"]
        return Grid(ceil_divide(math.prod(self._counts(config)), block_size * self._bands(config)), block_size)

    def _is_banded(self, device: Device) -> bool:
        """A CPU's stencil is quick along rows, and a GPU's strided path has no trouble with short rows."""
        if device.kind == "cpu":
            return not self._is_stencil and len(self.problem.operands) * self._extent_y <= _CPU_MOST_LINES
        return self._axes[0] > self._axes[1]

    def _rows(self, config: Config) -> int:
        return config["unroll"] if self._is_stencil else self._extent_y

    def _counts(self, config: Config) -> list[int]:
        return self._tile_counts(self._axes, (config["line_width"], self._rows(config)))

    def _registers(self, config: Config) -> int:
        sources, width = zip(self.problem.sources, self._positions, strict=False), config["line_width"]
        loaded = {
            (position.anchor, position.down + row, position.right): ceil_divide(width * operand.itemsize, 4)
            for operand, position in sources
            if operand.strides
            for row in range(self._rows(config))
        }
        return sum(loaded.values()) * self._bands(config)

    def _position_of(self, slot: int) -> _Position:
        operands = self.problem.operands
        operand, guide = operands[slot], [other.strides for other in operands].index(operands[slot].strides)
        pitch = operand.steps[self._axes[1]]
        if not (self._is_stencil and operand.array is not None and _is_forward(operand) and pitch):
            return _Position(guide, slot)
        for anchor in sorted({position.anchor for position in self._positions}):
            other = operands[anchor]
            if (other.array, other.dtype, other.strides) == (operand.array, operand.dtype, operand.strides):
                down = round((operand.offset - other.offset) / pitch)
                right, rest = divmod(operand.offset - other.offset - down * pitch, operand.itemsize)
                if abs(down) <= _MOST_DOWN and abs(right) <= _MOST_RIGHT and not rest:
                    return _Position(guide, anchor, down, right)
        return _Position(guide, slot)

    def _access_of_band(self, operand: MapOperand, device: Device, width: int) -> Access:
        strides, size = self._x_y_rest(operand.steps, self._axes), operand.itemsize
        is_read = operand.is_pointer and operand.dtype != ADDRESS
        if is_read and not self._is_stencil and strides[:2] == [size * self._extent_y, size]:
            return Access.aligned("Interleaved", device, width * size, operand.phase, strides[2:])
        return Access.along_axis(operand, self._axes[0], device, width)
