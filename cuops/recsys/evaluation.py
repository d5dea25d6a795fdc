"""Ranking metrics on held-out interactions."""

import warnings
from collections.abc import Iterable

import numpy as np
import scipy.sparse

from cuops.backends import HostArray, SparseMatrix
from cuops.integers import ceil_divide
from cuops.recsys.alignment import entry_numbers
from cuops.recsys.cluster import DaskClient
from cuops.recsys.fitted import Fitted
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.model import Model
from cuops.runtime import options
from cuops.runtime.arguments import host_array

# Bounds the host's memory for the ranked lists.
_RESULTS_AT_A_TIME = 1 << 22
_METRICS = ("recall", "ndcg", "precision", "map")


def evaluate(
    model: Model, train: Matrix, test: Matrix, k: int | Iterable[int] = 20, *, client: DaskClient = None
) -> dict[str, float]:
    """Return "recall", "ndcg", "precision" and "map" at `k`, as means over the users with a positive in `test`.

    All items are ranked, except the user's in `train`. Recall is hits over the user's test items, and
    precision hits over `k`. NDCG has binary gains. Its ideal list, and the divisor of average precision,
    is ``min(k, test items)`` long. A list for `k` gives keys such as "recall@10". An item that the model does not know
    is a miss. Such a user is left out, and so is a pair that is also in `train`, each with a warning.
    With `client`, a Dask client, its workers rank the items.
    """
    cutoffs = _cutoffs(k)
    train = model.aligned(train)
    positives, counts = _positives(as_interactions(test), train, model.fitted)
    users, ranked = np.flatnonzero(counts), min(max(cutoffs.values()), train.shape[1])
    sums = np.zeros((len(cutoffs), len(_METRICS)))
    for rows in np.array_split(users, ceil_divide(users.size * ranked, _RESULTS_AT_A_TIME)):
        ids = host_array(model.best_for(rows, ranked, train, client)[0])
        hits = (positives[rows[:, None], np.maximum(ids, 0)].toarray() > 0) & (ids >= 0)
        sums += [_metric_sums(hits[:, :cutoff], counts[rows], cutoff) for cutoff in cutoffs.values()]
    names = (metric + suffix for suffix in cutoffs for metric in _METRICS)
    return dict(zip(names, (sums / users.size).ravel().tolist(), strict=True))


def _cutoffs(k: int | Iterable[int]) -> dict[str, int]:
    """Return each cutoff by the suffix that it adds to the metrics' names."""
    if isinstance(k, str) or not np.iterable(k):
        return {"": options.at_least(k, 1, "evaluate: k")}
    if not (cutoffs := [options.at_least(cutoff, 1, "evaluate: k") for cutoff in k]):
        raise ValueError("evaluate: k is an empty list")
    return {f"@{cutoff}": cutoff for cutoff in cutoffs}


def _positives(test: Interactions, train: Interactions, fitted: Fitted) -> tuple[SparseMatrix, HostArray]:
    """Return the test pairs that can be hits, as CSR, and each user's count of positives, unknown items included."""
    users, items = (entry_numbers(test, fitted, axis, are_known=False) for axis in (0, 1))
    is_positive, is_new = test.host.data > 0, users < 0
    if not is_positive.any():
        raise ValueError("evaluate: test holds no positive value")
    if test.times is not None:
        # A split by time keeps the ids of users who came later.
        is_new |= np.diff(fitted.seen.host.indptr)[users] == 0
    new, is_counted = np.unique(test.entry_rows()[is_positive & is_new]).size, is_positive & ~is_new
    if not is_counted.any():
        raise ValueError(f"evaluate: all {new} users in test are new to the model")
    is_known = is_counted & (items >= 0)
    is_in_train = np.zeros(test.nnz, bool)
    if is_known.any():
        is_in_train[is_known] = np.ravel(train.host[users[is_known], items[is_known]]) != 0
    is_counted, is_known, repeated = is_counted & ~is_in_train, is_known & ~is_in_train, int(is_in_train.sum())
    if not is_counted.any():
        raise ValueError(f"evaluate: all {repeated} test pairs of known users are also in train, so none can be a hit")
    if repeated:
        warnings.warn(
            f"evaluate: left out {repeated} test pair{'s that are' if repeated > 1 else ' that is'} also in train, "
            "whose items are never ranked",
            stacklevel=3,
        )
    if new:
        warnings.warn(f"evaluate: left out {new} new user{'s' * (new > 1)}, whom the model has not seen", stacklevel=3)
    matrix = scipy.sparse.csr_matrix((is_known[is_known], (users[is_known], items[is_known])), fitted.seen.shape)
    return matrix, np.bincount(users[is_counted], minlength=fitted.users.count)


def _metric_sums(hits: HostArray, counts: HostArray, k: int) -> list[float]:
    """Each metric, summed over ranked lists, given the number of positives for each."""
    ranks, ideal = np.arange(1, hits.shape[1] + 1), np.minimum(counts, min(k, int(counts.max())))
    gains = 1 / np.log2(np.arange(2, max(hits.shape[1], ideal.max()) + 2))
    each = (
        hits.sum(1) / counts,
        hits @ gains[: hits.shape[1]] / np.cumsum(gains)[ideal - 1],
        hits.sum(1) / k,
        (hits * np.cumsum(hits, 1) / ranks).sum(1) / ideal,
    )
    return [float(metric.sum()) for metric in each]
