import numpy as np
import pytest
import scipy.special

from cuops.recsys import bpr_gradient, bpr_step
from tests.closeness import assert_close, cases, wide
from tests.recsys.matrices import assert_near, factors


def reference(u, p, n, penalty):
    u, p, n = map(wide, (u, p, n))
    score = (u * (p - n)).sum(-1)
    push = scipy.special.expit(-score)[..., None]
    loss = np.logaddexp(0, -score) + penalty / 2 * (u * u + p * p + n * n).sum(-1)
    return loss, penalty * u - push * (p - n), penalty * p - push * u, penalty * n + push * u


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("count", "dtype"), cases([(64, "f4"), (33, "f8"), (1024, "f4")], [(1, "f4"), (100, "f2"), (1023, "f8")])
)
def test_gradient(device, count, dtype):
    rows = [factors(37, count, dtype, seed) for seed in range(3)]
    for actual, exact in zip(device.call(bpr_gradient, *rows, regularization=0.1), reference(*rows, 0.1), strict=True):
        assert_close(actual, exact, dtype, np.abs(exact).max())


def test_huge_scores_do_not_overflow(device):
    user, positive = np.zeros((2, 2, 64), "f4")
    user[:, 0], positive[:, 0] = 1e3, (1e3, -1e3)
    loss, d_user, *_ = device.call(bpr_gradient, user, positive, 0 * user)
    assert (loss.tolist(), d_user[:, 0].tolist()) == ([0, 1e6], [0, 1e3])


def triples(count, users, items):
    rng = np.random.default_rng(0)
    return (
        rng.integers(0, users, count).astype("i4"),
        np.minimum(rng.zipf(1.5, count), items - 1),
        rng.integers(0, items, count).astype("u1"),
    )


def stepped(users, items, ids, rate):
    loss, *gradients = reference(users[ids[0]], items[ids[1]], items[ids[2]], 0.1)
    users, items = wide(users), wide(items)
    for table, rows, gradient in zip((users, items, items), ids, gradients, strict=True):
        np.add.at(table, rows, -rate * gradient)
    return users, items, loss.mean()


@pytest.mark.sanitize
@pytest.mark.parametrize(("count", "dtype"), cases([(64, "f4")], [(33, "f8")]))
def test_a_deterministic_step_takes_all_gradients_from_the_factors_as_passed(device, count, dtype):
    hosts, ids = (factors(9, count, dtype), factors(50, count, dtype, 1)), triples(900, 8, 50)
    tables = list(map(device.array, hosts))
    loss = bpr_step(*tables, *map(device.array, ids), learning_rate=0.05, regularization=0.1, deterministic=True)
    for actual, exact in zip((*tables, loss), stepped(*hosts, ids, 0.05), strict=True):
        assert_near(device.host(actual), exact, dtype)
    assert np.array_equal(device.host(tables[0])[8], hosts[0][8])


@pytest.mark.sanitize
def test_racing_updates_lose_none(device):
    """At a tiny rate it hardly matters which updates a triple saw, but a lost one would show."""
    hosts, ids = (factors(9, 64, "f8"), factors(50, 64, "f8", 1)), triples(3000, 8, 50)
    tables = list(map(device.array, hosts))
    loss = bpr_step(*tables, *map(device.array, ids), learning_rate=1e-10, regularization=0.1)
    *exact, mean = stepped(*hosts, ids, 1e-10)
    assert_near(device.host(loss), mean, "f8")
    for table, before, after in zip(tables, hosts, exact, strict=True):
        np.testing.assert_allclose((device.host(table) - before) / 1e-10, (after - before) / 1e-10, atol=2e-3)


def test_views_are_updated_in_place(device):
    hosts, ids = (factors(64, 9).T, factors(50, 65, seed=1)[:, 1:]), triples(900, 8, 50)
    tables = list(map(device.mirror, hosts))
    bpr_step(*tables, *map(device.array, ids), learning_rate=0.05, regularization=0.1, deterministic=True)
    for actual, exact in zip(tables, stepped(*hosts, ids, 0.05), strict=False):
        assert_near(device.host(actual), exact, "f4")


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_bad_id_writes_nothing(device, deterministic):
    hosts, ids = (
        (factors(9, 64), factors(50, 64, seed=1)),
        [np.array([own], dtype) for own, dtype in ((1, "i4"), (50, "i8"), (2, "u1"))],
    )
    arrays, options = list(map(device.array, (*hosts, *ids))), {"learning_rate": 1, "deterministic": deterministic}
    with pytest.raises(IndexError, match=r"bpr_step: positives\[0\] is 50, which is out of range for 50 items"):
        bpr_step(*arrays, **options)
    bpr_step(*arrays, **options, check=False)
    assert all(np.array_equal(device.host(table), host) for table, host in zip(arrays, hosts, strict=False))


def test_bad_tables():
    table, ids = np.ones((4, 2)), [np.zeros(1, int)] * 3
    with pytest.raises(ValueError, match="user_factors and item_factors overlap"):
        bpr_step(table, table[1:], *ids, learning_rate=1)
    with pytest.raises(TypeError, match="both tables must be of float32, or both of float64"):
        bpr_step(table, table.astype("f4"), *ids, learning_rate=1)
    with pytest.raises(ValueError, match="users has 1 ids, but negatives has 2"):
        bpr_step(table, table.copy(), *ids[:2], np.zeros(2, int), learning_rate=1)
    table.flags.writeable = False
    with pytest.raises(ValueError, match="user_factors is read-only"):
        bpr_step(table, table.copy(), *ids, learning_rate=1)
