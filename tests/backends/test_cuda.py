import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuops
from cuops.backends import cuda, get_backend
from cuops.kernels import Functor
from cuops.ops import MapOp
from cuops.ops.elementwise import Elementwise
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
def test_graph_capture(device):
    x, stream = device.array(np.zeros(5000, "f4")), cupy.cuda.Stream(non_blocking=True)
    cuops.add(x, 1, out=x)
    device.backend.synchronize()
    with stream:
        stream.begin_capture()
        cuops.add(x, 10, out=x)
        graph = stream.end_capture()
    assert set(device.host(x)) == {1}
    for _ in range(3):
        graph.launch(stream)
    stream.synchronize()
    assert set(device.host(x)) == {31}


@on_a_gpu
def test_overlap_between_arrays_wrapped_from_different_pointers(device):
    x = device.array(np.arange(5000, dtype="f4"))
    memory = cupy.cuda.UnownedMemory(x.data.ptr + 16, x.nbytes - 16, x, x.data.device_id)
    cuops.add(x[:-4], 0, out=cupy.ndarray((4996,), "f4", cupy.cuda.MemoryPointer(memory, 0)))
    assert device.host(x).tolist() == [0, 1, 2, 3, *range(4996)]


def test_source_that_does_not_compile(device):
    op = MapOp(Elementwise("broken", Functor("Undeclared", ()), cuops.dtypes.common, ("x",)))
    with pytest.raises(cuops.CompileError, match="Undeclared"):
        op.run((device.array([1.0, 2.0]),))


def test_missing_nvrtc_names_the_fix(simulator, monkeypatch):
    def fail(self, name):
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file")

    monkeypatch.setattr("tests.simulator.launch.RawModule.get_function", fail)
    op = MapOp(Elementwise("unbuilt", Functor("Unbuilt", ()), cuops.dtypes.common, ("x",)))
    with pytest.raises(cuops.CompileError, match=r"libnvrtc.*pip install \"\.\[cuda13\]\""):
        op.run((cupy.empty(4),))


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
