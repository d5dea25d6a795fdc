"""Stores and placed results wait on the tape. Whatever reads their arrays must find them done."""

import collections
import copy
import operator
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import cuops
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, counts

# Each reads `x`, or `part`, `flat` or `rows`, which were taken of it before it was written.
READS = [
    *("x[3]", "x[2:5] + 1", "part * 2", "-part", "part.sum()", "part.tolist()", "x.item(2)", "np.sort(part)"),
    *("float(part[0])", "bool(part[:1] - 1)", "1 if x[2:3] else 0", "5 in part", "5 in [part[:1]]", "f'{part}'"),
    *("'%s' % (part,)", "[part[:1]] == [5]", "list(part)", "[*part]", "max(part)", "sum(part)", "sum([part, part])"),
    *("[element for element in part]", "list(zip(part, part))", "flat[2]", "next(rows)", "str([part])"),
    *("np.array([part])", "copy.copy(part)", "x[np.array([2, 3])]", "np.arange(9)[part.astype(int)]"),
    *("x.reshape(2, -1).T.ravel()[4]", "np.ravel(part[::-1])", "[7, 8].count(part[:1])", "operator.add(part, 1)"),
    *("np.add(*part[:2])", "dict(zip('ab', part))", "sorted([part[:1], 3])", "collections.deque(part)[0]"),
]
NAMES = {"np": np, "copy": copy, "operator": operator, "collections": collections, "__name__": "reads"}


@pytest.mark.parametrize("read", READS)
def test_a_store_is_done_before_it_is_read(read, no_compiler):
    text = "def f(x):\n part, flat, rows = x[2:6], x.flat, iter(x)\n x.tolist()\n x[:] = x * 2 + 1\n return "
    exec(text + read, names := dict(NAMES))
    assert_agrees(names["f"], lambda: [np.arange(LARGE) % 7.0])


@pytest.mark.parametrize("read", [read for read in READS if "flat" not in read and "rows" not in read])
def test_a_placed_result_is_filled_before_it_is_read(read, no_compiler):
    exec(f"def f(y):\n z = y * 2 + 1\n x, part = [z, z[2:6]]\n del z\n return {read}", names := dict(NAMES))
    assert_agrees(names["f"], lambda: [np.arange(LARGE) % 7.0])


@pytest.mark.parametrize("statement", ["box.it = x", "shelf[0] = x", "shelf.append([x])", "box.it = (x * 2, 1)"])
def test_another_thread_finds_an_array_filled_once_it_can_find_it(statement, no_compiler):
    """The hooks know of no call between the statement and the look, as they would not of another thread."""

    class Look:
        def __index__(self):
            found = [box.it, shelf[-1]]
            seen.append(
                max(float(np.min(item if np.ndim(item[0]) == 0 else item[0])) for item in found if item is not None)
            )
            return 0

    box, shelf, seen = SimpleNamespace(it=None), [None], []
    exec(f"def f(x, box, shelf, window):\n x[:] = x * 2 + 1\n {statement}\n shelf[window]", names := {})
    cuops.jit(names["f"])(np.ones(LARGE), box, shelf, slice(Look(), None))
    assert seen == [6 if "* 2" in statement else 3]


@ON_REAL_LIBRARIES
def test_elements_that_python_takes_for_an_index(device):
    def program(x, counts):
        counts += counts * 2
        first = 1
        return x[counts[first, ...] : counts[first + 1, ...]] + 1, "abcdefghij"[counts[first, ...]]

    assert_agrees(program, lambda: [device.array(np.arange(LARGE * 1.0)), device.array(np.arange(LARGE))])


@ON_REAL_LIBRARIES
def test_results_pass_through_containers_and_decorators_without_being_stored(device):
    def checked(function):
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @checked
    def parts(x, *, scale):
        return {"low": x * scale, "both": (x + 1, [x - 1])}

    def program(x):
        found = parts(x * 2, scale=x + 3)
        return found["low"] + found["both"][0] * found["both"][1][0]

    assert counts(assert_agrees(program, lambda: [device.array(np.arange(LARGE) % 7.0)])) == (7, 1, 1, 0)


def test_a_lock_orders_the_stores_of_two_threads():
    @cuops.jit
    def add(total, x, lock):
        for _ in range(50):
            with lock:
                total += x * 2

    total, lock = np.zeros(4 * LARGE), threading.Lock()
    threads = [threading.Thread(target=add, args=(total, np.ones(4 * LARGE), lock)) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert set(total) == {300}


PLANES = [
    *("x[m, 0] = x[m, 1] * 2 - x[m, -1]", "x[m, 2] += 1", "x[m, 1] = 7", "r = x[m, 1] * 2", "r = (x[m, 0] + 1).sum()"),
    *(
        "r = x[m[:, 0], 1] + 1",
        "x[m[:, 0], 1, 2] = x[m[:, 0], 2, 1]",
        "r = x[m, 0]; x[...] = 0",
        "x[m, 0] = x[m, 0][::-1]",
    ),
    *(
        "x[m, 3] = 0",
        "r = x[m, -4]",
        "r = x[m, 0, 0]",
        "x[m, 0] = x[0, 0]",
        "x[m, 0] = x[:1, :1, 0]",
        "r = x[m[1:], 0]",
        "r = x[m & ~m, 1] * 2",
    ),
]


@ON_REAL_LIBRARIES
@pytest.mark.parametrize("before", ["r = 0", "r = x = x * 3"])
@pytest.mark.parametrize("statement", PLANES)
def test_a_mask_before_whole_numbers(statement, before, device, no_compiler):
    exec(f"def f(x, m):\n {before}\n {statement}\n return r", names := {})
    x = (np.arange(3.0 * LARGE) % 11).reshape(3, -1, 50).T
    assert_agrees(names["f"], lambda: [device.array(x.copy("K")), device.array(x[..., 0] > 4)], calls=2)


def test_the_planes_of_an_image_are_masked_in_one_launch():
    def tint(image, is_red):
        image[is_red, 0] = (image[is_red, 1] - image[is_red, 2]) / 2

    image = (np.arange(3.0 * LARGE) % 11).reshape(-1, 50, 3)
    assert counts(assert_agrees(tint, lambda: [image.copy(), image[..., 0] > 4]))[1:] == (1, 1, 0)
