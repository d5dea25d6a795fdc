"""Compiling for a GPU that need not be there, exactly as ``cupy.RawModule`` would."""

import ctypes
import functools
import importlib
from dataclasses import dataclass

from cuops.backends import CompileError, Device
from cuops.backends.cuda import INSTALL_HINT, OPTIONS, load_nvrtc
from cuops.backends.cupy_internals import ADDED_NVRTC_OPTIONS


@dataclass(frozen=True)
class Target:
    """A typical GPU of an architecture, and what limits its occupancy."""

    device: Device
    blocks_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int


def _target(
    name: str, architecture: str, multiprocessors: int, threads: int, blocks: int, shared_kib: int, l2_mib: int
) -> Target:
    shared_by_all = 32, 1024, 2**31 - 1, 48 << 10, 16, True
    device = Device("cuda", name, architecture, multiprocessors, threads, *shared_by_all, l2_mib << 20)
    return Target(device, blocks, shared_kib << 10)


# Only CUDA 12's NVRTC compiles for sm_70.
TARGETS = {
    target.device.architecture: target
    for target in (
        _target("V100", "sm_70", 80, 2048, 32, 96, 6),
        _target("T4", "sm_75", 40, 1024, 16, 64, 4),
        _target("A100", "sm_80", 108, 2048, 32, 164, 40),
        _target("A10", "sm_86", 72, 1536, 16, 100, 6),
        _target("Jetson Orin Nano", "sm_87", 8, 1536, 16, 164, 2),
        _target("L4", "sm_89", 58, 1536, 24, 100, 48),
        _target("H100", "sm_90", 132, 2048, 32, 228, 50),
        _target("B200", "sm_100", 148, 2048, 32, 228, 126),
        _target("RTX 5090", "sm_120", 170, 1536, 24, 100, 96),
    )
}


@functools.cache
def _nvrtc_and_headers() -> tuple[ctypes.CDLL, str]:
    """The copies that CuPy uses. Its own public ways to compile all ask the driver for the current device."""
    try:
        load_nvrtc()
        pathfinder = importlib.import_module("cuda.pathfinder")
        headers = pathfinder.find_nvidia_header_directory("cudart")
        if headers is None:
            raise RuntimeError("cuda_runtime.h was not found")
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path), headers
    except (RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC or the CUDA headers are missing ({error}); {INSTALL_HINT}") from error


def compile_cubin(source: str, architecture: str) -> bytes:
    nvrtc, headers = _nvrtc_and_headers()
    # All but OPTIONS are what RawModule adds.
    options = (*OPTIONS, f"-I{headers}", f"-arch={architecture}", *ADDED_NVRTC_OPTIONS)
    program = ctypes.c_void_p()

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{kind}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{kind}"](program, buffer)
        return buffer.raw

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
        if nvrtc.nvrtcCompileProgram(program, len(options), encoded):
            log = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"NVRTC could not compile for {architecture}:\n{log}")
        return output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
