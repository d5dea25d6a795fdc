"""The CUDA back end, on ``cupy.RawModule``. CuPy is imported on first use."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuops.backends.base import Array, CompileError, Device, Launch, Launcher
from cuops.dtypes import DType
from cuops.layout import Shape, Strides
from cuops.paths import get_include

INSTALL_HINT = 'in a checkout of cuops, run pip install ".[cuda13]" (".[cuda12]" for a CUDA 12 driver)'

# One tuple for every kernel: CuPy spends an extra compile on each distinct one.
# Without contraction, devices agree and fusing changes no bits.
OPTIONS = ("--std=c++17", "--fmad=false", "-I" + get_include())

# Spreads the few microseconds that a graph takes to start.
_MIN_CALLS_PER_SAMPLE = 4

_loading_nvrtc = threading.Lock()


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(f"the GPU back end needs CuPy, which did not import ({error}); {INSTALL_HINT}") from error
    if int(cupy.__version__.split(".")[0]) < 14:
        raise RuntimeError(f"cuops needs CuPy 14 or later, not {cupy.__version__}; {INSTALL_HINT}")
    return cupy


def load_nvrtc() -> str:
    """Return its version. A thread that compiles while another is still loading NVRTC misses its builtins."""
    with _loading_nvrtc:
        return ".".join(map(str, import_cupy().cuda.nvrtc.getVersion()))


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


def from_dlpack(array: Any) -> Array:
    """A view. The producer orders its work before that of CuPy's current stream."""
    return import_cupy().from_dlpack(array)


@contextlib.contextmanager
def on_foreign_stream(gpu: int, pointer: int) -> Iterator[None]:
    """Make another library's stream the current one."""
    cuda = import_cupy().cuda
    with cuda.Device(gpu):
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))
        with cuda.Stream.from_external(foreign) if pointer else cuda.Stream.null:
            yield


