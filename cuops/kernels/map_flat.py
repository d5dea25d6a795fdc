"""The contiguous and strided paths of the map family (cuda_src/kernels/map_flat.cuh and map_rows.cuh)."""

from collections.abc import Sequence

from cuops.backends import Device, Launch
from cuops.integers import ceil_divide, next_power_of_two, power_of_two_within, powers_of_two
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace
from cuops.kernels.indexing import add_indexer, divisor
from cuops.kernels.map import BLOCKS_PER_MULTIPROCESSOR, DEFAULT_BLOCK_SIZE, MapKernel, MapOperand
from cuops.kernels.source import Grid
from cuops.layout import dense_strides

# Of a thread's 255 registers, loaded lines may take half before anything is likely to spill.
_MAX_LOADED_BYTES = 512
# More elements than this in a thread only lengthen the code.
_MAX_THREAD_ELEMENTS = 64
# Heavy functors hide latency behind their own arithmetic, and are long to compile.
_RULE_THREAD_ELEMENTS = {"light": 64, "medium": 32, "heavy": 4}
# A line of 8 stays in registers, even with many operands. A longer one goes through the stack, at up to twice the time.
_CPU_LINE_WIDTH = 8
# But a compiler only makes SIMD of a line whose narrowest elements fill a register.
_CPU_NARROW_LINE_WIDTH = 32
# Threads can share a long row in pieces of this many elements.
_CPU_PIECE_LENGTH = 1 << 14
# A piece that cuts across an operand takes a cache line for each element. This many leave room for a few operands.
_CPU_CUT_LENGTH = 128


