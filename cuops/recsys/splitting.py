"""The times of a log's events, and which pairs a split holds out."""

import datetime

import numpy as np

from cuops.backends import HostArray, SparseMatrix
from cuops.recsys.ids import Column, as_ids, numbered

SPLITS = ("random", "time", "last")


def comparable_times(times: Column) -> HostArray:
    """Numbers in the same order as the times."""
    # As an array, a column with a time zone would be Python objects.
    is_zoned_column = hasattr(getattr(times, "dtype", None), "tz")
    times = as_ids(np.asarray(times, f"M8[{times.dtype.unit}]") if is_zoned_column else times)
    if times.ndim != 1:
        raise ValueError(f"times must be one column, but has shape {times.shape}")
    for position in np.flatnonzero([time is None for time in times] if times.dtype == object else times != times)[:1]:
        raise ValueError(f"times has no value at position {position}; drop or fill such rows first")
    if times.dtype.kind in "iufMm":
        return np.asarray(times.view(np.int64) if times.dtype.kind in "Mm" else times)
    if all(isinstance(time, int | float | np.number) for time in times):
        return comparable_times(times.astype(np.float64))
    if all(isinstance(time, datetime.date | np.datetime64) for time in times):
        return numbered(times, "times")[1]
    raise TypeError(
        f"times must be numbers or dates, not such as {times[:1].tolist()[0]!r}; "
        "text does not sort by time, so convert it with pandas.to_datetime"
    )


def latest_of_entries(matrix: SparseMatrix, rows: HostArray, columns: HostArray, times: HostArray) -> HostArray:
    """For each entry of a sorted CSR matrix, the latest time of its events."""
    keys = rows * matrix.shape[1] + columns
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    latest: HostArray = np.maximum.reduceat(times[order], firsts) if times.size else times
    if firsts.size == matrix.nnz:
        return latest
    # Some pairs' values summed to 0.
    entries = matrix.tocoo()
    remaining = entries.row.astype(np.int64) * matrix.shape[1] + entries.col
    return np.asarray(latest[keys[order[firsts]].searchsorted(remaining)])


def highest_share(keys: HostArray, groups: HostArray, fraction: float) -> HostArray:
    """Flags that share of each group's entries, rounded down. `groups` rises, and a tie goes to the later entry."""
    counts = np.bincount(groups)
    # 0.29 * 100 is just under 29.
    first_held_out = np.cumsum(counts) - np.floor(counts * fraction * (1 + 1e-12))
    is_held_out = np.empty(keys.size, bool)
    is_held_out[np.lexsort((keys, groups))] = np.arange(keys.size) >= first_held_out[groups]
    return is_held_out
