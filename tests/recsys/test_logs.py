"""Logs as they come: ids, times and counts."""

import datetime
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse

from cuops.recsys import ALS, Interactions, evaluate

USERS, ITEMS, TIMES = list("aaaabbc"), [1, 2, 3, 4, 1, 2, 9], np.array([40, 10, 30, 20, 5, 60, 70])


def pairs(interactions):
    rows, columns = interactions.tocsr().nonzero()
    return [
        f"{interactions.user_ids[row]}{interactions.item_ids[column]}"
        for row, column in zip(rows, columns, strict=True)
    ]


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES + 2**62,
        TIMES / 7,
        TIMES.astype("M8[s]"),
        [datetime.date.fromordinal(day) for day in TIMES],
        "zoned",
    ],
    ids=["integers", "nanoseconds", "floats", "datetime64", "dates", "zoned"],
)
def test_splits_by_time(times):
    if isinstance(times, str):
        pd = pytest.importorskip("pandas")
        times = pd.to_datetime(pd.Series(TIMES), utc=True).dt.tz_convert(datetime.timezone(datetime.timedelta(hours=2)))
    data = pickle.loads(pickle.dumps(Interactions.from_pairs(USERS, ITEMS, times=times).weighted("log").T.T))
    assert [*map(pairs, data.split(0.5, by="time"))] == [["a2", "a3", "a4", "b1"], ["a1", "b2", "c9"]]
    train, test = data.split(0.5, by="last")
    assert [pairs(train), pairs(test)] == [["a2", "a4", "b1", "c9"], ["a1", "a3", "b2"]]
    assert pairs(train.split(0.5, by="last")[1]) == ["a4"]


def test_a_repeated_pair_has_its_latest_time_and_a_cancelled_one_none():
    data = Interactions.from_pairs(list("aaaaaa"), [0, 0, 1, 2, 1, 3], [1, -1, 1, 1, 1, 1], [9, 9, 7, 5, 1, 2])
    assert pairs(data.split(0.34, by="time")[1]) == ["a1"]


@pytest.mark.parametrize(
    ("times", "error", "message"),
    [
        (None, ValueError, "needs the time of each pair"),
        ([1], ValueError, "2 pairs, but 1 times"),
        ([1, None], ValueError, "no value at position 1"),
        (np.array([1, "NaT"], "M8[s]"), ValueError, "no value at position 1"),
        (["9/1/2020", "10/1/2020"], TypeError, "text does not sort by time"),
    ],
)
def test_bad_times(times, error, message):
    with pytest.raises(error, match=message):
        Interactions.from_pairs([1, 2], [1, 2], times=times).split(0.5, by="time")


@pytest.mark.parametrize(
    "ids", [np.array([2**53, 2**53 + 1], "f8"), np.array([1, -(2**24)], "f4"), [1, 2.0**53]], ids=["f8", "f4", "list"]
)
def test_floats_that_are_too_large_to_be_ids(ids):
    with pytest.raises(ValueError, match="too large to be exact"):
        Interactions.from_pairs(ids, [1, 2])
    model = ALS(factors=1, iterations=1).fit(Interactions.from_pairs([1, 2**53, 2**53 + 1, -(2**24)], [1, 2, 3, 4]))
    with pytest.raises(ValueError, match="too large to be exact"):
        model.recommend(ids, 1)


@pytest.mark.parametrize(
    ("scheme", "sizes"),
    [
        ("binary", [1, 1, 1]),
        ("linear", [9, 1, 4]),
        ("log", np.log([10, 2, 5])),
        ("tfidf", [3 * np.log(2), np.log(3), 2 * np.log(2)]),
        (
            "bm25",
            [9 / (9 + 20 + 800 / 7) * np.log(2), np.log(3) / (1 + 20 + 800 / 7), 4 / (4 + 20 + 320 / 7) * np.log(2)],
        ),
    ],
)
def test_weights_keep_signs_and_ids_and_have_a_mean_of_one(scheme, sizes):
    weighted = Interactions.from_pairs(list("aab"), [5, 6, 5], [9, -1, 4]).weighted(scheme)
    assert pairs(weighted) == ["a5", "a6", "b5"]
    np.testing.assert_allclose(weighted.tocsr().data, np.multiply(sizes, [1, -1, 1]) / np.mean(sizes), rtol=1e-6)


