"""From groups to launches: a domain is cut into cells at the boxes of its choices, and small maps join large ones.

In ``roll(u, 1) + u``, with `u` a vector of 100, the one group has two cells. That of 99 elements computes
``u[:-1] + u[1:]``, and that of one element ``u[-1] + u[0]``. Neither touches what the other writes, so they run
in one launch, as a boundary's stores do with the interior's.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cuops.graph import boxes
from cuops.graph.boxes import Box, is_thin
from cuops.graph.nodes import Check, Node, Update
from cuops.schedule.group import Group, has_room_for, producer
from cuops.schedule.hazards import overlap
from cuops.schedule.policy import Policy
from cuops.schedule.terms import Apply, Choice, Load, Task, Term, Terms, cells_of, instructions_of, outermost


@dataclass(eq=False)
class Part:
    """A group with no choices, or a cell of one. `origin` is that group, and `stores` the tasks that reach memory."""

    group: Group
    stores: list[Task]
    origin: Group

    def __post_init__(self) -> None:
        self.size = math.prod(self.group.domain)
        self.is_map = self.group.axes is None and not self.group.tasks[0].runs_alone
        self.writes = self.stores if self.is_map else self.group.tasks
        # What it reads and writes, by buffer. A call stands for all of its results.
        self.touches: defaultdict[Node, list[Load]] = defaultdict(list)
        for load in (*dict.fromkeys(self.group.loads), *(task.written for task in self.writes)):
            self.touches[producer(load.version.buffer)].append(load)

    def must_follow(self, other: "Part") -> bool:
        """`other` is earlier in the order of the groups."""
        if self.origin is other.origin:
            return False
        if isinstance(other.group.tasks[0].node, Check):
            return any(isinstance(task.node, Update) for task in self.writes) or self._meets(other)
        return self._meets(other) or other._meets(self)

    def _meets(self, other: "Part") -> bool:
        """Whether this one touches what the other writes."""
        return any(
            writer.runs_alone or overlap(load, load.layout, writer, writer.write)
            for writer in other.writes
            for load in self.touches.get(producer(writer.node.buffer), ())
        )


@dataclass(eq=False)
class Launch:
    """`main` has its kernel's usual path. The `boxes` are small maps, for which further blocks take single elements."""

    main: Part
    boxes: list[Part] = field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        return [self.main, *self.boxes]


def launches_of(groups: Sequence[Group], stored: Collection[Node], terms: Terms, policy: Policy) -> list[Launch]:
    """`stored` has the buffers that reach memory. A result that only its own kernel uses is not among them."""
    packing = _Packing(terms, policy)
    for group in groups:
        # Of several tasks that write the same elements, only the last does.
        tasks = (task for task in group.tasks if task.node.buffer in stored and task.node.size)
        whole = Part(group, list({(task.node.buffer, task.write): task for task in tasks}.values()), group)
        if group.has_choices:
            cells = cells_of([task.results[0] for task in group.tasks], group.domain)
            for part in _cut(whole, sorted(cells, key=boxes.size_of, reverse=True), terms):
                packing.add(part)
        elif whole.stores or group.tasks[0].runs_alone:
            packing.add(whole)
    return packing.launches


