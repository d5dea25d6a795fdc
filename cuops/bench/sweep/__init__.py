"""Seeded everyday calls, which find the shapes at which a kernel falls far below its usual speed."""

import itertools
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from cuops.bench.sweep import maps, rows
from cuops.bench.sweep.draw import FLOATS, Draw
from cuops.bench.workload import Workload, check_names

_CALLS = {**maps.CALLS, **rows.CALLS}
_LEAST_BYTES = 1 << 12
# A call's largest array is past an H100's cache, and holds a million doubles or more on a CPU.
USUAL_BYTES = {"cuda": 1 << 26, "cpu": 10**7}


def sweep(
    count: int, size: int, seed: int = 0, ops: Sequence[str] | None = None, dtypes: Sequence[str] | None = None
) -> list[Workload]:
    """`count` calls whose largest arrays have about `size` bytes. A longer sweep begins with a shorter one."""
    if size < _LEAST_BYTES:
        raise ValueError(f"a sweep needs arrays of {_LEAST_BYTES} bytes or more, not {size}")
    check_names(ops, _CALLS, "the sweep has no op")
    check_names(dtypes, FLOATS, "the sweep has no dtype")
    floats = [FLOATS[name] for name in dtypes or FLOATS]
    turns = zip(range(count), itertools.cycle(ops or _CALLS))
    return [_CALLS[op](Draw(op, number, np.random.default_rng([seed, number]), size, floats)) for number, op in turns]


def summary(worst_first: Sequence[float]) -> dict[str, float]:
    """The worst tenth of the figures is that bad, or worse."""
    return {
        "median": statistics.median(worst_first),
        "worst tenth": worst_first[(len(worst_first) - 1) // 10],
        "worst": worst_first[0],
    }


def in_words(figures: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items())
