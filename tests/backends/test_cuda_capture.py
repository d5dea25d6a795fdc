"""What a captured call leaves for its graph, and what it does not keep otherwise."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuops
from cuops.backends import cuda_capture, loaded
from tests.closeness import normal
from tests.graphs import captured, own_pool, replay_beside_other_arrays

cupy = pytest.importorskip("cupy")
with_cupys_pool = pytest.mark.only_on("cuda")


def shifted(x, y):
    cuops.add(x[:-1], y[1:], out=x[1:])


@cuops.fuse
def centred(x, y):
    y -= (x - x.mean()).var()


@cuops.fuse
def product_of_integers(x, y):
    y += x.astype("i4").reshape(50, 60)[:, ::2].dot(x.astype("i4")[:30]).sum()


CALLS = {
    "a copy of an overlapping input": shifted,
    "two results that are copied to out": lambda x, y: cuops.modf(x, out=(x, y)),
    "a workspace": lambda x, y: cuops.cumsum(x, out=y),
    "a fused function's intermediates": centred,
    "the temporaries of CuPy's product": product_of_integers,
}


@with_cupys_pool
@pytest.mark.parametrize("name", CALLS)
def test_replays_spare_other_arrays_and_plain_calls_keep_nothing(device, name):
    call, stream = CALLS[name], cupy.cuda.Stream(non_blocking=True)
    with own_pool() as pool:
        plain, replayed = ([device.array(3 * normal("f4", 3000, seed=seed)) for seed in (1, 2)] for _ in range(2))
        before = pool.used_bytes()
        for _ in range(2):
            call(*plain)
        assert pool.used_bytes() == before
        device.backend.synchronize()
        graph = captured(stream, lambda: call(*replayed))[0]
        replay_beside_other_arrays(graph, stream, pool, times=2)
    np.testing.assert_array_equal(*([array.get() for array in arrays] for arrays in (replayed, plain)))


@pytest.mark.only_on("simulator", "cuda")
def test_a_first_call_is_captured_and_its_kernel_outlives_the_caches(device, monkeypatch):
    monkeypatch.setattr(loaded, "MAX_LOADED", 0)
    x, stream = device.array(np.zeros(5000, "f4")), cupy.cuda.Stream(non_blocking=True)
    device.backend.synchronize()
    step = cuops.fuse(lambda x: cuops.add(x * 3, 10, out=x))
    graph = captured(stream, lambda: step(x))[0]
    (launch,) = cuops.explain(step, x).launches
    function = device.backend.compile(launch)
    cuops.ops.forget_plans()
    cupy.clear_memo()
    assert device.backend.compile(launch) is function
    assert set(device.host(x)) == {0}
    for _ in range(2):
        graph.launch(stream)
    stream.synchronize()
    assert set(device.host(x)) == {40}


@with_cupys_pool
def test_a_failed_capture_raises_its_own_error_and_the_stream_goes_on(device):
    x, stream = device.array(np.ones(9, "f4")), cupy.cuda.Stream(non_blocking=True)

    def waits():
        with pytest.raises(RuntimeError):
            cupy.cuda.runtime.streamSynchronize(stream.ptr)
        raise KeyError("the cause")

    device.backend.synchronize()
    with pytest.raises(KeyError, match="the cause"):
        cuda_capture.captured(stream, waits)
    with stream:
        assert cuops.add(x, 1).get().tolist() == [2] * 9


@with_cupys_pool
def test_a_timer_frees_its_own_memory_but_not_that_of_another_threads_graph(device):
    x, y = device.array(normal("f4", 3000)), device.array(normal("f4", 3000))
    stream, found = cupy.cuda.Stream(non_blocking=True), {}

    def capture():
        with own_pool() as found["pool"]:
            found["graph"] = captured(stream, lambda: shifted(x, y))[0]

    def timed():
        if device.backend.is_capturing() and not found:
            other = threading.Thread(target=capture)
            other.start()
            other.join()
        return shifted(y, x)

    with own_pool() as pool:
        timer = device.backend.timer([timed])
        assert timer() > 0
        assert pool.used_bytes()
        del timer
        gc.collect()
        assert not pool.used_bytes()
    with cupy.cuda.using_allocator(found["pool"].malloc):
        replay_beside_other_arrays(found["graph"], stream, found["pool"])


@with_cupys_pool
def test_a_call_on_the_default_stream_asks_nothing_while_another_stream_is_captured(device):
    with cupy.cuda.Stream.null, cupy.cuda.Stream() as blocking:
        blocking.begin_capture()
        with cupy.cuda.Stream.null:
            assert not device.backend.is_capturing()
        blocking.end_capture()


@with_cupys_pool
def test_another_threads_upload_does_not_break_a_capture(device):
    """Training captures its steps, and two threads may train at once."""
    interactions = pytest.importorskip("cuops.recsys").Interactions.from_pairs([0, 1], [1, 0]).to("cuda")
    x, stream = device.array(np.ones(9, "f4")), cupy.cuda.Stream(non_blocking=True)

    def step():
        with ThreadPoolExecutor(1) as other:
            assert other.submit(lambda: interactions.starts.get().tolist()).result() == [0, 1, 2]
        cuops.add(x, 1, out=x)

    device.backend.synchronize()
    captured(stream, step)[0].launch(stream)
    stream.synchronize()
    assert set(device.host(x)) == {2}
