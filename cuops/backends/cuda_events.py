"""Marks in the streams of a program that may be using CuPy, which tell later when the GPU got there."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from cuops.backends import cupy_internals
from cuops.backends.base import CuPyObject


class Mark(NamedTuple):
    gpu: int
    event: CuPyObject


class Marks:
    """They are read in the order in which they were made, as times of the host's `clock`."""

    def __init__(self, cupy: CuPyObject, clock: Callable[[], float]) -> None:
        self._cuda, self._clock = cupy.cuda, clock
        # Each GPU has the last event that was read, and its time. Short spans keep the precision of CUDA's float32.
        self._last: dict[int, tuple[CuPyObject, float]] = {}

    def new(self) -> Mark | None:
        """Mark the current stream. Only a GPU's first mark waits, which ties that GPU's clock to the host's."""
        cuda = self._cuda
        try:
            # A mark would join or break a capture. Asking the legacy stream fails while a blocking one is captured.
            if (stream := cuda.get_current_stream()).is_capturing():
                return None
            mark = Mark(cuda.runtime.getDevice(), stream.record())
        except cuda.runtime.CUDARuntimeError:
            return None
        if mark.gpu not in self._last:
            mark.event.synchronize()
            self._last[mark.gpu] = mark.event, self._clock()
        return mark

    def time_of(self, mark: Mark) -> float:
        mark.event.synchronize()
        event, seconds = self._last[mark.gpu]
        seconds += float(self._cuda.get_elapsed_time(event, mark.event)) / 1000
        self._last[mark.gpu] = mark.event, seconds
        return seconds


def marks_if_in_use(clock: Callable[[], float]) -> Marks | None:
    """It needs this thread to have a context. Making one would keep the program from forking or choosing its GPU."""
    cupy = sys.modules.get("cupy")
    try:
        return Marks(cupy, clock) if cupy and cupy_internals.driver(cupy).current_context() else None
    # CuPy may be half imported, or the driver missing or not started.
    except (AttributeError, RuntimeError):
        return None
