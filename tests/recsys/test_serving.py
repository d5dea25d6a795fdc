"""Requests, against rankings that NumPy makes from the factors."""

import concurrent.futures
import dataclasses
import textwrap

import numpy as np
import pytest
import scipy.sparse

import cuops
from cuops.recsys import ALS, BPR, Interactions, scoring, serving
from cuops.runtime.arguments import host_array
from tests.closeness import wide
from tests.processes import finish, run_code, start
from tests.recsys.matrices import als_systems, assert_near, ratings
from tests.recsys.test_models import moved

DENSE = ratings()
DENSE[0, 0] = 1
NAMES = np.array([f"user {user:02}" for user in range(len(DENSE))], object)


def fitted(device, *, has_ids=True):
    rows, columns = DENSE.nonzero()
    data = Interactions.from_pairs(NAMES[rows], 10 * columns, DENSE[rows, columns])
    model = ALS(factors=8, regularization=1, alpha=3, iterations=2).fit(data if has_ids else data.tocsr())
    return model.to(moved(device, data).device)


def assert_best(found, scores, is_allowed, ids, padding=-1):
    ids_found, scores_found = map(host_array, found)
    scores, k = np.where(is_allowed, scores, -np.inf), ids_found.shape[-1]
    order = np.argsort(-scores, kind="stable")[..., :k]
    best, count = np.take_along_axis(scores, order, -1), order.shape[-1]
    np.testing.assert_allclose(scores_found[..., :count], best, atol=1e-4)
    assert ids_found[..., :count].tolist() == np.where(best > -np.inf, ids[order], padding).tolist()
    assert (ids_found[..., count:] == padding).all()


FILTERS = {
    "none": (None, None),
    "stock": ([7, 3, 3, 39, 12, 20, 21], None),
    "blocked": (None, [5, 5, 9]),
    "both": (range(2, 30), {4, 35}),
    "empty": ([], None),
}


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("rows", [2, [5, 1, 5, 9]], ids=["one", "batch"])
def test_filters(device, has_ids, rows):
    model, ids = fitted(device, has_ids=has_ids), np.arange(40) * (10 if has_ids else 1)
    scores = wide(device.host(model.user_factors))[rows] @ device.host(model.item_factors).T
    for among, blocked in FILTERS.values():
        is_allowed = np.isin(range(40), range(40) if among is None else among) & ~np.isin(range(40), [*(blocked or ())])
        items, excluded = (own and [*ids[[*own]], *[777] * has_ids] for own in (among, blocked))
        for k, exclude_seen in ((5, True), (45, False)):
            users = NAMES[rows] if has_ids else rows
            found = model.recommend(users, k, items=items, exclude_items=excluded, exclude_seen=exclude_seen)
            assert isinstance(found[0], np.ndarray) == (has_ids or device.name == "cpu")
            assert_best(found, scores, is_allowed & ((DENSE[rows] == 0) | (not exclude_seen)), ids)


@pytest.mark.only_on("cpu")
def test_long_filters_are_taken_in_pieces(device, monkeypatch):
    model = fitted(device, has_ids=False)
    monkeypatch.setattr(serving, "_MOST_REPEATED", 10)
    monkeypatch.setattr(scoring, "DEFAULT_WORKSPACE", 2 * 7 * 32)
    found = model.recommend(range(2, 24), 30, exclude_items=[3, 8])
    is_allowed = (DENSE[2:] == 0) & ~np.isin(range(40), [3, 8])
    assert_best(found, wide(model.user_factors[2:]) @ model.item_factors.T, is_allowed, np.arange(40))


def test_unknown_users_get_the_most_popular_items(device):
    model, counts, ids = fitted(device), (DENSE != 0).sum(0), 10 * np.arange(40)
    found, scores = model.recommend(["who?", "user 03", None], 4, unknown="popular", exclude_items=ids[:20])
    assert_best((found[::2], scores[::2]), [counts] * 2, ids >= 200, ids)
    assert found[1].tolist() == model.recommend("user 03", 4, exclude_items=ids[:20])[0].tolist()
    assert_best(model.recommend("who?", 3, unknown="popular", items=ids[::3]), counts, ids % 30 == 0, ids)
    assert_best(model.recommend_for([777], 50, unknown="popular"), counts, True, ids)


