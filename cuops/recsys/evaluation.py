"""Ranking metrics on held-out interactions."""

from typing import Any

import numpy as np

from cuops.recsys.ids import HostArray
from cuops.recsys.model import Model
from cuops.runtime import options
from cuops.runtime.arguments import host_array

# Bounds the host's memory for the ranked lists.
_PLACES_AT_A_TIME = 1 << 22
_METRICS = ("recall", "ndcg", "precision", "map")


def evaluate(model: Model, train: Any, test: Any, k: int = 20, *, client: Any = None) -> dict[str, float]:
    """Return "recall", "ndcg", "precision" and "map" at `k`, as means over the users with a positive in `test`.

    All items are ranked, except the user's in `train`. Recall is hits over the user's test items, and
    precision hits over `k`. NDCG has binary gains. Its ideal list, and the divisor of average precision,
    is ``min(k, test items)`` long. With `client`, a Dask client, its workers rank the items.
    """
    k = options.at_least(k, 1, "evaluate: k")
    train, test = model.aligned(train), model.aligned(test)
    test = test.subset(test.host.data > 0)
    users = np.flatnonzero(np.diff(test.host.indptr))
    if not users.size:
        raise ValueError("evaluate: test holds no positive value")
    ranked = min(k, test.shape[1])
    parts = np.array_split(users, -(-users.size * ranked // _PLACES_AT_A_TIME))
    sums = sum(
        metric_sums(host_array(model.best_for(rows, ranked, train, client)[0]), test.host[rows], k) for rows in parts
    )
    return dict(zip(_METRICS, np.divide(sums, users.size).tolist(), strict=True))


def metric_sums(ids: HostArray, positives: Any, k: int) -> HostArray:
    """Each metric, summed over ranked lists, given a CSR row of positives for each."""
    rows, places = np.arange(len(ids))[:, None], np.arange(1, ids.shape[1] + 1)
    hits = (positives[rows, np.maximum(ids, 0)].toarray() > 0) & (ids >= 0)
    counts, gains = np.diff(positives.indptr), 1 / np.log2(places + 1)
    ideal = np.minimum(counts, ids.shape[1])
    each = (
        hits.sum(1) / counts,
        hits @ gains / np.cumsum(gains)[ideal - 1],
        hits.sum(1) / k,
        (hits * np.cumsum(hits, 1) / places).sum(1) / ideal,
    )
    return np.array([own.sum() for own in each])
