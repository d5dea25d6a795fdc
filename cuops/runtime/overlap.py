"""Whether an array overlaps an output. Layouts are known when a call is planned, addresses only when it runs."""

from dataclasses import dataclass
from typing import TypeAlias

from cuops import layout
from cuops.layout import Footprint
from cuops.runtime.arguments import Argument

# The slots of two arrays that share memory, and the first one's address less the second one's.
Alias: TypeAlias = tuple[int, int, int]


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
    footprint: Footprint
    out_footprint: Footprint

    @classmethod
    def between(cls, slot: int, array: Argument, out_slot: int, out: Argument, may_be_in_place: bool) -> "Hazard":
        own, written = array.footprint, out.footprint
        in_place = may_be_in_place and own.itemsize == written.itemsize
        if in_place:
            ours, theirs = (layout.broadcast_strides(f.shape, f.strides, len(out.shape)) for f in (own, written))
            in_place = ours == theirs
        return cls(slot, out_slot, written.start - own.end, written.end - own.start, in_place, own, written)

    def strikes(self, distance: int) -> bool:
        """`distance` is the array's address minus the output's."""
        return (
            self.low < distance < self.high
            and (distance != 0 or not self.is_safe_in_place)
            and (distance == 0 or self.out_footprint.overlaps(self.footprint, distance))
        )