def test_new_users_by_their_items(device):
    model, ids, new = fitted(device), 10 * np.arange(40), np.zeros((2, 40))
    new[0, [3, 7]], new[1, 5] = [2, 1], 1
    items = wide(device.host(model.item_factors))
    scores = [items @ np.linalg.solve(*system) for system in als_systems(new, items, 1, 3)]
    log = Interactions.from_pairs(list("yxxxx"), [50, 30, 777, 70, 30])
    assert_best(model.recommend_for(log, 6, exclude_items=[0]), scores, (new == 0) & (ids > 0), ids)
    assert_best(model.recommend_for(scipy.sparse.csr_matrix(new), 6, exclude_seen=False), scores, True, ids)
    for basket in ([30, 70, 777, 30], {70: 1, 30: 2.0, 10: 0}):
        assert_best(model.recommend_for(basket, 6, items=ids[:20]), scores[0], (new[0] == 0) & (ids < 200), ids)


def test_similar_users_and_items_follow_a_write_to_the_factors(device):
    model = fitted(device)
    model.similar_items(10, 1), model.similar_users("user 01", 1)
    if device.name == "cpu":
        model.item_factors[:, 0] += 1
    users, items = (wide(device.host(table)) for table in (model.user_factors, model.item_factors))
    users, items = (table / np.linalg.norm(table, axis=1, keepdims=True) for table in (users, items))
    found = model.similar_users("user 04", 30, exclude_users=["user 02"])
    assert_best(found, users @ users[4], ~np.isin(range(24), [2, 4]), NAMES, None)
    found = model.similar_items([10, 20], 3, among=range(0, 100, 10), exclude_items=[50])
    assert_best(
        found,
        items[1:3] @ items.T,
        (np.arange(40) < 10) & (np.arange(40) != [[1], [2]]) & (np.arange(40) != 5),
        10 * np.arange(40),
    )


def test_shares_of_a_score(device):
    model = fitted(device)
    items = wide(device.host(model.item_factors))
    system, _ = next(als_systems(DENSE[[4]], items, 1, 3))
    shares = (1 + 3 * DENSE[4]) * (items @ np.linalg.solve(system, items[8]))
    assert_best(found := model.explain("user 04", 80, 99), shares, DENSE[4] > 0, 10 * np.arange(40))
    assert len(found[0]) == (DENSE[4] > 0).sum()
    folded = device.host(model.fold_in(scipy.sparse.csr_matrix(DENSE[[4]])))
    assert found[1].sum() == pytest.approx(folded[0] @ items[8], abs=1e-5)


@pytest.mark.parametrize("has_ids", [True, False])
def test_partial_fit_solves_what_it_names_and_leaves_the_rest(device, has_ids):
    model = fitted(device, has_ids=has_ids)
    before, grown = [device.host(own).copy() for own in (model.user_factors, model.item_factors)], np.pad(DENSE, (0, 1))
    rows, columns = np.array([24, 24, 1, 3]), np.array([40, 6, 6, 40])
    grown[rows, columns] += 2
    if has_ids:
        more = Interactions.from_pairs([f"user {row:02}" for row in rows], 10 * columns, [2] * 4)
    else:
        more = scipy.sparse.coo_matrix(([2] * 4, (rows, columns)))
    assert model.partial_fit(more) is model
    users, items = device.host(model.user_factors), device.host(model.item_factors)
    for table, old, named in ((users, before[0], [1, 3]), (items, before[1], [6])):
        assert np.flatnonzero((table[:-1] != old).any(1)).tolist() == named
    assert_near(users[rows], [np.linalg.solve(*own) for own in als_systems(grown[rows], items, 1, 3)], "f4")
    exact = [np.linalg.solve(*own) for own in als_systems(grown.T[columns], users, 1, 3)]
    np.testing.assert_allclose(items[columns], exact, atol=0.1 * np.abs(exact).max())
    found = model.recommend("user 24" if has_ids else 24, 5)
    assert_best(found, wide(items) @ users[24], grown[24] == 0, np.arange(41) * (10 if has_ids else 1))


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    ("request_of", "error", "message"),
    [
        (lambda model: model.recommend("user 01", 4, exclude_seen=[30]), TypeError, "must be True or False"),
        (lambda model: model.recommend("user 01", 4, unknown="skip"), ValueError, "'raise' or 'popular'"),
        (
            lambda model: model.recommend("user 01", 4, exclude_items=["30"]),
            TypeError,
            "such as 0, but it was given '30'",
        ),
        (lambda model: model.recommend("user 01", 4, items=np.ones(40, bool)), TypeError, "not as True and False"),
        (lambda model: model.recommend_for([[10], [20, 30]], 4), TypeError, "one user as a list of items"),
        (lambda model: model.recommend_for({10: np.nan}, 4), ValueError, "is nan"),
        (lambda model: model.explain("user 01", 777, 4), KeyError, "777 is not known"),
        (lambda model: model.partial_fit(scipy.sparse.eye(50)), ValueError, "needs those of new users"),
    ],
)
def test_bad_requests(device, request_of, error, message):
    with pytest.raises(error, match=message):
        request_of(fitted(device))


