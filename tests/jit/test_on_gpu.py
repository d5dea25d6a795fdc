"""`jit` with CuPy's streams, graphs, threads and several GPUs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuops
from tests.graphs import captured, own_pool, replay_beside_other_arrays
from tests.jit.agreement import LARGE, assert_agrees, assert_alike, counts
from tests.processes import run_code

cupy = pytest.importorskip("cupy")
pytestmark = [pytest.mark.only_on("cuda"), pytest.mark.usefixtures("device")]


def ramp():
    array = cupy.asarray(np.arange(LARGE) % 7.0)
    cupy.cuda.Device().synchronize()
    return array


def diffuse(u, steps=2):
    for _ in range(steps):
        u[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[2:] + u[:-2])


def normalise(u):
    diffuse(u)
    u /= (u * u).max()


def with_library_calls(u):
    rolled = cupy.roll(u * 2 + 1, 1)
    u[:] = cupy.concatenate([rolled[5:], rolled[:5]]) + u * u[3]


def only_library_calls(u):
    u[:] = cupy.roll(cupy.roll(u, 1), 2)


@pytest.fixture
def second_gpu():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one GPU")
    return cupy.cuda.Device(1)


@pytest.mark.parametrize("function", [normalise, with_library_calls, only_library_calls])
def test_a_captured_call_keeps_its_temporaries_and_a_plain_one_none(function):
    """Capturing also fails on a wait, and leaves out a launch on another stream."""
    jitted, stream = cuops.jit(function), cupy.cuda.Stream(non_blocking=True)
    # CuPy's first kernel imports modules that keep the frames of their importers, and so their arrays.
    function(ramp())
    with own_pool() as pool:
        replayed, wanted = ramp(), ramp()
        before = pool.used_bytes()
        jitted(ramp())
        assert pool.used_bytes() == before
        graph, _ = captured(stream, lambda: jitted(replayed))
        replay_beside_other_arrays(graph, stream, pool, times=2)
    function(wanted)
    function(wanted)
    assert_alike(replayed, wanted)


def test_a_captured_loop_reuses_its_temporaries():
    u, wanted, stream = ramp(), ramp(), cupy.cuda.Stream(non_blocking=True)
    with own_pool() as pool:
        graph, _ = captured(stream, lambda: cuops.jit(diffuse)(u, 50))
        assert pool.used_bytes() < 3 * u.nbytes
        replay_beside_other_arrays(graph, stream, pool)
    diffuse(wanted, 50)
    assert_alike(u, wanted)


def test_a_capture_that_begins_and_ends_inside_the_function():
    @cuops.jit
    def program(u, stream):
        with stream:
            u += u * 2 + 1
            stream.begin_capture()
            diffuse(u)
            graph = stream.end_capture()
            kept = pool.used_bytes()
            diffuse(u * u)
        return graph, kept

    u, stream = ramp(), cupy.cuda.Stream(non_blocking=True)
    with own_pool() as pool:
        graph, kept = program(u, stream)
        assert pool.used_bytes() == kept
        assert cupy.cuda.get_allocator() == pool.malloc
        replay_beside_other_arrays(graph, stream, pool)
    diffuse(wanted := ramp() * 3 + 1)
    assert_alike(u, wanted)


def test_each_operation_is_launched_on_the_stream_that_was_current_for_it():
    """What is launched on the captured stream waits for the replay, and all else does not."""

    @cuops.jit
    def program(x, stream):
        before = x * 2 + 1
        with stream:
            inside = x * 3 + 1
        after = x * 4 + 1
        stream.use()
        used = x * 5 + 1
        cupy.cuda.Stream.null.use()
        return before, inside, after, used

    x, stream = ramp(), cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    results = program(x, stream)
    graph = stream.end_capture()
    x[:] = 0
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert_alike(results, (ramp() * 2 + 1, x + 1, ramp() * 4 + 1, x + 1))


def by_truth(total):
    return 1 if total else 0


def by_comparing(total):
    return 1 if total * 2 > 0 else 0


@pytest.mark.parametrize(
    "wait", [float, by_truth, by_comparing, cupy.asnumpy, lambda total: total.get(), lambda total: total.item()]
)
def test_what_came_before_a_wait_is_complete_after_it(wait):
    @cuops.jit
    def program(x, z, first, second):
        with first:
            y = x * 2 + 1
            wait((z * z).max())
            is_complete = first.done
        with second:
            return is_complete, y.get()

    is_complete, y = program(ramp(), ramp(), *(cupy.cuda.Stream(non_blocking=True) for _ in range(2)))
    assert is_complete
    assert_alike(y, ramp().get() * 2 + 1)


def test_new_threads_on_their_own_default_streams():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import cupy, cuops, numpy as np
        from tests.jit.test_on_gpu import diffuse, ramp

        def work(u):
            jitted(u)
            return cupy.cuda.get_current_stream().ptr, u.get().tolist()

        jitted = cuops.jit(diffuse)
        diffuse(wanted := ramp().get())
        with ThreadPoolExecutor(3) as pool:
            print(list(pool.map(work, [ramp() for _ in range(3)])) == [(2, wanted.tolist())] * 3)
    """
    assert run_code(code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1) == "True"


def test_a_new_threads_first_use_of_the_gpu_is_a_launch():
    @cuops.jit
    def update(x):
        x[:] = (x * 2 + 1) * (x - 1) + x

    update(x := ramp())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(update, x).result()
    assert counts(update)[1] == 1
    update.__wrapped__(wanted := ramp())
    update.__wrapped__(wanted)
    assert_alike(x, wanted)


def test_each_operation_runs_on_the_gpu_that_was_current_for_it(second_gpu):
    def program(x, y):
        first = x * 2 + cupy.ones(LARGE)
        with second_gpu:
            second = y * 3 + cupy.ones(LARGE)
        results = first * first + 1, second
        return results, [result.device.id for result in results]

    def arguments():
        with second_gpu:
            y = ramp()
        return ramp(), y

    assert counts(assert_agrees(program, arguments))[3] == 0


def test_arrays_of_a_gpu_that_is_not_current_are_left_to_cupy(second_gpu):
    def arguments():
        with second_gpu:
            return [ramp()]

    assert counts(assert_agrees(lambda x: x * 2 + 1, arguments))[1] == 0


def test_kernels_of_another_gpu_are_tuned_and_captured_there(second_gpu, tuning_folders):
    pytest.importorskip("optuna")
    with second_gpu:
        u, wanted, stream = ramp(), ramp(), cupy.cuda.Stream(non_blocking=True)
    with cuops.tuning(1) as report, second_gpu:
        # The first search always runs, so with one kernel the outcome does not depend on the clock.
        cuops.jit(lambda x: 0.5 * x[1:-1] + 0.25 * (x[2:] + x[:-2]))(ramp())
    assert {(job.backend.gpu, job.note) for job in report} == {(1, "")}
    with own_pool() as pool:
        with second_gpu:
            stream.use()
            stream.begin_capture()
        cuops.add(u[:-1], 1, out=u[1:])
        with second_gpu:
            graph = stream.end_capture()
            cupy.cuda.Stream.null.use()
            replay_beside_other_arrays(graph, stream, pool)
            wanted[1:] = wanted[:-1] + 1
    assert_alike(u, wanted)
