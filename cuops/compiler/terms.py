"""From nodes to tasks: what is stored, and for each store the expression over what is already in memory.

A view of an intermediate is pushed down to the arrays that it was computed from, where it is only other strides.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from cuops import dtypes
from cuops.compiler.graph import (
    Addresses,
    Call,
    Formula,
    Fresh,
    Literal,
    Map,
    Node,
    Number,
    PartialSums,
    Reduce,
    Scan,
    Scatter,
    Update,
)
from cuops.compiler.rewrites import is_square
from cuops.dtypes import DType
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape

# Rough instructions for an operation of each cost class.
INSTRUCTIONS = {"light": 1, "medium": 14, "heavy": 60}
# Compile time grows faster than a kernel's size, so a longer expression is cut here.
MAX_KERNEL_INSTRUCTIONS = 600
# A thread holds a line of each array in its registers.
MAX_KERNEL_ARRAYS = 64
# Writing an element and reading it back takes as long as about this many instructions.
_STORING_INSTRUCTIONS = 40
# More shifted copies of an expression than a 3 x 3 stencil makes would multiply at the next stencil.
_MOST_REPEATS = 9
# A launch takes as long as about this many instructions, so hoisting must save more.
_LAUNCH_INSTRUCTIONS = 1 << 20

_Term = TypeVar("_Term", bound="Load | Apply")


@dataclass(frozen=True, eq=False)
class Load:
    """Elements of one version of a buffer. The layout's shape is the task's domain."""

    version: Node
    dtype: DType
    layout: Layout
    # If it gives addresses and not elements: all that may be read from them.
    reach: "Load | None" = None
    operands = ()


@dataclass(frozen=True, eq=False)
class Apply:
    formula: Formula
    operands: tuple["Term", ...]
    instructions: int

    @property
    def dtype(self) -> DType:
        return self.formula.result


@dataclass(frozen=True, eq=False)
class RowResult:
    """The term for a reduction's result."""

    reducer: Reducer
    divisor: float
    dtype: DType
    operands: tuple["Term"]


@dataclass(frozen=True, eq=False)
class Running:
    """The term for a scan's elements."""

    reducer: Reducer
    dtype: DType
    operands: tuple["Term"]


Term: TypeAlias = Load | Apply | RowResult | Running | Number | Literal


@dataclass(eq=False)
class Task:
    """One node that is written to memory: a term for each point of a domain, perhaps reduced; or a call."""

    node: Node
    write: Layout  # over the domain, which has no axes of extent 1
    results: Sequence[Term]  # the one term, or a call's operands
    axes: tuple[int, ...] | None = None  # of the domain, if it is reduced or scanned
    terms: list[Term] = field(init=False)
    loads: list[Load] = field(init=False)

    def __post_init__(self) -> None:
        self.terms = in_order(self.results)
        self.loads = [term for term in self.terms if isinstance(term, Load)]

    @property
    def runs_alone(self) -> bool:
        return isinstance(self.node, Call | Scatter)

    @property
    def domain(self) -> Shape:
        return self.write.shape


def in_order(
    results: Iterable[Term], operands_of: Callable[[Term], Sequence[Term]] = operator.attrgetter("operands")
) -> list[Term]:
    """The results and all that they depend on, each after its operands, in an order that only structure decides."""
    found: dict[Term, None] = {}
    pending = [(term, False) for term in reversed(list(results))]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            found[term] = None
        elif term not in found:
            pending += [(term, True), *((operand, False) for operand in reversed(operands_of(term)))]
    return list(found)


def instructions_of(terms: Iterable[Term]) -> int:
    return sum(term.instructions for term in terms if isinstance(term, Apply))


