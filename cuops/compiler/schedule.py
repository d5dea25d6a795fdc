"""Cutting a graph into kernels, in an order in which every read finds the version that it wants."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cuops.compiler.graph import Check, Node, Number, PartialSums, Reduce, Result, Scan, Scatter, Update, needed_for
from cuops.compiler.terms import (
    MAX_KERNEL_ARRAYS,
    MAX_KERNEL_INSTRUCTIONS,
    Inlining,
    Load,
    Task,
    Term,
    instructions_of,
)
from cuops.kernels.row_program import fits_on_chip
from cuops.kernels.source import most_operands
from cuops.layout import Layout, Shape

# How many kernels back a task looks for one to join.
_MOST_LOOK_BACK = 16
# Each reduction keeps a state, and each array a part of the row, in a thread's registers.
_MOST_REDUCTIONS, _MOST_ROW_ARRAYS = 8, 24


@dataclass(eq=False)
class Group:
    """The tasks of one kernel: a call, or maps over one domain with any reductions over the same axes of it."""

    tasks: list[Task] = field(default_factory=list)
    domain: Shape = ()
    axes: tuple[int, ...] | None = None
    # Loads of just what a task of this group computes there, which so never go to memory.
    local: dict[Load, Task] = field(default_factory=dict)
    terms: set[Term] = field(default_factory=set)
    position: int = 0

    def lifted(self, place: Layout) -> Layout:
        """Over the whole domain, for a layout over the axes that are not reduced."""
        if place.shape == self.domain:
            return place
        strides = iter(place.strides)
        spread = tuple(0 if axis in (self.axes or ()) else next(strides) for axis in range(len(self.domain)))
        return Layout(self.domain, spread, place.offset)

    @property
    def loads(self) -> list[Load]:
        return [load for task in self.tasks for load in task.loads if load not in self.local]


def schedule(roots: Iterable[Node]) -> list[Group]:
    """The kernels that put the roots in memory, in order."""
    nodes, stored = needed_for(roots), set[Node]()
    while True:
        inlining = Inlining(nodes, stored)
        if parts := {node for task in inlining.tasks for node in _part_to_store(task, inlining)} - stored:
            stored |= parts
            continue
        attempt = _Attempt(inlining)
        if not attempt.to_store:
            return attempt.groups
        assert not attempt.to_store <= stored
        stored |= attempt.to_store


def _part_to_store(task: Task, inlining: Inlining) -> Iterable[Node]:
    """If a kernel cannot be passed all that the task reads: the maps of its largest part that one can be.

    Each view of an inlined map multiplies its loads, and each axis adds a stride to them all.
    """
    most = most_operands(max(len(own.shape) for own in (task.write, *(load.layout for load in task.loads))))
    if _operand_count(task.terms) < most:
        return ()
    reads: dict[Term, set[Term]] = {}
    for term in task.terms:
        reads[term] = {term} if isinstance(term, Load | Number) else set().union(*map(reads.__getitem__, term.operands))
    parts = [term for term in task.terms if 1 < len(reads[term]) < most]
    return inlining.sources[max(parts, key=lambda term: len(reads[term]))] if parts else ()


def _operand_count(terms: Iterable[Term]) -> int:
    return sum(isinstance(term, Load | Number) for term in terms)


class _Attempt:
    """Places tasks in the order in which they were written. `to_store` has the maps that were inlined past a write."""

    def __init__(self, inlining: Inlining) -> None:
        self._sources = inlining.sources
        self.groups: list[Group] = []
        self.to_store: set[Node] = set()
        self._group_of: dict[Node, Group] = {}
        # By buffer: the tasks that write it, and the last group that touches it.
        self._writers: defaultdict[Node, list[Task]] = defaultdict(list)
        self._last_use: dict[Node, Group] = {}
        # By version: the last group that it needs.
        self._ready_after: dict[Node, Group] = {}
        self._last_check: Group | None = None
        for task in inlining.tasks:
            self._place(task)

    def _place(self, task: Task) -> None:
        buffer = task.node.buffer
        needed = [self._ready_after.get(_producer(load.version)) for load in task.loads]
        needed.append(self._last_check if isinstance(task.node, Update) else None)
        earliest = max((group.position for group in (*needed, self._last_use.get(buffer)) if group), default=-1)
        spoiled = [(load, writer) for load in task.loads for writer in self._later_writers(load)]
        latest = min((self._group_of[writer.node].position for _, writer in spoiled), default=len(self.groups))
        for load in task.loads if isinstance(task.node, Update) else ():
            if load.version.buffer is buffer and _clash(load, load.layout, task, task.write):
                self._store_before(task, load, task.node)

        last = min(latest, len(self.groups) - 1)
        candidates = self.groups[max(earliest, last - _MOST_LOOK_BACK, 0) : last + 1][::-1]
        # Work on a row's results stays with the row, so that a map over the row that needs it can join too.
        candidates.sort(key=lambda own: not (own.axes and own.position == earliest and own.domain != task.domain))
        group = next((group for group in candidates if self._joins(task, group, spoiled)), None)
        if group is None:
            if earliest >= latest:
                for load, writer in spoiled:
                    if self._group_of[writer.node].position <= earliest:
                        self._store_before(task, load, writer.node)
                latest = len(self.groups)
            group = Group(domain=task.domain, axes=task.axes)
            self.groups.insert(latest, group)
            for position in range(latest, len(self.groups)):
                self.groups[position].position = position

        group.tasks.append(task)
        group.terms.update(task.terms)
        self._group_of[task.node] = self._ready_after[task.node] = group
        self._writers[buffer].append(task)
        if isinstance(task.node, Check):
            self._last_check = max(self._last_check or group, group, key=lambda own: own.position)
        for touched in (buffer, *(load.version.buffer for load in task.loads)):
            self._last_use[touched] = max(self._last_use.get(touched, group), group, key=lambda own: own.position)

    def _later_writers(self, load: Load) -> list[Task]:
        """Those already placed that overwrite some of what it reads."""
        writers = self._writers[load.version.buffer]
        first = bisect.bisect_right(writers, load.version.serial, key=lambda writer: writer.node.serial)
        return [writer for writer in writers[first:] if _overlap(load, load.layout, writer, writer.write)]

    def _store_before(self, task: Task, load: Load, write: Node) -> None:
        """Keep what the task wants of `load` from before a write: a small part if there is one, or else the latest."""
        reading: dict[Term, None] = {load: None}
        for term in task.terms:
            if any(operand in reading for operand in term.operands):
                reading[term] = None
        older = {
            term: nodes
            for term in reading
            if (nodes := [node for node in self._sources[term] if node.serial < write.serial and node is not task.node])
        }
        inner = {operand for term in older for operand in term.operands}
        latest = [max(nodes, key=lambda node: node.serial) for term, nodes in older.items() if term not in inner]
        small = [node for node in older.get(load, ()) if 4 * node.size <= min(own.size for own in latest)]
        choices = (small, latest, [node for nodes in older.values() for node in nodes])
        unstored = ([node for node in nodes if node not in self._group_of] for nodes in choices)
        self.to_store.update(next(filter(None, unstored)))

    def _joins(self, task: Task, group: Group, spoiled: Sequence[tuple[Load, Task]]) -> bool:
        """If it can, the group takes its loads of the group's own results and its axes."""
        if not _has_shape_for(task, group) or not _has_room_for(task, group):
            return False
        local: dict[Load, Task] = {}
        for load in task.loads:
            place = group.lifted(load.layout)
            for writer in reversed(group.tasks):
                is_source = writer.node.buffer is load.version.buffer and writer.node.serial <= load.version.serial
                if is_source and _overlap(load, place, writer, group.lifted(writer.write)):
                    if _clash(load, place, writer, group.lifted(writer.write)):
                        return False
                    local[load] = writer
                    break
        pairs = [(load, writer) for load, writer in spoiled if self._group_of[writer.node] is group]
        if isinstance(task.node, Update):
            pairs += [(load, task) for load in (*group.loads, *task.loads) if load.version.buffer is task.node.buffer]
            for other in group.tasks:
                write = Load(other.node, other.node.dtype, other.write)
                pairs += [(write, task)] if other.node.buffer is task.node.buffer else []
        for load, writer in pairs:
            # One thread stores a row's result, while others may still be about to read it.
            meets = _clash if writer.domain == group.domain else _overlap
            if load not in local and meets(load, group.lifted(load.layout), writer, group.lifted(writer.write)):
                return False
        # Only the last pass of a row kernel scans.
        if local and task.axes is not None and any(isinstance(own.node, Scan) for own in group.tasks):
            return False
        if {Scan, PartialSums} <= {type(own.node) for own in (*group.tasks, task)}:
            return False
        axes = group.axes if task.axes is None else task.axes
        if axes is not None and not local and not _suits(task, group):
            return False
        group.local.update(local)
        group.axes = axes
        return True


