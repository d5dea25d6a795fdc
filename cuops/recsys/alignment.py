"""Other interactions, in a model's own numbering."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse

from cuops.backends import HostArray
from cuops.recsys.fitted import Fitted
from cuops.recsys.ids import Numbering, as_ids
from cuops.recsys.interactions import Interactions, Matrix, as_interactions, finite_values


class Baskets(NamedTuple):
    """Users who are given by their items, as CSR."""

    shape: tuple[int, ...]  # () for one basket, and else the number of users
    starts: HostArray
    items: HostArray
    values: HostArray


def entry_numbers(given: Interactions, fitted: Fitted, axis: int, *, are_known: bool) -> HostArray:
    """Each entry's user or item: by id, where both have ids. One that is new raises KeyError, or gets -1."""
    numbering, ids = ((fitted.users, given.user_ids), (fitted.items, given.item_ids))[axis]
    entries = given.host.indices if axis else given.entry_rows()
    if ids is None or (numbering.ids is None and given.shape[axis] == numbering.count):
        if given.shape[axis] != numbering.count:
            raise ValueError(f"the interactions have shape {given.shape}, but the model needs {fitted.seen.shape}")
        return entries
    numbers: HostArray = (numbering.find(ids) if are_known else numbering.find_any(ids))[entries]
    if are_known:
        # Only the ids that occur need be known.
        numbering.numbers(ids[entries[numbers < 0][:1]])
    return numbers


def aligned(interactions: Matrix, fitted: Fitted, *, has_new_users: bool) -> Interactions:
    given = as_interactions(interactions)
    columns = entry_numbers(given, fitted, 1, are_known=True)
    rows = given.entry_rows() if has_new_users else entry_numbers(given, fitted, 0, are_known=True)
    shape = (given.shape[0] if has_new_users else fitted.users.count, fitted.items.count)
    are_counts = has_new_users and not given.weighting
    values = _as_in_training(fitted, rows, columns, given.host.data) if are_counts else given.host.data
    host = scipy.sparse.csr_matrix((values, (rows, columns)), shape)
    return Interactions.wrapping(host, fitted.seen.gpu, given.user_ids if has_new_users else None)


def baskets_of(given: object, fitted: Fitted) -> Baskets:
    """Unknown items are left out, and counts become weights if the model was trained on those."""
    are_weights = False
    if isinstance(given, Interactions) or hasattr(given, "tocsr"):
        given = as_interactions(given)
        items, host = entry_numbers(given, fitted, 1, are_known=False), given.host
        baskets, are_weights = Baskets(given.shape[:1], host.indptr, items, host.data), bool(given.weighting)
    else:
        baskets = _one_basket(given, fitted.items)
    is_known = (baskets.items >= 0) & (baskets.values != 0)
    starts = np.append(0, np.cumsum(is_known))[baskets.starts]
    items, values = baskets.items[is_known], baskets.values[is_known]
    if not are_weights:
        values = _as_in_training(fitted, np.repeat(np.arange(len(starts) - 1), np.diff(starts)), items, values)
    return Baskets(baskets.shape, starts, items, values)


def _as_in_training(fitted: Fitted, rows: HostArray, items: HostArray, counts: HostArray) -> HostArray:
    weighting = fitted.seen.weighting
    return weighting.weights(rows, items, counts) if weighting else counts


def _one_basket(given: object, numbering: Numbering) -> Baskets:
    given, counts = (given.keys(), [*given.values()]) if isinstance(given, Mapping) else (given, None)
    if (ids := as_ids(given)).ndim != 1 or list in map(type, ids[:1]):
        raise TypeError("users must be given as Interactions, or one user as a list of items or a dict of their values")
    items, positions = np.unique(numbering.find_any(ids), return_inverse=True)
    values = np.bincount(positions, None if counts is None else finite_values(counts), items.size)
    return Baskets((), np.array([0, items.size]), items, values)
