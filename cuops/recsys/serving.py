"""Answering a request: the best rows of a table for some queries, within filters.

A plan is made for each set of shapes, which takes longer than a request. So lists whose length varies are padded.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from cuops.backends import Array, Backend, HostArray, SparseMatrix
from cuops.functions import embedding
from cuops.integers import next_power_of_two
from cuops.recsys import scoring
from cuops.recsys.cluster import DaskClient
from cuops.recsys.fitted import Fitted
from cuops.recsys.ids import Numbering
from cuops.recsys.interactions import Interactions
from cuops.runtime.arguments import host_array

_LEAST_PADDED = 256
# Up to this many, blocked items are listed again for each user. Beyond, the others are picked out once.
_MOST_REPEATED = 1 << 22
# Sorting a number takes about as long as a pass over so many flags.
_FLAGS_PER_SORTED = 64
_NONE = np.zeros(0, np.int64)


class Lists(NamedTuple):
    """Some numbers for each query, as CSR."""

    starts: HostArray
    numbers: HostArray

    @classmethod
    def empty(cls, count: int) -> "Lists":
        return cls(np.zeros(count + 1, np.int64), _NONE)

    @classmethod
    def of_rows(cls, matrix: SparseMatrix, rows: HostArray) -> "Lists":
        if rows.size == 1:
            first, end = matrix.indptr[rows[0] : rows[0] + 2].tolist()
            return cls(np.array([0, end - first]), matrix.indices[first:end])
        chosen = matrix[rows]
        return cls(chosen.indptr, chosen.indices)

    def each_with(self, more: HostArray) -> "Lists":
        count = len(self.starts) - 1
        if count == 1:
            return Lists(np.array([0, self.numbers.size + more.size]), np.concatenate((self.numbers, more)))
        numbers = np.insert(self.numbers, np.repeat(self.starts[1:], more.size), np.tile(more, count))
        return Lists(self.starts + np.arange(count + 1) * more.size, numbers)

    def as_positions_in(self, rising: HostArray) -> "Lists":
        positions = rising.searchsorted(self.numbers)
        is_there = rising.take(positions, mode="clip") == self.numbers
        return Lists(np.concatenate(((0,), is_there.cumsum()))[self.starts], positions[is_there])


class Filter(NamedTuple):
    """It passes only the `allowed` numbers, which are sorted. If those are None, it passes all but the `blocked`."""

    allowed: HostArray | None = None
    blocked: HostArray = _NONE

    @classmethod
    def of(cls, numbering: Numbering, among: object, excluded: object) -> "Filter":
        blocked = _NONE if excluded is None else _known(numbering, excluded)
        if among is None:
            return cls(None, blocked)
        allowed = _known(numbering, among)
        if allowed.size * _FLAGS_PER_SORTED < numbering.count:
            return cls(np.setdiff1d(allowed, blocked) if blocked.size else np.unique(allowed))
        flags = np.zeros(numbering.count, bool)
        flags[allowed], flags[blocked] = True, False
        return cls(np.flatnonzero(flags))


def _known(numbering: Numbering, given: object) -> HostArray:
    """A stock list may well name items that nobody had yet, but a number out of range is a mistake."""
    if numbering.ids is None:
        return numbering.numbers(given).ravel()
    numbers = numbering.find_any(given).ravel()
    return numbers if numbers.min(initial=0) >= 0 else np.asarray(numbers[numbers >= 0])


def padded(numbers: HostArray, dtype: DTypeLike, backend: Backend) -> Array:
    """Put the numbers on the device, padded with -1 to a length that is a power of two."""
    whole = np.empty(next_power_of_two(max(numbers.size, _LEAST_PADDED)), dtype)
    whole[: numbers.size], whole[numbers.size :] = numbers, -1
    return whole if backend.gpu is None else backend.to_device(whole)


def rows_of(table: Array, rows: HostArray, backend: Backend) -> Array:
    if rows.size == 1:
        return table[(row := int(rows[0])) : row + 1]
    return embedding.embedding_lookup(table, backend.to_device(rows), check=False)


def ranked(
    queries: Array, table: Array, k: int, excluded: Lists, only: Filter, backend: Backend, client: DaskClient = None
) -> tuple[Array, Array]:
    """The numbers and scores of each query's best rows, on the table's device or on the host."""
    (allowed, blocked), count = only, len(queries)
    if blocked.size * count > _MOST_REPEATED:
        allowed = np.delete(np.arange(len(table)), blocked)
    elif blocked.size:
        excluded = excluded.each_with(blocked)
    if allowed is None:
        return _widened(*_best(queries, table, k, excluded, backend, client), k)
    if not (allowed.size and count and k):
        return _widened(np.zeros((count, 0), np.int64), np.zeros((count, 0), table.dtype), k)
    step = max(scoring.DEFAULT_WORKSPACE // 2 // (table.nbytes // len(table)), 1) if count > 1 else allowed.size
    parts = [
        _best_among(queries, table, k, excluded, allowed[first : first + step], backend, client)
        for first in range(0, allowed.size, step)
    ]
    if len(parts) == 1:
        return _widened(*parts[0], k)
    numbers, scores = (np.hstack(pieces) for pieces in zip(*parts, strict=True))
    order = np.lexsort((numbers < 0, -scores))[:, :k]
    return _widened(np.take_along_axis(numbers, order, 1), np.take_along_axis(scores, order, 1), k)


def best_for(
    fitted: Fitted, rows: HostArray, k: int, exclude: Interactions | None, only: Filter, client: DaskClient
) -> tuple[Array, Array]:
    """Rank the items for the users in these rows. `exclude` has a row for every user."""
    backend = fitted.seen.backend
    excluded = Lists.empty(rows.size) if exclude is None else Lists.of_rows(exclude.host, rows)
    return ranked(rows_of(fitted.user_factors, rows, backend), fitted.item_factors, k, excluded, only, backend, client)


def most_similar(fitted: Fitted, side: Numbering, given: object, k: int, only: Filter) -> tuple[Array, Array]:
    rows, table, backend = side.numbers(given), fitted.directions(side), fitted.seen.backend
    itself = Lists(np.arange(rows.size + 1), rows.ravel())
    best = ranked(rows_of(table, itself.numbers, backend), table, k, itself, only, backend)
    return as_given(fitted, side, rows.shape, *best)


def as_given(
    fitted: Fitted, side: Numbering, shape: tuple[int, ...], numbers: Array, scores: Array
) -> tuple[Array, Array]:
    """Give results the shape of the question, as original ids on the host or as numbers on the model's device."""
    if side.ids is not None:
        numbers, scores = side.originals(host_array(numbers)), host_array(scores)
    elif fitted.seen.gpu is not None and isinstance(numbers, np.ndarray):
        numbers, scores = map(fitted.seen.backend.to_device, (numbers, scores))
    return numbers.reshape(*shape, numbers.shape[1]), scores.reshape(*shape, numbers.shape[1])


