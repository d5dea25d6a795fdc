import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.backends.cuda_capture import captured
from cuops.kernels import library_sort
from cuops.primitives.sorting import ARGSORT, SORT, SortOptions
from tests.closeness import cases, slow
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, FLOATS, REALS, assert_same, random_values, special_values

F32 = np.dtype("f4")


def stable_order(host, axis, descending):
    keys = host.astype("f4") if host.dtype == BF16 else host
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    keys, axis = (keys.ravel(), 0) if axis is None else (keys, axis)
    return keys.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)


def check(device, host, axis=-1, descending=False):
    array, order = device.mirror(host), stable_order(host, axis, descending)
    assert_same(device.host(cuops.argsort(array, axis, descending=descending)), order)
    assert_same(device.host(cuops.sort(array, axis, descending=descending)), np.take_along_axis(host, order, axis))


def with_ties(dtype, *shape):
    dtype = np.dtype(dtype)
    return np.random.default_rng(0).choice(np.concatenate([special_values(dtype), random_values(dtype, 300)]), shape)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("rows", "length"),
    cases(
        [(700, 3), (5, 1000), (9, 1000), (2, 9001)],
        [(1, 1), (300, 1), (70, 33), (2, 4096), (1, 4097), (1, 8193), (1, 300_001)],
    ),
)
def test_row_lengths(device, rows, length):
    check(device, with_ties(F32, rows, length))


@pytest.mark.parametrize(
    ("dtype", "length"), cases([("int8", 100)], [(d.name, n) for d in REALS for n in (101, 102, 9001)])
)
def test_dtypes(device, dtype, length):
    check(device, with_ties(dtype, 9 if length == 102 else 2, length), descending=length == 101)


@pytest.mark.parametrize("descending", [False, True])
def test_nan_of_either_sign_is_largest_and_zeros_tie(device, descending):
    check(device, np.array([1, -nan, -inf, nan, 0, 1, -0.0, 1, 0], "f4"), descending=descending)


def test_subnormals_keep_their_order(device):
    check(device, np.array([2e-45, 0, -2e-45, 1e-40, -1e-40], "f4"))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_views_and_axes(device, axis):
    check(device, with_ties(F32, 6, 20, 10)[::-1, 1:, ::2].transpose(2, 0, 1), axis)


def test_nothing_to_sort(device):
    check(device, np.ones((3, 0), "f4"))
    check(device, np.ones((0, 3), "f4"), None)


@slow
@pytest.mark.parametrize("shape", [(5, 70), (2, 17_001)])
def test_other_configs(device, shape):
    host = with_ties("f2", *shape)
    array = device.array(host)
    for config in sampled_configs(cuops.explain(cuops.argsort, array).kernel, device, 4):
        actual = with_configs(ARGSORT, sort=config).call(SortOptions(-1, False), array)
        assert_same(device.host(actual), stable_order(host, -1, False))


@pytest.mark.parametrize(("length", "blocks", "votes"), cases([], [(1001, 0, 1), (1001, 0, 0), (66_001, 3, 0)]))
@pytest.mark.only_on("simulator", "cuda")
def test_rows_of_one_chunk_and_of_many(device, length, blocks, votes):
    host, config = with_ties("f2", 2, length), {"block_size": 128, "unroll": 2, "blocks": blocks, "votes": votes}
    actual = with_configs(ARGSORT, sort=config).call(SortOptions(-1, True), device.array(host))
    assert_same(device.host(actual), stable_order(host, -1, True))


def by_numpy(primitive):
    config = {"block_size": 1, "unroll": 8192, "blocks": 2, "library": 1}
    return with_configs(primitive, sort=config)


@pytest.mark.parametrize(
    ("dtype", "descending"),
    cases([("float32", False), ("bfloat16", True)], [(d.name, flag) for d in REALS for flag in (False, True)]),
)
def test_numpys_sort_is_made_stable_and_keeps_every_bit(dtype, descending):
    host = with_ties(dtype, 3, 1001)[::-1, 1:]
    host[0] = -host[0] if host.dtype in FLOATS else host[0, 0]
    order, options = stable_order(host, -1, descending), SortOptions(-1, descending)
    assert_same(by_numpy(ARGSORT).call(options, host), order)
    assert by_numpy(SORT).call(options, host).tobytes() == np.take_along_axis(host, order, -1).tobytes()


def test_doubles_that_differ_only_in_their_last_bits_beside_far_ones():
    host = 1 + np.random.default_rng(0).integers(0, 3000, 5000) * np.finfo("f8").eps
    host[[7, 900]] = -inf, nan
    assert_same(by_numpy(ARGSORT).call(SortOptions(-1, False), host), np.argsort(host, kind="stable"))


def test_the_rule_leaves_long_rows_to_numpy_and_says_so():
    plan = cuops.explain(cuops.sort, np.empty((2000, 2000), "f4"))
    assert plan.config["library"] == 1
    assert "host    the array library's sort" in str(plan)
    assert cuops.explain(cuops.sort, np.empty((2000, 4), "f4")).config["library"] == 0


@pytest.mark.only_on("simulator", "cuda")
def test_cupy_gets_one_long_row_with_no_negative_nan(device, monkeypatch):
    host = with_ties(F32, 5001)
    host[::50] = -nan

    def sort_as_thrust_does(row):
        values = device.host(row)
        with np.errstate(invalid="ignore"):
            order = np.lexsort((values, ~(np.isnan(values) & np.signbit(values))))
        device.backend.copy_bytes(row, device.array(values[order]))

    monkeypatch.setattr(library_sort, "_LEAST_GPU_LENGTH", 5000)
    monkeypatch.setattr(device.backend.library.ndarray, "sort", sort_as_thrust_does)
    array, sort = device.array(host), with_configs(SORT)
    assert cuops.explain(cuops.sort, array).config["library"] == 1
    assert_same(device.host(sort.call(SortOptions(-1, False), array)), np.sort(host, kind="stable"))


@pytest.mark.only_on("cuda")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_cupys_own_sort_gives_the_same_values_also_in_a_graph(device, dtype):
    cupy, host = device.backend.library, with_ties(dtype, 1 << 20)
    try:
        cupy.sort(device.array(host[:9]))
    except RuntimeError as error:
        pytest.skip(f"this driver does not run Thrust ({error})")
    array, stream, results = device.array(host), cupy.cuda.Stream(non_blocking=True), []
    results.append(cuops.sort(array))
    device.backend.synchronize()
    captured(stream, lambda: results.append(cuops.sort(array))).launch(stream)
    stream.synchronize()
    for result in results:
        assert_same(device.host(result), np.sort(host, kind="stable"))


def test_bad_input():
    with pytest.raises(TypeError, match=r"sort: .*complex64"):
        cuops.sort(np.ones(3, "c8"))
    with pytest.raises(np.exceptions.AxisError, match="argsort: axis 1"):
        cuops.argsort(np.ones(3), 1)
