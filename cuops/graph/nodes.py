"""The nodes of a graph. They are values: a write makes a new version of its buffer.

Every node has a layout in some memory. That of a computed node is imagined, dense and in NumPy's order, until the
scheduler stores it. So a view is strides and an offset, of an argument and of an intermediate alike.
"""

import copy
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cuops import dtypes, layout
from cuops.dtypes import INT64, DType
from cuops.graph.boxes import Box
from cuops.kernels import Functor, Kernel, functors
from cuops.kernels.reducer import Reducer
from cuops.layout import Layout, Shape
from cuops.problems.program import COPY_FUNCTOR, Program
from cuops.runtime.arguments import Value

_serials = itertools.count()
_NO_LAYOUT = Layout((), (), 0)


class SourceLine(NamedTuple):
    file: str
    number: int


class Formula(NamedTuple):
    """What a map does to each element."""

    functor: Functor
    loop: tuple[DType, ...]  # what each operand is cast to
    result: DType
    # Whether 16-bit operands are rounded first. Otherwise they stay in float32.
    rounds: bool = False

    @property
    def is_copy(self) -> bool:
        return self.functor.name == COPY_FUNCTOR.name


class Node:
    """`serial` gives the order of the program, in which a node comes after its operands."""

    # The fields that tell two nodes of a class apart, beside their types and operands. None: no two are equal.
    FIELDS: ClassVar[tuple[str, ...] | None] = ()
    line: SourceLine | None = None

    def __init__(self, dtype: DType, layout: Layout, *operands: "Node") -> None:
        self.dtype, self.layout, self.shape = dtype, layout, layout.shape
        self.operands, self.serial, self.size = operands, next(_serials), math.prod(layout.shape)

    @property
    def base(self) -> "Node":
        """The node whose memory `layout` refers to."""
        return self

    @property
    def buffer(self) -> "Node":
        """The first version of that memory."""
        return self

    @property
    def identity(self) -> Hashable:
        """Nodes that have the same value have the same identity."""
        if self.FIELDS is None:
            return self
        return type(self), self.dtype, self.layout, self.operands, *[getattr(self, name) for name in self.FIELDS]

    def with_operands(self, *operands: "Node") -> Self:
        """A copy that is newer than every other node."""
        node = copy.copy(self)
        node.operands, node.serial = operands, next(_serials)
        return node


class Input(Node):
    """An argument's memory, as the call finds it."""

    FIELDS = ("value",)

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, value.layout)
        self.value = value


class Parameter(Node):
    """A number that the kernel is passed on each call."""

    FIELDS: ClassVar[tuple[str, ...]] = ("value",)
    operands: tuple[()]

    def __init__(self, value: Value) -> None:
        super().__init__(value.dtype, _NO_LAYOUT)
        self.value = value


class Passed(Parameter):
    """A constant that is passed like a parameter, so that another value of it needs no other kernel."""

    FIELDS = ("stored",)

    def __init__(self, stored: bytes, dtype: DType) -> None:
        super().__init__(Value(dtype, name="a constant"))
        self.stored = stored


class Literal(Node):
    """A constant that is compiled into the kernel."""

    FIELDS = ("stored",)
    operands: tuple[()]

    def __init__(self, stored: bytes, dtype: DType) -> None:
        super().__init__(dtype, _NO_LAYOUT)
        self.stored = stored


class Index(Node):
    """0, 1, 2 and so on."""

    def __init__(self, count: int) -> None:
        super().__init__(INT64, Layout.dense((count,), INT64.itemsize))


class ViewNode(Node):
    def __init__(self, base: Node, dtype: DType, layout: Layout) -> None:
        super().__init__(dtype, layout, base)

    @property
    def base(self) -> Node:
        return self.operands[0]


class Addresses(ViewNode):
    """The addresses of the elements at `layout`. From those, a map may read anywhere within `reach`."""

    FIELDS = ("reach",)

    def __init__(self, base: Node, dtype: DType, layout: Layout, reach: Layout) -> None:
        super().__init__(base, dtype, layout)
        self.reach = reach


class Map(Node):
    """Its operands broadcast to its shape."""

    FIELDS = ("formula",)

    def __init__(self, formula: Formula, operands: Sequence[Node], layout: Layout) -> None:
        super().__init__(formula.result, layout, *operands)
        self.formula = formula


class Pieces(Node):
    """An array that is made of boxes, each with an operand of its shape. Every element is in just one."""

    FIELDS = ("boxes",)

    def __init__(self, dtype: DType, layout: Layout, pieces: Mapping[Box, Node]) -> None:
        super().__init__(dtype, layout, *pieces.values())
        self.boxes = tuple(pieces)


class Gather(Node):
    """Elements of the first operand. An index outside its axis counts as 0. A pass turns this node into maps.

    The other operands broadcast to the result, and index the source's axes `indexed`. `kept` pairs each of the
    source's other axes with the result's axis that runs along it.
    """

    FIELDS = ("indexed", "kept")

    def __init__(self, source: Node, indices: Mapping[int, Node], kept: Mapping[int, int], shape: Shape) -> None:
        super().__init__(source.dtype, Layout.dense(shape, source.dtype.itemsize), source, *indices.values())
        self.indexed, self.kept = tuple(indices), tuple(kept.items())


