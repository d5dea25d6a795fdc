"""How the time and the memory of training grow from Gowalla's size to ten times that, on the CPU.

The data is generated. Ten "copies" of it multiply only the work. In a "mixed" matrix of that size any user
may have any item, so the rows that a step gathers also outgrow the processor's cache. Times are the CPU's, summed
over the threads.
"""

import argparse
import functools
import importlib
import statistics
import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy.sparse

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cuops import recsys
from cuops.autotune import timing
from cuops.bench import datasets
from cuops.recsys.model import Model

FACTOR = 10
# Some work, and how many times an epoch does it.
Work: TypeAlias = tuple[Callable[[], object], float]


def epoch(model: Model, train: recsys.Interactions) -> Work:
    return functools.partial(next, model.epochs(train)), 1


def batch_of_lightgcn(train: recsys.Interactions) -> Work:
    """All batches do the same work, and a whole epoch would take minutes."""
    training = recsys.LightGCN().training(train)
    return functools.partial(training.step, training.batch), training.triples.pairs / training.batch


def from_pairs(spell: Callable[[int], object], train: recsys.Interactions) -> Work:
    """The events are in random order, as in a log."""
    order, pandas = np.random.default_rng(0).permutation(train.nnz), importlib.import_module("pandas")
    # Tracing the memory of each new string would take minutes, and the log is not ours.
    tracemalloc.stop()
    users, items = (pandas.Series([*map(spell, ids[order].tolist())]) for ids in train.host.nonzero())
    tracemalloc.start()
    return lambda: recsys.Interactions.from_pairs(users, items), 1


TASKS: dict[str, Callable[[recsys.Interactions], Work]] = {
    "ALS": functools.partial(epoch, recsys.ALS()),
    "BPR": functools.partial(epoch, recsys.BPR()),
    "racing-BPR": functools.partial(epoch, recsys.BPR(deterministic=False)),
    "LightGCN": batch_of_lightgcn,
    "integer-ids": functools.partial(from_pairs, int),
    "string-ids": functools.partial(from_pairs, str),
}


def started(task: str, train: recsys.Interactions) -> tuple[timing.Timer, int]:
    """A timer of further epochs, and the most memory that the first held, with its plans."""
    tracemalloc.start()
    work, repeats = TASKS[task](train)
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return lambda: repeats * timeit.timeit(work, timer=time.process_time, number=1), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", type=int, default=5)
    chosen = parser.parse_args()
    base = datasets.like_gowalla(datasets.GOWALLA_SHAPE[0]).host
    matrices = {
        "base": base,
        "copies": scipy.sparse.block_diag([base] * FACTOR),
        "mixed": datasets.like_gowalla(FACTOR * base.shape[0]).host,
    }
    for name in chosen.models:
        timers, peaks = zip(*(started(name, recsys.Interactions(matrix)) for matrix in matrices.values()), strict=True)
        samples = timing.in_turns(timers, chosen.rounds)
        times = [statistics.median(rounds) for rounds in samples]
        for kind, timings, seconds, peak in zip(matrices, samples, times, peaks, strict=True):
            cost = f"{seconds:.2f} s ({min(timings):.2f} to {max(timings):.2f}) and {peak / 1e6:.0f} MB"
            growth = f"{seconds / times[0]:.1f} times the time, and {peak / peaks[0]:.1f} times the memory"
            print(f"{name}, {kind}: {cost}; {growth}", flush=True)


if __name__ == "__main__":
    main()
