"""Scoring items for users, and choosing each user's best."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from cuops import dtypes
from cuops.backends import Array, Backend
from cuops.dtypes import INT64, DType
from cuops.functions import arithmetic, comparison, copies, embedding, selection
from cuops.kernels.select import MAX_FILTERED_K
from cuops.ops.program_op import ProgramOp
from cuops.recsys.arguments import check_tables
from cuops.recsys.cluster import Shards
from cuops.recsys.interactions import Interactions, as_interactions
from cuops.recsys.programs.factors import BEST_ITEMS, BEST_SCORES, DOT_SCORE
from cuops.runtime import options
from cuops.runtime.arguments import common_backend, describe
from cuops.runtime.foreign import takes_foreign_arrays

DEFAULT_WORKSPACE = 256 * 2**20
# On a CPU, a chunk that stays in the cache is selected from sooner, and malloc reuses its pages.
_CPU_CHUNK_BYTES = 24 << 20
# A matrix product with fewer rows than this is bound by reading the items.
_LEAST_USERS = 64

_DOT_SCORE, _BEST_ITEMS, _BEST_SCORES = map(ProgramOp, (DOT_SCORE, BEST_ITEMS, BEST_SCORES))


@takes_foreign_arrays
def dot_score(
    user_factors: Array,
    item_factors: Array,
    users: Array | None = None,
    items: Array | None = None,
    *,
    check: bool = True,
) -> Array:
    """Return ``user_factors @ item_factors.T``; with both id arrays, which broadcast, the scores of just those pairs.

    16-bit factors are multiplied in float32. With `check`, a bad id raises IndexError; without it, the call
    does not wait for the device, and such a pair scores NaN.
    """
    return _DOT_SCORE.run((user_factors, item_factors, users, items), (check,))


@takes_foreign_arrays
def recommend(
    user_factors: Array,
    item_factors: Array,
    k: int,
    *,
    exclude: Any = None,
    workspace: int = DEFAULT_WORKSPACE,
    client: Any = None,
) -> tuple[Array, Array]:
    """Return ``(ids, scores)`` of each user's `k` best items: exact, best first, ties to the lowest id.

    No item has a NaN score, or is in the user's row of the sparse matrix `exclude`. Where fewer than `k`
    are left, the ids are padded with -1 and the scores with -inf. The scores of all pairs never exist at
    once: at most `workspace` bytes of scratch are used. With `client`, a Dask client, the users are shared
    among its workers.
    """
    if client is None:
        return best_items(_BEST_ITEMS, user_factors, item_factors, k, exclude, workspace)
    exclude = None if exclude is None else as_interactions(exclude)
    with options.errors_of("recommend"):
        check_tables(exclude, takes_halves=True, user_factors=user_factors, item_factors=item_factors)
        backend = common_backend([describe("user_factors", user_factors)])
        nothing = Interactions.wrapping(scipy.sparse.csr_matrix((len(user_factors), len(item_factors))), backend.gpu)
        shards = Shards(client, exclude or nothing)
    ids, scores = shards.map(_recommend_shard, item_factors, user_factors, k, workspace)
    return backend.to_device(ids), backend.to_device(scores)


def _recommend_shard(
    exclude: Interactions, item_factors: Array, user_factors: Array, k: int, workspace: int
) -> tuple[Array, Array]:
    return best_items(_BEST_ITEMS, user_factors, item_factors, k, exclude, workspace)


def best_items(
    op: ProgramOp, user_factors: Array, item_factors: Array, k: Any, exclude: Any, workspace: Any
) -> tuple[Array, Array]:
    exclude = None if exclude is None else as_interactions(exclude)
    with options.errors_of("recommend"):
        dtype = check_tables(exclude, takes_halves=True, user_factors=user_factors, item_factors=item_factors)
        k, backend = options.at_least(k, 0, "k"), common_backend([describe("user_factors", user_factors)])
        budget = options.at_least(workspace, 1, "workspace")
        chunk, slab = chunk_shape(user_factors, item_factors, dtype, k, budget, backend)
    with backend.activate():
        shape, found = (len(user_factors), k), min(k, len(item_factors))
        ids, scores = (backend.allocator(shape, own, (0, 1))() for own in (INT64, dtype))
        if found < k:
            copies.fill(ids, -1)
            copies.fill(scores, -math.inf)
        for first in range(0, shape[0] if found else 0, chunk):
            rows = slice(first, first + chunk)
            best = _best_of_chunk(op, user_factors[rows], item_factors, exclude, rows, found, slab, backend)
            copies.copyto(scores[rows, :found], best[0])
            copies.copyto(ids[rows, :found], best[1])
            del best
    return ids, scores


def chunk_shape(
    user_factors: Array, item_factors: Array, dtype: DType, k: int, workspace: int, backend: Backend
) -> tuple[int, int]:
    """The users and the items to score at a time."""
    computed, (users, factors), items = dtypes.computed(dtype), user_factors.shape, max(len(item_factors), 1)
    size, k = computed.itemsize, min(k, items)
    # A table that is not dense and of the right dtype is copied, a piece at a time.
    per_user, per_item = (
        factors * size * (table.dtype != computed or not table.flags.c_contiguous)
        for table in (user_factors, item_factors)
    )
    # The winners as keys, scores and ids; and by radix, a histogram and two more sets of keys.
    per_user += k * (3 * size + 8) + (264 * size + 4 * k * size) * (k > MAX_FILTERED_K)
    # Split rows leave a key for every 32 scores at most.
    per_score = size * 1.07
    budget = min(workspace, _CPU_CHUNK_BYTES) if backend.device.kind == "cpu" else workspace
    for allowed, least in ((budget, _LEAST_USERS), (workspace, _LEAST_USERS), (workspace, 1)):
        chunk = int((allowed - per_item * items) / (per_user + per_score * items))
        if chunk >= max(min(least, users), 1):
            return min(chunk, _LEAST_USERS) if allowed > budget else chunk, items
    # Merging two sets of winners takes four times their room.
    per_user = 4 * per_user + 8
    chunk = max(min(_LEAST_USERS, users, int(workspace / 2 / (per_user + per_score * k))), 1)
    slab = int((workspace - chunk * per_user) / (per_item + chunk * per_score))
    if slab < max(k, 1):
        least = math.ceil(2 * (per_user + (per_item + per_score) * max(k, 1)))
        raise ValueError(f"a workspace of {workspace} bytes is too small for k = {k}; {least} would do")
    return chunk, slab


def _best_of_chunk(
    op: ProgramOp,
    users: Array,
    item_factors: Array,
    exclude: Interactions | None,
    rows: slice,
    k: int,
    slab: int,
    backend: Backend,
) -> tuple[Array, Array]:
    excluded = (None, None) if exclude is None else (exclude.starts[rows.start : rows.stop + 1], exclude.items)
    best = None
    for first in range(0, len(item_factors), slab):
        items = item_factors[first : first + slab]
        scores, ids = op.run((users, items, *excluded), (min(k, len(items)), first))
        best = (scores, ids) if best is None else _merged(best, (scores, ids), first, backend)
    assert best is not None
    return best


def _merged(best: tuple[Array, Array], later: tuple[Array, Array], first: int, backend: Backend) -> tuple[Array, Array]:
    """The best of both, where the later items are numbered from `first`. Ties go to the earlier."""
    (users, k), width = best[1].shape, best[1].shape[1] + later[1].shape[1]
    scores, ids = (backend.allocator((users, width), own.dtype, (0, 1))() for own in best)
    for columns, (own_scores, own_ids), shift in ((slice(0, k), best, 0), (slice(k, None), later, first)):
        # As NaN, padding loses even to a true score of -inf.
        copies.copyto(scores[:, columns], selection.where(comparison.less(own_ids, 0), math.nan, own_scores))
        arithmetic.add(own_ids, shift, out=ids[:, columns])
    scores, places = _BEST_SCORES.run((scores,), (k,))
    row_starts = backend.to_device(np.arange(users)[:, None] * width)
    ids = embedding.embedding_lookup(ids.reshape(-1), arithmetic.add(places, row_starts), check=False)
    return scores, selection.where(comparison.less(places, 0), -1, ids)
