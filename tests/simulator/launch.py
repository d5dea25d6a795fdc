"""Stand-ins for ``cupy.RawModule`` and its kernels. Unlike CuPy's, they check every launch."""

import ctypes
import itertools
import math
import re
import struct
import weakref
from dataclasses import dataclass

import cupy
import numpy as np

from tests.simulator import build
from tests.simulator.errors import SimulatorFault

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_PARAMETER_BYTES = 32764
_FUNCTIONS = weakref.WeakValueDictionary()


class _Request(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("parameters", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("seed", ctypes.c_uint64),
        ("shared_limit", ctypes.c_uint64),
        ("device", ctypes.c_int64),
        ("sampled_blocks", ctypes.c_int64),
        ("sector_bytes", ctypes.c_uint64),
        ("used_bytes", ctypes.c_uint64),
        ("worst_conflict", ctypes.c_uint64),
        ("fault", ctypes.c_char * 512),
    )


@dataclass
class LaunchRecord:
    name: str
    device: int
    stream: object
    grid: tuple
    block: tuple
    # Counted only under Simulator.profiling().
    sector_bytes: int = 0
    used_bytes: int = 0
    worst_conflict: int = 0


def _bytes_of(argument):
    """What CuPy passes for each kind of argument."""
    if isinstance(argument, cupy.ndarray):
        return struct.pack("Q", argument.data.ptr)
    if isinstance(argument, np.generic) or (isinstance(argument, np.ndarray) and argument.size == 1):
        return argument.tobytes()
    if type(argument) in (bool, int, float):
        return struct.pack({bool: "?", int: "q", float: "d"}[type(argument)], argument)
    raise TypeError(f"Unsupported type {type(argument)}")


def _dimensions(name, given, limits):
    if not isinstance(given, tuple) or not all(isinstance(extent, int) for extent in given):
        raise TypeError(f"the {name} must be a tuple of integers")
    padded = (*given, 1, 1)[:3]
    if min(padded) < 1:
        raise SimulatorFault(f"an empty {name}: {given}")
    if any(extent > limit for extent, limit in zip(padded, limits, strict=True)):
        raise SimulatorFault(f"a {name} of {given}, beyond the limit")
    return padded


class Function:
    """Like ``cupy.cuda.Function``, it belongs to the device that was current when it was loaded."""

    def __init__(self, simulator, code, name, includes):
        try:
            self._library = build.kernel_library(code, name, includes)
        except build.BuildError as error:
            raise cupy.cuda.compiler.CompileException(str(error), code, name, includes) from None
        self._simulator, self._name, self._device = simulator, name, simulator.current_device()
        self.ptr = id(self)
        _FUNCTIONS[self.ptr] = self
        self._library.sim_sizes.restype = ctypes.POINTER(ctypes.c_long)
        sizes = self._library.sim_sizes()
        self._sizes = list(itertools.takewhile(bool, (sizes[index] for index in itertools.count())))
        # As (parameter, offset): plain pointers, and those that the source declares in its record.
        self._pointers = [(index, 0) for index, size in enumerate(self._sizes) if size < 0]
        self._pointers += [(0, int(offset)) for offset in re.findall(r"^CUOPS_POINTER_AT\(.*, (\d+)\);", code, re.M)]

    def __call__(self, grid, block, args, shared_mem=0):
        simulator = self._simulator
        grid, block = _dimensions("grid", grid, _MAX_GRID), _dimensions("block", block, _MAX_BLOCK)
        if math.prod(block) > 1024:
            raise SimulatorFault(f"a block of {block}, beyond the limit")
        if shared_mem > simulator.properties["sharedMemPerBlock"]:
            raise SimulatorFault(f"{shared_mem} bytes of shared memory, beyond the limit")
        if simulator.current_device() != self._device:
            raise SimulatorFault(f"{self._name} was loaded on another device than the current one")
        parameters = [_bytes_of(argument) for argument in args]
        given, wanted = [len(parameter) for parameter in parameters], [abs(size) for size in self._sizes]
        if given != wanted:
            raise SimulatorFault(f"{self._name} takes arguments of {wanted} bytes, and got {given}")
        if sum(given) > _MAX_PARAMETER_BYTES:
            raise SimulatorFault(f"{sum(given)} bytes of arguments, beyond the limit")
        for index, offset in self._pointers:
            (pointer,) = struct.unpack_from("Q", parameters[index], offset)
            if pointer and build.runtime().sim_device_of(pointer) != self._device:
                raise SimulatorFault(f"{self._name} got a pointer that is not this device's memory")
        record = LaunchRecord(self._name, self._device, simulator.current_stream(), grid, block)
        simulator.launches.append(record)
        record.stream.submit(lambda: self._run(record, parameters, shared_mem))

    def _run(self, record, parameters, shared_mem):
        simulator = self._simulator
        buffers = [ctypes.create_string_buffer(parameter, len(parameter) + 16) for parameter in parameters]
        pointers = (ctypes.c_void_p * (len(buffers) + 1))(*map(ctypes.addressof, buffers))
        request = _Request(
            entry=ctypes.cast(self._library.sim_entry, ctypes.c_void_p),
            parameters=ctypes.addressof(pointers),
            grid=record.grid,
            block=record.block,
            seed=simulator.next_seed(),
            shared_limit=simulator.properties["sharedMemPerBlock"] - shared_mem,
            device=record.device,
            sampled_blocks=simulator.sampled_blocks,
        )
        if not build.runtime().sim_launch(ctypes.byref(request)):
            raise SimulatorFault(f"{self._name}: {request.fault.decode()}")
        for counter in ("sector_bytes", "used_bytes", "worst_conflict"):
            setattr(record, counter, getattr(request, counter))


def launch_kernel(simulator, handle, *arguments):
    """The driver's own call, which reads each argument from an address."""
    *extents, shared_mem, stream, addresses, extra = arguments
    if stream != simulator.current_stream().ptr or extra:
        raise SimulatorFault("only plain launches on the current stream are simulated")
    function = _FUNCTIONS[handle]
    pointers = (ctypes.c_void_p * len(function._sizes)).from_address(addresses)
    values = [np.void(ctypes.string_at(at, abs(size))) for at, size in zip(pointers, function._sizes, strict=True)]
    function(tuple(extents[:3]), tuple(extents[3:]), values, shared_mem)


class RawKernel:
    def __init__(self, function):
        self.kernel = function

    def __call__(self, grid, block, args, *, shared_mem=0):
        self.kernel(grid, block, args, shared_mem)


class RawModule:
    def __init__(self, simulator, *, code, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._simulator, self._code = simulator, code
        self._includes = [option for option in options if option.startswith("-I")]

    def get_function(self, name):
        self._simulator.compiled.append(name)
        return RawKernel(Function(self._simulator, self._code, name, self._includes))
