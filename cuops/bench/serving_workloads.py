"""Requests to a fitted model, beside `implicit`."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from cuops import recsys
from cuops.backends import HostArray
from cuops.bench.recsys_tasks import FACTORS, K, MatrixInputs, Timed, assert_best, model_of_implicit, task
from cuops.bench.workload import Workload
from cuops.recsys.fitted import Fitted

# One timing takes so many requests, each for another user.
_REQUESTS = 50
_BATCH = 256
# Gowalla's catalogue, so many times over, has a million items.
_TIMES_FOR_MILLION = 25


@dataclasses.dataclass(frozen=True)
class _Requests:
    batch: int = 1
    has_stock: bool = False  # whether half of the items, in no order, are allowed
    times_the_items: int = 1

    def ours(self, inputs: MatrixInputs) -> Timed:
        model, (items, seen), stock = recsys.ALS(factors=FACTORS), self._catalogue(inputs), self._stock(inputs)
        matrix = recsys.Interactions.wrapping(seen, inputs.backend.gpu)
        model._fitted = Fitted(inputs.users, inputs.backend.to_device(items), matrix, {})
        users = self._users(inputs)
        return lambda: [model.recommend(ids, K, items=stock) for ids in users][-1][1]

    def of_implicit(self, inputs: MatrixInputs) -> Timed:
        model, (items, seen), stock = model_of_implicit(inputs), self._catalogue(inputs), self._stock(inputs)
        model.item_factors = items
        # It is given each user's row, which a service would have to look up.
        requests = [(ids, seen[ids]) for ids in self._users(inputs)]
        return lambda: [model.recommend(*request, N=K, items=stock) for request in requests][-1][1]

    def check(self, inputs: MatrixInputs, scores: HostArray) -> None:
        (items, seen), user, stock = self._catalogue(inputs), np.ravel(self._users(inputs)[-1])[-1], self._stock(inputs)
        exact = (items @ inputs.hosts[0][user]).astype(np.float64)
        exact[seen[user].indices] = -np.inf
        assert_best(scores.reshape(-1, K)[-1], exact if stock is None else exact[stock])

    def _users(self, inputs: MatrixInputs) -> list[HostArray | int]:
        count = len(inputs.users)
        return [np.arange(min(self.batch, count))] if self.batch > 1 else [*range(min(_REQUESTS, count))]

    def _stock(self, inputs: MatrixInputs) -> HostArray | None:
        count = len(inputs.items)
        return np.random.default_rng(0).permutation(count)[: count // 2] if self.has_stock else None

    def _catalogue(self, inputs: MatrixInputs) -> tuple[HostArray, scipy.sparse.csr_matrix]:
        host, count = inputs.host, self.times_the_items * len(inputs.items)
        items = np.random.default_rng(1).standard_normal((count, FACTORS), np.float32)
        return items, scipy.sparse.csr_matrix((host.data, host.indices, host.indptr), (host.shape[0], count))


def workloads() -> Iterator[Workload]:
    for layout, requests in {
        f"{_REQUESTS}-requests": _Requests(),
        f"{_REQUESTS}-requests-in-stock": _Requests(has_stock=True),
        f"batch-of-{_BATCH}": _Requests(_BATCH),
        "batch-at-a-million-items": _Requests(_BATCH, times_the_items=_TIMES_FOR_MILLION),
    }.items():
        yield task("serve", layout, requests.check, requests.ours, {"implicit": requests.of_implicit})
