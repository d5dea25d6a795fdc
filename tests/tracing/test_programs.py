"""Whole computations: views, stores, calls between kernels, and how few launches they take."""

import numpy as np
import pytest

import cuops
from cuops.schedule.policy import DEFAULT_POLICY
from tests.closeness import cases, normal
from tests.values import assert_same

X, Y = normal("f4", 12, 20), normal("f4", 20, 12, seed=1)


def kernels_of(body, *arguments):
    return [step for step in cuops.explain(cuops.fuse(body), *arguments).sequence if not isinstance(step, str)]


def smooth(u):
    u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4


def masked(x, y):
    z = x * 2
    z[z > 1] = 1
    z[y[0] < 0] = np.float64(0.1)
    return z


def bordered(x, y):
    out = np.empty_like(x)
    out[1:] = x[1:] - x[:-1]
    out[0] = 0
    return out


@pytest.mark.parametrize(
    ("body", "launches"),
    cases(
        [
            (lambda x, y: (x * 2)[1:, ::-2] + (y + 1).T[:-1, ::2], 1),
            (lambda x, y: np.moveaxis((x + 1).reshape(3, 4, 20), 0, -1) * np.arange(3, dtype="f4", like=x), 1),
            (masked, 1),
            (bordered, 2),
            (lambda x, y: np.roll(x, -3, 1) + np.vstack([x[:4], y.T[4:]]), 5),
        ],
        [
            (lambda x, y: np.outer(x[0], y[1]) + np.ones_like(y), 1),
            (lambda x, y: (x + x[0]).ravel()[::7], 2),
            (lambda x, y: np.expand_dims(np.flip(x - 1), 1).squeeze() * np.broadcast_to(x[0] * 2, x.shape), 1),
            (lambda x, y: np.stack([x, y.T * 2], axis=-1), 1),
            (lambda x, y: np.hstack([x[0], np.full(2, 7, like=x)]), 2),
            (lambda x, y: np.roll(x, 5).reshape(20, 12, order="F"), 3),
            (lambda x, y: sum(row * 2 for row in x[:3]), 1),
        ],
    ),
)
def test_views_and_stores(device, body, launches):
    assert_same(device.call(cuops.fuse(body), X, Y), body(X, Y))
    assert len(kernels_of(body, X, Y)) <= launches


@pytest.mark.sanitize
def test_an_update_that_reads_its_neighbours_takes_two_launches(device):
    u, expected = device.array(X), X.copy()
    cuops.fuse(smooth)(u)
    smooth(expected)
    assert_same(device.host(u), expected)
    assert len(kernels_of(smooth, X)) == 2


def test_returned_views_share_memory(device):
    x = device.array(X)
    row, doubled, column = cuops.fuse(lambda x: (x[1, ::-1], (y := x * 2), y[:, 0]))(x)
    cuops.fill(row[:1], 7)
    cuops.fill(column, 8)
    assert (device.host(x)[1, -1], device.host(doubled)[5, 0], device.host(doubled)[5, 1]) == (7, 8, X[5, 1] * 2)


def test_matrix_products_go_to_the_library(device):
    def layers(x, y):
        hidden = np.maximum(x @ y, 0)
        return (hidden.T - 1).dot(x[:, ::2]), np.dot(x[0], y[:, 1]) * 2, np.matmul((x + 1).reshape(3, 4, 20), y[:, 0])

    for actual, expected in zip(device.call(cuops.fuse(layers), X, Y), layers(X, Y), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    with pytest.raises(ValueError, match=r"matmul: shapes \(12, 20\) and \(12, 20\) do not match"):
        cuops.fuse(lambda x: x @ x)(X)


def test_functions_with_kernels_of_their_own(device):
    def body(x, ids, margin):
        values, places = cuops.topk(cuops.negative(cuops.embedding_lookup(x, cuops.subtract(ids[::-1], 1))), 3)
        cuops.add(values[0], 1, out=values[0])
        return values, cuops.add(places, 1), cuops.multi_margin_loss(values, cuops.remainder(ids, 3), margin=margin)

    function, ids = cuops.fuse(body), np.array([3, 1, 12])
    for actual, expected in zip(device.call(function, X, ids, 0.5), device.call(body, X, ids, 0.5), strict=True):
        assert_same(actual, expected)
    with pytest.raises(IndexError, match=r"embedding_lookup: indices\[0\] is 12, which is out of range"):
        device.call(function, X, ids + 1, 0.5)


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    cases([([7], None), ([1, -2, -0.3], "f4")], [([5, 2], None), ([250, 3, -7], "u1"), ([0.1, 9.0, 0.7], None)]),
)
def test_arange(device, bounds, dtype):
    assert_same(device.host(cuops.arange(*bounds, dtype=dtype, like=device.array(X))), np.arange(*bounds, dtype=dtype))


def test_arange_refuses_what_has_no_end():
    for arguments, message in (((0, 1, 0), "step must not be 0"), ((np.inf,), "stop must be finite")):
        with pytest.raises(ValueError, match=f"arange: {message}"):
            cuops.arange(*arguments)


def test_costly_work_on_small_operands_is_hoisted():
    line, grid = np.ones(2048, "f4"), np.ones((2048, 2048), "f4")
    for body, arguments in (
        (lambda x, y: np.sin(x[:, None]) * np.cos(y), (line, line)),
        (lambda v, dt, tau: v * np.exp(-dt / tau), (grid, 0.1, 2.0)),
    ):
        last = kernels_of(body, *arguments)[-1].kernel
        assert last.problem.functor.cost == "light"


def decay(x, steps):
    for _ in range(steps):
        x = np.exp(-x)
    return x


def test_a_long_chain_is_cut_into_bounded_kernels_that_reuse_memory():
    plan = cuops.explain(cuops.fuse(decay, static="steps"), X, 400)
    sources = [step.kernel.generated_source for step in plan.sequence]
    assert sum(source.count("Exp{}") for source in sources) == 400
    assert max(source.count("Exp{}") for source in sources) < DEFAULT_POLICY.kernel_instructions / 10
    assert (len(set(sources)) <= 3, len(plan.temporaries) <= 2) == (True, True)


def test_explain_prints_every_step():
    text = str(cuops.explain(cuops.fuse(lambda x, y: np.exp((x + 1) @ y)), X, Y))
    assert [line.split(None, 1)[1] for line in text.splitlines() if line.startswith(("  bytes", "  host", "temp"))] == [
        "1,920",
        "the array library's matmul",
        "1,152",
        "float32 (12, 20), 960 bytes",
        "float32 (12, 12), 576 bytes",
    ]
