"""`tuning`: searching the kernels that a block of the user's program launches."""

import contextlib
import math
import numbers
import os
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cuops.autotune import cache, files
from cuops.autotune.campaign import MAX_CANDIDATES, Job, run_jobs
from cuops.autotune.report import TuningReport
from cuops.backends import Backend
from cuops.kernels import TuningKey
from cuops.runtime.calls import forget_plans
from cuops.runtime.recording import RECORDINGS, Launches

# A launch takes about as long as moving this much, on either device.
_LAUNCH_BYTES = 1 << 16


@contextlib.contextmanager
def tuning(
    budget: float = 60, *, output: str | os.PathLike[str] | None = None, again: bool = False
) -> Iterator[TuningReport]:
    """Tune every kernel that the block's cuops calls launch, in any thread, for its own shapes.

    The block runs as it would otherwise. When it ends without an exception, its kernels are searched on scratch
    buffers, the costliest first, for about `budget` seconds in all. Results go to the user's tuning file, from
    which later calls take their configs, or to the file `output`. Unless `again`, a kernel that the file already
    has for these shapes is skipped. The report is filled in by then, and prints each kernel with its gain.
    """
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"tuning: budget must be a number of seconds, not {budget!r}")
    if not 0 < budget <= math.inf:
        raise ValueError(f"tuning: budget must be a positive number of seconds, not {budget}")
    path, report = checked_output(output), TuningReport()
    with recorded() as launches:
        yield report
    tune_launched(launches, report, budget=float(budget), path=path, again=again)


def checked_output(output: str | os.PathLike[str] | None) -> Path | None:
    """Refuse at once what would only fail when the program has run. That may change the working folder."""
    if output is None:
        return None
    path = Path(output).absolute()
    files.check_writable(path)
    files.read(path)
    return path


@contextlib.contextmanager
def recorded() -> Iterator[Launches]:
    launches: Launches = Counter()
    RECORDINGS[id(launches)] = launches
    try:
        # Calls are planned again, to count their launches, and afterwards again not to.
        forget_plans()
        yield launches
    finally:
        del RECORDINGS[id(launches)]
        forget_plans()


def tune_launched(
    launches: Launches,
    report: TuningReport,
    *,
    budget: float,
    path: Path | None,
    again: bool,
    candidates: int = MAX_CANDIDATES,
) -> None:
    deadline = time.monotonic() + budget
    report.jobs = _costliest_first(launches)
    if any(job.backend.is_capturing() for job in report):
        raise RuntimeError("tuning: the block ends during graph capture, which a search would break")
    # A file holds one device's entries.
    owner = path and files.read(path)
    device_name = owner.device_name if owner else next((job.backend.device.name for job in report), "")
    pending = []
    for job in report:
        device = job.backend.device
        known = (owner.entries if owner else {}).get(job.key) if path else cache.saved_entry(device, job.key)
        if path and device.name != device_name:
            job.note = f"not tuned, as {path} is for {device_name}"
        elif known and not again and known.shape == job.kernel.shape and _fits_all(known, job):
            job.entry, job.note = known, "before"
        else:
            pending.append(job)

    def save(job: Job, entry: files.Entry) -> None:
        if path:
            files.merge(path, job.backend.device, {job.key: entry})
        else:
            cache.save(job.backend.device, job.key, entry)

    try:
        run_jobs(pending, deadline, save, candidates=candidates)
    finally:
        forget_plans()


def _fits_all(entry: files.Entry, job: Job) -> bool:
    return all(cache.config_from(entry, kernel, job.backend.device) for kernel in (job.kernel, *job.others))


def _costliest_first(launches: Launches) -> list[Job]:
    """One job for each key, which searches the costliest of its kernels."""
    costs = Counter({used: count * (used[0].bytes_moved + _LAUNCH_BYTES) for used, count in list(launches.items())})
    jobs: dict[tuple[TuningKey, Backend], Job] = {}
    totals: Counter[tuple[TuningKey, Backend]] = Counter()
    for (kernel, backend), cost in costs.most_common():
        key = kernel.search_key(backend.device)
        if (key, backend) in jobs:
            jobs[key, backend].others.append(kernel)
        else:
            jobs[key, backend] = Job(key, kernel, backend)
        totals[key, backend] += cost
    return [jobs[group] for group, _ in totals.most_common()]
