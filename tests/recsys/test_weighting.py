"""A model weights new counts as its training values were weighted, and no weights twice."""

import copy
import io
import pickle

import numpy as np
import pytest
import scipy.sparse

from cuops.recsys import ALS, Interactions
from cuops.recsys.weighting import SCHEMES

RNG = np.random.default_rng(0)
COUNTS = scipy.sparse.csr_matrix(RNG.integers(100, 2000, (12, 9)) * (RNG.random((12, 9)) < 0.6))


def fitted(train, **options):
    return ALS(factors=1, iterations=2, regularization=1).fit(train, **options)


def scores(model, rows):
    return model.recommend_for(rows, 3)[1]


def plain(interactions):
    return scipy.sparse.csr_matrix(interactions.tocsr())


def reloaded(model):
    model.save(file := io.BytesIO())
    return ALS.load(file)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_counts_and_their_weights_give_the_same_answers(scheme):
    weighted = Interactions(COUNTS).weighted(scheme)
    model, unaware = fitted(weighted), fitted(plain(weighted))
    right, row = scores(unaware, plain(weighted)), COUNTS[3]
    for given in (COUNTS, Interactions(COUNTS), weighted, weighted.tocsr()):
        np.testing.assert_allclose(scores(model, given), right, 1e-5)
        np.testing.assert_allclose(model.fold_in(given), unaware.fold_in(plain(weighted)), 1e-5)
    sent = pickle.loads(pickle.dumps(weighted.tocsr()[3]))
    for given in (row, dict(zip(row.indices, row.data, strict=True)), np.repeat(row.indices, row.data), sent):
        np.testing.assert_allclose(scores(model, given).ravel(), right[3], 1e-5)


@pytest.mark.parametrize(
    "way",
    [
        lambda train: reloaded(fitted(train)),
        lambda train: copy.deepcopy(pickle.loads(pickle.dumps(fitted(train)))),
        lambda train: fitted(Interactions(pickle.loads(pickle.dumps(train)))),
        lambda train: fitted(train.split(0.4, seed=0)[0]),
        lambda train: fitted(train.T.T),
        lambda train: reloaded(fitted(train.tocsr()[2:8])),
        lambda train: fitted(train.weighted("log").weighted("bm25")),
    ],
    ids=["saved", "pickled model", "pickled data", "split", "transposed", "some users", "weighted again"],
)
def test_the_weighting_survives(way):
    weighted = Interactions(COUNTS).weighted("bm25")
    model = way(weighted)
    np.testing.assert_allclose(scores(model, COUNTS), scores(model, weighted), 1e-5)


@pytest.mark.slow
def test_it_survives_on_either_device(device):
    weighted = Interactions(COUNTS).weighted("bm25")
    model = fitted(weighted).to("cpu" if device.name == "cpu" else "cuda")
    np.testing.assert_allclose(*(device.host(scores(model, given)) for given in (COUNTS, weighted)), 1e-5)


@pytest.mark.slow
def test_it_survives_training_on_a_cluster():
    weighted = Interactions(COUNTS).weighted("bm25")
    with pytest.importorskip("distributed").Client(processes=False, n_workers=2, dashboard_address=None) as client:
        model = fitted(weighted, client=client)
    np.testing.assert_allclose(scores(model, COUNTS), scores(model, weighted), 1e-5)


def test_it_survives_a_transpose_and_a_choice_of_items():
    turned = Interactions(COUNTS).weighted("bm25").T
    np.testing.assert_allclose(scores(model := fitted(turned), COUNTS.T), scores(model, turned), 1e-5)
    some = Interactions(COUNTS).weighted("tfidf").tocsr()[:, 2:]
    np.testing.assert_allclose(scores(model := fitted(some), COUNTS[:, 2:]), scores(model, some), 1e-5)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_partial_fit_weights_the_sum_of_a_users_counts(scheme):
    pairs, row = COUNTS.tocoo(), COUNTS[3]
    weighted = Interactions.from_pairs(pairs.row, 2 * pairs.col, pairs.data).weighted(scheme)
    model, before = fitted(weighted), plain(weighted).toarray()
    for share in (0.25, 0.75):
        more = Interactions.from_pairs([-1] * row.nnz, 2 * row.indices, share * row.data)
        model = reloaded(model).partial_fit(more)
    np.testing.assert_allclose(plain(model.fitted.seen).toarray(), np.vstack([before[3], before]), 1e-6)
    # A new item comes between the old ones, whose statistics move with them.
    model.partial_fit(Interactions.from_pairs([50], [1], [500]))
    model.partial_fit(Interactions.from_pairs([51] * row.nnz, 2 * row.indices, row.data))
    np.testing.assert_allclose(plain(model.fitted.seen).toarray()[-1], np.insert(before[3], 1, 0), 1e-6)


def test_partial_fit_takes_weights_as_they_are_and_drops_a_cancelled_count():
    train, test = (weighted := Interactions(COUNTS).weighted("bm25")).split(0.4, seed=0)
    for more in (test.tocsr(), test):
        model = fitted(train).partial_fit(more)
        assert (model.fitted.seen.host != weighted.host).nnz == 0
    model.partial_fit(Interactions.from_pairs([0], COUNTS.indices[:1], -COUNTS.data[:1]))
    assert model.fitted.seen.nnz == COUNTS.nnz - 1
