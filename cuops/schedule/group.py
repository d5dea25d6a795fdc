"""Putting tasks into groups, one for each kernel, in an order in which every read finds the version that it wants.

Tasks come in the order of the program, and each joins the latest group that can take it. For example:

    y = 2 * u           # a map of u's first version, which is inlined into its user
    u[1:] = 0           # task 1 writes u's second version
    return y + 1        # task 2 loads u's first version

Task 2 wants elements that task 1 overwrites, so it is *spoiled*, and its new group goes before task 1's. Had it been
``y + u``, it would want both versions, and no order would do. Then `y` is reported in `to_store`, and the scheduler
tries again with a task for `y`, which comes before the write.
"""

import bisect
import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from cuops.graph.nodes import AlongAxes, Check, Node, PartialSums, Result, Scan, Update
from cuops.kernels.row_program import fits_on_chip
from cuops.kernels.source import most_operands
from cuops.layout import Layout, Shape
from cuops.schedule.hazards import clash, overlap
from cuops.schedule.inline import Inlining
from cuops.schedule.policy import Policy
from cuops.schedule.terms import Choice, Load, Task, Term, cells_of, instructions_of, most_read, operand_count

_POSITION = operator.attrgetter("position")


@dataclass(eq=False)
class Group:
    """The tasks of one kernel: a call, or maps over one domain with any reductions over the same axes of it."""

    tasks: list[Task] = field(default_factory=list)
    domain: Shape = ()
    axes: tuple[int, ...] | None = None
    # Loads of just what a task of this group computes there, which so never go to memory.
    local: dict[Load, Task] = field(default_factory=dict)
    terms: set[Term] = field(default_factory=set)
    # The graph's nodes that it computes.
    nodes: set[Node] = field(default_factory=set)
    position: int = 0

    def lifted(self, layout: Layout) -> Layout:
        """Spread a layout over the axes that are not reduced to the whole domain."""
        if layout.shape == self.domain or self.axes is None:
            return layout
        strides = iter(layout.strides)
        spread = tuple(0 if axis in (self.axes or ()) else next(strides) for axis in range(len(self.domain)))
        return Layout(self.domain, spread, layout.offset)

    @property
    def has_choices(self) -> bool:
        return any(task.choices for task in self.tasks)

    @property
    def loads(self) -> list[Load]:
        return [load for task in self.tasks for load in task.loads if load not in self.local]


class Grouping:
    """It finds `groups`, unless `to_store` has maps that were inlined past a write."""

    def __init__(self, inlining: Inlining, policy: Policy) -> None:
        self._policy = policy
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
            self._add(task)

    def _add(self, task: Task) -> None:
        buffer = task.node.buffer
        needed = [self._ready_after.get(producer(load.version)) for load in task.loads]
        needed.append(self._last_check if isinstance(task.node, Update) else None)
        # The task may go from the last group that it needs up to the first that spoils it.
        earliest = max((group.position for group in (*needed, self._last_use.get(buffer)) if group), default=-1)
        spoiled = [(load, writer) for load in task.loads for writer in self._later_writers(load)]
        latest = min((self._group_of[writer.node].position for _, writer in spoiled), default=len(self.groups))
        for load in sorted(task.loads, key=_size, reverse=True) if isinstance(task.node, Update) else ():
            if load.version.buffer is buffer and clash(load, load.layout, task, task.write):
                self._store_before(task, load, task.node)

        last = min(latest, len(self.groups) - 1)
        candidates = self.groups[max(earliest, last - self._policy.look_back, 0) : last + 1][::-1]
        # Work on a row's results stays with the row, so that a map over the row that needs it can join too.
        candidates.sort(
            key=lambda group: not (group.axes and group.position == earliest and group.domain != task.domain)
        )
        # Domains that are cut anyway share their boxes.
        if task.choices:
            candidates.sort(key=lambda group: not group.has_choices)
        group = next((group for group in candidates if self._joins(task, group, spoiled)), None)
        if group is None:
            if earliest >= latest:
                for load, writer in sorted(spoiled, key=lambda pair: _size(pair[0]), reverse=True):
                    if self._group_of[writer.node].position <= earliest:
                        self._store_before(task, load, writer.node)
                latest = len(self.groups)
            group = Group(domain=task.domain, axes=task.axes)
            self.groups.insert(latest, group)
            for position in range(latest, len(self.groups)):
                self.groups[position].position = position

        group.tasks.append(task)
        group.terms.update(task.terms)
        group.nodes.update([task.node], *(self._sources.get(term, ()) for term in task.terms))
        self._group_of[task.node] = self._ready_after[task.node] = group
        self._writers[buffer].append(task)
        if isinstance(task.node, Check):
            self._last_check = max(self._last_check or group, group, key=_POSITION)
        for touched in (buffer, *(load.version.buffer for load in task.loads)):
            self._last_use[touched] = max(self._last_use.get(touched, group), group, key=_POSITION)

    def _later_writers(self, load: Load) -> list[Task]:
        """The tasks so far that overwrite some of what the load reads."""
        writers = self._writers[load.version.buffer]
        first = bisect.bisect_right(writers, load.version.serial, key=lambda writer: writer.node.serial)
        return [writer for writer in writers[first:] if overlap(load, load.layout, writer, writer.write)]

    def _store_before(self, task: Task, load: Load, write: Node) -> None:
        """Keep what the task wants of `load` from before a write: a small part if there is one, or else the latest."""
        load = load.term or load
        reading: dict[Term, None] = {load: None}
        for term in task.terms:
            if any(operand in reading for operand in term.operands):
                reading[term] = None
        older = {
            term: nodes
            for term in reading
            if (nodes := [node for node in self._sources[term] if node.serial < write.serial and node is not task.node])
        }
        # What is stored for a larger load may serve this one too.
        if any(node in self.to_store for nodes in older.values() for node in nodes):
            return
        inner = {operand for term in older for operand in term.operands}
        latest = [max(nodes, key=lambda node: node.serial) for term, nodes in older.items() if term not in inner]
        small = [node for node in older.get(load, ()) if 4 * node.size <= min(late.size for late in latest)]
        choices = (small, latest, [node for nodes in older.values() for node in nodes])
        unstored = ([node for node in nodes if node not in self._group_of] for nodes in choices)
        self.to_store.update(next(filter(None, unstored)))

    def _joins(self, task: Task, group: Group, spoiled: Sequence[tuple[Load, Task]]) -> bool:
        """Whether the task can join. If so, the group takes over its axes, and its loads of the group's results."""
        if not _has_shape_for(task, group) or not has_room_for([task], group, self._policy):
            return False
        local: dict[Load, Task] = {}
        for load in task.loads:
            layout = group.lifted(load.layout)
            for writer in reversed(group.tasks):
                is_source = writer.node.buffer is load.version.buffer and writer.node.serial <= load.version.serial
                if is_source and overlap(load, layout, writer, group.lifted(writer.write)):
                    if load.box or clash(load, layout, writer, group.lifted(writer.write)):
                        return False
                    local[load] = writer
                    break
        pairs = [(load, writer) for load, writer in spoiled if self._group_of[writer.node] is group]
        if isinstance(task.node, Update):
            pairs += [(load, task) for load in (*group.loads, *task.loads) if load.version.buffer is task.node.buffer]
            pairs += [(other.written, task) for other in group.tasks if other.node.buffer is task.node.buffer]
        for load, writer in pairs:
            # One thread stores a row's result, while others may still be about to read it.
            meets = clash if writer.domain == group.domain else overlap
            if load not in local and meets(load, group.lifted(load.layout), writer, group.lifted(writer.write)):
                return False
        # Only the last pass of a row kernel scans.
        if local and task.axes is not None and any(isinstance(other.node, Scan) for other in group.tasks):
            return False
        if {Scan, PartialSums} <= {type(other.node) for other in (*group.tasks, task)}:
            return False
        axes = group.axes if task.axes is None else task.axes
        if axes is not None and not local and not _suits(task, group):
            return False
        group.local.update(local)
        group.axes = axes
        return True


