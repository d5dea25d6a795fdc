"""The BPR loss and its gradients (cuda_src/kernels/bpr.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from cuops import dtypes
from cuops.backends import Device, Launch
from cuops.dtypes import INT32, INT64
from cuops.kernels.base import Config, Scratch
from cuops.kernels.factors import FactorKernel, small_factors
from cuops.kernels.sampling import Seen
from cuops.kernels.source import Record
from cuops.kernels.view import UNUSED, View

# What the kernel does with the gradients.
Gradients: TypeAlias = Literal["None", "Written", "Applied"]


@dataclass(frozen=True)
class Drawn:
    """Triples that are drawn from a matrix.

    The kernel takes that matrix, the users and items of its positive pairs, where each user's run of those starts, the
    seed, and an array that holds the first triple's number.
    """

    seen: Seen
    pairs: int
    runs: int | None  # the number of users' runs, if a user is drawn first


@dataclass(frozen=True)
class BprProblem:
    """The tables are dense."""

    user_factors: View
    item_factors: View
    count: int
    triples: tuple[View, ...] | Drawn | None  # three lists of ids, draws, or the tables' own rows
    gradients: Gradients

    @property
    def lists_rows(self) -> bool:
        return self.gradients == "Written" and self.triples is not None


class BprKernel(FactorKernel):
    family, template = "bpr", "Bpr"

    def __init__(self, problem: BprProblem) -> None:
        super().__init__(problem.user_factors, problem.count)
        self.problem, self.bytes_moved = (
            problem,
            self.count * self.row_bytes * (3 if problem.gradients == "None" else 6),
        )

    def variant(self) -> str:
        return self.problem.gradients.lower() + "_drawn" * isinstance(self.problem.triples, Drawn)

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, triples = self.problem, self.problem.triples
        source, slots, choices, strides = "SameRows", [], 0, [0, 0, 0]
        if isinstance(triples, Drawn):
            by_user = triples.runs is not None
            source = f"DrawnTriples<{str(by_user).lower()}, {str(triples.seen.by_popularity).lower()}>"
            slots, choices = [*triples.seen.slots, True, True, by_user, False, True], triples.runs or triples.pairs
        elif triples:
            source = f"GivenTriples<{', '.join(ids.by_element(0, device, INT64) for ids in triples)}>"
            slots, strides = [True] * 3, [ids.stride(0) for ids in triples]
        is_written = problem.gradients == "Written"
        record = Record(True, True, True, False, False, True, *[is_written] * 3, problem.lists_rows, *slots)
        record.fields(8, count=self.count)
        record.fields(8, "from.", user_count=self.table.shape[0], item_count=problem.item_factors.shape[0])
        record.fields(8, "from.", choices=choices)
        record.constants("from.strides", 8, strides)
        arguments = source, f"Gradients::{problem.gradients}", problem.lists_rows, *self.knobs(config, device)
        return [self.launch(record, arguments, self.grid(self.count, config, device), 4 * self.bytes_moved)]

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        problem, dtype = self.problem, self.table.dtype
        gradient = View.dense(dtype, self.count, self.factors).output() if problem.gradients == "Written" else UNUSED
        tables = self.table, problem.item_factors, problem.item_factors
        return [
            *(table.input(rng, small_factors(rng)) for table in tables),
            np.full(1, 0.01, dtypes.computed(dtype)).tobytes(),
            # A rate of 0 does all the work, and leaves the tables as they were for the next candidate.
            bytes(8),
            View.dense(dtype, self.count).output(),
            *[gradient] * 3,
            View.dense(INT64, 3 * self.count).output() if problem.lists_rows else UNUSED,
            *self._sample_triples(rng),
        ]

    def _sample_triples(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        triples, users, items = self.problem.triples, self.table.shape[0], self.problem.item_factors.shape[0]
        if not isinstance(triples, Drawn):
            return [ids.ids(rng, limit) for ids, limit in zip(triples or (), (users, items, items), strict=False)]
        runs = np.linspace(0, triples.pairs, (triples.runs or 1) + 1)
        return [
            *triples.seen.sample_values(rng),
            *(View.dense(INT32, triples.pairs).ids(rng, limit) for limit in (users, items)),
            View.dense(INT64, runs.size).input(rng, runs) if triples.runs else UNUSED,
            bytes(8),
            View.dense(INT64, 1).input(rng, np.zeros(1)),
        ]
