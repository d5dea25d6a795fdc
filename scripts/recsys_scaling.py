"""How the time and the memory of an epoch grow from Gowalla's size to ten times that, on generated data.

The memory is the most that NumPy holds at once, from the start of training, so this runs on the CPU.
"""

import statistics
import sys
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cuops import recsys
from cuops.bench import datasets

FACTOR = 10


def propagations(train: recsys.Interactions) -> Iterator[object]:
    """An epoch of LightGCN is about 800 of these at either size, which would take half an hour at the larger."""
    users, items = (np.ones((count, 64), np.float32) for count in train.shape)
    while True:
        yield recsys.lightgcn_embed(train, users, items)


def cost_of(steps_of: Callable[[recsys.Interactions], Iterator[object]], users: int) -> tuple[float, int]:
    train = recsys.Interactions(datasets.like_gowalla(users))
    tracemalloc.start()
    steps = steps_of(train)
    # The first also compiles and plans.
    seconds = timeit.repeat(lambda: next(steps), number=1, repeat=6)[1:]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return statistics.median(seconds), peak


def main() -> None:
    tasks: dict[str, Callable[[recsys.Interactions], Iterator[object]]] = {
        "ALS epoch": recsys.ALS().epochs,
        "BPR epoch": recsys.BPR().epochs,
        "lightgcn_embed": propagations,
    }
    for name, steps_of in tasks.items():
        small, large = (cost_of(steps_of, datasets.GOWALLA_SHAPE[0] * own) for own in (1, FACTOR))
        print(
            f"{name}: {small[0]:.2f} s to {large[0]:.2f} s ({large[0] / small[0]:.1f}x), "
            f"{small[1] / 1e6:.0f} MB to {large[1] / 1e6:.0f} MB ({large[1] / small[1]:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
