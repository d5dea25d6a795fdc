"""The multi-margin loss and its gradient (cuda_src/kernels/multi_margin.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops import dtypes
from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import INT64
from cuops.integers import ceil_divide, next_power_of_two
from cuops.kernels.base import Config, Scratch, TuningKey
from cuops.kernels.indexing import index_bytes
from cuops.kernels.reducer import MEAN_OF, merge_launch
from cuops.kernels.rows import RowCut, RowKernel, RowTasks
from cuops.kernels.source import Record
from cuops.kernels.view import UNUSED, View, absent, agree_but_for_rounding

_LOSS_SLOT, _GRADIENT_SLOT, _SLOTS = 5, 6, 8


@dataclass(frozen=True)
class MultiMarginProblem:
    """The kernel takes these four views, the margin, the loss and the dense gradient."""

    x: View  # rows by classes, with contiguous rows
    target: View
    weight: View  # of each class, or one scalar
    upstream: View  # of each row, or one scalar
    power: int
    reduction: str
    has_loss: bool
    has_gradient: bool


class MultiMarginKernel(RowKernel):
    def __init__(self, problem: MultiMarginProblem) -> None:
        self.problem, self.shape = problem, (problem.x.shape[0], problem.x.shape[1])
        self.bytes_moved = problem.x.nbytes * (1 + problem.has_gradient) + problem.target.nbytes
        self.stores_rows = problem.has_gradient
        self._gradient = View.dense(problem.x.dtype, *problem.x.shape)
        self.lead = self._gradient if problem.has_gradient else problem.x
        self._dtype = dtypes.computed(problem.x.dtype)
        self._index_bytes = index_bytes(self.shape[0] * self.shape[1])
        self._has_total = problem.has_loss and problem.reduction != "none"
        self._divisor = self.shape[0] if problem.reduction == "mean" else 1

    def tuning_key(self, device: Device) -> TuningKey:
        size = self.lead.itemsize
        sizes = f"{size}>{size if self.problem.has_gradient else ''}"
        return self.key("multi_margin", "light", sizes, self.layout_class(device))

    def workspace_bytes(self, config: Config, device: Device) -> int:
        tasks = self.tasks(config, device)
        return self._partials_offset(tasks, config) + 2 * self._dtype.itemsize * tasks.count * (tasks.splits > 1)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        tasks = self.tasks(config, device)
        last = self._last_tasks(tasks, config)
        launches = [self._launch(tasks, tasks, config, device)]
        if tasks.splits > 1:
            launches.append(self._launch(last, tasks, config, device))
        if self._has_total:
            record = self._start_record()
            record.real("divisor", self._divisor)
            reducer, counts = MEAN_OF.of(self._dtype).instance(4), (1, last.grid(config["block_size"]).blocks)
            slots = _SLOTS, _LOSS_SLOT
            launches.append(merge_launch(record, reducer, self.lead.dtype, slots, counts, (0, 1), device))
        return launches

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, (rows, classes) = self.problem, self.shape
        loss = View.dense(self.lead.dtype, 1 if self._has_total else rows)
        return [
            problem.x.input(rng),
            problem.target.ids(rng, classes),
            problem.weight.input(rng),
            problem.upstream.input(rng),
            np.ones(1, self._dtype).tobytes(),
            loss.output() if problem.has_loss else UNUSED,
            self._gradient.output() if problem.has_gradient else UNUSED,
        ]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        return agree_but_for_rounding(expected, actual, backend, self.lead.dtype)

    def _last_tasks(self, tasks: RowTasks, config: Config) -> RowTasks:
        """The tasks of the launch that finishes the rows."""
        if tasks.splits == 1:
            return tasks
        return RowTasks(*self.shape, group=min(next_power_of_two(tasks.splits), config["block_size"]))

    def _partials_offset(self, tasks: RowTasks, config: Config) -> int:
        """The blocks' totals come first in the workspace."""
        blocks = self._last_tasks(tasks, config).grid(config["block_size"]).blocks
        return ceil_divide(blocks * self._dtype.itemsize * self._has_total, 16) * 16

    def _start_record(self) -> Record:
        problem = self.problem
        given = (problem.weight.is_array, problem.upstream.is_array)
        return Record(True, True, *given, False, problem.has_loss, problem.has_gradient, True)

    def _launch(self, tasks: RowTasks, first: RowTasks, config: Config, device: Device) -> Launch:
        problem, cut = self.problem, RowCut(self.lead, config["line_width"], device)
        record = self._start_record()
        record.real("gradient_scale", 1 / self._divisor)
        views = {name: getattr(problem, name) for name in ("x", "target", "weight", "upstream")}
        record.fields(8, **{f"{name}_stride": view.stride(0) for name, view in views.items()})
        record.fields(8, partials_offset=self._partials_offset(first, config), partials_per_row=first.splits)
        tasks.add_to(record, self._index_bytes)
        gradient = self._gradient.operand(_GRADIENT_SLOT, cut.access(self._gradient))
        output = "None" if not problem.has_loss else "Total" if self._has_total else "EachRow"
        arguments = (
            problem.x.operand(0, cut.access(problem.x)),
            problem.target.by_element(1, device, INT64),
            problem.weight.by_element(2, device, self._dtype),
            problem.upstream.by_element(3, device, self._dtype),
            gradient if problem.has_gradient else absent(_GRADIENT_SLOT, self.lead.dtype),
            *(f"LossOutput::{output}", problem.power, f"u{8 * self._index_bytes}", tasks is not first, cut.edges),
            *(tasks.group, config["block_size"], config["line_width"], config["unroll"]),
        )
        grid, effort = tasks.grid(config["block_size"]), 2 * self.bytes_moved if tasks is first else 16 * first.count
        return record.instantiate("MultiMargin", arguments, grid, headers=["kernels/multi_margin.cuh"], effort=effort)
