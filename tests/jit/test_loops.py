"""Each loop chooses by itself between its hooks and its plain copy, and the two can take turns."""

import contextlib
import sys

import numpy as np
import pytest

import cuops
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts

CASES = []
ROUNDS = 400


def case(function):
    CASES.append(function)
    return function


def ramp():
    return np.arange(LARGE) % 7.0


def calls_into_cuops(function, *arguments, modules="cuops."):
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_globals["__name__"]))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return sum(name.startswith(modules) for name in files)


@case
def stand_ins_that_a_scalar_loop_reads(x):
    y, kinds = x * 2 + 1, set()
    if len(x):
        perhaps = x - 1
    for i in range(ROUNDS):
        y[i] += perhaps[i]
        kinds |= {type(y), type(perhaps)}
    return y * 2 + 1, sorted(kind.__name__ for kind in kinds)


@case
def ways_out(x):
    y, i, log = x * 2, 0, []
    while True:
        i += 1
        if i % 3:
            continue
        for k in range(4):
            if k == i % 7:
                break
        else:
            log.append(k)
        if i > ROUNDS:
            break
    for i in range(2 * ROUNDS):
        if i == ROUNDS:
            return y + 1, log
    return None


@case
def handlers_inside_and_around(x):
    y, caught = x * 2, 0
    try:
        for i in range(ROUNDS):
            try:
                y[i] = 1 // (i % 50)
            except ZeroDivisionError:
                caught += 1
                y = y * 2 + 1
            finally:
                caught += 2
            with contextlib.suppress(KeyError), np.errstate(all="ignore"):
                {1: 0}[i % 2]
        for i in range(2 * LARGE):
            y[i] += 1
    except IndexError:
        return y * 3 + 1, caught, i


@case
def branches_in_the_middle_of_calls(x):
    y, log = x * 2, []
    for i in range(ROUNDS):
        log.append(max(i if i % 90 else (y * 2 + 1).sum(), 3, key=abs if i % 2 else None))
    return y * 2 + np.array([y[i] if i % 2 else -i for i in range(LARGE)]), log


@case
def items_that_the_loop_writes(x):
    y = x[:5]
    for element, _ in zip(y, range(5), strict=True):
        x += x * 0 + element
    for element in y:
        x[1:] = x[:-1] * 0 + element
    return x


@pytest.mark.parametrize("function", CASES, ids=lambda argument: argument.__name__)
def test_it_agrees_with_the_plain_function(function, no_compiler):
    assert_agrees(function, lambda: [ramp()], calls=2)


def test_a_scalar_loop_runs_without_hooks_and_the_rest_stays_fused():
    def mixed(x, rounds):
        y, total = x * 2 + 1, 0
        for i in range(rounds):
            total += y[i % 7] * abs(-i)
        return y * total + 1

    jitted = assert_agrees(mixed, lambda: [ramp(), 30_000], fuses=True)
    assert counts(jitted)[0] == 4
    assert calls_into_cuops(cuops.jit(mixed), ramp(), 30_000) < 3000


def test_a_rare_costly_branch_is_fused():
    def rarely(x):
        for i in range(3000):
            if i % 1000 == 999:
                x[:] = x * 2 + 1

    assert counts(assert_agrees(rarely, lambda: [np.ones(100 * LARGE)]))[:2] == (9, 3)


@pytest.mark.parametrize("is_flag_hidden", [False, True])
def test_cheap_calls_never_switch_off_the_costly_ones(is_flag_hidden):
    mode, x, fused = {}, np.ones(100 * LARGE), 0
    layer = cuops.jit(lambda x, training: x * 2 + 1 if training or mode["training"] else x)
    for training in [*[False] * 2, *[True] * 20] * 3:
        mode["training"] = training
        layer(x, training and not is_flag_hidden)
        fused += counts(layer)[1] * ("plainly" not in layer.report())
    assert fused == 60


def test_a_helper_without_array_work_loses_its_hooks():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def program(x, n):
        return x * 2 + fibonacci(n)

    assert_agrees(program, lambda: [ramp(), 22])
    assert calls_into_cuops(cuops.jit(program), ramp(), 22) < 57_313  # the calls of fibonacci


def test_each_round_uses_its_own_numbers():
    def decay(u):
        for step in range(30):
            u[1:] -= u[:-1] * (0.25 if step != 20 else 0.5)

    assert counts(assert_agrees(decay, lambda: [ramp()]))[3] == 0


@ON_REAL_LIBRARIES
def test_an_index_that_moves_through_a_written_array_cuts_the_tape(device, patient):
    def sweep(a):
        for k in range(40):
            a[:] = a * 0.5 + 1
            a[k] = a[(7 * k) % 40] - 1
            a[:, k] += a[:, 0] * 2

    jitted = assert_agrees(sweep, lambda: [device.array(np.arange(40 * 64.0).reshape(40, 64))], calls=2)
    assert counts(jitted)[0] >= 3 * 40


@pytest.mark.usefixtures("patient")
def test_a_series_with_tabled_coefficients_is_cut_alike_on_every_call():
    def series(table, x):
        total = 0.0
        for row in range(len(table)):
            total += table[row, 0] * (table[row, 1] + x)
        return total

    jitted = cuops.jit(series)
    for _ in range(8):
        jitted(np.ones((12, 2)), np.ones(8 * LARGE))
        assert counts(jitted)[1] == 1


@pytest.mark.usefixtures("patient")
def test_small_arrays_are_compiled_only_once_they_keep_coming():
    def relax(u, steps):
        for _ in range(steps):
            u[1:-1] = (u[2:] + u[:-2] - 2 * u[1:-1]) * 0.25 + (u[2:] - u[:-2]) * u[1:-1] * 0.125

    assert counts(assert_agrees(relax, lambda: [np.linspace(0, 1, 1500), 2]))[0] == 0
    jitted, u, wanted = cuops.jit(relax), np.linspace(0, 1, 1500), np.linspace(0, 1, 1500)
    assert_alike([jitted(u, 200), u], [relax(wanted, 200), wanted])
    assert counts(jitted)[0] > 9 * 150
