import numpy as np
import pytest

import cuops
from cuops.primitives.vectors import CUMSUM, ScanOptions
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.values import BF16, COMPLEXES, REALS, assert_same, random_values


def whole(dtype, *shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


LAYOUTS = {
    "short rows": lambda: (whole("f4", 300, 3), 1),
    "a block a row": lambda: (whole("f4", 5, 4100), 1),
    "one long row": lambda: (whole("f4", 200_003)[1:], None),
    "columns": lambda: (whole("f4", 70, 132), 0),
    "tall columns": lambda: (whole("f4", 70_001, 3), 0),
    "part of a warp": lambda: (whole("f4", 77, 64), 1),
    "long odd rows": lambda: (whole("f4", 3, 40_001), 1),
    "reversed": lambda: (whole("f4", 5, 1031)[::-1, ::-1], 1),
    "middle axis": lambda: (whole("f4", 5, 37, 24)[..., ::-1], 1),
    "transposed whole": lambda: (whole("f4", 40, 50).T, None),
    "broadcast": lambda: (np.broadcast_to(whole("f4", 9, 1), (9, 70)), 1),
    "one column": lambda: (whole("f4", 9, 1), 1),
    "empty": lambda: (whole("f4", 0, 3), 0),
    "0-d": lambda: (whole("f4"), None),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("layout", cases([*LAYOUTS][:5], [*LAYOUTS][5:]))
def test_layout(device, layout):
    host, axis = LAYOUTS[layout]()
    assert_same(device.host(cuops.cumsum(device.mirror(host), axis)), np.cumsum(host, axis))


@pytest.mark.parametrize("dtype", cases(["uint8"], [own.name for own in REALS if own.kind in "biu" and own != "u1"]))
def test_integers_are_widened_and_wrap(device, dtype):
    host = random_values(np.dtype(dtype), (9, 70))
    assert_same(device.call(cuops.cumsum, host, 1), np.cumsum(host, 1))
    assert_same(device.call(cuops.cumprod, host, 1, dtype), np.cumprod(host, 1, dtype))


@pytest.mark.parametrize("dtype", cases(["f2"], [BF16, "f8", *COMPLEXES]))
def test_floats(device, dtype):
    host = (1 + normal("f8", 4, 3000) / 100).astype(dtype)
    host = host * np.exp(0.1j).astype(dtype) if host.dtype.kind == "c" else host
    assert_close(device.call(cuops.cumsum, host, 1), np.cumsum(wide(host), 1), dtype, steps=64)
    assert_close(device.call(cuops.cumprod, host, 1), np.cumprod(wide(host), 1), dtype, steps=256)


def test_nan_and_zeros_reach_only_later_elements(device):
    host = whole("f4", 5, 4100)
    host[0, 2000], host[1, 7], host[1, 3000], host[2] = np.nan, np.inf, -np.inf, -0.0
    with np.errstate(invalid="ignore"):
        assert_same(device.call(cuops.cumsum, host, 1), np.cumsum(host, 1))


def test_the_array_apis_names_and_out(device):
    host = whole("f4", 300, 3)
    for name in ("cumulative_sum", "cumulative_prod"):
        options = {"axis": 1, "include_initial": True}
        assert_same(device.call(getattr(cuops, name), host, **options), getattr(np, name)(host, **options))
    array = device.array(host)
    assert cuops.cumsum(array, 1, out=array) is array
    assert_same(device.host(array), host.cumsum(1))
    with pytest.raises(ValueError, match="axis must be given"):
        cuops.cumulative_sum(array)


@slow
def test_a_long_row_in_place_and_shifted(device):
    host = whole("f4", 300_001)
    array = device.array(host)
    assert_same(device.host(cuops.cumsum(array, out=array)), host.cumsum())
    array = device.array(host)
    assert_same(device.host(cuops.cumsum(array[:-1], out=array[1:])), host[:-1].cumsum())


@slow
def test_a_long_sum_does_not_drift(device):
    host = np.full(1 << 22, 0.1, "f4")
    np.testing.assert_allclose(device.call(cuops.cumsum, host), np.cumsum(wide(host)), rtol=1e-4)


@cuops.fuse
def shares(x):
    weights = np.exp(x)
    return np.cumsum(weights, 1) / weights.sum(1, keepdims=True) > 0.5


def test_maps_and_reductions_fuse_around_a_scan(device):
    host = normal("f8", 37, 64)
    assert_same(device.call(shares, host), shares.__wrapped__(host))
    assert len(cuops.explain(shares, host).sequence) == 1


@slow
@pytest.mark.parametrize(("shape", "axis"), [((11, 2052), 1), ((200, 24), 0), ((70_004,), 0)])
def test_other_configs(device, shape, axis):
    host = whole("f4", *shape)
    array = device.array(host)
    for config in sampled_configs(cuops.explain(cuops.cumsum, array, axis).kernel, device, 5):
        op = with_configs(CUMSUM, row_program=config)
        assert_same(device.host(op.call(ScanOptions(axis, None, False, False), array)), host.cumsum(axis))
