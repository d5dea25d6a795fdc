"""`tuning`: searching the schedules and the kernels that a block of the user's program runs."""

import contextlib
import dataclasses
import math
import numbers
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuops.autotune import cache, files
from cuops.autotune.campaign import MAX_CANDIDATES, Job, run_jobs
from cuops.autotune.report import TuningReport
from cuops.autotune.timing import rounded
from cuops.backends import Backend
from cuops.kernels import Kernel, TuningKey
from cuops.runtime.calls import forget_plans
from cuops.runtime.graph_testbed import RecordedGraph
from cuops.runtime.recording import RECORDINGS, Launches
from cuops.runtime.samples import sampled
from cuops.runtime.schedules import Schedules

# A launch takes about as long as moving this much, on either device.
_LAUNCH_BYTES = 1 << 16
# Schedules gain more than configs do, so they may take this much of the budget. What they leave goes to the kernels.
_SCHEDULES_SHARE = 0.6
# A graph with less of the program's work than this cannot repay a search.
_LEAST_SHARE = 0.002

# There is a list for each tuning block that is under way, by its identity.
GRAPH_RECORDINGS: dict[int, list[RecordedGraph]] = {}


@contextlib.contextmanager
def tuning(
    budget: float = 60, *, output: str | os.PathLike[str] | None = None, again: bool = False
) -> Iterator[TuningReport]:
    """Tune every kernel that the block's cuops calls launch, in any thread, for its own shapes.

    The block runs once, as it would otherwise. When it ends without an exception, each piece of a `jit` or `fuse`
    program is timed in the ways that it can be run, and then the kernels are searched. All that is done on scratch
    buffers, the costliest first, for about `budget` seconds. Results go to the user's tuning file, from which later
    calls take their choices, or to the file `output`. Unless `again`, what the file already has for these shapes is
    skipped. The report is filled in by then, and prints each piece and kernel with its gain.
    """
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"tuning: budget must be a number of seconds, not {budget!r}")
    if not 0 < budget <= math.inf:
        raise ValueError(f"tuning: budget must be a positive number of seconds, not {budget}")
    path, report = checked_output(output), TuningReport()
    with recorded_graphs() as graphs, recorded() as launches:
        yield report
    tune_launched(launches, graphs, report, budget=float(budget), path=path, again=again)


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


@contextlib.contextmanager
def recorded_graphs() -> Iterator[list[RecordedGraph]]:
    graphs: list[RecordedGraph] = []
    GRAPH_RECORDINGS[id(graphs)] = graphs
    try:
        yield graphs
    finally:
        del GRAPH_RECORDINGS[id(graphs)]


def recorded_graph(schedules: Schedules, arguments: Sequence[object]) -> RecordedGraph | None:
    """In a tuning block, note a graph that is about to run. Its caller counts the runs in what is returned."""
    recordings, backend = list(GRAPH_RECORDINGS.values()), schedules.backend
    # Taking samples would break a capture.
    if not recordings or backend.is_capturing():
        return None
    # Of the graphs with one key, only the first is timed.
    is_new = any(all(_group(other) != (schedules.key, backend) for other in graphs) for graphs in recordings)
    with backend.activate():
        graph = RecordedGraph(schedules, [sampled(argument, backend) for argument in arguments] if is_new else ())
    for graphs in recordings:
        graphs.append(graph)
    return graph


