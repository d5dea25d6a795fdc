"""A value of a graph, with operators. Composed primitives are written in it, and a traced array reads as one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cuops import dtypes, layout
from cuops.dtypes import BOOL, DType
from cuops.graph.builder import Graph
from cuops.graph.nodes import Formula, Gather, Node, Reduce
from cuops.kernels import Functor, functors
from cuops.kernels import reducer as reducers
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape
from cuops.problems.program import require_array
from cuops.runtime.arguments import Value

# A Python number is compiled into the kernel.
Operand: TypeAlias = "Expression | float"


@dataclass(eq=False, slots=True)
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

    def constant(self, number: float) -> "Expression":
        """A number of this dtype that is compiled into the kernel."""
        return self.of(self.graph.literal(number, self.dtype))

    def passed(self, number: float) -> "Expression":
        """A number of this dtype that is not compiled into the kernel."""
        return self.of(self.graph.passed(number, self.dtype))

    def in_memory(self) -> "Expression":
        return self.of(self.graph.in_memory(self.node))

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

    def apply(
        self, functor: Functor, *others: Operand, working: DType | None = None, result: DType | None = None
    ) -> "Expression":
        """All the operands are cast to `working`, which is this one's dtype unless it is given."""
        nodes, working = [self.node, *map(self._node_of, others)], working or self.dtype
        return self._map(Formula(functor, (working,) * len(nodes), result or working), nodes)

    def gathered(self, indices: Mapping[int, "Expression"], kept: Mapping[int, int], shape: Shape) -> "Expression":
        """By this one's axes: `indices` has those that broadcast to `shape`, and `kept` the others' axes in that."""
        node = Gather(self.node, {axis: index.node for axis, index in indices.items()}, kept, shape)
        return self.of(self.graph.copy(self.graph.add(node)))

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