def or_most_popular(
    fitted: Fitted, best: tuple[Array, Array] | None, is_known: HostArray, k: int, only: Filter
) -> tuple[Array, Array]:
    """`best` has a row for each known user."""
    if best is not None and is_known.all():
        return best
    numbers, scores = (row.repeat(is_known.size, 0) for row in _most_popular(fitted, k, only))
    if best is not None:
        numbers[is_known], scores[is_known] = map(host_array, best)
    return numbers, scores


def _most_popular(fitted: Fitted, k: int, only: Filter) -> tuple[HostArray, HostArray]:
    """One row of results, whose scores count the items' users."""
    if only.allowed is None:
        first = fitted.most_popular_first[: k + only.blocked.size]
        best = (first[~np.isin(first, only.blocked)] if only.blocked.size else first)[:k]
    else:
        keys = only.allowed - fitted.popularity[only.allowed] * fitted.items.count
        best = np.sort(np.partition(keys, k)[:k] if k < keys.size else keys) % fitted.items.count
    return _widened(best[None], fitted.popularity[best][None].astype(fitted.item_factors.dtype), k)


def _best(
    queries: Array, table: Array, k: int, excluded: Lists, backend: Backend, client: DaskClient
) -> tuple[Array, Array]:
    if client is None:
        return scoring.best_rows(queries, table, min(k, len(table)), _on_device(excluded, backend), backend)
    entries = (np.ones(excluded.numbers.size, np.float32), excluded.numbers, excluded.starts)
    matrix = scipy.sparse.csr_matrix(entries, (len(queries), len(table)), copy=True)
    matrix.sum_duplicates()
    return scoring.recommend(queries, table, k, exclude=Interactions.wrapping(matrix, backend.gpu), client=client)


def _best_among(
    queries: Array, table: Array, k: int, excluded: Lists, allowed: HostArray, backend: Backend, client: DaskClient
) -> tuple[HostArray, HostArray]:
    excluded = excluded.as_positions_in(allowed)
    if len(queries) == 1 and client is None:
        # For one query, copying the rows would take longer than scoring them where they are.
        candidates = padded(allowed, np.int64, backend)
        found = scoring.best_candidates(queries, table, candidates, k, _on_device(excluded, backend), backend)
    else:
        found = _best(queries, rows_of(table, allowed, backend), k, excluded, backend, client)
    positions, scores = map(host_array, found)
    return np.where(positions < 0, -1, allowed[positions]), scores


def _on_device(lists: Lists, backend: Backend) -> tuple[Array, Array]:
    return backend.to_device(lists.starts.astype(np.int64, copy=False)), padded(lists.numbers, np.int32, backend)


def _widened(numbers: Array, scores: Array, k: int) -> tuple[Array, Array]:
    if numbers.shape[1] == k:
        return numbers, scores
    more = ((0, 0), (0, k - numbers.shape[1]))
    numbers = np.pad(host_array(numbers), more, constant_values=-1)
    return numbers, np.pad(host_array(scores), more, constant_values=-math.inf)
