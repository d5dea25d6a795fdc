"""Graphs, threads and streams."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuops
from tests.closeness import normal
from tests.values import assert_same

on_a_gpu = pytest.mark.only_on("simulator", "cuda")


@cuops.fuse
def swap_and_sum(first, second):
    before = first * 1
    first[...] = second
    second[...] = before
    return (first * first).sum()


# Each of these makes a temporary that the caller never sees.
WITH_TEMPORARIES = {
    "overlap": lambda x: cuops.add(x[:-1], 1, out=x[1:]),
    "fused, in stages": lambda x: swap_and_sum(x[:-1], x[1:]),
    "fused, reduced into out": lambda x: cuops.fuse(lambda x: (x + 1).sum())(x, out=x[0, ...]),
    "softmax onto a shifted view": lambda x: cuops.softmax(x[:-1], out=x[1:]),
}


@on_a_gpu
@pytest.mark.parametrize("name", WITH_TEMPORARIES)
def test_a_graph_keeps_hidden_temporaries(device, name):
    import cupy

    call, start = WITH_TEMPORARIES[name], np.arange(3000, dtype="f4") % 7
    plain, replayed = device.array(start), device.array(start)
    for _ in range(2):
        call(plain)
    device.backend.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = call(replayed)
        graph = stream.end_capture()
        # These would take any memory that the call has freed.
        canaries = [device.array(np.zeros(size, "f4")) for size in (1, 2999, 3000) for _ in range(3)]
        for _ in range(2):
            graph.launch(stream)
        stream.synchronize()
    del result
    assert_same(device.host(replayed), device.host(plain))
    assert not any(device.host(canary).any() for canary in canaries)


def test_threads_on_their_own_streams_share_ops_and_caches(device):
    fused = cuops.fuse(lambda x, number: (x * number + 1).sum(axis=1))
    together = threading.Barrier(4)

    def work(number):
        stream = contextlib.nullcontext()
        if device.name != "cpu":
            stream = sys.modules["cupy"].cuda.Stream(non_blocking=True)
        together.wait()
        with stream:
            for rows in (8, 9, 10) * 3:
                host = np.round(normal("f4", rows, 64, seed=number) * 8)
                x = device.array(host)
                assert_same(device.host(cuops.add(x, number)), host + number)
                assert_same(device.host(fused(x, number)), (host * number + 1).sum(1))
                assert_same(device.host(cuops.topk(x, 2)[0]), -np.sort(-host)[:, :2])
        return number

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(1, 5))) == [1, 2, 3, 4]
    finally:
        sys.setswitchinterval(interval)
