"""A result that finds no memory raises the library's error, and the program can go on as the plain one does."""

import contextlib
import gc

import numpy as np
import pytest

import cuops
from cuops.autotune.files import TuningWarning
from cuops.jit import compiling
from tests.graphs import own_pool
from tests.jit.agreement import LARGE, ON_REAL_LIBRARIES, assert_agrees, assert_alike, counts

with_a_pool = pytest.mark.only_on("cuda")
# Its square, in bytes, is more than a process can address.
HUGE = 1 << 25


@contextlib.contextmanager
def logged(log):
    try:
        yield
    except MemoryError:
        log.append("saw it")
    finally:
        log.append("left")


def caught(x, wide, log):
    earlier = x * 2 + 1
    try:
        table = wide[:, None] * wide + 1
    except MemoryError:
        table = earlier * 3
    return table, earlier


def caught_after_a_jump(x, wide, log):
    try:
        table = wide[:, None] * wide + 1
        if log:
            x = x * 2
    except MemoryError:
        return x
    return table


def caught_after_a_loop(x, wide, log):
    try:
        table = wide[:, None] * wide + 1
        for factor in log:
            table = table * factor
    except MemoryError:
        return x
    return table


def inside_a_with(x, wide, log):
    with logged(log):
        first, second = wide[:, None] * wide + 1, wide[:, None] * wide + 2
        log += [first, second]
    x += x * 2 + 1
    return x


def at_the_end_of_a_with(x, wide, log):
    with logged(log):
        table = wide[:, None] * wide + 1
    return table if not log else x


@ON_REAL_LIBRARIES
@pytest.mark.parametrize(
    "function", [caught, caught_after_a_jump, caught_after_a_loop, inside_a_with, at_the_end_of_a_with]
)
def test_the_handler_around_an_operation_gets_its_error(device, function):
    def outcome(run):
        x, log = device.array(np.arange(LARGE) % 7.0), []
        return run(x, device.backend.library.broadcast_to(x[:1], (HUGE,)), log), x, log

    # Without a pool, CuPy raises CUDA's own error.
    with contextlib.nullcontext() if device.name == "cpu" else own_pool():
        assert_alike(outcome(cuops.jit(function)), outcome(function))


@with_a_pool
@pytest.mark.parametrize("wrap", [cuops.jit, cuops.fuse])
def test_at_every_limit_a_call_is_whole_or_has_written_nothing(device, wrap):
    import cupy

    def step(u, v):
        u[:] = u * 2 + 1
        v[1:] = cupy.cumsum(v[:-1] + u[1:])

    def arguments():
        return [device.array(np.arange(1 << 16) % 3.0) for _ in range(2)]

    wrapped, outcomes = wrap(step), set()
    step(*(wanted := arguments()))

    def left_by_the_plain_function(limit):
        arrays = arguments()
        with own_pool(limit), contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):
            step(*arrays)
        return arrays

    size = wanted[0].nbytes
    for limit in (512, size // 2, size, size + 512, 2 * size, 2 * size + 512, 4 * size):
        u, v = arguments()
        # A fused function is all or nothing.
        refused = left_by_the_plain_function(limit) if wrap is cuops.jit else arguments()
        with own_pool(limit) as pool:
            try:
                wrapped(u, v)
            except cupy.cuda.memory.OutOfMemoryError:
                outcomes.add("refused")
                assert_alike([u, v], refused)
            else:
                outcomes.add("done")
                assert_alike([u, v], wanted)
            assert not pool.used_bytes()
    assert outcomes == {"refused", "done"}


@with_a_pool
def test_it_fits_where_the_plain_function_does(device):
    def program(x):
        a, b, c = x.copy(), x.copy(), x.copy()
        for scratch in (a, b, c):
            scratch.fill(2)
        del scratch
        a = a * 2 + 1
        b = b * 2 + 1
        c = c * 2 + 1
        return a, b, c

    x = device.array(np.zeros(1 << 12))
    with own_pool(5 * x.nbytes):
        jitted = assert_agrees(lambda x: [result.get() for result in program(x)], lambda: [x])
    assert counts(jitted)[0]


def test_the_library_takes_over_where_the_kernels_find_no_memory(monkeypatch):
    def refuse(*arguments):
        raise MemoryError

    def program(u):
        u[1:] = u[:-1] * 2 + 1
        return u * 3

    monkeypatch.setattr(compiling, "executable_for", lambda *args, **kwargs: refuse)
    assert "there was no memory for its kernels" in assert_agrees(program, lambda: [np.arange(LARGE * 1.0)]).report()


@with_a_pool
def test_tuning_passes_over_a_kernel_whose_scratch_does_not_fit(device, tuning_folders):
    pytest.importorskip("optuna")
    large, small = device.array(np.ones(1 << 21, "f4")), device.array(np.ones(100, "f4"))
    with own_pool(large.nbytes // 2) as pool:
        with pytest.warns(TuningWarning, match="no memory for its scratch"), cuops.tuning(6) as report:
            for x in (large, small):
                cuops.add(x, 1, out=x)
        gc.collect()
        assert not pool.used_bytes()
    assert [job.entry is not None for job in report] == [False, True]
    assert set(device.host(large)) == {2}
