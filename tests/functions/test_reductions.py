import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, nan

import cuops
from cuops.functions.factory import PRIMITIVE_OF
from cuops.primitives.reduction import ReduceOptions
from tests.closeness import assert_close, cases, normal, slow, wide
from tests.kernels.forcing import sampled_configs, with_configs
from tests.kernels.test_map_layouts import shapes, views
from tests.values import BF16, REALS, assert_same, random_values

NAMES = ["sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "logsumexp"]


def check(device, name, host, array=None, **options):
    actual = device.host(getattr(cuops, name)(device.mirror(host) if array is None else array, **options))
    is_float = host.dtype.kind not in "biu"
    if name in ("max", "min", "argmax", "argmin") or (name == "sum" and not is_float):
        expected = getattr(np, name)(wide(host) if is_float else host, **options)
        return assert_same(actual, expected.astype(host.dtype) if name in ("max", "min") else expected)
    dtype = host.dtype if is_float else "f8"
    # A wider oracle, as float64's own sums are no better than ours.
    exact = wide(host).astype(np.clongdouble if host.dtype.kind == "c" else np.longdouble)
    with np.errstate(all="ignore"):
        if name == "logsumexp":
            expected = np.logaddexp.reduce(exact, axis=options.get("axis"), keepdims=options.get("keepdims", False))
            return assert_close(actual, expected, dtype, np.abs(expected) + 1)
        scale = getattr(np, name)(np.abs(exact), **options) if name in ("sum", "mean") else None
        return assert_close(actual, getattr(np, name)(exact, **options), dtype, scale, steps=16)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", NAMES)
def test_every_reduction_in_both_regimes(device, name, axis):
    check(device, name, normal("f4", 200, 328), axis=axis)


_QUICK = [
    ("sum", "float16"),
    ("sum", "int8"),
    ("max", "bool"),
    ("mean", "complex64"),
    ("argmin", "bfloat16"),
    ("var", "uint8"),
]
_ALL = [(name, dtype.name) for name in ("sum", "max", "argmin") for dtype in REALS]
_ALL += [
    (name, dtype) for name in ("mean", "std", "logsumexp") for dtype in ("int32", "float16", "bfloat16", "float64")
]


@pytest.mark.parametrize(
    ("name", "dtype"), cases(_QUICK, [c for c in (*_ALL, ("sum", "complex128")) if c not in _QUICK])
)
def test_dtypes(device, name, dtype):
    dtype = np.dtype(dtype)
    host = random_values(dtype, (48, 272)) if dtype.kind in "biu" else normal("f8", 48, 272)
    host = (host + 1j * host[::-1] if dtype.kind == "c" else host).astype(dtype)
    for axis in (0, 1):
        check(device, name, host, axis=axis)


# By name: the regime, the launches on a GPU, and an array with the axes to reduce.
LAYOUTS = {
    "one element": ("Row", 1, lambda: (normal("f4"), None)),
    "a thread a row": ("Row", 1, lambda: (normal("f4", 1000, 4)[:, :3], 1)),
    "several rows a thread": ("Column", 1, lambda: (normal("f4", 1000, 3), 1)),
    "part of a warp": ("Row", 1, lambda: (normal("f4", 77, 64), 1)),
    "a warp": ("Row", 1, lambda: (normal("f4", 9, 512), 1)),
    "just past a warp": ("Row", 1, lambda: (normal("f4", 9, 516), 1)),
    "odd rows": ("Row", 1, lambda: (normal("f2", 9, 1031), 1)),
    "longest unsplit": ("Row", 1, lambda: (normal("f4", 2, 7 * 4096), 1)),
    "shortest split": ("Row", 2, lambda: (normal("f4", 2, 7 * 4096 + 4), 1)),
    "split and offset": ("Row", 2, lambda: (normal("f4", 100_003)[1:], None)),
    "reversed": ("Row", 1, lambda: (normal("f4", 5, 1031)[::-1, ::-1], 1)),
    "every other": ("Row", 1, lambda: (normal("f4", 5, 1000)[:, ::2], 1)),
    "transposed whole": ("Row", 1, lambda: (normal("f4", 40, 50).T, None)),
    "around the kept axis": ("Row", 1, lambda: (normal("f4", 6, 5, 8, 8), (0, 2, 3))),
    "broadcast": ("Row", 1, lambda: (np.broadcast_to(normal("f4", 70), (9, 70)), 1)),
    "tall and narrow": ("Column", 2, lambda: (normal("f4", 20_001, 3), 0)),
    "short and wide": ("Column", 1, lambda: (normal("f4", 3, 5000), 0)),
    "odd columns": ("Column", 2, lambda: (normal("f4", 1100, 131), 0)),
    "odd columns of aligned rows": ("Column", 1, lambda: (normal("f2", 3, 20, 40)[..., :37], 1)),
    "middle axis": ("Column", 1, lambda: (normal("f4", 5, 37, 24)[..., ::-1], 1)),
    "interleaved axes": ("Column", 1, lambda: (normal("f4", 3, 4, 5, 12).transpose(1, 3, 0, 2), (2, 3))),
    "no axes": ("Column", 1, lambda: (normal("f4", 5, 8), ())),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(device, layout):
    regime, launches, make = LAYOUTS[layout]
    host, axis = make()
    array = device.mirror(host)
    check(device, "sum", host, array, axis=axis)
    plan = cuops.explain(cuops.sum, array, axis)
    assert type(plan.kernel).__name__ == f"{regime}ReduceKernel"
    assert device.name == "cpu" or len(plan.kernel.launches(plan.config, plan.device)) == launches


def first_largest(host, axis):
    axes = list(range(host.ndim)) if axis is None else sorted(np.atleast_1d(axis).astype(int) % max(host.ndim, 1))
    kept = [own for own in range(host.ndim) if own not in axes]
    return host.transpose(*kept, *axes).reshape(*(host.shape[own] for own in kept), -1).argmax(-1)


@pytest.mark.parametrize(
    "layout",
    cases(
        ["transposed whole", "split and offset", "odd columns"],
        ["reversed", "around the kept axis", "interleaved axes", "odd rows"],
    ),
)
def test_ties_go_to_the_lowest_index_in_c_order(device, layout):
    host, axis = LAYOUTS[layout][2]()
    np.clip(np.round(host), -1, 1, out=host)
    assert_same(device.host(cuops.argmax(device.mirror(host), axis)), first_largest(host, axis))


def check_random_layout(device, data):
    shape = data.draw(shapes())
    view = data.draw(views(shape, np.dtype(data.draw(st.sampled_from(["f4", "f2", "i1"]))), False))
    axis = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    raw = np.random.default_rng(0).integers(-2, 3, view.buffer_bytes).astype(view.dtype).view("u1")
    host, array = view.of(cuops.backends.get_backend("cpu"), raw), view.of(device.backend, device.array(raw))
    if data.draw(st.booleans()):
        assert_same(device.host(cuops.argmax(array, axis)), first_largest(host, axis))
    else:
        check(device, "sum", host, array, axis=axis, keepdims=data.draw(st.booleans()))


@slow
@settings(max_examples=60)
@given(data=st.data())
def test_random_layouts(device, data):
    check_random_layout(device, data)


@slow
@pytest.mark.parametrize(("role", "shape", "axis"), [("rows", (3, 40_003), 1), ("columns", (1500, 138), 0)])
@pytest.mark.parametrize("reduction", [PRIMITIVE_OF[cuops.sum], PRIMITIVE_OF[cuops.argmax]], ids=["sum", "argmax"])
def test_other_configs(device, reduction, role, shape, axis):
    host = np.random.default_rng(0).integers(-99, 99, shape).astype("f4")
    array, expected = device.array(host), getattr(np, reduction.name)(host, axis)
    for config in sampled_configs(cuops.explain(getattr(cuops, reduction.name), array, axis).kernel, device, 10):
        op = with_configs(reduction, **{role: config})
        assert_same(device.host(op.call(ReduceOptions(axis, None, False, 0), array)), expected)


def test_guarded_lines_are_read_from_the_right_address():
    host = np.random.default_rng(0).integers(-99, 99, (3, 403)).astype("f4")
    op = with_configs(PRIMITIVE_OF[cuops.sum], rows={"block_size": 1, "line_width": 16, "unroll": 4})
    assert_same(op.call(ReduceOptions(1, None, False, 0), host), host.sum(1))


def test_16_bit_floats_accumulate_in_float32(device):
    assert device.call(cuops.sum, np.ones(1024, BF16)) == 1024
    assert device.call(cuops.sum, np.ones((4096, 8), "f2"), axis=0).tolist() == [4096] * 8
    assert device.call(cuops.mean, np.full(1024, 60000, "f2")) == 60000


def test_a_row_of_ten_million_loses_no_precision(device):
    host = np.full(10_000_000, 0.1, "f4")
    assert_close(device.call(cuops.sum, host), np.float64(host[0]) * host.size, "f4", steps=32)


def test_more_than_65535_rows(device):
    assert_same(device.call(cuops.sum, np.ones((70_000, 3), "f4"), axis=1), np.full(70_000, 3, "f4"))


def test_rows_further_apart_than_32_bits(device):
    view = device.backend.view(device.empty((2**32 + 2**20,), "u1"), 0, (33, 64), (2**27, 4), np.dtype("f4"))
    host = normal("f4", 33, 64)
    cuops.add(device.array(host), 0, out=view)
    for axis in (0, 1):
        check(device, "argmax", host, view, axis=axis)


FAR_FROM_ZERO = {
    "float32 ramp": lambda: np.linspace(1e4, 1e4 + 1, 200 * 328, dtype="f4"),
    "float32 noise": lambda: normal("f4", 200 * 328) + np.float32(1e6),
    "an outlier first": lambda: np.r_[0, normal("f4", 200 * 328 - 1) + 1e4].astype("f4"),
    "float64": lambda: normal("f8", 200 * 328) + 1.7e15,
    "int64": lambda: np.arange(200 * 328) % 7 + 2**52,
    "float16": lambda: (normal("f4", 200 * 328) + 1000).astype("f2"),
}


@pytest.mark.parametrize("data", FAR_FROM_ZERO)
def test_variance_of_values_far_from_zero(device, data):
    host = FAR_FROM_ZERO[data]().reshape(200, 328)
    # These differences are exact.
    near_zero = wide(host) - wide(host)[-1, -1]
    for axis in (0, 1, None):
        found = device.call(cuops.var, host, axis=axis, ddof=1)
        assert_close(found, near_zero.var(axis, ddof=1), "f8" if data == "int64" else host.dtype, steps=16)


def test_variance_of_equal_values(device):
    assert not device.call(cuops.var, np.full((200, 328), 3e38, "f4"), axis=1).any()


@pytest.mark.parametrize("name", NAMES)
def test_infinities_and_nan(device, name):
    host = normal("f4", 200, 328)
    host[0], host[1], host[2, 5], host[3, 327], host[4, [9, 200]] = -inf, inf, inf, -inf, nan
    host[5, [0, 300]] = inf, -inf
    check(device, name, host, axis=1)
    check(device, name, np.ascontiguousarray(np.resize(host.T, (328, 200))[:200].repeat(2, 1)[:, :328]), axis=0)


@pytest.mark.parametrize("name", ["var", "argmax", "argmin", "logsumexp"])
def test_odd_rows_and_columns_of_ties_and_special_values(device, name):
    host = np.round(normal("f8", 67, 301))
    host[0], host[1], host[:, 0], host[:, 1] = -inf, inf, -inf, inf
    host[2, [40, 33, 300]], host[[66, 9], 299] = nan, nan
    for part, axis in ((host[:, 2:], 1), (host[2:], 0)):
        check(device, name, np.ascontiguousarray(part), axis=axis)


def test_logsumexp_neither_overflows_nor_loses_a_tiny_term(device):
    host = np.array([[1000, 1000, -inf], [0, -40, -inf]], "f4")
    assert_close(device.call(cuops.logsumexp, host, axis=1), [1000 + np.log(2), np.exp(-40)], "f4", steps=40)


def test_empty_arrays(device):
    none = np.ones((0, 3), "f4")
    for name, value in (("sum", 0), ("mean", nan), ("var", nan), ("logsumexp", -inf)):
        assert_same(device.call(getattr(cuops, name), none, axis=0), np.full(3, value, "f4"))
    assert device.call(cuops.max, none, axis=1).shape == (0,)
    with pytest.raises(ValueError, match=r"argmin: there are no elements to choose from along axis \(0,\)"):
        device.call(cuops.argmin, none, axis=0)


def test_dtype_and_out(device):
    host = np.full((200, 328), 100, "i1")
    assert_same(device.call(cuops.sum, host, 1, "i1"), host.sum(1, "i1"))
    out = device.empty((200, 2), "i8")
    assert cuops.sum(device.array(host), 1, out=out[:, 0]).shape == (200,)
    assert cuops.sum(device.array(host), 1, None, column := out[:, 1:], True) is column
    assert_same(device.host(out), np.full((200, 2), 32_800))


def test_out_may_overlap_the_input(device):
    host = normal("f4", 200, 328)
    array = device.array(host)
    cuops.max(array, axis=0, out=device.empty((328,), "f4"))
    cuops.max(array, axis=0, out=array[0])
    assert_same(device.host(array[0]), host.max(0))


def test_a_scalar():
    assert_same(cuops.sum(3), np.array(3))
    assert_same(cuops.mean(np.float32(2.5), axis=0), np.array(2.5, "f4"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "var: axis 2 is out of bounds for an array with 2 axes"),
        ({"axis": (1, -1)}, ValueError, "names an axis twice"),
        ({"axis": 1.0}, TypeError, "var: axis must be an integer, not 1.0"),
        ({"axis": [1]}, TypeError, r"axis must be an integer, not \[1\]"),
        ({"axis": 0}, ValueError, r"var: out has shape \(2,\), but the result has shape \(3,\)"),
        ({"dtype": "i4"}, TypeError, "var: not defined for a of float32 with dtype=int32"),
        ({"ddof": "1"}, TypeError, "ddof must be a number"),
        ({"keepdims": "yes"}, TypeError, "keepdims must be True or False"),
    ],
)
def test_bad_options_leave_out_alone(device, options, error, message):
    array, out = device.array(np.ones((2, 3), "f4")), device.array([7, 7], "f4")
    cuops.var(array, 1, out=device.empty((2,), "f4"))
    with pytest.raises(error, match=message):
        cuops.var(array, **{"axis": 1, **options}, out=out)
    assert device.host(out).tolist() == [7, 7]


def test_a_read_only_out_and_a_complex_maximum_are_refused():
    out = np.zeros(())
    out.flags.writeable = False
    with pytest.raises(ValueError, match="sum: out is read-only"):
        cuops.sum(np.ones(3), out=out)
    with pytest.raises(TypeError, match="max: not defined for a of complex128"):
        cuops.max(np.ones(3, complex))
