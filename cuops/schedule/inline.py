"""From nodes to tasks: what is stored, and for each store the expression over what is already in memory.

A view of an intermediate is pushed down to the arrays that it was computed from, where it is only other strides.
For example, with `u` a vector of 100 float32:

    y = 2 * u               # a map, which nothing asks to store
    return y[1:] - y[:-1]   # a map that is stored, and so a task

Going backwards, the task wants `y` at two layouts, from byte 4 and from byte 0. Each is carried through the map onto
`u`. Going forwards, `y` becomes a term for each layout, so the one task is ``2 * u[1:] - 2 * u[:-1]``, over two loads.
Were `y` so costly that computing it twice took longer than storing it, it would be a task too, and the loads would
be of `y`.

Pieces are inlined in the same way. Each layout is cut at their boxes, and becomes a choice among the terms of those.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from cuops import dtypes
from cuops.graph import boxes
from cuops.graph.boxes import Box, Coordinates, is_thin
from cuops.graph.nodes import (
    Addresses,
    AlongAxes,
    Call,
    Fresh,
    Literal,
    Map,
    Node,
    Parameter,
    PartialSums,
    Pieces,
    Scatter,
    Update,
)
from cuops.layout import Layout
from cuops.schedule.policy import Policy
from cuops.schedule.terms import INSTRUCTIONS, Apply, Choice, Load, Task, Term, Terms, instructions_in, stored_dtype

_INLINED = Map | Pieces
# For each task: where it writes, and what it reads where.
_Roots: TypeAlias = dict[Node, tuple[Layout, list[tuple[Node, Layout]]]]


class _Read(NamedTuple):
    """Where an operand's elements are wanted. For a piece, `box` is the part of the domain that wants them."""

    operand: Node
    layout: Layout
    box: Box = ()


