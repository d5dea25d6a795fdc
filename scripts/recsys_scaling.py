"""How the time and the memory of training grow from Gowalla's size to ten times that, on the CPU.

The data is generated. Ten "copies" of it multiply only the work. In a "mixed" matrix of that size any user
may have any item, so the rows that a step gathers also outgrow the processor's cache.
"""

import argparse
import statistics
import sys
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import scipy.sparse

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cuops import recsys
from cuops.autotune import timing
from cuops.bench import datasets
from cuops.recsys.model import Model

FACTOR = 10
# With the epochs that are timed at each size. One of LightGCN's takes minutes at the larger.
MODELS: dict[str, tuple[Callable[[], Model], int]] = {
    "ALS": (recsys.ALS, 9),
    "BPR": (recsys.BPR, 9),
    "LightGCN": (recsys.LightGCN, 3),
}


def started(model: Model, train: recsys.Interactions) -> tuple[timing.Timer, int]:
    """A timer of further epochs, and the most memory that the first held, with its plans."""
    tracemalloc.start()
    epochs = model.epochs(train)
    next(epochs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return lambda: timeit.timeit(lambda: next(epochs), number=1), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    names = parser.parse_args().models
    base = datasets.like_gowalla(datasets.GOWALLA_SHAPE[0]).host
    matrices = {
        "base": base,
        "copies": scipy.sparse.block_diag([base] * FACTOR),
        "mixed": datasets.like_gowalla(FACTOR * base.shape[0]).host,
    }
    for name in names:
        model, rounds = MODELS[name]
        timers, peaks = zip(
            *(started(model(), recsys.Interactions(matrix)) for matrix in matrices.values()), strict=True
        )
        samples = timing.in_turns(timers, rounds)
        times = [statistics.median(rounds) for rounds in samples]
        for kind, timings, seconds, peak in zip(matrices, samples, times, peaks, strict=True):
            cost = f"{seconds:.2f} s ({min(timings):.2f} to {max(timings):.2f}) and {peak / 1e6:.0f} MB"
            growth = f"{seconds / times[0]:.1f} times the time, and {peak / peaks[0]:.1f} times the memory"
            print(f"{name}, {kind}: {cost}; {growth}", flush=True)


if __name__ == "__main__":
    main()
