"""Terms, which are expressions over what is in memory, and tasks, which write them there."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from cuops import dtypes
from cuops.dtypes import DType
from cuops.graph.nodes import Call, Formula, Literal, Map, Node, Parameter, Reduce, Scan, Scatter, is_square
from cuops.kernels.map import Cost
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape

# Rough instructions for an operation of each cost class.
INSTRUCTIONS: dict[Cost, int] = {"light": 1, "medium": 14, "heavy": 60}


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


Term: TypeAlias = Load | Apply | RowResult | Running | Parameter | Literal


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


def operand_count(terms: Iterable[Term]) -> int:
    """How many of them a kernel is passed."""
    return sum(isinstance(term, Load | Parameter) for term in terms)


def stored_dtype(node: Node, dtype: DType) -> DType:
    """A 16-bit intermediate is not rounded by being stored."""
    return dtypes.computed(dtype) if isinstance(node, Map | Reduce | Scan) else dtype


def instructions_in(node: Map) -> int:
    return INSTRUCTIONS["light" if is_square(node) else node.formula.functor.cost]
