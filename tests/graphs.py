"""Capturing a CUDA graph with a pool that hands out freed memory at once, and catching a replay that writes to that."""

import contextlib
import gc

import numpy as np


@contextlib.contextmanager
def own_pool(limit=None):
    """It reuses memory as CuPy's usual pool does, which the tests may run without."""
    import cupy

    pool = cupy.cuda.MemoryPool()
    if limit is not None:
        pool.set_limit(limit)
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


def captured(stream, work):
    """Returns the graph, and what `work` returned."""
    with stream:
        stream.begin_capture()
        try:
            result = work()
        finally:
            graph = stream.end_capture()
    return graph, result


def replay_beside_other_arrays(graph, stream, pool, times=1):
    """Those arrays take all the memory that is free in the pool, and must stay as they are."""
    import cupy

    gc.collect()
    others = []
    with stream:
        # The pool hands out multiples of 512 bytes, and grows only when this stream has none left.
        total = pool.total_bytes()
        while pool.total_bytes() == total:
            others.append(cupy.asarray(np.full(512, 7, np.uint8)))
        cupy.cuda.Device().synchronize()
        for _ in range(times):
            graph.launch(stream)
        stream.synchronize()
        assert all((other.get() == 7).all() for other in others), "a replay wrote to another array"