class Inlining:
    """Has `tasks`, in the order in which they were written, and `sources`, the map nodes that each term came from."""

    def __init__(self, nodes: Sequence[Node], stored: Collection[Node]) -> None:
        """`nodes` has each after its operands. The maps among `stored` are stored, and any others that are worth it."""
        self._stored = set(stored)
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
                for operand, place in root[1] if not isinstance(node, Map) else ():
                    self._uses[operand.base][place] = []
        self.tasks: list[Task] = []
        for node in nodes:
            if isinstance(node, Map):
                for place, places in self._uses[node].items():
                    self._inlined[node, place] = self._apply(node, places)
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
            own, next_bit = ((1 << instructions_in(node)) - 1) << next_bit, next_bit + instructions_in(node)
            while True:
                inlined = [one.base for one in node.operands if one.base in work and one.base not in self._stored]
                work[node], arrays[node] = own, 0
                for operand in node.operands:
                    work[node] |= work[operand.base] if operand.base in inlined else 0
                    arrays[node] |= arrays[operand.base] if operand.base in inlined else array_bit[operand]
                if work[node].bit_count() <= MAX_KERNEL_INSTRUCTIONS and arrays[node].bit_count() < MAX_KERNEL_ARRAYS:
                    break
                self._stored.add(max(inlined, key=lambda one: work[one].bit_count() + 10 * arrays[one].bit_count()))
            costs[node] = work[node].bit_count() + arrays[node].bit_count()
        return costs

    def _decide(self, node: Map, cost: int) -> None:
        """All of the node's users have been seen."""
        uses = self._uses[node]
        if node not in self._stored and not _is_worth_storing(node, cost, uses):
            followed = {place: _operand_places(node, place) for place in uses}
            uses.update({place: own for place, own in followed.items() if own is not None})
            if None in followed.values():
                self._stored.add(node)
        else:
            self._stored.add(node)
        if node in self._stored:
            whole = node.layout.squeezed()
            uses = self._uses[node] = {whole: _operand_places(node, whole) or []}
        for places in uses.values():
            for operand, place in zip(node.operands, places, strict=True):
                self._uses[operand.base][place] = []

    def _root_of(self, node: Node) -> tuple[Layout, list[tuple[Node, Layout]]] | None:
        """For a node that is a task: where it writes, and what it reads where."""
        if isinstance(node, Call):
            return node.layout, [(operand, operand.layout) for operand in node.operands]
        if isinstance(node, Scatter):
            return node.layout, [(operand, operand.layout) for operand in node.operands[1:]]
        if isinstance(node, Reduce | Scan | PartialSums):
            place = node.layout.along([1]) if isinstance(node, PartialSums) else node.layout
            return place.over(node.operands[0].shape).squeezed(), [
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
        if not isinstance(node, Reduce | Scan | PartialSums):
            return Task(node, write, results)
        axes = [axis for axis, extent in enumerate(node.operands[0].shape) if extent != 1]
        return Task(node, write, results, tuple(place for place, axis in enumerate(axes) if axis in node.axes))

    def _term(self, node: Node, place: Layout) -> Term:
        base = node.base
        if isinstance(base, Number | Literal):
            return base
        if isinstance(base, Map) and base not in self._stored:
            return self._inlined[base, place]
        if isinstance(node, Addresses):
            return self._one(Load, base, dtypes.INT64, place, self._one(Load, base, node.dtype, node.reach))
        return self._one(Load, base, node.dtype, place)

    def _apply(self, node: Map, places: Sequence[Layout]) -> Term:
        formula, operands = node.formula, tuple(map(self._term, node.operands, places))
        first = operands[0]
        is_exact = not formula.rounds or (isinstance(first, Apply) and first.formula.rounds and first.formula.is_copy)
        is_exact |= isinstance(first, Load) and stored_dtype(first.version, first.dtype) == first.dtype
        if formula.is_copy and is_exact and first.dtype == formula.loop[0] == formula.result:
            term = first
        else:
            term = self._one(Apply, formula, operands, instructions_in(node))
        self.sources[term].add(node)
        return term

    def _one(self, kind: Callable[..., _Term], *fields: Hashable) -> _Term:
        key = (kind, *fields)
        if key not in self._terms:
            self._terms[key] = kind(*fields)
        return self._terms[key]  # type: ignore[return-value]


def stored_dtype(node: Node, dtype: DType) -> DType:
    """A 16-bit intermediate is not rounded by being stored."""
    return dtypes.computed(dtype) if isinstance(node, Map | Reduce | Scan) else dtype


def instructions_in(node: Map) -> int:
    """The compiler reduces ``x ** 2`` to a product."""
    return INSTRUCTIONS["light" if is_square(node) else node.formula.functor.cost]


def _is_worth_storing(node: Map, cost: int, uses: Collection[Layout]) -> bool:
    if node.formula.is_copy and cost <= 2:
        return False
    evaluations = sum(math.prod(place.shape) for place in uses)
    is_repeated = len(uses) > _MOST_REPEATS or cost * (evaluations - node.size) > _STORING_INSTRUCTIONS * node.size
    if len(uses) > 1 and is_repeated and cost * (len(uses) - 1) > _STORING_INSTRUCTIONS:
        return True
    is_costly = cost > INSTRUCTIONS["medium"] and cost * (evaluations - node.size) >= _LAUNCH_INSTRUCTIONS
    return is_costly and evaluations >= 4 * node.size


def _operand_places(node: Map, place: Layout) -> list[Layout] | None:
    """None if some operand's elements lie at no fixed strides, as when a reshape merges a broadcast axis."""
    places = [place.carried(node.layout, operand.layout.over(node.shape)) for operand in node.operands]
    found = [own for own in places if own is not None]
    return found if len(found) == len(places) else None
