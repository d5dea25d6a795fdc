"""Sorting and selecting by the array library, between two small launches (cuda_src/kernels/library_sort.cuh)."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.backends import Backend, Device, Launch
from cuops.dtypes import C_NAMES, DType
from cuops.kernels.base import LibraryCall, ceil_divide
from cuops.kernels.map import BYTES_IN_FLIGHT_PER_THREAD, DEFAULT_BLOCK_SIZE
from cuops.kernels.view import View, start_record

_VALUES = 1
# CuPy has a radix sort only for one row of these, and compares others one by one. A shorter row is all launches.
_CUPYS_RADIX_TYPES, _LEAST_GPU_LENGTH = "bBhHiIlLqQfd", 1 << 20
# A CPU's block takes rows of so many elements in all, which repays its call.
_BLOCK_ELEMENTS = 4096


@functools.cache
def _narrowest_simd_key() -> int:
    """NumPy sorts 16-bit integers in SIMD only on some processors with AVX-512."""
    return 2 if "AVX512_ICL" in str(np.show_config("dicts").get("SIMD Extensions", {}).get("found")) else 4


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
            return [self._launch("CopyWithPositiveNaNs", arguments, blocks, DEFAULT_BLOCK_SIZE, device)]
        order = "Smallest" if self.descending else "Largest"
        position = "void" if self.positions is None else C_NAMES[self.positions]
        position = f"Key<{position}>" if self.gives_pairs else position
        word = C_NAMES[self._key_dtype(device)]
        results = f"{str(self.gives_values).lower()}, {position}, {self.workspace_slot + 1}"
        keys = f"LibraryKeys<{source}, {word}, Order::{order}, {results}>"
        blocks = ceil_divide(rows.shape[0], self._rows_in_block)
        return [self._launch("AroundLibrarySort", (keys, is_before), blocks, 1, device) for is_before in (True, False)]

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

    def _launch(self, template: str, arguments: Sequence[object], blocks: int, threads: int, device: Device) -> Launch:
        used = (0, _VALUES * self.gives_values, self.positions_slot * (self.positions is not None), self.workspace_slot)
        record = start_record(*(slot in used for slot in range(self.workspace_slot + 1)))
        count, length = self.rows.shape
        record.fields(8, row_stride=self.rows.stride(0), rows=count, length=length, k=self.k)
        record.fields(8, positions_slot=self.positions_slot, keys_slot=self._keys_slot(device))
        record.fields(8, rows_in_block=self._rows_in_block)
        record.fields(8, position_bits=(length - 1).bit_length())
        return record.instantiate(
            template,
            arguments,
            headers=("kernels/library_sort.cuh",),
            grid_size=blocks,
            block_size=threads,
            effort=4 * self.rows.nbytes,
        )
