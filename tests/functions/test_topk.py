import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.primitives.topk import TOPK, TopKOptions
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import FLOATS, REALS, assert_same, random_values, special_values


def best_first(host, k, axis=-1, largest=True):
    """By a stable sort of dense ranks, in which NaN is the largest and the zeros are one."""
    ranks = np.unique(wide(host) if host.dtype in FLOATS else host, return_inverse=True)[1].reshape(host.shape)
    return np.argsort(-ranks if largest else ranks, axis, kind="stable").take(np.arange(k), axis)


def check(device, host, k, axis=-1, largest=True, run=cuops.topk):
    values, indices = map(device.host, run(device.mirror(host), k, axis, largest=largest))
    expected = best_first(host, k, axis, largest)
    assert_same(indices, expected)
    assert values.dtype == host.dtype
    assert values.tobytes() == np.take_along_axis(host, expected, axis).tobytes()


# Rows, length, k, and the launches of the selection on a GPU. Split rows take 2, or for a large k one for each round.
REGIMES = cases(
    [(50, 64, 8, 1), (9, 1501, 70, 1), (2, 16_384, 100, 2), (2, 5000, 1025, 1), (2, 40_001, 2049, 8)],
    [(50, 1, 1, 1), (9, 65, 65, 1), (5, 3001, 1, 1), (2, 16_383, 100, 1), (2, 5000, 1024, 1), (1, 2500, 2500, 1)],
)


@pytest.mark.sanitize
@pytest.mark.parametrize(("rows", "length", "k", "launches"), REGIMES)
def test_every_regime_on_easy_and_hard_rows(device, rows, length, k, launches):
    host = normal("f4", rows, length)
    for data in (host, np.round(host), np.sort(host), np.ones_like(host)):
        check(device, data, k)
    plan = cuops.explain(cuops.topk, device.array(host), k)
    assert device.name == "cpu" or len(plan.kernel.launches(plan.config, plan.device)) == launches


_QUICK = [("float16", True, 40), ("float64", False, 40), ("int8", False, 40), ("uint64", True, 1100)]
_ALL = [(dtype.name, largest, k) for dtype in REALS for largest, k in ((True, 40), (False, 1100))]


@pytest.mark.parametrize(("dtype", "largest", "k"), cases(_QUICK, [case for case in _ALL if case not in _QUICK]))
def test_dtypes(device, dtype, largest, k):
    dtype = np.dtype(dtype)
    host = random_values(dtype, (2, 1120))
    special = special_values(dtype)
    host[0] = np.resize(special, 1120)
    host[1, 100 : 100 + special.size] = special
    check(device, host, k, largest=largest)


_SHORT = [(d.name, n, k) for d in REALS for n, k in ((3, 2), (37, 1), (161, 6), (700, 33), (4095, 512))]


@pytest.mark.parametrize(("dtype", "length", "k"), cases([("float16", 161, 6), ("float64", 37, 3)], _SHORT))
def test_short_rows(device, dtype, length, k):
    pool = np.concatenate([special_values(np.dtype(dtype)), random_values(np.dtype(dtype), 100)])
    check(device, np.random.default_rng(0).choice(pool, (19, length + 1))[:, 1:], k, largest=k % 2 == 0)


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(("rows", "length", "k"), cases([(2, 3000, 200)], [(9, 400, 70), (2, 9000, 1500)]))
def test_numpy_selects_among_doubles_that_differ_only_in_their_last_bits(device, rows, length, k):
    host = 1 + np.random.default_rng(0).integers(0, 2 * length, (rows, length)) * np.finfo("f8").eps
    assert cuops.explain(cuops.topk, host, k).config["library"] == 1
    check(device, host, k, largest=k != 70)


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(("role", "k"), [("filter", 200), ("radix", 1100)])
def test_a_cpu_can_also_select_without_numpy(device, role, k):
    op = with_configs(TOPK, **{role: {"block_size": 1, "line_width": 32, "unroll": 1, "library": 0}})
    for host in (np.round(normal("f4", 2, 3000)), np.ones((2, 3000), "f4")):
        check(device, host, k, run=lambda x, k, axis, largest: op.call(TopKOptions(k, axis, largest), x))


