"""Indices, scans and sorting in fused and jitted functions."""

import numpy as np
import pytest

import cuops
from tests.closeness import cases
from tests.functions.test_indexing import ids
from tests.functions.test_scans import whole


def scattered(x, i):
    sums = np.zeros_like(x)
    np.add.at(sums, i, x[i] * 2)
    return sums + 1


def read_before_a_store(x, i):
    old = x[i]
    x[...] = 0
    return old + x[i]


def permuted_in_place(x, i):
    x[...] = x[i[:9]]
    return x.sum(1)


# With the launches that each takes, if that is a promise.
BODIES = {
    "rows": (lambda x, i: (x + 1)[i] * 2, 1),
    "then a sum": (lambda x, i: (x[i] * x[i[::-1]]).sum(-1), 1),
    "scatter": (scattered, None),
    "permuted in place": (permuted_in_place, None),
    "sorted": (lambda x, i: np.take_along_axis(x + 1, np.argsort(-x, 1, kind="stable"), 1).cumsum(1) * 2, None),
    "pairs": (lambda x, i: x[i, i[::-1] // 2], 1),
    "outer": (lambda x, i: x[i[:, None], i[:3]], 1),
    "apart": (lambda x, i: x[None][0, 1:, None, i], 1),
    "after a slice": (lambda x, i: x.T[::2, i], 1),
    "twice": (lambda x, i: x[i[i]], None),
    "before a store": (read_before_a_store, None),
    "of a reduction": (lambda x, i: x.max(1)[i] + np.sort(x, None)[i], None),
    "scan of a scan": (lambda x, i: np.cumsum(np.cumsum(x, 1), 0)[-1], None),
    "truth": (lambda x, i: np.count_nonzero(x, 1) * (x > -3).all(1) + np.nansum(x, 1), 1),
}


@pytest.mark.parametrize("name", cases([*BODIES][:5], [*BODIES][5:]))
def test_a_fused_body_is_numpys(device, name):
    (body, launches), host, indices = BODIES[name], whole("f4", 9, 12), ids(-9, 9, 30)
    x = device.array(host)
    if launches and device.name != "cpu":
        assert len(cuops.explain(cuops.fuse(body), x, device.array(indices)).sequence) == launches
    actual = cuops.fuse(body)(x, device.array(indices))
    np.testing.assert_array_equal(device.host(actual), body(host, indices), strict=True)
    np.testing.assert_array_equal(device.host(x), host)


def test_an_index_out_of_range_does_what_the_library_does(device):
    def body(x, i):
        x += x[i]

    x, indices = device.array([1, 2, 3], "f4"), device.array([0, 1, 5])
    if device.name == "cpu":
        with pytest.raises(IndexError, match="5"):
            cuops.fuse(body)(x, indices)
    else:
        cuops.fuse(body)(x, indices)
    assert device.host(x).tolist() == ([1, 2, 3] if device.name == "cpu" else [2, 4, 6])


@cuops.fuse
def block(x, weight, target):
    return cuops.cross_entropy(cuops.layer_norm(x + 1, weight) * 2, target, reduction="none", check=False)


def test_cuops_own_functions_fuse(device):
    hosts = whole("f4", 9, 12), whole("f4", 12), ids(0, 12, 9)
    np.testing.assert_allclose(device.call(block, *hosts), block.__wrapped__(*hosts), 1e-5, 1e-6)
    assert len(cuops.explain(block, *hosts).sequence) <= 2


@pytest.mark.only_on("cpu", "cuda")
@pytest.mark.parametrize(
    "name", cases(["then a sum"], ["rows", "scatter", "permuted in place", "sorted", "before a store"])
)
def test_a_jitted_body_is_the_librarys(device, name):
    body, host, indices = BODIES[name][0], whole("f4", 9, 3000), ids(-9, 9, 30)
    jitted = cuops.jit(body)
    for _ in range(2):
        actual = jitted(device.array(host.copy()), device.array(indices))
        np.testing.assert_array_equal(device.host(actual), body(host.copy(), indices), strict=True)
