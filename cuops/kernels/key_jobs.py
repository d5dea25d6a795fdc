"""Into keys before a sort, and out of them afterwards (cuda_src/kernels/key_jobs.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cuops import dtypes
from cuops.backends import Device
from cuops.dtypes import C_NAMES, INT64, DType
from cuops.kernels.base import Scratch
from cuops.kernels.for_each import ForEachKernel
from cuops.kernels.indexing import divisor
from cuops.kernels.select import SelectProblem, keys_view, word_bytes
from cuops.kernels.source import Record
from cuops.kernels.view import UNUSED, View

Emitted: TypeAlias = Literal["Values", "Probabilities", "Numbers"]


@dataclass(frozen=True)
class EmitProblem:
    """It turns the keys that were selected into dense values and positions."""

    selected: SelectProblem
    what: Emitted
    dtype: DType


class EmitKernel(ForEachKernel):
    family, header, item_bytes = "emit", "kernels/key_jobs.cuh", 24

    def __init__(self, problem: EmitProblem) -> None:
        super().__init__(problem.selected.x.shape[0] * problem.selected.k)
        self.problem, self.slots = problem, (True, True, problem.what == "Probabilities", True, True)

    def job(self, record: Record, device: Device) -> str:
        problem, selected = self.problem, self.problem.selected
        record.constants("job.k", 8, divisor(selected.k, 64))
        record.fields(8, "job.", stride=selected.x.stride(0))
        x = selected.x.by_element(0, device)
        return f"EmitSelected<{x}, {C_NAMES[problem.dtype]}, u{8 * selected.word}, Emitted::{problem.what}>"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, selected = self.problem, self.problem.selected
        rows, length = selected.x.shape
        return [
            selected.x.input(rng),
            keys_view(selected.word, self.count).input(rng, ~rng.integers(0, length, 65_538)),
            View.dense(dtypes.computed(problem.dtype), rows, 2).input(rng) if self.slots[2] else UNUSED,
            *(View.dense(dtype, self.count).output() for dtype in (problem.dtype, INT64)),
        ]


@dataclass(frozen=True)
class ReorderProblem:
    """Dense rows of keys of two 64-bit words, and for each a 64-bit position in its row."""

    rows: int
    k: int


class ReorderKernel(ForEachKernel):
    family, header, item_bytes, slots = "reorder", "kernels/key_jobs.cuh", 40, (True,) * 3

    def __init__(self, problem: ReorderProblem) -> None:
        super().__init__(problem.rows * problem.k)
        self.problem = problem

    def job(self, record: Record, device: Device) -> str:
        record.constants("job.k", 8, divisor(self.problem.k, 64))
        return "ReorderKeys"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        keys = keys_view(8, self.count)
        return [keys.input(rng), View.dense(INT64, self.count).ids(rng, self.problem.k), keys.output()]


@dataclass(frozen=True)
class IdsProblem:
    ids: View  # one-dimensional
    limit: int
    second: int = 0  # where ids number the rows of two tables, the first id of the second

    @property
    def word(self) -> int:
        return word_bytes(max(self.ids.shape[0], self.limit))

    def words(self, count: int) -> View:
        return View.dense(np.dtype(f"u{self.word}"), count)

    def samples(self, rng: np.random.Generator) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
        return rng.integers(0, max(min(self.limit, np.iinfo(self.ids.dtype).max), 1), self.ids.shape[0])


class _IdsKernel(ForEachKernel):
    header = "kernels/key_jobs.cuh"
    # Whether there is an item for each id from 0 to the limit, and not for each that was given.
    covers_range = False

    def __init__(self, problem: IdsProblem) -> None:
        super().__init__(problem.limit + 1 if self.covers_range else problem.ids.shape[0])
        self.problem = problem


class KeysOfIdsKernel(_IdsKernel):
    """It writes a key for each id."""

    family, slots = "keys_of_ids", (True, True)

    def job(self, record: Record, device: Device) -> str:
        ids = self.problem.ids
        record.fields(8, "job.", stride=ids.stride(0), limit=self.problem.limit)
        return f"KeysOfIds<{ids.by_element(0, device, INT64)}, u{8 * self.problem.word}>"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem = self.problem
        return [problem.ids.input(rng, problem.samples(rng)), problem.words(self.count).output()]


class RunsOfIdsKernel(_IdsKernel):
    """It writes where each id from 0 to the limit starts among the sorted keys."""

    family, slowdown, covers_range = "runs_of_ids", 16, True
    slots: Sequence[bool] = (True,) * 2

    def job(self, record: Record, device: Device) -> str:
        record.fields(8, "job.", count=self.problem.ids.shape[0])
        return f"RunsOfIds<u{8 * self.problem.word}>"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem = self.problem
        keys = problem.words(problem.ids.shape[0]).input(rng, np.sort(problem.samples(rng)))
        return [keys, *[problem.words(self.count).output()] * (len(self.slots) - 1)]


class SegmentsOfIdsKernel(RunsOfIdsKernel):
    """It writes the start and the row of each sorted key's segment."""

    family, slots, slowdown, covers_range = "segments_of_ids", (True,) * 3, 4, False

    def job(self, record: Record, device: Device) -> str:
        record.fields(8, "job.", count=self.count, second=self.problem.second)
        return f"SegmentsOfIds<u{8 * self.problem.word}>"
