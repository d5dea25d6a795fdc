"""Scoring items for users, and choosing each user's best."""

import functools
import math

import numpy as np
import scipy.sparse

from cuops import dtypes
from cuops.backends import Array, Backend, CallersArray
from cuops.dtypes import INT64, DType
from cuops.functions import arithmetic, comparison, copies, embedding, selection
from cuops.integers import ceil_divide
from cuops.kernels.select import MAX_FILTERED_K
from cuops.layout import Shape
from cuops.primitives.primitive import Checked, Primitive
from cuops.problems.program import float_for
from cuops.recsys.arguments import check_tables
from cuops.recsys.cluster import DaskClient, Shards
from cuops.recsys.interactions import Interactions, Matrix, as_interactions
from cuops.recsys.programs.factors import BEST_CANDIDATES, BEST_ITEMS, BEST_SCORES, DOT_SCORE, BestOptions
from cuops.runtime import options
from cuops.runtime.arguments import common_backend, describe
from cuops.runtime.foreign import takes_foreign_arrays

DEFAULT_WORKSPACE = 256 * 2**20
# On a CPU, a chunk that stays in the cache is selected from sooner, and malloc reuses its pages.
_CPU_CHUNK_BYTES = 24 << 20
# A matrix product with fewer rows than this is bound by reading the items.
_LEAST_USERS = 64
# A table of items up to this size stays in the cache from one chunk of users to the next.
_CACHED_TABLE_BYTES = 24 << 20
# The selection starts afresh in each slab of items, which costs a row about as much as a few thousand scores do.
_LEAST_SLAB = 1 << 14


@takes_foreign_arrays
def dot_score(
    user_factors: Array,
    item_factors: Array,
    users: Array | None = None,
    items: Array | None = None,
    *,
    check: bool = True,
) -> CallersArray:
    """Return ``user_factors @ item_factors.T``; with both id arrays, which broadcast, the scores of just those pairs.

    16-bit factors are multiplied in float32. With `check`, a bad id raises IndexError; without it, the call
    does not wait for the device, and such a pair scores NaN.
    """
    return DOT_SCORE.call(Checked(check), user_factors, item_factors, users, items)


@takes_foreign_arrays
def recommend(
    user_factors: Array,
    item_factors: Array,
    k: int,
    *,
    exclude: Matrix | None = None,
    workspace: int = DEFAULT_WORKSPACE,
    client: DaskClient = None,
) -> tuple[CallersArray, CallersArray]:
    """Return ``(ids, scores)`` of each user's `k` best items: exact, best first, ties to the lowest id.

    No item has a NaN score, or is in the user's row of the sparse matrix `exclude`. Where fewer than `k`
    are left, the ids are padded with -1 and the scores with -inf. The scores of all pairs never exist at
    once: at most `workspace` bytes of scratch are used. With `client`, a Dask client, the users are shared
    among its workers.
    """
    if client is None:
        return best_items(BEST_ITEMS, user_factors, item_factors, k, exclude, workspace)
    exclude = None if exclude is None else as_interactions(exclude)
    with options.errors_of("recommend"):
        check_tables(exclude, takes_halves=True, user_factors=user_factors, item_factors=item_factors)
        backend = common_backend([describe("user_factors", user_factors)])
        nothing = Interactions.wrapping(scipy.sparse.csr_matrix((len(user_factors), len(item_factors))), backend.gpu)
        shards = Shards(client, exclude or nothing)
    ids, scores = shards.map(_recommend_shard, item_factors, user_factors, k, workspace)
    return backend.to_device(ids), backend.to_device(scores)


def _recommend_shard(exclude: Interactions, items: Array, users: Array, k: int, workspace: int) -> tuple[Array, Array]:
    return best_items(BEST_ITEMS, users, items, k, exclude, workspace)


def best_items(
    primitive: Primitive[BestOptions],
    user_factors: Array,
    item_factors: Array,
    k: int,
    exclude: Matrix | None,
    workspace: int,
) -> tuple[Array, Array]:
    exclude = None if exclude is None else as_interactions(exclude)
    with options.errors_of("recommend"):
        check_tables(exclude, takes_halves=True, user_factors=user_factors, item_factors=item_factors)
        k, backend = options.at_least(k, 0, "k"), common_backend([describe("user_factors", user_factors)])
        budget, found = options.at_least(workspace, 1, "workspace"), min(k, len(item_factors))
        excluded = None if exclude is None else (exclude.starts, exclude.items)
        with backend.activate():
            best = best_rows(user_factors, item_factors, found, excluded, backend, primitive, budget)
            return best if found == k else (_padded(best[0], k, -1, backend), _padded(best[1], k, -math.inf, backend))


def best_rows(
    users: Array,
    table: Array,
    k: int,
    excluded: tuple[Array, Array] | None,
    backend: Backend,
    primitive: Primitive[BestOptions] = BEST_ITEMS,
    workspace: int = DEFAULT_WORKSPACE,
) -> tuple[Array, Array]:
    """Return the best ids and scores. The tables must be checked, `k` at most `len(table)`, and `excluded` CSR."""
    starts, items = excluded or (None, None)
    dtype = _result_dtype(users.dtype, table.dtype)
    copied = [side.dtype != dtypes.computed(dtype) or not side.flags.c_contiguous for side in (users, table)]
    chunk, slab = _chunk_shape(len(users), table.shape, *copied, dtype, k, workspace, backend.gpu is None)
    if k and 0 < len(users) <= chunk:
        scores, ids = _best_of_chunk(primitive, users, table, (starts, items), k, slab, backend)
        return ids, scores if scores.dtype == dtype else copies.astype(scores, dtype)
    with backend.activate():
        ids, scores = (backend.allocator((len(users), k), kind, (0, 1))() for kind in (INT64, dtype))
        for first in range(0, len(users) if k else 0, chunk):
            rows = slice(first, first + chunk)
            chunk_starts = None if starts is None else starts[first : first + chunk + 1]
            best = _best_of_chunk(primitive, users[rows], table, (chunk_starts, items), k, slab, backend)
            _put(scores[rows], best[0], backend)
            _put(ids[rows], best[1], backend)
            del best
    return ids, scores


