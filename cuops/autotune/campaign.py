"""Searching several kernels within one budget, and saving each result as it comes."""

import importlib
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cuops.autotune.files import Entry, TuningWarning
from cuops.backends import Backend, CompileError
from cuops.kernels import Kernel, TuningKey

MAX_CANDIDATES = 40
# With less, a search tries too little. A short budget tunes fewer kernels instead.
_LEAST_SECONDS = 1.0
# The bytes a second at which setting up and checking one kernel surely gets through its buffers.
_SET_UP_RATE = {"cpu": 2e8, "cuda": 1e10}
_NOT_REACHED = "not reached within the budget"


class UntunableError(RuntimeError):
    """A kernel's configs cannot be judged."""


@dataclass
class Job:
    """One key to find an entry for."""

    key: TuningKey
    kernel: Kernel
    backend: Backend
    # Kernels of other shapes with the same key, which the entry must fit too.
    others: list[Kernel] = field(default_factory=list)
    # What became of it: an entry, from so many configs; or why it has none.
    entry: Entry | None = None
    tried: int = 0
    note: str = _NOT_REACHED

    @property
    def is_waiting(self) -> bool:
        return self.note == _NOT_REACHED


def run_jobs(
    jobs: Sequence[Job],
    deadline: float,
    save: Callable[[Job, Entry], None],
    *,
    candidates: int = MAX_CANDIDATES,
    tracked: Callable[[Sequence[Job]], Iterable[Job]] = iter,
) -> None:
    """Run the jobs in order. Each gets an equal share of the time left until `deadline`, on the monotonic clock."""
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
        seconds = min(max(left / (len(jobs) - done), _LEAST_SECONDS + set_up), max(left, _LEAST_SECONDS / 2))
        try:
            result = search(job.kernel, job.backend, seconds=seconds, candidates=candidates, others=job.others)
        except (MemoryError, CompileError, UntunableError) as error:
            job.note = "no memory for its scratch buffers" if isinstance(error, MemoryError) else str(error)
            warnings.warn(f"{job.kernel!r} stays untuned: {job.note}", TuningWarning, stacklevel=2)
        else:
            save(job, result.entry)
            job.entry, job.tried, job.note = result.entry, result.candidates, ""
        job.backend.release_memory()
