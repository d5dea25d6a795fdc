"""Adding any map's values to an array, by sorted indices (cuda_src/kernels/scatter.cuh)."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops import dtypes
from cuops.backends import Device, Launch
from cuops.dtypes import INT64, DType
from cuops.integers import powers_of_two
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import add_axes, index_bytes
from cuops.kernels.map import DEFAULT_BLOCK_SIZE, MapOperand, MapProblem
from cuops.kernels.rows import length_class
from cuops.kernels.segments import Segments
from cuops.kernels.source import Record
from cuops.kernels.view import UNUSED, View, absent

# Eight AVX registers.
_CPU_LINE_BYTES = 256


@dataclass(frozen=True)
class ScatterProblem:
    """The kernel takes the inputs of `elements`, its output, and the sorted entries' positions, starts and rows."""

    # Over the axes of a row and then those of the indices, each coalesced. Its one output is the target's first row.
    elements: MapProblem
    kept_rank: int
    rows: int
    row_stride: int
    word: DType  # of the positions, starts and rows
    # Whether there is a segment for each row. Otherwise there is one for each entry, which names its row.
    is_by_row: bool


class ScatterKernel(Kernel):
    def __init__(self, problem: ScatterProblem) -> None:
        self.problem, elements = problem, problem.elements
        self._kept, self._reduced = elements.shape[: problem.kept_rank], elements.shape[problem.kept_rank :]
        (self._out,), entries = elements.outputs, math.prod(self._reduced)
        self._dtype = dtypes.computed(self._out.dtype)
        count = problem.rows if problem.is_by_row else entries
        starts = View.dense(problem.word, count + problem.is_by_row)
        self._segments = Segments(entries, count, starts, math.prod(self._kept), entries)
        self._index_bytes = index_bytes(elements.count, elements.farthest_byte)
        self.shape, self.generated_source = (entries, self._segments.columns), elements.functor.definition
        updated_bytes = 2 * min(problem.rows, entries) * self._segments.columns * self._out.itemsize
        self.bytes_moved = elements.bytes_moved + updated_bytes + entries * problem.word.itemsize

    def tuning_key(self, device: Device) -> TuningKey:
        elements, layout = self.problem.elements, f"{length_class(self._kept[-1])}_{self._segments.layout_class}"
        return self.key("scatter", elements.functor.cost, elements.item_sizes, layout)

    def config_space(self, device: Device) -> ConfigSpace:
        blocks = (1,) if device.kind == "cpu" else powers_of_two(64, 512)
        return {"block_size": blocks, "line_width": powers_of_two(1, self._widest(device)), "unroll": (1, 2, 4, 8)}

    def fits(self, config: Config, device: Device) -> bool:
        return self._kept[-1] % config["line_width"] == 0 and self._segments.grid(config).fits(device)

    def default_config(self, device: Device) -> Config:
        width = math.gcd(self._widest(device), self._kept[-1])
        return {"block_size": min(DEFAULT_BLOCK_SIZE, device.max_block_size), "line_width": width, "unroll": 4}

    def workspace_bytes(self, config: Config, device: Device) -> int:
        return self._segments.workspace_elements(config) * self._dtype.itemsize

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, segments, out = self.problem, self._segments, self._out
        strides = (problem.row_stride, *out.steps[: problem.kept_rank])
        each = View.dense(problem.word, segments.entries)
        ids = np.sort(rng.integers(0, problem.rows, segments.entries))
        starts = np.searchsorted(ids, np.arange(problem.rows + 1) if problem.is_by_row else ids, "left")
        if not problem.is_by_row:
            starts = np.where(starts == np.arange(len(ids)), starts, np.searchsorted(ids, ids, "right"))
        return [
            *problem.elements.sample_values(rng)[:-1],
            View(out.dtype, (problem.rows, *self._kept), strides, out.phase).output(),
            each.input(rng, rng.permutation(segments.entries)),
            segments.starts.input(rng, starts),
            UNUSED if problem.is_by_row else each.input(rng, ids),
        ]

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, elements, size, rank = self.problem, self.problem.elements, self._index_bytes, self.problem.kept_rank
        *inputs, out = (
            operand.spelled(slot, self._access(operand, device, config["line_width"]))
            for slot, operand in enumerate(elements.operands)
        )
        count, word = len(inputs), View.dense(problem.word, 2)
        summed = absent(count, self._dtype)
        lists = [word.by_element(count + n, device, INT64) for n in (1, 2, 3)]
        arguments = (
            f"Map<{elements.functor.name}, List<{', '.join(inputs)}>, List<{summed}>>",
            *(out, *lists[:2], absent(count + 3, problem.word) if problem.is_by_row else lists[2]),
            *(f"u{8 * size}", rank, len(self._reduced), config["line_width"]),
        )

        def add_constants(record: Record) -> None:
            strides = [*(operand.steps for operand in elements.operands), *[(0,) * len(elements.shape)] * 3]
            record.fields(8, row_stride=problem.row_stride, rows=problem.rows)
            add_axes(record, size, elements.shape, rank, strides, (0,) * len(self._reduced))

        return self._segments.launches(
            f"ScatterSum<{', '.join(map(str, arguments))}>",
            [*(operand.is_pointer for operand in elements.operands), True, True, not problem.is_by_row, True],
            add_constants,
            config,
            headers=("kernels/scatter.cuh", *elements.functor.headers),
            definitions=elements.functor.definition,
            effort=max(self.bytes_moved, 32 * self._segments.entries),
        )

    def _widest(self, device: Device) -> int:
        return max((_CPU_LINE_BYTES if device.kind == "cpu" else device.word_bytes) // self._out.itemsize, 1)

    def _access(self, operand: MapOperand, device: Device, width: int) -> Access:
        if operand is self._out and operand.strides:
            # Each row has its own elements, even if it has just one.
            row_stride = self.problem.row_stride or operand.itemsize
            operand = dataclasses.replace(operand, strides=(*operand.strides, row_stride))
        return Access.along_axis(operand, self.problem.kept_rank - 1, device, width)