def _producer(version: Node) -> Node:
    return version.operands[0] if isinstance(version, Result) else version


def _has_shape_for(task: Task, group: Group) -> bool:
    if task.runs_alone or group.tasks[0].runs_alone:
        return False
    if task.domain == group.domain:
        return task.axes in (None, group.axes) or (group.axes is None and _has_short_rows(task))
    kept = tuple(extent for axis, extent in enumerate(group.domain) if axis not in (group.axes or ()))
    return task.axes is None and task.domain == kept


def _has_short_rows(task: Task) -> bool:
    """A long row takes a pass to reduce and another to store, so maps that are stored anyway would run twice."""
    assert isinstance(task.node, Reduce | Scan | PartialSums) and task.axes is not None
    length = math.prod(task.domain[axis] for axis in task.axes)
    return fits_on_chip(length, task.node.reducer.dtype, is_along=True)


def _has_room_for(task: Task, group: Group) -> bool:
    terms, tasks = group.terms.union(task.terms), (*group.tasks, task)
    arrays = len(tasks) + _operand_count(terms)
    reductions = sum(own.axes is not None for own in tasks)
    # A reduction and the store of its result cannot be made smaller.
    if len(tasks) == 2 and group.axes is not None and task.axes is None and instructions_of(task.terms) <= 1:
        return True
    if reductions and len(tasks) + sum(isinstance(term, Load) for term in terms) > _MOST_ROW_ARRAYS:
        return False
    return (
        arrays <= min(MAX_KERNEL_ARRAYS, most_operands(len(group.domain)))
        and reductions <= _MOST_REDUCTIONS
        and instructions_of(terms) <= MAX_KERNEL_INSTRUCTIONS
    )


def _suits(task: Task, group: Group) -> bool:
    """Whether it gains from a row kernel though it needs no result: it shares a read, or its rows lie alike."""
    if any(load in group.terms for load in task.loads):
        return True
    return task.axes == group.axes and _fastest_axes(task.loads) == _fastest_axes(group.loads)


def _fastest_axes(loads: Iterable[Load]) -> set[int]:
    streamed = (load.layout.strides for load in loads if load.layout.strides and all(load.layout.strides))
    return {min(range(len(strides)), key=lambda axis: abs(strides[axis])) for strides in streamed}


def _overlap(load: Load, place: Layout, writer: Task, write: Layout) -> bool:
    place, dtype = (load.reach.layout, load.reach.dtype) if load.reach else (place, load.dtype)
    return place.overlaps(dtype.itemsize, write, writer.node.dtype.itemsize)


def _clash(load: Load, place: Layout, writer: Task, write: Layout) -> bool:
    """Whether they overlap other than element for element."""
    is_alike = (place, load.dtype) == (write, writer.node.dtype) and not (
        load.reach or isinstance(writer.node, Scatter)
    )
    return not is_alike and _overlap(load, place, writer, write)