class Inlining:
    """It finds `tasks`, in the order of the program, and `sources`, the maps and pieces that each term came from."""

    def __init__(self, nodes: Sequence[Node], stored: Collection[Node], policy: Policy) -> None:
        """`nodes` has each after its operands. The maps among `stored` are stored, and any others that are worth it."""
        if not policy.joins_reductions:
            reduced = (node.operands[0].base for node in nodes if isinstance(node, AlongAxes))
            stored = {*stored, *(node for node in reduced if isinstance(node, _INLINED))}
        self._stored, self._policy, self.terms = set(stored), policy, Terms()
        self.sources: defaultdict[Term, set[Node]] = defaultdict(set)
        # For each map: where its elements are wanted, and for each such layout, where those of its operands then are.
        self._uses: defaultdict[Node, dict[Layout, list[_Read]]] = defaultdict(dict)
        self._inlined: dict[tuple[Node, Layout], Term] = {}
        # The nodes that would cut their users' domains, and how many inlined pieces each node lies under.
        self._cutting: set[Node] = set()
        self._depths: defaultdict[Node, int] = defaultdict(int)

        has_pieces = any(isinstance(node, Pieces) for node in nodes)
        roots = self._decided(nodes, self._measured(nodes, cuts_to_size=not has_pieces))
        if has_pieces:
            roots = self._decided_again(nodes, set(stored)) or roots
        self.tasks: list[Task] = []
        for node in nodes:
            if isinstance(node, _INLINED):
                for layout, reads in self._uses[node].items():
                    term = self._apply(node, reads) if isinstance(node, Map) else self._choose(node, reads)
                    self._inlined[node, layout] = term
                    self.sources[term].add(node)
            if node in roots:
                self.tasks.append(self._task(node, *roots[node]))

    def _measured(self, nodes: Sequence[Node], *, cuts_to_size: bool) -> dict[Node, int]:
        """Return the instructions of each map, with all that would be inlined in it."""
        costs: dict[Node, int] = {}
        # As bit sets: a bit for each instruction, and one for each array.
        work: dict[Node, int] = {}
        arrays: dict[Node, int] = {}
        array_bit = {node: 0 if isinstance(node, Literal) else 1 << number for number, node in enumerate(nodes)}
        next_bit, self._cutting = 0, set()
        for node in (node for node in nodes if isinstance(node, _INLINED)):
            count, operands = instructions_in(node) if isinstance(node, Map) else 0, _bulk(node)
            its_work, next_bit = ((1 << count) - 1) << next_bit, next_bit + count
            while True:
                inlined = [one.base for one in operands if one.base in work and one.base not in self._stored]
                work[node], arrays[node] = its_work, 0
                for operand in operands:
                    work[node] |= work[operand.base] if operand.base in inlined else 0
                    arrays[node] |= arrays[operand.base] if operand.base in inlined else array_bit[operand]
                is_short = work[node].bit_count() <= self._policy.kernel_instructions
                if (is_short and arrays[node].bit_count() < self._policy.kernel_arrays) or not (
                    cuts_to_size and inlined
                ):
                    break
                self._stored.add(max(inlined, key=lambda one: work[one].bit_count() + 10 * arrays[one].bit_count()))
            costs[node] = work[node].bit_count() + arrays[node].bit_count()
            if isinstance(node, Pieces):
                # Each element is of one piece only.
                costs[node] = max((costs[one] for one in inlined), default=1)
            if isinstance(node, Pieces) or not self._cutting.isdisjoint(inlined):
                self._cutting.add(node)
        return costs

    def _decided_again(self, nodes: Sequence[Node], given: set[Node]) -> _Roots | None:
        """Maps were judged as if all pieces under them were inlined. Judge them again, now that some are stored.

        Only then is anything cut to size. Otherwise those cuts would fall anywhere in the steps of a loop, whose
        kernels would then all differ.
        """
        roots, pieces = None, {node for node in self._stored - given if isinstance(node, Pieces)}
        if pieces and self._stored > given | pieces:
            self._stored = given | pieces
            roots = self._decided(nodes, self._measured(nodes, cuts_to_size=False))
        count, costs = len(self._stored), self._measured(nodes, cuts_to_size=True)
        return self._decided(nodes, costs) if len(self._stored) > count else roots

    def _decided(self, nodes: Sequence[Node], costs: dict[Node, int]) -> _Roots:
        """Go backwards, and return the roots of the tasks."""
        self._uses.clear()
        self._depths.clear()
        roots = {}
        for node in reversed(nodes):
            if isinstance(node, _INLINED):
                self._decide(node, costs[node])
            if root := self._root_of(node):
                roots[node] = root
                for operand, layout in root[1]:
                    self._uses[operand.base][layout] = []
        return roots

    def _decide(self, node: Map | Pieces, cost: int) -> None:
        """Store the map or inline it, now that all its users have been seen."""
        uses, is_stored = self._uses[node], node in self._stored
        is_stored = is_stored or _is_worth_storing(node, cost, uses, self._policy) or self._would_cut_too_much(node)
        followed = {} if is_stored else {layout: _reads_for(node, layout) for layout in uses}
        if is_stored or None in followed.values():
            self._stored.add(node)
            followed, self._depths[node] = {node.layout.squeezed(): _reads_for(node, node.layout.squeezed())}, 0
        self._uses[node] = {layout: reads or [] for layout, reads in followed.items()}
        for reads in self._uses[node].values():
            depth = self._depths[node] + (isinstance(node, Pieces) and len(reads) > 1)
            for operand, layout, _ in reads:
                self._uses[operand.base][layout] = []
                self._depths[operand.base] = max(self._depths[operand.base], depth)

    def _would_cut_too_much(self, node: Map | Pieces) -> bool:
        """The cuts of a stencil multiply in the next stencil, and those of a small array would cut a large one."""
        if node not in self._cutting:
            return False
        sizes = [math.prod(layout.shape) for layout in self._uses[node]]
        if len(sizes) > self._policy.boxes or self._depths[node] >= self._policy.nested_pieces:
            return True
        has_cuts_within = any(one.base in self._cutting and one.base not in self._stored for one in _bulk(node))
        return max(sizes, default=0) >= 4 * node.size or (has_cuts_within and 2 * sum(sizes) > 3 * node.size)

    def _root_of(self, node: Node) -> tuple[Layout, list[tuple[Node, Layout]]] | None:
        """If the node is a task, return where it writes, and what it reads where."""
        if isinstance(node, Call):
            return node.layout, [(operand, operand.layout) for operand in node.operands]
        if isinstance(node, Scatter):
            return node.layout, [(operand, operand.layout) for operand in node.operands[1:]]
        if isinstance(node, AlongAxes):
            layout = node.layout.along([1]) if isinstance(node, PartialSums) else node.layout
            return layout.over(node.operands[0].shape).squeezed(), [
                (node.operands[0], node.operands[0].layout.squeezed())
            ]
        if isinstance(node, _INLINED) and node in self._stored:
            return node.layout.squeezed(), []
        if isinstance(node, Update | Fresh) and node.operands:
            value = node.operands[-1]
            return node.layout.squeezed(), [(value, value.layout.over(node.shape).squeezed())]
        return None

    def _task(self, node: Node, write: Layout, reads: Sequence[tuple[Node, Layout]]) -> Task:
        results = [self._inlined[node, write]] if isinstance(node, _INLINED) else [self._term(*read) for read in reads]
        if not isinstance(node, AlongAxes):
            return Task(node, write, results)
        axes = [axis for axis, extent in enumerate(node.operands[0].shape) if extent != 1]
        return Task(node, write, results, tuple(position for position, axis in enumerate(axes) if axis in node.axes))

    def _term(self, node: Node, layout: Layout) -> Term:
        base = node.base
        if isinstance(base, Parameter | Literal):
            return base
        if isinstance(base, _INLINED) and base not in self._stored:
            return self._inlined[base, layout]
        if isinstance(node, Addresses):
            return self.terms.load(base, dtypes.INT64, layout, self.terms.load(base, node.dtype, node.reach))
        return self.terms.load(base, node.dtype, layout)

    def _apply(self, node: Map, reads: Sequence[_Read]) -> Term:
        formula, operands = node.formula, tuple([self._term(operand, layout) for operand, layout, _ in reads])
        first = operands[0]
        is_exact = not formula.rounds or (isinstance(first, Apply) and first.formula.rounds and first.formula.is_copy)
        # Pieces are values that were stored, and so are rounded already.
        is_exact |= isinstance(first, Choice | Literal)
        is_exact |= isinstance(first, Load) and stored_dtype(first.version, first.dtype) == first.dtype
        if formula.is_copy and is_exact and first.dtype == formula.loop[0] == formula.result:
            return first
        return self.terms.apply(formula, operands, instructions_in(node))

    def _choose(self, node: Pieces, reads: Sequence[_Read]) -> Term:
        operands = tuple([self._term(operand, layout) for operand, layout, _ in reads])
        if len(operands) == 1:
            return operands[0]
        return self.terms.choice(node.dtype, tuple([read.box for read in reads]), operands)


