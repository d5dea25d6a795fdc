"""Small matrices with awkward rows, and dense float64 references that share nothing with the kernels."""

import numpy as np
import scipy.sparse

from cuops.recsys import Interactions


def ratings(users=24, items=40, seed=0):
    """Dense. The first user and item have no entries, the second user has all the others, and some are negative."""
    rng = np.random.default_rng(seed)
    dense = (rng.random((users, items)) < 0.25) * rng.choice([-1, 0.5, 1, 2], (users, items))
    dense[1] = 1
    dense[0] = dense[:, 0] = 0
    return dense


def zipf(users, items):
    """User `u` has the first ``items / (u + 1) ** 2`` items, so one row is a giant."""
    lengths = items // np.arange(1, users + 1) ** 2
    columns = np.concatenate([np.arange(length) for length in lengths])
    return scipy.sparse.csr_matrix((np.ones(columns.size), columns, np.append(0, np.cumsum(lengths))), (users, items))


def on(device, matrix):
    return Interactions(scipy.sparse.csr_matrix(matrix)).to("cpu" if device.name == "cpu" else "cuda")


def factors(rows, count, dtype="f4", seed=0):
    return (np.random.default_rng(seed).standard_normal((rows, count)) / np.sqrt(count)).astype(dtype)


def als_systems(dense, items, regularization, alpha):
    items = items.astype(np.float64)
    for row in dense:
        confidence = 1 + alpha * np.abs(row)
        yield (items.T * confidence) @ items + regularization * np.eye(items.shape[1]), (confidence * (row > 0)) @ items


def assert_near(actual, expected, dtype, slack=1):
    """Within some tens of roundings of the largest value."""
    assert (actual.dtype, actual.shape) == (dtype, np.shape(expected))
    tolerance = slack * 50 * np.finfo(dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
