import numpy as np
import pytest

from cuops.recsys import lightgcn_embed, lightgcn_propagate
from tests.closeness import cases, wide
from tests.recsys.matrices import assert_near, factors, on, ratings, zipf


def layer(dense, users, items):
    edges = dense != 0
    weights = edges / np.sqrt(np.maximum(np.outer(edges.sum(1), edges.sum(0)), 1))
    return weights @ wide(items), weights.T @ wide(users)


def test_a_layer_by_hand(device):
    users, items = device.call(
        lightgcn_propagate, on(device, [[1, 5], [-1, 0], [0, 0]]), np.zeros((3, 1)), np.array([[1.0], [2.0]])
    )
    assert_near(users, [[0.5 + 2**0.5], [0.5**0.5], [0]], "f8")
    assert not items.any()


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("count", "dtype", "layers"), cases([(64, "f4", 3), (33, "f8", 1)], [(1, "f4", 2), (1024, "f4", 2), (8, "f4", 0)])
)
def test_the_mean_of_the_layers(device, count, dtype, layers):
    dense, tables = ratings(), [(factors(24, count, dtype), factors(40, count, dtype, 1))]
    for _ in range(layers):
        tables.append(layer(dense, *tables[-1]))
    for side, actual in enumerate(device.call(lightgcn_embed, on(device, dense), *tables[0], layers)):
        assert_near(actual, np.mean([wide(own[side]) for own in tables], axis=0), dtype)


def test_a_zipf_matrix_with_a_giant_row(device):
    dense = zipf(5, 20_000 if device.name == "simulator" else 1_000_000).toarray()
    tables = [factors(count, 4) for count in dense.shape]
    for actual, exact in zip(
        device.call(lightgcn_propagate, on(device, dense), *tables), layer(dense, *tables), strict=True
    ):
        assert_near(actual, exact, "f4")


def test_bad_arguments(device):
    with pytest.raises(ValueError, match="lightgcn_embed: user_emb has 40 rows, but the interactions have 24 users"):
        device.call(lightgcn_embed, on(device, ratings()), factors(40, 4), factors(40, 4))
    with pytest.raises(ValueError, match="layers must be at least 0"):
        device.call(lightgcn_embed, on(device, ratings()), factors(24, 4), factors(40, 4), -1)
