"""Functions of Dask arrays, against NumPy, SciPy or the same call on the whole array."""

import inspect
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

import cuops
from tests.closeness import assert_close, cases, normal, wide
from tests.values import BF16, assert_same

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

X, ROW = normal("f4", 9, 14), normal("f4", 14, seed=1)
SIGNS, TARGET = np.sign(normal("f4", 9, 14, seed=2)), np.arange(9) + 3
# Uneven, and one is empty.
CHUNKS = ((4, 0, 5), (5, 6, 3))


def lazily(function, *arguments, chunks=CHUNKS, **options):
    """Call with Dask arrays, see that nothing runs and that the results are described truly, and compute them."""

    def chunked(value):
        if not isinstance(value, np.ndarray):
            return value
        return da.from_array(value, chunks if value.shape == X.shape else 4)

    def refuse(*_, **__):
        raise AssertionError("the call computed")

    with dask.config.set(scheduler=refuse):
        lazy = function(*map(chunked, arguments), **{name: chunked(value) for name, value in options.items()})
    described = flat(lazy)
    results = [np.asarray(array) for array in dask.compute(*described, scheduler="sync")]
    assert [(array.shape, array.dtype) for array in results] == [(array.shape, array.dtype) for array in described]
    return tuple(results) if isinstance(lazy, tuple) else results[0]


def flat(results):
    return [array for result in results for array in flat(result)] if isinstance(results, tuple) else [results]


def test_maps_broadcast_and_promote():
    assert_same(lazily(cuops.add, X, ROW, alpha=2), X + 2 * ROW)
    assert_same(lazily(cuops.multiply, 2.5, X.astype(BF16)), X.astype(BF16) * np.array(2.5, BF16))
    assert_same(lazily(lambda x: cuops.where(cuops.greater(x, 0), x, ROW), X), np.where(X > 0, X, ROW))
    assert_same(lazily(cuops.add, X, 1, where=X > 0, dtype="f8"), np.where(X > 0, wide(X) + 1, 0))
    assert_same(lazily(cuops.astype, X, "i1"), X.astype("i1"))
    assert_same(lazily(cuops.tile.sub_col, X, ROW), X - ROW)
    assert_same(lazily(cuops.tile.row_map, lambda x, v: x * v, X, TARGET), X * TARGET[:, None])
    assert_same(lazily(cuops.silu_and_mul, X), cuops.silu_and_mul(X))


@pytest.mark.parametrize("name", cases([], sorted(cuops.functions.ELEMENTWISE)))
def test_every_elementwise_function(name):
    function = cuops.functions.ELEMENTWISE[name]
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    operands = [np.abs(X).astype("i4" if name.startswith(("bitwise", "gcd", "lcm", "ldexp")) else "f4")] * len(required)
    if name in ("where", "masked_fill"):
        operands[name == "masked_fill"] = X > 0
    assert_same(lazily(function, *operands), function(*operands))


def test_a_fused_function_is_traced_at_the_call_and_on_whole_shapes():
    whole = da.from_array(np.arange(1.0, 5), chunks=2)
    scaled = [cuops.fuse(lambda x: x * k)(whole) for k in (1.0, 10.0)]  # noqa: B023
    assert [array.compute().tolist() for array in scaled] == [[1, 2, 3, 4], [10, 20, 30, 40]]
    assert cuops.fuse(lambda x: x * 2 if len(x) == 2 else x / len(x))(whole).compute().tolist() == [0.25, 0.5, 0.75, 1]
    assert cuops.fuse(lambda x: np.full_like(x, 3))(whole).compute().tolist() == [3] * 4
    assert cuops.fuse(lambda x: x + 1)(whole[whole > 2]).compute().tolist() == [4, 5]


