"""Timing one workload for cuops, its peers and a plain copy, in one run."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cuops.autotune import choose, timing
from cuops.autotune.scratch import repeated
from cuops.backends import Array, Backend, CallersArray, get_backend
from cuops.bench.inputs import ArraySpec
from cuops.bench.peers import Contender
from cuops.bench.workload import TaskWorkload, Workload
from cuops.kernels import Config

# Rounds stop after this long, once there are three.
_SECONDS_PER_WORKLOAD = 1.0
_OVERHEAD_CALLS = 500


@dataclass
class Measurement:
    workload: str
    bytes_moved: int
    is_large: bool
    is_call_overhead: bool
    share_of_copy_target: float | None
    speedup_targets: dict[str, float]
    config: Config
    config_source: str
    # Median seconds a call, for "copy", "cuops" and each peer.
    seconds: dict[str, float] = field(default_factory=dict)
    # Why a contender has no time: it failed, or its result was wrong.
    errors: dict[str, str] = field(default_factory=dict)
    seconds_target: float | None = None

    def speed_over(self, other: str) -> float | None:
        """How many times as fast as `other` cuops is."""
        return self.seconds[other] / self.seconds["cuops"] if {other, "cuops"} <= self.seconds.keys() else None

    @property
    def speed_over_best_peer(self) -> float | None:
        return min(filter(None, map(self.speed_over, self.seconds.keys() - {"copy", "cuops"})), default=None)


def measure(
    workload: Workload, backend: Backend, peers: Sequence[Contender], rounds: int = timing.ROUNDS
) -> Measurement:
    choice = choose(workload.kernel(), backend.device)
    found = Measurement(
        workload.name,
        workload.bytes_moved,
        workload.is_large,
        workload.times_call_overhead,
        workload.share_of_copy,
        dict(workload.speedups),
        choice.config,
        choice.source,
        seconds_target=workload.seconds,
    )
    able = (peer for peer in peers if workload.peers is None or peer.name in workload.peers)
    contenders = [Contender(backend), *able]
    run = _TaskRun(workload, backend) if isinstance(workload, TaskWorkload) else _Run(workload, backend)
    timers = {"copy": run.copy_timer()} if isinstance(run, _Run) and not workload.times_call_overhead else {}
    for contender in contenders:
        try:
            if timer := run.checked_timer(contender):
                timers[contender.name] = timer
        except Exception as error:  # One library's failure must not cost the others' figures.
            found.errors[contender.name] = f"{type(error).__name__}: {error}"[:500]
    samples = timing.in_turns(list(timers.values()), rounds, seconds=_SECONDS_PER_WORKLOAD)
    found.seconds.update(zip(timers, map(statistics.median, samples), strict=True))
    del run, timers
    for contender in contenders:
        contender.release_memory()
    return found


def wall_seconds(call: Callable[[], object], backend: Backend, repeats: int = 1) -> float:
    """The time of one call by the host's clock, from an idle device until that is done."""
    backend.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    backend.synchronize()
    return (time.perf_counter() - start) / repeats


class _TaskRun(NamedTuple):
    """Each contender sets up for itself."""

    task: TaskWorkload
    backend: Backend

    def checked_timer(self, contender: Contender) -> timing.Timer:
        return functools.partial(wall_seconds, self.task.checked_call(contender.name, self.backend), self.backend)


class _Run:
    """The buffers that all contenders share, in several copies to take turns on."""

    def __init__(self, workload: Workload, backend: Backend) -> None:
        self._workload, self._backend = workload, backend
        self._specs = [*workload.arguments, workload.result]
        rng = np.random.default_rng(0)
        self._hosts = [spec.random_buffer(rng) for spec in self._specs if isinstance(spec, ArraySpec)]
        copies = 1 if workload.times_call_overhead else timing.rotations(workload.bytes_moved, backend.device)
        self._buffers = [[*map(backend.to_device, self._hosts)] for _ in range(copies)]
        # What the result holds before each contender's check, so that none passes on another's work.
        self._stale = backend.to_device(self._hosts[-1])

    def _views(self, contender: Contender, buffers: Sequence[Array]) -> list[CallersArray]:
        remaining = iter(buffers)
        return [contender.view(spec, next(remaining)) if isinstance(spec, ArraySpec) else spec for spec in self._specs]

    def checked_timer(self, contender: Contender) -> timing.Timer | None:
        workload, backend = self._workload, self._backend
        function = contender.function(workload)
        if function is None:
            return None
        views = [self._views(contender, buffers) for buffers in self._buffers]
        calls = [functools.partial(function, *arguments, out=out) for *arguments, out in views]
        backend.copy_bytes(self._buffers[0][-1], self._stale)
        backend.synchronize()
        result = calls[0]()
        backend.synchronize()
        on_host = self._views(Contender(get_backend("cpu")), self._hosts)[:-1]
        workload.check(workload.spelled, on_host, contender.to_host(result, workload.result))
        if workload.times_call_overhead:
            # Call overhead is the host's time, allocation included, so it is not timed as a graph.
            allocating = functools.partial(function, *views[0][:-1], out=None)
            return functools.partial(wall_seconds, allocating, backend, _OVERHEAD_CALLS)
        return backend.timer([contender.on_current_stream(call) for call in calls], workload.is_capturable)

    def copy_timer(self) -> timing.Timer:
        """A copy of half the bytes moves as many as the workload."""
        backend = self._backend
        pattern, size = self._hosts[-1][: 1 << 20], self._workload.bytes_moved // 2
        pairs = [(repeated(pattern, size, backend), repeated(pattern, size, backend)) for _ in self._buffers]
        return backend.timer([functools.partial(backend.copy_bytes, *pair) for pair in pairs])
