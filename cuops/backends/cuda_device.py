"""What a GPU offers, and the checks that name what it lacks."""

import os
from collections.abc import Mapping

from cuops.backends import cupy_internals
from cuops.backends.base import CompileError, CuPyObject, Device, Launch

# Kernels take their record as __grid_constant__.
_LOWEST_CAPABILITY = 70
# The bytes of arguments that a launch may have: with any driver, and from the driver of CUDA 12.1 on.
_RECORD_BYTES, _LARGE_RECORD_BYTES, _LARGE_RECORD_DRIVER = 4096, 32764, 12010


def describe(properties: Mapping[str, CuPyObject]) -> Device:
    """The properties come from CuPy's `getDeviceProperties`."""
    device = Device(
        kind="cuda",
        name=properties["name"].decode(errors="replace"),
        architecture=f"sm_{properties['major']}{properties['minor']}",
        multiprocessors=properties["multiProcessorCount"],
        threads_per_multiprocessor=properties["maxThreadsPerMultiProcessor"],
        warp_size=properties["warpSize"],
        max_block_size=properties["maxThreadsPerBlock"],
        max_grid_size=properties["maxGridSize"][0],
        shared_bytes=properties["sharedMemPerBlock"],
        word_bytes=16,
        needs_alignment=True,
        cache_bytes=properties["l2CacheSize"],
    )
    _check_capability(device, _LOWEST_CAPABILITY, "cuops")
    return device


def check_can_build(launch: Launch, device: Device, cupy: CuPyObject, nvrtc_version: str) -> None:
    """NVRTC must be loaded."""
    _check_record(launch, cupy.cuda.runtime.driverGetVersion())
    known, nvrtc = cupy_internals.nvrtc_capabilities(cupy), f"NVRTC {nvrtc_version}"
    _check_capability(device, min(known), nvrtc, '; install the extra "cuda12" in place of "cuda13"')
    # CuPy would make machine code for the newest that NVRTC knows, and a later generation cannot load that.
    if _capability(device) // 10 > max(known) // 10 and os.environ.get("CUPY_COMPILE_WITH_PTX") != "1":
        raise CompileError(
            f"{device.name} has compute capability {_capability(device) / 10}, and {nvrtc} knows none above "
            f"{max(known) / 10}; upgrade NVRTC, or set CUPY_COMPILE_WITH_PTX=1"
        )


def _capability(device: Device) -> int:
    return int(device.architecture.removeprefix("sm_"))


def _check_capability(device: Device, lowest: int, needer: str, advice: str = "") -> None:
    capability = _capability(device)
    # A simulated GPU has no capability.
    if 0 < capability < lowest:
        raise CompileError(
            f"{device.name} has compute capability {capability / 10}, and {needer} needs {lowest / 10} or more{advice}"
        )


def _check_record(launch: Launch, driver_version: int) -> None:
    size = launch.record.size
    if size > _LARGE_RECORD_BYTES:
        remedy = f"a GPU takes at most {_LARGE_RECORD_BYTES}"
    elif size > _RECORD_BYTES and driver_version < _LARGE_RECORD_DRIVER:
        remedy = f"a driver before 530 takes at most {_RECORD_BYTES}"
    else:
        return
    raise CompileError(f"{launch.entry} has {size} bytes of arguments, and {remedy}; use fewer arrays in one call")
