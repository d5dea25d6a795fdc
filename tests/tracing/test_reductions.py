"""A fused function that ends in a reduction."""

import numpy as np
import pytest

import cuops
from tests.closeness import assert_close, cases, normal, wide
from tests.values import BF16

X, ROW = normal("f4", 6, 50, 40), normal("f4", 40, seed=1)


@pytest.mark.parametrize(
    ("name", "axis", "keepdims"),
    cases(
        [("sum", None, False), ("mean", 1, True), ("max", -1, False), ("min", (0, 2), True)],
        [("sum", 0, True), ("mean", -1, False), ("max", None, True), ("min", 1, False), ("sum", (), False)],
    ),
)
def test_each_reduction_over_any_axes(device, name, axis, keepdims):
    fused = cuops.fuse(lambda x, row, scale: getattr(cuops, name)(x * row + scale, axis, keepdims=keepdims))
    terms = wide(X * ROW + np.float32(3))
    scale = getattr(np, name)(np.abs(terms), axis, keepdims=keepdims)
    assert_close(device.call(fused, X, ROW, 3.0), getattr(np, name)(terms, axis, keepdims=keepdims), "f4", scale)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_result_that_is_stored_across_its_row(device, axis):
    def spread(x, y):
        y[...] = x.min(axis, keepdims=True)
        return y

    x = X[0, :4]
    np.testing.assert_array_equal(device.call(cuops.fuse(spread), x, 0 * x), spread(x, 0 * x))


def test_it_is_one_launch_with_no_temporary(simulator):
    import cupy

    x = cupy.asarray(X)
    cuops.fuse(lambda x: (x * x).sum(axis=-1))(x)
    assert len(simulator.launches) == 1


def test_methods_and_twins_are_the_same(device):
    whole = np.arange(60, dtype="i2").reshape(3, 20) - 30
    spellings = [lambda x: abs(x).sum(1), lambda x: np.sum(abs(x), axis=1)]
    if device.name != "cpu":
        import cupy

        spellings.append(lambda x: cupy.sum(abs(x), axis=1))
    for spelling in spellings:
        result = device.call(cuops.fuse(spelling), whole)
        assert (result.dtype, result.tolist()) == (np.int64, abs(whole).sum(1).tolist())


def test_cupys_other_reductions(simulator):
    import cupy

    fused = cuops.fuse(lambda x: (cupy.max(-x, axis=0), cupy.min(-x, axis=0), cupy.mean(-x, axis=0)))
    results = fused(cupy.asarray(np.arange(6, dtype="f4").reshape(3, 2)))
    assert [cupy.asnumpy(result).tolist() for result in results] == [[0, -1], [-4, -5], [-2, -3]]


@pytest.mark.parametrize("dtype", cases([np.float16], [BF16]))
def test_16_bit_terms_stay_in_float32(device, dtype):
    # In float16 each square would be infinite.
    x = np.full(1000, 512, dtype)
    result = device.call(cuops.fuse(lambda x: (x * x / 4096).mean()), x)
    assert (result.dtype, float(result)) == (dtype, 64)


def test_it_reads_what_the_body_wrote(device):
    @cuops.fuse
    def step(x, change):
        before = x.sum()
        x += change
        return before, x.sum(), x * 2

    x = device.array(np.arange(100, dtype="f4"))
    before, after, doubled = map(device.host, step(x, 1.0))
    assert (before, after) == (4950, 5050)
    assert device.host(x).tolist() == (doubled / 2).tolist() == list(range(1, 101))


def test_out_may_be_part_of_the_input(device):
    x = device.array(np.arange(12, dtype="f4").reshape(3, 4))
    first_row = x[0]
    assert cuops.fuse(lambda x: (x + 1).sum(0))(x, out=first_row) is first_row
    assert device.host(x).tolist() == [[15, 18, 21, 24], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_empty_arrays(device):
    empty = np.zeros((0, 3), "f4")
    assert device.call(cuops.fuse(lambda x: (x + 1).sum(0)), empty).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="no elements to choose from"):
        device.call(cuops.fuse(lambda x: (x + 1).max(0)), empty)


def test_a_bad_axis_writes_nothing():
    @cuops.fuse
    def update_and_sum(x):
        x += 1
        return x.sum(axis=2)

    x = np.zeros((2, 3))
    with pytest.raises(ValueError, match="axis 2 is out of bounds"):
        update_and_sum(x)
    assert not x.any()