def test_als_warns_of_raw_counts_only():
    counts = Interactions(300 * scipy.sparse.eye(3))
    with pytest.warns(UserWarning, match=r"a mean of 300.*weighted"):
        ALS(factors=1, iterations=1).fit(counts)
    with warnings.catch_warnings(action="error"):
        for fine in (counts.weighted("linear"), 5 * scipy.sparse.eye(3)):
            ALS(factors=1, iterations=1).fit(fine)


def test_new_ids_in_a_test_set_and_several_k():
    train = Interactions.from_pairs([1, 2, 2, 2], [10, 10, 20, 30])
    model = ALS(factors=1, iterations=1).fit(train)
    model.user_factors[:], model.item_factors[:, 0] = 1, [3, 2, 1]
    with pytest.warns(UserWarning, match="left out 2 new users") as caught:
        found = evaluate(model, train, Interactions.from_pairs([1, 1, 7, 7, 8], [30, 99, 10, 20, 99]), k=[1, 4])
    ndcg = (1 / np.log2(3)) / (1 + 1 / np.log2(3))
    at_4 = {"recall@4": 0.5, "ndcg@4": ndcg, "precision@4": 0.25, "map@4": 0.25}
    assert found == pytest.approx({**{name.replace("4", "1"): 0 for name in at_4}, **at_4})
    assert len(caught) == 1
    with pytest.raises(ValueError, match="all 1 users in test are new"):
        evaluate(model, train, Interactions.from_pairs([7], [10]))


def test_test_pairs_that_are_also_in_train_are_left_out():
    train = Interactions.from_pairs([1, 1, 2, 2, 3], [10, 40, 10, 20, 30], [1, -1, 1, 1, 1])
    model = ALS(factors=1, iterations=1).fit(train)
    model.user_factors[:], model.item_factors[:, 0] = 1, [4, 3, 2, 1]
    # User 2 is left with no pair, and user 1 with the second of the two items that are ranked.
    test = Interactions.from_pairs([1, 1, 1, 2, 2, 3], [10, 30, 40, 10, 20, 30], [1, 1, 1, 1, 1, -1])
    with pytest.warns(UserWarning, match="left out 4 test pairs that are also in train") as caught:
        found = evaluate(model, train, test, k=2)
    assert found == pytest.approx({"recall": 1, "ndcg": 1 / np.log2(3), "precision": 0.5, "map": 0.5})
    assert [own.filename for own in caught] == [__file__]
    with pytest.raises(ValueError, match="all 4 test pairs of known users are also in train"):
        evaluate(model, train, train)


def test_a_user_who_came_after_a_split_by_time_is_new():
    train, test = Interactions.from_pairs(USERS, ITEMS, times=TIMES).split(0.5, by="time")
    model = ALS(factors=1, iterations=1).fit(train)
    with pytest.warns(UserWarning, match="left out 1 new user,"):
        assert evaluate(model, train, test, k=10)["precision"] == pytest.approx(0.1)
    assert model.recommend("c", 4, unknown="popular")[1].tolist() == [1, 1, 1, 1]


def test_ids_are_sorted_and_stay_apart():
    assert hash(-1) == hash(-2)
    for ids in (
        np.array([-1, 2**70, -2, -1]),
        np.array(["a\0c", "a", "a\0b", "a\0c", "\ud800", "\ud801"], object),
        *(np.array([3, 0, 3, 1, 0], dtype) for dtype in ("i1", ">i4", "u8")),
        np.fromiter([(1, "b"), (1, "a"), (1, "b")], object),
        *(np.array([100, 9, 100, 20]).astype(dtype) for dtype in ("i1", ">i4", "u8", "f4", "S3", "U5")),
    ):
        data = Interactions.from_pairs(ids, np.arange(len(ids)))
        assert (data.user_ids.dtype, data.user_ids.tolist()) == (ids.dtype, sorted(set(ids.tolist())))
        assert data.user_ids[data.tocsr().tocsc().indices].tolist() == ids.tolist()


@pytest.mark.parametrize("missing", [None, np.nan, np.datetime64("NaT")])
def test_a_missing_id_is_named(missing):
    with pytest.raises(ValueError, match="users has no id at position 2"):
        Interactions.from_pairs(["a", "a", missing, "b"], range(4))
