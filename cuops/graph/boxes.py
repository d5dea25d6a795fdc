"""Boxes, which are ranges of coordinates along each axis, and where a view lies among an array's coordinates."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from cuops.layout import Layout, Shape

Box: TypeAlias = tuple[range, ...]

# A boundary has at most this share of its array's elements: one face of a cube of 12 a side, or a row of 12.
_BOUNDARY_SHARE = 12


def is_thin(size: int, whole: int) -> bool:
    """Whether so many elements cost little beside `whole`, however they are computed."""
    return size * _BOUNDARY_SHARE <= whole


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def meet(first: Box, second: Box) -> Box | None:
    """Return what they share, or None if that is nothing."""
    shared = tuple([range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)])
    return shared if all(shared) else None


def without(box: Box, holes: Iterable[Box]) -> list[Box]:
    """Return boxes that hold each element of `box` once, but for those in the holes."""
    remaining = [box]
    for hole in holes:
        remaining = [part for one in remaining for part in _around(one, hole)]
    return remaining


def _around(box: Box, hole: Box) -> list[Box]:
    if (shared := meet(box, hole)) is None:
        return [box]
    return [
        (*shared[:axis], side, *box[axis + 1 :])
        for axis, (outer, inner) in enumerate(zip(box, shared, strict=True))
        for side in (range(outer.start, inner.start), range(inner.stop, outer.stop))
        if side
    ]


def inside(box: Box, outer: Box) -> Box:
    """Count its coordinates from the corner of `outer`."""
    return tuple([range(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)])


def outside(box: Box, outer: Box) -> Box:
    """This undoes `inside`."""
    return tuple([range(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True)])


def sliced(layout: Layout, box: Box) -> Layout:
    start = sum([along.start * stride for along, stride in zip(box, layout.strides, strict=True)])
    strides = [stride if len(along) > 1 else 0 for along, stride in zip(box, layout.strides, strict=True)]
    return Layout(shape_of(box), tuple(strides), layout.offset + start)


class Coordinates(NamedTuple):
    """The coordinates that a view's elements have in an array.

    Along the array's axis `a`, the first element lies at `starts[a]`, and a step along the view's axis `v` adds
    `steps[a][v]`.
    """

    shape: Shape
    starts: Sequence[int]
    steps: Sequence[Sequence[int]]

    @classmethod
    def of(cls, view: Layout, array: Layout) -> "Coordinates | None":
        """Return None if there are none, as when a reshape merges axes. The view has elements."""
        units, moves = array.spread(len(array.shape)), view.spread(len(view.shape))
        starts, steps = [0] * len(units), [[0] * len(moves) for _ in units]
        start, rests, slower = view.offset - array.offset, [abs(move) for move in moves], math.inf
        for axis in sorted((axis for axis, extent in enumerate(array.shape) if extent > 1), key=lambda a: -units[a]):
            if not 0 < units[axis] * array.shape[axis] <= slower:
                return None
            slower = units[axis]
            starts[axis], start = divmod(start, units[axis])
            for position, move in enumerate(moves):
                step, rests[position] = divmod(rests[position], units[axis])
                steps[axis][position] = step if move > 0 else -step
        found = cls(view.shape, starts, steps)
        is_within = all(r.start >= 0 and r.stop <= n for r, n in zip(found.bounds, array.shape, strict=True))
        return found if is_within and not start and not any(rests) else None

    @property
    def bounds(self) -> Box:
        """The least box that holds the view."""
        reaches = (
            Layout(self.shape, tuple(steps), start) for start, steps in zip(self.starts, self.steps, strict=True)
        )
        return tuple([reach.reach(1) for reach in reaches])

    @property
    def is_box(self) -> bool:
        """Whether the view is all of `bounds`, perhaps turned or flipped."""
        is_simple = all(sum(map(abs, steps)) <= 1 for steps in self.steps)
        return is_simple and size_of(self.bounds) == math.prod(self.shape)

    def part_in(self, box: Box) -> Box | None:
        """Return the view's own coordinates of its elements in `box`, or None if those form no box. It may be empty."""
        if meet(bounds := self.bounds, box) is None:
            return (range(0),)
        part = list(whole(self.shape))
        for wanted, reached, start, steps in zip(box, bounds, self.starts, self.steps, strict=True):
            if wanted.start <= reached.start and reached.stop <= wanted.stop:
                continue
            (axis, step), *others = [(axis, step) for axis, step in enumerate(steps) if step]
            if others:
                return None
            near, far = (wanted[0] - start, wanted[-1] - start)[:: 1 if step > 0 else -1]
            part[axis] = range(max(part[axis].start, -(-near // step)), min(part[axis].stop, far // step + 1))
        return tuple(part)

    def onto(self, array: Layout, box: Box) -> Layout:
        """The same view of another array, which holds only `box`."""
        units = array.spread(len(box))
        start = sum([(start - along.start) * unit for start, along, unit in zip(self.starts, box, units, strict=True)])
        strides = [
            sum([steps[axis] * unit for steps, unit in zip(self.steps, units, strict=True)])
            for axis in range(len(self.shape))
        ]
        return Layout(self.shape, tuple(strides), array.offset + start)

    def turned_back(self, layout: Layout) -> Layout:
        """For a view that is a box: `layout`, which has the view's shape, with the array's axes and directions."""
        moves, bounds = layout.spread(len(self.shape)), self.bounds
        strides = [sum([step * move for step, move in zip(steps, moves, strict=True)]) for steps in self.steps]
        back = sum([(start - r.start) * stride for start, r, stride in zip(self.starts, bounds, strides, strict=True)])
        return Layout(shape_of(bounds), tuple(strides), layout.offset - back)
