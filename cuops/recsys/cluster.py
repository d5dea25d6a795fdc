"""Work on the rows of a matrix, shared among the workers of a Dask cluster."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuops.backends import get_backend
from cuops.ops.arguments import host_array, is_array
from cuops.ops.foreign import mapped
from cuops.recsys.interactions import Interactions

# A call is given up after this many workers have been lost during it.
_MAX_LOSSES = 5


class Shards:
    """Runs of rows with about equally many entries. Each is sent to a worker once, and stays there with its plans.

    The client keeps the matrix, and sends a shard again if its worker is lost.
    """

    def __init__(self, client: Any, matrix: Interactions) -> None:
        if not all(hasattr(client, method) for method in ("scatter", "submit", "nthreads")):
            raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
        self._client, self._matrix = client, matrix
        client.wait_for_workers(1)
        work = matrix.host.indptr + np.arange(matrix.shape[0] + 1)
        edges = np.searchsorted(work, np.linspace(0, work[-1], len(client.nthreads()) + 1))
        self._rows = [slice(first, end) for first, end in itertools.pairwise(np.unique(edges).tolist())] or [
            slice(0, 0)
        ]
        self._futures: list[Any] = [None] * len(self._rows)

    def map(
        self, function: Callable[..., tuple[Any, ...]], whole: Sequence[Any], by_row: Sequence[Any], *options: Any
    ) -> list[Any]:
        """Call ``function(shard, *whole, *its rows of by_row, *options)`` on each shard's worker and device.

        Its results are arrays or None. The shards' are joined end to end, and returned on the host.
        """
        whole, by_row = ([host_array(array) for array in arrays] for arrays in (whole, by_row))
        losses = 0
        while True:
            try:
                parts = self._attempt(function, whole, by_row, options)
            except Exception as error:
                losses += 1
                if losses > _MAX_LOSSES or not _is_loss(error):
                    raise
            else:
                return [None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True)]

    def _attempt(
        self, function: Callable[..., Any], whole: Sequence[Any], by_row: Sequence[Any], options: Sequence[Any]
    ) -> list[Any]:
        client = self._client
        client.wait_for_workers(1)
        workers = itertools.cycle(sorted(client.nthreads()))
        for index, (rows, worker) in enumerate(zip(self._rows, workers, strict=False)):
            if self._futures[index] is None or self._futures[index].status != "finished":
                shard = Interactions.wrapping(self._matrix.host[rows], self._matrix.gpu)
                (self._futures[index],) = client.scatter([shard], workers=[worker], hash=False)
        shared = client.scatter(list(whole), broadcast=True, hash=False)
        holders = client.who_has(self._futures)
        tasks = []
        for rows, shard in zip(self._rows, self._futures, strict=True):
            where = {"workers": holders.get(shard.key) or None}
            own = client.scatter([array[rows] for array in by_row], hash=False, **where)
            tasks.append(
                client.submit(
                    _on_worker,
                    function,
                    shard,
                    [*shared, *own],
                    options,
                    pure=False,
                    allow_other_workers=bool(where["workers"]),
                    **where,
                )
            )
        results: list[Any] = client.gather(tasks)
        return results


def _is_loss(error: Exception) -> bool:
    """Whether a worker died, and not the function."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"CancelledError", "KilledWorker", "CommClosedError", "ConnectionError", "TimeoutError"})


def _on_worker(function: Callable[..., Any], shard: Interactions, arrays: Sequence[Any], options: Sequence[Any]) -> Any:
    backend = get_backend(shard.device)
    results = function(shard, *(own if shard.gpu is None else backend.to_device(own) for own in arrays), *options)
    return mapped(lambda result: host_array(result) if is_array(result) else result, tuple(results))
