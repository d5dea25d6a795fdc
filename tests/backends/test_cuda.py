import dataclasses
import itertools
import os
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cuops
from cuops.backends import cuda, get_backend
from cuops.backends.disk_cache import GPU_CACHE
from cuops.functions.arithmetic import ADD
from cuops.kernels import Functor
from cuops.primitives.elementwise import Elementwise
from tests.closeness import assert_close, normal, wide
from tests.conftest import why_not
from tests.processes import run_code

cupy = pytest.importorskip("cupy")
on_a_gpu = pytest.mark.only_on("simulator", "cuda")


def test_a_call_runs_on_its_arrays_device_and_that_devices_stream(simulator):
    from tests.simulator.machine import FIRST_DEVICE, SECOND_DEVICE

    with cupy.cuda.Device(SECOND_DEVICE):
        x, stream = cupy.asarray(np.ones(4, "f4")), cupy.cuda.Stream()
        stream.__enter__()
    try:
        result = cuops.add(x, x)
        assert simulator.current_device() == FIRST_DEVICE
    finally:
        with cupy.cuda.Device(SECOND_DEVICE):
            stream.__exit__()
    (launch,) = simulator.launches
    assert (launch.device, launch.stream, result.data.device_id) == (SECOND_DEVICE, stream, SECOND_DEVICE)
    assert cupy.asnumpy(result).tolist() == [2] * 4
    with pytest.raises(TypeError, match="x1 is a CuPy array on GPU 65 but x2 is a CuPy array on GPU 64"):
        cuops.add(x, cupy.asarray(np.ones(4, "f4")))


def test_an_empty_call_launches_nothing(simulator):
    assert cuops.add(cupy.empty((0, 3)), 1).shape == (0, 3)
    assert simulator.launches == []


@on_a_gpu
def test_overlap_between_arrays_wrapped_from_different_pointers(device):
    x = device.array(np.arange(5000, dtype="f4"))
    memory = cupy.cuda.UnownedMemory(x.data.ptr + 16, x.nbytes - 16, x, x.data.device_id)
    cuops.add(x[:-4], 0, out=cupy.ndarray((4996,), "f4", cupy.cuda.MemoryPointer(memory, 0)))
    assert device.host(x).tolist() == [0, 1, 2, 3, *range(4996)]


def test_source_that_does_not_compile(device):
    op = Elementwise("broken", Functor("Undeclared", ()), cuops.dtypes.common, ("x",))
    with pytest.raises(cuops.CompileError, match="Undeclared"):
        op.apply((device.array([1.0, 2.0]),))


def test_missing_nvrtc_names_the_fix(simulator, monkeypatch):
    def fail(self, name):
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file")

    monkeypatch.setattr("tests.simulator.launch.RawModule.get_function", fail)
    op = Elementwise("unbuilt", Functor("Unbuilt", ()), cuops.dtypes.common, ("x",))
    with pytest.raises(cuops.CompileError, match=r"libnvrtc.*pip install \"\.\[cuda13\]\""):
        op.apply((cupy.empty(4),))


def test_no_memory_for_a_kernels_code_is_cupys_error(simulator, monkeypatch):
    def fail(self, name):
        raise full

    # Making one asks the driver for its text.
    full = cupy.cuda.driver.CUDADriverError.__new__(cupy.cuda.driver.CUDADriverError)
    full.status = 2
    monkeypatch.setattr("tests.simulator.launch.RawModule.get_function", fail)
    op = Elementwise("unloaded", Functor("Unloaded", ()), cuops.dtypes.common, ("x",))
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        op.apply((cupy.empty(4),))


def test_a_thread_with_no_context_launches_once_and_other_errors_are_raised(simulator, monkeypatch):
    def refuse(*arguments):
        raise cupy.cuda.driver.CUDADriverError.__new__(cupy.cuda.driver.CUDADriverError)

    monkeypatch.setattr(cupy.cuda.driver, "launchKernel", refuse)
    op, x = dataclasses.replace(ADD), cupy.asarray(np.ones(4, "f4"))
    contexts = [1, 0]
    monkeypatch.setattr(cupy.cuda.driver, "ctxGetCurrent", contexts.pop)
    op.apply((x, x), x)
    with pytest.raises(cupy.cuda.driver.CUDADriverError):
        op.apply((x, x), x)
    assert cupy.asnumpy(x).tolist() == [2] * 4


@pytest.mark.skipif(not why_not("cuda"), reason="there is a driver")
def test_missing_driver():
    with pytest.raises(RuntimeError, match="no usable GPU: the NVIDIA driver is missing"):
        get_backend("cuda")
    assert get_backend().device.kind == "cpu"
    host = np.zeros(4)
    memory = cupy.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host, 0)
    x = cupy.ndarray((4,), "f8", cupy.cuda.MemoryPointer(memory, 0))
    with pytest.raises(RuntimeError, match="no usable GPU"):
        cuops.add(x, 1, out=x)
    assert not host.any()


