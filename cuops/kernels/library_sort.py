"""Sorting and selecting by the array library, between two small launches (cuda_src/kernels/library_sort.cuh)."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Backend, Device, Launch
from cuops.backends.rates import estimated_rates
from cuops.dtypes import C_NAMES, DType
from cuops.integers import ceil_divide
from cuops.kernels.base import Config, Kernel, LibraryCall
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE
from cuops.kernels.source import Grid, Record
from cuops.kernels.view import View

_VALUES = 1
# CuPy has a radix sort only for one row of these, and compares others one by one. A shorter row is all launches.
_CUPYS_RADIX_TYPES, _LEAST_GPU_LENGTH = "bBhHiIlLqQfd", 1 << 20
# A CPU's block takes rows of so many elements in all, which repays its call.
_BLOCK_ELEMENTS = 4096
# The work of a sort is counted in moves of single keys. Each touches a line of the cache, and so costs as much as one.
MOVE_BYTES = 64
# Handing over makes an array of the keys, slices it twice, partitions it and sorts it.
_LIBRARY_CALLS = 5


@functools.cache
def _narrowest_simd_key() -> int:
    """NumPy sorts 16-bit integers in SIMD only on some processors with AVX-512."""
    return 2 if "AVX512_ICL" in str(np.show_config("dicts").get("SIMD Extensions", {}).get("found")) else 4


def moves_to_hand_over(device: Device) -> float:
    """How many keys a CPU moves in the time of the library route's launches and calls."""
    rates = estimated_rates(device)
    return (2 * rates.launch + _LIBRARY_CALLS * rates.library_call) / (MOVE_BYTES * rates.cached_byte)