def tune_launched(
    launches: Launches,
    graphs: Sequence[RecordedGraph],
    report: TuningReport,
    *,
    budget: float,
    path: Path | None,
    again: bool,
    candidates: int = MAX_CANDIDATES,
) -> None:
    """The graphs come first, as their schedules decide which kernels there are."""
    start, backends = time.monotonic(), [*(backend for _, backend in launches), *(g.schedules.backend for g in graphs)]
    if any(backend.is_capturing() for backend in set(backends)):
        raise RuntimeError("tuning: the block ends during graph capture, which a search would break")
    report.schedules, report.jobs = (schedules := _graph_jobs(graphs, launches)), _costliest_first(launches)
    # A file holds one device's entries.
    owner = path and files.read(path)
    device_name = owner.device_name if owner else next((j.backend.device.name for j in report.jobs or schedules), "")

    def save(job: Job[Kernel | RecordedGraph], entry: files.Entry) -> None:
        if isinstance(job.kernel, RecordedGraph) and (samples := job.kernel.library_seconds):
            entry = dataclasses.replace(entry, library_seconds=rounded(statistics.median(samples)))
        if path:
            files.merge(path, job.backend.device, {job.key: entry})
        else:
            cache.save(job.backend.device, job.key, entry)

    def run(jobs: Sequence[Job[Kernel | RecordedGraph]], seconds: float) -> None:
        for job in jobs:
            device = job.backend.device
            known = (owner.entries if owner else {}).get(job.key) if path else cache.saved_entry(device, job.key)
            if path and device.name != device_name:
                job.note = f"not tuned, as {path} is for {device_name}"
            elif known and not again and known.shape == job.kernel.shape and _fits_all(known, job):
                job.entry, job.note = known, "before"
        run_jobs([job for job in jobs if job.is_waiting], start + seconds, save, candidates=candidates)

    try:
        run(schedules, _SCHEDULES_SHARE * budget)
        for job in schedules:
            _count_the_winner(job, [graph for graph in graphs if _group(graph) == (job.key, job.backend)], launches)
        report.jobs = _costliest_first(launches)
        run(report.jobs, budget)
    finally:
        forget_plans()


def _fits_all(entry: files.Entry, job: Job[Kernel | RecordedGraph]) -> bool:
    if isinstance(job.kernel, RecordedGraph):
        return bool(job.kernel.schedules.config_from(entry))
    return all(cache.config_from(entry, kernel, job.backend.device) for kernel in (job.kernel, *job.others))


def _group(graph: RecordedGraph) -> tuple[TuningKey, Backend]:
    return graph.schedules.key, graph.schedules.backend


def _graph_jobs(graphs: Sequence[RecordedGraph], launches: Launches) -> list[Job[RecordedGraph]]:
    """One job for each key that matters, the costliest first."""
    jobs: dict[tuple[TuningKey, Backend], Job[RecordedGraph]] = {}
    for graph in graphs:
        key, backend = _group(graph)
        job = jobs.setdefault((key, backend), Job(key, graph, backend, weight=0))
        # A graph that the library ran may be too large for any kernel.
        with contextlib.suppress(ValueError):
            job.weight += graph.runs * (job.kernel.bytes_moved + _LAUNCH_BYTES)
    total = max(sum(job.weight for job in jobs.values()), sum(_costs(launches).values()))
    return sorted((job for job in jobs.values() if job.weight > _LEAST_SHARE * total), key=lambda job: -job.weight)


def _count_the_winner(job: Job[RecordedGraph], graphs: Sequence[RecordedGraph], launches: Launches) -> None:
    """Put the kernels of the winning schedule in the place of those that the block launched."""
    winner = job.entry and job.kernel.schedules.config_from(job.entry)
    if winner and winner != job.kernel.schedules.chosen:
        for graph in graphs:
            for kernel in graph.schedules.built_kernels:
                del launches[kernel, job.backend]
        for kernel in job.kernel.kernels(winner):
            launches[kernel, job.backend] += sum(graph.runs for graph in graphs)


def _costs(launches: Launches) -> Launches:
    return Counter({used: count * (used[0].bytes_moved + _LAUNCH_BYTES) for used, count in list(launches.items())})


def _costliest_first(launches: Launches) -> list[Job[Kernel]]:
    """One job for each key, which searches the costliest of its kernels."""
    jobs: dict[tuple[TuningKey, Backend], Job[Kernel]] = {}
    for (kernel, backend), cost in _costs(launches).most_common():
        key = kernel.search_key(backend.device)
        job = jobs.setdefault((key, backend), Job(key, kernel, backend, weight=0))
        job.others += [kernel] if kernel is not job.kernel else []
        job.weight += cost
    return sorted(jobs.values(), key=lambda job: -job.weight)
