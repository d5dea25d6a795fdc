"""``python -m tests.simulator.overhead`` measures the host's share of a call on CuPy arrays. It needs no GPU.

The arrays are real, and so is all of cuops' own code, but allocation and launch do nothing.
"""

import statistics
import time
import timeit
from types import SimpleNamespace
from unittest import mock

import cupy
import numpy as np

import cuops
from cuops.bench.nvrtc import TARGETS, compile_cubin
from tests.simulator.machine import FIRST_DEVICE, SIMULATOR

CALLS = 5000


def call_overhead():
    host = np.ones(1000, "f4")
    x, y, out = (cupy.asarray(host) for _ in range(3))
    module = SimpleNamespace(get_function=lambda name: SimpleNamespace(kernel=lambda grid, block, arguments: None))
    with (
        mock.patch.multiple(cupy, RawModule=lambda code, options: module, empty=lambda shape, dtype: out),
        mock.patch.object(cupy.cuda.runtime, "getDevice", lambda: FIRST_DEVICE),
    ):
        calls = lambda: np.add(host, host), lambda: cuops.add(x, y)
        rounds = [[timeit.timeit(call, number=CALLS) / CALLS for call in calls] for _ in range(31)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"a cached add of 1,000 elements: {ours * 1e6:.2f} us, {ours / theirs:.1f} times numpy.add")


def first_compile():
    kernel, device = cuops.explain(cuops.add, *np.ones((2, 1000), "f4")).kernel, TARGETS["sm_90"].device
    start = time.perf_counter()
    compile_cubin(kernel.launches(kernel.default_config(device), device)[0].source, "sm_90")
    print(f"loading NVRTC and compiling it for sm_90: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    first_compile()
    with SIMULATOR.installed():
        call_overhead()
