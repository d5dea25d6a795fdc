"""Work on the rows of a matrix, shared among the workers of a Dask cluster.

Data travels as the arguments of tasks, and is never scattered: Dask can run a task again when a worker
dies, but scattered data is lost with it, and a scatter to a dying worker can hang.
"""

import importlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cuops.backends import Array, HostArray, SparseMatrix, get_backend
from cuops.recsys.interactions import Interactions
from cuops.runtime.arguments import host_array

# Dask is optional, so its classes are not imported.
DaskClient: TypeAlias = Any
DaskFuture: TypeAlias = Any


class Shards:
    """Runs of rows with about equally many entries. Each is sent to a worker once, and stays there with its plans."""

    def __init__(self, client: DaskClient, matrix: Interactions) -> None:
        if not all(hasattr(client, method) for method in ("submit", "nthreads", "who_has")):
            raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
        self._client = client
        client.wait_for_workers(1)
        workers = sorted(client.nthreads()) or [None]
        work = matrix.host.indptr + np.arange(matrix.shape[0] + 1)
        edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], len(workers) + 1))).tolist()
        self._rows = [slice(first, end) for first, end in itertools.pairwise(edges)] or [slice(0, 0)]
        self._homes = [worker and [worker] for worker in workers]
        self._shards = [
            self._submit(home, _shard_of, matrix.host[rows], matrix.device)
            for rows, home in zip(self._rows, self._homes, strict=False)
        ]
        # Were a second task queued behind one of these, an idle worker might take the shard.
        for shard in self._shards:
            shard.exception()

    def map(
        self, function: Callable[..., Sequence[Array | None]], whole: Array, by_row: Array, *options: object
    ) -> list[Array]:
        """Call ``function(shard, whole, its rows of by_row, *options)`` on each shard's worker and device.

        Its results are arrays or None. The shards' are joined end to end, and returned on the host.
        """
        # Sent once; the workers then fetch it from each other.
        shared, by_row = self._submit(None, np.asarray, host_array(whole)), host_array(by_row)
        holders = self._client.who_has(self._shards)
        tasks = [
            self._submit(holders.get(shard.key) or home, _on_worker, function, shard, shared, by_row[rows], options)
            for rows, home, shard in zip(self._rows, self._homes, self._shards, strict=False)
        ]
        parts = self._client.gather(tasks)
        return [None if pieces[0] is None else np.concatenate(pieces) for pieces in zip(*parts, strict=True)]

    def _submit(self, workers: Sequence[str] | None, function: Callable[..., object], *arguments: object) -> DaskFuture:
        """Run the function on one of `workers`, unless they are gone."""
        placing = {"workers": list(workers), "allow_other_workers": True} if workers else {}
        with importlib.import_module("dask").config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._client.submit(function, *arguments, pure=False, **placing)


def _shard_of(rows: SparseMatrix, device: str) -> Interactions:
    return Interactions.wrapping(rows, get_backend(device).gpu)


def _on_worker(
    function: Callable[..., Sequence[Array | None]],
    shard: Interactions,
    whole: Array,
    by_row: Array,
    options: Sequence[object],
) -> list[HostArray | None]:
    arrays = (array if shard.gpu is None else shard.backend.to_device(array) for array in (whole, by_row))
    return [None if result is None else host_array(result) for result in function(shard, *arrays, *options)]
