"""What a trace records: the values that a kernel computes, and the steps that the host takes first.

A call's values lie in numbered cells: its arguments, then whatever the host derives from them.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuops.dtypes import DType
from cuops.kernels import Functor
from cuops.layout import Shape
from cuops.runtime.arguments import Argument
from cuops.scalars import Encoder

# Public programs pass a few dozen arrays, and have a few hundred operations.
MAX_OPERANDS = 128
MAX_NODES = 4096

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Leaf:
    """An array in memory: an argument, or a view of one."""

    cell: int
    description: Argument
    argument: int  # the cell of the argument that it views
    offset: int  # from that argument's address, in bytes


class Node:
    """A value for each element. Equal nodes are one object, and a node is newer than its operands."""

    operands: tuple["Node", ...] = ()

    def __init__(self, dtype: DType, shape: Shape = ()) -> None:
        self.dtype, self.shape, self.serial = dtype, shape, next(_serials)


class Load(Node):
    """A leaf, as it is after `epoch` writes."""

    def __init__(self, leaf: Leaf, dtype: DType, epoch: int) -> None:
        super().__init__(dtype, leaf.description.shape)
        self.leaf, self.epoch = leaf, epoch


class Scalar(Node):
    """A number that is passed on each call."""

    def __init__(self, cell: int, dtype: DType, encode: Encoder) -> None:
        super().__init__(dtype)
        self.cell, self.encode = cell, encode


class Literal(Node):
    def __init__(self, stored: bytes, dtype: DType) -> None:
        super().__init__(dtype)
        self.stored = stored


class Operation(NamedTuple):
    functor: Functor
    loop: tuple[DType, ...]  # what each operand is cast to
    result: DType
    needs_stored: bool = False


class Apply(Node):
    def __init__(self, operation: Operation, operands: tuple[Node, ...], shape: Shape) -> None:
        super().__init__(operation.result, shape)
        self.operation, self.operands = operation, operands


Input: TypeAlias = Load | Scalar


class HostStep(NamedTuple):
    cell: int
    function: Callable[..., Any]
    operands: tuple[int, ...]
    # The kernel's types follow from it, and it may vary: 2 ** n is a float for a negative n.
    result_type: type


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


class Graph:
    def __init__(self, name: str, arguments: Sequence[Any]) -> None:
        self.name = name
        # What the cells hold in the call that is being traced.
        self.values = list(arguments)
        self.constants: dict[int, Any] = {}
        self.steps: list[HostStep] = []
        self._nodes: dict[Hashable, Node] = {}
        self._cells: dict[tuple[Any, Any], int] = {}

    def node(self, kind: Callable[..., Node], *fields: Hashable, key: Hashable = None) -> Node:
        """The one node with these fields, or with `key` if some do not compare."""
        key = (kind, key or fields)
        if key not in self._nodes:
            self._nodes[key] = kind(*fields)
            self._check_size()
        return self._nodes[key]

    def apply(self, operation: Operation, operands: Sequence[Node], shape: Shape) -> Node:
        return self.node(Apply, operation, tuple(operands), shape)

    def new_cell(self, value: Any = None) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def constant(self, value: Any) -> int:
        # By its bits, as 0.0 equals -0.0.
        key = (type(value), np.asarray(value).tobytes() if isinstance(value, float | complex | np.generic) else value)
        if key not in self._cells:
            self._cells[key] = cell = self.new_cell(value)
            self.constants[cell] = value
        return self._cells[key]

    def host_step(self, function: Callable[..., Any], *operands: int) -> int:
        """Evaluate `function` on these cells, now and before each launch, into a cell of its own."""
        key = (function, operands)
        if key not in self._cells:
            value = function(*(self.values[cell] for cell in operands))
            self._cells[key] = cell = self.new_cell(value)
            self.steps.append(HostStep(cell, function, operands, type(value)))
            self._check_size()
        return self._cells[key]

    def _check_size(self) -> None:
        if len(self._nodes) + len(self.steps) > MAX_NODES:
            raise TooLarge(f"{self.name}: more than {MAX_NODES} operations and operands to fuse; split the function")


class TooLarge(ValueError):
    """A function is past a limit of `fuse`."""


def check_operand_count(name: str, count: int) -> None:
    if count > MAX_OPERANDS:
        raise TooLarge(f"{name}: more than {MAX_OPERANDS} arrays, numbers and results to fuse; split the function")
