"""The graph of a computation. Nodes are values: a write makes a new version of its buffer.

Every node has a place in some memory. That of a computed node is imagined, dense and in NumPy's order, until the
scheduler stores it. So a view is strides and an offset, of an argument and of an intermediate alike.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from cuops import dtypes, layout, scalars
from cuops.compiler.elementwise import COPY_DECLARATION
from cuops.compiler.program import Program
from cuops.dtypes import INT64, DType
from cuops.kernels import Functor
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape
from cuops.runtime.arguments import Value

# Public programs have a few hundred operations.
MAX_NODES = 4096

_serials = itertools.count()
_Node = TypeVar("_Node", bound="Node")


class TooLargeError(ValueError):
    """A function is past a limit of `fuse`."""


class Formula(NamedTuple):
    """What a map does to each element."""

    functor: Functor
    loop: tuple[DType, ...]  # what each operand is cast to
    result: DType
    # Whether 16-bit operands are rounded first. Otherwise they stay in float32.
    rounds: bool = False

    @property
    def is_copy(self) -> bool:
        return self.functor == COPY_DECLARATION.functor


class Node:
    """A node is newer than its operands."""

    operands: tuple["Node", ...] = ()

    def __init__(self, dtype: DType, place: Layout) -> None:
        self.dtype, self.layout, self.shape, self.serial = dtype, place, place.shape, next(_serials)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def base(self) -> "Node":
        """The node whose memory `layout` refers to."""
        return self

    @property
    def buffer(self) -> "Node":
        """The first version of that memory."""
        return self


_NO_PLACE = Layout((), (), 0)


class Input(Node):
    """An argument's memory, as the call finds it."""

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, Layout(value.shape, value.strides or (), 0))
        self.value = value


class Number(Node):
    """A number that is passed on each call."""

    operands: tuple[()] = ()

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, _NO_PLACE)
        self.value = value


class Passed(Number):
    """A constant that is passed like a number, as it follows from the sizes, which no kernel depends on."""

    def __init__(self, stored: bytes, dtype: DType) -> None:
        super().__init__(Value("a constant", dtype))
        self.stored = stored


class Literal(Node):
    operands: tuple[()] = ()

    def __init__(self, stored: bytes, dtype: DType) -> None:
        super().__init__(dtype, _NO_PLACE)
        self.stored = stored


class Index(Node):
    """0, 1, 2 and so on."""

    def __init__(self, count: int) -> None:
        super().__init__(INT64, Layout.dense((count,), INT64.itemsize))


class ViewNode(Node):
    def __init__(self, base: Node, dtype: DType, place: Layout) -> None:
        super().__init__(dtype, place)
        self.operands = (base,)

    @property
    def base(self) -> Node:
        return self.operands[0]


class Addresses(ViewNode):
    """Not the elements at `layout`, but their addresses. From those, a map may read anywhere within `reach`."""

    def __init__(self, base: Node, dtype: DType, place: Layout, reach: Layout) -> None:
        super().__init__(base, dtype, place)
        self.reach = reach


class Map(Node):
    """Its operands broadcast to its shape."""

    def __init__(self, formula: Formula, operands: tuple[Node, ...], place: Layout) -> None:
        super().__init__(formula.result, place)
        self.formula, self.operands = formula, operands


class Reduce(Node):
    """The reduced axes stay, with an extent of 1."""

    def __init__(self, operand: Node, reducer: Reducer, axes: tuple[int, ...], divisor: float, dtype: DType) -> None:
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(operand.shape))
        super().__init__(dtype, Layout.dense(shape, dtype.itemsize, order_of([operand], len(shape))))
        self.operands, self.reducer, self.axes, self.divisor = (operand,), reducer, axes, divisor


class Scan(Node):
    """Each element is the reduction of its row up to it."""

    def __init__(self, operand: Node, reducer: Reducer, axis: int, dtype: DType) -> None:
        super().__init__(dtype, Layout.dense(operand.shape, dtype.itemsize, order_of([operand], len(operand.shape))))
        self.operands, self.reducer, self.axes = (operand,), reducer, (axis,)


class PartialSums(Node):
    """A few rows, whose sum is that of all the operand's. A kernel that works along those adds them on the way."""

    def __init__(self, operand: Node, reducer: Reducer, parts: int) -> None:
        super().__init__(reducer.dtype, Layout.dense((parts, operand.shape[-1]), reducer.dtype.itemsize))
        self.operands, self.reducer, self.axes = (operand,), reducer, (len(operand.shape) - 1,)


# The nodes that are in memory only if the scheduler stores them.
COMPUTED = Map | Reduce | Scan | Index


class Fresh(Node):
    """A new array, which may be updated and returned. It starts as its operand, if it has one."""

    def __init__(self, dtype: DType, place: Layout, *start: Node) -> None:
        super().__init__(dtype, place)
        self.operands = start


class Update(Node):
    """A buffer after `value` was written to the part at `layout`."""

    def __init__(self, before: Node, dtype: DType, place: Layout, value: Node) -> None:
        super().__init__(dtype, place)
        self.operands, self.before, self.value, self._buffer = (before, value), before, value, before.buffer

    @property
    def buffer(self) -> Node:
        return self._buffer


