"""Shapes and strides: broadcasting, memory order, coalescing and overlap."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]

# NumPy's overlap solver settles views made by slicing in a few steps; past this we assume overlap.
_OVERLAP_EFFORT: Any = 10_000


def as_shape(shape: Any, argument: str) -> Shape:
    """Return `shape` as a tuple of ints, or raise ValueError naming the argument."""
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    except TypeError:
        raise ValueError(f"{argument} must be a tuple of integers, not {shape!r}") from None
    if any(extent < 0 for extent in extents):
        raise ValueError(f"{argument} has a negative extent: {extents}")
    return extents


def broadcast_shapes(shapes: Sequence[tuple[str, Shape]]) -> Shape:
    """Broadcast (name, shape) pairs together, or raise ValueError naming them."""
    extents = [1] * max((len(shape) for _, shape in shapes), default=0)
    for _, shape in shapes:
        for axis, extent in enumerate(shape, len(extents) - len(shape)):
            if extents[axis] == 1:
                extents[axis] = extent
            elif extent not in (1, extents[axis]):
                listed = ", ".join(f"{name} {shape}" for name, shape in shapes if shape)
                raise ValueError(f"shapes do not broadcast together: {listed}")
    return tuple(extents)


def broadcast_strides(shape: Shape, strides: Strides, rank: int) -> Strides:
    """Strides over `rank` right-aligned axes, with 0 wherever the array does not vary."""
    own = (0 if extent == 1 else stride for extent, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(own)


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Strides:
    """Strides of a gapless array whose axes lie in `order`, slowest first (default: C order)."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(operands: Sequence[Strides], rank: int) -> list[int]:
    """The axes, slowest first, of a result in NumPy's "K" order: C order wins where operands disagree."""
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, placed in enumerate(order):
            faster = [abs(s[axis]) < abs(s[placed]) for s in operands if s[axis] and s[placed]]
            if faster and not all(faster):
                break
            if faster:
                place = position + 1
        order.insert(place, axis)
    return order


def coalesce(shape: Shape, operands: Sequence[Strides]) -> tuple[Shape, list[Strides]]:
    """Drop unit axes, and merge neighbours that every operand steps through as one.

    The result has at least one axis. Strides may be in any unit.
    """
    if 0 in shape:
        return (0,), [(0,)] * len(operands)
    extents: list[int] = []
    columns: list[Strides] = []
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        column = tuple(strides[axis] for strides in operands)
        if columns and columns[-1] == tuple(stride * extent for stride in column):
            extents[-1] *= extent
            columns[-1] = column
        else:
            extents.append(extent)
            columns.append(column)
    if not extents:
        return (1,), [(0,)] * len(operands)
    return tuple(extents), list(zip(*columns, strict=True))


def coalesce_broadcast_dims(a_shape: Sequence[int], b_shape: Sequence[int]) -> tuple[Shape, Shape, Strides, Strides]:
    """Broadcast two C-ordered shapes and merge their axes as far as possible.

    Returns ``(out_shape, coalesced_shape, a_strides, b_strides)``. Strides count elements, and are
    0 along an axis where the operand is repeated.

    >>> coalesce_broadcast_dims((2, 128, 768), (768,))
    ((2, 128, 768), (256, 768), (768, 1), (0, 1))
    """
    shapes = [("a_shape", as_shape(a_shape, "a_shape")), ("b_shape", as_shape(b_shape, "b_shape"))]
    out_shape = broadcast_shapes(shapes)
    strides = [broadcast_strides(shape, dense_strides(shape, 1), len(out_shape)) for _, shape in shapes]
    merged, (a_strides, b_strides) = coalesce(out_shape, strides)
    return out_shape, merged, a_strides, b_strides


