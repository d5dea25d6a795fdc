"""Searching several kernels or graphs within one budget, and saving each result as it comes."""

import importlib
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from cuops.autotune.candidates import Candidates
from cuops.autotune.files import Entry, TuningWarning
from cuops.autotune.timing import Timer
from cuops.backends import Backend, CompileError, Launch
from cuops.kernels import Config, Kernel, TuningKey
from cuops.layout import Shape

MAX_CANDIDATES = 40
# With less, a search tries too little. A short budget tunes fewer kernels instead.
_LEAST_SECONDS = 1.0
# The bytes a second at which setting up and checking one kernel surely gets through its buffers.
_SET_UP_RATE = {"cpu": 2e8, "cuda": 1e10}
_NOT_REACHED = "not reached within the budget"


class UntunableError(RuntimeError):
    """The configs cannot be judged."""


class Trials(Protocol):
    """What a search needs of a testbed."""

    @property
    def candidates(self) -> Candidates: ...

    def launches(self, config: Config) -> Sequence[Launch]: ...

    def is_right(self, config: Config) -> bool: ...

    def timer(self, config: Config) -> Timer: ...


class Graph(Protocol):
    """A part of a program, whose configs are the ways to cut it into kernels."""

    @property
    def shape(self) -> Shape: ...

    @property
    def bytes_moved(self) -> int: ...

    def testbed(self) -> Trials: ...


_Subject = TypeVar("_Subject", bound=Kernel | Graph, covariant=True)


@dataclass
class Job(Generic[_Subject]):
    """One key to find an entry for."""

    key: TuningKey
    kernel: _Subject  # or the graph
    backend: Backend
    # Kernels of other shapes with the same key, which the entry must fit too.
    others: list[Kernel] = field(default_factory=list)
    # What became of it: an entry, from so many configs; or why it has none.
    entry: Entry | None = None
    tried: int = 0
    note: str = _NOT_REACHED
    # What it costs the program, beside the other jobs.
    weight: float = 1

    @property
    def is_waiting(self) -> bool:
        return self.note == _NOT_REACHED


def run_jobs(
    jobs: Sequence[Job[_Subject]],
    deadline: float,
    save: Callable[[Job[_Subject], Entry], None],
    *,
    candidates: int = MAX_CANDIDATES,
    tracked: Callable[[Sequence[Job[_Subject]]], Iterable[Job[_Subject]]] = iter,
) -> None:
    """Run the jobs in order. By their weights, they share the time left until `deadline`, on the monotonic clock."""
    if not jobs:
        return
    # It imports Optuna, which keeps the errors of its optional imports, and with them the frames and arrays of callers.
    with ThreadPoolExecutor(1) as with_no_callers:
        search = with_no_callers.submit(importlib.import_module, "cuops.autotune.search").result().search

    has_begun = False
    for done, job in enumerate(tracked(jobs)):
        left = deadline - time.monotonic()
        if has_begun and left < _LEAST_SECONDS / 2:
            break
        set_up = job.kernel.bytes_moved / _SET_UP_RATE[job.backend.device.kind]
        if has_begun and set_up > left:
            continue
        has_begun = True
        share = job.weight / sum(later.weight for later in jobs[done:])
        seconds = min(max(left * share, _LEAST_SECONDS + set_up), max(left, _LEAST_SECONDS / 2))
        try:
            result = search(job.kernel, job.backend, seconds=seconds, candidates=candidates, others=job.others)
        except (MemoryError, CompileError, UntunableError) as error:
            job.note = "no memory for its scratch buffers" if isinstance(error, MemoryError) else str(error)
            warnings.warn(f"{job.kernel!r} stays untuned: {job.note}", TuningWarning, stacklevel=2)
        else:
            save(job, result.entry)
            job.entry, job.tried, job.note = result.entry, result.candidates, ""
        job.backend.release_memory()