def test_missing_cupy():
    code = """
        import sys
        sys.modules["cupy"] = None
        import cuops
        print(cuops.add(1, 2), cuops.backends.get_backend().device.kind)
        try:
            cuops.backends.get_backend("cuda")
        except RuntimeError as error:
            print(error)
    """
    assert run_code(code).startswith("3 cpu\nthe GPU back end needs CuPy")


def test_threads_wait_until_nvrtc_is_loaded(monkeypatch):
    inside, most = [], []

    def slow_first_load():
        inside.append(1)
        time.sleep(0.01)
        most.append(len(inside))
        inside.pop()
        return 13, 0

    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", slow_first_load)
    with ThreadPoolExecutor(4) as pool:
        assert [load.result() for load in [pool.submit(cuda.load_nvrtc) for _ in range(4)]] == ["13.0"] * 4
    assert most == [1] * 4


def test_too_old_a_cupy_is_named(monkeypatch):
    monkeypatch.setattr(cupy, "__version__", "14.0.1")
    with pytest.raises(RuntimeError, match=r"needs CuPy 14\.1 or later, not 14\.0\.1"):
        cuda.import_cupy()


def test_too_old_a_gpu_is_named(simulator, monkeypatch):
    launch = cuops.explain(cuops.add, cupy.empty(4), 1).launches[0]
    monkeypatch.setitem(simulator.properties, "major", 6)
    with pytest.raises(RuntimeError, match=r"has compute capability 6\.0, and cuops needs 7\.0 or more"):
        cuda.CudaBackend(simulator.current_device())
    monkeypatch.setitem(simulator.properties, "major", 7)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (75, 80))
    with pytest.raises(cuops.CompileError, match=r'needs 7\.5 or more; install the extra "cuda12"'):
        cuda.CudaBackend(simulator.current_device()).compile(launch)


def test_a_gpu_too_new_for_nvrtc_is_named(simulator, monkeypatch):
    launch = cuops.explain(cuops.add, cupy.empty(4), 1).launches[0]
    monkeypatch.setitem(simulator.properties, "major", 12)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (70, 90))
    monkeypatch.delenv("CUPY_COMPILE_WITH_PTX", raising=False)
    with pytest.raises(cuops.CompileError, match=r"capability 12\.0, .* knows none above 9\.0; upgrade NVRTC"):
        cuda.CudaBackend(simulator.current_device()).compile(launch)


def test_a_record_too_large_for_the_driver_is_named(simulator, monkeypatch):
    launch = cuops.explain(cuops.add, cupy.empty(4), 1).launches[0]
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 12000)
    for size, message in ((5000, "a driver before 530 takes at most 4096"), (40_000, "a GPU takes at most 32764")):
        with pytest.raises(cuops.CompileError, match=message):
            cuda.CudaBackend(simulator.current_device()).compile(replace(launch, record=struct.Struct(f"{size}s")))


@pytest.mark.only_on("cuda")
def test_a_cache_that_cannot_be_written_is_no_error(device, tmp_path):
    code = f"""
        import os, cupy, cuops, numpy as np
        os.rmdir({str(tmp_path)!r})
        print(cuops.add(cupy.asarray(np.ones(2)), 1).get(), os.environ["CUPY_CACHE_IN_MEMORY"])
    """
    assert run_code(code, CUPY_CACHE_DIR=tmp_path, CUPY_CACHE_IN_MEMORY=0) == "[2. 2.] 0"


def test_only_cuops_own_kernels_leave_cupys_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUOPS_CACHE_MB", "1")
    for age, (name, entry) in enumerate({"new": b"cuops_Add", "old": b"cuops_Add", "theirs": b"cupy_add"}.items()):
        (tmp_path / f"{name}.cubin").write_bytes(entry + bytes(600 << 10))
        os.utime(tmp_path / f"{name}.cubin", (0, 100 - age))
    GPU_CACHE.grew_by(1 << 20)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["new", "theirs"]
    GPU_CACHE.clear()
    assert [path.stem for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.only_on("cuda")
def test_products_keep_their_precision_under_tf32(device, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.delattr(cupy, "matmul")
    a, b = normal("f4", 70, 64), normal("f4", 64, 50, seed=1)
    for left, right in itertools.product(*((device.array(host), device.array(host.T).T) for host in (a, b))):
        out = device.empty((70, 50), "f4")
        device.backend.matmul(left, right, out)
        assert_close(device.host(out), wide(a) @ wide(b), "f4", scale=np.abs(a) @ np.abs(b))
