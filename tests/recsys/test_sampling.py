import numpy as np
import pytest
import scipy.stats

from cuops.recsys import sample_negatives
from cuops.recsys.sampling import Triples
from tests.recsys.matrices import factors, on, ratings


def philox(counter, key):
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [
            (second >> 32) ^ counter[1] ^ key[0],
            second % 2**32,
            (first >> 32) ^ counter[3] ^ key[1],
            first % 2**32,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_the_reference_generator_gives_the_published_answer():
    assert philox([0] * 4, [0, 0]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.sanitize
@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_every_draw_is_a_rank_among_the_unseen(device, distribution):
    dense, users, seed = ratings(), np.arange(48)[::-2] // 2, 2**63 + 5
    weights = np.count_nonzero(dense, 0) if distribution == "popularity" else np.ones(40, int)
    drawn = device.call(sample_negatives, on(device, dense), users, 7, seed=seed, distribution=distribution)
    for number, (row, column) in enumerate(np.ndindex(24, 7)):
        choices = np.repeat(np.arange(40), weights * (dense[users[row]] == 0))
        low, high, *_ = philox([number, 0, 0, 0], [seed % 2**32, seed >> 32])
        assert drawn[row, column] == (choices[(high << 32 | low) * len(choices) >> 64] if len(choices) else -1)


def test_draws_are_unbiased_and_a_full_row_gives_minus_one(device):
    drawn = device.call(sample_negatives, on(device, [[0, 1, 0, 1, 0], [1] * 5]), np.array([0, 1]), 30_000, seed=0)
    assert set(drawn[1]) == {-1}
    counts = np.bincount(drawn[0])
    assert counts[[1, 3]].tolist() == [0, 0]
    assert scipy.stats.chisquare(counts[::2]).pvalue > 0.01


def test_bad_arguments(device):
    matrix = on(device, ratings())
    with pytest.raises(IndexError, match=r"sample_negatives: users\[0\] is -1, which is out of range for 24 users"):
        device.call(sample_negatives, matrix, np.array([-1]), seed=0)
    assert device.call(sample_negatives, matrix, np.array([24]), seed=0, check=False).tolist() == [[-1]]
    for change in ({"seed": -1}, {"seed": 2**64}, {"n": -1}, {"distribution": "zipf"}):
        with pytest.raises(ValueError, match=f"sample_negatives: {next(iter(change))} must be"):
            device.call(sample_negatives, matrix, np.array([0]), **{"seed": 0, **change})


@pytest.mark.parametrize("by_user", [False, True])
def test_training_triples_are_positives_and_unseen_items(device, by_user):
    dense = ratings()
    tables = device.array(factors(24, 8)), device.array(factors(40, 8, seed=1))
    triples = Triples(on(device, dense), 0, "uniform", by_user=by_user)
    users, positives, negatives = np.hstack(
        [device.host(triples.gradients(3000, tables)[2]).reshape(3, -1) for _ in range(2)]
    )
    assert (dense[users, positives - 24] > 0).all()
    assert (dense[users, negatives - 24] == 0).all()
    assert not np.array_equal(users[:3000], users[3000:])
    shares = (dense[1:] > 0).any(1) if by_user else (dense[1:] > 0).sum(1)
    assert scipy.stats.chisquare(np.bincount(users)[1:], 6000 * shares / shares.sum()).pvalue > 0.01
