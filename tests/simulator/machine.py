"""The simulated machine: two GPUs like an H100, behind the parts of CuPy that need a driver."""

import contextlib
import ctypes
import functools
import itertools
import threading
from types import SimpleNamespace
from unittest import mock

import cupy
import numpy as np

from tests.simulator import build, launch, memory, streams
from tests.simulator.errors import SimulatorFault

# Numbers that no real GPU has, so that a process can hold plans for both.
FIRST_DEVICE, SECOND_DEVICE = 64, 65


class _ThreadState(threading.local):
    def __init__(self):
        self.devices = [FIRST_DEVICE]
        self.streams = {}


class Simulator:
    def __init__(self):
        self.properties = {
            "name": b"cuops simulator",
            # No real architecture, so that no GPU borrows what was tuned here.
            "major": 0,
            "minor": 0,
            "multiProcessorCount": 132,
            "maxThreadsPerMultiProcessor": 2048,
            "warpSize": 32,
            "maxThreadsPerBlock": 1024,
            "maxGridSize": (2**31 - 1, 65535, 65535),
            "sharedMemPerBlock": 48 << 10,
            # There is no cache to defeat, so timing needs no rotation.
            "l2CacheSize": 1,
        }
        self.thread = _ThreadState()
        self.sampled_blocks = 0
        self._default_streams = {device: streams.Stream(self, null=True) for device in (FIRST_DEVICE, SECOND_DEVICE)}
        self.reset()

    def reset(self, seed=0):
        self.launches = []
        self.compiled = []
        self.synchronizations = 0
        self.next_seed = functools.partial(next, itertools.count(seed << 32))

    def current_device(self):
        return self.thread.devices[-1]

    def streams_of_thread(self, device=None):
        device = self.current_device() if device is None else device
        return self.thread.streams.setdefault(device, [self._default_streams[device]])

    def current_stream(self, device=None):
        return self.streams_of_thread(device)[-1]

    def wait(self, what, stream=None):
        if (stream or self.current_stream()).is_capturing():
            raise SimulatorFault(f"{what} during graph capture")
        self.synchronizations += 1

    @contextlib.contextmanager
    def profiling(self, blocks):
        """Run only a sample of each launch's blocks, and count their sectors and bank conflicts."""
        self.sampled_blocks = blocks
        try:
            yield
        finally:
            self.sampled_blocks = 0

    @contextlib.contextmanager
    def installed(self):
        replacements = {
            cupy: {
                "RawModule": functools.partial(launch.RawModule, self),
                "asarray": self._to_device,
                "asnumpy": self._to_host,
                "array_equal": lambda a, b: np.array_equal(self._to_host(a), self._to_host(b)),
                "matmul": self._matmul,
                "get_default_memory_pool": lambda: SimpleNamespace(free_all_blocks=lambda: None, total_bytes=int),
            },
            cupy.cuda: {
                "Device": functools.partial(streams.Device, self),
                "Stream": streams.stream_class(self),
                "MemoryPool": lambda allocator=self._allocate: memory.Pool(allocator),
                "Event": functools.partial(streams.Event, self),
                "get_current_stream": self.current_stream,
                "get_elapsed_time": streams.elapsed_milliseconds,
            },
            cupy.cuda.driver: {"launchKernel": functools.partial(launch.launch_kernel, self)},
            cupy.cuda.runtime: {
                "getDevice": self.current_device,
                "getDeviceCount": lambda: 2,
                "getDeviceProperties": lambda device: self.properties,
                "driverGetVersion": lambda: 13000,
                "memcpyAsync": self._copy,
            },
        }
        with contextlib.ExitStack() as stack:
            for module, names in replacements.items():
                stack.enter_context(mock.patch.multiple(module, **names))
            stack.callback(cupy.cuda.set_allocator, cupy.cuda.get_allocator())
            cupy.cuda.set_allocator(self._allocate)
            yield self

    def library_routine(self, routine):
        """Stand in for a CuPy function that takes ``out=`` with NumPy's, on the current stream."""

        def on_device(*arguments, out=None, **options):
            hosts = [memory.host_view(a) if isinstance(a, cupy.ndarray) else a for a in arguments]
            if out is None:
                sample = routine(*hosts, **options)
                out = cupy.empty(sample.shape, sample.dtype)
            self.current_stream().submit(lambda: routine(*hosts, out=memory.host_view(out), **options))
            return out

        return on_device

    def _allocate(self, size):
        # Memory is unmapped as soon as it is freed, so a graph that still uses it meets a fault.
        return memory.allocate(size, self.current_device())

    def _to_device(self, host, order="C"):
        if self.current_stream().is_capturing():
            raise SimulatorFault("a copy from the host during graph capture")
        host = np.asarray(host)
        array = cupy.empty(host.shape, host.dtype, order)
        memory.host_view(array)[...] = host
        return array

    def _to_host(self, array):
        self.wait("a copy to the host")
        return memory.host_view(array).copy()

    def _matmul(self, a, b, out=None):
        if self.current_stream().is_capturing():
            raise SimulatorFault("a cuBLAS call during graph capture")
        if any(array.data.ptr % array.itemsize for array in (a, b)):
            raise SimulatorFault("a cuBLAS call on misaligned elements")
        # A GPU gives no floating-point warnings.
        return self.library_routine(np.errstate(all="ignore")(np.matmul))(a, b, out=out)

    def _copy(self, destination, source, size, kind, stream_pointer):
        stream, device_of = self.current_stream(), build.runtime().sim_device_of
        if kind != cupy.cuda.runtime.memcpyDeviceToDevice or stream_pointer != stream.ptr:
            raise SimulatorFault("only device-to-device copies on the current stream are simulated")
        if any(
            device_of(end) != self.current_device() for start in (destination, source) for end in (start, start + size)
        ):
            raise SimulatorFault("a copy outside this device's memory")
        stream.submit(lambda: ctypes.memmove(destination, source, size))


# Back ends outlive a test, and their kernels refer to the simulator, so there is just one.
SIMULATOR = Simulator()
