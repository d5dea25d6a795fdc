"""How the leaves of a tape lie to each other in memory, and which of that a plan is made for."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from cuops.jit.steps import Argument, Step
from cuops.jit.values import overlap
from cuops.runtime.overlap import Alias

# A row or a column of an array that is written is copied first. Otherwise a loop over the rows would need a plan for
# each.
_SMALL_PART = 8
# Buffers that take turns give a few patterns. An index that moves gives more.
_MOST_PATTERNS = 3


class Pattern(NamedTuple):
    """It names leaves by their positions among the tape's arguments."""

    # These overlap a leaf that is written, or are one array twice.
    overlapping: tuple[Alias, ...] = ()
    # These are another shifted, as a stencil's are. As views of one buffer, they share loads.
    shifted: tuple[Alias, ...] = ()
    copied: tuple[int, ...] = ()


def near_leaves(leaves: Sequence[Argument], addresses: Sequence[int]) -> tuple[Alias, ...]:
    """Group the leaves whose spans of bytes meet, and name each with its distance from the lowest of its group."""
    spans = []
    for leaf in leaves:
        address, reach = addresses[leaf.position], leaf.type.reach
        spans.append((address + reach.start, leaf.position, address + reach.stop))
    spans.sort()
    found, lowest, end = [], 0, 0
    for start, position, stop in spans:
        if start >= end:
            lowest, end = position, stop
        else:
            found.append((position, lowest, addresses[position] - addresses[lowest]))
            end = max(end, stop)
    return tuple(found)


def pattern_for(last: Step, near: Sequence[Alias]) -> Pattern | None:
    """Return None if the overlaps keep changing. Such a tape is then cut where they begin."""
    if not near:
        return Pattern()
    pattern = _pattern(last, near)
    earlier = [other for other in last.patterns if other.overlapping == pattern.overlapping]
    if earlier:
        # If the shifts vary, one more plan serves them all, with each view as an array of its own.
        return pattern if earlier[0].shifted == pattern.shifted else pattern._replace(shifted=())
    if len(last.patterns) < _MOST_PATTERNS:
        last.patterns.append(pattern)
        return pattern
    changed = set(pattern.overlapping).symmetric_difference(last.patterns[0].overlapping)
    position = min(position for position, _, _ in changed)
    next(step for step in last.steps() if step.argument_count > position).cut()
    return None


def _pattern(last: Step, near: Sequence[Alias]) -> Pattern:
    leaves, steps = {leaf.position: leaf for leaf in last.leaves}, last.steps()
    groups: dict[int, dict[Argument, int]] = {}
    for position, lowest, distance in near:
        groups.setdefault(lowest, {leaves[lowest]: 0})[leaves[position]] = distance
    overlapping: list[tuple[Argument, Argument, int]] = []
    shifted, copied = overlapping.copy(), set[Argument]()
    for offsets in groups.values():
        written = last.written.intersection(offsets)
        first_store = min((step.length for step in steps if step.overload.writes and step.root in written), default=0)
        read_later = written.union(operand.root for step in steps[first_store:] for operand in step.operands)
        # NumPy may read the source of an assignment while it writes.
        read_later |= {operand.root for step in steps[first_store - 1 :][:1] for operand in step.operands}
        for first, second in itertools.combinations(sorted(offsets, key=lambda leaf: leaf.position), 2):
            distance = offsets[second] - offsets[first]
            small, large = sorted((first, second), key=lambda leaf: leaf.type.size)
            is_hazard = (first in written or second in written) and overlap(first.type, second.type, distance)
            if is_hazard and small not in read_later and small.type.size * _SMALL_PART <= large.type.size:
                copied.add(small)
            elif is_hazard or (first.type is second.type and not distance):
                overlapping.append((second, first, distance))
            elif (first.type.strides, first.type.dtype) == (second.type.strides, second.type.dtype):
                shifted.append((second, first, distance))
    found = (
        sorted((one.position, other.position, gap) for one, other, gap in pairs if copied.isdisjoint((one, other)))
        for pairs in (overlapping, shifted)
    )
    return Pattern(tuple(next(found)), tuple(next(found)), tuple(sorted(leaf.position for leaf in copied)))
