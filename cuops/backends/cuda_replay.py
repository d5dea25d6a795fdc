"""Repeating a series of launches as a CUDA graph, which the host starts with one call."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Whether this thread records a graph that has memory of its own.
IS_RECORDING = ContextVar("is_recording", default=False)


class ReplayedStep:
    def __init__(self, cupy: Any, step: Callable[[], object]) -> None:
        self._cupy, self._step = cupy, step
        self._graph: Any = None
        # A graph holds only addresses. No other work gets memory from this pool, and it goes when the graph does.
        self._pool = cupy.cuda.MemoryPool()

    def __call__(self) -> None:
        if self._graph is None:
            # Compiling and copies from the host cannot be recorded.
            self._step()
            self._graph = self._recorded()
        else:
            self._graph.launch(self._cupy.cuda.get_current_stream())

    def _recorded(self) -> Any:
        cuda = self._cupy.cuda
        # The default stream cannot be recorded.
        with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(self._pool.malloc):
            token = IS_RECORDING.set(True)
            stream.begin_capture()
            try:
                self._step()
            finally:
                IS_RECORDING.reset(token)
                graph = stream.end_capture()
        return graph
