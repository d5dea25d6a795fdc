"""All that cuops uses of CuPy beyond its reference manual. `tests/backends/test_cupy_internals.py` checks each part.

One part is used elsewhere, as a class must spell it out: an operand with the method
``__cupy_override_elementwise_kernel__`` takes over a ufunc.
"""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cuops.backends.base import CuPyArray, CuPyObject

# What RawModule adds to the options that it is given, besides the headers' folders and the architecture.
ADDED_NVRTC_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
# How the files in its cache of kernels are named.
CACHED_KERNELS = "*.cubin"
# The modules whose functions change the current stream, device or allocator, wait for them, or change how ufuncs run.
STATEFUL_MODULES = ("cupy.cuda", "cupy_backends", "cupyx.profiler", "cupyx._ufunc_config")
# The module of the functions that read and write files.
FILE_MODULE = "cupy._io"
# By the name of each kernel that is not exported, the function that hands it to a fusion.
INNER_KERNELS = {
    **{f"cupy_{name}": name for name in ("where", "clip", "real", "imag", "round", "angle", "sum", "max", "min")},
    "cupy_angle_deg": "angle in degrees",
    "cupy_copy": "copy",
    "cupy_sum_with_dtype": "sum",
}

_OUT_OF_MEMORY = 2  # the driver's status


class Driver(NamedTuple):
    """CuPy's binding of the CUDA driver."""

    # Takes a function's handle, three extents each of the grid and the block, the dynamic shared bytes, a stream's
    # handle, the address of the list of the arguments' addresses, and 0.
    launch_kernel: Callable[..., None]
    # Returns the calling thread's context, or 0.
    current_context: Callable[[], int]
    error: type[Exception]


def driver(cupy: CuPyObject) -> Driver:
    module = cupy.cuda.driver
    return Driver(module.launchKernel, module.ctxGetCurrent, module.CUDADriverError)


def is_driver_out_of_memory(cupy: CuPyObject, error: Exception) -> bool:
    return isinstance(error, driver(cupy).error) and vars(error)["status"] == _OUT_OF_MEMORY


def bare_function(raw_kernel: CuPyObject) -> CuPyObject:
    """It is called with a grid, a block and arguments, and is valid only on the GPU that was current."""
    return raw_kernel.kernel


def handle_of(function: CuPyObject) -> int:
    return int(function.ptr)


def compile_error(cupy: CuPyObject) -> type[Exception]:
    error: type[Exception] = cupy.cuda.compiler.CompileException
    return error


def nvrtc_version(cupy: CuPyObject) -> tuple[int, int]:
    major, minor = cupy.cuda.nvrtc.getVersion()
    return major, minor


def nvrtc_capabilities(cupy: CuPyObject) -> tuple[int, ...]:
    """The capabilities that NVRTC can compile for, such as 75."""
    return tuple(cupy.cuda.nvrtc.getSupportedArchs())


def multiply_without_tf32(cupy: CuPyObject, a: CuPyArray, b: CuPyArray, out: CuPyArray) -> None:
    """With CUPY_TF32, `cupy.matmul` always rounds to 10 bits. The matrices must be float32, and not empty."""
    cublas, real = importlib.import_module("cupy.cublas").cublas, cupy.cuda.runtime.CUDA_R_32F
    # cuBLAS reads by columns, so it is given b.T @ a.T.
    (turn_b, step_b), (turn_a, step_a) = (
        (cublas.CUBLAS_OP_N, matrix.shape[1]) if matrix.flags.c_contiguous else (cublas.CUBLAS_OP_T, matrix.shape[0])
        for matrix in (b, a)
    )
    (rows, columns), one_and_zero = out.shape, np.array([1, 0], np.float32)
    cublas.gemmEx(
        *(cupy.cuda.get_cublas_handle(), turn_b, turn_a, columns, rows, a.shape[1]),
        *(one_and_zero.ctypes.data, b.data.ptr, real, step_b, a.data.ptr, real, step_a),
        *(one_and_zero[1:].ctypes.data, out.data.ptr, real, columns),
        *(cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT),
    )


@contextlib.contextmanager
def as_if_fusing(recorder: object) -> Iterator[None]:
    """Put `recorder` where `cupy.fuse` puts its own, for this thread.

    CuPy then launches no ufunc or reduction, but passes the kernel and its arguments to the recorder's `call_ufunc` or
    `call_reduction`.
    """
    state = vars(importlib.import_module("cupy._core._fusion_thread_local").thread_local)
    before = dict(state)
    state.update(is_new_fusing=True, history=recorder)
    try:
        yield
    finally:
        state.clear()
        state.update(before)
