"""The scheduler: from the roots of a graph to the kernels that put them in memory."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cuops.graph.nodes import Map, Node, Parameter, Pieces, needed_for
from cuops.kernels.source import most_operands
from cuops.schedule.group import Group, Grouping, has_too_many_cells
from cuops.schedule.inline import Inlining
from cuops.schedule.launches import Launch, launches_of
from cuops.schedule.policy import DEFAULT_POLICY, Policy
from cuops.schedule.terms import (
    Apply,
    Choice,
    Load,
    Task,
    Term,
    in_order,
    instructions_of,
    most_read,
    operand_count,
    outermost,
)


@dataclass(frozen=True)
class Schedule:
    nodes: Sequence[Node]  # the whole graph, in the order of the program
    groups: Sequence[Group]  # in an order in which they could run
    launches: Sequence[Launch]


def schedule(roots: Sequence[Node], policy: Policy = DEFAULT_POLICY) -> Schedule:
    """Each round inlines what it can. If that proves impossible somewhere, the next round stores more."""
    nodes, stored = needed_for(roots), set[Node]()
    while True:
        inlining = Inlining(nodes, stored, policy)
        parts = {node for task in inlining.tasks for node in _part_to_store(task, inlining)} - stored
        for task in (task for task in inlining.tasks if task.choices):
            # What is stored for one task may take the cuts from another.
            if all(parts.isdisjoint(inlining.sources[term]) for term in task.terms):
                parts.update(set(_cuts_to_store(task, inlining, policy)) - stored)
        if parts:
            stored |= parts
            continue
        grouping = Grouping(inlining, policy)
        if not grouping.to_store:
            if repeated := set(_repeated_work(grouping.groups, inlining, policy)) - stored:
                stored |= repeated
                continue
            read = (load.version for group in grouping.groups for load in group.loads)
            buffers = {node.buffer for node in (*roots, *read)}
            return Schedule(nodes, grouping.groups, launches_of(grouping.groups, buffers, inlining.terms, policy))
        assert not grouping.to_store <= stored
        stored |= grouping.to_store


def _repeated_work(groups: Sequence[Group], inlining: Inlining, policy: Policy) -> Iterator[Node]:
    """Yield the maps that so many kernels compute that loading them is cheaper, as with a loop's invariants."""
    counts: Counter[Term] = Counter(term for group in groups for term in group.terms if isinstance(term, Apply))
    largest = {one for term in counts for one in term.operands if counts[term] < counts.get(one, 0) > 2}
    for term in largest:
        parts, node = in_order([term]), max(inlining.sources[term], key=lambda node: node.serial)
        loads = [load for load in parts if isinstance(load, Load) and all(load.layout.strides)]
        arrays, size = len({load.version for load in loads}), max((math.prod(t.layout.shape) for t in loads), default=0)
        # Storing is a write and a read, so each further array that is read counts for half of it.
        saved = instructions_of(parts) + (arrays - 1) * policy.storing_instructions // 2
        if saved * (counts[term] - 1) > 2 * policy.storing_instructions and node.size <= 2 * size:
            yield node


def _cuts_to_store(task: Task, inlining: Inlining, policy: Policy) -> Iterable[Node]:
    """Only a map's domain can be cut, and only into so many cells."""
    if task.axes is None and not task.runs_alone:
        if not has_too_many_cells(task.results, task.terms, task.domain, policy):
            return ()
        inner = (choice for choice in task.choices if choice not in task.results)
        choices = [one for one in inner if not any(isinstance(term, Choice) for term in in_order(one.operands))]
    else:
        choices, read = [term for term in outermost(task.results) if isinstance(term, Choice)], task.node.operands[-1]
        # One array of terms is less than several of pieces.
        if len(choices) > 1 and isinstance(read.base, Map) and read.base.size <= 2 * read.size:
            return [read.base]
    pieces = ([node for node in inlining.sources[choice] if isinstance(node, Pieces)] for choice in choices)
    return [node for nodes in pieces for node in nodes]


def _part_to_store(task: Task, inlining: Inlining) -> Iterable[Node]:
    """If a kernel cannot be passed all that the task reads: the maps of its largest part that one can be.

    Each view of an inlined map multiplies its loads, and each axis adds a stride to them all.
    """
    most = most_operands(max(len(layout.shape) for layout in (task.write, *(load.layout for load in task.loads))))
    if operand_count(task.terms) < most or most_read(task.results) < most:
        return ()
    reads: dict[Term, set[Term]] = {}
    for term in task.terms:
        is_read = isinstance(term, Load | Parameter)
        reads[term] = {term} if is_read else set().union(*map(reads.__getitem__, term.operands))
    parts = [term for term in task.terms if 1 < len(reads[term]) < most]
    return inlining.sources[max(parts, key=lambda term: len(reads[term]))] if parts else ()