@pytest.mark.slow
def test_a_fused_function_may_use_its_reductions():
    def body(x, row):
        return cuops.softmax(x * row) - x.std(0), (x - x.max(1)[:, None]).argmin(0)

    for actual, expected in zip(lazily(cuops.fuse(body), X, ROW), body(X, ROW), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


def test_fused_functions():
    @cuops.fuse
    def two(x, row, scale, flip=False):
        y = x * row + scale
        return (-y if flip else y), (y * y).sum(axis=0)

    first, total = lazily(two, X, row=ROW, scale=2.0, flip=True)
    y = X * ROW + 2
    assert_same(first, -y)
    assert_close(total, wide(y * y).sum(0), "f4")
    assert_same(lazily(cuops.fuse(lambda x: x + 1), X), X + 1)


@pytest.mark.parametrize("axis", cases([None, 1], [0, ((1, 0),), ((),)]))
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "max", "min", "logsumexp"])
def test_reductions(name, axis):
    reference = scipy.special.logsumexp if name == "logsumexp" else getattr(np, name)
    options = {"axis": axis, "keepdims": axis == 1, **({"ddof": 1} if name == "var" and axis != () else {})}
    assert_close(lazily(getattr(cuops, name), X, **options), reference(wide(X), **options), "f4", scale=20)


def test_16_bit_sums_are_rounded_once():
    x = np.full(X.shape, 10000, "f2")
    x[4:], x[8] = -10000, 1
    assert lazily(cuops.sum, x) == 14
    assert lazily(cuops.mean, np.full(X.shape, 60000, "f2")) == 60000


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.slow
def test_places_go_to_the_first_tie_or_nan(name, axis):
    ties = np.round(X)
    with_nans = np.where(X > 1.2, np.nan, ties)
    for x in (ties, with_nans):
        assert_same(lazily(getattr(cuops, name), x, axis), np.asarray(getattr(np, name)(x, axis)))


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [CHUNKS, (4, -1)], ids=["rows split", "rows whole"])
def test_softmax_and_top_k(chunks):
    x = np.where(X < -1, -np.inf, np.round(X * 2) + 500)
    for name in ("softmax", "log_softmax"):
        exact = getattr(scipy.special, name)(wide(x), axis=-1)
        assert_close(lazily(getattr(cuops, name), x, chunks=chunks), exact, "f4", scale=1)
    for k, axis, largest in [(4, -1, True), (14, 1, False), (2, 0, True), (0, 1, True)]:
        order = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
        values, positions = lazily(cuops.topk, x, k, axis, largest=largest, chunks=chunks)
        assert_same(positions, order)
        assert_same(values, np.take_along_axis(x, order, axis))
    probabilities, positions = lazily(cuops.softmax_topk, x, 4, chunks=chunks)
    assert_same(positions, np.argsort(-x, kind="stable")[:, :4])
    assert_close(probabilities, np.take_along_axis(scipy.special.softmax(wide(x), -1), positions, -1), "f4")


LOSSES = {
    "margin_ranking_loss": ((X, ROW, SIGNS), {"margin": 0.5}),
    "hinge_embedding_loss": ((X, SIGNS), {}),
    "multi_margin_loss": ((X, TARGET), {"p": 2, "weight": np.abs(ROW)}),
}


@pytest.mark.parametrize("reduction", cases(["mean"], ["sum", "none"]))
@pytest.mark.parametrize("form", ["", "_backward", "_and_grad"])
@pytest.mark.parametrize("name", LOSSES)
def test_losses(name, form, reduction):
    function, (arguments, options) = getattr(cuops, name + form), LOSSES[name]
    if form == "_backward":
        arguments = (normal("f4", *arguments[-1].shape) if reduction == "none" else 1.5, *arguments)
    expected = flat(function(*arguments, reduction=reduction, **options))
    found = lazily(function, *arguments, reduction=reduction, **options)
    for actual, wanted in zip(flat(found), expected, strict=True):
        assert_close(actual, wide(wanted), "f4", scale=np.abs(wanted).max())


