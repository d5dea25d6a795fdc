"""Very short rows, of which a thread takes several."""

import numpy as np
import pytest

import cuops
from tests.closeness import assert_close, cases, normal, wide

# A dtype, a shape, and whether the array is a part of a larger one.
LAYOUTS = cases(
    [("f2", (1031, 3), False), ("f4", (3, 37, 13), True)],
    [
        ("f4", (1024, 2), False),
        ("f4", (777, 3), True),
        ("f2", (5, 31, 4), True),
        ("f2", (2, 64, 5), False),
        ("f2", (300, 10), False),
        ("f2", (300, 29), True),
        ("f8", (16, 8), False),
        ("f8", (129, 7), True),
    ],
)


def rows_of(device, dtype, shape, is_sliced):
    size = np.prod(shape[1:]) + shape[-1] * (is_sliced and len(shape) > 2)
    flat = normal(dtype, shape[0] * size + 1)[is_sliced : shape[0] * size + is_sliced]
    x = flat.reshape(shape[0], -1, shape[-1])[:, : shape[-2]] if len(shape) > 2 else flat.reshape(shape)
    return wide(x), device.mirror(x)


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "shape", "is_sliced"), LAYOUTS)
def test_reductions(device, dtype, shape, is_sliced):
    exact, x = rows_of(device, dtype, shape, is_sliced)
    assert device.host(cuops.argmax(x, -1)).tolist() == exact.argmax(-1).tolist()
    assert_close(device.host(cuops.var(x, -1)), exact.var(-1), dtype, 4)


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "shape", "is_sliced"), LAYOUTS)
def test_softmax_in_place(device, dtype, shape, is_sliced):
    exact, x = rows_of(device, dtype, shape, is_sliced)
    cuops.softmax(x, out=x)
    assert_close(device.host(x), np.exp(exact) / np.exp(exact).sum(-1, keepdims=True), dtype, 1)


@pytest.mark.slow
@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "shape", "is_sliced"), LAYOUTS)
def test_scans_beside_values_for_each_row_and_each_place(device, dtype, shape, is_sliced):
    exact, x = rows_of(device, dtype, shape, is_sliced)
    by_row, by_place = normal(dtype, *shape[:-1], 1, seed=1), normal(dtype, shape[-1], seed=2)

    def body(x, by_row, by_place):
        return (x * by_row).cumsum(-1), x * by_place - x.max(-1, keepdims=True), (x + by_row).sum(-1)

    results = cuops.fuse(body)(x, device.array(by_row), device.array(by_place))
    for actual, wanted in zip(results, body(exact, wide(by_row), wide(by_place)), strict=True):
        assert_close(device.host(actual), wanted, dtype, 30)