class AlongAxes(Node):
    """A node that takes its one operand through a reducer."""

    FIELDS: ClassVar[tuple[str, ...]] = ("reducer", "axes")

    def __init__(self, operand: Node, reducer: Reducer, axes: tuple[int, ...], dtype: DType, shape: Shape) -> None:
        super().__init__(dtype, Layout.dense(shape, dtype.itemsize, order_of([operand], len(shape))), operand)
        self.reducer, self.axes = reducer, axes

    @property
    def length(self) -> int:
        """How many of the operand's elements make a row."""
        return math.prod(self.operands[0].shape[axis] for axis in self.axes)


class Reduce(AlongAxes):
    """The reduced axes stay, with an extent of 1. A mean or a variance divides by `divisor`."""

    FIELDS = ("reducer", "axes", "divisor")

    def __init__(
        self, operand: Node, reducer: Reducer, axes: tuple[int, ...], dtype: DType, *, divisor: float = 1
    ) -> None:
        shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(operand.shape))
        super().__init__(operand, reducer, axes, dtype, shape)
        self.divisor = divisor


class Scan(AlongAxes):
    """Each element is the reduction of its row up to it."""

    def __init__(self, operand: Node, reducer: Reducer, axis: int, dtype: DType) -> None:
        super().__init__(operand, reducer, (axis,), dtype, operand.shape)


class PartialSums(AlongAxes):
    """A few rows, whose sum is that of all the operand's. A kernel that works along those adds them on the way."""

    def __init__(self, operand: Node, reducer: Reducer, parts: int) -> None:
        Node.__init__(self, reducer.dtype, Layout.dense((parts, operand.shape[-1]), reducer.dtype.itemsize), operand)
        self.reducer, self.axes = reducer, (len(operand.shape) - 1,)


# The nodes that are in memory only if the scheduler stores them.
COMPUTED = Map | Pieces | Reduce | Scan | Index


class Fresh(Node):
    """A new array, which may be updated and returned. It starts as its operand, if it has one."""

    FIELDS = None


class Update(Node):
    """A buffer after the last operand was written to the part at `layout`. The first is its version before."""

    FIELDS = None

    def __init__(self, before: Node, dtype: DType, layout: Layout, *values: Node) -> None:
        super().__init__(dtype, layout, before, *values)
        self._buffer = before.buffer

    @property
    def buffer(self) -> Node:
        return self._buffer

    def with_operands(self, *operands: Node) -> Self:
        node = super().with_operands(*operands)
        node._buffer = operands[0].buffer
        return node


class Scatter(Update):
    """A buffer after `value` was added, by index along `axis`, to a view of it. `lists` has the sorted indices."""

    def __init__(self, target: Node, axis: int, value: Node, lists: Sequence[Node]) -> None:
        super().__init__(target.base, target.dtype, target.layout, *lists, value)
        self.axis = axis


class Callee(Protocol):
    """What lowering needs of a primitive."""

    @property
    def name(self) -> str: ...

    @property
    def kernel_map(self) -> Mapping[str, type[Kernel]]: ...

    # The options are those of the same primitive, which no type can say here.
    def lower(self, program: Program, options: Any, operands: Sequence[Value | None]) -> None: ...


class Call(Node):
    """A primitive with kernels of its own, or the array library's. The operands are in memory.

    `arguments` describes them, with None for one that is left out, and `results` says how the new arrays must lie.
    """

    FIELDS = None

    def __init__(
        self,
        primitive: Callee,
        options: tuple[object, ...],
        arguments: Sequence[Value | None],
        results: Sequence[Value],
        operands: Sequence[Node],
    ) -> None:
        super().__init__(dtypes.BOOL, _NO_LAYOUT, *operands)
        self.primitive, self.options, self.arguments, self.results = primitive, options, arguments, results


class Check(Call):
    """A call that may raise an error, and so comes before every later write."""


class Result(Node):
    """A new array that a call makes."""

    FIELDS = ("number",)

    def __init__(self, call: Call, number: int, dtype: DType, layout: Layout) -> None:
        super().__init__(dtype, layout, call)
        self.number = number


class Roots(Node):
    """The last node while the passes run. It shows them what must end up in memory."""

    def __init__(self, roots: Sequence[Node]) -> None:
        super().__init__(dtypes.BOOL, _NO_LAYOUT, *roots)


def order_of(nodes: Iterable[Node], rank: int) -> list[int]:
    return layout.memory_order([node.layout.spread(rank) for node in nodes], rank)


def needed_for(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, in the order of the program."""
    pending = list(roots)
    found = set(pending)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda node: node.serial)


def is_square(node: Node) -> bool:
    """Whether it is ``x ** 2``, which the compiler turns into a product."""
    if not isinstance(node, Map) or node.formula.functor != functors.POWER:
        return False
    exponent = node.operands[1]
    return isinstance(exponent, Literal) and bool(np.frombuffer(exponent.stored, exponent.dtype) == 2)
