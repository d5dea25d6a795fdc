"""``cuops tune``: measure the device's rates, and search the benchmark's workloads or programs, or the user's."""

import collections
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cuops.autotune import cache, files
from cuops.autotune.campaign import Job, run_jobs
from cuops.autotune.rates import key_of
from cuops.autotune.report import TuningReport
from cuops.backends import Backend, Device
from cuops.backends.rates import Rates
from cuops.bench.programs.program import Inputs, WholeProgram
from cuops.bench.programs.timing import ARRAY_API
from cuops.bench.rates import measure_rates
from cuops.bench.workload import Workload
from cuops.commands import output, script
from cuops.commands.bench import runnable
from cuops.jit import jit
from cuops.kernels import Kernel, TuningKey
from cuops.runtime.calls import forget_plans
from cuops.runtime.tuning_block import checked_output, recorded, recorded_graphs, tune_launched
from cuops.version import __version__

DEFAULT_BUDGET = 600.0
# Each workload is tuned at these sizes as well, since smaller arrays want less work in a thread.
_SMALLER_BYTES = (3 << 22, 3 << 19)
_GO_ON = "Run the same command again to go on."


class Search(NamedTuple):
    budget: float  # in seconds
    path: Path | None  # of the tuning file, unless it is the user's
    again: bool  # whether what has an entry is tuned too
    candidates: int  # the most configs to try for a kernel


def kernels_to_tune(workloads: Sequence[Workload], device: Device) -> dict[TuningKey, Kernel]:
    """One kernel for each key, those that matter most first: the largest sizes, and one of each family in turn."""
    timed = [workload for workload in workloads if not workload.times_call_overhead]
    # Past a few times the cache, a CPU behaves the same at any size, and only takes longer.
    largest = 8 * device.cache_bytes if device.kind == "cpu" else None
    timed.sort(key=lambda workload: not workload.is_large)
    kernels: dict[TuningKey, Kernel] = {}
    for size in (largest, *_SMALLER_BYTES):
        of_size: dict[TuningKey, Kernel] = {}
        for kernel in (kernel for workload in timed for kernel in workload.at_most(size).kernels()):
            of_size.setdefault(kernel.tuning_key(device), kernel)
        turns: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        for _, key in sorted((next(turns[key.family]), key) for key in of_size):
            kernels.setdefault(key, of_size[key])
    return kernels


def save_rates(backend: Backend, most_bytes: int | None, search: Search) -> None:
    device, keys = backend.device, [key_of(name) for name in Rates._fields]
    files.check_writable(path := search.path or cache.user_file(device))
    # Rates that were measured on arrays cut down to some bytes have those as their shape, and do not stand for long.
    known, shape = files.read_for(path, device), (most_bytes,) if most_bytes else None
    if search.again or not all(key in known and known[key].shape in (None, shape) for key in keys):
        rates, software = measure_rates(backend, most_bytes), {"cuops": __version__, **backend.versions()}
        entries = {key: files.Entry({}, rate, rate, software, shape) for key, rate in zip(keys, rates, strict=True)}
        files.merge(path, device, entries)
        forget_plans()
        print("Seconds for each:", ", ".join(f"{name} {rate:g}" for name, rate in rates._asdict().items()))


def run(backend: Backend, workloads: Sequence[Workload], search: Search) -> int:
    deadline, device = time.monotonic() + search.budget, backend.device
    path = search.path or cache.user_file(device)
    files.check_writable(path)
    known = files.read_for(path, device)
    kernels = kernels_to_tune(workloads, device)
    pending = [
        Job(key, kernel, backend)
        for key, kernel in kernels.items()
        if search.again or key not in known or not cache.config_from(known[key], kernel, device)
    ]
    try:
        run_jobs(
            pending,
            deadline,
            lambda job, entry: files.merge(path, device, {job.key: entry}),
            candidates=search.candidates,
            tracked=lambda jobs: output.tracked(jobs, "tuning", lambda job: job.key),
        )
    finally:
        forget_plans()
        tuned = [job for job in pending if job.entry]
        if tuned:
            print(TuningReport(tuned))
        print(f"{len(tuned)} tuned now and {len(kernels) - len(pending)} before, of {len(kernels)}, in {path}")
        if any(job.is_waiting for job in pending):
            print(_GO_ON)
    return 0


def run_programs(backend: Backend, programs: Sequence[WholeProgram], most_bytes: int | None, search: Search) -> int:
    """Each program gets an equal share of the time that is left. With `most_bytes`, they run at their tests' sizes."""
    kind, path, again, candidates = backend.device.kind, checked_output(search.path), search.again, search.candidates
    # SciPy reads this when it is first imported.
    os.environ.update(dict.fromkeys(ARRAY_API if kind == "cuda" else (), "1"))
    save_rates(backend, most_bytes, search)
    deadline = time.monotonic() + search.budget
    waiting, is_unfinished = runnable(programs, kind)[0], False
    while waiting and time.monotonic() < deadline:
        program, report = waiting.pop(0), TuningReport()
        call = program.prepare(Inputs(backend.library), program.extents["test" if most_bytes else kind])
        with recorded_graphs() as graphs, recorded() as launches:
            jit(call.func)(*call.args, **call.keywords)
        share = (deadline - time.monotonic()) / (len(waiting) + 1)
        tune_launched(launches, graphs, report, budget=share, path=path, again=again, candidates=candidates)
        print(program.name, report, sep="\n", flush=True)
        is_unfinished |= any(job.is_waiting for job in report.schedules)
    if waiting or is_unfinished:
        print(_GO_ON)
    return 0


def run_script(command: Sequence[str], device: str | None, search: Search) -> int:
    budget, _, again, candidates = search
    path, report = checked_output(search.path), TuningReport()
    with recorded_graphs() as graphs, recorded() as launches:
        status = script.run(command)
    if status:
        print(f"cuops tune: the script ended with status {status}, so nothing was tuned", file=sys.stderr)
        return status
    for used in [used for used in launches if device not in (None, used[1].device.kind)]:
        del launches[used]
    graphs = [graph for graph in graphs if device in (None, graph.schedules.backend.device.kind)]
    try:
        tune_launched(launches, graphs, report, budget=budget, path=path, again=again, candidates=candidates)
    finally:
        print(report)
        if any(job.is_waiting for job in report) or any(job.is_waiting for job in report.schedules):
            print(_GO_ON)
    return 0
