"""A real cluster of two processes gives the results of one, even if a worker dies."""

import collections
import os
import pickle
import signal

import numpy as np
import pytest

import cuops
from cuops import ops, paths
from cuops.autotune import cache
from cuops.recsys import ALS, Interactions, evaluate, recommend
from tests.closeness import assert_close, normal, wide
from tests.processes import ROOT
from tests.recsys.matrices import ratings
from tests.values import assert_same

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")


class NoTuningFiles(distributed.WorkerPlugin):
    """The same bits need the same configs, and the tests' own process has the rule's."""

    def setup(self, worker):
        paths.SHIPPED_TUNING = ROOT / ".cache" / "no-such-folder"
        cache.user_folder = lambda: paths.SHIPPED_TUNING


@pytest.fixture(scope="module")
def cluster_client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        client.register_plugin(NoTuningFiles())
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2)
    return cluster_client


@pytest.fixture(scope="module")
def data():
    users, items = np.nonzero(ratings(120, 90) > 0)
    return Interactions.from_pairs([f"user {user}" for user in users], items * 10).split(0.2, seed=0)


def kill_a_worker(client):
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)


def held_kinds(dask_worker):
    return [(key, type(value).__name__) for key, value in dask_worker.data.items()]


def model(**more):
    return ALS(factors=8, regularization=1, alpha=3, iterations=3, **more)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_fit_recommend_and_evaluate(client, data, solver):
    (train, test), losses, shards = data, ([], []), []

    def watch(epoch, loss):
        losses[1].append(loss)
        held = client.run(held_kinds)
        shards.append({worker: {key for key, kind in own if kind == "Interactions"} for worker, own in held.items()})

    alone = model(solver=solver).fit(train, callback=lambda epoch, loss: losses[0].append(loss))
    shared = model(solver=solver).fit(train, callback=watch, client=client)
    assert_same(shared.user_factors, alone.user_factors)
    assert_same(shared.item_factors, alone.item_factors)
    assert losses[1] == pytest.approx(losses[0])
    # Each worker has a shard of the users and one of the items, and the same ones throughout.
    assert [len(keys) for keys in shards[-1].values()] == [2, 2]
    assert all(shards[-1][worker] <= keys for worker, keys in shards[0].items())

    ids, scores = shared.recommend(train.user_ids, 5, client=client)
    expected_ids, expected_scores = alone.recommend(train.user_ids, 5)
    assert_same(ids, expected_ids)
    np.testing.assert_allclose(scores, expected_scores, atol=1e-6)
    assert evaluate(shared, train, test, client=client) == pytest.approx(evaluate(alone, train, test))


@pytest.mark.slow
def test_a_worker_is_killed_between_epochs(client, data):
    shared = model().fit(data[0], callback=lambda epoch, loss: epoch == 1 and kill_a_worker(client), client=client)
    assert_same(shared.user_factors, model().fit(data[0]).user_factors)


def die_once_in(name, marker):
    """On a worker: the first of them to call this function of the scoring module is killed inside it."""
    from cuops.recsys import scoring

    real = getattr(scoring, name)

    def dying(*arguments):
        setattr(scoring, name, real)
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return real(*arguments)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(scoring, name, dying)


@pytest.mark.slow
def test_a_worker_is_killed_inside_a_task(client, tmp_path):
    users, items = np.round(normal("f4", 50, 8) * 4), np.round(normal("f4", 30, 8, seed=1) * 4)
    client.run(die_once_in, "best_items", tmp_path / "died")
    ids, _ = recommend(users, items, 3, client=client)
    assert (tmp_path / "died").exists()
    assert_same(ids, np.argsort(-users @ items.T, kind="stable")[:, :3])


@pytest.mark.slow
def test_errors_reach_the_caller(client):
    with pytest.raises(ValueError, match="k must be"):
        recommend(np.ones((4, 2)), np.ones((3, 2)), -1, client=client)
    with pytest.raises(TypeError, match=r"client must be a dask\.distributed\.Client, not str"):
        recommend(np.ones((4, 2)), np.ones((3, 2)), 1, client="local")
    assert recommend(np.ones((0, 2)), np.ones((3, 2)), 2, client=client)[0].shape == (0, 2)


@pytest.mark.slow
def test_chunks_stay_on_the_workers_and_survive_one(client):
    host = normal("f4", 64, 50)
    x = da.from_array(host, (16, 20))
    scaled = client.persist(cuops.fuse(lambda x, scale: cuops.relu(x) * scale)(x, 2.0))
    distributed.wait(scaled)
    held = collections.Counter(key[0] for own in client.run(held_kinds).values() for key, _ in own)
    assert held[scaled.name] >= 12
    kill_a_worker(client)
    total, (_, places) = client.compute([cuops.sum(cuops.sqrt(scaled), axis=0), cuops.topk(scaled, 3)], sync=True)
    assert_close(total, np.sqrt(wide(np.maximum(host, 0) * 2)).sum(0), "f4")
    assert_same(places, np.argsort(-host, kind="stable")[:, :3])


@pytest.mark.slow
def test_ops_travel_without_their_plans(client):
    x = np.arange(6, dtype="f4").reshape(2, 3)
    for op, arguments, expected in [
        (ops.AddFwdOp((2, 3), (3,), "f4", alpha=2), (x, x[0]), x + 2 * x[0]),
        (ops.LerpTensorFwdOp(input=(2, 3), end=(3,), weight=(3,), dtype="f4"), (x, x[0], np.ones(3, "f4")), x[[0, 0]]),
        (ops.SumFwdOp((2, 3), "f4", axis=1), (x,), x.sum(1)),
    ]:
        assert_same(op(*arguments), expected)
        assert_same(client.submit(pickle.loads(pickle.dumps(op)), *arguments, pure=False).result(), expected)
