"""Stand-ins for devices, streams, graphs and events. Work runs when it is submitted, unless captured."""

import functools
import itertools
import time

from tests.simulator.errors import SimulatorFault

# CUDA has the handles 1 and 2 for its default streams.
_pointers = itertools.count(3)


class Device:
    def __init__(self, simulator, device=None):
        self._simulator = simulator
        self.id = simulator.current_device() if device is None else device

    def __enter__(self):
        self._simulator.thread.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        self._simulator.thread.devices.pop()

    def synchronize(self):
        self._simulator.wait("a device synchronisation")


class Stream:
    def __init__(self, simulator, *, non_blocking=False, null=False):
        self._simulator = simulator
        self.ptr = 0 if null else next(_pointers)
        self.graph = None

    def __enter__(self):
        self._simulator.streams_of_thread().append(self)
        return self

    def __exit__(self, *exception):
        self._simulator.streams_of_thread().pop()

    def submit(self, work):
        if self.graph:
            self.graph.work.append(work)
        else:
            work()

    def synchronize(self):
        self._simulator.wait("a stream synchronisation", self)

    def is_capturing(self):
        return self.graph is not None

    def begin_capture(self):
        if self.ptr == 0:
            raise SimulatorFault("the default stream cannot be captured")
        self.graph = Graph(self._simulator)

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph


def stream_class(simulator):
    def from_external(foreign):
        stream = Stream(simulator)
        _, stream.ptr = foreign.__cuda_stream__()
        return stream

    make = functools.partial(Stream, simulator)
    make.null, make.from_external = make(null=True), from_external
    return make


class Graph:
    def __init__(self, simulator):
        self._simulator = simulator
        self.work = []

    def launch(self, stream=None):
        for work in self.work:
            (stream or self._simulator.current_stream()).submit(work)


class Event:
    """Its time is the host's: it exercises the code that times, and says nothing of a GPU."""

    def __init__(self, simulator):
        self._simulator = simulator
        self.seconds = None

    def record(self, stream=None):
        (stream or self._simulator.current_stream()).submit(self._stamp)

    def synchronize(self):
        self._simulator.wait("an event synchronisation")

    def _stamp(self):
        self.seconds = time.perf_counter()


def elapsed_milliseconds(start, end):
    return (end.seconds - start.seconds) * 1000