class Scatter(Update):
    """A buffer after `value` was added, by index along `axis`, to a view of it. `lists` has the sorted indices."""

    def __init__(self, target: Node, axis: int, value: Node, lists: Sequence[Node]) -> None:
        super().__init__(target.base, target.dtype, target.layout, value)
        self.operands, self.axis, self.lists = (target.base, *lists, value), axis, lists


class Call(Node):
    """An operation with kernels of its own, or the array library's. Its operands are in memory."""

    def __init__(
        self, lower: Callable[[Program, Sequence[Value]], Sequence[Value]], operands: tuple[Node, ...]
    ) -> None:
        """`lower` adds the steps, given the operands' values, and returns the results'."""
        super().__init__(dtypes.BOOL, _NO_PLACE)
        self.lower, self.operands = lower, operands


class Check(Call):
    """A call that may raise an error, and so comes before every later write."""


class Result(Node):
    """A new array that a call makes."""

    def __init__(self, call: Call, number: int, dtype: DType, place: Layout) -> None:
        super().__init__(dtype, place)
        self.operands, self.number = (call,), number


def order_of(nodes: Iterable[Node], rank: int) -> list[int]:
    return layout.memory_order([node.layout.spread(rank) for node in nodes], rank)


def needed_for(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, each after its operands."""
    pending = list(roots)
    found = set(pending)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda node: node.serial)


def _stored(graph: "Graph", node: Node) -> Node:
    return graph.fresh(node)


class Graph:
    """Makes nodes. Equal values are one node, so what is repeated is computed once."""

    def __init__(self, name: str, *, rewrites_rows: bool = True) -> None:
        self.name, self.rewrites_rows = name, rewrites_rows
        self._nodes: dict[Hashable, Node] = {}
        self._count = 0
        self.last_write = -1  # its serial
        self.checks: list[Check] = []

    def count_step(self) -> None:
        self._count += 1
        if self._count > MAX_NODES:
            raise TooLargeError(
                f"{self.name}: more than {MAX_NODES} operations and operands to fuse; split the function"
            )

    def node(self, kind: Callable[..., _Node], *fields: Hashable, is_counted: bool = True) -> _Node:
        key = (kind, *fields)
        if key not in self._nodes:
            self._nodes[key] = kind(*fields)
            if is_counted:
                self.count_step()
        return self._nodes[key]  # type: ignore[return-value]

    def map(self, formula: Formula, operands: Sequence[Node], shape: Shape) -> Node:
        place = Layout.dense(shape, formula.result.itemsize, order_of(operands, len(shape)))
        return self.node(Map, formula, tuple(operands), place)

    def apply(self, functor: Functor, dtype: DType, *operands: Node) -> Node:
        """A map whose operands and result all pass through `dtype`."""
        shape = layout.broadcast_shapes([("", operand.shape) for operand in operands])
        return self.map(Formula(functor, (dtype,) * len(operands), dtype), operands, shape)

    def copy(
        self, node: Node, dtype: DType | None = None, place: Layout | None = None, *, rounds: bool = False
    ) -> Node:
        """The node as it is now, cast to `dtype`, and broadcast to lie at `place`."""
        dtype = node.dtype if dtype is None else dtype
        place = place or Layout.dense(node.shape, dtype.itemsize, order_of([node], len(node.shape)))
        formula = Formula(COPY_DECLARATION.functor, (dtype,), dtype, rounds and dtypes.computed(dtype) != dtype)
        return self.node(Map, formula, (node,), place, is_counted=False)

    def relabelled(self, node: Node, dtype: DType) -> Node:
        """A value that was computed in `dtype`'s arithmetic, as an intermediate of that dtype: it is not rounded."""
        formula = Formula(COPY_DECLARATION.functor, (node.dtype,), dtype)
        return node if node.dtype == dtype else self.map(formula, [node], node.shape)

    def literal(self, number: complex, dtype: DType) -> Node:
        return self.node(Literal, scalars.encoder(dtype, "a constant")(number), dtype)

    def passed(self, number: complex, dtype: DType) -> Node:
        return self.node(Passed, scalars.encoder(dtype, "a constant")(number), dtype)

    def in_memory(self, node: Node) -> Node:
        """The same values. A 16-bit intermediate stays in float32."""
        if not isinstance(node.base, COMPUTED | Number | Literal):
            return node
        return self.node(_stored, self, self.copy(node, dtypes.computed(node.dtype)))

    def view(self, base: Node, dtype: DType, place: Layout) -> Node:
        if place == base.layout and dtype == base.dtype and not isinstance(base, Update):
            return base
        return self.node(ViewNode, base, dtype, place, is_counted=False)

    def without_axes(self, node: Node, axes: Sequence[int]) -> Node:
        kept = [axis for axis in range(len(node.shape)) if axis not in axes]
        return self.view(node.base, node.dtype, node.layout.along(kept))

    def fresh(self, node: Node, place: Layout | None = None) -> Node:
        value = self.copy(node, place=place, rounds=True)
        return Fresh(node.dtype, value.layout, value)

    def as_it_is_now(self, node: Node) -> Node:
        """A node that the scheduler can store, should a write come before its use."""
        return node if isinstance(node.base, COMPUTED) else self.copy(node)

    def update(self, before: Node, dtype: DType, place: Layout, value: Node) -> Node:
        self.count_step()
        while isinstance(before, Update) and (before.layout, before.dtype) == (place, dtype):
            before = before.before
        update = Update(before, dtype, place, self.copy(value, dtype, rounds=True))
        self.last_write = update.serial
        return update
