"""Drawing items that a user has not seen (cuda_src/kernels/sampling.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Device
from cuops.dtypes import INT32, INT64
from cuops.kernels.base import Scratch
from cuops.kernels.for_each import ForEachKernel
from cuops.kernels.indexing import divisor
from cuops.kernels.source import Record
from cuops.kernels.view import UNUSED, View


@dataclass(frozen=True)
class Seen:
    """A CSR matrix. Kernels take its starts and items, then for popularity two running sums of that."""

    users: int
    items: int
    entries: int
    by_popularity: bool

    @property
    def slots(self) -> Sequence[bool]:
        return True, True, self.by_popularity, self.by_popularity

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        """Rows of equal length, over items that are equally popular."""
        length = self.entries // self.users
        row = np.arange(length) * (self.items // max(length, 1)) if length else np.zeros(1)
        masses = (View.dense(INT64, count + 1).input(rng, np.arange(count + 1)) for count in (self.items, self.entries))
        return [
            View.dense(INT64, self.users + 1).input(rng, length * np.arange(self.users + 1)),
            View.dense(INT32, self.entries).input(rng, row),
            *(masses if self.by_popularity else (UNUSED, UNUSED)),
        ]


@dataclass(frozen=True)
class SampleProblem:
    """The kernel takes the matrix, the users, the seed and the dense result."""

    seen: Seen
    users: View
    per_user: int


class SampleNegativesKernel(ForEachKernel):
    family, header, slowdown = "sample_negatives", "kernels/sampling.cuh", 32

    def __init__(self, problem: SampleProblem) -> None:
        super().__init__(problem.users.shape[0] * problem.per_user)
        self.problem, self.slots = problem, (*problem.seen.slots, True, False, True)

    def job(self, record: Record, device: Device) -> str:
        seen, users = self.problem.seen, self.problem.users
        record.constants("job.per_user", 8, divisor(self.problem.per_user, 64))
        record.fields(8, "job.", stride=users.stride(0), user_count=seen.users, item_count=seen.items)
        return f"SampleNegatives<{users.by_element(4, device, INT64)}, {str(seen.by_popularity).lower()}>"

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        seen, users = self.problem.seen, self.problem.users
        return [*seen.sample_values(rng), users.ids(rng, seen.users), bytes(8), View.dense(INT64, self.count).output()]
