"""Back ends: the only code that knows how a kernel is compiled and launched."""

import contextlib
import functools
from collections.abc import Iterable
from types import ModuleType

from cuops.backends.base import (
    Array,
    Backend,
    CallersArray,
    CompileError,
    CuPyArray,
    Device,
    HostArray,
    Launch,
    Launcher,
    SparseMatrix,
)
from cuops.backends.cpu import CpuBackend
from cuops.backends.cpu_threads import core_count, spread
from cuops.backends.cuda import CudaBackend, current_gpu
from cuops.backends.cuda_capture import LEGACY_STREAM

__all__ = [
    "Array",
    "Backend",
    "CallersArray",
    "CompileError",
    "CuPyArray",
    "Device",
    "HostArray",
    "Launch",
    "Launcher",
    "SparseMatrix",
    "backend_at",
    "backend_that_must_keep",
    "compile_side_by_side",
    "get_backend",
]

# Holds `cupy.cuda` once a GPU was used. Asking CUDA before would start it, after which a process cannot fork.
_STARTED_CUDA: list[ModuleType] = []


@functools.cache
def backend_at(gpu: int | None) -> Backend:
    """The back end of a GPU, by its number, or of the CPU for None."""
    if gpu is None:
        return CpuBackend()
    backend = CudaBackend(gpu)
    _STARTED_CUDA[:] = [backend.library.cuda]
    return backend


def backend_that_must_keep() -> Backend | None:
    """The current GPU's back end, if it must keep the memory of new arrays for a graph."""
    try:
        if not _STARTED_CUDA or _STARTED_CUDA[0].get_current_stream().ptr <= LEGACY_STREAM:
            return None
        backend = backend_at(_STARTED_CUDA[0].runtime.getDevice())
        return backend if backend.must_keep_for_graph() else None
    except RuntimeError:
        # A forked child cannot use its parent's GPU, and a capture that has failed gives no graph.
        return None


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


def compile_side_by_side(backend: Backend, launches: Iterable[Launch]) -> None:
    """Compile on all cores. A launch that does not compile is left to raise its error when it is used."""
    missing = list({launch.source: launch for launch in launches if not backend.is_loaded(launch)}.values())

    def compile_one(first: int, _: int) -> None:
        with contextlib.suppress(CompileError):
            backend.compile(missing[first])

    if len(missing) > 1:
        spread(compile_one, len(missing), min(core_count(), len(missing)), len(missing))
