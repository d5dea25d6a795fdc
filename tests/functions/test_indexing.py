"""Taking and summing by index."""

import numpy as np
import pytest

import cuops
from cuops.primitives.by_index import SEGMENT_SUM, SegmentOptions
from tests.closeness import cases, normal, slow
from tests.functions.test_scans import whole
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, assert_same


def ids(low, high, *shape, dtype="i8"):
    return np.asarray(np.random.default_rng(1).integers(low, high, shape), dtype)


TAKEN = {
    "rows": lambda: (normal("f4", 50, 64), ids(-50, 50, 7, 9), 0),
    "elements": lambda: (normal("f2", 50, 8).T, ids(0, 400, 333, dtype="u2"), None),
    "middle axis": lambda: (normal("f8", 5, 9, 4)[::-1], ids(-9, 9, 2, 3, dtype="i1"), 1),
    "last axis": lambda: (whole("i1", 50, 64), ids(0, 64, 130)[::2], -1),
    "short rows": lambda: (whole("c8", 50, 1), ids(-50, 50, 70, dtype="i4"), 0),
    "one index": lambda: (normal("f4", 50, 64), ids(-50, 0), 0),
    "no index": lambda: (normal("f4", 50, 64), ids(0, 50, 0), 0),
    "of nothing": lambda: (normal("f4", 0, 3), ids(0, 3, 5), 1),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("case", cases([*TAKEN][:3], [*TAKEN][3:]))
def test_take(device, case):
    x, indices, axis = TAKEN[case]()
    assert_same(device.host(cuops.take(device.mirror(x), device.mirror(indices), axis)), np.take(x, indices, axis))


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_take_modes(device, mode):
    x, indices = normal("f4", 9), ids(-30, 30, 40)
    assert_same(device.call(cuops.take, x, indices, mode=mode), np.take(x, indices, mode=mode))


@pytest.mark.sanitize
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("bad", [-10, 9, 2**40])
def test_a_bad_index_writes_nothing_and_unchecked_reads_nothing_foreign(device, axis, bad):
    x, indices, out = (
        device.array(normal("f4", 9, 9)),
        device.array([0] * 8 + [bad]),
        device.array(np.ones((9, 9), "f4")),
    )
    with pytest.raises(IndexError, match=rf"take: indices.*{bad}"):
        cuops.take(x, indices, axis, out)
    assert (device.host(out) == 1).all()
    assert_same(device.host(cuops.take(x, indices, axis, check=False))[0, 0], device.host(x)[0, 0])


def test_the_largest_unsigned_index_is_not_minus_one(device):
    for x in (normal("f4", 9), normal("f4", 9, 8)):
        with pytest.raises(IndexError, match=str(2**64 - 1)):
            device.call(cuops.take, x, np.array([2**64 - 1], "u8"), 0)


@pytest.mark.parametrize("shape", [(9,), (9, 8)])
def test_take_into_its_own_source(device, shape):
    host, indices = normal("f4", *shape), np.arange(9)[::-1].copy()
    x = device.array(host)
    assert_same(device.host(cuops.take(x, device.array(indices), 0, x)), host[::-1])


@pytest.mark.parametrize(("shape", "axis"), cases([((5, 3, 8), 1)], [((1, 20, 1), 1), ((5, 9, 2), -1), ((70,), None)]))
def test_take_along_axis(device, shape, axis):
    x, indices = normal("f4", 5, 9, 8), ids(-8, 8, *shape)
    assert_same(device.call(cuops.take_along_axis, x, indices, axis), np.take_along_axis(x, indices, axis))


ADDED = {
    "rows": lambda: (whole("f4", 50, 64), ids(0, 50, 300), whole("f4", 300, 64), 0),
    "few among many": lambda: (whole("i4", 70_000), ids(0, 9, 5, 8, dtype="u1") * np.uint8(7), 3, 0),
    "one takes most": lambda: (whole("f4", 300, 3), ids(-9000, 300, 20_000).clip(7), whole("f4", 20_000, 1), 0),
    "last axis": lambda: (whole("f8", 6, 40)[::-1, ::2], ids(0, 20, 90, dtype="i4"), whole("f4", 90), 1),
    "middle axis": lambda: (whole("c8", 3, 5, 4), ids(0, 5, 2, 6), whole("c8", 3, 2, 6, 4), -2),
    "transposed": lambda: (whole("f2", 8, 50).T, ids(0, 50, 70), whole("f2", 70, 8), 0),
    "one index": lambda: (whole("u1", 5, 4), ids(0, 5), 200, 0),
    "no index": lambda: (whole("f4", 5, 4), ids(0, 5, 0), 1.0, 0),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("case", cases([*ADDED][:3], [*ADDED][3:]))
def test_index_add(device, case):
    host, indices, values, axis = ADDED[case]()
    x = device.mirror(host)
    assert cuops.index_add(x, device.array(indices), device.array(values) if np.ndim(values) else values, axis) is x
    np.add.at(host, (*[slice(None)] * (axis % host.ndim), indices), np.asarray(values, host.dtype))
    np.testing.assert_array_equal(device.host(x), host, strict=True)


@pytest.mark.sanitize
@pytest.mark.parametrize("bad", [-1, 2])
def test_adding_at_a_bad_index(device, bad):
    x, indices, values = device.array([1, 1], "f4"), device.array([0, bad]), device.array([1, 2], "f4")
    with pytest.raises(IndexError, match=rf"index_add: indices.*{bad}"):
        cuops.index_add(x, indices, values)
    assert device.host(x).tolist() == [1, 1]
    assert device.host(cuops.index_add(x, indices, values, check=False)).tolist() == [2, 1]


def test_values_that_overlap_the_target_are_read_first(device):
    x = device.array([1, 2, 4], "f4")
    assert device.host(cuops.index_add(x, device.array([1, 2, 0]), x)).tolist() == [5, 3, 6]


def test_segments_in_any_order(device):
    assert_same(device.call(cuops.segment_sum, np.array([1, 2, 4], "i1"), np.array([2, 0, 2]), 4), [2, 0, 5, 0])


@pytest.mark.parametrize(("dtype", "count", "value"), cases([(BF16, 1024, 1)], [("f4", 1 << 20, 0.1)]))
def test_a_long_segment_does_not_drift(device, dtype, count, value):
    (total,) = device.call(cuops.segment_sum, np.full(count, value, dtype), np.zeros(count, "i4"), 1)
    assert total.dtype == dtype
    assert float(total) == pytest.approx(count * value, rel=1e-5)


@slow
def test_every_config_gives_the_same_bits(device):
    values, segments = device.array(normal("f4", 3000, 8)), device.array(ids(-900, 30, 3000).clip(0))
    expected = device.host(cuops.segment_sum(values, segments, 30))
    kernel = cuops.explain(cuops.segment_sum, values, segments, 30, check=False).kernel
    for config in sampled_configs(kernel, device, 4):
        assert_same(
            device.host(with_configs(SEGMENT_SUM, scatter=config).call(SegmentOptions(30, True), values, segments)),
            expected,
        )


def test_bincount(device):
    x, weights = ids(0, 300, 500, dtype="i4"), whole("f4", 500)
    assert_same(device.call(cuops.bincount, x), np.bincount(x))
    assert_same(device.call(cuops.bincount, x, weights, 400), np.bincount(x, weights, 400))
    assert_same(device.call(cuops.bincount, x[:0], minlength=2), [0, 0])
    with pytest.raises(ValueError, match="no negative element, but has -1"):
        device.call(cuops.bincount, x - x.min() - 1)


X, IDS = np.ones((2, 3), "f4"), np.zeros(2, "i8")


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: cuops.take(X, X), TypeError, "take: indices must have an integer dtype"),
        (lambda: cuops.take(X, IDS, mode="fill"), ValueError, "mode"),
        (lambda: cuops.take(X[:0], IDS, 0, mode="wrap"), IndexError, "indices"),
        (lambda: cuops.take_along_axis(X, IDS), ValueError, "as many axes as x"),
        (lambda: cuops.index_add(X.copy(), IDS, X.T), ValueError, r"does not broadcast to \(2, 3\)"),
        (lambda: cuops.index_add(IDS.copy(), IDS, 0.5), TypeError, "cannot add values of float64 to x of int64"),
        (lambda: cuops.index_add(np.broadcast_to(X, X.shape), IDS, 1), ValueError, "read-only"),
        (lambda: cuops.segment_sum(X.T, IDS, 2), ValueError, "must begin with that of segment_ids"),
        (lambda: cuops.segment_sum(X, IDS, -1), ValueError, "num_segments"),
        (lambda: cuops.segment_sum(X, IDS + 2, 2), IndexError, "segment_ids"),
        (lambda: cuops.bincount(X[0]), TypeError, "x must have an integer dtype"),
    ],
)
def test_bad_input(act, error, message):
    with pytest.raises(error, match=message):
        act()