class CudaBackend:
    def __init__(self, gpu: int) -> None:
        self._cupy = cupy = import_cupy()
        self._runtime = cupy.cuda.runtime
        self.gpu: int | None = gpu
        self._functions: dict[str, Any] = {}
        # A graph holds only addresses, and CuPy does not say when one dies.
        self._held_for_graphs: list[Array] = []
        try:
            properties = self._runtime.getDeviceProperties(gpu)
        except self._runtime.CUDARuntimeError as error:
            raise _no_gpu(error) from error
        self.device = Device(
            kind="cuda",
            name=properties["name"].decode(errors="replace"),
            architecture=f"sm_{properties['major']}{properties['minor']}",
            multiprocessors=properties["multiProcessorCount"],
            warp_size=properties["warpSize"],
            max_block_size=properties["maxThreadsPerBlock"],
            max_grid_size=properties["maxGridSize"][0],
            shared_bytes=properties["sharedMemPerBlock"],
            word_bytes=16,
            needs_alignment=True,
            cache_bytes=properties["l2CacheSize"],
        )

    def is_current(self) -> bool:
        current: bool = self._runtime.getDevice() == self.gpu
        return current

    def activate(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._cupy.cuda.Device(self.gpu)
        return context

    def is_capturing(self) -> bool:
        return bool(self._cupy.cuda.get_current_stream().is_capturing())

    def compile(self, launch: Launch) -> Any:
        function = self._functions.get(launch.source)
        if function is None:
            module = self._cupy.RawModule(code=launch.source, options=OPTIONS)
            try:
                load_nvrtc()
                with self.activate():
                    # The bare function skips RawKernel's device query, and is valid on this GPU only.
                    function = module.get_function(launch.entry).kernel
            except self._cupy.cuda.compiler.CompileException as error:
                raise CompileError(f"NVRTC could not compile {launch.entry}:\n{error}") from error
            except (RuntimeError, OSError) as error:
                raise CompileError(
                    f"could not build {launch.entry} ({error}); if NVRTC or its headers are missing: {INSTALL_HINT}"
                ) from error
            self._functions[launch.source] = function
        return function

    def launcher(self, launch: Launch) -> Launcher:
        function = self.compile(launch)
        grid, block = (launch.grid_size, 1, 1), (launch.block_size, 1, 1)
        pack, constants, by_value = launch.record.pack, launch.constants, np.void

        def run(values: Sequence[int | bytes]) -> None:
            function(grid, block, (by_value(pack(*values, constants)),))

        return run

    def allocator(self, shape: Shape, dtype: DType, order: Sequence[int]) -> Callable[[], Array]:
        cupy = self._cupy
        if list(order) == sorted(order):
            return lambda: cupy.empty(shape, dtype)
        stored, axes = tuple(shape[axis] for axis in order), np.argsort(order).tolist()
        return lambda: cupy.empty(stored, dtype).transpose(axes)

    def keep_for_graph(self, temporary: Array) -> Array:
        if self.is_capturing():
            self._held_for_graphs.append(temporary)
        return temporary

    def address(self, array: Array) -> int:
        pointer: int = array.data.ptr
        return pointer

    def is_writeable(self, array: Array) -> bool:
        # CuPy has no such flag.
        return True

    def view(self, buffer: Array, offset: int, shape: Shape, strides: Strides, dtype: DType) -> Array:
        return self._cupy.ndarray(shape, dtype, buffer.data + offset, strides)

    def to_device(self, host: np.ndarray[Any, Any]) -> Array:
        with self.activate():
            # CuPy would record the copy from a buffer that it then reuses.
            if self.is_capturing():
                raise RuntimeError("a first call copies from the host, which a graph cannot; call it once beforehand")
            # CuPy fills a 0-d array instead, and that loses the sign of -0.
            return self._cupy.asarray(np.atleast_1d(host), order="C").reshape(np.shape(host))

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with self.activate():
            return np.asarray(self._cupy.asnumpy(array))

    def copy_bytes(self, destination: Array, source: Array) -> None:
        stream = self._cupy.cuda.get_current_stream()
        kind = self._runtime.memcpyDeviceToDevice
        self._runtime.memcpyAsync(destination.data.ptr, source.data.ptr, source.nbytes, kind, stream.ptr)

    def matmul(self, a: Array, b: Array, out: Array) -> None:
        try:
            self._cupy.matmul(a, b, out=out)
        except ImportError as error:
            raise RuntimeError(
                f"the matrix product needs cuBLAS, which did not load ({error}); {INSTALL_HINT}"
            ) from error

    def sparse_to_device(self, host: Any) -> Any:
        with self.activate():
            return importlib.import_module("cupyx.scipy.sparse").csr_matrix(host)

    def same_bytes(self, first: Array, second: Array) -> bool:
        return bool(self._cupy.array_equal(first, second))

    def synchronize(self) -> None:
        self._cupy.cuda.Device(self.gpu).synchronize()

    def release_memory(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()

    def timer(self, calls: Sequence[Callable[[], object]], capture: bool = True) -> Callable[[], float]:
        stream = self._timing_stream
        calls = list(calls) * -(-_MIN_CALLS_PER_SAMPLE // len(calls))

        def run_calls() -> list[object]:
            with stream:
                return [call() for call in calls]

        # That stream does not wait for the one that filled the buffers.
        self.synchronize()
        # Compiles, and grows the stream's memory pool, ahead of any capture.
        run_calls()
        stream.synchronize()
        if not capture:
            return functools.partial(self._time, run_calls, calls)
        held = len(self._held_for_graphs)
        stream.begin_capture()
        try:
            results = run_calls()
        finally:
            graph = stream.end_capture()
        # This graph's temporaries need last only as long as its timer.
        temporaries, self._held_for_graphs[held:] = self._held_for_graphs[held:], []
        return functools.partial(self._time, functools.partial(graph.launch, stream), calls, [*results, *temporaries])

    @functools.cached_property
    def _timing_stream(self) -> Any:
        # The default stream cannot be captured. There is one, as CuPy pools memory by stream.
        return self._cupy.cuda.Stream(non_blocking=True)

    def _time(self, run: Callable[[], object], calls: Sequence[object], temporaries: Sequence[Array] = ()) -> float:
        """Takes `calls` and `temporaries` to keep their arrays alive."""
        cuda, stream = self._cupy.cuda, self._timing_stream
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
