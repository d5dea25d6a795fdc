"""A test for each part of `cupy_internals`. If one fails with a new CuPy, the part that it names has changed."""

import ctypes
import importlib
import inspect
import struct

import numpy as np
import pytest

from cuops.backends import cuda, cupy_internals
from tests.closeness import assert_close, normal, wide
from tests.processes import run_code

cupy = pytest.importorskip("cupy")
on_a_gpu = pytest.mark.only_on("cuda")

STORE = 'extern "C" __global__ void store(int* to) { to[blockIdx.x * blockDim.x + threadIdx.x] += 1; }'


def test_the_driver_binding_has_launch_kernel_current_context_and_its_error():
    launch_kernel, current_context, error = cupy_internals.driver(cupy)
    assert callable(launch_kernel)
    assert callable(current_context)
    assert issubclass(error, RuntimeError)


@on_a_gpu
def test_raw_kernel_has_a_bare_function_whose_handle_launch_kernel_takes(device):
    function = cupy_internals.bare_function(cupy.RawModule(code=STORE).get_function("store"))
    driver, counts = cupy_internals.driver(cupy), device.array(np.zeros(7, "i4"))
    record = struct.pack("P", counts.data.ptr)
    function((2, 1, 1), (3, 1, 1), (np.void(record),))
    argument = ctypes.create_string_buffer(record)
    addresses = ctypes.c_void_p(ctypes.addressof(argument))
    driver.launch_kernel(cupy_internals.handle_of(function), 2, 1, 1, 2, 1, 1, 0, 0, ctypes.addressof(addresses), 0)
    assert device.host(counts).tolist() == [2, 2, 2, 2, 1, 1, 0]
    assert driver.current_context()


@on_a_gpu
def test_the_drivers_error_has_a_status(device):
    error = cupy_internals.driver(cupy).error
    assert [cupy_internals.is_driver_out_of_memory(cupy, error(status)) for status in (1, 2)] == [False, True]


@on_a_gpu
def test_raw_module_raises_compile_exception(device):
    with pytest.raises(cupy_internals.compile_error(cupy), match="undeclared"):
        cupy.RawModule(code="undeclared x;").compile()


def test_nvrtc_tells_its_version_and_capabilities():
    cuda.load_nvrtc()
    assert cupy_internals.nvrtc_version(cupy) >= (12, 0)
    assert {75, 80, 90} <= set(cupy_internals.nvrtc_capabilities(cupy))


def test_raw_module_adds_these_nvrtc_options():
    source = inspect.getsource(cupy.cuda.compiler)
    assert [option for option in cupy_internals.ADDED_NVRTC_OPTIONS if repr(option) not in source] == []


@on_a_gpu
def test_the_names_of_cached_kernels(device, tmp_path):
    run_code(f"import cupy; cupy.RawModule(code={STORE!r}).compile()", CUPY_CACHE_DIR=tmp_path)
    assert [b"store" in path.read_bytes() for path in tmp_path.glob(cupy_internals.CACHED_KERNELS)] == [True]


@on_a_gpu
def test_the_cublas_binding_has_gemm_ex(device):
    a, b, out = normal("f4", 7, 6), normal("f4", 6, 5, seed=1), device.empty((7, 5), "f4")
    cupy_internals.multiply_without_tf32(cupy, device.array(a), device.array(b), out)
    assert_close(device.host(out), wide(a) @ wide(b), "f4", scale=np.abs(a) @ np.abs(b))


class Operand:
    def __cupy_override_elementwise_kernel__(self, kernel, *arguments):
        return kernel, arguments


def test_cupy_override_elementwise_kernel_takes_over_a_ufunc():
    operand = Operand()
    assert cupy.add(1, operand) == (cupy.add, (1, operand))


class Recorder:
    def call_ufunc(self, kernel, *arguments, **options):
        return kernel.name

    call_reduction = call_ufunc


def test_the_fusion_thread_local_sends_these_inner_kernels_to_a_recorder():
    x = object()
    with cupy_internals.as_if_fusing(Recorder()):
        assert cupy.exp(x) == "cupy_exp"
        handed = {
            name: getattr(cupy, name)(x) for name in ("real", "imag", "round", "angle", "copy", "sum", "max", "min")
        }
        handed |= {"where": cupy.where(x, x, x), "clip": cupy.clip(x, 0, 1), "angle in degrees": cupy.angle(x, True)}
        with_dtype = cupy.sum(x, dtype="f4")
    assert {**{kernel: name for name, kernel in handed.items()}, with_dtype: "sum"} == cupy_internals.INNER_KERNELS


def test_what_changes_the_stream_the_device_or_the_allocator_is_in_the_stateful_modules():
    cupyx, profiler = map(importlib.import_module, ("cupyx", "cupyx.profiler"))
    runtime = cupy.cuda.runtime
    changing = [cupy.cuda.Stream, cupy.cuda.Device, cupy.cuda.Event, cupy.cuda.set_allocator, cupy.cuda.using_allocator]
    changing += [runtime.setDevice, runtime.deviceSynchronize, cupyx.errstate, profiler.benchmark]
    assert [part for part in changing if not part.__module__.startswith(cupy_internals.STATEFUL_MODULES)] == []


def test_what_reads_and_writes_files_is_in_the_file_module():
    assert all(function.__module__.startswith(cupy_internals.FILE_MODULE) for function in (cupy.load, cupy.savez))
