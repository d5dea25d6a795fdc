"""Compiling for a GPU that need not be there, exactly as ``cupy.RawModule`` would."""

from dataclasses import dataclass

from cuops.backends import CompileError, Device
from cuops.backends.cuda import INSTALL_HINT, OPTIONS, import_cupy, load_nvrtc


@dataclass(frozen=True)
class Target:
    """A typical GPU of an architecture, and what limits its occupancy."""

    device: Device
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_bytes_per_multiprocessor: int


def _target(
    name: str, architecture: str, multiprocessors: int, threads: int, blocks: int, shared_kib: int, l2_mib: int
) -> Target:
    device = Device("cuda", name, architecture, multiprocessors, 32, 1024, 2**31 - 1, 48 << 10, 16, True, l2_mib << 20)
    return Target(device, threads, blocks, shared_kib << 10)


TARGETS = {
    target.device.architecture: target
    for target in (
        _target("T4", "sm_75", 40, 1024, 16, 64, 4),
        _target("A100", "sm_80", 108, 2048, 32, 164, 40),
        _target("A10", "sm_86", 72, 1536, 16, 100, 6),
        _target("L4", "sm_89", 58, 1536, 24, 100, 48),
        _target("H100", "sm_90", 132, 2048, 32, 228, 50),
        _target("B200", "sm_100", 148, 2048, 32, 228, 126),
    )
}


def compile_cubin(source: str, architecture: str) -> bytes:
    import_cupy()
    # CuPy's public ways to compile all ask the driver for the current device.
    from cupy._core.core import assemble_cupy_compiler_options
    from cupy.cuda.compiler import CompileException, _NVRTCProgram

    try:
        load_nvrtc()
        # These three are what RawModule adds last.
        options = (
            *assemble_cupy_compiler_options(OPTIONS),
            "-ftz=true",
            f"-arch={architecture}",
            "--device-as-default-execution-space",
        )
        code, _ = _NVRTCProgram(source, "kernel.cu", method="cubin").compile(options)
    except CompileException as error:
        raise CompileError(f"NVRTC could not compile for {architecture}:\n{error}") from error
    except (RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC or the CUDA headers are missing ({error}); {INSTALL_HINT}") from error
    # CuPy takes the cubin for a string, and drops its last byte.
    return bytes(code) + b"\0"
