"""Shapes and strides: broadcasting, memory order, coalescing and overlap, and the type of an array."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from cuops.dtypes import DType

Shape: TypeAlias = tuple[int, ...]
Strides: TypeAlias = tuple[int, ...]

# Addresses are told apart modulo the widest load of a GPU.
PHASES = 16
# The address of a phantom's first element leaves room for any strides on both sides.
PHANTOM_ORIGIN = 1 << 60
# NumPy's overlap solver settles views made by slicing in a few steps; past this, views count as overlapping.
_OVERLAP_EFFORT: Any = 10_000


def as_shape(shape: object, argument: str) -> Shape:
    """Return `shape` as a tuple of ints, or raise ValueError naming the argument."""
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (cast(int, shape),)))
    except TypeError:
        raise ValueError(f"{argument} must be a tuple of integers, not {shape!r}") from None
    if any(extent < 0 for extent in extents):
        raise ValueError(f"{argument} has a negative extent: {extents}")
    return extents


def broadcast_shapes(shapes: Sequence[tuple[str, Shape]]) -> Shape:
    """Broadcast (name, shape) pairs together, or raise ValueError naming them."""
    if len(distinct := {shape for _, shape in shapes if shape}) < 2:
        return max(distinct, default=())
    extents = [1] * max(map(len, distinct))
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
    if 1 in shape:
        strides = tuple([0 if extent == 1 else stride for extent, stride in zip(shape, strides, strict=True)])
    return (0,) * (rank - len(shape)) + strides


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Strides:
    """Strides of a gapless array whose axes lie in `order`, slowest first (default: C order)."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(operands: Sequence[Strides], rank: int) -> list[int]:
    """The axes, slowest first, of a result in NumPy's "K" order: C order wins where operands disagree."""
    return list(_memory_order(tuple(operands), rank))


@functools.lru_cache(maxsize=1024)
def _memory_order(operands: tuple[Strides, ...], rank: int) -> Sequence[int]:
    order: list[int] = []
    for axis in reversed(range(rank)):
        index = 0
        for position, other in enumerate(order):
            faster = [abs(s[axis]) < abs(s[other]) for s in operands if s[axis] and s[other]]
            if faster and not all(faster):
                break
            if faster:
                index = position + 1
        order.insert(index, axis)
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

    def reach(self, itemsize: int) -> range:
        """The bytes from its lowest element to the end of its highest. An empty axis counts as one of length 1."""
        moves = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True) if extent]
        back = sum([move for move in moves if move < 0])
        return range(self.offset + back, self.offset + sum(moves) - back + itemsize)

    def overlaps(self, itemsize: int, other: "Layout", other_itemsize: int) -> bool:
        """Whether they may share a byte, as layouts in one memory."""
        if 0 in self.shape or 0 in other.shape:
            return False
        if self.offset == other.offset:
            return True
        ours, theirs = self.reach(itemsize), other.reach(other_itemsize)
        return theirs.start < ours.stop and ours.start < theirs.stop and _meet(self, itemsize, other, other_itemsize)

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
            source.along(order).shape, [side.along(order).strides for side in (source, onto)]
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


@functools.lru_cache(maxsize=4096)
def _meet(first: Layout, first_itemsize: int, second: Layout, second_itemsize: int) -> bool:
    arrays = phantom(first, first_itemsize), phantom(second, second_itemsize)
    return bool(np.may_share_memory(*arrays, max_work=_OVERLAP_EFFORT))


def phantom(layout: Layout, itemsize: int) -> NDArray[np.void]:
    """An array over no memory, for NumPy to work out addresses with. It must never be read or copied."""
    interface = {"version": 3, "shape": layout.shape, "strides": layout.strides, "typestr": f"|V{itemsize}"}
    return np.asarray(
        SimpleNamespace(__array_interface__={**interface, "data": (PHANTOM_ORIGIN + layout.offset, False)})
    )


@dataclass(frozen=True)
class ArrayType:
    """All that kernels are planned from: what is known of an array or a number, apart from its address and contents."""

    dtype: DType
    shape: Shape = ()
    strides: Strides | None = None  # in bytes; None for a number that is passed by value
    phase: int = 0  # its address modulo PHASES
    gpu: int | None = None

    @classmethod
    def dense(cls, dtype: DType, *shape: int) -> Self:
        return cls(dtype, shape, dense_strides(shape, dtype.itemsize))

    @property
    def is_array(self) -> bool:
        return self.strides is not None

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def steps(self) -> Strides:
        """Its strides, which for a number are all 0."""
        return self.strides or (0,) * len(self.shape)

    @property
    def layout(self) -> Layout:
        """Its layout, counted from its first element."""
        return Layout(self.shape, self.steps)

    @property
    def reach(self) -> range:
        """The bytes that it spans, counted from its first element."""
        return self.layout.reach(self.dtype.itemsize)

    def spread(self, rank: int) -> Strides:
        return broadcast_strides(self.shape, self.steps, rank)

    def overlaps(self, other: "ArrayType", distance: int) -> bool:
        """Whether a byte may be shared with `other`, whose first element lies `distance` bytes on."""
        return self.layout.overlaps(self.itemsize, other.layout._replace(offset=distance), other.itemsize)

    def overlaps_itself(self) -> bool:
        size, faster = self.itemsize, Layout((), ())
        axes = zip(map(abs, self.steps), self.shape, strict=True) if self.size else ()
        for stride, extent in sorted(axis for axis in axes if axis[1] > 1):
            # Only as_strided and broadcasting make an axis that steps inside the faster ones.
            later = Layout((extent - 1, *faster.shape), (stride, *faster.strides), stride)
            if stride < faster.reach(size).stop and faster.overlaps(size, later, size):
                return True
            faster = Layout((extent, *faster.shape), later.strides)
        return False