@pytest.mark.only_on("cpu", "cuda")
def test_threads_share_a_model(device):
    def answers(model, user):
        stock = 10 * np.arange(user, 40)
        found = (
            model.recommend(NAMES[user], 5, items=stock),
            model.recommend_for(stock[:3], 5),
            model.similar_users(NAMES[user], 5),
        )
        return [own[0].tolist() for own in found]

    shared, alone = fitted(device), fitted(device)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = [*pool.map(answers, [shared] * 96, [*range(24)] * 4)]
    assert found == [answers(alone, user) for user in range(24)] * 4


def test_a_callback_may_keep_the_factors(device):
    kept, data = [], moved(device, Interactions(scipy.sparse.csr_matrix(DENSE)))
    model = BPR(factors=8, iterations=2)
    model.fit(data, callback=lambda *_: kept.append(model.user_factors))
    first = dataclasses.replace(model, iterations=1).fit(data)
    assert np.array_equal(device.host(kept[0]), device.host(first.user_factors))


@pytest.mark.slow
def test_after_warming_up_with_one_request_others_need_no_compiler(tmp_path):
    ALS(factors=8, iterations=1).fit(scipy.sparse.random(700, 20_000, 0.002, random_state=0)).save(tmp_path / "model")
    load = f"import cuops; model = cuops.recsys.ALS.load({str(tmp_path / 'model')!r})\n"
    (tmp_path / "serve.py").write_text(load + "model.recommend(0, 10)")
    finish(start("-m", "cuops", "warmup", "--", tmp_path / "serve.py", CUOPS_CACHE_DIR=tmp_path))
    requests = """
        for users, k in ((5, 3), ([1, 2, 3], 100), (range(50), 20), (range(700), 40)):
            for size in (1, 5, 33, 100, 1000, 1001, 7777, 20_000):
                model.recommend(users, k, items=range(size), exclude_items=range(size // 3), unknown="popular")
                model.recommend_for(range(size), k)
            model.similar_items(users, k), model.similar_users(users, k)
        print("served")
    """
    assert run_code(load + textwrap.dedent(requests), CUOPS_CACHE_DIR=tmp_path, PATH="") == "served"


@pytest.mark.slow
def test_answers_follow_writes_through_factors_that_were_kept(device):
    model = ALS(factors=2, iterations=1).fit(Interactions.from_pairs([1, 2, 3], [1, 2, 3]))
    model = model.to("cpu" if device.name == "cpu" else "cuda")
    cuops.copyto(model.item_factors, device.array([[1, 0], [1, 1], [0, 1]], "f4"))
    last = model.item_factors[2:]
    assert model.similar_items(1, 1)[0] == [2]
    cuops.copyto(last, device.array([[5, 0]], "f4"))
    assert model.similar_items(1, 1)[0] == [3]
    model.recommend_for([1], 1)
    cuops.copyto(last, device.array([[30, 0]], "f4"))
    del last
    # With the default alpha and regularization, the new user solves [[1042, 1], [1, 101]] x = [41, 0].
    assert model.recommend_for([1], 1)[1] == pytest.approx(30 * 41 * 101 / (1042 * 101 - 1))
