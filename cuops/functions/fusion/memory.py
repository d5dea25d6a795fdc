"""A trace's reads and writes of the caller's arrays, and the order in which they came."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cuops import dtypes
from cuops.backends import Array
from cuops.dtypes import DType
from cuops.functions.fusion.graph import Apply, Graph, Leaf, Load, Node, Operation, check_operand_count, needed_for
from cuops.kernels import Functor
from cuops.layout import Shape
from cuops.ops.elementwise import COPY_DECLARATION
from cuops.runtime.arguments import READERS, describe

SECOND = Functor("Second", ("functors/selection.cuh",))
_FROM_PARTS = Functor("FromParts", ("functors/parts.cuh",))


class Memory:
    """Unless `in_stages`, it assumes that leaves do not overlap, and reads after a write see the written node.

    In stages, each write is a launch of its own, and a later read goes to memory again.
    """

    def __init__(self, graph: Graph, in_stages: bool) -> None:
        self.in_stages = in_stages
        self.writes: list[tuple[Leaf, Node]] = []
        self._graph = graph
        self._leaves: dict[tuple[Any, ...], Leaf] = {}
        self._latest: dict[Leaf, Node] = {}
        self._reserved: set[int] = set()
        self._clock = itertools.count()
        self._first_write: dict[Leaf, int] = {}
        self._last_use: dict[Leaf, int] = {}

    def argument(self, cell: int, name: str) -> Leaf:
        return self._leaf(cell, name, self._graph.values[cell], lambda: cell)

    def view(self, leaf: Leaf, take: Callable[[Array], Array]) -> Leaf:
        name = leaf.description.name.removeprefix("a view of ")
        array = take(self._graph.values[leaf.cell])
        return self._leaf(leaf.argument, f"a view of {name}", array, lambda: self._graph.host_step(take, leaf.cell))

    def reserve(self, leaf: Leaf) -> None:
        """It receives a reduction after all else, so any use from now on would come in the wrong order."""
        self._reserved.add(leaf.argument)

    def _check_unreserved(self, leaf: Leaf) -> None:
        if leaf.argument in self._reserved:
            raise TypeError(f"{leaf.description.name} holds a reduction, which a fused function can only return")

    def read(self, leaf: Leaf) -> Node:
        self._check_unreserved(leaf)
        self._last_use[leaf] = next(self._clock)
        if leaf in self._latest and not self.in_stages:
            return self.spread(self.rounded(self._latest[leaf]), like=self._load(leaf, 0))
        return self._load(leaf, len(self.writes) if self.in_stages else 0)

    def write(self, leaf: Leaf, node: Node) -> None:
        self._check_unreserved(leaf)
        self._last_use[leaf] = next(self._clock)
        self._first_write.setdefault(leaf, self._last_use[leaf])
        self._latest[leaf] = node
        self.writes.append((leaf, node))

    def assumed_apart(self) -> Iterator[tuple[Leaf, Leaf]]:
        """Each written leaf, with each other one that was used after it."""
        for written, time in self._first_write.items():
            yield from ((written, leaf) for leaf, used in self._last_use.items() if used > time and leaf is not written)

    def rounded(self, node: Node) -> Node:
        """The node as memory would hold it, which differs only in 16 bits."""
        if not isinstance(node, Apply) or dtypes.computed(node.dtype) == node.dtype:
            return node
        return self._graph.apply(
            Operation(COPY_DECLARATION.functor, (node.dtype,), node.dtype, True), [node], node.shape
        )

    def cast(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        return self._graph.apply(Operation(COPY_DECLARATION.functor, (dtype,), dtype), [node], node.shape)

    def spread(self, node: Node, like: Node) -> Node:
        """The node, broadcast. A result takes its shape from its inputs, so `like` stays one of them."""
        if node.shape == like.shape:
            return node
        return self._graph.apply(Operation(SECOND, (like.dtype, node.dtype), node.dtype), [like, node], like.shape)

    def from_parts(self, real: Node, imag: Node, dtype: DType, shape: Shape) -> Node:
        return self._graph.apply(Operation(_FROM_PARTS, (real.dtype, imag.dtype), dtype), [real, imag], shape)

    def viewed(self, root: Node, index: tuple[Any, ...]) -> Node:
        """``root[index]``: the same operations, on that view of each array that they read."""
        shape = root.shape

        def take(array: Array) -> Array:
            return (array if array.shape == shape else np.broadcast_to(array, shape))[index]

        viewed_shape = take(np.empty(())).shape
        views: dict[Node, Node] = {}
        for node in needed_for([root]):
            if not node.shape:
                views[node] = node
            elif isinstance(node, Load):
                views[node] = self._load(self.view(node.leaf, take), node.epoch)
            elif isinstance(node, Apply):
                operands = [views[operand] for operand in node.operands]
                views[node] = self._graph.apply(node.operation, operands, viewed_shape)
        return views[root]

    def _load(self, leaf: Leaf, epoch: int) -> Node:
        return self._graph.node(Load, leaf, np.dtype(leaf.description.type), epoch)

    def _leaf(self, argument: int, name: str, array: Array, make_cell: Callable[[], int]) -> Leaf:
        offset = _address(array) - _address(self._graph.values[argument])
        key = (argument, offset, array.shape, array.strides)
        if key not in self._leaves:
            check_operand_count(self._graph.name, len(self._leaves) + 1)
            self._leaves[key] = Leaf(make_cell(), describe(name, array), argument, offset)
        return self._leaves[key]


def _address(array: Array) -> int:
    address: int = READERS[type(array)](array)[1]
    return address
