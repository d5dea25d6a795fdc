"""A fused function writes to its arguments as it would unfused. NumPy, running the same body, is the oracle."""

import numpy as np
import pytest

import cuops
from cuops.backends import get_backend
from tests.values import assert_same, random_values

F32 = np.dtype("f4")


def check(device, body, views, dtype=F32):
    """`views` makes the arguments out of one buffer, so that they may overlap."""
    host = random_values(dtype, (3, 2100))
    buffer = device.array(host)
    actual, expected = cuops.fuse(body)(*views(buffer)), body(*views(host))
    assert_same(device.host(buffer), host)
    if expected is None:
        assert actual is None
    else:
        assert_same(device.host(actual), expected)


def update_both(a, b):
    before = a * 1
    a += b
    b *= a
    a -= before
    return a + b


def swap(a, b):
    kept = a.copy()
    a[...] = b
    b[:] = kept


ALIASINGS = {
    "apart": lambda buffer: (buffer[0], buffer[1]),
    "same": lambda buffer: (buffer[0], buffer[0]),
    "shifted": lambda buffer: (buffer[0, 4:], buffer[0, :-4]),
    "reversed": lambda buffer: (buffer[0], buffer[0, ::-1]),
    "interleaved": lambda buffer: (buffer[0, ::2], buffer[0, 1::2]),
}


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "aliasing",
    [pytest.param(name, marks=() if name in ("apart", "same", "shifted") else pytest.mark.slow) for name in ALIASINGS],
)
@pytest.mark.parametrize("body", [update_both, swap])
def test_arguments_that_may_overlap(device, body, aliasing):
    check(device, body, ALIASINGS[aliasing])


def test_a_warm_cache_notices_overlap():
    function, host = cuops.fuse(update_both), random_values(F32, (2, 50))
    for second in (1, 0, 1):
        buffer = host.copy()
        assert_same(function(buffer[0], buffer[second]), update_both(host[0], host[second]))
        assert_same(buffer, host)


def test_updates_of_separate_arrays_take_one_launch(simulator):
    buffer = get_backend("cuda").to_device(np.ones((2, 2100), F32))
    cuops.fuse(update_both)(buffer[0], buffer[1])
    assert len(simulator.launches) == 1


def test_a_temporary_is_updated_under_all_its_names(device):
    def body(x):
        first = x + 1
        second = first
        second *= x
        first[...] = first - 2
        np.multiply(first, 3, out=second, where=x > 0)
        return first

    check(device, body, lambda buffer: (buffer[0],))


def test_filling_keeps_the_shape(device):
    def body(x, row):
        filled = x * 2
        filled[...] = row
        x[...] = 7
        return filled + x

    check(device, body, lambda buffer: (buffer[:2], buffer[2]))


def test_a_small_argument_is_read_before_and_after_its_update(device):
    def body(x, row):
        x += row
        row *= 2
        return x * row

    check(device, body, lambda buffer: (buffer[:2], buffer[2]))


def test_a_small_result_is_read_before_the_large_array_is_updated(device):
    def body(x):
        first_row = x[0] * 2
        x += 1
        return first_row

    check(device, body, lambda buffer: (buffer,))


def test_views_of_an_argument(device):
    def body(u):
        u[1:-1] += u[2:] - u[:-2]
        u[0] = u[1]

    check(device, body, lambda buffer: (buffer[0],))


def test_parts_of_a_complex_argument_are_views(device):
    def body(z):
        real = z.real
        z += z.conj()
        z.imag += real
        np.real(z)[...] = 1
        return real + z.imag

    check(device, body, lambda buffer: (buffer[0],), np.dtype("c8"))


def test_what_is_written_is_rounded_to_the_arguments_dtype(device):
    def body(x, wide):
        x += wide
        x *= x
        return x.astype("f4")

    x, wide = random_values(np.dtype("f2"), 99) / 16, random_values(F32, 99) / 16
    assert_same(device.call(cuops.fuse(body), x.copy(), wide), body(x, wide))


def add_to_both(a, b, number):
    a += 1
    b += number


@pytest.mark.parametrize(
    ("error", "message", "b", "number"),
    [
        (TypeError, "add: cannot cast the result from float64 to out of int8", np.zeros(2, "i1"), 0.5),
        (OverflowError, "add: x2 is 200, which is out of range for int8", np.zeros(2, "i1"), 200),
        (ValueError, r"out has shape \(1,\), but the result has shape \(2,\)", np.zeros(1), np.ones(2)),
        (ValueError, "add_to_both: b is read-only", np.frombuffer(bytes(2), "i1"), 1),
        (ValueError, "add_to_both: b is read-only", np.frombuffer(bytes(3), "i1"), 1),
        (ValueError, "out overlaps itself", np.broadcast_to(np.zeros(1), (2,)), 1),
    ],
)
def test_a_bad_second_update_stops_the_first(error, message, b, number):
    a = np.zeros(3)
    with pytest.raises(error, match=message):
        cuops.fuse(add_to_both)(a, b, number)
    assert not a.any()


@pytest.mark.parametrize("moved", [lambda x: x[::-1], lambda x: np.roll(x, 1050)], ids=["reversed", "rolled"])
def test_an_output_that_is_the_input_of_a_moved_intermediate(device, moved):
    def body(a, b):
        b[...] = moved(a * 2)

    check(device, body, ALIASINGS["same"])
