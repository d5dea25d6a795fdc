"""How the time and the memory of training grow from Gowalla's size to ten times that, on the CPU.

The data is generated. Ten "copies" of it multiply only the work. In a "mixed" matrix of that size any user
may have any item, so the rows that a step gathers also outgrow the processor's cache.
"""

import statistics
import sys
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy.sparse

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cuops import recsys
from cuops.autotune import timing
from cuops.bench import datasets

FACTOR = 10
Task: TypeAlias = Callable[[recsys.Interactions], Iterator[object]]


def propagations(train: recsys.Interactions) -> Iterator[object]:
    """An epoch of LightGCN is about 800 of these at either size, which would take many minutes at the larger."""
    users, items = (np.ones((count, 64), np.float32) for count in train.shape)
    while True:
        yield recsys.lightgcn_embed(train, users, items)


def started(task: Task, train: recsys.Interactions) -> tuple[timing.Timer, int]:
    """A timer of further steps, and the most memory that the first two held, with their plans."""
    tracemalloc.start()
    steps = task(train)
    next(steps), next(steps)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return lambda: timeit.timeit(lambda: next(steps), number=1), peak


def main() -> None:
    base = datasets.like_gowalla(datasets.GOWALLA_SHAPE[0]).host
    matrices = {
        "base": base,
        "copies": scipy.sparse.block_diag([base] * FACTOR),
        "mixed": datasets.like_gowalla(FACTOR * base.shape[0]).host,
    }
    tasks: dict[str, Task] = {"ALS": recsys.ALS().epochs, "BPR": recsys.BPR().epochs, "lightgcn_embed": propagations}
    for name, task in tasks.items():
        timers, peaks = zip(*(started(task, recsys.Interactions(own)) for own in matrices.values()), strict=True)
        times = [statistics.median(samples) for samples in timing.in_turns(timers, rounds=5)]
        for kind, seconds, peak in zip(matrices, times, peaks, strict=True):
            growth = f"{seconds / times[0]:.1f} times the time, and {peak / peaks[0]:.1f} times the memory"
            print(f"{name}, {kind}: {seconds:.2f} s and {peak / 1e6:.0f} MB; {growth}", flush=True)


if __name__ == "__main__":
    main()
