"""Whether an array overlaps an output. Layouts are known when a call is planned, addresses only when it runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from cuops.layout import ArrayType

# The slots of two arrays that share memory, and the first one's address less the second one's.
Alias: TypeAlias = tuple[int, int, int]


def homes_of(slots: Iterable[int], aliases: Iterable[Alias]) -> dict[int, tuple[int, int]]:
    """An argument's home is the argument in whose memory it is taken to lie. Return each with the offset there."""
    homes = {slot: (slot, 0) for slot in slots}
    for slot, other, distance in aliases:
        (moved, moved_offset), (home, offset) = homes[slot], homes[other]
        shift = offset + distance - moved_offset
        homes.update({member: (home, at + shift) for member, (lead, at) in homes.items() if lead == moved})
    return homes


@dataclass(frozen=True, slots=True)
class Hazard:
    """An array that may, on some call, overlap an output."""

    slot: int
    out_slot: int
    # Their bounds meet if the array's address minus the output's lies strictly between these.
    low: int
    high: int
    # Whether equal addresses mean that each element is read just where it is written.
    is_safe_in_place: bool
    array: ArrayType
    out: ArrayType

    @classmethod
    def between(cls, slot: int, array: ArrayType, out_slot: int, out: ArrayType, may_be_in_place: bool) -> "Hazard":
        read, written, rank = array.reach, out.reach, len(out.shape)
        in_place = may_be_in_place and array.itemsize == out.itemsize and array.spread(rank) == out.spread(rank)
        return cls(slot, out_slot, written.start - read.stop, written.stop - read.start, in_place, array, out)

    def strikes(self, distance: int) -> bool:
        """`distance` is the array's address minus the output's."""
        return (
            self.low < distance < self.high
            and (distance != 0 or not self.is_safe_in_place)
            and self.out.overlaps(self.array, distance)
        )
