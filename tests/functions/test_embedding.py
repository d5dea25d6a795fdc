import numpy as np
import pytest

import cuops
from cuops.kernels import gather
from cuops.primitives.embedding import BAG, LOOKUP, BagOptions
from cuops.primitives.primitive import Checked
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, INTEGERS, assert_same, random_values


def ids(count, limit, dtype="i8", seed=0):
    return np.random.default_rng(seed).integers(0, limit, count).astype(dtype)


TABLES = {
    "wide rows": lambda: normal("f4", 50, 64),
    "odd rows": lambda: normal("f2", 50, 7),
    "long odd rows": lambda: normal("f2", 50, 21),
    "bytes": lambda: random_values(np.dtype("i1"), (50, 48)),
    "offset": lambda: normal("f4", 50, 17)[::-1, 1:],
    "transposed": lambda: normal("f8", 6, 50).T,
    "one axis": lambda: normal("f4", 50),
    "unmerged axes": lambda: normal("f4", 50, 4, 8)[:, :, :4],
    "complex": lambda: normal("c16", 50, 3),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("layout", TABLES)
def test_lookup(device, layout):
    table, indices = TABLES[layout](), ids((30, 11), 50)
    assert (
        device.host(cuops.embedding_lookup(device.mirror(table), device.array(indices))).tobytes()
        == table[indices].tobytes()
    )


@pytest.mark.parametrize(
    "dtype", cases(["uint8", "int32"], [d.name for d in INTEGERS if d.name not in ("uint8", "int32")])
)
def test_any_indices(device, dtype):
    table, indices = normal("f4", 50, 64), ids((6, 10), 50, dtype)
    for view in (indices.T, indices[0, ::-2], indices[0, 0, ...], indices[:0]):
        assert_same(device.host(cuops.embedding_lookup(device.array(table), device.mirror(view))), table[view])


def test_the_last_row_of_a_table_past_4_gib(device):
    table = device.empty((2**23 + 1, 128), "f4")
    cuops.add(device.array(np.arange(128, dtype="f4")), 0, out=table[-1])
    last = device.array([2**23], "i4")
    assert device.host(cuops.embedding_lookup(table, last)).tolist() == [list(range(128))]
    assert device.host(cuops.embedding_bag(table, last, device.array([0]))).tolist() == [list(range(128))]


CALLS = {
    "embedding_lookup": lambda table, indices, starts, **more: cuops.embedding_lookup(table, indices, **more),
    "embedding_bag": lambda table, indices, starts, **more: cuops.embedding_bag(table, indices, starts, **more),
    "embedding_backward": lambda table, indices, starts, **more: cuops.embedding_backward(table, indices, 3, **more),
}


@pytest.mark.parametrize("bad", [3, -1, 2**32 + 1])
@pytest.mark.parametrize("name", CALLS)
def test_a_bad_index(device, name, bad):
    arguments = [device.array(host) for host in (np.ones((3, 64), "f4"), [0, bad, 2], [0, 1, 2])]
    out = device.array(np.full((3, 64), 7, "f4"))
    with pytest.raises(IndexError, match=rf"{name}: indices\[1\] is {bad}, which is out of range for 3 rows"):
        CALLS[name](*arguments, out=out)
    assert set(device.host(out).ravel()) == {7}
    assert device.host(CALLS[name](*arguments, check=False))[:, 0].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 2, 2], r"offsets\[0\] is 1, but must be 0"),
        ([0, 200, 100], r"offsets\[2\] is 100, which is less than the 200 before it"),
        ([0, -1, 5], r"offsets\[1\] is -1"),
        ([0, 1, 301], r"offsets\[2\] is 301, which is past the 300 indices"),
    ],
)
def test_bad_offsets(device, offsets, message):
    arguments = [device.array(host) for host in (np.ones((3, 64), "f4"), ids(300, 3), offsets)]
    out = device.array(np.full((3, 64), 7, "f4"))
    with pytest.raises(IndexError, match=message):
        cuops.embedding_bag(*arguments, out=out)
    assert set(device.host(out).ravel()) == {7}
    assert cuops.embedding_bag(*arguments, check=False).shape == (3, 64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t, i: cuops.embedding_lookup(t, t), TypeError, "indices must have an integer dtype, not float64"),
        (lambda t, i: cuops.embedding_lookup(t, i > 0), TypeError, "not bool"),
        (lambda t, i: cuops.embedding_bag(t, i, i, mode="max"), ValueError, "mode must be 'sum' or 'mean', not 'max'"),
        (lambda t, i: cuops.embedding_bag(t, i, i, weights=t[0]), ValueError, r"weights has shape \(4,\)"),
        (lambda t, i: cuops.embedding_bag(t, i[None], i), ValueError, "indices must have 1 axis"),
        (lambda t, i: cuops.embedding_backward(t, i, 3), ValueError, "must begin with that of indices"),
        (lambda t, i: cuops.embedding_backward(t[:2], i, -1), ValueError, "num_rows must be at least 0, not -1"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((3, 4)), np.zeros(2, int))