def test_ties_nan_zeros_and_subnormals(device):
    assert device.call(cuops.topk, np.array([5, 5, 5, 5, 5, 1], "f4"), 2)[1].tolist() == [0, 1]
    host = np.array([-0.0, inf, -nan, 0.0, 2e-45, nan, 3e-44, -0.0], "f4")
    assert device.call(cuops.topk, host, 8)[1].tolist() == [2, 5, 1, 6, 4, 0, 3, 7]
    assert device.call(cuops.topk, host, 8, largest=False)[1].tolist() == [0, 3, 7, 4, 6, 1, 2, 5]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_of_a_view(device, axis):
    check(device, normal("f4", 8, 9, 16)[::-1, 1:, ::2], 3, axis)


def test_k_of_zero_and_no_rows(device):
    values, indices = device.call(cuops.topk, np.array([1.0, 2.0]), 0)
    assert (values.shape, values.dtype, indices.shape, indices.dtype) == ((0,), "f8", (0,), "i8")
    assert device.call(cuops.topk, np.ones((0, 5)), 2)[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("k", "error", "message"),
    [
        (3, ValueError, "topk: k must be from 0 to 2, .* not 3"),
        (-1, ValueError, "not -1"),
        (1.0, TypeError, "k must be an integer"),
    ],
)
def test_bad_k(device, k, error, message):
    device.call(cuops.topk, np.ones(2, "f4"), 1)
    with pytest.raises(error, match=message):
        device.call(cuops.topk, np.ones(2, "f4"), k)


@slow
def test_more_than_65535_rows_and_a_row_of_ten_million(device):
    check(device, normal("f4", 66_000, 3), 2)
    host = normal("f4", 10_000_000)
    for k in (10, 3000):
        expected = np.argpartition(-host, 2 * k)[: 2 * k]
        expected = expected[np.lexsort((expected, -host[expected]))][:k]
        assert_same(device.call(cuops.topk, host, k)[1], expected)


@pytest.mark.parametrize("function", [cuops.topk, cuops.softmax_topk])
def test_a_small_k_takes_one_read(simulator, function):
    array = cuops.backends.get_backend("cuda").to_device(normal("f4", 2, 8192))
    with simulator.profiling(blocks=100):
        function(array, 4)
    assert array.nbytes < sum(launch.used_bytes for launch in simulator.launches) < 1.02 * array.nbytes


@slow
@pytest.mark.parametrize(
    ("role", "k"), [("filter", 70), ("radix", 1500), ("sort", 9000), ("short_rows", 3), ("short_rows", 40)]
)
def test_other_configs(device, role, k):
    host = np.round(100 * normal("f4", *((41, 13 * k // 3) if role == "short_rows" else (2, 20_003))))
    plan = cuops.explain(cuops.topk, device.array(host), k)
    kernel = next(own.kernel for own in (plan, *plan.helpers) if isinstance(own.kernel, TOPK.kernels[role]))
    for config in sampled_configs(kernel, device, 7):
        op = with_configs(TOPK, **{role: config})
        check(device, host, k, run=lambda x, k, axis, largest, op=op: op.call(TopKOptions(k, axis, largest), x))


@pytest.mark.parametrize(
    ("dtype", "length", "k"),
    cases([("f4", 131, 5), ("f2", 20_000, 5), ("f4", 5000, 1025)], [("f8", 20_001, 5), ("i2", 100, 100)]),
)
def test_softmax_topk(device, dtype, length, k):
    host = (3 * normal("f8", 5 + length % 2 * 6, length)).astype(dtype)
    if dtype != "i2":
        host[0], host[1, 7], host[2, -1], host[3, 3:] = -inf, inf, nan, -inf
    probabilities, indices = device.call(cuops.softmax_topk, host, k)
    assert_same(indices, best_first(host, k))
    with np.errstate(invalid="ignore"):
        terms = np.exp(wide(host) - wide(host).max(1, keepdims=True))
    exact = np.take_along_axis(terms / terms.sum(1, keepdims=True), indices, 1)
    assert_close(probabilities, exact, "f8" if dtype == "i2" else dtype, steps=32)


def test_softmax_topk_of_huge_logits(device):
    assert device.call(cuops.softmax_topk, np.array([1000, 1000, -inf], "f4"), 3)[0].tolist() == [0.5, 0.5, 0]
