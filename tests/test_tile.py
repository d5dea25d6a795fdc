"""`cuops.tile`. Tiles are square, so that only the values show a row taken for a column."""

import operator

import numpy as np
import pytest

import cuops
from cuops import tile
from tests.values import assert_same, random_values

F32 = np.dtype("f4")
SRC, VALUES = random_values(F32, (3, 16, 16)), random_values(F32, (3, 16), seed=1)
ALONG = {"row": VALUES[:, :, None], "col": VALUES[:, None, :]}


@pytest.mark.parametrize(("name", "value"), [("zero", 0), ("one", 1), ("pos_infty", np.inf), ("neg_infty", -np.inf)])
def test_fills(device, name, value):
    whole = device.array(np.full((4, 6), 7, "f2"))
    dst = whole[1:3, 2:]
    assert getattr(tile, name)(dst) is dst
    expected = np.full((4, 6), 7, "f2")
    expected[1:3, 2:] = value
    assert_same(device.host(whole), expected)


@pytest.mark.parametrize("line", ALONG)
def test_broadcasts(device, line):
    actual = device.call(getattr(tile, f"broadcast_{line}"), SRC.copy(), VALUES)
    assert_same(actual, np.broadcast_to(ALONG[line], SRC.shape))


def test_the_plain_maps_are_the_functions():
    names = ("exp", "exp2", "log", "abs", "relu", "copy", "add", "sub", "mul", "div")
    assert [getattr(tile, name) for name in names] == [getattr(cuops, name) for name in names]
    assert (tile.max, tile.min) == (cuops.maximum, cuops.minimum)


@pytest.mark.parametrize("line", ALONG)
@pytest.mark.parametrize(
    ("name", "function"),
    [("add", operator.add), ("sub", operator.sub), ("mul", operator.mul), ("div", operator.truediv)],
)
def test_row_and_column_maps(device, name, function, line):
    assert_same(device.call(getattr(tile, f"{name}_{line}"), SRC, VALUES), function(SRC, ALONG[line]))


def test_leading_axes_broadcast_and_out_may_be_src(device):
    src = device.array(SRC)
    assert tile.sub_row(src, device.array(VALUES[0]), out=src) is src
    assert_same(device.host(src), SRC - VALUES[0, :, None])
    assert_same(tile.add_col(SRC[0], VALUES), SRC[0] + ALONG["col"])


def body(a, b):
    return np.maximum(a - b, 0) * b


def test_maps_with_any_function(device):
    assert_same(device.call(tile.unary_map, lambda x: x * x - 1, SRC), SRC * SRC - 1)
    assert_same(device.call(tile.bin_map, body, SRC, SRC[::-1].copy()), body(SRC, SRC[::-1]))
    assert_same(device.call(tile.bin_map, body, SRC, 0.1), body(SRC, 0.1))
    assert_same(device.call(tile.row_map, body, SRC, VALUES), body(SRC, ALONG["row"]))
    assert_same(device.call(tile.col_map, cuops.fuse(body), SRC, VALUES, out=SRC.copy()), body(SRC, ALONG["col"]))


def test_a_library_function_may_be_the_function():
    out = np.empty_like(SRC)
    assert tile.unary_map(cuops.negative, SRC, out) is out
    assert_same(out, -SRC)
    assert_same(tile.row_map(np.subtract, SRC, VALUES, out), SRC - ALONG["row"])


def test_the_result_is_a_new_whole_tile_whatever_the_function_uses():
    same = tile.unary_map(lambda x: x, SRC)
    assert not np.shares_memory(same, SRC)
    assert_same(same, SRC)
    assert_same(tile.unary_map(lambda x: 1.5, SRC), np.full(SRC.shape, 1.5))
    assert_same(tile.row_map(lambda x, value: value * 2, SRC, VALUES), np.broadcast_to(ALONG["row"] * 2, SRC.shape))


def test_tile_maps_fuse():
    function = cuops.fuse(lambda src, values: tile.col_map(body, tile.sub_row(src, values * 2), values))
    assert_same(function(SRC, VALUES), body(SRC - ALONG["row"] * 2, ALONG["col"]))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            ValueError,
            r"add_row: values has shape \(3,\).* must hold 2, one for each row",
            lambda t: tile.add_row(t, t[0], t),
        ),
        (
            ValueError,
            r"div_col: values has shape \(2,\).* each column of src \(2, 3\)",
            lambda t: tile.div_col(t, t[:, 0], t),
        ),
        (ValueError, r"broadcast_col: values has shape \(1,\)", lambda t: tile.broadcast_col(t, t[0, :1])),
        (ValueError, r"row_map: values has shape \(\)", lambda t: tile.row_map(body, t, t[0, 0, ...], t)),
        (ValueError, r"mul_col: src must have rows and columns", lambda t: tile.mul_col(t[0], t[0])),
        (
            TypeError,
            "sub_row: values must be a CuPy array or a NumPy array, not list",
            lambda t: tile.sub_row(t, [1, 2]),
        ),
        (
            TypeError,
            "broadcast_row: cannot cast values from float64 to int64",
            lambda t: tile.broadcast_row(t, np.ones(2)),
        ),
        (TypeError, "neg_infty: dst has dtype int64, which has no infinity", tile.neg_infty),
        (TypeError, "zero: dst must be a CuPy array or a NumPy array", lambda t: tile.zero(3)),
        (TypeError, "the result of fn must be .* not tuple", lambda t: tile.unary_map(lambda x: (x, x), t, t)),
        (TypeError, "unary_map: fn must be a function", lambda t: tile.unary_map(t, abs)),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_call_writes_nothing(error, message, call):
    dst = np.arange(6).reshape(2, 3)
    with pytest.raises(error, match=message):
        call(dst)
    assert dst.ravel().tolist() == list(range(6))
