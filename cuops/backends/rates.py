"""How long a device takes for each kind of work, and estimates of that from its properties."""

from typing import NamedTuple

from cuops.backends.base import Device
from cuops.dtypes import COMPLEX128, FLOAT64, DType

# The GPUs that are built for servers have stacked memory, and float64 at half of float32's rate. The simulator is 00.
_SERVER_GPUS = {"sm_00", "sm_70", "sm_80", "sm_90", "sm_100"}
# On a core of 3 GHz, CPython takes some 60 cycles for an instruction, with the C that it calls, and 90 if it is cold.
_HOOKS = 2e-8, 3e-8
# The C library takes some 40 cycles for a costly function of one number.
_SCALAR_FUNCTION = 1.3e-8


class Rates(NamedTuple):
    """The seconds for one of each. An instruction is a policy's: a rough one, for one element."""

    launch: float
    library_call: float
    cached_byte: float
    memory_byte: float
    instruction: float
    float64_instruction: float
    # NumPy has SIMD for only some of the costly functions.
    library_instruction: float
    library_float64_instruction: float
    # One element of the library's float64 sine, for which NumPy has no SIMD, and of its tangent, which needs AVX-512.
    library_sine: float
    library_tangent: float
    # A Python instruction in `jit`'s hooks, and one that follows a kernel which has emptied the core's cache.
    hook_instruction: float
    cold_hook_instruction: float

    def of_moving(self, nbytes: int, device: Device) -> float:
        cached = min(nbytes, cached_bytes(device))
        return cached * self.cached_byte + (nbytes - cached) * self.memory_byte

    def of_instruction(self, dtype: DType, *, in_library: bool = False) -> float:
        if dtype in (FLOAT64, COMPLEX128):
            return self.library_float64_instruction if in_library else self.float64_instruction
        return self.library_instruction if in_library else self.instruction


def cached_bytes(device: Device) -> int:
    """How much one kernel can move at the cache's rate. A processor's last level is shared, and little faster."""
    return device.cache_bytes // (2 if device.kind == "cuda" else 16)


def estimated_rates(device: Device) -> Rates:
    """From the device's properties, and from what is usual for one core or one multiprocessor of its kind."""
    if device.kind == "cpu":
        # A core of 3 GHz takes 8 float32 at a time. Without AVX-512, NumPy takes half as many on average.
        ours, has_simd = (4e-11, 8e-11), "avx512" in device.architecture
        theirs, tangent = (ours, 1.5e-9) if has_simd else ((8e-11, 16e-11), _SCALAR_FUNCTION)
        return Rates(5e-7, 8e-7, 1 / 25e9, 1 / 10e9, *ours, *theirs, _SCALAR_FUNCTION, tangent, *_HOOKS)
    is_server = device.architecture in _SERVER_GPUS
    memory_byte = 1 / (device.multiprocessors * (22e9 if is_server else 7e9))
    # A multiprocessor runs 128 lanes at about 1.7 GHz, and a rough instruction is two real ones.
    single = 2 / (device.multiprocessors * 128 * 1.7e9)
    double = single * (2 if is_server else 64)
    # A sine or a tangent is 60 rough instructions.
    heavy = 60 * double
    return Rates(5e-6, 1e-5, memory_byte / 2, memory_byte, single, double, single, double, heavy, heavy, *_HOOKS)
