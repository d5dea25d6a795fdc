import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy import inf, nan

import cuops
from cuops.recsys import dot_score, recommend
from tests.closeness import assert_close, cases, slow, wide
from tests.kernels.test_map_layouts import unaligned
from tests.recsys.matrices import factors, on, ratings
from tests.values import BF16, assert_same


@pytest.mark.sanitize
@pytest.mark.parametrize(("count", "dtype"), cases([(64, "f4"), (33, "f2")], [(1, "f8"), (1024, "f8"), (1000, BF16)]))
def test_dot_score(device, count, dtype):
    users, items = factors(9, count, dtype), factors(50, count, dtype, 1)
    exact, size = wide(users) @ wide(items).T, np.abs(wide(users)) @ np.abs(wide(items)).T
    assert_close(device.call(dot_score, users, items), exact, dtype, size)
    rows, columns = np.arange(9, dtype="u1")[::-1, None], np.random.default_rng(0).integers(0, 50, (9, 7))
    assert_close(device.call(dot_score, users, items, rows, columns), exact[rows, columns], dtype, size[rows, columns])


def test_views_and_single_ids(device):
    users, items = unaligned("f4", 9 * 64).reshape(9, 64), factors(64, 50).T
    exact, size = wide(users) @ wide(items).T, np.abs(wide(users)) @ np.abs(wide(items)).T
    tables = device.mirror(users), device.mirror(items)
    assert_close(device.host(dot_score(*tables)), exact, "f4", size)
    assert_close(device.host(dot_score(*tables, 3, device.array([4, 49]))), exact[3, [4, 49]], "f4", size[3, [4, 49]])


def test_the_last_row_of_a_table_past_4_gib(device):
    table, user = device.empty((2**23 + 1, 128), "f4"), device.array(np.ones((1, 128), "f4"))
    cuops.copyto(table[-1:], user)
    assert device.host(dot_score(user, table, device.array([0], "i4"), device.array([2**23], "i4"))).tolist() == [128]


def test_bad_ids(device):
    tables = factors(9, 64), factors(50, 64)
    with pytest.raises(IndexError, match="dot_score: users is -1, which is out of range for 9 users"):
        device.call(dot_score, *tables, -1, np.array([0]))
    assert np.isnan(device.call(dot_score, *tables, np.array([0, 9], "u1"), np.array([0]), check=False)).tolist() == [
        False,
        True,
    ]
    with pytest.raises(ValueError, match="users and items must be given together"):
        device.call(dot_score, *tables, np.array([0]))


def best_by_sorting(users, items, k, seen):
    with np.errstate(invalid="ignore"):
        scores = np.where(seen, nan, wide(users) @ wide(items).T)
    scores = np.pad(scores, ((0, 0), (0, k)), constant_values=nan)
    ids = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, ids, 1)
    return np.where(np.isnan(best), -1, ids), np.where(np.isnan(best), -inf, best).astype(users.dtype)


def whole_factors(rows, dtype, seed):
    """Small integers, so that scores are exact and often tie."""
    return np.random.default_rng(seed).integers(-2, 3, (rows, 4)).astype(dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("items", "k", "workspace", "dtype"),
    cases(
        [(40, 5, 2**28, "f4"), (40, 50, 3000, "f4"), (20_000, 10, 2**28, "f4")],
        [(3000, 20, 20_000, "f2"), (3000, 2990, 2**28, "f4"), (3000, 20, 20_000, "f8"), (5000, 1100, 600_000, BF16)],
    ),
)
def test_recommend_in_chunks_of_users_and_of_items(device, items, k, workspace, dtype):
    seen = ratings(7, items) != 0
    tables = whole_factors(7, dtype, 0), whole_factors(items, dtype, 1)
    tables[1][5], tables[1][0] = nan, (inf, 0, 0, 0)
    ids, scores = device.call(recommend, *tables, k, exclude=on(device, seen), workspace=workspace)
    expected = best_by_sorting(*tables, k, seen)
    assert_same(ids, expected[0])
    assert (scores.dtype, wide(scores).tolist()) == (dtype, wide(expected[1]).tolist())


@pytest.mark.parametrize(
    ("first", "seen", "k", "expected"),
    [(4, [1, 1, 1, 0], 3, [3, -1, -1]), (4, None, 6, [0, 1, 2, 3, -1, -1]), (nan, None, 2, [1, 2]), (4, None, 0, [])],
)
def test_padding_and_nan(device, first, seen, k, expected):
    exclude = seen and on(device, [seen])
    ids, scores = device.call(
        recommend, np.ones((1, 1), "f4"), np.array([[first], [3], [2], [1]], "f4"), k, exclude=exclude
    )
    assert (ids.tolist(), scores.tolist()) == ([expected], [[4 - own if own >= 0 else -inf for own in expected]])


def test_no_users_or_no_items(device):
    assert device.call(recommend, factors(0, 4), factors(5, 4), 2)[0].shape == (0, 2)
    assert device.call(recommend, factors(1, 4), factors(0, 4), 2)[0].tolist() == [[-1, -1]]


def peak_beyond_results(*arguments, **options):
    recommend(*arguments, **options)
    tracemalloc.start()
    try:
        results = recommend(*arguments, **options)
        return tracemalloc.get_traced_memory()[1] - sum(result.nbytes for result in results)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "k"), [("f4", 20), ("f2", 20), ("f4", 1500)])
def test_the_scratch_fits_the_workspace(dtype, k):
    assert peak_beyond_results(factors(100, 16, dtype), factors(100_000, 16, dtype), k, workspace=2**21) < 2**21


@slow
def test_a_million_items_in_the_default_workspace():
    assert peak_beyond_results(factors(300, 8), factors(1_000_000, 8), 20) < 256 * 2**20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": -1}, "k must be at least 0"),
        ({"workspace": 100}, r"a workspace of 100 bytes is too small for k = 3; \d+ would do"),
        ({"exclude": scipy.sparse.eye(2)}, "item_factors has 50 rows, but the interactions have 2 items"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"recommend: {message}"):
        recommend(factors(2, 4), factors(50, 4), **{"k": 3, **change})


@pytest.mark.only_on("cpu")
def test_a_batch_reads_a_large_table_once(device, monkeypatch):
    rows_read, multiply = [], type(device.backend).matmul
    monkeypatch.setattr(
        type(device.backend), "matmul", lambda *own: (rows_read.append(own[2].shape[1]), multiply(*own))
    )
    users, items = factors(500, 4), factors(100_001, 4, seed=1)
    ids, _ = recommend(users, items, 3, workspace=2**22)
    assert sum(rows_read) == len(items)
    assert ids[-5:].tolist() == np.argsort(-users[-5:].astype("f8") @ items.T)[:, :3].tolist()
