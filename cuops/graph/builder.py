"""Building a graph. It records what it is asked for, and leaves every choice of method to the passes."""

from collections.abc import Hashable, Sequence
from typing import TypeVar, cast

from cuops import dtypes, scalars
from cuops.dtypes import DType
from cuops.graph.nodes import (
    COMPUTED,
    Check,
    Formula,
    Fresh,
    Literal,
    Map,
    Node,
    Parameter,
    Passed,
    SourceLine,
    Update,
    ViewNode,
    order_of,
)
from cuops.kernels import Functor
from cuops.layout import Layout, Shape, broadcast_shapes
from cuops.problems.program import COPY_FUNCTOR

# Public programs have a few hundred operations.
MAX_NODES = 4096

_Node = TypeVar("_Node", bound=Node)


class TooLargeError(ValueError):
    """A function is past a limit of `fuse`."""


class Graph:
    """Equal values are one node, so what is repeated is computed once."""

    def __init__(self, name: str, *, most_steps: float = MAX_NODES) -> None:
        self.name, self._steps_left = name, most_steps
        self._nodes: dict[Hashable, Node] = {}
        self._in_memory: dict[Node, Node] = {}
        # The user's line that new nodes stem from.
        self.line: SourceLine | None = None
        self.last_write = -1  # its serial
        self.checks: list[Check] = []

    def count_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooLargeError(
                f"{self.name}: more than {MAX_NODES} operations and operands to fuse; split the function"
            )

    def add(self, node: _Node, *, is_counted: bool = True) -> _Node:
        """Return the node, or an earlier one of the same value. What the user did not write is not counted."""
        found = self._nodes.setdefault(node.identity, node)
        if found is node:
            node.line = self.line
            if isinstance(node, Update):
                self.last_write = node.serial
            if is_counted:
                self.count_step()
        return cast(_Node, found)

    def map(self, formula: Formula, operands: Sequence[Node], shape: Shape) -> Node:
        layout = Layout.dense(shape, formula.result.itemsize, order_of(operands, len(shape)))
        return self.add(Map(formula, operands, layout))

    def apply(self, functor: Functor, dtype: DType, *operands: Node) -> Node:
        """A map whose operands and result all pass through `dtype`."""
        shape = broadcast_shapes([("", operand.shape) for operand in operands])
        return self.map(Formula(functor, (dtype,) * len(operands), dtype), operands, shape)

    def copy(
        self, node: Node, dtype: DType | None = None, layout: Layout | None = None, *, rounds: bool = False
    ) -> Node:
        """The node as it is now, cast to `dtype`, and broadcast to `layout`."""
        dtype = node.dtype if dtype is None else dtype
        layout = layout or Layout.dense(node.shape, dtype.itemsize, order_of([node], len(node.shape)))
        formula = Formula(COPY_FUNCTOR, (dtype,), dtype, rounds and dtypes.computed(dtype) != dtype)
        return self.add(Map(formula, [node], layout), is_counted=False)

    def relabelled(self, node: Node, dtype: DType) -> Node:
        """A value that was computed in `dtype`'s arithmetic, as an intermediate of that dtype: it is not rounded."""
        formula = Formula(COPY_FUNCTOR, (node.dtype,), dtype)
        return node if node.dtype == dtype else self.map(formula, [node], node.shape)

    def literal(self, number: complex, dtype: DType) -> Node:
        return self.add(Literal(scalars.encoder(dtype, "a constant")(number), dtype))

    def passed(self, number: complex, dtype: DType) -> Node:
        return self.add(Passed(scalars.encoder(dtype, "a constant")(number), dtype))

    def in_memory(self, node: Node) -> Node:
        """The same values, in an array that nothing updates. A 16-bit intermediate stays in float32."""
        if not isinstance(node.base, COMPUTED | Parameter | Literal):
            return node
        if node not in self._in_memory:
            self._in_memory[node] = self.fresh(self.copy(node, dtypes.computed(node.dtype)))
        return self._in_memory[node]

    def view(self, base: Node, dtype: DType, layout: Layout) -> Node:
        if layout == base.layout and dtype == base.dtype and not isinstance(base, Update):
            return base
        return self.add(ViewNode(base, dtype, layout), is_counted=False)

    def without_axes(self, node: Node, axes: Sequence[int]) -> Node:
        kept = [axis for axis in range(len(node.shape)) if axis not in axes]
        return self.view(node.base, node.dtype, node.layout.along(kept))

    def among_axes(self, node: Node, axes: Sequence[int], rank: int) -> Node:
        """A view with `rank` axes, among which the node's own are `axes`."""
        given = dict(zip(axes, zip(node.shape, node.layout.strides, strict=True), strict=True))
        shape, strides = zip(*(given.get(axis, (1, 0)) for axis in range(rank)), strict=True) if rank else ((), ())
        return self.view(node.base, node.dtype, Layout(shape, strides, node.layout.offset))

    def fresh(self, node: Node, layout: Layout | None = None) -> Node:
        value = self.copy(node, layout=layout, rounds=True)
        return self.add(Fresh(node.dtype, value.layout, value), is_counted=False)

    def as_it_is_now(self, node: Node) -> Node:
        """A node that the scheduler can store, should a write come before its use."""
        return node if isinstance(node.base, COMPUTED) else self.copy(node)

    def update(self, before: Node, dtype: DType, layout: Layout, value: Node) -> Node:
        # The new version does not depend on one that it overwrites exactly.
        while isinstance(before, Update) and (before.layout, before.dtype) == (layout, dtype):
            before = before.operands[0]
        return self.add(Update(before, dtype, layout, self.copy(value, dtype, rounds=True)))
