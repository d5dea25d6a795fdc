"""Terms, which are expressions over what is in memory, and tasks, which write them there."""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar, cast

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph import boxes
from cuops.graph.boxes import Box
from cuops.graph.nodes import Call, Formula, Literal, Map, Node, Parameter, Reduce, Scan, Scatter, is_square
from cuops.kernels.map import Cost
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape

_Term = TypeVar("_Term", bound="Term")

# Rough instructions for an operation of each cost class.
INSTRUCTIONS: dict[Cost, int] = {"light": 1, "medium": 14, "heavy": 60}
# No policy takes so many cells, so counting them stops here.
_COUNTLESS = 512


@dataclass(frozen=True, eq=False)
class Load:
    """Elements of one version of a buffer. The layout's shape is the task's domain."""

    version: Node
    dtype: DType
    layout: Layout
    # If it gives addresses and not elements: all that may be read from them.
    reach: "Load | None" = None
    # A task lists a load under a choice with the box of its domain that makes it, and with the term itself.
    box: Box | None = None
    term: "Load | None" = None
    operands = ()


@dataclass(frozen=True, eq=False)
class Apply:
    formula: Formula
    operands: tuple["Term", ...]
    instructions: int

    @property
    def dtype(self) -> DType:
        return self.formula.result


@dataclass(eq=False)
class Choice:
    """The term for pieces: in each box of the domain, that box's operand, whose domain the box is."""

    dtype: DType
    boxes: tuple[Box, ...]
    operands: tuple["Term", ...]

    def __post_init__(self) -> None:
        # These are the boxes, cut further by the choices in their operands.
        self.cells: list[Box] = [
            boxes.outside(cell, box)
            for box, operand in zip(self.boxes, self.operands, strict=True)
            for cell in cells_of([operand], boxes.shape_of(box))
        ]
        self.most_read: int = max(most_read([operand]) for operand in self.operands)
        # Whether its operands differ only in what they read, as far as their lengths show.
        self.is_uniform = len({instructions_of(in_order([operand])) for operand in self.operands}) == 1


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


Term: TypeAlias = Load | Apply | Choice | RowResult | Running | Parameter | Literal


class Terms:
    """It makes terms. Equal ones are one object, so what is repeated is computed once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}

    def load(self, version: Node, dtype: DType, layout: Layout, reach: Load | None = None) -> Load:
        return self._unique(Load, version, dtype, layout, reach)

    def apply(self, formula: Formula, operands: tuple[Term, ...], instructions: int) -> Apply:
        return self._unique(Apply, formula, operands, instructions)

    def choice(self, dtype: DType, boxes: tuple[Box, ...], operands: tuple[Term, ...]) -> Choice:
        return self._unique(Choice, dtype, boxes, operands)

    def _unique(self, kind: Callable[..., _Term], *fields: Hashable) -> _Term:
        if (key := (kind, *fields)) not in self._made:
            self._made[key] = kind(*fields)
        return cast(_Term, self._made[key])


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
        self.choices = [term for term in self.terms if isinstance(term, Choice)]
        self.loads = [*_loads_in(outermost(self.results) if self.choices else self.terms, None)]

    @property
    def runs_alone(self) -> bool:
        return isinstance(self.node, Call | Scatter)

    @property
    def written(self) -> Load:
        """The load of just what it writes."""
        return Load(self.node, self.node.dtype, self.write)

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
            pending.append((term, True))
            pending += [(operand, False) for operand in reversed(operands_of(term))]
    return list(found)


def outermost(results: Iterable[Term]) -> list[Term]:
    """The terms over the whole domain, which are not under a choice."""
    return in_order(results, lambda term: () if isinstance(term, Choice) else term.operands)


def _loads_in(terms: Iterable[Term], box: Box | None) -> Iterator[Load]:
    for term in terms:
        if isinstance(term, Load):
            yield dataclasses.replace(term, box=box, term=term) if box else term
        elif isinstance(term, Choice):
            for inner, operand in zip(term.boxes, term.operands, strict=True):
                yield from _loads_in(outermost([operand]), boxes.outside(inner, box) if box else inner)


def cells_of(results: Iterable[Term], domain: Shape) -> list[Box]:
    """Cut the domain into boxes in each of which every choice falls one way."""
    cells = [boxes.whole(domain)]
    for cuts in dict.fromkeys(tuple(term.cells) for term in outermost(results) if isinstance(term, Choice)):
        cells = [part for cell in cells for other in cuts if (part := boxes.meet(cell, other))]
        if len(cells) > _COUNTLESS:
            break
    return cells


def most_read(results: Iterable[Term]) -> int:
    """No cell's kernel is passed more arrays and numbers than this."""
    terms = outermost(results)
    return operand_count(terms) + sum(term.most_read for term in terms if isinstance(term, Choice))


def instructions_of(terms: Iterable[Term]) -> int:
    return sum(term.instructions for term in terms if isinstance(term, Apply))


def operand_count(terms: Iterable[Term]) -> int:
    """How many of them a kernel is passed."""
    return sum(isinstance(term, Load | Parameter) for term in terms)


def stored_dtype(node: Node, dtype: DType) -> DType:
    """A 16-bit intermediate is not rounded by being stored."""
    return dtypes.computed(dtype) if isinstance(node, Map | Reduce | Scan) else dtype


def instructions_in(node: Map) -> int:
    return INSTRUCTIONS["light" if is_square(node) else node.formula.functor.cost]
