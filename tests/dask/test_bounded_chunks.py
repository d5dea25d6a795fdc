"""No function but a sort gathers the chunks along its axis, or an array larger than memory would fail."""

import functools
import math

import numpy as np
import pytest

import cuops
from cuops.functions import losses, norms, ranking, reductions, scans
from tests.closeness import cases, normal
from tests.dask.test_lazy import flat, lazily
from tests.values import BF16

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

REFUSED = {name for name in losses.__all__ if name.startswith("cross_entropy")}
NAMES = [
    name
    for module in (reductions, scans, norms, ranking, losses)
    for name in module.__all__
    if name not in {*REFUSED, "sort", "argsort"}
]


def called(name, x, target):
    """Along the last axis."""
    function, dy = getattr(cuops, name), [1.0] * name.endswith("_backward")
    if name in losses.__all__:
        return function(*dy, x, *{"mar": (x, x), "hin": (x,), "mul": (target,)}[name[:3]])
    if name.endswith("topk"):
        return function(x, 5)
    arrays = [x] * (1 + (bool(dy) or name == "vecdot"))
    return function(*arrays) if name in norms.__all__ else function(*arrays, axis=-1)


@pytest.fixture
def largest_chunk(monkeypatch):
    """Of all the arrays on the way to a result, in elements."""
    sizes, make = [], da.Array.__new__

    def noting(*arguments, **options):
        array = make(*arguments, **options)
        sizes.append(math.prod(array.chunksize))
        return array

    def of(call):
        with monkeypatch.context() as patch:
            patch.setattr(da.Array, "__new__", noting)
            call()
        return max(sizes)

    return of


@pytest.mark.parametrize("name", NAMES)
def test_chunks_stay_small(name, largest_chunk):
    x, target = da.ones((3, 80), chunks=(3, 2)), np.zeros(3, int)
    # Top-k merges twice the five that it keeps.
    most = 3 * (10 if name.endswith("topk") else 2)
    assert largest_chunk(lambda: called(name, x, target)) <= most
    if name not in losses.__all__ and not name.endswith("topk"):
        assert largest_chunk(lambda: cuops.fuse(lambda x: called(name, x + 1, None))(x)) <= most


@pytest.mark.parametrize("name", [*(name for name in reductions.__all__ if name != "vecdot"), "cumsum", "cumprod"])
def test_chunks_stay_small_over_all_axes(name, largest_chunk):
    x = da.ones((8, 80), chunks=(4, 10))
    assert largest_chunk(lambda: getattr(cuops, name)(x)) <= 2 * 40


def test_thin_chunks_are_scanned_in_pairs(largest_chunk):
    x = np.arange(33.0).reshape(11, 3)
    lazy = da.from_array(x, (1, 3))
    assert largest_chunk(lambda: cuops.cumsum(lazy, 0)) <= 2 * 3
    assert cuops.cumsum(lazy, 0).compute().tolist() == x.cumsum(0).tolist()


def test_a_sort_takes_fewer_rows_as_it_takes_them_whole(largest_chunk):
    assert largest_chunk(lambda: cuops.sort(da.ones((40, 40), chunks=(40, 4)))) <= 160


NANS = np.array(
    [[np.nan] * 6, [np.inf, -np.inf, 1, np.nan, 2, 3], [0, np.inf, 1, 2, 3, 4], [np.nan, np.nan, 3, 1, 2, 5]]
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "axis"),
    cases([("nansum", 1)], [(f"nan{name}", axis) for name in ("prod", "mean", "max", "min") for axis in (1, None)]),
)
def test_only_the_arrays_own_nans_are_left_out(name, axis):
    found = getattr(cuops, name)(da.from_array(NANS, 2), axis).compute()
    np.testing.assert_array_equal(found, getattr(np, name)(NANS, axis), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "i2", "c8"])
def test_nanmean_has_numpys_dtypes(dtype):
    x = np.arange(2000, 2040).astype(dtype)
    found, exact = cuops.nanmean(da.from_array(x, 3)).compute(), np.array(2019.5, np.nanmean(x[:1]).dtype)
    np.testing.assert_allclose(found, exact, 1e-6, strict=True)


@pytest.mark.slow
def test_top_k_through_several_merges():
    x = np.round(normal("f4", 3, 50))
    for k in (1, 4, 7):
        positions = cuops.topk(da.from_array(x, (2, 3)), k)[1].compute()
        assert positions.tolist() == np.argsort(-x, kind="stable")[:, :k].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("function", [cuops.log_softmax, cuops.fuse(lambda x: cuops.log_softmax(x))], ids=["", "fused"])
def test_a_tiny_log_probability_is_kept_across_chunks(function):
    found = function(da.from_array(np.array([[0, -20, -20], [0, -20, 0]], BF16), 2)).compute()
    np.testing.assert_allclose(found[:, 0].astype("f8"), [-2 * math.exp(-20), -math.log(2)], 2**-8)


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(4, 5), (4, -1)], ids=["rows split", "rows whole"])
def test_multi_margin_of_bad_rows(chunks):
    x, target = normal("f4", 9, 14), np.array([0, 13, 14, -1, 5, 6, 7, 8, 9])
    x[4, 0], x[5, 6] = np.nan, np.nan
    function = functools.partial(cuops.multi_margin_loss_and_grad, reduction="none", check=False)
    for found, whole in zip(flat(lazily(function, x, target, chunks=chunks)), function(x, target), strict=True):
        np.testing.assert_allclose(found, whole, 1e-5, strict=True)
    with pytest.raises(IndexError, match="is 14, which is out of range for 14 classes"):
        lazily(cuops.multi_margin_loss, x, target, chunks=chunks)