class _Packing:
    def __init__(self, terms: Terms, policy: Policy) -> None:
        self._terms, self._policy = terms, policy
        self.launches: list[Launch] = []

    def add(self, part: Part) -> None:
        """Join the latest launch that has room, if nothing on the way there must come first."""
        for launch in self.launches[: -self._policy.look_back - 1 : -1] if part.is_map else ():
            if any(part.must_follow(other) for other in launch.parts):
                break
            if launch.main.is_map and (self._merged(part, launch) or self._added_as_box(part, launch)):
                return
        self.launches.append(Launch(part))

    def _merged(self, part: Part, launch: Launch) -> bool:
        """Domains that differ only by a thin rim, as on a staggered grid, become one map and boxes for the rims."""
        pair, policy = (launch.main, part), self._policy
        domains = [one.group.domain for one in pair]
        if len(domains[0]) != len(domains[1]) or not has_room_for(part.group.tasks, launch.main.group, policy):
            return False
        shared = boxes.whole(tuple(map(min, *domains)))
        rims = [boxes.without(boxes.whole(domain), [shared]) for domain in domains]
        if any(rims):
            size, instructions = boxes.size_of(shared), sum(instructions_of(one.group.terms) for one in pair)
            is_alike = size > policy.box_elements and all(is_thin(one.size - size, size) for one in pair)
            if not is_alike or len(launch.boxes) + len(shared) > policy.boxes or instructions > policy.rim_instructions:
                return False
        elif all(one.group is one.origin for one in pair):
            # The groups were kept apart for a reason.
            return False
        cut = [[*_cut(one, [shared, *rim], self._terms)] if rim else [one] for one, rim in zip(pair, rims, strict=True)]
        if any(len(parts) != len(rim) + 1 for parts, rim in zip(cut, rims, strict=True)):
            return False
        (first, *first_rims), (second, *second_rims) = cut
        ours, theirs = first.group, second.group
        group = Group([*ours.tasks, *theirs.tasks], ours.domain, None, ours.local | theirs.local)
        group.terms, group.nodes = ours.terms | theirs.terms, ours.nodes | theirs.nodes
        origin = first.origin if first.origin is second.origin else dataclasses.replace(group)
        launch.main = Part(group, [*first.stores, *second.stores], origin)
        launch.boxes += [*first_rims, *second_rims]
        return True

    def _added_as_box(self, part: Part, launch: Launch) -> bool:
        small, large = (launch.main, part) if part.size > launch.main.size else (part, launch.main)
        if small.size > self._policy.box_elements and not is_thin(small.size, large.size):
            return False
        # The cells of a group were judged together.
        origins = {box.origin: box for box in (*launch.boxes, small)}
        instructions = sum(instructions_of(box.group.terms) + 1 for box in origins.values())
        if len(launch.boxes) >= self._policy.boxes or instructions > self._policy.box_instructions:
            return False
        launch.main, launch.boxes = large, [*launch.boxes, small]
        return True


def _cut(part: Part, cells: Iterable[Box], terms: Terms) -> Iterator[Part]:
    group = part.group
    for cell in cells:
        within: dict[Term, Term] = {}
        results: dict[Task, Term] = {}
        for task in group.tasks:
            within |= {load: results[group.local[load]] for load in task.loads if load in group.local}
            results[task] = _within(task.results[0], cell, terms, within)
        tasks = [Task(task.node, boxes.sliced(task.write, cell).squeezed(), [results[task]]) for task in part.stores]
        if tasks := [task for task in tasks if not _changes_nothing(task)]:
            found = {term for task in tasks for term in task.terms}
            yield Part(Group(tasks, tasks[0].domain, terms=found, nodes=group.nodes), tasks, part.origin)


def _within(result: Term, cell: Box, terms: Terms, known: dict[Term, Term]) -> Term:
    """The term for the elements of a cell, in which each choice falls one way."""
    for term in (term for term in outermost([result]) if term not in known):
        if isinstance(term, Choice):
            box, chosen = next(
                pair for pair in zip(term.boxes, term.operands, strict=True) if boxes.meet(pair[0], cell)
            )
            known[term] = _within(chosen, boxes.inside(cell, box), terms, {})
        elif isinstance(term, Load):
            layout = boxes.sliced(term.layout, cell).squeezed()
            known[term] = terms.load(term.version, term.dtype, layout, term.reach)
        elif isinstance(term, Apply):
            known[term] = terms.apply(term.formula, tuple([known[one] for one in term.operands]), term.instructions)
        else:
            known[term] = term
    return known[result]


def _changes_nothing(task: Task) -> bool:
    (load,) = task.results
    is_copy = isinstance(load, Load) and not load.reach and load.version.buffer is task.node.buffer
    return is_copy and (task.loads[0].layout, load.dtype) == (task.write, task.node.dtype)
