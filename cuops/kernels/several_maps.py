"""A large map and any small ones in one launch (cuda_src/kernels/several_maps.cuh)."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cuops.backends import Device, Launch
from cuops.integers import ceil_divide
from cuops.kernels.access import Access
from cuops.kernels.base import Config, ConfigSpace, Kernel, Scratch, TuningKey
from cuops.kernels.indexing import index_bytes
from cuops.kernels.map import MapKernel, MapOperand, MapProblem, span_of
from cuops.kernels.source import RECORD_BYTES, SLOT_BYTES, Grid, Record, map_record_bytes
from cuops.layout import Shape

# A CPU's block finds its box and its operands once for this many elements.
_CPU_RUN = 1024
# Along a shorter axis that would take longer than the elements, so a CPU walks along the longest instead.
_CPU_LEAST_RUN = 16
# Single elements take a CPU about this many times as long as a copy does.
_CPU_SLOWDOWN = 4


@dataclass(frozen=True)
class SeveralMapsProblem:
    """Each operand of a box has its slot in `array`, and its `offset` from the address there. Numbers come last."""

    main: MapKernel
    boxes: tuple[MapProblem, ...]

    @functools.cached_property
    def slots(self) -> list[list[MapOperand]]:
        """For each slot, the operands that use it."""
        operands = sorted((o for box in self.boxes for o in box.operands), key=lambda operand: operand.array or 0)
        return [list(users) for _, users in itertools.groupby(operands, key=lambda operand: operand.array)]

    @functools.cached_property
    def rank(self) -> int:
        return max(len(box.shape) for box in self.boxes)

    @functools.cached_property
    def index_bytes(self) -> int:
        """No block has less than an element, so the count of those bounds the grid."""
        spans = (max(-span.start, span.stop) for span in map(span_of, self.slots))
        return index_bytes(*spans, sum(one.count for one in (self.main.problem, *self.boxes)))

    @property
    def fits_record(self) -> bool:
        # A device may turn a box's axes by its shape, so boxes of other shapes may not share a view.
        views = {(o.array, o.strides, _cpu_axes(box.shape)) for box in self.boxes for o in box.operands}
        words = sum(3 + self.rank + 2 * len(box.operands) for box in self.boxes) + (1 + self.rank) * len(views) + 2
        main = self.main.problem
        table = SLOT_BYTES * len(self.slots) + self.index_bytes * words
        return map_record_bytes(len(main.operands), len(main.shape), self.main.index_bytes()) + table <= RECORD_BYTES


class SeveralMapsKernel(Kernel):
    """Its configs are the main map's, as the boxes take little of the time."""

    def __init__(self, problem: SeveralMapsProblem) -> None:
        self.problem, self._main = problem, problem.main
        self._kinds = list(dict.fromkeys(box.functor for box in problem.boxes))
        self.shape, self.generated_source = problem.main.shape, problem.main.generated_source
        # What a box reads of the main map's arrays lies beside what that reads, so only its results count.
        self._box_bytes = 2 * sum(out.nbytes for box in problem.boxes for out in box.outputs)
        self.bytes_moved = problem.main.bytes_moved + self._box_bytes

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._main!r}, boxes={len(self.problem.boxes)})"

    def tuning_key(self, device: Device) -> TuningKey:
        return self._main.tuning_key(device)

    def config_space(self, device: Device) -> ConfigSpace:
        return self._main.config_space(device)

    def fits(self, config: Config, device: Device) -> bool:
        return self._main.fits(config, device)

    def default_config(self, device: Device) -> Config:
        return self._main.default_config(device)

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        outputs = {out.array for box in self.problem.boxes for out in box.outputs}
        by_address, values = any(box.reads_by_address for box in self.problem.boxes), []
        for users in self.problem.slots:
            whole = replace(users[0], phase=users[0].phase - users[0].offset)
            # Any of its users may read by address, and so a whole slot past its own elements.
            span = range(span_of(users).start, span_of(users).stop + SLOT_BYTES)
            values.append(whole.sample(rng, span, is_input=whole.array not in outputs, by_address=by_address))
        return [*values, *self._main.sample_values(rng)]

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, size, run = self.problem, self.problem.index_bytes, _CPU_RUN if device.kind == "cpu" else 1
        (main,) = self._main.launches(config, device)
        table, record = self._table(main, run, device), Record(*(users[0].is_pointer for users in problem.slots))
        record.embed("main", main)
        record.fields(size, main_blocks=main.grid_size)
        for member, rows in table.items():
            record.constants(member, size, itertools.chain.from_iterable(rows))
        arrays = sum(users[0].is_array for users in problem.slots)
        most = max(len(box.operands) for box in problem.boxes)
        counts = ", ".join(map(str, (problem.rank, run, most, arrays, len(problem.slots), *map(len, table.values()))))
        kinds = "".join(f",\n  {self._operation(kind, device)}" for kind in range(len(self._kinds)))
        headers = dict.fromkeys(["kernels/several_maps.cuh", *(name for kind in self._kinds for name in kind.headers)])
        definitions = "".join(kind.definition for kind in self._kinds if kind != self._main.problem.functor)
        definitions += f"using Kernel = SeveralMaps<Embedded, u{8 * size}, {counts}{kinds}>;"
        grid, effort = Grid(table["boxes"][-1][0], main.block_size), main.effort + _CPU_SLOWDOWN * self._box_bytes
        return [record.launch(f"{main.entry}_and_boxes", definitions, grid, headers=list(headers), effort=effort)]

    def _table(self, main: Launch, run: int, device: Device) -> dict[str, list[tuple[int, ...]]]:
        """Return the words of each of the kernel's `Box`, `Entry` and `View` records."""
        boxes, entries, views = list[tuple[int, ...]](), list[tuple[int, ...]](), dict[tuple[int, ...], int]()
        end = main.grid_size
        for box in self.problem.boxes:
            axes = _cpu_axes(box.shape) if device.kind == "cpu" else range(len(box.shape))[::-1]
            padding = self.problem.rank - len(axes)
            extents = [*(box.shape[axis] for axis in axes), *[1] * padding]
            end += ceil_divide(ceil_divide(extents[0], run) * math.prod(extents[1:]), main.block_size)
            boxes.append((end, self._kinds.index(box.functor), len(entries), *extents))
            for operand in box.operands:
                view = (operand.array or 0, *(operand.steps[axis] for axis in axes), *[0] * padding)
                entries.append((operand.offset, views.setdefault(view, len(views))))
        return {"boxes": boxes, "entries": entries, "views": list(views)}

    def _operation(self, kind: int, device: Device) -> str:
        boxes, types = [box for box in self.problem.boxes if box.functor == self._kinds[kind]], list[str]()
        for slot, users in enumerate(zip(*(box.operands for box in boxes), strict=True)):
            if not (arrays := [operand for operand in users if operand.is_array]):
                types.append(users[0].spelled(slot, Access("Value")))
                continue
            moves = [move for operand in arrays for move in (operand.phase, *operand.steps)]
            spelled = arrays[0].spelled(slot, Access.aligned("Strided", device, arrays[0].itemsize, 0, moves))
            types.append(spelled if len(arrays) == len(users) else f"OrValue<{spelled}>")
        inputs, outputs = types[: len(boxes[0].inputs)], types[len(boxes[0].inputs) :]
        return f"Map<{self._kinds[kind].name}, List<{', '.join(inputs)}>, List<{', '.join(outputs)}>>"


def _cpu_axes(shape: Shape) -> tuple[int, ...]:
    """The axes, with the one that a block walks along first."""
    axes = range(len(shape))[::-1]
    return tuple(axes if shape[-1] >= _CPU_LEAST_RUN else sorted(axes, key=lambda axis: -shape[axis]))
