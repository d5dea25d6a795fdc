"""How the time and the memory of an epoch grow from Gowalla's size to ten times that, on generated data.

The memory is the most that NumPy holds at once, from the start of training, so this runs on the CPU.
"""

import itertools
import statistics
import sys
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cuops import recsys
from cuops.bench import datasets

FACTOR = 10
# By model: the epochs to time, after the first. One of LightGCN's takes minutes, and so is also its first.
EPOCHS = {"ALS": 5, "BPR": 3, "LightGCN": 0}


def cost_of(name: str, users: int) -> tuple[float, int]:
    train, ends = recsys.Interactions(datasets.like_gowalla(users)), [time.perf_counter()]
    tracemalloc.start()
    model = getattr(recsys, name)(iterations=EPOCHS[name] + 1)
    model.fit(train, progress=False, callback=lambda epoch, loss: ends.append(time.perf_counter()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds = [end - start for start, end in itertools.pairwise(ends)]
    return statistics.median(seconds[1:] or seconds), peak


def main(names: list[str]) -> None:
    for name in names or EPOCHS:
        (seconds, peak), (later, higher) = (cost_of(name, datasets.GOWALLA_SHAPE[0] * own) for own in (1, FACTOR))
        print(
            f"{name}: {seconds:.2f} s to {later:.2f} s ({later / seconds:.1f}x), "
            f"{peak / 1e6:.0f} MB to {higher / 1e6:.0f} MB ({higher / peak:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
