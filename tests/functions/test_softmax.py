import numpy as np
import pytest
from numpy import inf, nan

import cuops
from cuops.primitives.softmax import SOFTMAX, SoftmaxOptions
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16


def check(actual, host, axis=-1, logarithm=False):
    exact = wide(host).astype(np.longdouble)
    with np.errstate(all="ignore"):
        gaps = exact - exact.max(axis, keepdims=True)
        logs = gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))
        dtype = host.dtype if host.dtype.kind not in "biu" else "f8"
        if logarithm:
            assert_close(actual, logs, dtype, 1 + np.abs(logs))
        else:
            # The rounding of a gap is magnified by its size.
            assert_close(actual, np.exp(logs), dtype, np.nan_to_num(np.exp(logs) * (2 - gaps / 4)))


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "length"),
    cases(
        [
            *(("f4", n) for n in (1, 3, 131, 1024, 32_769)),
            ("f2", 1031),
            (BF16, 4096),
            ("f8", 100),
            ("i1", 100),
        ],
        [
            *(("f4", n) for n in (2, 10, 63, 64, 65, 1028, 4099, 16_384, 16_388, 32_767, 32_768)),
            ("f2", 32_768),
            ("f2", 50_257),
            ("f8", 16_384),
            ("f8", 16_385),
        ],
    ),
)
def test_row_lengths(device, dtype, length):
    host = (3 * normal("f8", 3 if length > 2000 else 37, length)).astype(dtype)
    check(device.call(cuops.softmax, host), host)


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize(("length", "axis"), [(131, 1), (1028, 1), (32_769, 1), (131, 0), (4099, 0)])
def test_rows_with_infinities_and_nan(device, logarithm, length, axis):
    host = normal("f4", 8, length)
    host[0], host[1, 0], host[2, -1], host[3, 1:], host[4, : length // 2], host[5] = -inf, inf, nan, -inf, -inf, -inf
    host[5, 70], host[6], host[7, :3] = nan, host[6] - 1e4, (1e30, 1e30, -1e30)
    host = np.ascontiguousarray(host.T) if axis == 0 else host
    actual = device.call(cuops.log_softmax if logarithm else cuops.softmax, host, axis)
    check(actual, host, axis, logarithm)
    assert np.isnan(np.moveaxis(actual, axis, 1)[[0, 1, 2, 5]]).all()


LAYOUTS = {
    "transposed": lambda: (normal("f4", 37, 64).T, 0),
    "offset rows": lambda: (normal("f4", 37, 132)[:, 1:], 1),
    "unmerged rows": lambda: (normal("f4", 4, 6, 64)[:, :5], -1),
    "reversed": lambda: (normal("f4", 37, 64)[::-1, ::-1], 1),
    "two axes": lambda: (normal("f4", 5, 8, 8), (1, 2)),
    "leading axis": lambda: (normal("f4", 37, 131), 0),
    "around the kept axes": lambda: (normal("f8", 5, 3, 4, 70), (0, 2)),
    "no axes": lambda: (normal("f4", 5, 8), ()),
    "whole": lambda: (normal("f4", 8, 8), None),
    "0-d": lambda: (normal("f4"), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_into_a_new_array_and_in_place(device, layout):
    host, axis = LAYOUTS[layout]()
    array = device.mirror(host)
    check(device.host(cuops.softmax(array, axis)), host, axis)
    assert cuops.softmax(array, axis, out=array) is array
    check(device.host(array), host, axis)


def test_out_of_another_dtype_or_overlapping(device):
    host = normal("f4", 38, 64)
    array = device.array(host)
    check(device.host(cuops.softmax(array, out=device.empty(host.shape, "f8"))).astype("f4"), host)
    check(device.host(cuops.softmax(array[:-1], out=array[1:])), host[:-1])
    with pytest.raises(TypeError, match="softmax: cannot cast the result from float32 to out of int32"):
        cuops.softmax(array, out=device.empty(host.shape, "i4"))


def test_a_leading_axis_keeps_the_order_of_memory_and_the_rules_for_out(device):
    host = np.round(normal("f4", 9, 70)).astype("i2").T
    result = cuops.softmax(device.mirror(host), 1)
    check(device.host(result), host, 1)
    assert result.strides == (8, 70 * 8)
    with pytest.raises(ValueError, match=r"log_softmax: out has shape \(70, 8\)"):
        cuops.log_softmax(device.mirror(host), 1, out=device.empty((70, 8), "f8"))


def test_more_than_65535_rows(device):
    assert set(device.call(cuops.softmax, np.ones((65_537, 2), "f4")).ravel()) == {0.5}


def test_a_long_half_row_is_summed_in_float32(device):
    assert set(device.call(cuops.softmax, np.zeros(70_000, "f2"))) == {np.float16(1 / 70_000)}


@slow
def test_a_row_of_ten_million(device):
    host = normal("f4", 10_000_000)
    np.testing.assert_allclose(
        device.call(cuops.softmax, host), np.exp(wide(host)) / np.exp(wide(host)).sum(), rtol=1e-5
    )


def test_an_empty_axis(device):
    assert device.call(cuops.softmax, np.ones((2, 0), "i4")).dtype == np.float64


@pytest.mark.parametrize(("shape", "axis"), [((4, 1024), 1), ((1024, 32), 0)])
def test_a_row_that_fits_is_read_once(simulator, shape, axis):
    array = cuops.backends.get_backend("cuda").to_device(normal("f4", *shape))
    with simulator.profiling(blocks=100):
        cuops.softmax(array, axis)
    (launch,) = simulator.launches
    assert launch.used_bytes == 2 * array.nbytes


@slow
@pytest.mark.parametrize(("dtype", "length"), [("f4", 2051), ("f2", 200)])
def test_other_configs(device, dtype, length):
    host = normal(dtype, 11, length)
    array = device.array(host)
    for config in sampled_configs(cuops.explain(cuops.softmax, array).kernel, device, 8):
        check(device.host(with_configs(SOFTMAX, row_program=config).call(SoftmaxOptions(-1), array)), host)


@pytest.mark.parametrize("length", [2, 131, 1028])
def test_a_logarithm_keeps_a_sum_that_is_barely_above_one(device, length):
    host = np.full((8, length), -30, "f4")
    host[:, 1] = 0
    np.testing.assert_allclose(device.call(cuops.log_softmax, host)[:, 1], -(length - 1) * np.exp(-30), rtol=1e-5)


@pytest.mark.parametrize("dtype", cases(["f4"], ["f8"]))
def test_a_long_row_whose_maximum_keeps_rising_or_starts_late(device, dtype):
    x = np.tile(np.linspace(-30, 30, 70_000), (4, 1)).astype(dtype)
    x[1, :60_000], x[2, 5], x[3, -1] = -np.inf, np.nan, 60
    gaps = x.astype(np.longdouble) - x[:, -1:]
    expected = gaps - np.log1p(np.exp(gaps[:, :-1]).sum(1, keepdims=True))
    np.testing.assert_allclose(device.call(cuops.log_softmax, x), expected.astype("f8"), rtol=2e-5)
