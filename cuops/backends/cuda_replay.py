"""Repeating a series of launches as a CUDA graph, which the host starts with one call."""

from collections.abc import Callable

from cuops.backends.base import CuPyObject
from cuops.backends.cuda_capture import GraphSafeAllocator, captured


class ReplayedStep:
    """Its GPU must be the current one."""

    def __init__(self, cupy: CuPyObject, step: Callable[[], object]) -> None:
        self._cuda, self._step = cupy.cuda, step
        self._graph: CuPyObject = None
        # A graph holds only addresses. No other work gets memory from this pool, and it goes when the graph does.
        self._pool = cupy.cuda.MemoryPool()

    def __call__(self) -> None:
        if self._graph is not None:
            self._graph.launch(self._cuda.get_current_stream())
            return
        # Compiling and copies from the host cannot be recorded.
        self._step()
        with self._cuda.using_allocator(GraphSafeAllocator(self._pool.malloc)):
            # The default stream cannot be recorded.
            self._graph = captured(self._cuda.Stream(non_blocking=True), self._step)