@dataclass(frozen=True)
class Footprint:
    """The bytes that a non-empty array covers, relative to the address of its first element."""

    shape: Shape
    strides: Strides
    itemsize: int

    @property
    def start(self) -> int:
        return sum(min(reach, 0) for reach in self._reaches())

    @property
    def end(self) -> int:
        return sum(max(reach, 0) for reach in self._reaches()) + self.itemsize

    def overlaps(self, other: "Footprint", distance: int) -> bool:
        """Whether a byte may be shared with `other`, whose first element lies `distance` bytes on."""
        return other.start + distance < self.end and self.start < other.end + distance and _meet(self, other, distance)

    def overlaps_itself(self) -> bool:
        axes = sorted(
            (abs(stride), extent) for extent, stride in zip(self.shape, self.strides, strict=True) if extent > 1
        )
        faster = Footprint((), (), self.itemsize)
        for stride, extent in axes:
            # Only as_strided and broadcasting make an axis that steps inside the faster ones.
            if stride < faster.end and faster.overlaps(faster._repeated(extent - 1, stride), stride):
                return True
            faster = faster._repeated(extent, stride)
        return False

    def _repeated(self, extent: int, stride: int) -> "Footprint":
        return Footprint((extent, *self.shape), (stride, *self.strides), self.itemsize)

    def _reaches(self) -> Iterable[int]:
        return ((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))

    def _phantom(self, offset: int) -> np.ndarray[Any, Any]:
        """An array over no memory, for NumPy to compare addresses with. It must never be read."""
        address = (1 << 60) + offset
        interface = {"version": 3, "shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__={**interface, "data": (address, True)}))


@functools.lru_cache(maxsize=4096)
def _meet(first: Footprint, second: Footprint, distance: int) -> bool:
    return bool(np.may_share_memory(first._phantom(0), second._phantom(distance), max_work=_OVERLAP_EFFORT))


class Layout(NamedTuple):
    """Where an array's elements lie in some memory. Strides and the offset count bytes."""

    shape: Shape
    strides: Strides
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> "Layout":
        return cls(shape, dense_strides(shape, itemsize, order))

    def spread(self, rank: int) -> Strides:
        return broadcast_strides(self.shape, self.strides, rank)

    def over(self, shape: Shape) -> "Layout":
        """Broadcast to `shape`."""
        return Layout(shape, self.spread(len(shape)), self.offset)

    def along(self, axes: Sequence[int]) -> "Layout":
        return Layout(
            tuple([self.shape[axis] for axis in axes]), tuple([self.strides[axis] for axis in axes]), self.offset
        )

    def squeezed(self) -> "Layout":
        return self.along([axis for axis, extent in enumerate(self.shape) if extent != 1]) if 1 in self.shape else self

    def is_dense(self, itemsize: int) -> bool:
        """Whether its elements lie side by side from the start of the memory, with the axes in any order."""
        order = memory_order([self.spread(len(self.shape))], len(self.shape))
        return 0 in self.shape or self.squeezed() == Layout.dense(self.shape, itemsize, order).squeezed()

    def overlaps(self, itemsize: int, other: "Layout", other_itemsize: int) -> bool:
        if 0 in self.shape or 0 in other.shape:
            return False
        own, theirs = (
            Footprint(self.shape, self.strides, itemsize),
            Footprint(other.shape, other.strides, other_itemsize),
        )
        return self == other or own.overlaps(theirs, other.offset - self.offset)

    def carried(self, source: "Layout", onto: "Layout") -> "Layout | None":
        """This is a view of the dense `source`. Return the same view of `onto`, which has the source's shape.

        None if there is no such view, as when a reshape merges axes that do not follow each other in `onto`.
        """
        if 0 in self.shape:
            return Layout(self.shape, (0,) * len(self.shape), onto.offset)
        if self == source:
            return onto.over(self.shape)
        order = sorted(range(len(source.shape)), key=lambda axis: -source.strides[axis])
        extents, (units, steps) = coalesce(
            source.along(order).shape, [own.along(order).strides for own in (source, onto)]
        )
        start, moves = self.offset, [abs(stride) for stride in self.spread(len(self.shape))]
        offset, strides = onto.offset, [0] * len(moves)
        # Each of the source's axes is a digit of an address, and no digit may carry.
        for extent, unit, step in zip(extents, units, steps, strict=True) if extents != (1,) else ():
            low, start = divmod(start, unit)
            offset, high = offset + low * step, low
            for axis, stride in enumerate(self.strides):
                digit, moves[axis] = divmod(moves[axis], unit)
                digit = digit if stride > 0 else -digit
                strides[axis] += digit * step
                reach = digit * (self.shape[axis] - 1)
                low, high = low + min(reach, 0), high + max(reach, 0)
            if low < 0 or high >= extent:
                return None
        return Layout(self.shape, tuple(strides), offset)