@cuops.fuse
def increment(x):
    x += 1


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda x: cuops.add(x, 1, out=x), TypeError, "add: a call on Dask arrays is lazy"),
        (lambda x: cuops.sum(x, out=np.zeros((), "f4")), TypeError, "sum: a call on Dask arrays is lazy"),
        (lambda x: cuops.fill(x, 1), TypeError, "fill: a call on Dask arrays is lazy"),
        (increment, TypeError, "increment must return arrays"),
        (cuops.fuse(lambda x: x[1:] - x[:-1]), TypeError, "cannot run chunk by chunk"),
        (cuops.fuse(lambda x: cuops.topk(x, 2)), TypeError, "cannot run chunk by chunk"),
        (cuops.fuse(lambda x: x[x > 9].max()), TypeError, "must test its indices or its mask"),
        (cuops.fuse(lambda x: np.maximum.accumulate(x)), TypeError, "cannot run chunk by chunk"),
        (lambda x: cuops.fuse(lambda x: x / len(x))(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: cuops.add(x, np.ones(3)), ValueError, r"\(9, 14\).*\(3,\)"),
        (lambda x: cuops.bitwise_and(x, x), TypeError, "bitwise_and"),
        (lambda x: cuops.topk(x, 15), ValueError, "k must be from 0 to 14"),
        (lambda x: cuops.sum(x[x > 0]), ValueError, "compute_chunk_sizes"),
        (lambda x: cuops.embedding_lookup(x, np.arange(2)), TypeError, "embedding_lookup does not take Dask arrays"),
        (lambda x: cuops.recsys.dot_score(x, x), TypeError, "dot_score does not take Dask arrays"),
    ],
)
def test_refusals_come_at_once(act, error, message):
    with pytest.raises(error, match=message):
        act(da.from_array(X, 5))


def test_variance_neither_overflows_nor_loses_digits():
    assert lazily(cuops.var, np.full(9, 3e38, "f4")) == 0
    far = (X + 1e6).astype("f4")
    for axis in (0, 1, None):
        assert_close(lazily(cuops.std, far, axis), wide(far).std(axis), "f4")


@pytest.mark.only_on("cuda")
def test_results_without_elements_stay_on_the_gpu(device):
    x = da.from_array(device.array(X), 5, asarray=False)
    results = (*cuops.topk(x, 0), cuops.sum(x[:0], 1), cuops.var(x[:0], 0))
    assert [device.host(array).shape for array in dask.compute(*results)] == [(9, 0), (9, 0), (0,), (14,)]


@pytest.mark.only_on("cuda")
def test_bfloat16_chunks_keep_their_dtype_between_workers(device, monkeypatch):
    distributed = pytest.importorskip("distributed")

    # Dask would have Numba upload the bytes.
    def upload(header, frames):
        return device.array(np.frombuffer(frames[0], "u1"))

    monkeypatch.setitem(sys.modules, "distributed.protocol.numba", SimpleNamespace(dask_deserialize_numba_array=upload))
    x = device.array(X.astype(BF16))
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        cuops.negative(da.from_array(x, 5, asarray=False))
    for family in ("dask", "cuda"):
        sent = distributed.protocol.serialize(x, serializers=[family])
        assert_same(device.host(distributed.protocol.deserialize(*sent)), X.astype(BF16))


_BY_ROWS = {
    "cumsum": lambda x: cuops.cumsum(x, 1),
    "layer_norm": lambda x: cuops.layer_norm(x, ROW, ROW),
    "argsort": lambda x: cuops.argsort(x, 0, descending=True),
    "nanmean": lambda x: cuops.nanmean(x, 1),
    "flat cumsum": cuops.cumsum,
    "cumulative_prod": lambda x: cuops.cumulative_prod(x, axis=0),
    "flat sort": lambda x: cuops.sort(x, None),
    "rms_norm_backward": lambda x: cuops.rms_norm_backward(x, x, ROW),
    "softmax_backward": lambda x: cuops.softmax_backward(x, x, 0),
    "vector_norm": lambda x: cuops.vector_norm(x, axis=1),
    "vecdot": lambda x: cuops.vecdot(x, ROW),
    "vecdot of columns": lambda x: cuops.vecdot(x, X, axis=0),
    **{name: getattr(cuops, name) for name in ("prod", "any", "all", "count_nonzero", "nansum", "nanmax", "modf")},
}


@pytest.mark.parametrize("name", cases([*_BY_ROWS][:3], [*_BY_ROWS][3:]))
def test_rows_that_span_chunks(name):
    for actual, expected in zip(flat(lazily(_BY_ROWS[name], X)), flat(_BY_ROWS[name](X)), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["take", "take_along_axis", "cross_entropy", "bincount"])
def test_functions_of_indices_refuse(name):
    with pytest.raises(TypeError, match=f"{name} does not take Dask arrays"):
        lazily(getattr(cuops, name), X, TARGET)
