"""Top-k and sorting of short rows, in one launch (cuda_src/kernels/short_rows.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuops.backends import Array, Backend, Device, Launch
from cuops.dtypes import C_NAMES, INT64, DType
from cuops.integers import ceil_divide, next_power_of_two, powers_of_two
from cuops.kernels.base import Config, ConfigSpace, Scratch, TuningKey
from cuops.kernels.indexing import divisor
from cuops.kernels.library_sort import LibrarySort, SortingKernel, moves_to_hand_over
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD
from cuops.kernels.rows import SECTOR_BYTES, length_class
from cuops.kernels.select import Order
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import UNUSED, View, agree_but_for_rounding

# A warp holds a run. Keys take up to half of a thread's 255 registers, and a selection holds two runs.
_KEY_BYTES_PER_THREAD, _WARP = 384, 32
# In longer rows, a selection that dismisses most keys with one comparison repays what it costs each row. It does so
# sooner for a large k, whose runs are costly to sort.
_LONGEST_SELECTED, _FEW_SELECTED, _LONGEST_FOR_MANY = 4095, 32, 1536
# A radix sort takes fewer instructions for longer rows, or for those twice as long if it needs 8 passes.
_LONGEST_SORTED = 256
# A CPU takes neighbouring rows as the lanes of its SIMD.
_FEWEST_ROWS = 8
# With fewer threads to a row, a warp's load would touch more than eight lines of the cache.
_LEAST_GROUP = 4
# Merging the runs of a row's threads is repaid once each has sorted this many.
_RUNS_PER_THREAD = 4
# No CPU has more vector registers. A run of keys that does not stay in them is sorted sooner by NumPy.
_CPU_REGISTERS = 32


def _key_bytes(dtype: DType) -> int:
    return {4: 8, 8: 12}.get(dtype.itemsize, 4)


def _most_items(dtype: DType, k: int, length: int) -> int:
    runs = 1 if length <= next_power_of_two(k) else 2
    return min(1 << (_KEY_BYTES_PER_THREAD // (runs * _key_bytes(dtype))).bit_length() - 1, 32)


def are_short(rows: View, k: int) -> bool:
    count, length = rows.shape
    if k == length:
        longest = _LONGEST_SORTED * (2 if rows.itemsize == 8 else 1)
    else:
        longest = _LONGEST_SELECTED if k <= _FEW_SELECTED else _LONGEST_FOR_MANY
    return count >= _FEWEST_ROWS and length <= longest and k <= _WARP * _most_items(rows.dtype, k, length)


@dataclass(frozen=True)
class ShortRowsProblem:
    """Its values and positions are written densely."""

    x: View  # rows by length, with contiguous rows
    k: int
    order: Order
    values: DType | None
    gives_positions: bool = True
    is_softmax: bool = False


class _Shares(NamedTuple):
    group: int  # threads for a row
    items: int  # keys of a run in each
    loads: int  # elements that each loads at once


class ShortRowsKernel(SortingKernel):
    """A thread takes `line_width` rows at once, and up to `unroll` elements of each."""

    def __init__(self, problem: ShortRowsProblem) -> None:
        self.problem, self._run = problem, next_power_of_two(problem.k)
        self.shape = self._rows, self._length = problem.x.shape
        self.bytes_moved = problem.x.nbytes + sum(view.nbytes for view in self._outputs() if view)
        given = problem.values is not None, INT64 if problem.gives_positions else None
        self._library = LibrarySort(problem.x, problem.k, problem.order == "Largest", *given)

    def tuning_key(self, device: Device) -> TuningKey:
        layout = f"{length_class(self._length)}_k{self._run}"
        return self.key("short_rows", "heavy", str(self.problem.x.itemsize), layout)

    def config_space(self, device: Device) -> ConfigSpace:
        if device.kind == "cpu":
            return {"block_size": (1,), "line_width": powers_of_two(4, 32), "library": (0, 1)}
        return {"block_size": powers_of_two(64, 256), "line_width": powers_of_two(1, 8), "unroll": powers_of_two(4, 32)}

    def fits(self, config: Config, device: Device) -> bool:
        if device.kind == "cpu":
            return not config.get("library") or (self._library.is_offered(device) and not self.problem.is_softmax)
        shares, width = self._shares(config), config["line_width"]
        return (
            shares.group <= device.warp_size
            and width * shares.items <= _most_items(self.problem.x.dtype, self.problem.k, self._length)
            and (width == 1 or width * shares.loads <= 32)
            and self._grid(config).fits(device)
        )

    def default_config(self, device: Device) -> Config:
        itemsize = self.problem.x.itemsize
        if device.kind == "cpu":
            library = self.fits({"library": 1}, device) and self._is_numpy_faster(device)
            return {"block_size": 1, "line_width": 16 if itemsize <= 2 else 8, "library": int(library)}
        unroll = min(BYTES_IN_FLIGHT_PER_THREAD // itemsize, 32)
        config: Config = {"block_size": 128, "line_width": 1, "unroll": max(unroll, self._run // device.warp_size)}
        config["line_width"] = min(max(unroll // self._shares(config).loads, 1), 8)
        while config["line_width"] > 1 and not self.fits(config, device):
            config["line_width"] //= 2
        return config

    def _own_launches(self, config: Config, device: Device) -> Sequence[Launch]:
        problem, x, (group, items, loads) = self.problem, self.problem.x, self._shares(config)
        record = Record(True, *map(bool, self._outputs()))
        record.fields(8, stride=x.stride(0), rows=self._rows)
        record.fields(4, length=self._length)
        record.constants("k", 4, divisor(problem.k, 32))
        arguments = (
            *(x.by_element(0, device), f"Order::{problem.order}"),
            *("void" if problem.values is None else C_NAMES[problem.values], problem.gives_positions),
            *(problem.is_softmax, self._length <= group * loads, self._run, items, group),
            *(config["block_size"], config["line_width"], loads),
        )
        grid, effort = self._grid(config), 16 * x.size * self._run.bit_length()
        return [record.instantiate("ShortRows", arguments, grid, headers=["kernels/short_rows.cuh"], effort=effort)]

    def sample_values(self, rng: np.random.Generator) -> list[Scratch | bytes]:
        return [self.problem.x.input(rng), *(view.output() if view else UNUSED for view in self._outputs())]

    def outputs_agree(self, expected: Array, actual: Array, backend: Backend) -> bool:
        values = self._outputs()[0]
        if self.problem.is_softmax and values and expected.size == values.nbytes:
            return agree_but_for_rounding(expected, actual, backend, values.dtype)
        return backend.same_bytes(expected, actual)

    def _is_numpy_faster(self, device: Device) -> bool:
        # For 64-bit values alone, the network's keys are twice as wide as NumPy's.
        is_wide_sort = self.problem.x.itemsize == 8 and not self.problem.gives_positions
        return self._run * (1 + is_wide_sort) >= _CPU_REGISTERS and self.problem.x.size > moves_to_hand_over(device)

    def _outputs(self) -> list[View | None]:
        wanted = (self.problem.values, INT64 if self.problem.gives_positions else None)
        return [None if dtype is None else View.dense(dtype, self._rows, self.problem.k) for dtype in wanted]

    def _shares(self, config: Config) -> _Shares:
        padded = next_power_of_two(self._length)
        if "unroll" not in config:
            # A line is read a while after its elements were stored one by one, or the core would wait for them.
            return _Shares(1, self._run, max(self._run, min(padded, 16)))
        unroll, dtype = config["unroll"], self.problem.x.dtype
        items = min(self._run, unroll, _most_items(dtype, self.problem.k, self._length))
        repaid = min(self._length // (_RUNS_PER_THREAD * max(items, 8)), _WARP)
        side_by_side = min(self._length * dtype.itemsize // SECTOR_BYTES, _LEAST_GROUP)
        group = max(self._run // items, 1 << max(repaid, side_by_side, 1).bit_length() - 1)
        loads = min(unroll, padded // group)
        return _Shares(group, min(items, loads), loads)

    def _grid(self, config: Config) -> Grid:
        block_size = config["block_size"]
        return Grid(ceil_divide(self._rows * self._shares(config).group, block_size * config["line_width"]), block_size)
