"""The CUDA back end, on ``cupy.RawModule``. CuPy is imported on first use."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import ModuleType

import numpy as np

from cuops.backends import cuda_capture, cuda_device, cuda_launch, cuda_replay, cupy_internals
from cuops.backends.base import CompileError, CuPyArray, CuPyObject, HostArray, Launch, ListLauncher, SparseMatrix
from cuops.backends.disk_cache import GPU_CACHE
from cuops.backends.loaded import LoadedKernels
from cuops.dtypes import FLOAT32, DType
from cuops.integers import ceil_divide
from cuops.layout import Shape, Strides
from cuops.paths import get_include

INSTALL_HINT = 'in a checkout of cuops, run pip install ".[cuda13]" (".[cuda12]" for a CUDA 12 driver)'

# One tuple for every kernel: CuPy spends an extra compile on each distinct one.
# Without contraction, devices agree and fusing changes no bits.
OPTIONS = ("--std=c++17", "--fmad=false", "-I" + get_include())

# So many calls share the few microseconds that a graph takes to start.
_MIN_CALLS_PER_SAMPLE = 4

# 14.0 cannot pass an argument record as large as ours.
LOWEST_CUPY = (14, 1)
# This is the size of a usual cubin, as CuPy does not say what it wrote.
_CUBIN_BYTES = 32 << 10
# CuPy reads this variable at each compile, and offers no other switch.
_CACHE_SWITCH = "CUPY_CACHE_IN_MEMORY"

_loading_nvrtc, _switching_cache = threading.Lock(), threading.Lock()


def import_cupy() -> CuPyObject:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(f"the GPU back end needs CuPy, which did not import ({error}); {INSTALL_HINT}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < LOWEST_CUPY:
        raise RuntimeError(f"cuops needs CuPy 14.1 or later, not {cupy.__version__}; {INSTALL_HINT}")
    return cupy


def load_nvrtc() -> str:
    """Return its version. A thread that compiles while another is still loading NVRTC misses its builtins."""
    with _loading_nvrtc:
        return ".".join(map(str, cupy_internals.nvrtc_version(import_cupy())))


def _no_gpu(error: Exception) -> RuntimeError:
    return RuntimeError(
        f"no usable GPU: the NVIDIA driver is missing, is too old for CuPy, or sees no device ({error})"
    )


def current_gpu() -> int:
    """The number of the calling thread's GPU. Raises RuntimeError, with the cause, if there is none."""
    runtime = import_cupy().cuda.runtime
    try:
        runtime.getDeviceCount()
        return int(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise _no_gpu(error) from error


@contextlib.contextmanager
def _without_disk_cache() -> Iterator[None]:
    """Other threads' compiles skip the cache meanwhile too, which they could not write either."""
    with _switching_cache:
        before = os.environ.get(_CACHE_SWITCH)
        os.environ[_CACHE_SWITCH] = "1"
        try:
            yield
        finally:
            if before is None:
                del os.environ[_CACHE_SWITCH]
            else:
                os.environ[_CACHE_SWITCH] = before


class CudaBackend:
    def __init__(self, gpu: int) -> None:
        self._cupy = cupy = import_cupy()
        self._runtime = cupy.cuda.runtime
        self.gpu: int | None = gpu
        self.current_gpu: Callable[[], int | None] = self._runtime.getDevice
        self._loaded = LoadedKernels(self._load)
        # A graph may launch a kernel that all caches have dropped, and CuPy would then unload its module.
        self._never_unloaded: dict[str, object] = {}
        self._per_thread = threading.local()
        try:
            properties = self._runtime.getDeviceProperties(gpu)
        except self._runtime.CUDARuntimeError as error:
            raise _no_gpu(error) from error
        self.device = cuda_device.describe(properties)

    def activate(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self._cupy.cuda.Device(self.gpu)
        return context

    def is_capturing(self) -> bool:
        return cuda_capture.is_capturing(self._cupy.cuda.get_current_stream(self.gpu))

    def compile(self, launch: Launch) -> CuPyObject:
        return self._loaded[launch]

    def _load(self, launch: Launch) -> CuPyObject:
        try:
            version = load_nvrtc()
        except (RuntimeError, OSError) as error:
            raise CompileError(f"NVRTC did not load ({error}); {INSTALL_HINT}") from error
        cuda_device.check_can_build(launch, self.device, self._cupy, version)
        before = GPU_CACHE.changed_at()
        try:
            try:
                function = self._build(launch)
            except OSError:
                # CuPy's cache is read-only or full.
                with _without_disk_cache():
                    function = self._build(launch)
        except cupy_internals.compile_error(self._cupy) as error:
            raise CompileError(f"NVRTC could not compile {launch.entry}:\n{error}") from error
        except (RuntimeError, OSError) as error:
            if cupy_internals.is_driver_out_of_memory(self._cupy, error):
                # Unlike a CompileError, this does not make `jit` give the kernel up for good.
                in_pool = self._cupy.get_default_memory_pool().total_bytes()
                raise self._cupy.cuda.memory.OutOfMemoryError(_CUBIN_BYTES, in_pool) from error
            raise CompileError(
                f"could not build {launch.entry} ({error}); if NVRTC or its headers are missing: {INSTALL_HINT}"
            ) from error
        if GPU_CACHE.changed_at() != before:
            GPU_CACHE.grew_by(_CUBIN_BYTES)
        return self._never_unloaded.setdefault(launch.source, function)

    def _build(self, launch: Launch) -> CuPyObject:
        with self.activate():
            module = self._cupy.RawModule(code=launch.source, options=OPTIONS)
            return cupy_internals.bare_function(module.get_function(launch.entry))

    def is_loaded(self, launch: Launch) -> bool:
        return launch in self._loaded

    def launcher(self, launches: Sequence[Launch]) -> ListLauncher:
        return cuda_launch.launcher(self._cupy, self.gpu, [self.compile(launch) for launch in launches], launches)

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], CuPyArray]:
        cupy = self._cupy
        if list(order) == sorted(order):
            # This skips the call of an empty __init__.
            return functools.partial(cupy.ndarray.__new__, cupy.ndarray, shape, dtype)
        stored, axes = tuple(shape[axis] for axis in order), np.argsort(order).tolist()
        return lambda: cupy.empty(stored, dtype).transpose(axes)

    def must_keep_for_graph(self) -> bool:
        return cuda_capture.must_keep(self._cupy.cuda, self.gpu)

    def keep_for_graph(self, temporary: CuPyArray) -> CuPyArray:
        if self.must_keep_for_graph():
            cuda_capture.keep(self._cupy.cuda, temporary)
        return temporary

    def keeping_for_graph(self) -> AbstractContextManager[None]:
        must_keep = self.must_keep_for_graph()
        return cuda_capture.keeping_new_arrays(self._cupy.cuda) if must_keep else contextlib.nullcontext()

    def repeated(self, step: Callable[[], object]) -> Callable[[], object]:
        return cuda_replay.ReplayedStep(self._cupy, step)

    def address(self, array: CuPyArray) -> int:
        pointer: int = array.data.ptr
        return pointer

    @property
    def library(self) -> ModuleType:
        module: ModuleType = self._cupy
        return module

    def view(self, buffer: CuPyArray, offset: int, shape: Shape, strides: Strides, dtype: DType) -> CuPyArray:
        return self._cupy.ndarray(shape, dtype, buffer.data + offset, strides)

    def to_device(self, host: HostArray) -> CuPyArray:
        with self.activate():
            # CuPy would record the copy from a buffer that it then reuses.
            if self.is_capturing():
                raise RuntimeError("a first call copies from the host, which a graph cannot; call it once beforehand")
            # CuPy fills a 0-d array instead, and that loses the sign of -0.
            return self._cupy.asarray(np.atleast_1d(host), order="C").reshape(np.shape(host))

    def to_host(self, array: CuPyArray) -> HostArray:
        with self.activate():
            return np.asarray(self._cupy.asnumpy(array))

    def copy_bytes(self, destination: CuPyArray, source: CuPyArray) -> None:
        stream = self._cupy.cuda.get_current_stream()
        kind = self._runtime.memcpyDeviceToDevice
        self._runtime.memcpyAsync(destination.data.ptr, source.data.ptr, source.nbytes, kind, stream.ptr)

    def matmul(self, a: CuPyArray, b: CuPyArray, out: CuPyArray) -> None:
        try:
            if not (out.dtype == FLOAT32 and int(os.environ.get("CUPY_TF32", "0")) > 0):
                self._cupy.matmul(a, b, out=out)
            elif a.size:
                cupy_internals.multiply_without_tf32(self._cupy, a, b, out)
            else:
                out.data.memset_async(0, out.nbytes)
        except ImportError as error:
            raise RuntimeError(
                f"the matrix product needs cuBLAS, which did not load ({error}); {INSTALL_HINT}"
            ) from error

    def sort_rows(self, address: int, shape: Shape, dtype: DType, k: int) -> None:
        cuda, (rows, length) = self._cupy.cuda, shape
        memory = cuda.UnownedMemory(address, rows * length * dtype.itemsize, None, self.gpu)
        # Thrust works on the current stream without waiting for it, and takes its temporaries from CuPy's allocator.
        with self.keeping_for_graph():
            for row in self._cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0)):
                row.sort()

    def sparse_to_device(self, host: SparseMatrix) -> SparseMatrix:
        try:
            with self.activate():
                return importlib.import_module("cupyx.scipy.sparse").csr_matrix(host)
        except ImportError as error:
            raise RuntimeError(
                f"a sparse matrix on a GPU needs cuSPARSE, which did not load ({error}); {INSTALL_HINT}"
            ) from error

    def same_bytes(self, first: CuPyArray, second: CuPyArray) -> bool:
        return bool(self._cupy.array_equal(first, second))

    def synchronize(self) -> None:
        self._cupy.cuda.Device(self.gpu).synchronize()

    def wait_for_stream(self) -> None:
        with self.activate():
            self._cupy.cuda.get_current_stream().synchronize()

    def release_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()

    def timer(self, calls: Sequence[Callable[[], object]], capture: bool = True) -> Callable[[], float]:
        stream = self._timing_stream()
        calls = list(calls) * ceil_divide(_MIN_CALLS_PER_SAMPLE, len(calls))

        def run_calls() -> list[object]:
            with stream:
                return [call() for call in calls]

        # That stream does not wait for the one that filled the buffers.
        self.synchronize()
        # Compiles, and grows the stream's memory pool, ahead of any capture.
        run_calls()
        stream.synchronize()
        if not capture:
            return functools.partial(self._time, run_calls, stream, calls)
        # This graph's memory need last only as long as its timer.
        held: list[object] = []
        with cuda_capture.allocating_into(self._cupy.cuda, held):
            graph = cuda_capture.captured(stream, lambda: held.append(run_calls()))
        return functools.partial(self._time, functools.partial(graph.launch, stream), stream, calls, held)

    def _timing_stream(self) -> CuPyObject:
        """The default stream cannot be captured. Each thread has just one, as CuPy pools memory by stream."""
        if not hasattr(self._per_thread, "timing_stream"):
            self._per_thread.timing_stream = self._cupy.cuda.Stream(non_blocking=True)
        return self._per_thread.timing_stream

    def _time(
        self, run: Callable[[], object], stream: CuPyObject, calls: Sequence[object], held: object = None
    ) -> float:
        """It takes `calls` and `held` to keep their arrays alive."""
        cuda = self._cupy.cuda
        start, end = cuda.Event(), cuda.Event()
        # An untimed run keeps the GPU busy while the host queues the timed one.
        run()
        start.record(stream)
        run()
        end.record(stream)
        end.synchronize()
        return float(cuda.get_elapsed_time(start, end)) / 1000 / len(calls)

    def versions(self) -> dict[str, str]:
        driver = self._runtime.driverGetVersion()
        return {
            "cupy": self._cupy.__version__,
            "nvrtc": load_nvrtc(),
            "driver": f"{driver // 1000}.{driver % 1000 // 10}",
        }
