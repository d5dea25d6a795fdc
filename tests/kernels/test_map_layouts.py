"""All layouts, with few functors."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuops
from tests.values import assert_same, random_values

DTYPES = [np.dtype(name) for name in ("f4", "f2", "i1", "f8", "i2")]


def make(dtype, *shape, seed=0):
    return random_values(np.dtype(dtype), shape, seed)


def unaligned(dtype, count):
    """Elements that are not aligned even to their own size, as in a packed record."""
    raw = np.zeros(count * np.dtype(dtype).itemsize + 1, "u1")
    view = raw[1:].view(dtype)
    view[:] = make(dtype, count)
    return view


# By name: the kernel expected, and from a dtype to two operands and perhaps an out.
LAYOUTS = {
    "contiguous": ("Contiguous", lambda d: (make(d, 50, 101), make(d, 50, 101, seed=1))),
    "both transposed": ("Contiguous", lambda d: (make(d, 50, 101).T, make(d, 50, 101, seed=1).T)),
    "0-d operand": ("Contiguous", lambda d: (make(d, 5000), make(d))),
    "offset input": ("Contiguous", lambda d: (make(d, 5003)[1:-2], make(d, 5003, seed=1)[2:-1])),
    "offset output": ("Contiguous", lambda d: (make(d, 5000), make(d, 5003)[3:], make(d, 5004)[1:-3])),
    "unaligned": ("Contiguous", lambda d: (unaligned(d, 5000), make(d, 5000), unaligned(d, 5000))),
    "reversed": ("Contiguous", lambda d: (make(d, 5001)[::-1], make(d, 5001, seed=1))),
    "reversed output": ("Contiguous", lambda d: (make(d, 5001), make(d, 5001)[::-1], make(d, 5001)[::-1])),
    "every other": ("Contiguous", lambda d: (make(d, 9000)[::2], make(d, 4500), make(d, 13500)[::3])),
    "row": ("Strided", lambda d: (make(d, 70, 96), make(d, 96))),
    "column": ("Strided", lambda d: (make(d, 70, 96), make(d, 70, 1))),
    "outer": ("Strided", lambda d: (make(d, 70, 1), make(d, 96))),
    "channel": ("Strided", lambda d: (make(d, 3, 11, 12, 16), make(d, 11, 1, 1))),
    "odd row": ("Strided", lambda d: (make(d, 7, 1031), make(d, 1031))),
    "odd column": ("Strided", lambda d: (make(d, 7, 1031), make(d, 7, 1))),
    "odd reversed row": ("Strided", lambda d: (make(d, 7, 1031)[:, ::-1], make(d, 7, 1031))),
    "narrow": ("Banded", lambda d: (make(d, 2000, 3), make(d, 3))),
    "few narrow rows": ("Strided", lambda d: (make(d, 1000, 3), make(d, 3))),
    "row into an offset": ("Strided", lambda d: (make(d, 8, 1024), make(d, 1024), make(d, 8193)[1:].reshape(8, 1024))),
    "window": ("Strided", lambda d: (make(d, 72, 96)[1:-1, 1:65], make(d, 72, 96)[2:, 16:80], make(d, 70, 80)[:, 16:])),
    "ragged window": ("Strided", lambda d: (make(d, 9, 1040)[:, 1:-2], make(d, 1037), make(d, 9, 1040)[:, 2:-1])),
    "rank 6": ("Strided", lambda d: (make(d, 3, 1, 5, 1, 7, 1), make(d, 4, 1, 2, 1, 6))),
    "transposed": ("Tiled", lambda d: (make(d, 80, 144), make(d, 144, 80).T)),
    "ragged transposed": ("Tiled", lambda d: (make(d, 67, 131), make(d, 131, 67).T)),
    "transposed, at a stride that a CPU stages": ("Tiled", lambda d: (make(d, 70, 33), make(d, 33, 4096)[:, :70].T)),
    "both against out": ("Tiled", lambda d: (make(d, 144, 80).T, make(d, 144, 80, seed=1).T, make(d, 80, 144))),
    "rotated": ("Tiled", lambda d: (make(d, 80, 144), np.rot90(make(d, 144, 80)))),
    "channels last": ("Tiled", lambda d: (make(d, 3, 48, 32), make(d, 3, 32, 48).transpose(0, 2, 1))),
    "axes reversed": ("Tiled", lambda d: (make(d, 40, 3, 50), make(d, 50, 3, 40).T)),
    "planar": ("Banded", lambda d: (make(d, 3, 2000), make(d, 2000, 3).T)),
    "short planes": ("Tiled", lambda d: (make(d, 3, 1000), make(d, 1000, 3).T)),
    "transposed with a row": ("Tiled", lambda d: (make(d, 64, 81)[:, 1:].T, make(d, 64), make(d, 80, 64))),
}


def run_layout(device, name, dtype, function=cuops.subtract):
    a, b, *out = LAYOUTS[name][1](dtype)
    expected = a - b
    arrays = [device.mirror(view) for view in (a, b, *out)]
    result = function(*arrays)
    assert_same(device.host(result), expected)
    if out:
        out[0][...] = expected
        base = out[0] if out[0].base is None else out[0].base
        whole = device.backend.view(whole_buffer(result), 0, (base.nbytes,), (1,), np.dtype("u1"))
        assert_same(device.host(whole), base.reshape(-1).view("u1"))
    else:
        assert result.strides == expected.strides
    return arrays


def whole_buffer(view):
    """The allocation under a mirrored view."""
    if isinstance(view, np.ndarray):
        return view.base
    return type(view)((1,), "u1", view.data - (view.data.ptr - view.data.mem.ptr))


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["f4", *(pytest.param(d, marks=pytest.mark.slow) for d in ("f2", "i1", "f8"))])
@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(device, name, dtype):
    arrays = run_layout(device, name, dtype)
    assert type(cuops.explain(cuops.subtract, *arrays).kernel).__name__ == f"{LAYOUTS[name][0]}MapKernel"


@dataclass
class View:
    dtype: np.dtype
    shape: tuple
    strides: tuple
    offset: int
    buffer_bytes: int

    def of(self, backend, buffer):
        return backend.view(buffer, self.offset, self.shape, self.strides, self.dtype)


@st.composite
def shapes(draw):
    inner = draw(st.sampled_from([1, 3, 8, 16, 33, 64, 67, 256, 521]))
    outer = draw(
        st.lists(st.sampled_from([1, 2, 5, 32, 49]), max_size=3).filter(lambda o: math.prod(o) * inner < 20_000)
    )
    return (*outer, inner)


@st.composite
def views(draw, shape, dtype, may_broadcast):
    if may_broadcast and draw(st.booleans()):
        shape = tuple(
            draw(st.sampled_from([extent, extent, 1])) for extent in shape[draw(st.integers(0, len(shape) - 1)) :]
        )
    order = draw(st.one_of(st.just(range(len(shape))), st.permutations(range(len(shape)))))
    offset = start = draw(st.sampled_from([0, 0, 1, 2, 5])) * dtype.itemsize
    strides, pitch = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        step = draw(st.sampled_from([1, 1, 1, 1, -1, 2]))
        strides[axis] = pitch * step
        offset -= min(strides[axis], 0) * (shape[axis] - 1)
        pitch *= abs(step) * shape[axis] + draw(st.sampled_from([0, 0, 0, 1, 8]))
    return View(dtype, shape, tuple(strides), offset, start + pitch)


def check_random_layout(device, data):
    cpu = cuops.backends.get_backend("cpu")
    shape, first = data.draw(shapes()), data.draw(st.sampled_from(DTYPES))
    second = data.draw(st.sampled_from([first, first, *DTYPES]))
    a, b = data.draw(views(shape, first, True)), data.draw(views(shape, second, True))
    target = data.draw(st.sampled_from(["new", "separate", "overlapping", "in place"]))
    out_dtype = np.result_type(first, second) if target == "separate" else first
    out = a if target == "in place" and a.shape == shape else data.draw(views(shape, out_dtype, False))
    size = max(view.buffer_bytes for view in (a, b, out))
    rng = np.random.default_rng(0)
    # Small whole numbers survive every cast.
    hosts = [rng.integers(-50, 50, size).astype(view.dtype).view("u1") for view in (a, b, out)]
    buffers = [device.array(host) for host in hosts]

    def run(function, backend, raw):
        given = None if target == "new" else out.of(backend, raw[2 if target == "separate" else 0])
        return function(a.of(backend, raw[0]), b.of(backend, raw[1]), out=given, casting="unsafe")

    actual, expected = run(cuops.subtract, device.backend, buffers), run(np.subtract, cpu, hosts)
    assert_same(device.host(actual), expected)
    long_axes = np.array(expected.shape) > 1
    assert np.array(actual.strides)[long_axes].tolist() == np.array(expected.strides)[long_axes].tolist()
    for buffer, host in zip(buffers, hosts, strict=True):
        assert_same(device.host(buffer), host)


@pytest.mark.slow
@settings(max_examples=40)
@given(data=st.data())
def test_random_layouts(device, data):
    check_random_layout(device, data)


@pytest.mark.slow
@settings(max_examples=300)
@given(data=st.data())
def test_many_random_layouts(device, data):
    check_random_layout(device, data)


@settings(max_examples=400)
@given(data=st.data())
def test_a_new_result_has_numpys_memory_order(data):
    shape = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=4).map(tuple))
    cpu = cuops.backends.get_backend("cpu")
    operands = [data.draw(views(shape, np.dtype("f4"), True)) for _ in range(2)]
    a, b = (view.of(cpu, np.zeros(view.buffer_bytes, "u1")) for view in operands)
    expected = a + b
    rank = expected.ndim
    order = cuops.layout.memory_order([cuops.layout.broadcast_strides(x.shape, x.strides, rank) for x in (a, b)], rank)
    strides = cuops.layout.dense_strides(expected.shape, 4, order)
    assert all(
        ours == theirs for ours, theirs, n in zip(strides, expected.strides, expected.shape, strict=True) if n > 1
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_rows_further_apart_than_32_bits(device, transposed):
    buffer = device.empty((2**32 + 2**20,), "u1")
    view = device.backend.view(buffer, 0, (33, 64), (2**27, 4), np.dtype("f4"))
    values = make("f4", 33, 64)
    cuops.add(device.array(values), 0, out=view)
    view, values = (view.T, values.T) if transposed else (view, values)
    assert_same(device.host(cuops.add(view, view[::-1], out=device.empty(view.shape, "f4"))), values + values[::-1])


@pytest.mark.slow
@pytest.mark.only_on("cpu", "cuda")
def test_more_than_2_to_the_31_elements(device):
    rows, columns = 2**16 + 1, 2**15
    column, row = make("u1", rows, 1), make("u1", columns, seed=1)
    result = cuops.add(device.array(column), device.array(row))
    cuops.add(result, 1, out=result)
    for index in (0, rows // 2, rows - 2, rows - 1):
        assert_same(device.host(result[index]), column[index] + row + np.uint8(1))