def _size(load: Load) -> int:
    return math.prod(load.layout.shape)


def producer(version: Node) -> Node:
    return version.operands[0] if isinstance(version, Result) else version


def _has_shape_for(task: Task, group: Group) -> bool:
    if task.runs_alone or group.tasks[0].runs_alone:
        return False
    # Only a map's domain can be cut.
    if (task.choices and group.axes is not None) or (task.axes is not None and group.has_choices):
        return False
    if task.domain == group.domain:
        return task.axes in (None, group.axes) or (group.axes is None and _has_short_rows(task))
    kept = tuple(extent for axis, extent in enumerate(group.domain) if axis not in (group.axes or ()))
    return task.axes is None and task.domain == kept


def _has_short_rows(task: Task) -> bool:
    """A long row takes a pass to reduce and another to store, so maps that are stored anyway would run twice."""
    assert isinstance(task.node, AlongAxes) and task.axes is not None
    length = math.prod(task.domain[axis] for axis in task.axes)
    return fits_on_chip(length, task.node.reducer.dtype, is_along=True)


def has_room_for(more: Sequence[Task], group: Group, policy: Policy) -> bool:
    terms, tasks = group.terms.union(*(task.terms for task in more)), (*group.tasks, *more)
    arrays = len(tasks) + operand_count(terms)
    reductions = sum(other.axes is not None for other in tasks)
    # A reduction and the store of its result cannot be made smaller.
    if len(tasks) == 2 and group.axes is not None and more[0].axes is None and instructions_of(more[0].terms) <= 1:
        return True
    if any(task.choices for task in tasks):
        results = [task.results[0] for task in tasks]
        if has_too_many_cells(results, terms, group.domain, policy):
            return False
        arrays = min(arrays, len(tasks) + most_read(results))
    row_arrays = policy.row_arrays if policy.joins_reductions else 0
    if reductions and len(tasks) + sum(isinstance(term, Load) for term in terms) > row_arrays:
        return False
    # In a kernel of their own, the tasks would repeat the work that they share with the group.
    shared = instructions_of(group.terms.intersection(term for task in more for term in task.terms))
    return (
        arrays <= min(policy.kernel_arrays, most_operands(len(group.domain)))
        and reductions <= policy.row_reductions
        and instructions_of(terms) <= policy.kernel_instructions + shared
    )


def has_too_many_cells(results: Sequence[Term], terms: Collection[Term], domain: Shape, policy: Policy) -> bool:
    """Unless the choices are uniform, each cell may need a functor of its own."""
    cells = len(cells_of(results, domain))
    is_uniform = all(term.is_uniform for term in terms if isinstance(term, Choice))
    return cells > policy.boxes or (not is_uniform and cells * instructions_of(terms) > policy.box_instructions)


def _suits(task: Task, group: Group) -> bool:
    """Whether a task gains from a row kernel though it needs no result: it shares a read, or its rows lie alike."""
    if any(load in group.terms for load in task.loads):
        return True
    return task.axes == group.axes and _fastest_axes(task.loads) == _fastest_axes(group.loads)


def _fastest_axes(loads: Iterable[Load]) -> set[int]:
    streamed = (load.layout.strides for load in loads if load.layout.strides and all(load.layout.strides))
    return {min(range(len(strides)), key=lambda axis: abs(strides[axis])) for strides in streamed}
