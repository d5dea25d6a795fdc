"""Declaring an operation as a few lines of array arithmetic, which the scheduler then cuts into kernels."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Concatenate, TypeAlias, TypedDict, Unpack, overload

from cuops import dtypes, layout, scalars
from cuops.dtypes import BOOL, Casting, DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import COMPUTED, Formula, Input, Node, Parameter, Reduce
from cuops.kernels import Functor, functors
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape
from cuops.lowering.groups import add_graph
from cuops.primitives.primitive import Kind, Options, Primitive
from cuops.problems.maps import check_out
from cuops.problems.program import KernelMap, Program, require_array
from cuops.problems.roles import GRAPH_KERNELS
from cuops.runtime.arguments import Value

# A Python number is compiled into the kernel.
Operand: TypeAlias = "Expression | float"


@dataclass(frozen=True)
class Expression:
    """A node with operators. The second operand is cast to the first one's dtype. Reductions keep their axes."""

    graph: Graph
    node: Node
    name: str = "a value"

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def of(self, node: Node) -> "Expression":
        return Expression(self.graph, node, self.name)

    def require(self, kinds: str = "biuf", rank: int | None = None) -> "Expression":
        require_array(Value(self.dtype, self.shape, self.node.layout.strides, name=self.name), kinds, rank)
        return self

    def require_shape(self, shape: Shape, reason: str) -> "Expression":
        if self.shape != shape:
            raise ValueError(f"{self.name} must have the shape {shape}, {reason}, but has shape {self.shape}")
        return self

    def to(self, dtype: DType) -> "Expression":
        return self if dtype == self.dtype else self.of(self.graph.copy(self.node, dtype))

    def labelled(self, dtype: DType) -> "Expression":
        """Mark it as a result of `dtype`, which is rounded when it is stored."""
        return self.of(self.graph.relabelled(self.to(dtypes.computed(dtype)).node, dtype))

    def passed(self, number: float) -> "Expression":
        """A number of this dtype that is not compiled into the kernel."""
        return self.of(self.graph.passed(number, self.dtype))

    def among_axes(self, axes: Sequence[int], rank: int) -> "Expression":
        return self.of(self.graph.among_axes(self.node, axes, rank))

    def without(self, axes: Sequence[int]) -> "Expression":
        return self.of(self.graph.without_axes(self.node, axes))

    def broadcast_to(self, shape: Shape) -> "Expression":
        return self.of(self.graph.copy(self.node, layout=Layout.dense(shape, self.dtype.itemsize)))

    def flattened(self) -> "Expression":
        """Return its elements along one axis, in C order."""
        (extent, *others), (strides,) = layout.coalesce(self.shape, [self.node.layout.spread(self.rank)])
        if others or not self.node.size:
            base, dense = self.broadcast_to(self.shape).node, Layout.dense((self.node.size,), self.dtype.itemsize)
            return self.of(self.graph.view(base, self.dtype, dense))
        return self.of(self.graph.view(self.node.base, self.dtype, Layout((extent,), strides, self.node.layout.offset)))

    def apply(self, functor: Functor, *others: Operand, result: DType | None = None) -> "Expression":
        nodes = [self.node, *map(self._node_of, others)]
        return self._map(Formula(functor, (self.dtype,) * len(nodes), result or self.dtype), nodes)

    def equals(self, other: Operand) -> "Expression":
        return self.apply(functors.EQUAL, other, result=BOOL)

    def exceeds(self, other: Operand) -> "Expression":
        return self.apply(functors.GREATER, other, result=BOOL)

    def choose(self, chosen: Operand, other: Operand) -> "Expression":
        """Choose by this mask. At least one of the two is an expression."""
        like = chosen if isinstance(chosen, Expression) else other
        assert isinstance(like, Expression)
        nodes = [self.node, like._node_of(chosen), like._node_of(other)]
        return self._map(Formula(functors.WHERE, (BOOL, like.dtype, like.dtype), like.dtype), nodes)

    def reduced(self, reducer: Reducer, axes: Sequence[int], divisor: float = 1) -> "Expression":
        node = Reduce(self.node, reducer.of(self.dtype), tuple(axes), self.dtype, divisor=divisor)
        return self.of(self.graph.add(node))

    def sum(self, axes: Sequence[int]) -> "Expression":
        return self.reduced(reducers.SUM_OF, axes)

    def sum_of_rows(self) -> "Expression":
        """Sum over all axes but the last, which are dropped."""
        return self.sum(range(self.rank - 1)).without(range(self.rank - 1))

    def shift(self, axes: Sequence[int]) -> "Expression":
        """What to take off a row before its exponentials: the maximum, which need not tell a NaN."""
        return self.reduced(reducers.SHIFT_OF, axes)

    def excess_over_one(self, axes: Sequence[int]) -> "Expression":
        """The sum less 1, of terms from 0 to 1. Terms that are tiny beside that 1 are kept."""
        return self.reduced(reducers.EXCESS_OVER_ONE_OF, axes)

    def mean(self, axes: Sequence[int]) -> "Expression":
        return self.reduced(reducers.MEAN_OF, axes, math.prod(self.shape[axis] for axis in axes))

    def __add__(self, other: Operand) -> "Expression":
        return self.apply(functors.ADD, other)

    def __sub__(self, other: Operand) -> "Expression":
        return self.apply(functors.SUBTRACT, other)

    def __mul__(self, other: Operand) -> "Expression":
        return self.apply(functors.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> "Expression":
        return self.apply(functors.DIVIDE, other)

    def _node_of(self, term: Operand) -> Node:
        return term.node if isinstance(term, Expression) else self.graph.literal(term, self.dtype)

    def _map(self, formula: Formula, nodes: Sequence[Node]) -> "Expression":
        return self.of(self.graph.map(formula, nodes, layout.broadcast_shapes([("", node.shape) for node in nodes])))


_Results: TypeAlias = Expression | tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Composed(Primitive[Options]):
    """`body` takes the options, and an expression or None for each operand. Its nodes fuse with their neighbours."""

    operands: tuple[str, ...]
    body: Callable[Concatenate[Options, ...], _Results]
    _: KW_ONLY
    kernels: KernelMap = field(default_factory=GRAPH_KERNELS.copy)
    # Whether the body gives the next version of the first operand's buffer, and not results.
    updates_first: bool = False
    # For a call by itself, it may add a handwritten kernel where that is measurably faster. It returns whether it did.
    shortcut: Callable[Concatenate[Program, Options, ...], bool] | None = None

    @property
    def operand_names(self) -> tuple[str, ...]:
        return self.operands

    def expand(self, graph: Graph, options: Options, operands: Sequence[Node | None], out: DType | None) -> list[Node]:
        given = [node and Expression(graph, node, name) for name, node in zip(self.operands, operands, strict=True)]
        results = self.body(options, *given)
        nodes = [result.node for result in (results if isinstance(results, tuple) else (results,))]
        taken = {node.base for node in operands if node}
        return [graph.copy(node) if node.base in taken and not self.updates_first else node for node in nodes]

    def lower(self, program: Program, options: Options, operands: Sequence[Value | None]) -> None:
        if self.shortcut and self.shortcut(program, options, *operands):
            return
        graph, out = Graph(self.name), program.out
        arguments = [graph.add(_argument(program, value)) if value else None for value in operands]
        nodes = self.expand(graph, options, arguments, None)
        if out:
            check_out(out, nodes[0].shape, nodes[0].dtype, self.out_casting)
            value = graph.copy(nodes[0], rounds=True)
            nodes = [graph.update(target := graph.add(Input(out)), out.dtype, target.layout, value)]
        if written := operands[0] if self.updates_first else out:
            check_out(written, written.shape, written.dtype, "no")
            add_graph(program, graph, (), nodes)
            program.results, program.written[written.slot] = (written,), False
        else:
            stored = [graph.fresh(node) if isinstance(node.base, COMPUTED) else node for node in nodes]
            program.results = tuple(add_graph(program, graph, stored, ()))


class _Traits(TypedDict, total=False):
    kind: Kind
    optional: Collection[str]
    out_casting: Casting
    updates_first: bool


@overload
def composed(
    name: str, operands: tuple[str], body: Callable[[Options, Expression], _Results], **traits: Unpack[_Traits]
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str],
    body: Callable[[Options, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str, str],
    body: Callable[[Options, Expression, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
@overload
def composed(
    name: str,
    operands: tuple[str, str, str, str],
    body: Callable[[Options, Expression, Expression, Expression, Expression], _Results],
    **traits: Unpack[_Traits],
) -> Composed[Options]: ...
def composed(
    name: str, operands: tuple[str, ...], body: Callable[..., _Results], **traits: Unpack[_Traits]
) -> Composed[Options]:
    """Declare one, in such a way that a type checker counts the body's parameters."""
    return Composed(name, operands, body, **traits)


def _argument(program: Program, value: Value) -> Node:
    if value.is_array:
        return Input(value)
    return Parameter(program.encoded(value, value.dtype, scalars.encoder(value.dtype, value.name)))
