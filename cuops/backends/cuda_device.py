"""What a GPU offers, and the checks that name what it lacks."""

from collections.abc import Mapping
from typing import Any

from cuops.backends.base import CompileError, Device, Launch

# Kernels take their record as __grid_constant__.
_LOWEST_CAPABILITY = 70
# The bytes of arguments that a launch may have: with any driver, and from the driver of CUDA 12.1 on.
_RECORD_BYTES, _LARGE_RECORD_BYTES, _LARGE_RECORD_DRIVER = 4096, 32764, 12010


def describe(properties: Mapping[str, Any]) -> Device:
    """From CuPy's `getDeviceProperties`."""
    device = Device(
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
    _check_capability(device, _LOWEST_CAPABILITY, "cuops")
    return device


def check_can_build(launch: Launch, device: Device, cupy: Any, nvrtc_version: str) -> None:
    """NVRTC must be loaded."""
    _check_record(launch, cupy.cuda.runtime.driverGetVersion())
    oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    _check_capability(device, oldest, f"NVRTC {nvrtc_version}", '; install the extra "cuda12" in place of "cuda13"')


def _check_capability(device: Device, lowest: int, needer: str, advice: str = "") -> None:
    capability = int(device.architecture.removeprefix("sm_"))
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
