"""``cuops tune``: search every workload's kernel, saving each result as it comes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from cuops.autotune import cache, files
from cuops.backends import Backend, Device
from cuops.bench.report import duration
from cuops.bench.workload import Workload
from cuops.commands import output
from cuops.kernels import Kernel, TuningKey
from cuops.ops import forget_plans

if TYPE_CHECKING:
    from cuops.autotune.search import SearchResult

DEFAULT_BUDGET = 600.0
# Each workload is tuned at these sizes as well, since smaller arrays want less work in a thread.
_SMALLER_BYTES = (3 << 22, 3 << 19)
# With less, a search tries too little. A short budget tunes fewer kernels instead.
_LEAST_SECONDS = 3.0
# The bytes a second at which setting up and checking one kernel surely gets through its buffers.
_SET_UP_RATE = {"cpu": 1e8, "cuda": 5e8}


def kernels_to_tune(workloads: Sequence[Workload], device: Device) -> dict[TuningKey, Kernel]:
    """One kernel for each key, those that matter most first: the largest sizes of every kind."""
    timed = [workload for workload in workloads if not workload.times_call_overhead]
    # Past a few times the cache, a CPU behaves the same at any size, and only takes longer.
    largest = 8 * device.cache_bytes if device.kind == "cpu" else None
    sized = [workload.at_most(largest) for workload in sorted(timed, key=lambda workload: not workload.is_large)]
    sized += [workload.at_most(size) for size in _SMALLER_BYTES for workload in timed]
    kernels: dict[TuningKey, Kernel] = {}
    for kernel in (kernel for workload in sized for kernel in workload.kernels()):
        kernels.setdefault(kernel.tuning_key(device), kernel)
    return kernels


def run(
    backend: Backend,
    workloads: Sequence[Workload],
    *,
    budget: float,
    path: Path | None,
    again: bool,
    trials: int | None,
) -> int:
    deadline = time.monotonic() + budget
    from cuops.autotune.search import MAX_CANDIDATES, search

    device = backend.device
    path = path or cache.user_file(device)
    output.check_writable(path)
    known = files.read_for(path, device)
    kernels = kernels_to_tune(workloads, device)
    pending = [
        (key, kernel)
        for key, kernel in kernels.items()
        if again or key not in known or not kernel.is_legal(known[key].config, device)
    ]
    results: dict[TuningKey, SearchResult] = {}
    try:
        for done, (key, kernel) in enumerate(output.tracked([(str(pair[0]), pair) for pair in pending], "tuning")):
            left = deadline - time.monotonic()
            if results and left < _LEAST_SECONDS / 2:
                break
            set_up = kernel.bytes_moved / _SET_UP_RATE[device.kind]
            if set_up > max(left, _LEAST_SECONDS / 2):
                continue
            seconds = min(max(left / (len(pending) - done), _LEAST_SECONDS + set_up), left)
            result = search(kernel, backend, seconds=seconds, candidates=trials or MAX_CANDIDATES)
            files.merge(path, device, {key: result.entry})
            results[key] = result
            backend.release_memory()
    finally:
        forget_plans()
        if results:
            output.show(_gains(device, results))
        print(f"{len(results)} tuned now and {len(kernels) - len(pending)} before, of {len(kernels)}, in {path}")
        if len(results) < len(pending):
            print("Run the same command again to go on.")
    return 0


def _gains(device: Device, results: dict[TuningKey, "SearchResult"]) -> Table:
    table = Table(
        "kernel", "tried", "rule", "tuned", "gain", "config", title=device.name, box=box.SIMPLE_HEAD, pad_edge=False
    )
    for key, result in results.items():
        entry = result.entry
        config = ", ".join(f"{knob}={value}" for knob, value in entry.config.items())
        times = (duration(entry.default_seconds), duration(entry.seconds))
        gain = "rule kept" if entry.config == result.default else f"{entry.default_seconds / entry.seconds:.2f}x"
        table.add_row(str(key), str(result.candidates), *times, gain, config)
    return table
