"""Back ends: the only code that knows how a kernel is compiled and launched."""

import functools

from cuops.backends.base import Array, Backend, CompileError, Device, Launch, Launcher
from cuops.backends.cpu import CpuBackend
from cuops.backends.cuda import CudaBackend, current_gpu

__all__ = ["Array", "Backend", "CompileError", "Device", "Launch", "Launcher", "backend_at", "get_backend"]


@functools.cache
def backend_at(gpu: int | None) -> Backend:
    """The back end of a GPU, by its number, or of the CPU for None."""
    return CpuBackend() if gpu is None else CudaBackend(gpu)


def get_backend(kind: str | None = None) -> Backend:
    """The back end for "cpu" or "cuda" (the current GPU). The default is a GPU, if there is one."""
    if kind not in (None, "cpu", "cuda"):
        raise ValueError(f"the device must be 'cpu' or 'cuda', not {kind!r}")
    if kind == "cpu":
        return backend_at(None)
    try:
        return backend_at(current_gpu())
    except RuntimeError:
        if kind == "cuda":
            raise
        return backend_at(None)
