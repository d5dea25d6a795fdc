"""A fused function gives what its body gives unfused, or is refused."""

import copy
import numbers

import numpy as np
import pytest
import scipy.special

import cuops
from tests.values import assert_same


def assert_as_unfused(body, *arguments):
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    np.testing.assert_equal((cuops.fuse(body)(*ours), ours), (body(*theirs), theirs))


def test_a_reduction_is_taken_in_the_dtype_of_out(device):
    x = device.array(np.full(2, 6e4, "f2"))
    for call in (cuops.fuse(lambda x, out: np.sum(x, out=out)), cuops.fuse(lambda x: x.sum())):
        out = device.array(np.zeros((), "f4"))
        call(x, out=out)
        assert device.host(out) == 120000


def test_a_twin_is_known_by_identity():
    def relu(x):
        return min(max(x, 0), 6)

    for impostor in (np.emath.sqrt, np.emath.log, np.frompyfunc(relu, 1, 1), np.linalg.outer):
        with pytest.raises(TypeError, match="cannot be fused"):
            cuops.fuse(lambda x, f=impostor: f(x, x) if f is np.linalg.outer else f(x))(np.array([-9.0]))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4"])
def test_a_twin_has_the_dtype_of_its_original(dtype):
    x = np.array([4, 1], dtype)
    np.testing.assert_allclose(cuops.fuse(scipy.special.erfc)(x), scipy.special.erfc(x), rtol=1e-6, strict=True)


def swap(x):
    x[0], x[1] = x[1], x[0]


def bump_an_element(x):
    t = x[0]
    t += 1
    return x * t


def bump_a_sum(x):
    first = second = x.sum()
    second /= 2
    return first, second


def bump_a_copy(x, how=copy.copy):
    y = how(x)
    y += 1
    return y


@pytest.mark.parametrize(
    "body", [swap, bump_an_element, bump_a_sum, bump_a_copy, lambda x: bump_a_copy(x, copy.deepcopy)]
)
def test_what_numpy_copies_is_no_alias(body):
    assert_as_unfused(body, np.array([1, 2]))


@pytest.mark.only_on("simulator", "cuda")
def test_an_element_of_cupys_is_a_view(device):
    x = device.array(np.array([1, 2]))
    assert device.host(cuops.fuse(bump_an_element)(x)).tolist() == [4, 4]


@pytest.mark.parametrize(
    "question",
    [
        lambda x, s: isinstance(x, np.ndarray),
        lambda x, s: isinstance(x[0], np.ndarray),
        lambda x, s: isinstance(x.sum(), np.floating),
        lambda x, s: isinstance(s, float),
        lambda x, s: isinstance(s, int),
        lambda x, s: isinstance(s, numbers.Real),
        lambda x, s: np.isscalar(s),
        lambda x, s: np.isscalar(x),
        lambda x, s: np.iterable(s),
        lambda x, s: np.iterable(x),
        lambda x, s: hasattr(x, "toarray"),
        lambda x, s: np.iscomplexobj(x),
    ],
)
def test_a_test_of_type_takes_the_right_branch(question):
    assert_as_unfused(lambda x, s: x * s if question(x, s) else x + s, np.array([1.0, 2]), 3.0)


@pytest.mark.only_on("simulator", "cuda")
def test_code_for_either_library(device):
    import cupy

    def body(x):
        assert cupy.get_array_module(x) is cupy
        return cupy.argmax(x), cupy.argmin(x), cupy.concatenate([x - cupy.sum(x, keepdims=True), cupy.zeros_like(x)])

    found = cuops.fuse(body)(device.array(np.array([1, 5, 2])))
    assert [device.host(result).tolist() for result in found] == [1, 0, [-7, -3, -6, 0, 0, 0]]


@pytest.mark.parametrize("order", [(0.0, 2.0, 0.0), (2.0, 0.0, 4.0)])
def test_a_caught_error_does_not_freeze_its_branch(order):
    def body(x, s):
        try:
            k = 1 / s
        except ZeroDivisionError:
            k = 0.0
        try:
            return x * k, x.astype("i1") + (100 + 100 * (s > 1))
        except OverflowError:
            return x * k, x

    function = cuops.fuse(body)
    for s in order:
        for actual, expected in zip(function(np.ones(2), s), body(np.ones(2), s), strict=True):
            assert_same(actual, expected)


def test_a_caught_refusal_still_refuses_and_names_the_line():
    def body(x, s):
        try:
            scale = float(s)
        except TypeError:
            scale = 1.0
        return x * scale

    line = body.__code__.co_firstlineno + 2
    with pytest.raises(TypeError, match=rf'static=.*\n.*test_faithfulness.py", line {line}\n +scale = float\(s\)'):
        cuops.fuse(body)(np.ones(2), 3.0)
