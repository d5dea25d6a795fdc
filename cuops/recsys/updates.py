"""Adding interactions to fitted ALS factors."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from cuops.backends import Array, HostArray, SparseMatrix
from cuops.recsys.fitted import Fitted
from cuops.recsys.ids import Numbering, as_ids, numbered
from cuops.recsys.interactions import Interactions
from cuops.recsys.weighting import Weighting
from cuops.runtime.arguments import host_array

# Users and items depend on each other, so they take turns. With the users last, their factors are exact.
_AXES_IN_TURN = (0, 1, 0, 1, 0)


def updated(
    fitted: Fitted, more: Interactions, solve: Callable[[Interactions, Array], Array]
) -> tuple[Array, Array, Interactions]:
    """Return the new tables and interactions. `solve` gives the factors of some rows, from the other side's."""
    old, backend = fitted.seen, fitted.seen.backend
    users, old_users, more_users = _joined(fitted.users, more.user_ids, more.shape[0])
    items, old_items, more_items = _joined(fitted.items, more.item_ids, more.shape[1])
    named = more_users[more.entry_rows()], more_items[more.host.indices]
    rows, columns = np.append(old_users[old.entry_rows()], named[0]), np.append(old_items[old.host.indices], named[1])
    shape, counts = (users.count, items.count), None
    if weighting := old.weighting:
        statistics = np.zeros(items.count)
        statistics[old_items] = weighting.column_statistics
        matrix, weighting, counts = _weighted_sum(old, more, rows, columns, shape, weighting.with_columns(statistics))
    else:
        values = np.append(old.host.data, more.host.data)
        matrix = Interactions(scipy.sparse.coo_matrix((values, (rows, columns)), shape)).host

    tables, sides = [], []
    for table, side, numbers in ((fitted.user_factors, users, old_users), (fitted.item_factors, items, old_items)):
        tables.append(np.zeros((side.count, table.shape[1]), table.dtype))
        tables[-1][numbers] = host_array(table)
    for side, by_rows, touched in zip((users, items), (matrix, matrix.T.tocsr()), map(np.unique, named), strict=True):
        ids = None if side.ids is None else side.ids[touched]
        sides.append((touched, Interactions.wrapping(by_rows[touched], old.gpu, ids)))
    for axis in _AXES_IN_TURN:
        touched, interactions = sides[axis]
        tables[axis][touched] = host_array(solve(interactions, backend.to_device(tables[1 - axis])))
    seen = Interactions.wrapping(matrix, old.gpu, users.ids, items.ids, None, weighting, counts)
    return seen.uploaded(tables[0]), seen.uploaded(tables[1]), seen


def _weighted_sum(
    old: Interactions,
    more: Interactions,
    rows: HostArray,
    columns: HostArray,
    shape: tuple[int, int],
    weighting: Weighting,
) -> tuple[SparseMatrix, Weighting, HostArray]:
    """The weights, weighting and counts of both together. The old entries come first in `rows` and `columns`.

    The weight of a sum is not the sum of the weights, so a user who has new counts is weighted anew from all of them.
    A weight that came without its count has a count of 0, and stays as it is.
    """
    pairs, entries = np.unique(rows.astype(np.int64) * shape[1] + columns, return_inverse=True)
    rows, columns = np.divmod(pairs, shape[1])
    values = np.append(old.host.data, more.host.data)
    parts = np.append(_counts_of(old), _counts_of(more))
    counts = np.bincount(entries, parts, pairs.size)
    weighting = weighting.completed(columns, counts)

    is_anew = np.zeros(pairs.size, bool) if more.weighting else np.isin(rows, rows[entries[old.nnz :]])
    weights = np.bincount(entries, np.where(is_anew[entries] & (parts != 0), 0, values), pairs.size)
    weights[is_anew] += weighting.weights(rows[is_anew], columns[is_anew], counts[is_anew])
    is_kept = (weights := weights.astype(np.float32)) != 0
    matrix = scipy.sparse.csr_matrix((weights[is_kept], (rows[is_kept], columns[is_kept])), shape)
    return matrix, weighting, counts[is_kept]


def _counts_of(given: Interactions) -> HostArray:
    if not given.weighting:
        return np.asarray(given.host.data)
    return np.zeros(given.nnz) if given.counts is None else given.counts


def _joined(old: Numbering, ids: HostArray | None, count: int) -> tuple[Numbering, HostArray, HostArray]:
    """The numbering of both, and what the old rows and the given ones are numbered in it."""
    if old.ids is None:
        given = np.arange(count) if ids is None else ids
        if given.dtype.kind not in "iu" or given.min(initial=0) < 0:
            raise TypeError(f"{old.what}s must be numbers from 0, as the model was fitted without ids")
        return Numbering(old.what, max(old.count, int(given.max(initial=0)) + 1), None), np.arange(old.count), given
    if ids is None:
        if count != old.count:
            raise ValueError(f"a model with ids needs those of new {old.what}s; use Interactions.from_pairs")
        return old, np.arange(count), np.arange(count)
    if (found := old.find_any(ids)).min(initial=0) >= 0:
        return old, np.arange(old.count), found
    # NumPy would join signed and unsigned integers as floats.
    is_alike = old.ids.dtype.kind == ids.dtype.kind
    both = np.concatenate([part if is_alike else part.astype(object) for part in (old.ids, ids)])
    joined, numbers = numbered(as_ids(both), f"{old.what}s")
    return Numbering(old.what, len(joined), joined), numbers[: old.count], numbers[old.count :]