class FlatMapKernel(MapKernel):
    """Cuts the elements, in the output's order, into lines."""

    header = "kernels/map_flat.cuh"

    def layout_class(self, device: Device) -> str:
        width = self._rule_width(device)
        accesses = self._accesses(device, width)
        if any(access.how == "Strided" for access in accesses):
            return "strided"
        if crossing := {"Always": "narrow", "Sometimes": "ragged"}.get(self._crossing(device, width)):
            return crossing
        words = (min(width * operand.itemsize, device.word_bytes) for operand in self.problem.operands)
        lines = (line for line in zip(accesses, words, strict=True) if line[0].how in ("Dense", "Forward", "Backward"))
        if any(access.skew or access.modulus < word for access, word in lines):
            return "misaligned"
        return "contiguous" if len(self.problem.shape) == 1 else "broadcast"

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": (1, *powers_of_two(8, 128)), "unroll": (1, 2, 4)}
        widest = device.word_width(min(self._streamed_sizes(), default=1))
        return {"block_size": powers_of_two(64, 512), "line_width": powers_of_two(1, widest), "unroll": (1, 2, 4, 8)}

    def fits(self, config: Config, device: Device) -> bool:
        elements = config["line_width"] * config["unroll"]
        in_registers = elements <= _MAX_THREAD_ELEMENTS and elements * self._loaded_bytes() <= _MAX_LOADED_BYTES
        grid = Grid(self._blocks(config, device)[1], config["block_size"])
        return (device.kind == "cpu" or elements == 1 or in_registers) and grid.fits(device)

    def default_config(self, device: Device) -> Config:
        width = self._rule_width(device)
        if device.kind == "cpu":
            narrowest = min(operand.itemsize for operand in self.problem.operands)
            width = _CPU_LINE_WIDTH * (1 + (narrowest == 4 and len(self.problem.shape) == 1))
            return {"block_size": 1, "line_width": _CPU_NARROW_LINE_WIDTH if narrowest < 4 else width, "unroll": 1}
        functor = self.problem.functor
        # A single function is short enough for two lines, which its cheap cases need to keep memory busy.
        most = max(min(_RULE_THREAD_ELEMENTS[functor.cost] // width, 8), 1 if functor.definition else 2)
        unroll = max(min(next_power_of_two(self._unroll_for_bandwidth(width)), most), 1)
        config: Config = {"block_size": DEFAULT_BLOCK_SIZE, "line_width": width, "unroll": unroll}
        config = self.shrunk_to_fit(config, device)
        wanted = BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors
        floors: Config = {"unroll": 1, "block_size": 128}
        for knob, least in floors.items():
            while config[knob] > least and self._blocks(config, device)[0] < wanted:
                config[knob] //= 2
        return config

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, width, size = self.problem, config["line_width"], self.index_bytes()
        # A single function is short enough to compile twice, for lines and for a tail. One build then serves any size.
        if device.kind == "cpu" and (len(problem.shape) > 1 or problem.functor.definition):
            return [self._along_rows(width, device)]
        body_blocks, grid_size = self._blocks(config, device)
        record = self._start_record()
        record.fields(size, count=problem.count, head=self._head(device, width), body_blocks=body_blocks)
        strides = [operand.steps[::-1] for operand in problem.operands]
        add_indexer(record, "indexer", size, problem.shape[::-1], strides)
        crossing = f"Crossing::{self._crossing(device, width)}"
        return [self._launch(record, "FlatMap", crossing, self._accesses(device, width), config, grid_size)]

    def _along_rows(self, width: int, device: Device, next_axis: int | None = None) -> Launch:
        """A CPU's launch. Its rows follow each other along `next_axis`, if some operand is contiguous along that."""
        problem, size, axes = self.problem, self.index_bytes(), list(range(len(self.problem.shape)))[::-1]
        along = axes[0] if problem.shape[-1] >= _CPU_LINE_WIDTH else max(axes, key=problem.shape.__getitem__)
        outer = sorted((axis for axis in axes if axis != along), key=lambda axis: axis != next_axis)
        length, by_piece = problem.shape[along], next_axis is not None or along != axes[0]
        piece_length, record = _CPU_CUT_LENGTH if by_piece else _CPU_PIECE_LENGTH, self._start_record()
        pieces, rows = ceil_divide(length, piece_length), problem.count // length
        record.fields(size, length=length)
        record.constants("inner", size, divisor(rows if by_piece else pieces, 8 * size))
        record.constants("strides", size, (operand.steps[along] for operand in problem.operands))
        strides = [[operand.steps[axis] for axis in outer] or [0] for operand in problem.operands]
        add_indexer(record, "rows", size, [problem.shape[axis] for axis in outer] or [1], strides)
        width = min(width, power_of_two_within(length)) if length >= _CPU_LINE_WIDTH else 1
        accesses = [Access.along_axis(operand, along, device, width) for operand in problem.operands]
        knobs: Config = {"block_size": 1, "line_width": width, "unroll": 1}
        shaping = f"{str(by_piece).lower()}, {piece_length}"
        return self._launch(record, "RowMap", shaping, accesses, knobs, rows * pieces, "kernels/map_rows.cuh")

    def _rule_width(self, device: Device) -> int:
        if device.kind == "cpu":
            # Tuning keys were made with this.
            row = self.problem.shape[-1] if len(self.problem.shape) > 1 else 0
            return 8 if row % 32 and 8 <= row < 256 else 32
        width, out = self._word_width(device), self.problem.outputs[0]
        if self._is_dense(out) and self.problem.mask is None:
            return width
        # A store that is split up touches every sector several times; single elements do not.
        while width > 1:
            access = self._access(out, device, width)
            if access == Access("Forward", width * out.itemsize) and self.problem.mask is None:
                break
            width //= 2
        return width

    def _is_dense(self, operand: MapOperand) -> bool:
        return operand.strides == dense_strides(self.problem.shape, operand.itemsize)

    def _head(self, device: Device, width: int) -> int:
        """The elements before the first output reaches alignment."""
        out = self.problem.outputs[0]
        if not device.needs_alignment or not self._is_dense(out) or out.phase % out.itemsize:
            return 0
        return min(-out.phase % min(width * out.itemsize, device.word_bytes) // out.itemsize, self.problem.count)

    def _blocks(self, config: Config, device: Device) -> tuple[int, int]:
        """The blocks of the body, and of the whole grid."""
        block_elements = config["block_size"] * config["line_width"] * config["unroll"]
        body_blocks = (self.problem.count - self._head(device, config["line_width"])) // block_elements
        rest = self.problem.count - body_blocks * block_elements
        return body_blocks, body_blocks + ceil_divide(rest, config["block_size"])

    def _crossing(self, device: Device, width: int) -> str:
        row = self.problem.shape[-1]
        if len(self.problem.shape) == 1 or row % width == self._head(device, width) == 0:
            return "Never"
        # A branch pays only if most warps hold no line that crosses.
        is_rare = row > width if device.warp_size == 1 else row >= 2 * device.warp_size * width
        return "Sometimes" if is_rare else "Always"

    def _accesses(self, device: Device, width: int) -> list[Access]:
        return [self._access(operand, device, width) for operand in self.problem.operands]

    def _access(self, operand: MapOperand, device: Device, width: int) -> Access:
        head, size = self._head(device, width), operand.itemsize
        if self._is_dense(operand):
            return Access.aligned("Dense", device, width * size, operand.phase + head * size, ())
        strides = operand.steps
        # Lines that cross rows may start at any element of one.
        starts = strides[:-1] if self._crossing(device, width) == "Never" else strides
        return Access.along_row(operand, device, width, head, starts)


class ContiguousMapKernel(FlatMapKernel):
    """One axis: no index is ever divided."""

    path = "contiguous"


class StridedMapKernel(FlatMapKernel):
    """Several axes: strided and broadcast operands are indexed once for each line."""

    path = "strided"