def best_candidates(
    user: Array, table: Array, candidates: Array, k: int, excluded: tuple[Array, Array], backend: Backend
) -> tuple[Array, Array]:
    """As `best_rows`, for one user and in positions among `candidates`, which may be padded with -1."""
    zero = backend.to_device(np.zeros(1, np.int64))
    chosen = BestOptions(min(k, len(candidates)))
    scores, positions = BEST_CANDIDATES.call(chosen, user, table, zero, candidates, *excluded)
    return positions, scores


@functools.cache
def _result_dtype(users: DType, items: DType) -> DType:
    return float_for(dtypes.common([users, items], None)[-1])


def _put(rows: Array, best: Array, backend: Backend) -> None:
    """The platform's own copy needs no kernel for each size."""
    if rows.dtype == best.dtype:
        backend.copy_bytes(*(backend.view(array, 0, (array.nbytes,), (1,), dtypes.UINT8) for array in (rows, best)))
    else:
        copies.copyto(rows, best)


def _padded(best: Array, k: int, padding: float, backend: Backend) -> Array:
    whole = backend.allocator((len(best), k), best.dtype, (0, 1))()
    copies.fill(whole, padding)
    copies.copyto(whole[:, : best.shape[1]], best)
    return whole


@functools.lru_cache(256)
def _chunk_shape(
    users: int, table: Shape, copies_users: bool, copies_items: bool, dtype: DType, k: int, workspace: int, is_cpu: bool
) -> tuple[int, int]:
    """The users and the items to score at a time. Each chunk of users reads the whole table."""
    size, items, factors = dtypes.computed(dtype).itemsize, max(table[0], 1), table[1]
    # A table that is not dense and of the right dtype is copied, a piece at a time.
    per_user, per_item = factors * size * copies_users, factors * size * copies_items
    # The winners as keys, scores and ids; and by radix, a histogram and two more sets of keys.
    per_user += k * (3 * size + 8) + (264 * size + 4 * k * size) * (k > MAX_FILTERED_K)
    # Split rows leave a key for every 32 scores at most.
    per_score = size * 1.07
    budget = min(workspace, _CPU_CHUNK_BYTES) if is_cpu else workspace
    least = min(users, _LEAST_USERS) if items * factors * size <= _CACHED_TABLE_BYTES else users
    for allowed in (budget, workspace):
        chunk = int((allowed - per_item * items) / (per_user + per_score * items))
        if chunk >= max(least, 1) and (allowed == budget or least <= _LEAST_USERS):
            return chunk if allowed == budget else max(least, 1), items
    # Merging two sets of winners takes four times their room.
    merged = 4 * per_user + 8
    # A square of scores reads the least of both tables.
    side = max(math.isqrt(int(workspace / per_score)), 2 * k)
    most = int(max(workspace - per_item * min(side, items), workspace / 2) / (merged + per_score * min(side, items)))
    chunk = max(ceil_divide(users, max(ceil_divide(users, max(most, 1)), 1)), 1)
    snug, roomy = (int((limit - chunk * merged) / (per_item + chunk * per_score)) for limit in (budget, workspace))
    if (slab := min(max(snug, _LEAST_SLAB, 32 * k), roomy)) >= max(k, 1):
        return chunk, slab
    if per_user + (per_item + per_score) * items <= workspace:
        return 1, items
    enough = math.ceil(2 * (merged + (per_item + per_score) * max(k, 1)))
    raise ValueError(f"a workspace of {workspace} bytes is too small for k = {k}; {enough} would do")


def _best_of_chunk(
    primitive: Primitive[BestOptions],
    users: Array,
    table: Array,
    excluded: tuple[Array, Array],
    k: int,
    slab: int,
    backend: Backend,
) -> tuple[Array, Array]:
    best: tuple[Array, Array] = primitive.call(BestOptions(k, 0), users, table[:slab], *excluded)
    for first in range(slab, len(table), slab):
        items = table[first : first + slab]
        with backend.activate():
            best = _merged(
                best, primitive.call(BestOptions(min(k, len(items)), first), users, items, *excluded), first, backend
            )
    return best


def _merged(best: tuple[Array, Array], later: tuple[Array, Array], first: int, backend: Backend) -> tuple[Array, Array]:
    """The best of both, where the later items are numbered from `first`. Ties go to the earlier."""
    (users, k), width = best[1].shape, best[1].shape[1] + later[1].shape[1]
    scores, ids = (backend.allocator((users, width), array.dtype, (0, 1))() for array in best)
    for columns, (part_scores, part_ids), shift in ((slice(0, k), best, 0), (slice(k, None), later, first)):
        # As NaN, padding loses even to a true score of -inf.
        copies.copyto(scores[:, columns], selection.where(comparison.less(part_ids, 0), math.nan, part_scores))
        arithmetic.add(part_ids, shift, out=ids[:, columns])
    scores, positions = BEST_SCORES.call(BestOptions(k), scores)
    row_starts = backend.to_device(np.arange(users)[:, None] * width)
    ids = embedding.embedding_lookup(ids.reshape(-1), arithmetic.add(positions, row_starts), check=False)
    return scores, selection.where(comparison.less(positions, 0), -1, ids)