def _bulk(node: Map | Pieces) -> Sequence[Node]:
    """The operands, but for pieces that are thin beside the largest."""
    if isinstance(node, Map):
        return node.operands
    largest = max(operand.size for operand in node.operands)
    return [operand for operand in node.operands if not is_thin(operand.size, largest)]


def _is_worth_storing(node: Map | Pieces, cost: int, uses: Iterable[Layout], policy: Policy) -> bool:
    if (isinstance(node, Pieces) or node.formula.is_copy) and cost <= 2:
        return False
    sizes = [math.prod(layout.shape) for layout in uses]
    # A few uses on a boundary are boxes of another kernel, and share their code.
    largest = max(sizes, default=0) * (len(sizes) <= policy.boxes)
    evaluations, count = sum(sizes), sum(not is_thin(size, largest) for size in sizes)
    is_repeated = count > policy.repeats or cost * (evaluations - node.size) > policy.storing_instructions * node.size
    if count > 1 and is_repeated and cost * (count - 1) > policy.storing_instructions:
        return True
    is_costly = cost > INSTRUCTIONS["medium"] and cost * (evaluations - node.size) >= policy.launch_instructions
    return is_costly and evaluations >= 4 * node.size


def _reads_for(node: Map | Pieces, layout: Layout) -> list[_Read] | None:
    """Carry a view of the node onto its operands. That fails, with None, as when a reshape merges a broadcast axis."""
    if isinstance(node, Pieces):
        return _reads_of_pieces(node, layout)
    reads = [
        _Read(operand, carried)
        for operand in node.operands
        if (carried := layout.carried(node.layout, operand.layout.over(node.shape)))
    ]
    return reads if len(reads) == len(node.operands) else None


def _reads_of_pieces(node: Pieces, layout: Layout) -> list[_Read] | None:
    if 0 in layout.shape:
        return [_Read(node.operands[0], Layout(layout.shape, (0,) * len(layout.shape)))]
    if (found := Coordinates.of(layout, node.layout)) is None:
        return None
    reads = []
    for box, operand in zip(node.boxes, node.operands, strict=True):
        if (part := found.part_in(box)) is None:
            return None
        if all(part):
            reads.append(_Read(operand, boxes.sliced(found.onto(operand.layout, box), part), part))
    return reads
