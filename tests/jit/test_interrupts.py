"""Ctrl-C, wherever it strikes, leaves what the plain function would have left at some line, and the next call works."""

import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import cuops
from cuops.jit import compiling
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, host
from tests.jit.programs import Program

pytestmark = [ON_REAL_LIBRARIES, pytest.mark.usefixtures("patient")]


def interrupted(call, moment):
    """Python delivers a signal when a function starts or compiled code has returned. Also says whether it came."""
    moments = itertools.count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        return call(), sys.getprofile() is None
    except KeyboardInterrupt:
        return None, True
    finally:
        sys.setprofile(None)


def states_of(call, memory):
    """Returns the contents of the memory before each instruction of a plain call, and after the last."""
    states = set()

    def look(frame, event, argument):
        if frame.f_globals["__name__"] in (__name__, "program"):
            frame.f_trace_opcodes = True
            states.add(host(memory).tobytes())
            return look
        return None

    sys.settrace(look)
    try:
        call()
    finally:
        sys.settrace(None)
    return states


def advance(u, v):
    for _ in range(3):
        flux = u[1:] - u[:-1]
        u[1:] += flux * 2
        v[1:] = v[:-1] + u[1:]
        u[0] = 1
        v *= -1


def advance_until_stopped(u, v):
    total = v + 0
    try:
        for _ in range(3):
            u += v * 2
            total = total + u * u
    except KeyboardInterrupt:
        pass
    return total


@pytest.fixture(params=["kernels", "library"])
def engine(request):
    if request.param == "library":
        request.getfixturevalue("no_compiler")


def test_at_every_moment(device, engine):
    def new_memory():
        return device.array(np.arange(2.0 * LARGE).reshape(2, -1) % 5)

    jitted = assert_agrees(advance, new_memory, calls=2)
    memory = new_memory()
    states = states_of(lambda: advance(*memory), memory)
    for moment in itertools.count(0, 1 if device.name == "cpu" else 7):
        u, v = memory = new_memory()
        if not interrupted(lambda: jitted(u, v), moment)[1]:  # noqa: B023
            break
        assert host(memory).tobytes() in states, moment
    assert moment > 100
    assert_agrees(advance, new_memory)


def test_a_handler_finds_its_variables_and_its_arrays_in_step(device, engine):
    def arguments():
        return [device.array(np.full(LARGE, number)) for number in (0.0, 1.0)]

    jitted, outcomes = assert_agrees(advance_until_stopped, arguments, calls=2), set()
    for moment in itertools.count(0, 1 if device.name == "cpu" else 3):
        u, v = arguments()
        total, has_struck = interrupted(lambda: jitted(u, v), moment)  # noqa: B023
        if not has_struck:
            break
        if total is not None:
            outcomes.add((*set(host(u).tolist()), *set(host(total).tolist())))
    assert {(2, 5), (4, 21), (6, 57)} <= outcomes <= {(0, 1), (2, 1), (2, 5), (4, 5), (4, 21), (6, 21), (6, 57)}


@pytest.mark.slow
@pytest.mark.only_on("cpu")
@settings(max_examples=40)
@given(random=st.randoms(use_true_random=True))
def test_in_random_programs(device, no_compiler, random):
    note(program := Program(random, "f8"))
    function, arguments = program.function(np), program.arguments(np)
    states = states_of(lambda: function(*arguments), arguments[2].memory)
    jitted = assert_agrees(function, lambda: program.arguments(np))
    for _ in range(20):
        arguments = program.arguments(np)
        interrupted(lambda: jitted(*arguments), random.randrange(2000))  # noqa: B023
        assert arguments[2].memory.tobytes() in states
    assert_agrees(function, lambda: program.arguments(np))


def test_while_a_kernel_is_compiled(device, monkeypatch):
    def stop(*args, **kwargs):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def double(u):
        u[1:] = u[:-1] * 2 + 17

    monkeypatch.setattr(compiling, "executable_for", stop)
    u = device.array(np.ones(LARGE))
    with pytest.raises(KeyboardInterrupt):
        cuops.jit(double)(u)
    assert host(u).tolist() == [1] + [19] * (LARGE - 1)