# Around one chunk and one chunk of chunks, starting on and off their boundaries.
LENGTHS = [0, 128, 1, 127, 129, 0, 3, 16_384 - 388, 16_385, 5, 300, 0]


def bags(lengths):
    return ids(sum(lengths), 50), np.cumsum([0, *lengths[:-1]]), np.repeat(np.arange(len(lengths)), lengths)


def summed(rows, segments, count):
    total, size = np.zeros((2, count, *rows.shape[1:]), np.longdouble)
    np.add.at(total, segments, rows)
    np.add.at(size, segments, np.abs(rows))
    return total, size


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "columns", "mode", "weighted"),
    cases(
        [("f4", 16, "sum", False), ("f2", 11, "mean", True)],
        [(BF16, 24, "sum", True), ("f8", 3, "mean", False), ("f4", 67, "sum", True)],
    ),
)
def test_bags_of_every_length(device, dtype, columns, mode, weighted):
    table = normal(dtype, 50, columns)
    for lengths in (LENGTHS, [128], [129], [0, 0]):
        indices, offsets, segments = bags(lengths)
        weights = normal("f4", indices.size) if weighted else None
        total, size = summed(wide(table)[indices] * (weights[:, None] if weighted else 1), segments, len(lengths))
        divisor = np.maximum(lengths, 1)[:, None] if mode == "mean" else 1
        actual = device.call(cuops.embedding_bag, table, indices, offsets, mode=mode, weights=weights)
        assert_close(actual, total / divisor, dtype, size / divisor)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "count"), cases([("f4", 1), ("f4", 2048), ("f4", 2049), ("f2", 20_000)], [("f8", 5000), (BF16, 5000)])
)
def test_backward_sums_repeated_ids(device, dtype, count):
    indices = np.minimum(np.random.default_rng(0).zipf(1.3, (count, 1)), 70).astype("i4")
    dy = normal(dtype, count, 1, 16)
    total, size = summed(wide(dy)[:, 0], indices[:, 0], 80)
    actual = device.call(cuops.embedding_backward, dy, indices, 80)
    assert_close(actual, total, dtype, size)
    assert_same(actual, cuops.embedding_backward(dy, indices, 80))


@pytest.mark.only_on("simulator", "cuda")
@pytest.mark.parametrize(("dtype", "columns", "mode"), cases([("f4", 16, "mean")], [("f2", 11, "sum")]))
def test_a_thread_that_takes_several_short_bags_gives_the_same_bits(device, dtype, columns, mode, monkeypatch):
    lengths = [*np.random.default_rng(0).poisson(1.2, 300), 129, 0, 0, 128, 1, 0]
    indices, offsets, _ = bags(lengths)
    indices[5] = 50
    arrays = normal(dtype, 50, columns), indices, offsets, normal("f4", indices.size)
    monkeypatch.setattr(gather, "_LEAST_SHARE_OF_THREADS", 1e-9)
    options, on_device = BagOptions(mode, False), [*map(device.array, arrays)]
    assert ", 1>;" not in cuops.explain(cuops.embedding_bag, *on_device[:3]).launches[-1].source.replace("\n   ", "")
    assert_same(device.host(with_configs(BAG).call(options, *on_device)), BAG.call(options, *arrays))


def test_backward_of_nothing_is_zero(device):
    assert_same(
        device.call(cuops.embedding_backward, np.ones((0, 4), "f4"), np.ones(0, int), 3), np.zeros((3, 4), "f4")
    )


def test_one_frequent_id_is_shared_among_threads(simulator):
    backend = cuops.backends.get_backend("cuda")
    dy, indices = backend.to_device(np.ones((40_000, 16), "f4")), backend.to_device(np.zeros(40_000, "i4"))
    assert backend.to_host(cuops.embedding_backward(dy, indices, 2))[:, 0].tolist() == [40_000, 0]
    threads = [launch.grid[0] * launch.block[0] for launch in simulator.launches if "SegmentSums" in launch.name]
    assert len(threads) == 3
    assert threads[0] >= 40_000 // 128 * 4


@slow
def test_other_configs(device):
    table, (indices, offsets, _) = normal("f4", 50, 136), bags([0, 128, 1, 300, 7])
    arrays = tuple(map(device.array, (table, indices, offsets)))
    for config in sampled_configs(cuops.explain(cuops.embedding_lookup, *arrays[:2]).kernel, device, 8):
        assert_same(device.host(with_configs(LOOKUP, gather=config).call(Checked(False), *arrays[:2])), table[indices])
    expected = device.host(cuops.embedding_bag(*arrays))
    for config in sampled_configs(cuops.explain(cuops.embedding_bag, *arrays).kernel, device, 8):
        assert_same(
            device.host(with_configs(BAG, gather_sum=config).call(BagOptions("sum", False), *arrays, None)), expected
        )
