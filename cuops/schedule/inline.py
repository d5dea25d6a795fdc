"""From nodes to tasks: what is stored, and for each store the expression over what is already in memory.

A view of an intermediate is pushed down to the arrays that it was computed from, where it is only other strides.
For example, with `u` a vector of 100 float32:

    y = 2 * u               # a map, which nothing asks to store
    return y[1:] - y[:-1]   # a map that is stored, and so a task

Going backwards, the task wants `y` at two layouts, from byte 4 and from byte 0. Each is carried through the map onto
`u`. Going forwards, `y` becomes a term for each layout, so the one task is ``2 * u[1:] - 2 * u[:-1]``, over two loads.
Were `y` so costly that computing it twice took longer than storing it, it would be a task too, and the loads would
be of `y`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeVar

from cuops import dtypes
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
    Scatter,
    Update,
)
from cuops.layout import Layout
from cuops.schedule.policy import Policy
from cuops.schedule.terms import INSTRUCTIONS, Apply, Load, Task, Term, instructions_in, stored_dtype

_Term = TypeVar("_Term", bound="Load | Apply")


class Inlining:
    """It finds `tasks`, in the order of the program, and `sources`, the map nodes that each term came from."""

    def __init__(self, nodes: Sequence[Node], stored: Collection[Node], policy: Policy) -> None:
        """`nodes` has each after its operands. The maps among `stored` are stored, and any others that are worth it."""
        self._stored, self._policy = set(stored), policy
        self._terms: dict[Hashable, Term] = {}
        self.sources: defaultdict[Term, set[Node]] = defaultdict(set)
        # For each map: where its elements are wanted, and for each such layout, where those of its operands then are.
        self._uses: defaultdict[Node, dict[Layout, list[Layout]]] = defaultdict(dict)
        self._inlined: dict[tuple[Node, Layout], Term] = {}

        costs = self._cut_to_size(nodes)
        roots: dict[Node, tuple[Layout, list[tuple[Node, Layout]]]] = {}
        for node in reversed(nodes):
            if isinstance(node, Map):
                self._decide(node, costs[node])
            if root := self._root_of(node):
                roots[node] = root
                for operand, layout in root[1] if not isinstance(node, Map) else ():
                    self._uses[operand.base][layout] = []
        self.tasks: list[Task] = []
        for node in nodes:
            if isinstance(node, Map):
                for layout, layouts in self._uses[node].items():
                    self._inlined[node, layout] = self._apply(node, layouts)
            if node in roots:
                self.tasks.append(self._task(node, *roots[node]))

    def _cut_to_size(self, nodes: Sequence[Node]) -> dict[Node, int]:
        """Return the instructions of each map, with all that would be inlined in it."""
        costs: dict[Node, int] = {}
        # As bit sets: a bit for each instruction, and one for each array.
        work: dict[Node, int] = {}
        arrays: dict[Node, int] = {}
        array_bit = {node: 0 if isinstance(node, Literal) else 1 << number for number, node in enumerate(nodes)}
        next_bit = 0
        for node in nodes:
            if not isinstance(node, Map):
                continue
            its_work, next_bit = ((1 << instructions_in(node)) - 1) << next_bit, next_bit + instructions_in(node)
            while True:
                inlined = [one.base for one in node.operands if one.base in work and one.base not in self._stored]
                work[node], arrays[node] = its_work, 0
                for operand in node.operands:
                    work[node] |= work[operand.base] if operand.base in inlined else 0
                    arrays[node] |= arrays[operand.base] if operand.base in inlined else array_bit[operand]
                is_short = work[node].bit_count() <= self._policy.kernel_instructions
                if is_short and arrays[node].bit_count() < self._policy.kernel_arrays:
                    break
                self._stored.add(max(inlined, key=lambda one: work[one].bit_count() + 10 * arrays[one].bit_count()))
            costs[node] = work[node].bit_count() + arrays[node].bit_count()
        return costs

    def _decide(self, node: Map, cost: int) -> None:
        """Store the map or inline it, now that all its users have been seen."""
        uses = self._uses[node]
        if node not in self._stored and not _is_worth_storing(node, cost, uses, self._policy):
            followed = {layout: _operand_layouts(node, layout) for layout in uses}
            uses.update({layout: layouts for layout, layouts in followed.items() if layouts is not None})
            if None in followed.values():
                self._stored.add(node)
        else:
            self._stored.add(node)
        if node in self._stored:
            whole = node.layout.squeezed()
            uses = self._uses[node] = {whole: _operand_layouts(node, whole) or []}
        for layouts in uses.values():
            for operand, layout in zip(node.operands, layouts, strict=True):
                self._uses[operand.base][layout] = []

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
        if isinstance(node, Map) and node in self._stored:
            return node.layout.squeezed(), []
        if isinstance(node, Update | Fresh) and node.operands:
            value = node.operands[-1]
            return node.layout.squeezed(), [(value, value.layout.over(node.shape).squeezed())]
        return None

    def _task(self, node: Node, write: Layout, reads: Sequence[tuple[Node, Layout]]) -> Task:
        results = [self._inlined[node, write]] if isinstance(node, Map) else [self._term(*read) for read in reads]
        if not isinstance(node, AlongAxes):
            return Task(node, write, results)
        axes = [axis for axis, extent in enumerate(node.operands[0].shape) if extent != 1]
        return Task(node, write, results, tuple(position for position, axis in enumerate(axes) if axis in node.axes))

    def _term(self, node: Node, layout: Layout) -> Term:
        base = node.base
        if isinstance(base, Parameter | Literal):
            return base
        if isinstance(base, Map) and base not in self._stored:
            return self._inlined[base, layout]
        if isinstance(node, Addresses):
            return self._unique(Load, base, dtypes.INT64, layout, self._unique(Load, base, node.dtype, node.reach))
        return self._unique(Load, base, node.dtype, layout)

    def _apply(self, node: Map, layouts: Sequence[Layout]) -> Term:
        formula, operands = node.formula, tuple(map(self._term, node.operands, layouts))
        first = operands[0]
        is_exact = not formula.rounds or (isinstance(first, Apply) and first.formula.rounds and first.formula.is_copy)
        is_exact |= isinstance(first, Load) and stored_dtype(first.version, first.dtype) == first.dtype
        if formula.is_copy and is_exact and first.dtype == formula.loop[0] == formula.result:
            term = first
        else:
            term = self._unique(Apply, formula, operands, instructions_in(node))
        self.sources[term].add(node)
        return term

    def _unique(self, kind: Callable[..., _Term], *fields: Hashable) -> _Term:
        key = (kind, *fields)
        if key not in self._terms:
            self._terms[key] = kind(*fields)
        return self._terms[key]  # type: ignore[return-value]


def _is_worth_storing(node: Map, cost: int, uses: Collection[Layout], policy: Policy) -> bool:
    if node.formula.is_copy and cost <= 2:
        return False
    evaluations = sum(math.prod(layout.shape) for layout in uses)
    is_repeated = (
        len(uses) > policy.repeats or cost * (evaluations - node.size) > policy.storing_instructions * node.size
    )
    if len(uses) > 1 and is_repeated and cost * (len(uses) - 1) > policy.storing_instructions:
        return True
    is_costly = cost > INSTRUCTIONS["medium"] and cost * (evaluations - node.size) >= policy.launch_instructions
    return is_costly and evaluations >= 4 * node.size


def _operand_layouts(node: Map, layout: Layout) -> list[Layout] | None:
    """Carry a view of the map onto each operand. That fails, with None, when a reshape merges a broadcast axis."""
    layouts = [layout.carried(node.layout, operand.layout.over(node.shape)) for operand in node.operands]
    found = [one for one in layouts if one is not None]
    return found if len(found) == len(layouts) else None
