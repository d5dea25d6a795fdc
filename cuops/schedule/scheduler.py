"""The scheduler: from the roots of a graph to the kernels that put them in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cuops.graph.nodes import Node, Parameter, needed_for
from cuops.kernels.source import most_operands
from cuops.schedule.group import Group, Grouping
from cuops.schedule.inline import Inlining
from cuops.schedule.policy import DEFAULT_POLICY, Policy
from cuops.schedule.terms import Load, Task, Term, operand_count


@dataclass(frozen=True)
class Schedule:
    nodes: Sequence[Node]  # the whole graph, in the order of the program
    groups: Sequence[Group]  # in the order of their launches
    # The buffers that reach memory. A result that only its own kernel uses is not among them.
    stored: frozenset[Node]

    def stores_of(self, group: Group) -> list[Task]:
        """The group's tasks that write to memory. Of several that write the same elements, only the last does."""
        tasks = (task for task in group.tasks if task.node.buffer in self.stored and task.node.size)
        return list({(task.node.buffer, task.write): task for task in tasks}.values())


def schedule(roots: Sequence[Node], policy: Policy = DEFAULT_POLICY) -> Schedule:
    """Each round inlines what it can. If that proves impossible somewhere, the next round stores more."""
    nodes, stored = needed_for(roots), set[Node]()
    while True:
        inlining = Inlining(nodes, stored, policy)
        if parts := {node for task in inlining.tasks for node in _part_to_store(task, inlining)} - stored:
            stored |= parts
            continue
        grouping = Grouping(inlining, policy)
        if not grouping.to_store:
            read = (load.version for group in grouping.groups for load in group.loads)
            return Schedule(nodes, grouping.groups, frozenset(node.buffer for node in (*roots, *read)))
        assert not grouping.to_store <= stored
        stored |= grouping.to_store


def _part_to_store(task: Task, inlining: Inlining) -> Iterable[Node]:
    """If a kernel cannot be passed all that the task reads: the maps of its largest part that one can be.

    Each view of an inlined map multiplies its loads, and each axis adds a stride to them all.
    """
    most = most_operands(max(len(layout.shape) for layout in (task.write, *(load.layout for load in task.loads))))
    if operand_count(task.terms) < most:
        return ()
    reads: dict[Term, set[Term]] = {}
    for term in task.terms:
        is_read = isinstance(term, Load | Parameter)
        reads[term] = {term} if is_read else set().union(*map(reads.__getitem__, term.operands))
    parts = [term for term in task.terms if 1 < len(reads[term]) < most]
    return inlining.sources[max(parts, key=lambda term: len(reads[term]))] if parts else ()