@dataclass(frozen=True)
class LibrarySort:
    """The route of a kernel whose slots are the rows, the first `k` values of each in order, and their positions."""

    rows: View
    k: int
    descending: bool
    gives_values: bool
    positions: DType | None
    # A selection has other slots, and takes its own keys in place of positions: two words, of the dtype `positions`.
    gives_pairs: bool = False
    positions_slot: int = 2
    workspace_slot: int = 3

    def is_offered(self, device: Device) -> bool:
        count, length = self.rows.shape
        if device.kind == "cpu":
            return length <= 2**32 and (self.k == length or self.positions is not None)
        is_plain = count == 1 and self.k == length and not self.descending and self.positions is None
        is_aligned = self.rows.phase % self.rows.itemsize == 0
        return is_plain and is_aligned and length >= _LEAST_GPU_LENGTH and self.rows.dtype.char in _CUPYS_RADIX_TYPES

    def is_faster_than(self, moves: float, threads: int, device: Device) -> bool:
        """Whether NumPy would beat a kernel that shares so many moves among `threads`. It gives each row one thread."""
        (count, length), key_bytes = self.rows.shape, self._key_dtype(device).itemsize
        # Quicksort passes over the keys once for each halving, and quickselect twice in all. They move whole vectors.
        partitioned = self.k * self.k.bit_length() + 2 * length * (self.k < length)
        vector_bytes = 64 if "avx512" in device.architecture else device.word_bytes
        # The two launches make the keys and unpack them a word at a time, and fetch values by position one by one.
        around = 2 * length * key_bytes / device.word_bytes + self.k * (
            self.gives_values and self.positions is not None
        )
        of_numpy = count * (partitioned * key_bytes / vector_bytes + around) / min(count, device.multiprocessors)
        return of_numpy + moves_to_hand_over(device) < moves / min(threads, device.multiprocessors)

    def workspace_bytes(self, device: Device) -> int:
        """It holds the keys if no result has room for them, and else a byte for each block."""
        if self._keys_slot(device) == self.workspace_slot:
            return self.rows.size * self._key_dtype(device).itemsize
        return ceil_divide(self.rows.shape[0], self._rows_in_block) * (device.kind == "cpu")

    def call(self, device: Device) -> LibraryCall:
        slot, dtype = self._keys_slot(device), self._key_dtype(device)

        def run(backend: Backend, values: Sequence[int | bytes]) -> None:
            address = values[slot]
            assert isinstance(address, int)
            backend.sort_rows(address, self.rows.shape, dtype, self.k)

        return LibraryCall("the array library's sort", run)

    def launches(self, device: Device) -> Sequence[Launch]:
        rows, source = self.rows, self.rows.by_element(0, device)
        if device.kind != "cpu":
            items = min(BYTES_IN_FLIGHT_PER_THREAD // rows.itemsize, 32)
            blocks = ceil_divide(rows.size, DEFAULT_BLOCK_SIZE * items)
            arguments = (source, DEFAULT_BLOCK_SIZE, items)
            return [self._launch("CopyWithPositiveNaNs", arguments, Grid(blocks, DEFAULT_BLOCK_SIZE), device)]
        order = "Smallest" if self.descending else "Largest"
        position = "void" if self.positions is None else C_NAMES[self.positions]
        position = f"Key<{position}>" if self.gives_pairs else position
        word = C_NAMES[self._key_dtype(device)]
        results = f"{str(self.gives_values).lower()}, {position}, {self.workspace_slot + 1}"
        keys = f"LibraryKeys<{source}, {word}, Order::{order}, {results}>"
        grid = Grid(ceil_divide(rows.shape[0], self._rows_in_block), 1)
        return [self._launch("AroundLibrarySort", (keys, is_before), grid, device) for is_before in (True, False)]

    @property
    def _rows_in_block(self) -> int:
        return ceil_divide(_BLOCK_ELEMENTS, self.rows.shape[1])

    def _key_dtype(self, device: Device) -> DType:
        size = 8 if self.positions is not None else max(self.rows.itemsize, _narrowest_simd_key())
        is_plain = self.positions is None and not self.descending and size == self.rows.itemsize > 2
        return self.rows.dtype if is_plain or device.kind != "cpu" else np.dtype(f"u{size}")

    def _keys_slot(self, device: Device) -> int:
        slot, result = (_VALUES, self.rows.dtype) if self.positions is None else (self.positions_slot, self.positions)
        has_room = self.k == self.rows.shape[1] and result.itemsize == self._key_dtype(device).itemsize
        return slot if has_room and not self.gives_pairs else self.workspace_slot

    def _launch(self, template: str, arguments: Sequence[object], grid: Grid, device: Device) -> Launch:
        used = (0, _VALUES * self.gives_values, self.positions_slot * (self.positions is not None), self.workspace_slot)
        record = Record(*(slot in used for slot in range(self.workspace_slot + 1)))
        count, length = self.rows.shape
        record.fields(8, row_stride=self.rows.stride(0), rows=count, length=length, k=self.k)
        record.fields(8, positions_slot=self.positions_slot, keys_slot=self._keys_slot(device))
        record.fields(8, rows_in_block=self._rows_in_block, position_bits=(length - 1).bit_length())
        headers, effort = ["kernels/library_sort.cuh"], 4 * self.rows.nbytes
        return record.instantiate(template, arguments, grid, headers=headers, effort=effort)


class SortingKernel(Kernel):
    """A kernel that sorts or selects. A config with the knob `library` leaves that to the array library."""

    _library: LibrarySort

    def launches(self, config: Config, device: Device) -> Sequence[Launch]:
        return self._library.launches(device) if config.get("library") else self._own_launches(config, device)

    def workspace_bytes(self, config: Config, device: Device) -> int | None:
        return self._library.workspace_bytes(device) if config.get("library") else self._own_workspace(config, device)

    def library_call(self, config: Config, device: Device) -> LibraryCall | None:
        return self._library.call(device) if config.get("library") else None

    @abstractmethod
    def _own_launches(self, config: Config, device: Device) -> Sequence[Launch]: ...

    def _own_workspace(self, config: Config, device: Device) -> int | None:
        return None
