"""The arrays that a walk reads, and what its accesses amount to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cuops.bench.machine_code.opcodes import WARP, Lanes
from cuops.bench.machine_code.walk import GlobalAccess
from cuops.kernels import Scratch
from cuops.kernels.rows import SECTOR_BYTES

# Each array gets an address range of its own, with room for a stray index on both sides.
_RANGE = 1 << 44
# What a block reads again within so many bytes comes from the cache.
_CACHED_BYTES = 128 << 10
# An array that is this many times smaller than the largest is taken to be broadcast, or to be a reduction's result.
_SMALL = 8


class Buffers:
    """A kernel's arrays, which are never allocated: inputs repeat their patterns, and the rest is unknown."""

    def __init__(self, values: Sequence[Scratch | bytes]) -> None:
        self._scratches = {slot: value for slot, value in enumerate(values, 1) if isinstance(value, Scratch)}
        self.arguments = [
            slot * _RANGE + value.offset if isinstance(value, Scratch) else value
            for slot, value in enumerate(values, 1)
        ]
        self._largest = max(scratch.size for scratch in self._scratches.values())

    def read(self, addresses: Lanes, size: int) -> Lanes | None:
        scratch = self._scratches.get(_slot_of(addresses))
        if scratch is None or scratch.pattern is None:
            return None
        raw = scratch.pattern.reshape(-1).view(np.uint8)
        return raw[(addresses[:, None] % _RANGE + np.arange(size)) % raw.size].view(f"u{min(size, 4)}").astype(np.int64)

    def size(self, slot: int) -> float:
        return self._scratches[slot].size if slot in self._scratches else float("inf")

    def is_large(self, slot: int) -> bool:
        return self.size(slot) * _SMALL > self._largest


@dataclass(frozen=True)
class Traffic:
    """What a launch moves, judged from the accesses of one of its blocks."""

    used_bytes: float  # with what neighbouring blocks share counted for each, up to the size of its array
    sector_bytes: float
    # The width that moves the most bytes of a large array, for the array where that is narrowest.
    load_bits: int
    store_bits: int
    burst_bytes: int  # the most that the block loads from large arrays at once


def traffic_of(accesses: Sequence[GlobalAccess], buffers: Buffers, blocks: int) -> Traffic:
    streams: defaultdict[tuple[int, bool], list[GlobalAccess]] = defaultdict(list)
    for access in accesses:
        streams[_slot_of(access.addresses), access.is_store].append(access)
    used = sectors = 0.0
    widths: dict[bool, list[tuple[float, int]]] = {False: [], True: []}
    bursts: Counter[int] = Counter()
    for (slot, is_store), stream in streams.items():
        by_size: Counter[int] = Counter()
        for access in stream:
            by_size[access.size] += access.size * len(access.threads)
            bursts[access.burst] += access.size * len(access.threads) * (buffers.is_large(slot) and not is_store)
        distinct = _distinct(stream, min(by_size)) if slot else by_size.total()
        needed = min(distinct * blocks, buffers.size(slot))
        widths[is_store].append((needed, 8 * by_size.most_common(1)[0][0]))
        waste = (_stored_sectors(stream) if is_store else _loaded_sectors(stream)) / distinct if slot else 1
        used, sectors = used + needed, sectors + needed * waste
    return Traffic(used, sectors, _narrowest(widths[False]), _narrowest(widths[True]), max(bursts.values(), default=0))


def _narrowest(widths: Sequence[tuple[float, int]]) -> int:
    """The least width among the streams, given as bytes and bits, that are not small beside the largest."""
    largest = max((size for size, _ in widths), default=0)
    return min((bits for size, bits in widths if size * _SMALL > largest), default=0)


def _slot_of(addresses: Lanes) -> int:
    """The slot is 0 if an address is unknown."""
    return (int(addresses.min()) + _RANGE // 2) // _RANGE


def _distinct(stream: Sequence[GlobalAccess], unit: int) -> int:
    """The bytes of all the units that are touched."""
    touched = [(access.addresses[:, None] + np.arange(0, access.size, unit)).ravel() // unit for access in stream]
    return unit * len(np.unique(np.concatenate(touched)))


def _stored_sectors(stream: Sequence[GlobalAccess]) -> int:
    """Each warp's store goes through to the second-level cache by itself."""
    requests = (access.addresses // SECTOR_BYTES * WARP + access.threads // WARP for access in stream)
    return SECTOR_BYTES * sum(len(np.unique(request)) for request in requests)


def _loaded_sectors(stream: Sequence[GlobalAccess]) -> int:
    total, cached = 0, set[int]()
    for access in stream:
        if len(cached) * SECTOR_BYTES > _CACHED_BYTES:
            total, cached = total + len(cached), set()
        cached.update((access.addresses // SECTOR_BYTES).tolist())
    return SECTOR_BYTES * (total + len(cached))
